"""The estimate of warp instructions, on kernels whose trips are known."""

import re

import cupy
import pytest

from support import jpegs
from support.instructions import counting, estimate, main

pytestmark = pytest.mark.emulator

STEPS = "\n".join(["sum = sum * sum + values[sum % 64];"] * 10)


def parts_of(body):
    code = f"""extern "C" __global__ void known(unsigned* values) {{
unsigned sum = threadIdx.x;
{body}
values[threadIdx.x] = sum;
}}"""
    with counting() as kernels:
        values = cupy.empty(64, "uint32")
        cupy.RawKernel(code, "known")((3,), (64,), (values,))
        values.get()
    return sorted(estimate(kernels["known"]), key=lambda part: part.trips)


def test_a_warp_takes_as_many_trips_as_its_slowest_lane():
    outside, loop = parts_of(f"for (unsigned i = 0; i < threadIdx.x; i++) {{\n{STEPS}\n}}")
    assert (outside.trips, loop.trips) == (3 * 2, 3 * (31 + 63))
    assert 30 <= loop.length <= 70
    assert loop.instructions == loop.trips * loop.length


def test_lanes_wait_for_each_other_after_an_inner_loop():
    # In each turn one lane makes five trips, and the others one.
    inner = f"for (unsigned j = 0; j < (threadIdx.x % 32 == i ? gridDim.x + 2 : 1); j++) {{\n{STEPS}\n}}"
    _, outer, inner = parts_of(f"for (unsigned i = 0; i < blockDim.x / 4; i++) {{\n{inner}\n}}")
    assert (outer.trips, inner.trips) == (6 * 16, 6 * 16 * 5)


def test_a_branch_counts_only_in_the_warps_that_take_it():
    def cost(threads):
        return parts_of(f"if (threadIdx.x + blockDim.y <= {threads}) {{\n{STEPS}\n}}")[0].instructions

    none, one_lane, one_warp, both = map(cost, (0, 1, 32, 33))
    assert one_lane == one_warp
    assert both - one_warp >= 3 * 30
    assert one_warp - none >= 3 * 30


def test_the_recipe_is_reported_as_an_estimate(tmp_path, capsys):
    (folder := tmp_path / "class").mkdir()
    jpegs.write(folder, [jpegs.encode(jpegs.picture(90, 120), quality=95)])
    main([str(tmp_path), "--batch", "1"])
    report = capsys.readouterr().out
    first, later = (
        [int(count.replace(",", "")) for count in re.findall(r"^\w+ +([\d,]+)\b", part, re.M)]
        for part in report.split("Later epochs")
    )
    assert "not a measurement of a GPU" in report
    for *kernels, total in first, later:
        assert len(kernels) == 8
        assert min(kernels) > 0
        assert total == pytest.approx(sum(kernels), abs=8)
    assert later[2] < first[2] / 20  # the search
