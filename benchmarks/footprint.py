"""Start-up time and host memory, each in a fresh process."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.job import Job
from benchmarks.photos import make_photos

_HERE = Path(__file__).parents[1]
_CACHES = "NUMBA_CACHE_DIR", "CUPY_CACHE_DIR", "GPULOADER_CACHE"
_SMALL_INDEX_GB = "0.0001"
_LOADER = """
import sys, gpuloader as gl
ops = gl.decode(), gl.random_resized_crop(224), gl.random_flip(), gl.normalize()
loader = gl.Loader(gl.image_folder(sys.argv[1]).shuffle().map(*ops).batch(64, layout="NCHW"), sys.argv[2])
"""
_FIRST_BATCH = _LOADER + "next(iter(loader)); import time; print(time.time())"
_EPOCHS = (
    _LOADER
    + """
import psutil
for _ in range(50):
    sum(1 for _ in loader)
    print(psutil.Process().memory_info().rss)
"""
)
_INDEX_USE = """
from gpuloader.backends import entry_points
print(entry_points.memory().nonzero()[0][-1] / len(entry_points.memory()))
"""
_ONE_BATCH = """
import sys, gpuloader as gl
folder, device, size = sys.argv[1], sys.argv[2], int(sys.argv[3])
ops = gl.decode(), gl.random_resized_crop(224), gl.random_flip(), gl.normalize()
pipeline = gl.image_folder(folder, label=None).shuffle().repeat().take(size).map(*ops).batch(size, layout="NCHW")
next(iter(gl.Loader(pipeline, device, threads=2)))
print(1024 * int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0]))
"""
_LISTING = """
import sys, psutil, gpuloader as gl
before = psutil.Process().memory_info().rss
pipeline = gl.image_folder(sys.argv[1]).shuffle()
peak = 1024 * int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
print(psutil.Process().memory_info().rss - before, peak - before)
"""


def numbers(code: str, *arguments: str, **environment: str) -> list[float]:
    return _numbers_in(_HERE, code, arguments, environment)


def _numbers_in(checkout: Path, code: str, arguments: tuple[str, ...], environment: dict[str, str]) -> list[float]:
    """The code imports that checkout's gpuloader."""
    command = [sys.executable, "-c", code, *arguments]
    return list(map(float, subprocess.check_output(command, cwd=checkout, env=os.environ | environment).split()))


def _start_up(checkout: Path, folder: str, device: str, cache: str) -> float:
    began = time.time()
    return _numbers_in(checkout, _FIRST_BATCH, (folder, device), dict.fromkeys(_CACHES, cache))[0] - began


def first_batch(folder: str, device: str, rounds: int, against: Path | None = None) -> str:
    """In each round, the checkouts take turns to start once with empty caches, and then three times more."""
    checkouts, turns = [_HERE, *([against] if against else [])], []
    for _ in range(rounds):
        with tempfile.TemporaryDirectory() as root:
            caches = [tempfile.mkdtemp(dir=root) for _ in checkouts]
            pairs = list(zip(checkouts, caches, strict=True))
            turns += [[_start_up(each, folder, device, cache) for each, cache in pairs] for _ in range(4)]
    titles = [
        "Compile caches",
        "gpuloader",
        *([f"gpuloader in {against.name}", "Our share of that"] if against else []),
    ]
    lines = [f"| {' | '.join(titles)} |", "|---|" + "--:|" * (len(titles) - 1)]
    for name, own in ("Cold", turns[::4]), ("Warm", [turn for number, turn in enumerate(turns) if number % 4]):
        cells = [f"{statistics.median(seconds):.2f} s" for seconds in zip(*own, strict=True)]
        if against:
            cells.append(f"{statistics.median(ours / theirs for ours, theirs in own):.2f}x")
        lines.append(f"| {name} | {' | '.join(cells)} |")
    return "\n".join(lines)


def _over_epochs(sizes: list[float]) -> str:
    spans = (f"{max(sizes[end - 10 : end]) / 1e6:.0f}" for end in range(10, 51, 10))
    return f"{', '.join(spans)} MB resident, the most in each ten of 50 epochs"


def memory_over_epochs(folder: str, device: str) -> str:
    numbers(_FIRST_BATCH, folder, device)  # so that the compiler's memory does not count
    return _over_epochs(numbers(_EPOCHS, folder, device))


def memory_with_full_index(folder: str, device: str) -> str:
    *sizes, used = numbers(_EPOCHS + _INDEX_USE, folder, device, GPULOADER_ENTRY_POINTS_GB=_SMALL_INDEX_GB)
    return f"{_over_epochs(sizes)}, with {_SMALL_INDEX_GB} GB for entry points, of which {used:.0%} is used"


def memory_of_progressive_photos(job: Job, device: str, batch: int, photos: int = 16) -> str:
    with tempfile.TemporaryDirectory() as folder:
        make_photos(job.files()[0], Path(folder), photos, progressive=True)
        numbers(_ONE_BATCH, folder, device, "2")  # so that the compiler's memory does not count
        (peak,) = numbers(_ONE_BATCH, folder, device, str(batch))
    return f"{peak / 1e6:,.0f} MB resident at the peak, for a batch of {batch} progressive 12-megapixel photos"


def memory_of_listing(classes: int = 1000, files: int = 1300) -> str:
    with tempfile.TemporaryDirectory() as root:
        for label in range(classes):
            name = f"n{label:08}"
            Path(root, name).mkdir()
            Path(root, name, f"{name}_0.JPEG").touch()
            for index in range(1, files):
                os.link(f"{root}/{name}/{name}_0.JPEG", f"{root}/{name}/{name}_{10 * index}.JPEG")
        kept, peak = (size / (classes * files) for size in numbers(_LISTING, root))
    return f"{kept:.0f} bytes a file for a folder of {classes * files:,} ({peak:.0f} at the peak of listing)"
