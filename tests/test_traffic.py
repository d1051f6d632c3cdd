"""Accesses coalesce, and shared memory has few bank conflicts."""

import cupy
import pytest

import gpuloader as gl
from support import jpegs
from support.traffic import counting, waste

pytestmark = pytest.mark.emulator


@pytest.mark.parametrize(("stride", "sectors", "passes"), [(0, 1, 1), (1, 4, 1), (2, 8, 2), (32, 32, 32), (33, 32, 1)])
def test_the_counter_on_known_strides(stride, sectors, passes):
    code = f"""extern "C" __global__ void strided(int* values) {{
      __shared__ int own[33 * 32];
      own[threadIdx.x * {stride}] = values[threadIdx.x * {stride}];
      __syncthreads();
      values[threadIdx.x] = own[threadIdx.x];
    }}"""
    with counting() as traffic:
        values = cupy.empty(33 * 32, "int32")
        cupy.RawKernel(code, "strided")((1,), (32,), (values,))
        values.get()
    assert [totals[:2].tolist() for totals in traffic["strided"].values()] == [
        [1, sectors],
        [1, 4],
        [1, 1],
        [1, passes],
    ]


@pytest.mark.parametrize("layout", ["NHWC", "NCHW", "HWCN"])
@pytest.mark.parametrize("dtype", [None, "float16", "float32"])
def test_every_sector_of_the_output_is_stored_once(tmp_path, layout, dtype):
    paths = jpegs.write(tmp_path, [jpegs.encode(jpegs.picture(48, 80), "4:4:4")])
    pipeline = gl.image_files(paths * 32).map(
        gl.decode(), gl.resize((32, 64)), *[gl.normalize(dtype=dtype)] if dtype else []
    )
    with counting() as traffic:
        (batch,) = gl.Loader(pipeline.batch(32, layout=layout), "cuda")
    assert traffic["resample"]["global store"][1] == batch["image"].nbytes // 32
    assert waste(traffic["resample"]["shared load"]) < 1.7
    assert waste(traffic["resample"]["shared store"]) < 1.3
