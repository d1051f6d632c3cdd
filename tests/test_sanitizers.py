"""The kernels under watch, on sound and damaged files. Every way of running them must give the same results."""

import functools
import subprocess

import numpy as np
import pytest

import gpuloader as gl
from gpuloader.backends.cuda import runner
from support import jpegs
from support.exercise import tour
from support.processes import python
from support.running import values


@functools.cache
def expected():
    results = tour("cpu")
    assert 30 < results.count("refused") < 120
    return results


def sanitized():
    libraries = (
        subprocess.check_output(["g++", f"-print-file-name={name}"], text=True).strip()
        for name in ("libasan.so", "libstdc++.so")
    )
    return {"LD_PRELOAD": " ".join(libraries), "ASAN_OPTIONS": "detect_leaks=0", "GPULOADER_EMULATOR_SANITIZE": "1"}


def test_cuda_agrees_with_the_cpu():
    assert tour("cuda") == expected()


def test_a_mask_takes_a_warp_past_the_range_of_fixed_point():
    mask = np.arange(80_000, dtype=np.int32).reshape(2, -1)
    source = gl.from_tensors({"image": np.zeros((*mask.shape, 3), np.uint8), "mask": mask}).targets(mask="mask")
    pipeline = source.map(gl.random_affine(0, shear=(20, 40)), gl.center_crop((2, 99)))
    assert values(pipeline, "cuda") == values(pipeline)


@pytest.mark.emulator
@pytest.mark.parametrize("encoded", [False, True])
def test_more_tiles_than_a_grid_has_rows_go_in_parts(monkeypatch, encoded):
    images = np.stack([jpegs.noise(9, 12, seed) for seed in range(3)])
    source = (
        gl.from_tensor_slices(list(map(jpegs.encode, images))).map(gl.decode())
        if encoded
        else gl.from_tensor_slices(images)
    )
    pipeline = source.map(gl.mosaic(10)).batch(3)
    monkeypatch.setattr(runner, "MOST_GRID_Y", 5)
    monkeypatch.setattr("cupy._kernel._MAX_GRID", (1000, 5, 5))
    assert values(pipeline, "cuda") == values(pipeline)


@pytest.mark.emulator
@pytest.mark.parametrize(
    ("order", "sanitize"),
    [pytest.param("backwards", False, marks=pytest.mark.exhaustive), ("forwards", True), ("backwards", True)],
)
def test_cuda_kernels_in_both_orders_under_asan_and_ubsan(order, sanitize):
    environment = {"GPULOADER_EMULATOR_ORDER": order} | (sanitized() if sanitize else {})
    assert python("-m", "support.exercise", "cuda", **environment).stdout.split() == expected()


@pytest.mark.emulator
@pytest.mark.parametrize(
    ("statement", "report"),
    [
        ("values[threadIdx.x + 1] = 1;", "heap-buffer-overflow"),
        (
            "__shared__ int own[32]; int* at = own + 1; at[threadIdx.x] = 1; values[0] = own[5];",
            "runtime error|overflow",
        ),
        ("values[0] = ((uint4*)(values + 1))->x;", "misaligned"),
        ("values[0] = 1u << (threadIdx.x + 1);", "shift exponent"),
    ],
)
def test_the_sanitizers_catch_planted_bugs(statement, report):
    code = f"""
import support, cupy
kernel = cupy.RawKernel('extern "C" __global__ void planted(int* values) {{ {statement} }}', "planted")
values = cupy.empty(32, "int32")
kernel((1,), (32,), (values,))
values.get()
"""
    result = python("-c", code, check=False, **sanitized())
    assert result.returncode
    assert any(part in result.stderr for part in report.split("|")), result.stderr
