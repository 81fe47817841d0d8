"""Compares Thimble's quantizer with PyTorch's on the same models and data: see docs/accuracy.md."""

import argparse
import json
import shlex
import statistics
import subprocess
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray

from bench.accuracy import peer
from bench.accuracy.models import CONVOLUTIONAL, MODELS

Floats = NDArray[np.float32]


def prepare(name: str, folder: Path) -> None:
    """Trains or loads the model, and saves it with its data, its outputs and the peer's."""
    torch.manual_seed(0)
    task = MODELS[name]()
    folder.mkdir(parents=True, exist_ok=True)
    exported = torch.export.export(task.model, (task.calibration[:1].clone(),))
    torch.export.save(exported, folder / "model.pt2")
    np.save(folder / "calibration.npy", task.calibration.numpy())
    np.save(folder / "evaluation.npy", task.evaluation.numpy())
    if task.labels is not None:
        np.save(folder / "labels.npy", task.labels.numpy())
    np.save(folder / "float.npy", peer.run(task.model, task.evaluation).numpy())
    quantized, floats = peer.quantize(task.model, task.calibration)
    np.save(folder / "peer.npy", peer.run(quantized, task.evaluation).numpy())
    (folder / "peer.json").write_text(json.dumps(floats))


def run_thimble(program: Path, folder: Path, options: list[str]) -> Floats:
    command: list[str | Path] = [program, "evaluate", folder / "model.pt2", *options]
    command += ["--calib", folder / "calibration.npy", "--input", folder / "evaluation.npy"]
    subprocess.run([*command, "--output", folder / "thimble.npz"], check=True)
    outputs: Floats = np.load(folder / "thimble.npz")["output_0"]
    return outputs


def sqnr(expected: Floats, actual: Floats) -> float:
    error = actual.reshape(expected.shape) - expected
    return float(10 * np.log10(np.square(expected).sum() / np.square(error).sum()))


def accuracies(folder: Path, outputs: list[Floats]) -> str:
    if not (folder / "labels.npy").exists():
        return ""
    labels = np.load(folder / "labels.npy")
    right = (scores.reshape(len(labels), -1).argmax(axis=1) == labels for scores in outputs)
    return " / ".join(f"{100 * hits.mean():.1f}" for hits in right)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=list(MODELS), help=", ".join(MODELS))
    parser.add_argument("--thimble", type=Path, default=Path("build/thimble"))
    parser.add_argument("--cache", type=Path, default=Path("build/accuracy"))
    parser.add_argument(
        "--options", default="", help="for Thimble, as in --options='--no-equalize'"
    )
    arguments = parser.parse_args()

    print("| Model | PT2E, dB | Thimble, dB | Gain | Accuracy, % | PT2E left in float |")
    print("|---|--:|--:|--:|---|---|")
    gains = []
    for name in arguments.models:
        folder = arguments.cache / name
        if not (folder / "peer.json").exists():
            prepare(name, folder)
        exact, theirs = np.load(folder / "float.npy"), np.load(folder / "peer.npy")
        ours = run_thimble(arguments.thimble, folder, shlex.split(arguments.options))
        before, after = sqnr(exact, theirs), sqnr(exact, ours)
        floats = json.loads((folder / "peer.json").read_text())
        cells = [name, f"{before:.1f}", f"{after:.1f}", f"{after - before:+.1f}"]
        cells += [accuracies(folder, [exact, theirs, ours])]
        cells += [", ".join(f"{count} `{op}`" for op, count in floats.items())]
        print("|", " | ".join(cells), "|", flush=True)
        if name in CONVOLUTIONAL:
            gains.append(after - before)
    if gains:
        median, least = statistics.median(gains), min(gains)
        print(f"\nConvolutional models: median gain {median:+.1f} dB, least {least:+.1f} dB.")


if __name__ == "__main__":
    main()
