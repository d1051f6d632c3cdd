"""A bad record stays a row, whose error names the shard, the record and the cause. The others load."""

import gzip
import re
import struct
import tarfile

import pytest

import gpuloader as gl
from gpuloader.sources.shards.tfrecord import masked_crc
from support import shards as made
from support.running import load
from support.shards import causes, cropped, image, source

pytestmark = pytest.mark.usefixtures("cache")


def flipped(data, at):
    return data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :]


def inside(data, row):
    return data.index(image(row)[-64:])


def header(data, name):
    return data.index(name.encode())


# The rows that remain of 12, and the cause of each bad one.
DAMAGE = {
    "tar cut in an image": ("tar", lambda data: data[: inside(data, 3)], 4, {3: r"part/0003\): the tar is cut short"}),
    "tar cut between samples": ("tar", lambda data: data[: header(data, "part/0003.cls") - 1024], 4, {3: "cut short"}),
    "tar cut in a header": ("tar", lambda data: data[: header(data, "part/0003.cls") + 9], 4, {3: "cut short"}),
    "tar header": ("tar", lambda data: flipped(data, header(data, "part/0003.jpg")), 13, {3: "no field", 4: "header"}),
    "tgz cut": ("tgz", lambda data: data[: len(data) * 7 // 24], 5, {3: "no field", 4: "gzip stream is cut short"}),
    "tgz checksum": ("tgz", lambda data: data + flipped(data, len(data) - 6), 25, dict.fromkeys(range(12, 25), "CRC")),
    "tfrecord.gz checksum": ("tfrecord.gz", lambda data: flipped(data, len(data) - 6), 13, {12: "CRC"}),
    "tfrecord cut": ("tfrecord", lambda data: data[: inside(data, 3)], 4, {3: "cut short"}),
    "tfrecord bit": ("tfrecord", lambda data: flipped(data, inside(data, 3)), 12, {3: "fails its CRC"}),
    "tfrecord length": ("tfrecord", lambda data: data + flipped(data, 0), 13, {12: "length at byte .* fails its CRC"}),
    "tfrecord.gz cut": ("tfrecord.gz", lambda data: data[: len(data) * 7 // 24], 4, {3: "gzip stream is cut short"}),
}


@pytest.mark.parametrize("case", DAMAGE)
def test_damage(shards, tmp_path, case):
    kind, damage, count, expected = DAMAGE[case]
    (path := tmp_path / f"bad.{kind}").write_bytes(damage((shards / kind / f"train-000.{kind}").read_bytes()))
    found = causes(pipeline := source(kind, path))
    assert (pipeline.cardinality, list(found)) == (count, list(expected)), found
    for row, cause in expected.items():
        assert re.match(rf"{re.escape(str(path))}, record {row}\b.*{cause}", found[row])


@pytest.mark.parametrize("kind", ["tar", "tfrecord", "parquet"])
def test_a_shard_that_is_a_web_page(shards, tmp_path, kind, device):
    (tmp_path / "page").write_text("<html>Not found</html>")
    pipeline = source(kind, [tmp_path / "page", shards / kind / f"train-000.{kind}"], fields=["txt"])
    with pytest.raises(gl.SampleError, match=r"page, record 0: .*no (tar|TFRecord|Parquet)"):
        load(cropped(pipeline).batch(13), device)
    assert load(cropped(pipeline.skip(1)).batch(12), device)[0]["txt"].tolist() == list(map(made.caption, range(12)))


def test_incomplete_records(tmp_path):
    sample, example, row = made.tar_sample, made.example, made.parquet_row
    made.write_tar(tmp_path / "a.tar", [sample(0), {"__key__": "b", "cls": 1}, sample(2) | {"cls": b"cat"}])
    made.write_tfrecord(
        tmp_path / "a.tfrecord", [example(0), b"\x0f", {"id": [1]}, example(0) | {"image/class/label": []}]
    )
    made.write_parquet(tmp_path / "a.parquet", [row(0), row(1) | {"image": None}, row(2) | {"label": None}])
    expected = {
        gl.webdataset: ["no field 'jpg;.*only 'cls'", "b'cat', which is no integer"],
        gl.tfrecord: ["no tf.Example", "no field 'image/encoded', only 'id'", r"its label is \[\]"],
        gl.parquet: ["holds no bytes", "'label' is null"],
    }
    for call, patterns in expected.items():
        found = causes(call(tmp_path))
        assert list(found) == list(range(1, len(patterns) + 1))
        assert all(map(re.search, patterns, found.values())), found


def test_a_damaged_row_group_spares_the_others(tmp_path):
    path = tmp_path / "a.parquet"
    made.write_parquet(path, list(map(made.parquet_row, range(12))), compression=None, write_page_checksum=True)
    path.write_bytes(flipped(data := path.read_bytes(), inside(data, 3)))
    found = causes(gl.parquet(path))
    assert list(found) == list(range(6))
    assert "row group are damaged" in found[0]


def test_records_above_the_limit_are_passed_over(shards, tmp_path):
    size = 2**30 + 512
    (info := tarfile.TarInfo("huge.jpg")).size = size
    length = struct.pack("<Q", size - 4)
    for kind, start in ("tar", info.tobuf()), ("tfrecord", length + struct.pack("<I", masked_crc(length))):
        with (tmp_path / kind).open("wb") as file:
            file.seek(file.write(start) + size)
            file.write((shards / kind / f"train-000.{kind}").read_bytes())
        found = causes(pipeline := source(kind, tmp_path / kind))
        assert (pipeline.cardinality, list(found)) == (13, [0])
        assert "limit of 1 GiB" in found[0]


def test_a_shard_that_shrinks_or_vanishes_during_a_run(shards, tmp_path):
    (path := tmp_path / "a.tar").write_bytes(data := (shards / "tar/train-000.tar").read_bytes())
    pipeline = gl.webdataset(path)
    path.write_bytes(data[: inside(data, 11)])
    assert re.fullmatch(r"\{11: .*changed since it was indexed'\}", str(causes(pipeline)))
    path.unlink()
    assert "No such file" in causes(pipeline)[0]


def test_no_flipped_bit_of_a_gzip_tar_changes_a_label_or_adds_a_class(tmp_path):
    members = {f"{row}.{kind}": data for row in range(3) for kind, data in (("jpg", b"x"), ("cls", b"c%d" % row))}
    (tmp_path / "a.tgz").write_bytes(data := gzip.compress(made.tar_bytes(members), mtime=0))
    for at in range(10, len(data)):
        (tmp_path / f"b{at}.tgz").write_bytes(flipped(data, at))
    table = gl.webdataset(tmp_path)._definition.source
    assert table.classes == ("c0", "c1", "c2")
    for row in set(range(table.length)).difference(table.bad_rows.tolist()):
        assert (table.keys[row], table.read(row)) == (str(table.labels[row]), b"x")


def header_of(kind, size, extended=None):
    info = tarfile.TarInfo("odd.jpg")
    info.type, info.size, info.pax_headers = kind, size, extended or {}
    return info.tobuf(tarfile.PAX_FORMAT if extended else tarfile.GNU_FORMAT)


ODD_HEADERS = {
    **{
        f"{kind} {size}": header_of(kind, size)
        for kind in (tarfile.REGTYPE, tarfile.XHDTYPE, tarfile.GNUTYPE_LONGNAME, b"Z")
        for size in (-512, -(2**40), 2**40, 2**80)
    },
    **{f"pax {size}": header_of(tarfile.REGTYPE, 0, {"size": str(size)}) for size in (-1536, 10**30)},
    "sparse map": header_of(tarfile.REGTYPE, 0, {"GNU.sparse.map": "x"}),
    **{f"many {kind}": header_of(kind, 0) * 2000 for kind in (tarfile.XHDTYPE, tarfile.GNUTYPE_LONGNAME)},
}


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize("case", ODD_HEADERS)
def test_an_impossible_tar_header_is_a_bad_record(tmp_path, case, pack):
    sample = made.tar_bytes({"a.jpg": b"x", "a.cls": b"1"})
    (tmp_path / "a.tar").write_bytes(pack(sample[:2048] + ODD_HEADERS[case] + sample))
    table = gl.webdataset(tmp_path)._definition.source
    assert table.read(0) == b"x"
    assert table.bad_rows[0] == 1
