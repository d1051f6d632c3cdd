"""How long a large list takes to open, against pandas.read_csv, and how that grows with its length."""

import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

# A program opens its list once, so each timing has its own process. A short list first loads the reader's code.
# Some virtual machines hand free memory back to their host, and fetching it again can outweigh the reader's work. So
# each reader is also timed after memory has been touched and freed.
_TIMED = """
import logging, os, sys, time, gpuloader, numpy, pandas
logging.disable(logging.WARNING)  # the listed files do not exist
reader, separator, short, path, touched = sys.argv[1:]
read = gpuloader.image_list if reader == "ours" else lambda path: pandas.read_csv(path, sep=separator)
read(short)
numpy.ones(int(touched) * os.path.getsize(path), "uint8")
began = time.perf_counter()
result = read(path)
print(time.perf_counter() - began)
"""
_LAYOUTS = {
    "CSV with class numbers": (",", "path,label\n", "{0}/{0}_{1}.JPEG,{2}\n"),
    "CSV with class names": (",", "path,label\n", "{0}/{0}_{1}.JPEG,{0}\n"),
    "CSV with fractions": (",", "path,label\n", "{0}/{0}_{1}.JPEG,{2}.{1}\n"),
    "DALI's lines": (" ", "", "{0}/{0}_{1}.JPEG {2}\n"),
}


def _write(path: Path, header: str, line: str, rows: int) -> None:
    with path.open("w") as file:
        file.write(header)
        file.writelines(line.format(f"n{row % 1000:08}", row, row % 1000) for row in range(rows))


def _seconds(*arguments: str | Path) -> float:
    return float(subprocess.check_output([sys.executable, "-c", _TIMED, *arguments], cwd=Path(__file__).parents[1]))


def lists(rounds: int, rows: int = 1_300_000) -> str:
    cases = [*((name, rows) for name in _LAYOUTS), (next(iter(_LAYOUTS)), 10 * rows)]
    with tempfile.TemporaryDirectory() as folder:
        runs = []
        for number, (name, count) in enumerate(cases):
            separator, header, line = _LAYOUTS[name]
            _write(short := Path(folder, f"short{number}.txt"), header, line, 1000)
            _write(path := Path(folder, f"list{number}.txt"), header, line, count)
            runs += [(who, separator, short, path, touched) for touched in ("0", "5") for who in ("ours", "pandas")]
        by_round = [[_seconds(*run) for run in runs] for _ in range(rounds)]
    times = list(map(statistics.median, zip(*by_round, strict=True)))
    cells = [
        f"{ours:.2f} s / {theirs:.2f} s ({ours / theirs:.1f}x)"
        for ours, theirs in zip(times[::2], times[1::2], strict=True)
    ]
    lines = ["| List | Rows | `image_list` / `pandas.read_csv` | The same, with touched memory |", "|---|--:|--:|--:|"]
    for (name, count), plain, touched in zip(cases, cells[::2], cells[1::2], strict=True):
        lines.append(f"| {name} | {count:,} | {plain} | {touched} |")
    growth = f"{times[-4] / times[0]:.1f} times as long, or {times[-2] / times[2]:.1f} with touched memory"
    return "\n".join([*lines, "", f"Ten times the rows take {growth}."])
