"""Checks gpuloader on a real GPU and measures it. It installs nothing and needs no network or test data."""

import argparse
import os
import signal
import sys
import tempfile
from pathlib import Path

from gpu_rows.report import Report
from gpu_rows.runner import run_rows
from gpu_rows.table import DEFAULT, ROWS, SETUP

ROOT = Path(__file__).resolve().parents[1]


def parse_options():
    parser = argparse.ArgumentParser(description=__doc__)
    others = ", ".join(name for name, row in ROWS.items() if row not in DEFAULT)
    listed = f"run just these. The default is {', '.join(row.name for row in DEFAULT)}. Longer ones are {others}"
    parser.add_argument("rows", nargs="*", metavar="ROW", help=listed)
    parser.add_argument("--data", type=Path, metavar="FOLDER", help="of real JPEGs, at any depth")
    parser.add_argument("--output", type=Path, default=ROOT / "gpu-check.json", metavar="FILE", help="for the results")
    parser.add_argument("--limit", type=float, metavar="SECONDS", help="for each row after setup, in place of its own")
    parser.add_argument("--rehearse", action="store_true", help="run the rows small, in the emulator")
    options = parser.parse_args()
    names = {name.lower(): name for name in (SETUP.name, *ROWS)}
    if unknown := [name for name in options.rows if name.lower() not in names]:
        parser.error(f"{', '.join(unknown)}: no such row; choose from {', '.join(map(repr, ROWS))}")
    options.rows = [names[name.lower()] for name in options.rows]
    if options.output.is_dir():
        parser.error(f"--output {options.output} is a folder; name a file")
    if options.data and not options.data.is_dir():
        parser.error(f"--data {options.data} is no folder")
    if options.limit is not None and not 0 < options.limit < 1e6:
        parser.error(f"--limit is {options.limit}; pass seconds above 0")
    return options


def find_data(given):
    usual = Path(os.environ.get("GPULOADER_TEST_DATA", ROOT.parent / "shared" / "data")) / "imagenet200"
    return str((given or usual).resolve()) if given or usual.is_dir() else None


def main():
    options = parse_options()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit("gpu-check was told to stop"))  # so that its row stops too
    rows = [SETUP, *([row for name, row in ROWS.items() if name in options.rows] if options.rows else DEFAULT)]
    report = Report(options.output, options.rehearse)
    with tempfile.TemporaryDirectory(prefix="gpu-check-") as folder:
        for result in run_rows(rows, Path(folder), find_data(options.data), options.rehearse, options.limit):
            report.add(result)
            if result.name == SETUP.name and result.failed:
                report.finish()
                sys.exit(f"No row can run: {result.lines[-1]}")
    sys.exit(report.finish())


if __name__ == "__main__":
    main()
