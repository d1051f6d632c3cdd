"""Zips and tars of ordinary files, and fsspec's chained URLs."""

import gzip
import io
import pickle
import zipfile

import numpy as np
import pytest

import gpuloader as gl
from gpuloader.pipeline.inputs import start
from gpuloader.sources import remote
from gpuloader.sources.archives import is_archive, open_archive
from gpuloader.sources.notes import Notes
from gpuloader.sources.table import FileTable, pack
from support.running import load, values
from support.shards import causes, cropped, image, source, tar_bytes

pytestmark = pytest.mark.usefixtures("cache")
FILES = {"oak/0.jpg": image(0), "élm/1.jpg": image(1), "élm/x/2.jpg": image(2)}


def zip_bytes(members, method=zipfile.ZIP_DEFLATED, zip64=False):
    with zipfile.ZipFile(file := io.BytesIO(), "w", method) as archive:
        archive.mkdir("empty")
        for name, data in members.items():
            with archive.open(name, "w", force_zip64=zip64) as member:
                member.write(data)
    return file.getvalue()


PACKERS = {
    "a.zip": zip_bytes,
    "stored.ZIP": lambda members: zip_bytes(members, zipfile.ZIP_STORED, zip64=True),
    "a.tar": lambda members: tar_bytes({f"./{name}": data for name, data in members.items()}),
    "a.tar.gz": lambda members: gzip.compress(tar_bytes(members)),
}


def table_of(location, names=tuple(FILES)):
    return open_archive(str(location)).table("trees", names, np.arange(len(names)), None, {}, Notes())


@pytest.mark.parametrize("scheme", ["", "file://"])
@pytest.mark.parametrize("name", PACKERS)
def test_an_archive_reads_as_its_files_do_until_it_is_replaced(tmp_path, name, scheme):
    (tmp_path / name).write_bytes(PACKERS[name](FILES))
    location, names = f"{scheme}{tmp_path / name}", list(FILES)[::-1]
    archive, table = open_archive(location), pickle.loads(pickle.dumps(table_of(location, names)))
    assert is_archive(location)
    assert {name: archive.read(name) for name in archive.names} == FILES
    assert table.name(0) == f"{location}/{names[0]}"
    assert table.fingerprint == FileTable("", *pack("/unpacked/", names), np.arange(3)).fingerprint
    assert table.file_sizes() == [len(FILES[name]) for name in names]
    assert (table.spans(np.arange(3)) is not None) == (location == str(tmp_path / "a.tar"))
    (ours,), (loose,) = (
        load(cropped(each).batch(3), "cpu")
        for each in (start(table), gl.from_tensor_slices({"image": [FILES[name] for name in names]}))
    )
    np.testing.assert_array_equal(ours["image"], loose["image"])
    (tmp_path / name).write_bytes(PACKERS[name](dict(reversed(FILES.items()))))
    with pytest.raises(OSError, match="has changed or was replaced"):
        load(cropped(start(table)).batch(3), "cpu", on_error="replace")


@pytest.mark.parametrize("name", ["a.zip", "stored.ZIP"])
def test_a_damaged_zip_member_is_a_bad_sample(tmp_path, name):
    data = bytearray(PACKERS[name](FILES))
    data[len(data) // 2] ^= 1
    (tmp_path / name).write_bytes(data)
    found = causes(start(table_of(tmp_path / name)))
    assert list(found) == [1]
    assert "CRC" in found[1]


def encrypted():
    data = bytearray(zip_bytes(FILES))
    data[data.rindex(b"PK\1\2") + 8] |= 1
    return data


@pytest.mark.parametrize(
    ("name", "make", "message"),
    [
        ("a.zip", encrypted, "encrypted"),
        ("a.zip", lambda: zip_bytes(FILES, zipfile.ZIP_BZIP2), "bzip2"),
        ("a.zip", lambda: zip_bytes(FILES)[:-30], "cut short"),
        ("a.tar", lambda: tar_bytes(FILES)[:30_000], "cut short"),
        ("a.tar", lambda: tar_bytes({"a.jpg": b"x", "b.jpg": b"x"})[:1024], "cut short"),
        ("a.tar", lambda: tar_bytes({"a.jpg": b"x", "./a.jpg": b"y"}), "more than once"),
        ("a.tgz", lambda: gzip.compress(tar_bytes(FILES))[:-8] + bytes(8), "CRC"),
        ("a.7z", bytes, "unpack it"),
    ],
)
def test_an_unusable_archive_is_refused(tmp_path, name, make, message):
    (tmp_path / name).write_bytes(make())
    with pytest.raises(ValueError, match=f"{name} .*{message}"):
        open_archive(str(tmp_path / name))


@pytest.mark.parametrize(
    ("kind", "url"),
    [
        ("tar", "simplecache::file://{shards}/tar/train-{{000..001}}.tar"),
        ("tgz", "filecache::{shards}/tgz/train-00[01]*"),
        ("tar", "zip://*.tar::file://{folder}/a.zip"),
        ("parquet", "simplecache::zip://::{folder}/*.zip"),
        ("tar", "tar://train-00{{0,1}}.tar::blockcache::file://{folder}/a.tar.gz"),
    ],
)
def test_shards_behind_a_chain(shards, tmp_path, kind, url):
    paths = sorted((shards / kind).iterdir())[:2]
    for name in "a.zip", "a.tar.gz":
        (tmp_path / name).write_bytes(PACKERS[name]({path.name: path.read_bytes() for path in paths}))
    assert values(source(kind, url.format(shards=shards, folder=tmp_path))) == values(source(kind, paths))


def test_files_and_listings_keep_their_chain(tmp_path, monkeypatch):
    (tmp_path / "a.zip").write_bytes(zip_bytes(FILES))
    zipfile.ZipFile(tmp_path / "a.zip").extractall(tmp_path)
    monkeypatch.chdir(tmp_path)
    for given in "zip://élm::a.zip", f"simplecache::file://{tmp_path}/élm":
        folder = remote.absolute(given, str(tmp_path))
        urls = [file.location for file in remote.below(folder)]
        assert [remote.relative(url, folder) for url in urls] == ["1.jpg", "x/2.jpg"]
        assert urls == [remote.join(folder, "1.jpg"), remote.absolute("x/2.jpg", folder)]
        assert remote.parent(urls[0]) == folder
        pipeline = gl.image_files([*urls, remote.join(folder, "gone.jpg")])
        assert [each["image"] for each in values(pipeline.take(2))] == [image(1), image(2)]
        assert list(causes(pipeline)) == [2]


@pytest.mark.parametrize("method", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
@pytest.mark.parametrize("at", [0, 31, 41, 300], ids=["header", "name", "first bytes", "pixels"])
def test_a_damaged_image_behind_a_chain_is_one_bad_sample(tmp_path, method, at):
    data = bytearray(zip_bytes(FILES, method))
    data[zipfile.ZipFile(io.BytesIO(data)).getinfo("élm/1.jpg").header_offset + at] ^= 0xFF
    (tmp_path / "a.zip").write_bytes(data)
    found = causes(gl.image_files([f"zip://{name}::{tmp_path}/a.zip" for name in FILES]))
    assert list(found) == [1]
    assert found[1].startswith(f"zip://élm/1.jpg::{tmp_path}/a.zip: it is damaged in the zip: ")


@pytest.mark.parametrize("url", ["http://[::1]:80/a::b/c.jpg", "s3://bucket/a::b/c.jpg"])
def test_two_colons_alone_make_no_chain(url):
    assert remote.join(remote.parent(url), "c.jpg") == remote.absolute(url, "/") == url


@pytest.mark.parametrize("call", [gl.webdataset, gl.parquet, open_archive, lambda text: gl.image_files([text])])
def test_a_command_is_refused(tmp_path, call):
    with pytest.raises(ValueError, match="runs no commands; write the path or URL"):
        call(f"pipe:touch {tmp_path}/ran")
    assert not (tmp_path / "ran").exists()
