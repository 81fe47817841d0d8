"""Fails if an #include goes against the table of folders in docs/architecture.md."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

INCLUDE = re.compile(r'^#include "([\w./]+)"', re.MULTILINE)
# These are built apart from the compiler, and name their own files by relative paths.
SELF_CONTAINED = ("device", "simulator/board")
Uses = dict[str, set[str]]


def read_uses(page: str) -> Uses:
    """What each folder may include: itself, those in its last column, and whatever they may."""
    uses: Uses = {}
    for row in re.findall(r"^\| `.*", page, re.MULTILINE):
        cells = row.split("|")
        allowed = {other for name in re.findall(r"`(.*?)`", cells[-2]) for other in uses[name]}
        for folder in re.findall(r"`(.*?)`", cells[1]):
            name = Path(folder).name
            uses[name] = allowed | {name}
    return uses


def part_of(path: Path) -> str:
    return path.parts[1] if path.parts[0] == "compiler" else path.parts[0]


def is_allowed(root: Path, source: Path, included: str, uses: Uses) -> bool:
    for folder in SELF_CONTAINED:
        if source.is_relative_to(folder):
            target = (root / source.parent / included).resolve()
            return target.is_relative_to(root / folder) and target.exists()
    if not (root / included).exists():
        return not (root / source.parent / included).exists()  # a generated file, then
    return part_of(Path(included)) in uses.get(part_of(source), ())


def violations(root: Path) -> Iterator[str]:
    uses = read_uses((root / "docs/architecture.md").read_text())
    for top in ("cli", "compiler", "device", "python", "simulator"):
        for path in sorted((root / top).rglob("*")):
            if path.suffix not in (".c", ".cpp", ".h"):
                continue
            source = path.relative_to(root)
            for included in INCLUDE.findall(path.read_text()):
                if not is_allowed(root, source, included, uses):
                    yield f"{source} may not include {included}"


if __name__ == "__main__":
    if found := list(violations(Path(__file__).resolve().parents[1])):
        sys.exit("\n".join([*found, "See the table in docs/architecture.md."]))
