"""What is installed, what is missing, and whether the GPU gives the CPU's bytes."""

import ctypes
import importlib.metadata
import platform
import re
from collections.abc import Iterator
from typing import NamedTuple

from gpuloader.backends.devices import choose_device
from gpuloader.loader import self_check

_NO_DRIVER = "install NVIDIA's driver, or start the container with --gpus all; until then gpuloader uses the CPU"
_GIVE_UP = "use device='cpu' on this machine, and report this output"


class Finding(NamedTuple):
    subject: str
    state: str
    fix: str = ""
    failed: bool = False


def examine() -> Iterator[Finding]:
    installed = {each.name.lower().replace("_", "-"): each.version for each in importlib.metadata.distributions()}
    yield Finding("gpuloader", f"{installed.get('gpuloader', 'a checkout')}, on Python {platform.python_version()}")
    major, minor = _driver_cuda_version()
    yield Finding("Driver", f"supports CUDA {major}.{minor}") if major else Finding("Driver", "none", _NO_DRIVER)
    yield from judge_packages(installed, major)
    try:
        gpu = choose_device("cuda")
    except RuntimeError as error:
        yield Finding("GPU", str(error).partition(": ")[2], failed=bool(major))
        yield _cpu_pixels()
    else:
        yield from _gpu_findings(gpu or 0)


def judge_packages(installed: dict[str, str], driver: int) -> Iterator[Finding]:
    """`driver` is the major version of CUDA that the driver supports, or 0 without one."""
    major = min(driver or 13, 13)
    cupys = sorted(name for name in installed if re.fullmatch(r"cupy(-cuda\d+x)?", name))
    fix = _cupy_fix(cupys, installed, major)
    yield Finding("CuPy", _listed(cupys, installed) or "not installed", fix, bool(fix and driver))
    frameworks = (
        ("PyTorch", ["torch"], "+cpu" in installed.get("torch", ""), "pip install --force-reinstall torch"),
        (
            "TensorFlow",
            ["tensorflow", "tensorflow-cpu"],
            "tensorflow-cpu" in installed,
            "pip uninstall tensorflow-cpu && pip install 'tensorflow[and-cuda]'",
        ),
        ("JAX", ["jax"], not any(name.startswith("jax-cuda") for name in installed), f"pip install 'jax[cuda{major}]'"),
    )
    for subject, names, cpu_only, cure in frameworks:
        if not (state := _listed(names, installed)):
            yield Finding(subject, "not installed, and needed only for its plugin")
        else:
            yield Finding(subject, f"{state}, without CUDA", cure) if cpu_only and driver else Finding(subject, state)


def _listed(names: list[str], installed: dict[str, str]) -> str:
    return ", ".join(f"{name} {installed[name]}" for name in names if name in installed)


def _cupy_fix(cupys: list[str], installed: dict[str, str], major: int) -> str:
    if major < 12:
        return "install a driver of series 525 or later, for CUDA 12"
    install = f"pip install 'cupy-cuda{major}x>=14' 'cuda-toolkit[nvrtc,cudart]=={major}.*'"
    if not cupys:
        return install
    fits = all(12 <= int(built_for) <= major for built_for in re.findall(r"\d+", cupys[0]))
    recent = int(installed[cupys[0]].split(".")[0]) >= 14
    return "" if len(cupys) == 1 and fits and recent else f"pip uninstall {' '.join(cupys)} && {install}"


def _driver_cuda_version() -> tuple[int, int]:
    version = ctypes.c_int()
    try:
        ctypes.CDLL("libcuda.so.1").cuDriverGetVersion(ctypes.byref(version))
    except OSError:
        return 0, 0
    return version.value // 1000, version.value % 1000 // 10


def _gpu_findings(gpu: int) -> Iterator[Finding]:
    from gpuloader.backends.cuda.device import describe_gpu, nvrtc_version, runtime_major

    yield Finding("GPU", describe_gpu(gpu))
    subject, fix = "NVRTC", f"pip install 'cuda-toolkit[nvrtc,cudart]=={runtime_major()}.*'"
    try:
        yield Finding(subject, nvrtc_version())
        subject, fix, pipelines = "Pixels", _GIVE_UP, self_check.thorough_pipelines()
        wrong = [name for name, pipeline in pipelines.items() if not self_check.agrees_with_cpu(pipeline, gpu)]
    except Exception as error:  # CuPy raises many kinds, for a library that is missing or a kernel that fails
        yield Finding(subject, str(error), fix, True)
        return
    if wrong:
        yield Finding(subject, f"the GPU differs from the CPU in: {'; '.join(wrong)}", fix, True)
    else:
        yield Finding(subject, "the GPU gives the CPU's bytes")


def _cpu_pixels() -> Finding:
    if self_check.agrees_with_pillow(None):
        return Finding("Pixels", "the CPU gives Pillow's bytes")
    return Finding("Pixels", "the CPU differs from Pillow", "pip install --force-reinstall pillow numba", True)
