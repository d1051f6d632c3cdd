"""Streams from an S3 server on loopback, which also speaks plain HTTP."""

import errno
import itertools
import json
import shutil
import time

import numpy as np
import pytest

import gpuloader as gl
import gpuloader.core.cache
from gpuloader.sources.streams import opener
from support import shards as real
from support.processes import python, together
from support.running import values
from support.s3 import serving
from support.streams import decoded, flat, numbers, shard, steps, stream

pytestmark = pytest.mark.usefixtures("cache")

SHARDS, COUNT, BATCH = 50, 24, 48
ALL = list(range(SHARDS * COUNT))
SCHEMES = "http", "s3"


@pytest.fixture(scope="module")
def filled(shards):
    with serving() as server:
        for number in range(SHARDS):
            server.upload(f"stream/{number:03}.tar", shard(ALL[number * COUNT :][:COUNT]))
        for path in shards.glob("*/*"):
            server.upload(str(path.relative_to(shards)), path.read_bytes())
        yield server


@pytest.fixture
def s3(filled):
    filled.reset()
    return filled


def url(s3, scheme, shards=SHARDS):
    return f"{'s3:/' if scheme == 's3' else s3.url}/data/stream/{{000..{shards - 1:03}}}.tar"


def machines(location, caches, ranks, state=None, killed_after=None):
    """Each rank's steps, as its samples and the state after them."""

    def run(rank):
        job = {"url": location, "count": COUNT, "batch": BATCH, "rank": rank, "ranks": ranks}
        request = json.dumps(job | {"state": state, "killed_after": killed_after})
        return python("-m", "support.stream_job", request, check=not killed_after, GPULOADER_CACHE=f"{caches}/{rank}")

    return together(ranks, run)


def global_batches(ranks):
    return [sorted(flat(samples for samples, _ in step)) for step in zip(*ranks, strict=True)]


@pytest.mark.parametrize("scheme", ["s3", pytest.param("http", marks=pytest.mark.exhaustive)])
def test_four_machines_fetch_the_data_set_about_once(s3, tmp_path, scheme):
    ranks = machines(url(s3, scheme), tmp_path, 4)
    assert sorted(flat(global_batches(ranks))) == ALL
    assert 1 <= s3.sent / (SHARDS * len(shard(range(COUNT)))) <= 1.3
    assert all(len({each // COUNT for each in samples}) >= 3 for rank in ranks for samples, _ in rank)


@pytest.mark.exhaustive
@pytest.mark.parametrize("scheme", SCHEMES)
def test_a_killed_job_goes_on_exactly_on_two_machines_and_on_six(s3, tmp_path, scheme):
    location = url(s3, scheme)
    whole = list(map(sorted, steps(decoded(stream(location, COUNT).shuffle(100)).batch(BATCH), seed=5)))
    killed = machines(location, tmp_path, 4, killed_after=7)
    assert global_batches(killed) == whole[:7]
    for ranks in 2, 6:
        assert global_batches(machines(location, tmp_path, ranks, killed[3][-1][1])) == whole[7:]


@pytest.mark.parametrize("kind", real.KINDS)
def test_each_format_is_fetched_whole_and_then_found_in_the_cache(s3, shards, kind):
    expected = values(real.cropped(real.source(kind, shards / kind)).batch(16))
    total = sum(path.stat().st_size for path in (shards / kind).iterdir())
    for fetched in True, False:
        source = real.source(kind, f"s3://data/{kind}", streaming=True, counts=real.PER_SHARD)
        s3.reset()
        assert values(real.cropped(source).batch(16)) == expected
        assert s3.sent == total * fetched
        assert s3.requests <= 8


def test_a_late_resume_fetches_only_the_shards_that_are_left(s3):
    loader = gl.Loader(decoded(stream(url(s3, "http"), COUNT)).batch(BATCH), "cpu")
    loader.load_state_dict(loader.state_dict() | {"position": len(ALL) - BATCH})
    s3.reset()
    assert flat(map(numbers, loader)) == ALL[-BATCH:]
    assert s3.sent == 2 * len(shard(range(COUNT)))


@pytest.mark.parametrize("scheme", SCHEMES)
def test_drops_and_refusals_change_nothing(s3, scheme):
    pipeline = decoded(stream(url(s3, scheme, 16), COUNT).shuffle()).batch(BATCH)
    dropped, refusals = set(), iter([(429, "SlowDown"), None, (503, "SlowDown"), None, None] * 3)
    s3.drops = lambda path: path not in dropped and not dropped.add(path)
    s3.refuses = lambda: next(refusals, None)
    assert sorted(flat(steps(pipeline))) == ALL[: 16 * COUNT]
    assert s3.dropped == 16


def test_a_store_that_stays_down_is_no_bad_sample_and_the_run_can_go_on(s3):
    loader = gl.Loader(decoded(stream(url(s3, "http"), COUNT)).batch(BATCH), "cpu", on_error="replace")
    s3.drops, delivered = lambda path: path.endswith("005.tar"), []
    with pytest.raises(OSError, match=r"005\.tar could not be read"):
        delivered.extend(map(numbers, loader))
    s3.reset()
    loader.load_state_dict(loader.state_dict())
    assert flat([*delivered, *map(numbers, loader)]) == ALL
    assert not loader.errors


@pytest.mark.parametrize("harm", ["deleted", "too small"])
def test_a_cache_that_is_deleted_or_too_small_changes_nothing(s3, cache, monkeypatch, harm, caplog):
    if harm == "too small":
        monkeypatch.setenv("GPULOADER_CACHE_GB", "0.00001")
    delivered = []
    for batch in gl.Loader(decoded(stream(url(s3, "http"), COUNT).shuffle()).batch(BATCH), "cpu"):
        delivered += numbers(batch)
        if harm == "deleted":
            shutil.rmtree(cache, ignore_errors=True)
    assert sorted(delivered) == ALL
    assert s3.sent < 1.05 * SHARDS * len(shard(range(COUNT)))
    assert ("more than GPULOADER_CACHE_GB" in caplog.text) == (harm == "too small")


@pytest.mark.parametrize(("gigabytes", "kept"), [("0.001", False), ("1", True)])
def test_used_shards_stay_in_the_cache_only_if_the_data_set_fits(s3, cache, monkeypatch, gigabytes, kept):
    monkeypatch.setenv("GPULOADER_CACHE_GB", gigabytes)
    dropped, drop = [], gpuloader.core.cache.drop_shard
    monkeypatch.setattr(gpuloader.core.cache, "drop_shard", lambda key: (drop(key), dropped.append(key)))
    assert flat(steps(decoded(stream(url(s3, "http"), COUNT)).batch(COUNT))) == ALL
    assert not dropped if kept else len(dropped) > SHARDS / 2
    assert len(list((cache / "shards").iterdir())) <= SHARDS - len(dropped)


def test_a_copy_that_is_cut_while_in_use_is_fetched_again(s3, cache):
    batches = iter(gl.Loader(decoded(stream(url(s3, "http", 1), COUNT)).batch(2).prefetch(1), "cpu", threads=1))
    delivered = numbers(next(batches))
    time.sleep(0.2)  # for the batch under way
    next((cache / "shards").iterdir()).write_bytes(b"")
    assert delivered + flat(map(numbers, batches)) == ALL[:COUNT]


def test_a_full_disk_ends_the_run_and_blames_no_shard(s3, monkeypatch):
    def download(stored, target):
        raise OSError(errno.ENOSPC, "No space left on device")

    pipeline = decoded(stream(url(s3, "http"), COUNT)).batch(BATCH)
    monkeypatch.setattr(opener, "download", download)
    with pytest.raises(OSError, match="GPULOADER_CACHE"):
        steps(pipeline, on_error="replace")


def test_a_server_without_range_requests_will_do(s3):
    s3.serves_ranges = False
    assert flat(steps(decoded(stream(url(s3, "http", 3), COUNT)).batch(BATCH))) == ALL[: 3 * COUNT]


def test_a_shard_that_the_store_lacks_is_one_bad_sample(s3):
    names = [f"s3://data/stream/{number:03}.tar" for number in (0, 777, 1)]
    with gl.Loader(decoded(stream(names, COUNT).repeat()).batch(COUNT), "cpu", on_error="skip") as loader:
        assert np.ravel(list(map(numbers, itertools.islice(loader, 4)))).tolist() == ALL[: 2 * COUNT] * 2
        assert [error.path for error in loader.errors] == [names[1]]


def test_a_query_does_not_make_the_start_ask_for_each_shard(s3):
    names = [f"{s3.url}/data/stream/{name}.tar?token=3" for name in ("000", "absent", "001")]
    assert flat(steps(decoded(stream(names, COUNT)).batch(BATCH), on_error="skip")) == ALL[: 2 * COUNT]
