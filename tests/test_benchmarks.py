"""The benchmark's parts still run. Their figures are not judged here."""

import pytest

from benchmarks import compare
from benchmarks.chart import draw_chart
from benchmarks.job import Job
from benchmarks.lists import lists
from benchmarks.peers import one_line

pytestmark = pytest.mark.emulator


def test_a_run_becomes_a_table_and_a_chart(tmp_path, photo_folder):
    run = compare.run_worker("ours", Job(str(photo_folder), True, False, 1, 2), {}, 0.01)
    figures = [run[key] for key in ("cpu", "host", "device", "first_batch")]
    results = [compare.Result(name, {}, [run["rate"] / share], *figures) for name, share in (("ours", 1), ("peer", 4))]
    assert "| 4.0x |" in compare.table(results)
    draw_chart({"title": results}, "machine", tmp_path / "chart.png")
    assert (tmp_path / "chart.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("way", ["one line", "by hand", "as it is"])
def test_the_three_ways_of_a_pytorch_script_do_the_same_job(photo_folder, monkeypatch, way):
    monkeypatch.setattr("torch.set_num_threads", lambda count: None)
    images = next(one_line.batches(Job(str(photo_folder), True, False, 1, 2), way))
    assert (images.shape, str(images.dtype)) == ((2, 3, 224, 224), "torch.float32")


@pytest.mark.exhaustive
def test_lists_are_compared_with_pandas():
    assert lists(rounds=1, rows=100).count("x) |") == 10
