"""Names the card, and puts the files that the other rows load in place."""

import importlib.metadata
import itertools
import platform
import re
import shutil
from pathlib import Path

from PIL import Image

from gpu_rows.imagenet_like import write_files
from gpuloader.backends.devices import choose_device

_PACKAGES = re.compile(r"numba|numpy|pillow|torch|torchvision|jax|(cupy|nvidia.dali|nvidia.nvimgcodec).*", re.I)


def prepare(run, data):
    assert choose_device("auto") is not None, "it takes CuPy and a GPU. Without them, try --rehearse"
    import cupy

    from gpuloader.backends.cuda.device import describe_gpu, nvrtc_version

    card, driver = describe_gpu(0), cupy.cuda.runtime.driverGetVersion()
    names = {each.name or "" for each in importlib.metadata.distributions()}
    packages = [f"{name} {importlib.metadata.version(name)}" for name in sorted(names) if _PACKAGES.fullmatch(name)]
    cuda = f"{driver // 1000}.{driver % 1000 // 10}"
    run.say(f"Python {platform.python_version()}, a driver for CUDA {cuda}, NVRTC {nvrtc_version()}")
    run.say(", ".join(packages))

    folder = Path(run.folder)
    if data:
        _copy_files(run, Path(data), folder, run.size(1024, 6))
    else:
        write_files(folder, run.size(256, 6))
    sizes = [path.stat().st_size for path in folder.glob("*/*")]
    kind = f"real JPEGs from {data}" if data else "made-up JPEGs like ImageNet's in size, bytes and sampling"
    run.write(
        line=f"{card}; {run.job.threads} threads; {len(sizes)} {kind}, {sum(sizes) / len(sizes) / 1e3:.0f} kB each",
        figures={"card": card, "threads": run.job.threads, "files": len(sizes), "made_up_files": not data},
    )


def _copy_files(run, source, folder, most):
    """Copies are sure to lie in the page cache."""
    found = (path for path in source.rglob("*") if path.suffix.lower() in (".jpg", ".jpeg") and path.is_file())
    baseline = []
    for path in sorted(itertools.islice((path for path in found if not path.name.startswith(".")), 1024)):
        if (index := len(baseline)) == most:
            break
        try:
            baseline.append(_is_baseline(path))
        except Exception as error:  # Pillow's decoders raise many kinds
            run.say(f"Left out {path}: {error}")
            continue
        (target := folder / f"{index % 100:02}").mkdir(parents=True, exist_ok=True)
        shutil.copyfile(path, target / f"{index:04}-{path.name}")
    assert any(baseline), f"{source} holds no JPEG file that the GPU decodes: a sound one, baseline, in gray or colour"
    if others := baseline.count(False):
        run.say(f"{others} of {len(baseline)} files are progressive, CMYK or no JPEG, so the host decodes them")


def _is_baseline(path):
    with Image.open(path) as image:
        image.draft(None, (1, 1))  # reads all of the scan, in less time
        image.load()
        return image.format in ("JPEG", "MPO") and image.mode != "CMYK" and not image.info.get("progressive")
