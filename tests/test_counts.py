"""`counts=`, and the counts that data sets ship."""

import json
import re
import shlex
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from gpuloader.sources import remote
from gpuloader.sources.notes import Notes
from gpuloader.sources.shards.listing import name_shards
from gpuloader.sources.shards.parquet import Parquet
from gpuloader.sources.shards.tar import ANY_IMAGE, Tar
from gpuloader.sources.shards.tfrecord import TfRecord
from gpuloader.sources.streams.counts import shard_counts
from support.shards import write

pytestmark = pytest.mark.usefixtures("cache")

TAR, RECORDS, TABLES = Tar(ANY_IMAGE, None, ()), TfRecord("image", "label", ()), Parquet("image", "label", ())
NAMES, COUNTS = ["00000.tar", "00001.tar", "00002.tar"], [7, 0, 1200]
SHARDS = [f"/data/train/{name}" for name in NAMES]
BY_NAME = dict(zip(NAMES, COUNTS, strict=True))
FRAME = pd.DataFrame({"shard": NAMES, "samples": COUNTS})


def counts(locations, given=None, kind=TAR, notes=None):
    found = shard_counts(kind, list(map(str, locations)), given, notes or Notes())
    assert (found.dtype, found.shape) == (np.int64, (len(locations),))
    return found.tolist()


def save(path, document):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(document))
    return path


def own(found):
    return {"format": "gpuloader-counts", "version": 1, "counts": found, "damage": {}, "stamps": {}}


def advised(locations, kind=TAR):
    with pytest.raises(ValueError, match="Pass counts=") as caught:
        counts(locations, kind=kind)
    return shlex.split(re.search("`(.*)`", str(caught.value))[1])


@pytest.fixture
def web(monkeypatch):
    """`answer` gives the JSON for a request's path and query, or a status."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            server.asked.append(self.path)
            answer = server.answer(self.path)
            body = b"" if isinstance(answer, int) else json.dumps(answer).encode()
            self.send_response(answer if isinstance(answer, int) else 200)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body if self.command == "GET" else b"")

        do_HEAD = do_GET

        def log_message(self, *_):
            pass

    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(remote, "FIRST_PAUSE", 0.001)
    monkeypatch.setattr(ThreadingHTTPServer, "request_queue_size", 64)
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.url, server.asked = f"http://127.0.0.1:{server.server_port}", []
        (thread := threading.Thread(target=server.serve_forever, args=[0.01])).start()
        yield server
        server.shutdown()
        thread.join()


@pytest.mark.parametrize("given", [5, 5.0, np.uint8(5), np.array(5)], ids=repr)
def test_one_number_counts_for_all(given):
    assert counts(SHARDS, given) == [5, 5, 5]


@pytest.mark.parametrize(
    "given",
    [
        COUNTS,
        np.array(COUNTS, np.float32),
        list(np.array(COUNTS, np.int16)),
        BY_NAME.values(),
        FRAME["samples"],
        FRAME.set_index("shard")["samples"][::-1],
        list(BY_NAME.items())[::-1],
        {"other.tar": -1, **BY_NAME},
        {Path("/data/train", name): count for name, count in BY_NAME.items()},
        {f"./train/{name}": count for name, count in BY_NAME.items()},
    ],
)
def test_lists_go_by_order_and_mappings_by_name(given):
    assert counts(SHARDS, given) == COUNTS


@pytest.mark.parametrize(
    ("given", "message"),
    [
        *((bad, f"counts is {bad}; write a whole number") for bad in (-1, 2.5, True, float("nan"), 2**63)),
        *(([1, bad, 1], f"count of /data/train/00001.tar is {bad!r}") for bad in (-1, 0.5, False, None, "many", [1])),
        (np.array([True] * 3), "00000.tar is True"),
        (BY_NAME | {"00002.tar": 1.5}, "00002.tar is 1.5"),
        ([1, 2], "lists 2 numbers for 3 shards"),
        ({"00000.tar": 1}, "no count for 2 of the 3 shards, such as /data/train/00001.tar"),
        ({}, "no count for 3 of the 3 shards"),
        ({f"val/{name}": 1 for name in NAMES}, "names such as 'val/00000.tar'"),
        ({f"rain/{name}": 1 for name in NAMES}, "no count for 3"),
        ([*BY_NAME.items(), ("00001.tar", 4)], "two counts, 0 and 4"),
        ({0: 1, 1: 1, 2: 1}, "the key 0"),
        ({1, 2, 3}, "counts is a set"),
        (FRAME, "counts is a DataFrame"),
        (len, "pass one number"),
        ("1000", "1000, which is no file; pass one number"),
    ],
)
def test_what_is_no_count_is_refused(given, message):
    with pytest.raises((ValueError, TypeError, FileNotFoundError), match=re.escape(message)):
        counts(SHARDS, given)


def test_equal_names_in_several_folders_are_kept_apart(tmp_path):
    shards = ["/data/a/0.tar", "/data/b/0.tar", "/data/b/a/0.tar", "/data/a/0.tar"]
    assert counts(shards, {"a/0.tar": 1, "b/0.tar": 2, "b/a/0.tar": 3}) == [1, 2, 3, 1]
    with pytest.raises(ValueError, match=r"'0\.tar' may mean /data/a/0\.tar or /data/b/0\.tar"):
        counts(shards, {"0.tar": 1})
    file = save(tmp_path / "a" / "counts.json", {"0.tar": 1, "a/0.tar": 2, "../b/0.tar": 3})
    assert counts([tmp_path / each / "0.tar" for each in ("a", "a/a", "b")], file) == [1, 2, 3]


def test_only_the_path_of_a_url_counts():
    shards = [
        "https://host/x/a%20b.tar?Signature=1/2",
        "simplecache::s3://bucket/x/1.tar",
        "zip://in/2.tar::s3://bucket/all.zip",
        "file:///x/3.tar",
    ]
    assert counts(shards, {"a b.tar": 1, "1.tar": 2, "in/2.tar": 3, "/x/3.tar": 4}) == [1, 2, 3, 4]
    given = {"https://host/x/a%20b.tar?Signature=old": 1, "s3://bucket/x/1.tar": 2, shards[2]: 3, shards[3]: 4}
    assert counts(shards, given) == [1, 2, 3, 4]
    alike = ["https://host/get?shard=1", "https://host/get?shard=2"]
    assert counts(alike, [1, 2]) == [1, 2]
    with pytest.raises(ValueError, match="differ only in their queries"):
        counts(alike, {"get": 1})


FILES = {
    "mapping": json.dumps(BY_NAME),
    "list": json.dumps(COUNTS),
    "pairs": json.dumps(list(BY_NAME.items())[::-1]),
    "own": json.dumps(own(BY_NAME), indent=1),
    "records": FRAME[::-1].to_json(orient="records"),
    "wids": json.dumps({"wids_version": 1, "shardlist": [{"url": name, "nsamples": n} for name, n in BY_NAME.items()]}),
    "json lines": FRAME.assign(bytes=9).to_json(orient="records", lines=True),
    "pandas": FRAME[::-1].to_csv(),
    "series": FRAME.set_index("shard")["samples"].rename(None).rename_axis(None).to_csv(),
    "untitled index": FRAME.rename(columns={"samples": "x"}).to_csv(),
    "floats": FRAME.astype({"samples": float}).to_csv(sep="\t", index=False, header=False),
    "several numbers": FRAME.assign(size=10240, md5="ab").to_csv(index=False),
    "printed": FRAME.to_string(),
    "excel": '\ufeffsep=;\r\nShard;Zahl;\r\n;;\r\n"00000.tar";7;\r\n\r\n00001.tar;0;\r\n00002.tar;"1200";\r\nSum;1207',
    "r": '"name" "x"\n"1" "00000.tar" 7\n"2" "00001.tar" 0\n"3" "00002.tar" 1200\n',
    "wc": "    7 ./00000.tar\n    0 ./00001.tar\n 1200 ./00002.tar\n 1207 total\n",
    "yaml": "# counts, by hand\n00000.tar: 7\n00001.tar: 0\n00002.tar: 1200\n",
    "bars": "| shard | n |\n|---|---|\n| 00000.tar | 7 |\n| 00001.tar | 0 |\n| 00002.tar | 1200 |\n",
    "joined": "shard,n\n00000.tar,7\n00001.tar,0\nshard,n\n00000.tar,7.0\n00002.tar,1200\n",
    "numbers": "count\n7\n\n0\n1200",
    "savetxt": "".join(f"{count:.18e}\n" for count in COUNTS),
}


@pytest.mark.parametrize("name", FILES)
def test_files_as_people_save_them(tmp_path, name):
    for encoding in "utf-8", "utf-16":
        (file := tmp_path / "counts").write_bytes(FILES[name].encode(encoding).replace(b"\xff\xfe" * 2, b"\xff\xfe"))
        assert counts(SHARDS, file) == COUNTS


@pytest.mark.parametrize("text", ["a b, c.tar 3\n", '"a b, c.tar",3\n', "x/a b, c.tar\t3\n", '3 "a b, c.tar"'])
def test_a_name_may_hold_a_separator(tmp_path, text):
    (file := tmp_path / "counts.txt").write_text(text)
    assert counts(["/x/a b, c.tar"], file) == [3]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b'{"0.tar": 1, "0.tar": 2}', "two counts, 1 and 2"),
        (b"0.tar,1\n1.tar,2\n./0.tar,3", "two counts"),
        (b'{"0.tar": true}', "is True"),
        (b'{"0.tar": 1', "no valid JSON"),
        (b"0.tar,-1", "is '-1'"),
        (b"0.tar;10.000", "is '10.000'"),
        (b'0.tar,"10,000"', "is '10,000'"),
        (b"0.tar,10,000", "any of the columns"),
        (b"1.tar,5\n" * 200 + b"0.tar,10,000", "line 201 has more cells"),
        (b"shard,count,successes\n0.tar,9,8", "any of the columns 'count', 'successes'"),
        (b"1.tar,5\n0.tar,", "is ''"),
        (b'1.tar,5\n"0.tar,3', "line 2 has a quote"),
        (b"0.tar\n", "no line with a shard's name and its count"),
        (b"", "no line with"),
        (b"count\n", "no line with"),
        (b"1\n2\n", "lists 2 numbers for 1 shards"),
        (b"PK\3\4\0\0", "no UTF-8 text"),
        (json.dumps(own({"0.tar": 1}) | {"version": 2}).encode(), "version 2"),
    ],
    ids=lambda value: str(value)[-30:],
)
def test_a_file_that_leaves_a_doubt_is_refused(tmp_path, data, message):
    (file := tmp_path / "counts").write_bytes(data)
    with pytest.raises(ValueError, match=re.escape(message)) as caught:
        counts(["/d/0.tar"], file)
    assert str(file) in str(caught.value)


def test_a_hundred_thousand_shards_by_name(tmp_path):
    names = [f"part{number % 7}/{number // 7:06}.tar" for number in range(100_000)]
    (file := tmp_path / "counts.csv").write_text("".join(f"{name},{n}\n" for n, name in enumerate(names)))
    assert counts([f"s3://bucket/{name}" for name in names[::-1]], file) == list(range(100_000))[::-1]


def test_each_folder_has_its_own_source(tmp_path):
    save(tmp_path / "clip" / "sizes.json", {"0.tar": 1, "1.tar": "2"})
    splits = {
        "train": {"name": "train", "filenames": ["0.tar"], "shard_lengths": [3], "num_samples": 3},
        "validation": {"name": "validation", "filenames": ["1.tar"], "shard_lengths": [4], "num_samples": 4},
    }
    save(tmp_path / "timm" / "_info.json", {"name": "set", "splits": splits})
    save(tmp_path / "mixed" / "sizes.json", {"width": 224, "splits": [1]})
    save(tmp_path / "mixed" / "gpuloader-counts.json", own({"0.tar": 5}))
    for number in range(2):
        save(tmp_path / "mixed" / f"{number}_stats.json", {"count": 10, "successes": 6, "failed_to_download": 4})
    shards = [tmp_path / folder / f"{number}.tar" for number in range(2) for folder in ("clip", "timm", "mixed")]
    assert counts(shards, notes=(notes := Notes())) == [1, 3, 5, 2, 4, 6]
    assert not notes.warnings


def test_tfds_names_its_shards_by_a_template(tmp_path):
    splits = [
        {"name": "train", "numBytes": "9", "shardLengths": ["3", "4"]},
        {"name": "test", "shardLengths": ["5"], "filepathTemplate": "{SPLIT}_{SHARD_INDEX}.{FILEFORMAT}"},
    ]
    file = save(tmp_path / "dataset_info.json", {"name": "imagenette", "splits": splits})
    shards = [tmp_path / "imagenette-train.tfrecord-00001-of-00002", tmp_path / "test_00000.tfrecord"]
    assert counts(shards, kind=RECORDS) == counts(shards, file, RECORDS) == [4, 5]
    assert advised([tmp_path / "imagenette-train.tfrecord-00001-of-00003"], RECORDS)[-2:] == ["--image", "image"]


def test_parquet_is_counted_by_its_footers(tmp_path):
    tables = [tmp_path / f"{number}.parquet" for number in range(3)]
    for table, rows in zip(tables, (13, 2, 1), strict=True):
        write(table, "parquet", range(rows))
    save(tmp_path / "0_stats.json", {"successes": 11})  # its tables keep the rows that failed
    assert counts(tables, kind=TABLES) == [13, 2, 1]
    tables[1].write_bytes(tables[1].read_bytes()[:-9])
    assert counts(tables, kind=TABLES, notes=(notes := Notes())) == [13, 1, 1]
    assert f"{tables[1]}: the file is cut short" in notes.warnings[0]
    tables[2].unlink()
    with pytest.raises(FileNotFoundError, match=r"2\.parquet"):
        counts(tables, kind=TABLES)


def test_counts_in_an_archive(tmp_path):
    with zipfile.ZipFile(tmp_path / "all.zip", "w") as archive:
        archive.writestr("x/sizes.json", '{"0.tar": 3}')
        archive.writestr("1_stats.json", '{"successes": 4}')
    assert counts([f"zip://{name}::{tmp_path}/all.zip" for name in ("x/0.tar", "1.tar")]) == [3, 4]


def test_an_index_that_contradicts_the_data_set_is_pointed_out(tmp_path):
    save(tmp_path / "sizes.json", {"0.tar": 9})
    file = save(tmp_path / "gpuloader-counts.json", own({"0.tar": 8}))
    assert counts([tmp_path / "0.tar"], notes=(notes := Notes())) == [9]
    assert f"gives 8; pass counts='{file}'" in notes.warnings[0]


@pytest.mark.parametrize("name", ["sizes.json", "0_stats.json"])
def test_a_damaged_file_is_not_passed_over(tmp_path, name):
    (tmp_path / name).write_text('{"0.tar": ')
    with pytest.raises(ValueError, match=f"{name}: it is no valid JSON.*counts="):
        counts([tmp_path / "0.tar"])


def test_many_small_files_give_one_hint(tmp_path):
    for number in range(1001):
        save(tmp_path / f"{number:05}_stats.json", {"successes": number})
    shards = [tmp_path / f"{number:05}.tar" for number in range(1001)]
    notes = Notes()
    assert (counts(shards[:1000], notes=notes), notes.warnings) == (list(range(1000)), [])
    assert counts(shards, notes=notes) == list(range(1001))
    (hint,) = notes.warnings
    assert f"`gpuloader index '{tmp_path}/{{00000..01000}}.tar'`" in hint


def test_one_file_spares_the_request_for_each_shard(web):
    files = {"/x/gpuloader-counts.json": own(BY_NAME), "/x/00000_stats.json": {"successes": 1}}
    web.answer = lambda path: files.get(path, 404)
    assert counts([f"{web.url}/x/{name}" for name in NAMES]) == COUNTS
    assert sorted(web.asked) == ["/x/_info.json", "/x/gpuloader-counts.json", "/x/sizes.json"]
    assert counts(SHARDS, f"{web.url}/x/gpuloader-counts.json") == COUNTS


def test_the_requests_for_each_shard_run_together(web):
    together = threading.Barrier(8, timeout=20)

    def answer(path):
        if not (found := re.fullmatch(r"/a%20(\d)_stats\.json", path)):
            return 404
        if found[1] != "0":
            together.wait()
        return {"successes": int(found[1])}

    web.answer = answer
    assert counts([f"{web.url}/a%20{number}.tar" for number in range(9)]) == list(range(9))
    assert len(web.asked) == 3 + 9


@pytest.mark.parametrize("failing", ["/sizes.json", "/1_stats.json"])
def test_a_failing_store_is_no_missing_file(web, failing):
    web.answer = lambda path: 503 if path == failing else {"successes": 1} if "stats" in path else 404
    with pytest.raises(OSError, match=f"{failing} could not be read in"):
        counts([f"{web.url}/{number}.tar" for number in range(2)])


def test_signed_urls(web):
    web.answer = lambda path: {"0.tar": 1, "1.tar": 2} if path == "/sizes.json?token=all" else 403
    assert counts([f"{web.url}/{number}.tar?token=all" for number in range(2)]) == [1, 2]
    web.asked.clear()
    shards = [f"{web.url}/{number}.tar?token={number}x" for number in range(2)]
    assert advised(shards) == ["gpuloader", "index", *shards, "--output", "gpuloader-counts.json"]
    assert len(web.asked) == 4


@pytest.mark.parametrize(
    "names",
    [
        ["0.tar"],
        [f"v2-{number}-of-120.tar" for number in range(120)],
        [f"{folder}/{number:03}.tar" for folder in "ab" for number in (8, 9, 10, 11, 40)],
        [f"{number**2}.tar" for number in range(30)],
    ],
)
def test_without_counts_the_error_has_the_command_for_these_shards(tmp_path, names):
    shards = [tmp_path / "it's $here" / name for name in names]
    for shard in shards:
        shard.parent.mkdir(parents=True, exist_ok=True)
        shard.touch()
    command = advised(shards)
    assert command[:2] == ["gpuloader", "index"]
    assert len(command) < 8
    assert sorted(name_shards("index", command[2:], Tar.file_names, Notes())) == sorted(map(str, shards))
