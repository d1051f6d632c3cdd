"""The CPU back end's speed as a multiple of another checkout's, in alternating runs.

python -m benchmarks.against FOLDER CHECKOUT [WORKLOAD ...]
"""

import statistics
import subprocess
import sys
from pathlib import Path

_ROUNDS = 7
_CROP = "gl.random_resized_crop(224), gl.random_flip(), gl.normalize()"
WORKLOADS = {
    "train": f"images.map(gl.decode(), {_CROP}).batch(64, layout='NCHW')",
    "hwcn": f"images.map(gl.decode(), {_CROP}).batch(64, layout='HWCN')",
    "resnet_v2": "gl.presets.resnet_v2(images.take(10**6), 64)",
    "deit": "gl.presets.deit(images.take(10**6), 64)",
    "dino": "gl.presets.dino(images.take(10**6), 16)",
    "cifar": "gl.presets.cifar(gl.from_tensor_slices(np.zeros((9999, 32, 32, 3), 'u1'))).repeat()",
    "colour first": f"images.map(gl.decode(), gl.color_jitter(0.4, 0.4, 0.4), {_CROP}).batch(64, layout='NCHW')",
}
# It runs in the checkout, and so imports that gpuloader.
_RUN = """
import sys, time, numpy as np, gpuloader as gl
images = gl.image_folder(sys.argv[1]).shuffle().repeat()
with gl.Loader({pipeline}, "cpu") as loader:
    batches = iter(loader)
    next(batches)
    for seconds in 0.7, 2.5:  # the first uses up the batches that were made ahead
        began, count = time.perf_counter(), loader.stats()["images"]
        while time.perf_counter() - began < seconds:
            next(batches)
    print((loader.stats()["images"] - count) / (time.perf_counter() - began))
"""


def _rate(checkout: Path, folder: Path, workload: str) -> float:
    command = [sys.executable, "-c", _RUN.format(pipeline=WORKLOADS[workload]), str(folder)]
    return float(subprocess.check_output(command, cwd=checkout))


def against(folder: Path, other: Path, workload: str) -> str:
    checkouts = Path(__file__).parents[1], other
    rounds = [
        {each: _rate(each, folder, workload) for each in checkouts[:: -1 if turn % 2 else 1]} for turn in range(_ROUNDS)
    ]
    ratios = sorted(rates[checkouts[0]] / rates[other] for rates in rounds)
    own = statistics.median(rates[checkouts[0]] for rates in rounds)
    return f"{workload}: {own:,.0f} images/s, {statistics.median(ratios):.2f}x ({ratios[0]:.2f} to {ratios[-1]:.2f})"


if __name__ == "__main__":
    for name in sys.argv[3:] or WORKLOADS:
        print(against(Path(sys.argv[1]).resolve(), Path(sys.argv[2]).resolve(), name), flush=True)
