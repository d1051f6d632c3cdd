"""The CPU decoder and the header parser on untrusted bytes, and on other processors."""

import pytest

from support.exercise import tour
from support.processes import python

pytestmark = pytest.mark.emulator


@pytest.mark.parametrize("processor", ["generic", pytest.param(None, marks=pytest.mark.exhaustive)])
def test_no_access_is_out_of_bounds(processor):
    """Compiling takes most of the time, so one run also stands for processors with only 128-bit vectors."""
    # Optimising takes longer than it saves here.
    settings = {"NUMBA_BOUNDSCHECK": "1", "NUMBA_OPT": "0"} | ({"NUMBA_CPU_NAME": processor} if processor else {})
    assert python("-m", "support.exercise", "cpu", 1, 1500, **settings).stdout.split() == tour("cpu", 1, 1500)


def test_bounds_checks_cover_vector_accesses():
    code = """
import numba, numpy
from gpuloader.backends.cpu.unstuff import _copy_piece
copy = numba.njit(lambda source, target: _copy_piece(source, 1, target, 0))
print(copy(numpy.zeros(33, "u1"), numpy.zeros(32, "u1")))
copy(numpy.zeros(32, "u1"), numpy.zeros(32, "u1"))
"""
    result = python("-c", code, check=False, NUMBA_BOUNDSCHECK="1")
    assert result.stdout == "32\n"
    assert "IndexError: vector access out of bounds" in result.stderr


@pytest.mark.exhaustive
def test_optimised_code_for_128_bit_vectors_gives_the_same_bytes():
    assert python("-m", "support.exercise", "cpu", NUMBA_CPU_NAME="generic").stdout.split() == tour("cpu")
