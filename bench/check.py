"""Fails if a benchmark runs over 2% more instructions than instructions.tsv records.

The counts are exact. They hold for Debian 12's GCC; another compiler gives others.
"""

import argparse
import csv
import sys
from pathlib import Path

from bench.measure import CORES, digits_cases, in_parallel, markdown_table, mlperf_cases, profile

TABLE = Path(__file__).with_name("instructions.tsv")
TOLERANCE = 0.02
Counts = dict[tuple[str, str], int]  # by model and core


def read_table() -> Counts:
    with TABLE.open() as file:
        rows = csv.DictReader(file, delimiter="\t")
        return {(row["model"], row["core"]): int(row["instructions"]) for row in rows}


def write_table(counts: Counts) -> None:
    lines = (f"{model}\t{core}\t{count}\n" for (model, core), count in sorted(counts.items()))
    TABLE.write_text("model\tcore\tinstructions\n" + "".join(lines))


def regressions(recorded: Counts, measured: Counts) -> list[tuple[str, str]]:
    """A benchmark without a record is one too."""
    return [
        key for key, count in measured.items() if count > recorded.get(key, 0) * (1 + TOLERANCE)
    ]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--update", action="store_true", help="record today's counts")
    update = parser.parse_args().update

    runs = [(case, core) for case in mlperf_cases() + digits_cases() for core in CORES]
    counts = in_parallel(lambda run: int(profile(*run)["instructions"]), runs)
    measured = {(case.name, core): n for (case, core), n in zip(runs, counts, strict=True)}
    recorded = read_table()
    rows = [
        (*key, recorded[key], count, f"{count / recorded[key] - 1:+.1%}")
        if key in recorded
        else (*key, "none", count, "")
        for key, count in measured.items()
    ]
    print(markdown_table(("model", "core", "recorded", "now", "change"), rows, 2))
    if update:
        write_table(recorded | measured)
    elif slower := regressions(recorded, measured):
        print(f"More than {TOLERANCE:.0%} above the record: {slower}", file=sys.stderr)
        print("If that is meant, run `python3 -m bench.check --update`.", file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
