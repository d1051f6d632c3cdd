"""The benchmark's parts still run. Their figures are not judged here."""

import importlib
import itertools

import pytest

from benchmarks import compare, peers, streams
from benchmarks.annotations import annotations
from benchmarks.chart import draw_chart
from benchmarks.dense import make_dense
from benchmarks.job import DENSE_SIZES, Job
from benchmarks.lists import lists
from benchmarks.peers import one_line
from benchmarks.throughput import require_shape
from support.skips import public_data

pytestmark = pytest.mark.emulator


@pytest.fixture
def torch_threads():
    """The peers lower their number. That cannot be stubbed, since a forked worker would then hang in OpenMP."""
    import torch

    count = torch.get_num_threads()
    yield
    torch.set_num_threads(count)


def test_a_run_becomes_a_table_and_a_chart(tmp_path, photo_folder):
    run = compare.run_worker("ours", Job(str(photo_folder), True, False, 1, 2), {}, 0.01)
    figures = [run[key] for key in ("cpu", "host", "device", "first_batch")]
    results = [compare.Result(name, {}, [run["rate"] / share], *figures) for name, share in (("ours", 1), ("peer", 4))]
    assert "| 4.0x |" in compare.table(results)
    draw_chart({"title": results}, "machine", tmp_path / "chart.png")
    assert (tmp_path / "chart.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("way", ["one line", "by hand", "as it is"])
def test_the_three_ways_of_a_pytorch_script_do_the_same_job(photo_folder, torch_threads, way):
    images = next(one_line.batches(Job(str(photo_folder), True, False, 1, 2), way))
    assert (images.shape, str(images.dtype)) == ((2, 3, 224, 224), "torch.float32")


@pytest.mark.exhaustive
def test_lists_are_compared_with_pandas():
    assert lists(rounds=1, rows=100).count("x) |") == 10


@pytest.mark.exhaustive
@pytest.mark.filterwarnings("ignore:.*fork")
def test_the_dense_recipes_run_in_every_loader(tmp_path, monkeypatch, torch_threads):
    monkeypatch.setattr("torch.multiprocessing.set_sharing_strategy", lambda name: None)
    make_dense(sample := public_data("dense/coco"), tmp_path, least=1)
    for (module, _), recipe in itertools.product(peers.DENSE.values(), DENSE_SIZES):
        peer, job = importlib.import_module(f"benchmarks.peers.{module}"), Job(str(tmp_path), True, False, 1, 2, recipe)
        require_shape(next(peer.batches(job, **peer.setups(job)[0])), job)
    assert annotations(1, sample / "annotations/instances_train2017.json", images=50).count("x) |") == 10


@pytest.mark.exhaustive
def test_streams_are_compared_with_webdataset(photo_folder, monkeypatch):
    monkeypatch.setattr(streams, "fastest_setup", lambda *_: {"pillow": False, "workers": 1})
    job = Job(str(photo_folder), True, False, 1, 2)
    assert compare.table(streams.compare_streams(job, 0.01, 1)).count("x |") == 2
    assert streams.first_batch(job, samples=20).count(" MB") == 3
    assert streams.ordering(steps=1).count(" ms ") == 2
    assert "| 1 | 12 | " in streams.mixing()
