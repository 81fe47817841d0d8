"""The installed CMake package, and the manifests of other build systems."""

import json
import os
import re
import shutil
import subprocess
from pathlib import Path
from xml.etree import ElementTree

import pytest

REPOSITORY = Path(__file__).resolve().parents[2]
DIGITS = REPOSITORY / "examples/digits"


def output_of(*command):
    done = subprocess.run(command, capture_output=True, text=True, stdin=subprocess.DEVNULL)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture
def packaged(thimble):
    packages = ["zephyr", "arduino", "platformio", "cmsis-pack"]
    flags = ["--calib", DIGITS / "calibration.npy", "--name", "digits", "--no-fit-weights"]
    return thimble.compile(DIGITS / "cnn.pt2", *flags, *(f"--package={p}" for p in packages))[0]


def test_a_cmake_project_links_two_models(thimble, tmp_path):
    prefix, models, build = tmp_path / "my tools", tmp_path / "modèles (v2)", tmp_path / "a build"
    output_of("cmake", "--install", thimble.program.parent, "--prefix", prefix)
    shutil.copytree(DIGITS, models)
    source = REPOSITORY / "examples/firmware"
    settings = ["--toolchain", "cortex-m55.cmake", f"-DCMAKE_PREFIX_PATH={prefix}"]
    output_of("cmake", "-G", "Ninja", "-S", source, "-B", build, *settings, f"-DDIGITS={models}")

    printed = output_of("cmake", "--build", build, "--target", "run")
    assert "self-test passed" in printed
    answers = re.findall(r"drawn (\d): CNN (\d), GRU (\d)", printed)
    assert len(answers) == 5 and all(len(set(answer)) == 1 for answer in answers), printed
    assert "no work to do" in output_of("cmake", "--build", build)

    shutil.copyfile(models / "lstm.pt2", models / "gru.pt2")
    printed = output_of("cmake", "--build", build, "--target", "run")
    assert re.findall(r"Compiling the model (\w+)", printed) == ["gru"]
    assert '"lstm"' in (build / "thimble/gru/report.json").read_text()
    assert "self-test passed" in printed


def test_a_generated_folder_links_into_an_empty_c_project(packaged, tmp_path):
    project = tmp_path / "mon projet"
    shutil.copytree(packaged, project / "modèle (1)")
    (project / "main.c").write_text(
        """#include "digits.h"
        static _Alignas(DIGITS_ARENA_ALIGN) char arena[DIGITS_ARENA_SIZE];
        int main(void) { digits_init(arena); return digits_run(arena); }"""
    )
    (project / "CMakeLists.txt").write_text(
        """cmake_minimum_required(VERSION 3.21)
        project(Application C)
        add_subdirectory("modèle (1)")
        add_executable(application main.c)
        target_link_libraries(application PRIVATE digits)
        target_link_options(application PRIVATE -nostdlib -e main)"""
    )
    toolchain = REPOSITORY / "examples/firmware/cortex-m55.cmake"
    build = project / "build"
    output_of("cmake", "-G", "Ninja", "-S", project, "-B", build, "--toolchain", toolchain)
    output_of("cmake", "--build", build)
    assert " T digits_run" in output_of("arm-none-eabi-nm", build / "application")


def test_manifests_name_every_source(packaged):
    units = {path.name for path in packaged.iterdir() if path.suffix in (".c", ".cpp", ".S")}
    headers = {str(path.relative_to(packaged)) for path in packaged.rglob("*.h")}
    assert len(units) == 2

    listed = re.search(r"sources\((.*)\)", (packaged / "zephyr/CMakeLists.txt").read_text())[1]
    assert {name.removeprefix("../") for name in listed.split()} == units
    manifest = json.loads((packaged / "library.json").read_text())
    assert {item[2:-1] for item in manifest["build"]["srcFilter"][1:]} == units
    pack = ElementTree.parse(packaged / "Thimble.digits.pdsc")
    assert {file.get("name") for file in pack.iter("file")} == units | headers | {"report.html"}
    assert pack.find(".//require").get("Dcore") == "Cortex-M55"


def test_the_arduino_sketch_compiles(packaged, tmp_path):
    (tmp_path / "Arduino.h").write_text(
        """struct Port { void begin(long); template <class T> void print(T);
                    template <class T> void println(T); } extern Serial;
           unsigned long micros(); void delay(unsigned long);"""
    )
    flags = ["-fsyntax-only", "-Wall", "-Werror", "-I", packaged]
    flags += ["-include", tmp_path / "Arduino.h"]
    output_of("arm-none-eabi-g++", *flags, "-xc++", packaged / "examples/RunOnce/RunOnce.ino")


@pytest.mark.skipif(not os.environ.get("THIMBLE_PACK_XSD"), reason="THIMBLE_PACK_XSD is not set")
def test_the_pack_meets_its_schema(packaged):
    schema = os.environ["THIMBLE_PACK_XSD"]
    output_of("xmllint", "--noout", "--schema", schema, packaged / "Thimble.digits.pdsc")
