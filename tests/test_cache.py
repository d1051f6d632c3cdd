"""The cache of indexes and unpacked shards."""

import os
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import gpuloader as gl
from gpuloader.core import cache as files
from gpuloader.sources import copies, remote
from gpuloader.sources.shards import index
from gpuloader.sources.shards.table import ShardTable
from gpuloader.sources.shards.tar import Tar
from support.caches import PATIENCE, small_disk
from support.processes import python
from support.running import load, values
from support.shards import COUNT, cropped, image, source, write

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


def test_no_flipped_bit_of_an_index_raises_or_changes_it(tmp_path, cache):
    write(shard := tmp_path / "a.tgz", "tgz", (1, 2))
    gl.webdataset(shard, fields=["txt"])
    (path,) = (cache / "indexes").iterdir()
    data, expected = path.read_bytes(), index._load(path.name)

    def plain(found):
        return [vars(each) if hasattr(each, "__dict__") else each for each in (*found[:6], *found[6], *found[7:])]

    # The zip's directory, at the end, has no checksum.
    for at in [*range(0, len(data), 17), *range(data.index(b"PK\1\2"), len(data))]:
        path.write_bytes(data[:at] + bytes([data[at] ^ 1 << at % 8]) + data[at + 1 :])
        if found := index._load(path.name):
            np.testing.assert_equal(plain(found), plain(expected))


def test_a_failed_scan_ends_the_waits_for_other_ranks(shards, monkeypatch):
    kind, scan = Tar("jpg", "cls", ()), Tar.scan
    stored = [index.probed(remote.describe(str(path))) for path in sorted((shards / "tar").iterdir())]
    is_waiting = threading.Event()

    def scan_or_fail(self, shard):
        return is_waiting.wait(PATIENCE) / 0 if shard == stored[1] else scan(self, shard)

    monkeypatch.setattr(Tar, "scan", scan_or_fail)
    monkeypatch.setattr(index, "outwait_tick", lambda shard: shard == stored[2] and is_waiting.set())
    with ThreadPoolExecutor(1) as pool, files.locked(f"index-{index.cache_key(stored[2], kind)}"):
        assert isinstance(pool.submit(index.index_shards, kind, stored).exception(PATIENCE), ZeroDivisionError)


@pytest.mark.parametrize("kind", ["tgz", "parquet"])
@pytest.mark.parametrize("while_open", [False, True])
def test_a_cut_copy_is_not_blamed_on_the_shard(shards, cache, monkeypatch, kind, while_open):
    table, unpacked = source(kind, shards / kind)._definition.source, ShardTable._unpacked
    table.read(0)
    (path,) = (cache / "shards").iterdir()

    def open_and_cut(*arguments):
        monkeypatch.setattr(ShardTable, "_unpacked", unpacked)
        file = unpacked(*arguments)
        os.truncate(path, length)
        return file

    for length in 0, 30_000:
        monkeypatch.setattr(ShardTable, "_unpacked", open_and_cut) if while_open else os.truncate(path, length)
        assert table.read(5) == image(5)


@pytest.mark.parametrize("method", ["scan", "unpack"])
def test_the_cache_is_deleted_during_a_run(shards, cache, monkeypatch, method):
    real = getattr(Tar, method)
    monkeypatch.setattr(Tar, method, lambda *arguments: shutil.rmtree(cache, ignore_errors=True) or real(*arguments))
    assert images(gl.webdataset(shards / "tgz")) == IMAGES


@pytest.mark.parametrize("kind", ["tgz", "parquet"])
def test_a_full_disk_is_no_bad_sample(shards, cache, monkeypatch, kind):
    small_disk(monkeypatch, cache, 0)
    pipeline = cropped(source(kind, shards / kind)).batch(4)
    with pytest.raises(OSError, match=f"No space left on device while writing to the cache in {cache}"):
        load(pipeline, "cpu", on_error="replace")


def test_a_cut_copy_of_simplecache_is_made_again(tmp_path):
    downloads = []

    def copy():
        with copies.open_copy(
            "simplecache::", str(tmp_path), lambda file: downloads.append(file.write(b"abc"))
        ) as file:
            return file.read(), file.name

    copy()
    data, path = copy()
    os.truncate(path, 1)
    assert (data, copy()[0], len(downloads)) == (b"abc", b"abc", 2)
