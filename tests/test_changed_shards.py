"""Shards that change under a pipeline, and faults of the machine. Neither is a bad sample."""

import contextlib
import errno
import os
import pickle
import resource

import fsspec
import numpy as np
import pytest

import gpuloader as gl
from gpuloader.core.byte_buffer import ByteBuffer
from gpuloader.core.columns import Files
from gpuloader.core.workers import Workers
from gpuloader.sources import reader, remote
from gpuloader.sources.shards.watch import Watch
from support.running import load, values
from support.shards import KINDS, cropped, image, source, tar_bytes, write

pytestmark = pytest.mark.usefixtures("cache")


def labelled(*labels):
    """The two ends of the tar are the same for any labels."""
    members = {"first.jpg": image(0), "first.cls": b"0"}
    for row, label in enumerate(labels):
        members |= {f"{row}.cls": b"%d" % label, f"{row}.jpg": image(1)}
    return tar_bytes(members)


def labels(pipeline):
    return load(cropped(pipeline).batch(9), "cpu", on_error="replace")[0]["label"].tolist()


def replace_keeping_time(path, data, in_place=True):
    before, target = path.stat(), path if in_place else path.with_suffix(".new")
    target.write_bytes(data)
    os.utime(target, ns=(before.st_atime_ns, before.st_mtime_ns))
    target.replace(path)


def assert_noticed(*pipelines):
    for pipeline in pipelines:
        for read in labels, values:
            with pytest.raises(OSError, match="has changed or was replaced since it was indexed"):
                read(pipeline)


@pytest.mark.parametrize("in_place", [False, True])
@pytest.mark.parametrize("scheme", ["", "file://", "simplecache::file://"])
def test_a_tar_of_the_same_size_and_time(tmp_path, scheme, in_place):
    (path := tmp_path / "a.tar").write_bytes(labelled(1, 2))
    pipeline = gl.webdataset(f"{scheme}{path}")
    assert labels(pipeline) == [0, 1, 2]
    copy = pickle.dumps(pipeline)
    replace_keeping_time(path, labelled(2, 1), in_place)
    assert_noticed(pipeline, pickle.loads(copy))
    assert labels(gl.webdataset(f"{scheme}{path}")) == [0, 2, 1]


@pytest.mark.parametrize("kind", KINDS)
def test_only_other_content_is_a_change(tmp_path, kind):
    write(path := tmp_path / f"a.{kind}", kind, (1, 2))
    pipeline = source(kind, path)
    path.chmod(0o600)
    os.link(path, tmp_path / "link")
    assert labels(pipeline) == [1, 2]
    replace_keeping_time(path, path.read_bytes(), in_place=False)
    assert labels(pipeline) == [1, 2]
    write(path, kind, (2, 1))
    assert_noticed(pipeline)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("scheme", ["", "file://"])
def test_a_deleted_shard_s_records_are_bad_samples(tmp_path, kind, scheme):
    write(path := tmp_path / f"a.{kind}", kind, (1, 2))
    write(tmp_path / f"b.{kind}", kind, (3, 3, 3))
    pipeline = source(kind, f"{scheme}{tmp_path}/*.{kind}")
    path.unlink()
    assert labels(pipeline) == [3] * 5
    with pytest.raises(gl.SampleError, match=rf"a\.{kind}, record 0.*No such file"):
        load(cropped(pipeline).batch(5), "cpu")


@pytest.mark.parametrize("kind", ["tar", "tgz", "parquet"])
def test_a_shard_whose_folder_became_a_file(tmp_path, kind):
    (folder := tmp_path / "folder").mkdir()
    write(folder / f"a.{kind}", kind, (1, 2))
    pipeline = source(kind, folder)
    folder.rename(tmp_path / "moved")
    folder.touch()
    with pytest.raises(gl.SampleError, match="Not a directory"):
        load(cropped(pipeline).batch(2), "cpu")


def test_a_store_without_versions(monkeypatch):
    monkeypatch.setattr("gpuloader.sources.stored._TIME_KEYS", ())
    store, url = fsspec.filesystem("memory"), "memory://changing/a.tar"
    store.pipe(url, tar_bytes({"a.jpg": image(0), "a.cls": b"1"}))
    pipeline = gl.webdataset(url)
    assert labels(pipeline) == [1]
    store.pipe(url, tar_bytes({"a.jpg": image(0), "a.cls": b"2"}))
    assert_noticed(pipeline)
    assert labels(gl.webdataset(url)) == [2]
    store.rm(url)


@pytest.mark.skipif(os.uname().sysname != "Linux", reason="needs statx")
def test_an_unchanged_shard_costs_no_python(shards, monkeypatch):
    labels(pipeline := gl.webdataset(shards / "tar"))
    load(cropped(pipeline).batch(48), "cpu")
    monkeypatch.delattr(Watch, "verify")
    load(cropped(pipeline.shuffle()).batch(8), "cpu")


@contextlib.contextmanager
def no_descriptors():
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (0, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)


@pytest.mark.parametrize("kind", ["files", "urls", "tar", "tgz", "parquet"])
def test_too_many_open_files(shards, small_files, kind):
    paths = {"files": small_files[:2], "urls": [f"file://{path}" for path in small_files[:2]]}
    table = (gl.image_files(paths[kind]) if kind in paths else source(kind, shards / kind))._definition.source
    files, workers = Files(table, np.arange(2)), Workers(1)
    for read in lambda: table.read(0), lambda: reader.Reader().read(files, ByteBuffer(), workers, False):
        read()
        with pytest.raises(OSError, match=r"Too many open files.*ulimit -n") as raised, no_descriptors():
            read()
        assert raised.value.errno == errno.EMFILE


@pytest.mark.parametrize("number", [errno.ENFILE, errno.ENOMEM])
def test_a_shortage_is_not_taken_for_the_network_s(number):
    def request(_):
        raise ConnectionError from OSError(number, "")

    with pytest.raises(OSError, match="no fault of that file"):
        remote.ask("memory://a.jpg", request)
