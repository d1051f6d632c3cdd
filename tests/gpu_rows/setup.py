"""Names the card, and puts the files that the other rows load in place."""

import importlib.metadata
import itertools
import platform
import re
import shutil
from pathlib import Path

import cupy

from gpu_rows.imagenet_like import write_files
from gpuloader.backends.cuda.device import describe_gpu, nvrtc_version

_PACKAGES = re.compile(r"numba|numpy|pillow|torch|torchvision|jax|(cupy|nvidia.dali|nvidia.nvimgcodec).*", re.I)


def prepare(run, data):
    card, driver = describe_gpu(0), cupy.cuda.runtime.driverGetVersion()
    names = {each.name or "" for each in importlib.metadata.distributions()}
    packages = [f"{name} {importlib.metadata.version(name)}" for name in sorted(names) if _PACKAGES.fullmatch(name)]
    cuda = f"{driver // 1000}.{driver % 1000 // 10}"
    run.say(f"Python {platform.python_version()}, a driver for CUDA {cuda}, NVRTC {nvrtc_version()}")
    run.say(", ".join(packages))

    folder = Path(run.folder)
    if data:
        _copy_files(Path(data), folder, run.size(1024, 6))
    else:
        write_files(folder, run.size(256, 6))
    sizes = [path.stat().st_size for path in folder.glob("*/*")]
    kind = f"real JPEGs from {data}" if data else "made-up JPEGs like ImageNet's in size, bytes and sampling"
    run.write(
        line=f"{card}; {run.job.threads} threads; {len(sizes)} {kind}, {sum(sizes) / len(sizes) / 1e3:.0f} kB each",
        figures={"card": card, "threads": run.job.threads, "files": len(sizes), "made_up_files": not data},
    )


def _copy_files(source, folder, most):
    """Copies are sure to lie in the page cache."""
    found = (path for path in source.rglob("*") if path.suffix.lower() in (".jpg", ".jpeg") and path.is_file())
    paths = sorted(itertools.islice((path for path in found if not path.name.startswith(".")), 1024))[:most]
    assert paths, f"{source} holds no JPEG file"
    for index, path in enumerate(paths):
        (target := folder / f"{index % 100:02}").mkdir(parents=True, exist_ok=True)
        shutil.copyfile(path, target / f"{index:04}-{path.name}")
