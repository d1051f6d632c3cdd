"""A stream's index of a shard, against the scanners in Python."""

import contextlib
import gzip
import http.server
import io
import json
import os
import struct
import tarfile
import threading

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from gpuloader.sources import remote
from gpuloader.sources.fields import Packed
from gpuloader.sources.shards import tar_headers, tfrecord_features
from gpuloader.sources.shards.format import Regular, StreamFormat
from gpuloader.sources.shards.index import index_of
from gpuloader.sources.shards.parquet import Parquet
from gpuloader.sources.shards.preads import IrregularError
from gpuloader.sources.shards.tar import ANY_IMAGE, Tar
from gpuloader.sources.shards.tfrecord import TfRecord, masked_crc
from gpuloader.sources.streams.scanning import scan_start, scan_whole
from support.shards import KINDS, PER_SHARD, caption, image, parquet_row, tar_bytes, write_parquet, write_tfrecord

pytestmark = pytest.mark.usefixtures("cache")

TAR = Tar(ANY_IMAGE, "cls", ("txt",))
TFRECORD = TfRecord("image/encoded", "image/class/label", ("txt",))
PARQUET = Parquet("image", "label", ("txt",))
FORMATS = dict(zip(KINDS, (TAR, TAR, TFRECORD, TFRECORD, PARQUET), strict=True))
TARS = (
    TAR,
    Tar("png;jpg", None, ("__key__", "cls", "json", "json.size.0", "JSON.score", "seg.png")),
    Tar("jpg", "json.label", ("txt", "json.score")),
    Tar(ANY_IMAGE, None, ()),
)
EXAMPLES = TfRecord("i", "l", ("t", "f", "n", "l")), TfRecord("i", None, ()), TfRecord("i", "t", ("i",))


@pytest.fixture
def path(tmp_path):
    return tmp_path / "shard"


def listed(column):
    return column[np.arange(column.shape[0])].tolist()


def told(index):
    """All but the spans, the marks and the sizes of parts."""
    fields = index.keys, index.faults, *index.columns
    raw = [(each.data.tobytes(), each.lengths.tolist()) if isinstance(each, Packed) else each for each in fields]
    raw = [(each.dtype, each.shape, each.tobytes()) if isinstance(each, np.ndarray) else each for each in raw]
    return index.good.tolist(), index.parts[:, 0].tolist(), raw, index.classes, index.missing, index.notes


def scanned(kind, path):
    """The index, and the images of its good records."""
    with open(path, "rb", 0) as file:
        file.seek(5)
        index, holder = scan_whole(kind, remote.describe(str(path)), file)
        assert file.tell() == 5
        with holder:
            return index, [os.pread(holder.fileno(), length, start) for start, length in index.spans[index.good]]


def irregular(*_):
    raise IrregularError


def compared(kind, path, data=None):
    """As `scanned`, after a check against the scanner in Python."""
    if data is not None:
        path.write_bytes(data)
    shard, (index, images) = remote.describe(str(path)), scanned(kind, path)
    indexed = index_of(kind, kind.scan(shard))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(type(kind), "scan_usual", irregular, raising=False)
        expected = index_of(kind, kind.scan(shard))
    assert told(index) == told(indexed) == told(expected)
    assert indexed.marks.tolist() == expected.marks.tolist()
    if isinstance(kind, StreamFormat):
        assert (index.spans.tolist(), index.parts.tolist()) == (expected.spans.tolist(), expected.parts.tolist())
    return index, images


def is_regular(kind, path):
    with open(path, "rb") as file:
        return isinstance(kind.scan_plain(file), Regular)


def small(row):
    return b"\xff\xd8" + np.random.default_rng(row).bytes(100 + 103 * row)


def members(count=5, key="part/{}".format):
    found = {}
    for row in range(count):
        document = json.dumps({"label": row, "size": [row, 2], "score": row / 2}, indent=4 if row % 2 else None)
        parts = {"jpg": small(row), "cls": b"%d" % row, "txt": caption(row).encode(), "json": document.encode()}
        found |= {f"{key(row)}.{name}": data for name, data in (parts | {"seg.png": b"\x89PNG\0"}).items()}
    return found


def tar_of(files, style=tarfile.PAX_FORMAT, **attributes):
    with tarfile.open(fileobj=(file := io.BytesIO()), mode="w", format=style) as archive:
        (folder := tarfile.TarInfo("part")).type = tarfile.DIRTYPE
        archive.addfile(folder)
        for name, data in files.items():
            (info := tarfile.TarInfo(name)).size = len(data)
            for attribute, value in attributes.items():
                setattr(info, attribute, value)
            archive.addfile(info, io.BytesIO(data))
    return file.getvalue()


def framed(record):
    length = struct.pack("<Q", len(record))
    return b"".join(part + struct.pack("<I", masked_crc(part)) for part in (length, record))


def example(row):
    numbers = [[], [-1], [2**63 - 1], [1, 300]][row % 4]
    return {"i": [small(row)], "l": [row - 1], "t": [caption(row).encode()], "f": [row / 2], "n": numbers}


def flipped(data, random):
    (data := bytearray(data))[random.integers(len(data))] ^= 1 << random.integers(8)
    return bytes(data)


def damaged(data, count):
    random = np.random.default_rng(len(data))
    for _ in range(count):
        yield flipped(data, random)
        yield data[: random.integers(len(data))]


@pytest.mark.parametrize("name", KINDS)
def test_the_spans_hold_the_images(shards, name):
    index, images = compared(FORMATS[name], path := shards / name / f"train-000.{name}")
    assert images == list(map(image, range(PER_SHARD)))
    assert list(map(listed, index.columns)) == [[row % 5 for row in range(12)], list(map(caption, range(12)))]
    assert name not in ("tar", "tfrecord") or is_regular(FORMATS[name], path)


@pytest.mark.parametrize("name", KINDS)
def test_a_file_needs_no_name_and_only_packed_ones_are_copied(shards, path, name):
    path.write_bytes((shards / name / f"train-000.{name}").read_bytes())
    shard = remote.describe(str(path))
    with open(path, "rb") as file:
        path.unlink()
        index, holder = scan_whole(FORMATS[name], shard, file)
        holder.close()
    assert index.good.tolist() == [True] * PER_SHARD
    assert (holder is file) == (name in ("tar", "tfrecord"))


@pytest.mark.parametrize("style", [tarfile.USTAR_FORMAT, tarfile.GNU_FORMAT, tarfile.PAX_FORMAT])
@pytest.mark.parametrize("key", ["{}", "./a.b/é猫{}", "long/" * 25 + "{}", "x" * 91 + "{}"])
def test_each_style_of_header_is_read_in_compiled_code(path, style, key):
    owner = {} if style == tarfile.USTAR_FORMAT else {"uid": 1 << 30, "mtime": 1.5}
    path.write_bytes(tar_of(members(key=key.format), style, **owner))
    for kind in TARS[1:3]:
        index, images = compared(kind, path)
        assert images == list(map(small, range(5)))
        assert listed(index.keys) == [key.format(row).removeprefix("./") for row in range(5)]
    assert is_regular(TARS[1], path)


ODD_MEMBERS = {
    "no image": {"part/2.jpg": None},
    "no label": {"part/2.cls": None},
    "no caption": {"part/0.txt": None},
    "no captions": {f"part/{row}.txt": None for row in range(5)},
    "no json": {"part/4.json": None},
    "capitals": {"part/2.jpg": None, "part/2.JPG": b"a", "part/3.txt": None, "part/3.Txt": b"b"},
    "a name twice": {"part/2.JPG": b"again"},
    "another format": {"part/2.jpg": None, "part/2.png": b"a"},
    "a spare image": {"part/2.png": b"a"},
    "dots": {"leaf.0.jpg": b"a", "leaf.0.cls": b"1", "leaf.1.jpg": b"b", "leaf.1.cls": b"2"},
    "hidden": {"part/._2.jpg": b"a", "README": b"b", "part/2.": b"c"},
    "from a Mac": {"__MACOSX/2.jpg": b"a", "__MACOSX/2.cls": b"1"},
    "no UTF-8 name": {"\udcff.jpg": b"a", "\udcff.cls": b"1"},
    "a member named like a key": {"part/1.json.score": b"7"},
    **{f"label {data}": {"part/1.cls": data} for data in (b"", b"cat", b" 007\n", b"\xef\xbb\xbf-3", b"9" * 19)},
    **{f"text {data}": {"part/1.txt": data} for data in (b"", b"a\0b", b"\xff", b"\x01", b"one \x01 of many")},
    **{
        f"json {data}": {"part/1.json": data}
        for data in (b"", b"{}", b'{"label": 1} {"label": 2}', b'{"label": null}\n', b'{"\xff": 1}', b"[1]")
    },
}


@pytest.mark.parametrize("case", ODD_MEMBERS)
def test_odd_members(path, case):
    files = {name: data for name, data in (members() | ODD_MEMBERS[case]).items() if data is not None}
    for kind in TARS:
        # Unless it is used, a mask alone makes a tar irregular.
        kept = {name: data for name, data in files.items() if "seg.png" in kind.fields or "seg" not in name}
        compared(kind, path, tar_of(kept))


def test_odd_tars(path):
    files = members()
    for data in (
        b"",
        bytes(1024),
        tar_of({}),
        tar_bytes([*files.items(), *files.items()]),
        tar_of(files) + tar_of(members(key="other/{}".format)),
        tar_of(files) + b"rest",
        tar_of(files).rstrip(b"\0") + bytes(507),
        tar_of(members(key=("x" * 9000 + "{}").format)),
        tar_of(files, pax_headers={"size": "1"}),
        tar_of(files, pax_headers={"comment": "7 path=a\n", "pathname": "b"}),
        tar_of(files, type=tarfile.SYMTYPE),
        tar_of(files, type=tarfile.AREGTYPE),
    ):
        compared(TARS[1], path, data)


def test_members_in_any_order_and_absent_fields_stay_regular(path):
    files = sorted(members().items(), key=lambda each: each[0][::-1])
    index, images = compared(TARS[1], path, tar_bytes(each for each in files if each[0] != "part/1.json"))
    assert images == list(map(small, range(5)))
    assert listed(index.columns[4]) == [0, None, 1, 1.5, 2]
    assert is_regular(TARS[1], path)


@pytest.mark.parametrize("style", [tarfile.GNU_FORMAT, tarfile.PAX_FORMAT])
def test_damaged_tars(path, style):
    for data in damaged(tar_of(members(2, ("x" * 100 + "{}").format), style), 40):
        compared(TARS[1], path, data)


def test_odd_headers_with_a_right_checksum(path):
    data, random = tar_of({"é.jpg": b"a", "é.cls": b"1"}, mtime=1.5), np.random.default_rng(0)
    for _ in range(300):
        changed, start = bytearray(data), 512 * random.integers(1, 4)  # a PAX header, its records, and a file's header
        places = range(40) if start == 1024 else [*range(8), *range(100, 148), *[156] * 9, *range(329, 348)]
        changed[start + random.choice(places)] = random.choice(list(b"\0 /.=\n0158xLg\x80\xff"))
        if start != 1024:
            checksum, _ = tarfile.calc_chksums(changed[start : start + 512])
            changed[start + 148 : start + 156] = b"%06o\0 " % checksum
        compared(TAR, path, changed)


def test_a_walk_goes_on_where_it_paused(path, monkeypatch):
    monkeypatch.setattr(tar_headers, "_ENTRIES_AT_ONCE", 3)
    monkeypatch.setattr(tfrecord_features, "_RECORDS_AT_ONCE", 2)
    monkeypatch.setattr(tfrecord_features, "_FIRST_BUFFER_BYTES", 16)
    write_tfrecord(path, map(example, range(5)))
    for kind, data in (EXAMPLES[0], None), (TARS[1], tar_of(members())):
        assert compared(kind, path, data)[1] == list(map(small, range(5)))
        assert is_regular(kind, path)


@pytest.mark.parametrize(
    "change",
    [
        *({name: None} for name in "ilt"),
        *({"t": values} for values in ([b""], [b"\xff"], [b"a", b"b"], [], [3])),
        *({"l": values} for values in ([b"cat"], [0.5], [1, 2], [])),
        *({"i": values} for values in ([b""], [b"a", b"b"], [1])),
        {"é": [1]},
    ],
    ids=str,
)
def test_odd_examples(path, change):
    odd = {name: values for name, values in (example(5) | change).items() if values is not None}
    for records in [*map(example, range(5)), odd], [odd]:
        write_tfrecord(path, records)
        for kind in EXAMPLES:
            compared(kind, path)


def test_damaged_tfrecords(path):
    write_tfrecord(path, [example(3) | {"i": [b"image"]}])
    data, random = path.read_bytes(), np.random.default_rng(0)
    for changed in damaged(3 * data, 60):
        compared(EXAMPLES[0], path, changed)
    for _ in range(300):  # with right CRCs
        compared(EXAMPLES[0], path, data + framed(flipped(data[12:-4], random)))


@pytest.mark.parametrize("kind", [TARS[1], EXAMPLES[0]], ids=["tar", "tfrecord"])
def test_damaged_gzip_streams(path, kind):
    write_tfrecord(path, map(example, range(20)))
    plain = tar_of(members(8)) if isinstance(kind, Tar) else path.read_bytes()
    whole = gzip.compress(plain[:9000], mtime=0) + bytes(3) + gzip.compress(plain[9000:], mtime=0)
    assert compared(kind, path, whole + bytes(9))[0].good.all()
    for data in whole + b"rest", gzip.compress(plain[:-700]), gzip.compress(whole), *damaged(whole, 15):
        index, images = compared(kind, path, data)
        assert images == [plain[start : start + length] for start, length in index.spans[index.good]]


def test_a_gzip_bomb_is_refused(path, monkeypatch):
    monkeypatch.setenv("GPULOADER_CACHE_GB", "0.001")
    path.write_bytes(gzip.compress(bytes(2_000_000)))
    with pytest.raises(ValueError, match=f"{path} unpacks more than 0.001 GB at once.*GPULOADER_CACHE_GB"):
        scanned(TAR, path)


@pytest.mark.parametrize("holds", [pa.binary(), pa.large_binary(), pa.dictionary(pa.int32(), pa.binary())], ids=str)
def test_parquet_columns_of_bytes(path, holds):
    images, labels = [small(row % 9) for row in range(150)], [None if row == 70 else row for row in range(150)]
    pq.write_table(pa.table({"image": pa.array(images, holds), "label": labels}), path, row_group_size=100)
    assert compared(Parquet("image", None, ()), path)[1] == images
    assert compared(PARQUET, path)[1] == images[:70] + images[71:]
    assert compared(Parquet("image", "absent", ()), path)[0].missing[0] == "absent"


def test_parquet_paths_are_read_in(path):
    (path.parent / "a.jpg").write_bytes(b"from a file")
    cells = [{"bytes": b"held"}, {"path": "a.jpg"}, {"path": "gone.jpg"}, None, {"bytes": b"", "path": "a.jpg"}]
    write_parquet(path, [{"image": cell, "label": row, "txt": ""} for row, cell in enumerate(cells)])
    index, images = scanned(PARQUET, path)
    assert images == [b"held", b"from a file", b"from a file"]
    assert listed(index.columns[0]) == [0, 1, 4]
    assert listed(index.faults) == [
        f"its image {path.parent}/gone.jpg: No such file or directory",
        "its 'image' holds no bytes and no path",
    ]


def test_damaged_parquet_tables(path):
    write_parquet(path, list(map(parquet_row, range(18))), write_page_checksum=True)
    data = bytearray(path.read_bytes())
    assert listed(compared(PARQUET, path, data[:-9])[0].faults)[0].startswith("the file is cut short or no Parquet")
    data[len(data) // 2] ^= 1
    path.write_bytes(data)
    index, images = scanned(PARQUET, path)
    assert images == [image(row) for row in range(18) if row // 6 != 1]
    assert listed(index.faults) == ["the images of its row group are damaged"] * 6


def test_a_damaged_parquet_footer_gives_bad_records(path):
    write_parquet(path, [{"image": {"bytes": small(row), "path": ""}, "label": row} for row in range(2)])
    data, kind, outcomes = path.read_bytes(), Parquet("image", "label", ()), set()
    footer = len(data) - 8 - int.from_bytes(data[-8:-4], "little")
    for place in range(footer, footer + 250):
        path.write_bytes(data[:place] + bytes([data[place] ^ 2]) + data[place + 1 :])
        outcomes.add(bool(scanned(kind, path)[0].good.all()))
    assert outcomes == {False, True}


@contextlib.contextmanager
def served(data, ranges=True):
    """The shard, and a list of the sizes of the answers."""
    sent = []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_HEAD(self):
            first, _, last = ((ranges and self.headers["Range"]) or "=0-").partition("=")[2].partition("-")
            body = data[int(first) : int(last or len(data)) + 1]
            self.send_response(206 if ranges and self.headers["Range"] else 200)
            if ranges and self.headers["Range"]:
                self.send_header("Content-Range", f"bytes {first}-{int(first) + len(body) - 1}/{len(data)}")
            self.send_header("Content-Length", str(len(body)))
            self.send_header("ETag", '"1"')
            self.end_headers()
            return body

        def do_GET(self):
            sent.append(len(body := self.do_HEAD()))
            with contextlib.suppress(ConnectionError):
                self.wfile.write(body)

        def log_message(self, *_):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield remote.describe(f"http://127.0.0.1:{server.server_port}/shard"), sent
        finally:
            server.shutdown()


@pytest.mark.parametrize("name", KINDS)
def test_the_start_costs_a_part_of_the_shard(shards, name):
    with served(data := (shards / name / f"train-000.{name}").read_bytes()) as (shard, sent):
        index = scan_start(FORMATS[name], shard)
    assert sum(sent) <= len(data) // 2
    assert 4 <= (count := len(index.good)) < PER_SHARD
    assert list(map(listed, index.columns)) == [[row % 5 for row in range(count)], list(map(caption, range(count)))]
    assert (listed(index.faults), index.missing, index.notes.warnings) == ([], None, [])


@pytest.mark.parametrize("name", ["tar", "parquet"])
def test_the_start_from_a_server_without_ranges(shards, name):
    with served((shards / name / f"train-000.{name}").read_bytes(), ranges=False) as (shard, _):
        assert listed(scan_start(FORMATS[name], shard).columns[1]) == list(map(caption, range(PER_SHARD)))


def start_of(kind, path, data):
    path.write_bytes(data)
    return scan_start(kind, remote.describe(str(path)))


def test_the_start_grows_until_each_column_has_a_value(path):
    files = {name: data for name, data in members(40).items() if "txt" not in name or int(name[5:-4]) >= 15}
    index = start_of(TAR, path, tar_bytes(files))
    assert listed(index.columns[1])[:16] == [None] * 15 + [caption(15)]
    assert len(index.good) < 40
    assert start_of(Tar("jpg", "cls", ("absent",)), path, tar_bytes(files)).missing[0] == "absent"
    write_parquet(path, [parquet_row(row) | {"txt": "a" if row > 6 else None} for row in range(18)])
    assert listed(start_of(PARQUET, path, path.read_bytes()).columns[1]) == [None] * 7 + ["a"] * 5


@pytest.mark.parametrize("shuffled", [False, True])
def test_the_end_of_a_piece_spoils_no_record(path, shuffled):
    files = [(name, data) for name, data in members(12).items() if name.endswith(("jpg", "cls", "txt"))]
    if shuffled:
        files = [files[at] for at in np.random.default_rng(0).permutation(len(files))]
    for padding in range(0, 100_000, 4100):
        index = start_of(TAR, path, tar_bytes(files) + bytes(padding // 512 * 512))
        assert index.good.all()
        assert listed(index.columns[1]) == list(map(caption, listed(index.columns[0])))


@pytest.mark.parametrize("kind", [TAR, TFRECORD, PARQUET], ids=["tar", "tfrecord", "parquet"])
@pytest.mark.parametrize("data", [b"x", b"no shard" * 999, b"\x1f\x8b\x08" * 999], ids=["byte", "text", "gzip"])
def test_a_damaged_start_gives_faults(path, kind, data):
    index = start_of(kind, path, data)
    assert index.good.tolist() == [False]
    assert told(index) == told(compared(kind, path)[0])
