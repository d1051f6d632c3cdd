"""What is installed, what is missing, and whether the GPU gives the CPU's bytes."""

import ctypes
import importlib.metadata
import platform
import re
from typing import NamedTuple

from gpuloader import self_check
from gpuloader.backends.devices import choose_device

_NO_DRIVER = "install NVIDIA's driver, or start the container with --gpus all; until then gpuloader uses the CPU"
_FRAMEWORKS = {"PyTorch": ("torch",), "TensorFlow": ("tensorflow", "tensorflow-cpu"), "JAX": ("jax",)}


class Finding(NamedTuple):
    subject: str
    state: str
    fix: str = ""
    failed: bool = False


def examine() -> list[Finding]:
    installed = {each.name.lower().replace("_", "-"): each.version for each in importlib.metadata.distributions()}
    driver = driver_cuda_version()
    findings = [
        Finding("gpuloader", f"{installed.get('gpuloader', 'from a checkout')}, on Python {platform.python_version()}"),
        Finding("Driver", f"supports CUDA {driver[0]}.{driver[1]}")
        if driver
        else Finding("Driver", "none", _NO_DRIVER),
        *judge_packages(installed, driver[0] if driver else None),
    ]
    try:
        gpu = choose_device("cuda")
    except RuntimeError as error:
        return [*findings, Finding("GPU", str(error).partition(": ")[2], failed=driver is not None), _cpu_pixels()]
    return [*findings, *_gpu_findings(gpu or 0)]


def driver_cuda_version() -> tuple[int, int] | None:
    version = ctypes.c_int()
    try:
        ctypes.CDLL("libcuda.so.1").cuDriverGetVersion(ctypes.byref(version))
    except OSError:
        return None
    return (version.value // 1000, version.value % 1000 // 10) if version.value else None


def judge_packages(installed: dict[str, str], driver: int | None) -> list[Finding]:
    cupys = sorted(name for name in installed if re.fullmatch(r"cupy(-cuda\d+x)?", name))
    major = min(driver or 13, 13)
    install = f"pip install 'cupy-cuda{major}x>=14' 'cuda-toolkit[nvrtc,cudart]=={major}.*'"
    state, fix = ", ".join(f"{name} {installed[name]}" for name in cupys) or "not installed", ""
    built_for = [int(digits) for name in cupys for digits in re.findall(r"\d+", name)]
    if major < 12:
        fix = "install a driver of series 525 or later, for CUDA 12"
    elif not cupys:
        fix = install
    elif (
        len(cupys) > 1
        or not all(12 <= each <= major for each in built_for)
        or int(installed[cupys[0]].split(".")[0]) < 14
    ):
        fix = f"pip uninstall {' '.join(cupys)} && {install}"
    findings = [Finding("CuPy", state, fix, bool(fix and driver))]
    for subject, names in _FRAMEWORKS.items():
        found = [f"{name} {installed[name]}" for name in names if name in installed]
        findings.append(Finding(subject, ", ".join(found) or "not installed, and needed only for its plugin"))
    if driver:
        on_cpu = {
            "PyTorch": ("+cpu" in installed.get("torch", ""), "pip install --force-reinstall torch, from PyPI"),
            "TensorFlow": (
                "tensorflow-cpu" in installed,
                "pip uninstall tensorflow-cpu && pip install 'tensorflow[and-cuda]'",
            ),
            "JAX": (
                "jax" in installed and not any(name.startswith("jax-cuda") for name in installed),
                f"pip install 'jax[cuda{major}]'",
            ),
        }
        for index, finding in enumerate(findings):
            if finding.subject in on_cpu and on_cpu[finding.subject][0]:
                findings[index] = finding._replace(
                    state=f"{finding.state}, without CUDA", fix=on_cpu[finding.subject][1]
                )
    return findings


def _gpu_findings(gpu: int) -> list[Finding]:
    from gpuloader.backends.cuda.device import describe_gpu, nvrtc_version, runtime_major

    findings = [Finding("GPU", describe_gpu(gpu))]
    try:
        findings.append(Finding("NVRTC", nvrtc_version()))
    except Exception as error:  # CuPy raises several kinds for a library that it cannot load
        return [
            *findings,
            Finding("NVRTC", str(error), f"pip install 'cuda-toolkit[nvrtc,cudart]=={runtime_major()}.*'", True),
        ]
    wrong = [
        name for name, each in self_check.thorough_pipelines().items() if not self_check.agrees_with_cpu(each, gpu)
    ]
    if wrong:
        fix = "use device='cpu' on this machine, and report this output"
        return [*findings, Finding("Pixels", f"the GPU differs from the CPU in: {'; '.join(wrong)}", fix, True)]
    return [*findings, Finding("Pixels", "the GPU gives the CPU's bytes")]


def _cpu_pixels() -> Finding:
    if self_check.agrees_with_pillow(None):
        return Finding("Pixels", "the CPU gives Pillow's bytes")
    return Finding("Pixels", "the CPU differs from Pillow", "pip install --force-reinstall pillow numba", True)
