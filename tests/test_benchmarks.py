"""The benchmark's parts still run. Their figures are not judged here."""

import re

import pytest

from benchmarks import compare, throughput
from benchmarks.chart import draw_chart
from benchmarks.host_work import host_work
from benchmarks.job import Job
from gpuloader.backends.cuda.tuning import TUNING
from support import jpegs

pytestmark = pytest.mark.emulator


def test_a_run_becomes_a_table_and_a_chart(tmp_path, photo_folder):
    run = compare.run_worker("ours", Job(str(photo_folder), True, False, 1, 2), {}, 0.01)
    figures = [run[key] for key in ("cpu", "host", "device", "first_batch")]
    results = [compare.Result(name, {}, [run["rate"] / share], *figures) for name, share in (("ours", 1), ("peer", 4))]
    assert "| 4.0x |" in compare.table(results)
    draw_chart({"title": results}, "machine", tmp_path / "chart.png")
    assert (tmp_path / "chart.png").read_bytes().startswith(b"\x89PNG")


def test_host_work_follows_the_back_end(photo_folder):
    whole, held = map(float, re.findall(r"([\d.]+) µs of (?:CPU|it)", host_work(str(photo_folder), 1, rounds=1)))
    assert 0 < held < whole


def test_the_gpu_check_s_throughput_run_works_in_the_emulator(tmp_path):
    (folder := tmp_path / "class").mkdir()
    jpegs.write(folder, [jpegs.encode(jpegs.picture(20, 20))])
    rate, stages = throughput.rate(Job(str(tmp_path), True, True, 1, 1), TUNING, 0)
    assert min(rate, stages["decode"], stages["read"]) > 0
