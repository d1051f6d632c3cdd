"""Every kernel variant through NVIDIA's real compiler, which needs no driver."""

import re

import pytest

from gpuloader.backends.cuda import variants
from gpuloader.backends.cuda.pixels import pixel_variants
from gpuloader.backends.cuda.tuning import TUNING
from support.nvidia import all_variants, compile_variant, occupancy

_BETWEEN = [pytest.param(architecture, marks=pytest.mark.exhaustive) for architecture in (80, 86, 89, 100)]


@pytest.mark.parametrize("architecture", [75, 90, 120, *_BETWEEN])
def test_every_variant_compiles(architecture):
    for variant in all_variants(TUNING):
        compiled = compile_variant(variant, architecture)
        assert "warning" not in compiled.log
        assert compiled.cubin
        if architecture == 90:
            assert "0 bytes stack frame, 0 bytes spill stores, 0 bytes spill loads" in compiled.log, variant.name
            if variant in pixel_variants():
                assert_keeps_subnormals(compiled.ptx)


def assert_keeps_subnormals(ptx):
    """CuPy's -ftz=true would make them 0. It does no harm in comparisons, or in the rounding to float16."""
    lines = re.findall(r"\S+\.ftz.*", ptx)
    assert [line for line in lines if not (line.startswith(("setp", "neg")) or line.endswith("0f3F000000;"))] == []


def test_the_recipe_keeps_its_occupancy():
    least = {"count_markers": 64, "unstuff": 64, "huffman_sync": 48, "huffman_link": 32, "huffman_decode": 32}
    least |= {"idct": 20, "resize_taps": 40, "resample": 24}
    resamples = [variants.resample(TUNING, layout, size) for layout in ("NHWC", "NCHW") for size in (1, 2, 4)]
    for variant in *variants.decoder(TUNING), variants.resize_taps(TUNING, "bilinear"), *resamples:
        assert occupancy(compile_variant(variant, 90).log, variant.threads) >= least[variant.name], variant.name


def test_weights_are_computed_without_fused_multiply_adds():
    ptx = compile_variant(variants.resize_taps(TUNING, "bicubic"), 90).ptx
    assert {"mul.rn.f64", "add.rn.f64", "div.rn.f64"} <= set(re.findall(r"\S+\.f64", ptx))
    assert not re.search(r"(fma\.\w+|\b(mul|add|sub))\.f64", ptx)
