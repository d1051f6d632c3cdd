"""Whole files from a store that drops connections, is busy, or changes them."""

import email.utils
import errno
import io
import time

import fsspec.config
import numpy as np
import pytest

from gpuloader.sources import remote
from gpuloader.sources.download import download
from gpuloader.sources.machine_errors import MachineError
from gpuloader.sources.stored import ChangedError
from support.store import SCHEMES, Fault, serving

DATA, OTHER = (np.random.default_rng(seed).bytes(3_000_000) for seed in (0, 1))
every_scheme = pytest.mark.parametrize("scheme", SCHEMES)


@pytest.fixture(scope="module")
def running():
    with serving() as store:
        yield store


@pytest.fixture
def store(running, cache):
    running.put("a.bin", DATA)
    running.fails()
    running.requests.clear()
    running.serves_ranges = running.tells_versions = True
    return running


@pytest.fixture
def pauses(monkeypatch):
    found = []
    monkeypatch.setattr("gpuloader.core.waiting.sleep", lambda seconds: seconds and found.append(seconds))
    return found


def described(store, scheme):
    remote.forget_listings(url := store.url(scheme, "a.bin"))
    return remote.describe(url)


def fetched(stored):
    download(stored, target := io.BytesIO())
    return target.getvalue()


def starts(store):
    return [int(request.headers.get("Range", "bytes=0-")[6:-1]) for request in store.asked("body")]


@every_scheme
@pytest.mark.parametrize("data", [DATA, b""], ids=len)
def test_a_file_costs_one_request(store, scheme, data):
    store.put("a.bin", data)
    stored = described(store, scheme)
    store.requests.clear()
    assert fetched(stored) == data
    assert [request.kind for request in store.requests] == ["resolve"] * (scheme == "hf") + ["body"]


@pytest.mark.parametrize("form", ["{}", "file://{}", "simplecache::file://{}"])
def test_other_places(store, tmp_path, form):
    (tmp_path / "a.bin").write_bytes(DATA)
    stored = remote.describe(form.format(tmp_path / "a.bin"))
    assert fetched(stored) == DATA
    assert remote.request_range(stored, 5, 9) == DATA[5:14]
    if "::" not in form:
        (tmp_path / "a.bin").write_bytes(DATA[:-1])
        with pytest.raises(ChangedError):
            fetched(stored)


@every_scheme
@pytest.mark.parametrize("admits", [False, True])
def test_it_goes_on_for_as_long_as_it_gets_further(store, scheme, admits):
    stored = described(store, scheme)
    store.fails(*[Fault(after=300_000, admits=admits)] * 8)
    assert fetched(stored) == DATA
    assert len(starts(store)) == 9
    assert starts(store) == sorted(starts(store)) and starts(store)[-1] > 1_000_000


def test_the_user_s_settings_for_http_reach_the_download(store, monkeypatch):
    monkeypatch.setitem(fsspec.config.conf, "http", {"headers": {"X-Team": "vision"}})
    remote._file_system.cache_clear()
    stored = described(store, "http")
    store.fails(Fault(after=300_000))
    assert fetched(stored) == DATA
    assert [request.headers["X-Team"] for request in store.asked("body")] == ["vision"] * 2
    remote._file_system.cache_clear()


@every_scheme
def test_a_server_without_ranges_sends_it_anew(store, scheme):
    stored, store.serves_ranges = described(store, scheme), False
    store.fails(Fault(after=2_000_000), Fault(after=1000))
    assert fetched(stored) == DATA


def test_answers_without_a_version_are_never_joined(store):
    store.tells_versions = False
    stored = described(store, "http")
    store.fault = lambda request: Fault(after=2_000_000) if len(store.asked("body")) == 1 else store.put("a.bin", OTHER)
    assert fetched(stored) == OTHER


@every_scheme
def test_it_ends_if_it_gets_no_further(store, scheme):
    stored, store.serves_ranges = described(store, scheme), False
    store.fails(*[Fault(after=0)] * 7)
    with pytest.raises(remote.StoreError, match=r"a\.bin could not be read in 6 attempts"):
        fetched(stored)


@every_scheme
@pytest.mark.parametrize("new", [OTHER, OTHER[:1000], OTHER + b"0"], ids=len)
@pytest.mark.parametrize("answers", [0, 1])
def test_a_file_that_changes_before_or_meanwhile(store, scheme, new, answers):
    def fault(request):
        return Fault(after=2_000_000) if len(store.asked("body")) + (request.kind != "body") <= answers else replace()

    def replace():
        store.put("a.bin", new)

    stored, store.fault = described(store, scheme), fault
    with pytest.raises(ChangedError):
        fetched(stored)


@every_scheme
def test_a_file_that_is_gone_or_forbidden(store, scheme):
    stored = described(store, scheme)
    store.fails(Fault(403))
    with pytest.raises(remote.StoreError, match="credentials"):
        fetched(stored)
    store.files.clear()
    with pytest.raises(FileNotFoundError):
        fetched(stored)


@every_scheme
@pytest.mark.parametrize("status", [429, 503])
def test_a_busy_store_is_waited_for_as_long_as_it_asks(store, scheme, status, pauses):
    stored, date = described(store, scheme), email.utils.formatdate(time.time() + 100, usegmt=True)
    asked = [
        ("Retry-After", "7"),
        ("Retry-After", date),
        ("RateLimit", '"resolvers";r=0;t=55'),
        ("Retry-After", "9" * 9),
    ]
    for read in lambda: fetched(stored), lambda: remote.request_range(stored, 0, stored.size):
        store.fails(*[Fault(status, [header]) for header in asked * 2])
        assert read() == DATA
        assert pauses == pytest.approx([7, 100, 56, 330] * 2, rel=0.11)
        assert all(pause >= least for pause, least in zip(pauses, [7, 90, 56, 330] * 2, strict=True))
        pauses.clear()


@pytest.mark.parametrize("header", [("Retry-After", "soon"), ("Retry-After", "-1"), ("RateLimit", '"api";r=9;t=55')])
def test_a_header_that_asks_for_no_pause_changes_nothing(store, header, pauses):
    store.fails(Fault(503, [header]), Fault(429))
    assert fetched(described(store, "http")) == DATA
    assert len(pauses) == 2 and max(pauses) < 0.01


def test_a_store_that_stays_busy_ends_the_run(store, pauses):
    store.fails(*[Fault(429, [("Retry-After", "300")])] * 8)
    with pytest.raises(remote.StoreError, match=r"in 7 attempts.*fewer ranks"):
        fetched(described(store, "http"))


@every_scheme
def test_a_full_disk_is_the_machine_s_fault(store, scheme):
    with open("/dev/full", "wb", 0) as full, pytest.raises(MachineError, match="free some disk space") as raised:
        download(described(store, scheme), full)
    assert (raised.value.errno, starts(store)) == (errno.ENOSPC, [0])


@pytest.mark.parametrize("number", [errno.EIO, errno.ETIMEDOUT])
def test_so_is_any_other_failed_write(store, number):
    class Broken(io.BytesIO):
        def write(self, _):
            raise OSError(number, "broken")

    with pytest.raises(MachineError) as raised:
        download(described(store, "http"), Broken())
    assert (raised.value.errno, starts(store)) == (number, [0])
