"""What all live tests share: the `thimble` fixture, and the `slow` marker."""

import json
import os
import subprocess
from pathlib import Path

import numpy as np
import pytest

REPOSITORY = Path(__file__).resolve().parents[2]


class Thimble:
    """The command line, in a test's own folder.

    Data is a dict from input name to an array whose first axis is the sample.
    """

    def __init__(self, folder):
        self.program = Path(os.environ.get("THIMBLE", REPOSITORY / "build/thimble")).resolve()
        self.folder = folder
        self.files = 0

    def path(self, suffix=""):
        """A name that is not yet taken."""
        self.files += 1
        return self.folder / f"file{self.files}{suffix}"

    def data(self, arrays):
        if not isinstance(arrays, dict):
            return arrays
        path = self.path(".npz")
        np.savez(path, **{name: np.asarray(array) for name, array in arrays.items()})
        return path

    def start(self, *arguments):
        command = [self.program, *(self.data(argument) for argument in arguments)]
        return subprocess.run(
            [str(word) for word in command], capture_output=True, text=True, errors="replace"
        )

    def __call__(self, *arguments):
        """Runs a command that must succeed, and returns what it printed."""
        done = self.start(*arguments)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def refusal(self, *arguments):
        """Runs a command that must be refused, and returns the message."""
        done = self.start(*arguments)
        assert done.returncode == 1, done.stdout + done.stderr
        assert "internal error" not in done.stderr, done.stderr
        return done.stderr

    def outputs(self, *arguments):
        path = self.path(".npz")
        self(*arguments, "--output", path)
        with np.load(path) as arrays:
            return [arrays[f"output_{i}"] for i in range(len(arrays))]

    def evaluate(self, model, data, *flags):
        """Each output of the integer reference or, with --float or --imported, a float one."""
        return self.outputs("evaluate", model, "--input", data, *flags)

    def compile(self, model, *flags, target="cortex-m55"):
        """Returns the generated folder and its report."""
        folder = self.path()
        self("compile", model, "-o", folder, "--target", target, *flags)
        return folder, json.loads((folder / "report.json").read_text())

    def run(self, folder, data, *flags):
        """Each output of a generated folder, run under QEMU or on the host."""
        return self.outputs("run", folder, "--input", data, *flags)


@pytest.fixture
def thimble(tmp_path):
    return Thimble(tmp_path)


def pytest_addoption(parser):
    parser.addoption("--slow", action="store_true", help="also run the tests at real size")


def pytest_configure(config):
    config.addinivalue_line("markers", "slow: takes minutes, and runs only with --slow")


def pytest_collection_modifyitems(config, items):
    for item in items:
        if "slow" in item.keywords and not config.getoption("--slow"):
            item.add_marker(pytest.mark.skip(reason="slow: give --slow to run it"))
