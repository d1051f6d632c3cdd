"""URLs, against an S3 server on loopback."""

import errno
import io
import socket
import zipfile
from collections import Counter
from types import SimpleNamespace

import numpy as np
import pytest
import requests

import gpuloader as gl
from gpuloader.sources import remote
from gpuloader.sources.archives import open_archive
from support.running import load, values
from support.s3 import serving
from support.shards import COUNT, KINDS, cropped, image, source, tar_bytes

pytestmark = pytest.mark.usefixtures("cache")


@pytest.fixture(scope="module")
def filled(shards):
    with serving() as server:
        for path in shards.glob("*/*"):
            server.upload(str(path.relative_to(shards)), path.read_bytes())
        for row, name in enumerate(["a/1.jpg", "a/x/0 é.JPG", "b/0.jpg", "b/._0.jpg", ".git/0.jpg", "b/notes.txt"]):
            server.upload(f"images/{name}", image(row))
        server.upload("images/list.txt", b"b/0.jpg 7\na/gone.jpg 8\n")
        yield server


@pytest.fixture
def s3(filled):
    filled.reset()
    return filled


@pytest.fixture
def attempts(monkeypatch):
    """An entry for each attempt at a request. The file systems are new, so they see the test's settings."""
    pauses = []
    monkeypatch.setattr("gpuloader.core.waiting.sleep", pauses.append)
    remote._file_system.cache_clear()
    yield pauses
    remote._file_system.cache_clear()


def photo(s3, scheme):
    url = f"{'s3:/' if scheme == 's3' else s3.url}/data/images/b/0.jpg"
    return remote.Stored(url, len(image(2)), "")


def reads(stored):
    """Clients report a failure in one way when they open a file, and in another when they fetch a range."""
    return lambda: remote.read_url(stored.location, stored.size), lambda: remote.read_range(stored, 0, stored.size)


def raising(error):
    def request(*_, **__):
        raise error

    return request


def caused(error, cause):
    error.__cause__ = cause
    return error


def foreign(name, base=Exception, **attributes):
    """Stands for the error of a client that the tests do not install."""
    return type(name, (base,), attributes)()


def epoch(pipeline, device="cpu", **options):
    batches = load(cropped(pipeline.shuffle(6)).batch(8), device, **options)
    return np.concatenate([batch["image"] for batch in batches]).tobytes(), [each["label"].tolist() for each in batches]


@pytest.mark.parametrize("kind", KINDS)
def test_an_epoch_equals_the_local_one_and_fetches_each_byte_once(s3, shards, kind, monkeypatch):
    monkeypatch.setattr(remote, "_STREAM_BYTES", 100_000)
    total = sum(path.stat().st_size for path in (shards / kind).iterdir())
    pipeline = source(kind, f"s3://data/{kind}/train-*")
    assert s3.pages >= 2
    assert s3.sent <= total
    s3.reset()
    assert epoch(pipeline) == epoch(source(kind, shards / kind))
    assert 0.7 * total < s3.sent < 1.05 * total
    s3.reset()
    assert source(kind, f"s3://data/{kind}").cardinality == COUNT
    assert s3.sent == 0


def test_a_rank_fetches_only_its_own_images(s3, shards, device):
    pipeline, share = gl.webdataset("s3://data/tar/train-{000..003}.tar"), {"rank": 1, "world_size": 6}
    s3.reset()
    assert epoch(pipeline, device, **share) == epoch(gl.webdataset(shards / "tar"), **share)
    assert s3.sent < 1.05 * len(image(0)) * COUNT / 6
    assert s3.requests == COUNT / 6


@pytest.mark.parametrize("kind", ["tfrecord", "tgz", "parquet"])
@pytest.mark.parametrize("scheme", ["s3", "http"])
def test_dropped_connections_are_retried(s3, shards, kind, scheme):
    counts = Counter()

    def drops_three(path):
        counts[path] += 1
        return counts[path] in (1, 3, 5)

    s3.drops = drops_three
    root = "s3:/" if scheme == "s3" else s3.url
    remote = source(kind, f"{root}/data/{kind}/train-{{000..001}}.{kind}")
    assert epoch(remote) == epoch(source(kind, shards / kind / "train-00[01]*"))
    assert s3.dropped >= 4


@pytest.mark.parametrize("kind", ["tar", "tgz", "parquet"])
def test_a_failing_store_is_no_bad_sample_and_is_not_cached(s3, shards, kind):
    url = f"s3://data/{kind}/train-000.{kind}"

    def fails(run):
        s3.drops = lambda path: True
        with pytest.raises(OSError, match=f"{url} could not be read in 6 attempts"):
            run()
        s3.reset()

    fails(lambda: source(kind, url))
    pipeline = source(kind, url).take(1)
    fails(lambda: epoch(pipeline))
    assert values(pipeline) == [{"image": image(0), "label": 0}]


@pytest.mark.parametrize("scheme", ["s3", "http"])
@pytest.mark.parametrize(
    "refusal", [(500, "InternalError"), (502, ""), (503, "SlowDown"), (429, "Busy"), (408, "")], ids=str
)
def test_a_busy_or_broken_server_is_asked_again(s3, attempts, scheme, refusal):
    s3.refuses = lambda: len(attempts) < 3 and refusal
    for read in reads(photo(s3, scheme)):
        attempts.clear()
        assert read() == image(2)
        assert len(attempts) == 3


@pytest.mark.parametrize("code", ["Throttling", "RequestTimeout"])
def test_s3_s_own_codes_count_over_the_status(s3, attempts, code):
    s3.refuses = lambda: len(attempts) < 3 and (400, code)
    assert remote.read_range(photo(s3, "s3"), 0, 9) == image(2)[:9]


@pytest.mark.parametrize("scheme", ["s3", "http"])
def test_a_refused_connection_is_tried_again(s3, attempts, scheme, monkeypatch):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        monkeypatch.setattr(s3, "url", f"http://127.0.0.1:{deaf.getsockname()[1]}")
        monkeypatch.setenv("AWS_ENDPOINT_URL", s3.url)
        for read in reads(photo(s3, scheme)):
            with pytest.raises(remote.StoreError, match=r"in 6 attempts: .*connect"):
                read()


@pytest.mark.parametrize("scheme", ["s3", "http"])
@pytest.mark.parametrize(
    ("status", "message"), [(400, "status 400"), (401, "credentials"), (403, "credentials"), (410, "status 410")]
)
def test_a_refused_request_fails_at_once_and_is_no_bad_sample(s3, attempts, scheme, status, message):
    stored = photo(s3, scheme)
    s3.refuses = lambda: (status, "Refused")
    for read in *reads(stored), lambda: load(cropped(gl.image_files([stored.location])).batch(1), "cpu"):
        attempts.clear()
        with pytest.raises(remote.StoreError, match=f"{stored.location}.*{message}"):
            read()
        assert not any(attempts)


@pytest.mark.parametrize("token_file", [False, True])
def test_missing_credentials_fail_at_once(s3, attempts, token_file, tmp_path, monkeypatch):
    for name in "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY":
        monkeypatch.delenv(name)
    for name in "BOTO_CONFIG", "HOME":
        monkeypatch.setenv(name, str(tmp_path / "absent"))
    if token_file:
        monkeypatch.setenv("AWS_WEB_IDENTITY_TOKEN_FILE", str(tmp_path / "lost-token"))
        monkeypatch.setenv("AWS_ROLE_ARN", "arn:aws:iam::123456789012:role/dummy")
    for read in reads(photo(s3, "s3")):
        with pytest.raises(remote.StoreError, match="lost-token" if token_file else "check the store's credentials"):
            read()
    assert (attempts, s3.requests) == ([0, 0], 0)


def test_a_server_without_ranges_fails_at_once(s3, attempts):
    s3.serves_ranges = False
    with pytest.raises(remote.StoreError, match="must serve ranges"):
        remote.read_range(photo(s3, "http"), 1, 9)
    assert len(attempts) == 1


def test_a_short_answer_is_tried_again(s3):
    stored = photo(s3, "http")
    with pytest.raises(remote.StoreError, match="in 6 attempts"):
        remote.read_range(stored._replace(size=stored.size + 1), 0, stored.size + 1)


@pytest.mark.parametrize("kind", [TypeError, KeyError, AttributeError])
def test_a_programming_error_is_raised_at_once(s3, attempts, kind, monkeypatch):
    with pytest.raises(kind):
        remote.ask(photo(s3, "s3").location, raising(kind()))
    monkeypatch.setattr("fsspec.implementations.http._file_info", raising(kind()))  # comes out as a missing file
    with pytest.raises(kind):
        remote.describe(photo(s3, "http").location)
    assert attempts == [0, 0]


@pytest.mark.parametrize("kind", ["tar", "tgz", "parquet"])
@pytest.mark.parametrize("error", [ValueError, EOFError, OSError])
def test_a_client_s_error_is_not_taken_for_a_damaged_shard(s3, attempts, kind, error, monkeypatch):
    monkeypatch.setattr("s3fs.S3FileSystem.cat_file", raising(error("odd")))
    with pytest.raises(remote.StoreError, match="could not be read: odd"):
        source(kind, f"s3://data/{kind}/train-000.{kind}")


@pytest.mark.parametrize(
    ("error", "message"),
    [
        (TimeoutError(), "6 attempts: TimeoutError"),
        (OSError(errno.EHOSTUNREACH, "no route"), "6 attempts"),
        (requests.ReadTimeout(), "6 attempts"),
        (requests.exceptions.ProxyError(), "6 attempts"),
        (requests.exceptions.ChunkedEncodingError(), "6 attempts"),
        (requests.HTTPError(response=SimpleNamespace(status_code=429)), "6 attempts"),
        (requests.HTTPError(response=SimpleNamespace(status_code=400)), "status 400"),
        (foreign("HttpError", code=503), "6 attempts"),
        (foreign("HttpError", code="401"), "credentials"),
        (foreign("RefreshError"), "credentials"),
        (caused(foreign("RefreshError"), foreign("TransportError")), "6 attempts"),
        (caused(FileNotFoundError(), foreign("GatedRepoError", response=SimpleNamespace(status_code=401))), "credent"),
    ],
)
def test_the_errors_of_other_clients(attempts, error, message):
    with pytest.raises(remote.StoreError, match=message):
        remote.ask("memory://a.jpg", raising(error))
    assert len(attempts) == (6 if "attempts" in message else 1)


def test_a_changed_or_missing_object_is_noticed(s3, shards):
    for shard in 0, 1:
        s3.upload("changing/a.tar", (shards / f"tar/train-00{shard}.tar").read_bytes())
        assert values(gl.webdataset("s3://data/changing/*.tar").take(1))[0]["image"] == image(12 * shard)
    for url in "s3://data/changing/b.tar", f"{s3.url}/data/changing/b.tar":
        with pytest.raises(FileNotFoundError, match=r"b\.tar' does not exist"):
            gl.webdataset(url)


def test_a_store_without_concurrent_requests(shards):
    assert epoch(gl.webdataset(f"file://{shards}/tar/*.tar")) == epoch(gl.webdataset(shards / "tar"))


def test_folders_files_and_lists(s3, small_files):
    folder = gl.image_folder("s3://data/images")
    assert folder.classes == ("a", "b")
    assert values(folder) == [{"image": image(row), "label": row // 2} for row in range(3)]
    mixed = gl.image_files([small_files[0], f"{s3.url}/data/images/b/0.jpg", "s3://data/images/b/0.jpg"])
    (batch,) = load(cropped(mixed).batch(3), "cpu")
    assert batch["image"][1].tolist() == batch["image"][2].tolist() != batch["image"][0].tolist()
    listed = gl.image_list("s3://data/images/list.txt")
    assert values(listed.take(1)) == [{"image": image(2), "label": 7}]
    with pytest.raises(gl.SampleError, match=r"s3://data/images/a/gone\.jpg: No such file"):
        load(cropped(listed).batch(2), "cpu")


@pytest.mark.parametrize("scheme", ["s3", "http"])
@pytest.mark.parametrize("size", [None, 100])
def test_an_object_that_is_replaced_under_a_pipeline_ends_the_run(s3, scheme, size):
    s3.upload("changing/c.tar", tar_bytes({"a.jpg": image(0), "a.cls": b"1"}))
    pipeline = gl.webdataset(f"{'s3:/' if scheme == 's3' else s3.url}/data/changing/c.tar")
    s3.upload("changing/c.tar", tar_bytes({"a.jpg": image(0), "a.cls": b"2"})[:size])
    with pytest.raises(OSError, match="has changed or was replaced"):
        epoch(pipeline, on_error="replace")


def test_a_caching_chain_fetches_a_shard_once(s3, shards):
    pipeline = gl.webdataset("simplecache::s3://data/tar/train-00[01].tar")
    s3.reset()
    assert epoch(pipeline) == epoch(gl.webdataset(shards / "tar/train-00[01].tar"))
    assert s3.requests == 0


def test_a_zip_in_a_store(s3):
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        archive.writestr("a/0.jpg", image(0))
    s3.upload("zipped/a.zip", file.getvalue())
    assert open_archive("s3://data/zipped/a.zip").read("a/0.jpg") == image(0)
    assert values(gl.image_files(["zip://a/0.jpg::s3://data/zipped/a.zip"])) == [{"image": image(0)}]
