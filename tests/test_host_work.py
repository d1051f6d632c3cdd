"""The measure of the host's work. Its figures are not judged here."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from benchmarks import host_work
from support import jpegs

ROOT = Path(__file__).parent.parent


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "class").mkdir()
    jpegs.write(tmp_path / "class", [jpegs.encode(jpegs.picture(20, 20))])
    return str(tmp_path)


def test_it_runs_with_the_importable_cupy(folder):
    figures = host_work.measure(folder, threads=1, batch=1, batches=2)
    assert 0 < figures["gil"] < figures["host"]


def test_without_a_gpu_it_says_so_and_runs_the_other_checkout_s_code(folder, tmp_path, capfd):
    (other := tmp_path / "other" / "gpuloader").mkdir(parents=True)
    own = ROOT / "gpuloader"
    (other / "__init__.py").write_text(
        f"import sys\nprint('the other', file=sys.stderr)\n__path__ = [{str(own)!r}]\n"
        + (own / "__init__.py").read_text()
    )
    report = host_work.host_work(folder, 1, rounds=1, against=other.parent, batches=2)
    whole, held = map(float, re.findall(r"([\d.]+) µs of (?:CPU|it)", report))
    assert 0 < held < whole
    assert "a CuPy that does nothing" in report
    assert capfd.readouterr().err.count("the other") == 1


def test_the_clock_sees_any_compiled_code_that_releases_the_gil_and_no_other():
    script = """
import numba
from benchmarks import gil_clock, null_cupy
null_cupy.install()
clock = gil_clock.GilClock(__import__("cupy"))
for nogil in False, True:
    numba.njit(nogil=nogil)(lambda: 1)()
    print(clock.seconds_without() > 0)
"""
    assert subprocess.check_output([sys.executable, "-c", script], cwd=ROOT, text=True).split() == ["False", "True"]
