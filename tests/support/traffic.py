"""Memory traffic of the kernels, counted in the emulator. `python -m support.traffic` prints it for real photos."""

import contextlib

import cupy

import gpuloader as gl
from gpuloader.backends.cuda.launch import compile_kernel
from support import DATA


@contextlib.contextmanager
def counting():
    compile_kernel.cache_clear()
    cupy.emulation.traffic = {}
    try:
        yield cupy.emulation.traffic
    finally:
        cupy.emulation.traffic = None
        compile_kernel.cache_clear()


def waste(totals):
    """Sectors or passes through the banks, as a multiple of the least possible."""
    _, cost, least = totals
    return cost / least


def main():
    paths = sorted((DATA / "imagenet200").glob("*/*"))[:16]
    train = gl.image_files(paths).map(gl.decode(), gl.random_resized_crop(224), gl.random_flip(), gl.normalize())
    print(f"{'cost an image (x least)':<24}", *(f"{kind:>18}" for kind in cupy.emulation.TRAFFIC_KINDS))
    for layout in "NHWC", "NCHW", "HWCN":
        with counting() as traffic:
            list(gl.Loader(train.batch(len(paths), layout=layout), "cuda"))
        rows = traffic.items() if layout == "NHWC" else [("resample", traffic["resample"])]
        for name, kinds in rows:
            cells = (f"{each[1] // len(paths):,} ({waste(each):.1f})" if each[0] else "-" for each in kinds.values())
            print(f"{name + f' {layout}' * (name == 'resample'):<24}", *(f"{cell:>18}" for cell in cells))


if __name__ == "__main__":
    main()
