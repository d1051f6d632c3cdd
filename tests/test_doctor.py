"""`gpuloader doctor`, and the check before a GPU's first use."""

import cupy
import pytest
from typer.testing import CliRunner

import gpuloader as gl
from gpuloader.backends.cuda import variants
from gpuloader.cli import app
from gpuloader.cli.doctor import judge_packages
from gpuloader.loader import self_check
from support.processes import python

pytestmark = pytest.mark.emulator


@pytest.fixture
def miscompiled(monkeypatch):
    def off_by_one(*arguments):
        variant = resample(*arguments)
        return variant._replace(code=variant.code.replace("int HALF = 1 << (WEIGHT_BITS - 1)", "int HALF = 0"))

    resample = variants.resample
    monkeypatch.setattr(variants, "resample", off_by_one)


def test_a_sound_gpu_passes():
    result = CliRunner().invoke(app, ["doctor"])
    assert (result.exit_code, "the GPU gives the CPU's bytes" in result.stdout) == (0, True)
    assert all(subject in result.stdout for subject in ("Driver", "CuPy", "NVRTC", "torch 2.", "Emulator"))


def test_without_a_gpu_it_says_why_and_checks_the_cpu():
    report = python("-m", "gpuloader", "doctor", CUDA_VISIBLE_DEVICES="", check=False).stdout
    assert ("CUDA finds no GPU" in report, "the CPU gives Pillow's bytes" in report) == (True, True)


def test_wrong_pixels_are_reported_and_refused(miscompiled, cache, monkeypatch):
    result = CliRunner().invoke(app, ["doctor"])
    assert (result.exit_code, "the GPU differs from the CPU in: crop, NHWC" in result.stdout) == (1, True)
    monkeypatch.setattr(self_check, "_trusted", set())
    for device in "cuda", "auto":
        with pytest.raises(RuntimeError, match=r"other bytes than Pillow's.*gpuloader doctor"):
            next(iter(gl.Loader(gl.image_files(["a.jpg"]).map(gl.decode()), device)))


def test_a_kernel_that_does_not_compile_is_reported(monkeypatch):
    monkeypatch.setattr(variants, "levels", lambda real=variants.levels: real()._replace(code="nonsense"))
    result = CliRunner().invoke(app, ["doctor"])
    assert (result.exit_code, "NVRTC" in result.stdout, "rejects the kernel" in result.stdout) == (1, True, True)


def test_the_check_runs_once_for_a_card(cache, monkeypatch):
    launches = []
    for _ in range(2):
        monkeypatch.setattr(self_check, "_trusted", set())
        cupy.emulation.log.clear()
        list(gl.Loader(gl.image_files(["a.jpg"]).take(0).map(gl.decode()), "cuda"))
        launches.append(sum(kind == "launch" for kind, _ in cupy.emulation.log))
    assert launches == [8, 0]


@pytest.mark.parametrize(
    ("installed", "driver", "fix"),
    [
        ({"cupy-cuda13x": "14.2.0"}, 13, ""),
        ({"cupy-cuda12x": "14.2.0"}, 13, ""),
        ({}, 12, "pip install 'cupy-cuda12x>=14' 'cuda-toolkit[nvrtc,cudart]==12.*'"),
        ({"cupy-cuda13x": "14.2.0"}, 12, "pip uninstall cupy-cuda13x && pip install 'cupy-cuda12x"),
        ({"cupy-cuda12x": "13.6.0"}, 13, "pip uninstall cupy-cuda12x && pip install 'cupy-cuda13x>=14"),
        ({"cupy-cuda12x": "14.0.0", "cupy": "14.0.0"}, 12, "pip uninstall cupy cupy-cuda12x &&"),
        ({}, 11, "series 525"),
        ({"cupy-cuda13x": "14.2.0", "jax": "0.10"}, 13, "pip install 'jax[cuda13]'"),
        ({"cupy-cuda13x": "14.2.0", "tensorflow-cpu": "2.22"}, 13, "tensorflow[and-cuda]"),
    ],
)
def test_it_says_what_to_install(installed, driver, fix):
    fixes = [finding.fix for finding in judge_packages(installed, driver) if finding.fix]
    assert [fix in each for each in fixes] == [True] * bool(fix)
