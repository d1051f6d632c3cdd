"""Start-up time and host memory, each in a fresh process."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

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
_LISTING = """
import sys, psutil, gpuloader as gl
before = psutil.Process().memory_info().rss
pipeline = gl.image_folder(sys.argv[1]).shuffle()
peak = 1024 * int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
print(psutil.Process().memory_info().rss - before, peak - before)
"""


def numbers(code: str, *arguments: str, **environment: str) -> list[float]:
    command, root = [sys.executable, "-c", code, *arguments], Path(__file__).parents[1]
    return list(map(float, subprocess.check_output(command, cwd=root, env=os.environ | environment).split()))


def first_batch(folder: str, device: str) -> str:
    with tempfile.TemporaryDirectory() as cache:
        seconds = []
        for _ in range(4):
            began = time.time()
            seconds.append(
                numbers(_FIRST_BATCH, folder, device, NUMBA_CACHE_DIR=cache, CUPY_CACHE_DIR=cache)[0] - began
            )
    return f"{sorted(seconds[1:])[1]:.2f} s with warm compile caches, {seconds[0]:.1f} s with cold ones, on {device}"


def memory_over_epochs(folder: str, device: str) -> str:
    sizes = [size / 1e6 for size in numbers(_EPOCHS, folder, device)]
    spans = (f"{max(sizes[end - 10 : end]):.0f}" for end in range(10, 51, 10))
    return f"{', '.join(spans)} MB resident, the most in each ten of 50 epochs"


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
