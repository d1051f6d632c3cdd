"""Stores that are far away, limit their requests, or stall."""

import functools
import io
import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import CancelledError

import aiohttp
import fsspec.config
import pytest

import gpuloader as gl
from gpuloader.core.once import Once
from gpuloader.core.workers import Workers
from gpuloader.sources import attempts, hub, remote
from gpuloader.sources.download import download
from support import ROOT
from support.running import values
from support.shards import image, parquet_row, tar_bytes, write_parquet
from support.store import SCHEMES, Fault, serving

every_scheme = pytest.mark.parametrize("scheme", SCHEMES)
ROWS = [{"image": image(row), "label": row % 5} for row in range(24)]
STALL = Fault(stalls=True)


@pytest.fixture
def store(cache):
    with serving() as store:
        for shard in 0, 1:
            rows = range(12 * shard, 12 * shard + 12)
            members = [((f"{row}.jpg", image(row)), (f"{row}.cls", b"%d" % (row % 5))) for row in rows]
            store.put(f"{shard}.tar", tar_bytes([member for pair in members for member in pair]))
        yield store


def fetched(stored):
    download(stored, target := io.BytesIO())
    return target.getvalue()


@pytest.mark.parametrize("scheme", ["http", "s3"])
def test_more_requests_are_under_way_than_the_client_s_default_allows(store, scheme):
    stored = remote.describe(store.url(scheme, "0.tar"))
    together = threading.Barrier(count := {"s3": 20, "http": 110}[scheme], timeout=30)
    store.fault = lambda request: together.wait() and None
    found = remote.at_once(lambda start: remote.read_range(stored, start, 1), range(count), count)
    assert b"".join(found) == store.files["0.tar"][0][:count]


def test_the_user_s_settings_for_s3_are_kept(store, monkeypatch):
    own = {"max_pool_connections": 1, "user_agent_extra": "mine"}
    monkeypatch.setitem(fsspec.config.conf, "s3", {"config_kwargs": own, "requester_pays": True})
    stored = remote.describe(store.url("s3", "0.tar"))
    assert remote.at_once(fetched, [stored] * 4) == [store.files["0.tar"][0]] * 4
    assert len({request.port for request in store.requests}) == 1
    for request in store.requests:
        assert "mine" in request.headers["User-Agent"] and request.headers["x-amz-request-payer"] == "requester"
    assert len(own) == 2


def test_the_user_s_settings_for_http_are_kept(store, monkeypatch):
    session = {"headers": {"X-Session": "1"}, "timeout": aiohttp.ClientTimeout(sock_read=0.3)}
    monkeypatch.setitem(fsspec.config.conf, "http", {"client_kwargs": session, "headers": {"X-Request": "2"}})
    monkeypatch.setenv("GPULOADER_STORE_TIMEOUT", "1000")
    store.fails(STALL)
    assert fetched(remote.describe(store.url("http", "0.tar"))) == store.files["0.tar"][0]
    assert {(each.headers["X-Session"], each.headers["X-Request"]) for each in store.requests} == {("1", "2")}
    assert store.requests[-1].time - store.requests[-2].time < 100


def test_each_shard_on_the_hub_is_fetched_once(store, tmp_path):
    write_parquet(tmp_path / "a.parquet", list(map(parquet_row, range(24))))
    store.put("a.parquet", (tmp_path / "a.parquet").read_bytes())
    for pipeline in gl.webdataset(store.url("hf", "*.tar")), gl.parquet(store.url("hf", "a.parquet")):
        assert values(pipeline) == values(pipeline) == ROWS
    assert sorted(request.name for request in store.asked("resolve")) == ["0.tar", "1.tar", "a.parquet"]
    assert not any("Range" in request.headers for request in store.requests)
    assert {request.headers["authorization"] for request in store.asked("resolve")} == {"Bearer hf_dummy"}


def test_a_stream_on_the_hub_fetches_each_shard_once_and_lists_its_folder_once(store):
    pipeline = gl.webdataset(store.url("hf", "*.tar"), streaming=True, counts=12)
    store.requests.clear()
    assert values(pipeline) == ROWS
    assert sorted(request.name for request in store.asked("resolve")) == ["0.tar", "1.tar"]
    assert not store.asked("tree")


def test_a_cache_that_is_too_small_for_the_hub_s_shards(store, monkeypatch, caplog):
    monkeypatch.setattr(hub, "_once", Once())
    size = len(store.files["0.tar"][0])
    monkeypatch.setenv("GPULOADER_CACHE_GB", str(1.5 * size / 1e9))
    shards = remote.matching(store.url("hf", "*.tar"))
    assert [remote.read_range(shard, 0, 5) for shard in shards * 4] == [b"0.jpg", b"12.jp"] * 4
    assert caplog.text.count("raise GPULOADER_CACHE_GB") == 1
    monkeypatch.setenv("GPULOADER_CACHE_GB", str(0.5 * size / 1e9))
    store.requests.clear()
    assert remote.read_range(shards[0], 0, 5) == b"0.jpg"
    assert [request.headers["range"] for request in store.asked("body")] == ["bytes=0-4"]


@pytest.mark.parametrize("kind", ["repository", "tree", "resolve"])
def test_the_hub_s_limit_is_waited_out_with_one_warning(store, kind, monkeypatch, caplog):
    monkeypatch.setattr("gpuloader.core.waiting.sleep", (pauses := []).append)
    store.fails(*[Fault(429, [("RateLimit", '"api";r=0;t=120')])] * 2, kind=kind)
    assert values(gl.webdataset(store.url("hf", "0.tar"))) == ROWS[:12]
    assert [121 <= pause < 134 for pause in pauses if pause] == [True, True]
    assert caplog.text.count("is asked for again in 121 s") == 1


@every_scheme
def test_silence_times_out_and_is_told_once(store, scheme, monkeypatch, caplog):
    monkeypatch.setenv("GPULOADER_STORE_TIMEOUT", "0.4")
    stored = remote.describe(store.url(scheme, "0.tar"))
    monkeypatch.setattr(attempts, "LONG_WAIT", 0.15)
    store.fails(STALL, Fault(after=100_000, stalls=True))
    assert fetched(stored) == store.files["0.tar"][0]
    (warning,) = [record.getMessage() for record in caplog.records if record.name == "gpuloader"]
    assert stored.location in warning and "still waiting" in warning


@pytest.mark.parametrize(("scheme", "kind"), [("http", "body"), ("s3", "body"), ("hf", "tree")])
def test_the_client_s_retries_do_not_multiply_the_timeout(store, scheme, kind, monkeypatch):
    monkeypatch.setenv("GPULOADER_STORE_TIMEOUT", "0.3")
    remote.describe(url := store.url(scheme, "0.tar"))
    monkeypatch.setattr(attempts, "ATTEMPTS", 2)
    store.fails(STALL, STALL, kind=kind)
    with pytest.raises(remote.StoreError, match=r"in 2 attempts.*GPULOADER_STORE_TIMEOUT"):
        gl.webdataset(url)


@pytest.mark.parametrize("text", ["0", "-1", "soon", "nan"])
def test_a_wrong_timeout(text, monkeypatch):
    monkeypatch.setenv("GPULOADER_STORE_TIMEOUT", text)
    with pytest.raises(ValueError, match=f"GPULOADER_STORE_TIMEOUT is '{text}'"):
        remote.describe("memory://a.tar")


@every_scheme
@pytest.mark.parametrize("fault", [STALL, Fault(after=1000, stalls=True), Fault(429, [("Retry-After", "300")])])
def test_closing_the_workers_ends_their_downloads(store, scheme, fault, monkeypatch):
    monkeypatch.setenv("GPULOADER_STORE_TIMEOUT", "1000")
    stored, asked, workers = remote.describe(store.url(scheme, "0.tar")), threading.Semaphore(0), Workers(2)
    store.fault = lambda request: asked.release() or fault
    workers.hire(2)
    calls = functools.partial(fetched, stored), functools.partial(remote.at_once, fetched, [stored] * 2)
    outcomes = list(map(workers.start_batch, calls))
    assert all(asked.acquire(timeout=30) for _ in range(3))
    (closing := threading.Thread(target=workers.close)).start()
    closing.join(30)
    assert not closing.is_alive()
    for outcome in outcomes:
        with pytest.raises(CancelledError):
            outcome.result()


def test_one_ctrl_c_ends_a_process_that_waits_for_a_store(store):
    gl.webdataset(url := store.url("http", "0.tar"))  # so that its index is in the cache
    store.fault = lambda request: STALL if request.kind == "body" else None
    script = (
        "import signal, gpuloader as gl; signal.signal(signal.SIGINT, signal.default_int_handler); "
        f"list(gl.Loader(gl.webdataset({url!r}).map(gl.decode()), 'cpu'))"
    )
    environment = os.environ | {"PYTHONPATH": str(ROOT), "GPULOADER_STORE_TIMEOUT": "1000"}
    with subprocess.Popen([sys.executable, "-c", script], env=environment, stderr=subprocess.PIPE, text=True) as job:
        try:
            assert store.stalled.acquire(timeout=60)
            job.send_signal(signal.SIGINT)
            told = job.communicate(timeout=60)[1]
        finally:
            job.kill()
    assert job.returncode == -signal.SIGINT
    assert told.count("Traceback") == 1 and told.endswith("KeyboardInterrupt\n")
