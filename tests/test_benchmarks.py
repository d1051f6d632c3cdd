"""The benchmark's parts still run. Their figures are not judged here."""

import importlib
import itertools
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import gpuloader as gl
from benchmarks import compare, footprint, peers, streams
from benchmarks.annotations import annotations
from benchmarks.chart import draw_chart
from benchmarks.dense import make_dense
from benchmarks.entries import entries
from benchmarks.formats import make_format
from benchmarks.job import DENSE_SIZES, Job
from benchmarks.label_functions import label_functions
from benchmarks.lists import lists
from benchmarks.peers import one_line, ours_first_epoch
from benchmarks.throughput import require_shape
from gpuloader.backends import entry_points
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
    run = compare.run_worker(compare.Entry("ours", Job(str(photo_folder), True, False, 1, 2), {}), 0.01)
    figures = [run[key] for key in ("cpu", "host", "device", "first_batch")]
    results = [compare.Result(name, {}, [run["rate"] / share], *figures) for name, share in (("ours", 1), ("peer", 4))]
    assert "| 4.0x |" in compare.table(results)
    draw_chart({"title": results}, "machine", tmp_path / "chart.png")
    assert (tmp_path / "chart.png").read_bytes().startswith(b"\x89PNG")


def test_both_epochs_have_a_lead_over_each_peer_and_options_have_none():
    rows = ("later", 12, "ours"), ("first", 6, "ours"), ("draft", 24, "option"), ("peer", 3, "peer")
    lines = compare.table([compare.Result(name, {}, [rate], 0, 0, 0, 0, role) for name, rate, role in rows]).split("\n")
    leads = [[cell.strip() for cell in line.split("|")[3:5]] for line in lines[:6]]
    assert leads[0] == ["Lead of later", "Lead of first"]
    assert leads[2:] == [["", "0.5x"], ["2.0x", ""], ["", ""], ["4.0x", "2.0x"]]
    assert lines[-1] == "- draft: 2.00x the rate of later"


@pytest.mark.parametrize("train", [True, False])
def test_a_first_epoch_records_the_entry_points_of_every_image(tmp_path, photos, monkeypatch, train):
    (tmp_path / "class").mkdir()
    Image.open(photos[0]).save(tmp_path / "class/only.jpg")
    monkeypatch.setenv(entry_points.VARIABLE, f"0.01{train:d}7")  # memory of another size is not shared
    job, used = Job(str(tmp_path), train, False, 1, 2, scratch=str(tmp_path)), entry_points.memory()[:1]
    next(iter(gl.Loader(gl.image_folder(tmp_path).map(gl.decode()), "cpu")))
    assert (record := int(used[0]))
    batches = ours_first_epoch.batches(job)
    images = sum(len(batch) for batch in itertools.islice(batches, 50))  # four times round the ring
    batches.close()
    assert used[0] >= (1 + images) * record


def test_drafts_and_caches_have_rows_of_their_own(photo_folder):
    job = Job(str(photo_folder), True, False, 1, 2)
    options = [each for each in entries("train", job, sys.executable, None).values() if each.role == "option"]
    assert len(options) == 3
    for entry in options:
        peer = importlib.import_module(f"benchmarks.peers.{entry.module}")
        require_shape(next(peer.batches(job, **entry.setup or {})), job)


def test_another_checkout_is_a_peer_with_its_own_gpuloader(tmp_path, photo_folder):
    (tmp_path / "gpuloader").mkdir()
    (tmp_path / "gpuloader/__init__.py").write_text("raise SystemExit('the other one')")
    found = entries("train", Job(str(photo_folder), True, False, 1, 2), sys.executable, tmp_path)
    assert [each.module for each in found.values() if each.role == "ours"] == ["ours", "ours_first_epoch"]
    with pytest.raises(compare.PeerError, match="the other one"):
        compare.run_worker(found[f"gpuloader in {tmp_path.name}"], 0.01)


def test_start_up_is_compared_by_turns_with_cold_and_warm_caches(monkeypatch):
    starts = []

    def start_up(checkout, folder, device, cache):
        starts.append((checkout.name == "old", cache))
        return (1 + starts[-1][0]) * (10 if starts.count(starts[-1]) == 1 else 1)

    monkeypatch.setattr(footprint, "_start_up", start_up)
    lines = footprint.first_batch("folder", "cpu", 2, Path("old")).split("\n")
    assert lines[2:] == ["| Cold | 10.00 s | 20.00 s | 0.50x |", "| Warm | 1.00 s | 2.00 s | 0.50x |"]
    assert [old for old, _ in starts] == [False, True] * 8


@pytest.mark.parametrize("name", ["progressive", "png"])
def test_the_pictures_are_saved_in_other_formats(tmp_path, photos, name):
    make_format(list(map(str, photos[:3])), tmp_path, name)
    paths = Job(str(tmp_path), True, False, 1, 2, png=name == "png").distinct_files()[0]
    found = [(image.format, "progressive" in image.info, image.size) for image in map(Image.open, paths)]
    kind = ("PNG", False) if name == "png" else ("JPEG", True)
    assert found == [(*kind, Image.open(photo).size) for photo in photos[:3]]


def test_a_crop_lies_within_the_image():
    crops = np.array([Job("", True, False, 1, 1).crop(30, 500) for _ in range(200)])
    assert (crops[:, :2] >= 0).all() and (crops[:, :2] + crops[:, 2:] <= (30, 500)).all()
    assert Job("", False, False, 1, 1).crop(256, 512) == (16, 144, 224, 224)


def test_functions_on_labels_are_compared_with_a_comprehension():
    assert label_functions(rounds=1, rows=10).count("x)") == 2


@pytest.mark.exhaustive
@pytest.mark.parametrize("name", ["progressive", "png"])
def test_every_installed_loader_reads_the_other_formats(tmp_path, photos, name):
    make_format(list(map(str, photos[:3])), tmp_path, name)
    job = Job(str(tmp_path), True, False, 1, 2, png=name == "png", scratch=str(tmp_path))
    for entry in entries(name, job, sys.executable, None).values():
        assert compare.run_worker(entry._replace(setup=compare.run_worker(entry, 0)[0]), 0.01)["rate"]


@pytest.mark.exhaustive
def test_memory_is_measured_with_a_full_index_and_for_large_photos(photo_folder):
    assert " is used" in footprint.memory_with_full_index(str(photo_folder), "cpu")
    job = Job(str(photo_folder), True, False, 1, 2)
    assert "for a batch of 3 " in footprint.memory_of_progressive_photos(job, "cpu", 3, photos=1)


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
