"""The cache of indexes and unpacked shards."""

import os
from concurrent.futures import ThreadPoolExecutor

import pytest

import gpuloader as gl
from gpuloader.sources.shards.tar import Tar
from support.processes import python
from support.running import values
from support.shards import COUNT, image, source, write

pytestmark = pytest.mark.usefixtures("cache")
IMAGES = sorted(map(image, range(COUNT)))


def images(pipeline):
    return sorted(element["image"] for element in values(pipeline))


def counting(monkeypatch, name):
    calls, method = [], getattr(Tar, name)
    monkeypatch.setattr(Tar, name, lambda *arguments: (calls.append(arguments), method(*arguments))[1])
    return calls


def test_ranks_that_start_together_scan_once(shards, monkeypatch):
    scans = counting(monkeypatch, "scan")
    with ThreadPoolExecutor(4) as pool:
        pipelines = list(pool.map(gl.webdataset, [shards / "tar"] * 4))
    assert [images(pipeline) for pipeline in pipelines] == [IMAGES] * 4
    assert len(scans) == len(list((shards / "tar").iterdir())) == 4


def test_another_process_finds_the_index_and_imports_little(shards, capsys):
    gl.tfrecord(shards / "tfrecord")
    assert "indexing shards" in capsys.readouterr().err
    script = (
        "import sys, gpuloader as gl; early = {'fsspec', 'google_crc32c', 'pyarrow', 'rich'} & set(sys.modules);"
        "print(gl.tfrecord(sys.argv[1]).cardinality, early, 'tensorflow' in sys.modules)"
    )
    result = python("-c", script, shards / "tfrecord")
    assert (result.stdout, result.stderr) == (f"{COUNT} set() False\n", "")


@pytest.mark.parametrize("kind", ["tar", "tgz", "parquet"])
def test_a_changed_shard_is_noticed_even_with_its_old_time(tmp_path, kind):
    path = tmp_path / f"a.{kind}"
    for rows in (1, 2), (2, 1):
        write(path, kind, rows)
        os.utime(path, (0, 0))
        assert values(source(kind, path)) == [{"image": image(row), "label": row} for row in rows]


def test_a_damaged_index_is_made_again(shards, cache):
    gl.webdataset(shards / "tar")
    for path, length in zip((cache / "indexes").iterdir(), (0, 3, 200, -30), strict=True):
        path.write_bytes(path.read_bytes()[:length])
    assert images(gl.webdataset(shards / "tar")) == IMAGES


def test_no_cache_folder_is_needed(shards, cache):
    cache.touch()
    assert images(gl.webdataset(shards / "tgz")) == IMAGES


def test_the_default_folder_is_xdg_s(shards, tmp_path, monkeypatch):
    monkeypatch.delenv("GPULOADER_CACHE")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    gl.webdataset(shards / "tar")
    assert len(list(tmp_path.glob("gpuloader/indexes/*"))) == 4


@pytest.mark.parametrize("kind", ["tgz", "parquet"])
def test_a_full_shuffle_is_right_in_a_small_cache_and_says_what_to_do(shards, cache, monkeypatch, caplog, kind):
    monkeypatch.setenv("GPULOADER_CACHE_GB", "0.0004")
    assert images(source(kind, shards / kind).shuffle()) == IMAGES
    assert "write .shuffle(" in caplog.text
    assert 0 < sum(path.stat().st_size for path in (cache / "shards").iterdir()) <= 400_000


def test_a_window_unpacks_each_shard_once(shards, monkeypatch, caplog):
    monkeypatch.setenv("GPULOADER_CACHE_GB", "0.001")
    unpacked = counting(monkeypatch, "unpack")
    assert images(gl.webdataset(shards / "tgz").shuffle(4)) == IMAGES
    assert len(unpacked) == 4
    assert "shuffle" not in caplog.text


@pytest.mark.parametrize(("size", "message"), [("0.0001", "raise GPULOADER_CACHE_GB"), ("2G", "number of gigabytes")])
def test_an_unusable_size_is_refused(shards, monkeypatch, size, message):
    monkeypatch.setenv("GPULOADER_CACHE_GB", size)
    with pytest.raises(ValueError, match=message):
        gl.webdataset(shards / "tgz")
