"""URLs, against an S3 server on loopback."""

from collections import Counter

import numpy as np
import pytest

import gpuloader as gl
from gpuloader.sources import remote
from support.running import load, values
from support.s3 import serving
from support.shards import COUNT, KINDS, cropped, image, source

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
    requests = Counter()

    def drops_three(path):
        requests[path] += 1
        return requests[path] in (1, 3, 5)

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
