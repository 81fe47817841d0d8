"""Compiles the sources for macOS and Windows, with the clang and the headers that Zig brings.

It links and runs nothing.
"""

import argparse
import json
import os
import re
import shlex
import subprocess
import sys
import sysconfig
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

HOSTS = {
    # With modules on, Apple's <math.h> keeps a later <cfloat> from defining anything.
    "aarch64-macos.14.0": ["-fno-cxx-modules"],
    # As cmake/dependencies.cmake has them.
    "x86_64-windows-gnu": ["-DNOMINMAX", "-DNOGDI", "-DWIN32_LEAN_AND_MEAN", "-D_USE_MATH_DEFINES"],
}
# The libraries' headers are the same on every host, and the C library's beside them are not.
LIBRARY_HEADERS = """CLI fast_float flatbuffers fmt gemmlowp google libexif nlohmann sndfile.h
    tiff*.h uv uv.h webp zip*.h"""


def link_library_headers(folder: Path) -> None:
    folder.mkdir(exist_ok=True)
    for pattern in LIBRARY_HEADERS.split():
        for place in ("", sysconfig.get_config_var("MULTIARCH")):
            for header in Path("/usr/include", place).glob(pattern):
                if not (folder / header.name).exists():
                    (folder / header.name).symlink_to(header)
    # Python's configuration is this machine's, and asks for headers that Windows lacks.
    for name in ("sys/select.h", "alloca.h"):
        (folder / "absent" / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / "absent" / name).write_text("")


def units(build: Path) -> list[tuple[Path, list[str]]]:
    """Each source, with the build's own definitions and include path."""
    found = []
    for entry in json.loads((build / "compile_commands.json").read_text()):
        if not re.search(r"CMakeFiles/thimble(_library|_python)?\.dir", entry["command"]):
            continue
        command = entry["command"].replace("-isystem ", "-isystem")
        flags = [word for word in shlex.split(command) if word.startswith(("-D", "-I", "-isystem"))]
        found.append((Path(entry["file"]), flags))
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path, help="a folder in which the program is built")
    parser.add_argument("--only", default="", help="a pattern for the units' paths")
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    arguments = parser.parse_args()
    work = arguments.build.resolve() / "hosts"
    link_library_headers(work)
    jobs = [
        (host, unit, flags)
        for unit, flags in units(arguments.build)
        for host in HOSTS
        if re.search(arguments.only, str(unit))
    ]

    def compiles(job: tuple[str, Path, list[str]]) -> bool:
        host, unit, flags = job
        if "windows" in host:  # as python/CMakeLists.txt has it
            flags = [
                flag for flag in flags if not flag.startswith(("-DNB_BACKEND", "-DPy_LIMITED"))
            ]
        command = [sys.executable, "-m", "ziglang", "c++", "-target", host, "-std=c++20", "-O0"]
        command += ["-g0", "-fno-sanitize=undefined", "-w", "-isystem", str(work), *HOSTS[host]]
        command += ["-idirafter", str(work / "absent")] if "python" in str(unit) else []
        command += [*flags, "-c", str(unit), "-o", str(work / f"{unit.name}.{host}.o")]
        done = subprocess.run(command, capture_output=True, text=True)
        if done.returncode != 0:
            print(f"{unit} for {host}:\n{done.stderr}", flush=True)
        return done.returncode == 0

    with ThreadPoolExecutor(arguments.jobs) as pool:
        results = list(pool.map(compiles, jobs))
    print(f"hosts: {results.count(True)} passed, {results.count(False)} failed")
    sys.exit(not results or not all(results))


if __name__ == "__main__":
    main()
