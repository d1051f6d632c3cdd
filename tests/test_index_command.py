"""`gpuloader index`."""

import json
import os
import re
import shlex
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest
from typer.testing import CliRunner

import gpuloader as gl
from gpuloader.cli import app
from gpuloader.sources.notes import Notes
from gpuloader.sources.shards.parquet import Parquet
from gpuloader.sources.shards.tar import ANY_IMAGE, Tar
from gpuloader.sources.streams import counting
from gpuloader.sources.streams.counts import shard_counts
from support.processes import python
from support.s3 import serving
from support.shards import image, source, tar_bytes, write, write_tfrecord

pytestmark = pytest.mark.usefixtures("cache")

TAR, OWN = Tar(ANY_IMAGE, None, ()), "gpuloader-counts.json"
ROWS = [3, 1, 7, 2, 5, 4]
KILLED = """
import os, signal, sys, threading
from gpuloader.cli import app
from gpuloader.sources.streams import counting, counts_file

scan, add, saved = counting.scan_whole, counts_file.CountsFile.add, []

def slow_scan(kind, shard, file):
    return scan(kind, shard, file) if shard.location.endswith(("0.tar", "1.tar")) else threading.Event().wait()

def add_and_die(self, entries):
    add(self, entries)
    saved.extend(entries)
    if len(saved) == 2:
        os.kill(os.getpid(), signal.SIGKILL)

counting.scan_whole, counts_file.CountsFile.add = slow_scan, add_and_die
app(sys.argv[1:])
"""


def index(*arguments, status=0, **environment):
    result = CliRunner().invoke(app, ["index", *map(str, arguments)], env=environment, catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.output


def fill(folder, kind="tar", rows=ROWS):
    folder.mkdir(parents=True, exist_ok=True)
    shards = [folder / f"{number}.{kind}" for number in range(len(rows))]
    for shard, count in zip(shards, rows, strict=True):
        write(shard, kind, range(count))
    return shards


def counts(shards, given=None, kind=TAR):
    return shard_counts(kind, list(map(str, shards)), given, Notes()).tolist()


def saved(folder):
    return json.loads((folder / OWN).read_text())["counts"]


@pytest.fixture
def data(tmp_path):
    return tmp_path / "data"


@pytest.fixture
def scanned(monkeypatch):
    names, scan = [], counting.scan_whole

    def noting(kind, shard, file):
        names.append(shard.location.rpartition("/")[2])
        return scan(kind, shard, file)

    monkeypatch.setattr(counting, "scan_whole", noting)
    return names


@pytest.mark.parametrize("kind", ["tar", "tgz", "tfrecord", "parquet"])
def test_the_counts_are_those_that_the_source_finds_also_in_damaged_shards(data, kind):
    shards = fill(data, kind, [3, 7, 8, 1])
    shards[2].write_bytes(shards[2].read_bytes()[:70_000])
    shards[3].write_bytes(b"<html>Not found</html>")
    output = index(data)
    found = list(saved(data).values())
    assert found[:2] == [3, 7]
    assert [source(kind, [shards[0], shard]).cardinality - 3 for shard in shards[1:]] == found[1:]
    assert f"{sum(found)} samples in 4 shards" in output
    for report in output, index(data):
        assert [shard for shard in shards if str(shard) in report] == shards[2:]
    assert sorted(data.iterdir()) == [*shards, data / OWN]
    assert (data / OWN).stat().st_mode == shards[0].stat().st_mode


def test_the_advised_command_settles_the_error(tmp_path):
    (folder := tmp_path / "it's here").mkdir()
    members = {f"leaf.{key}.{name}": b"1" for key in ("0", "0.1") for name in ("pic", "cls")}
    for shard in (shards := [folder / f"part{number}" for number in range(2)]):
        shard.write_bytes(tar_bytes(members))
    with pytest.raises(ValueError, match="gpuloader index") as caught:
        counts(shards, kind=(kind := Tar("pic", "cls", ())))
    index(*shlex.split(re.search("`gpuloader index (.*)`", str(caught.value))[1]))
    assert counts(shards, kind=kind) == [gl.webdataset(shard, "pic").cardinality for shard in shards] == [2, 2]


def test_other_shards_stay_and_only_changed_ones_are_read_again(data, scanned):
    shards = fill(data)
    index(data / "{0..2}.tar")
    assert "14 samples in 3 shards, of which 1 had been counted before" in index(data / "[24].tar", shards[3])
    write(shards[1], "tar", range(9))
    index(data)
    assert counts(shards) == [3, 9, *ROWS[2:]]
    assert sorted(scanned) == [f"{number}.tar" for number in (0, 1, 1, 2, 3, 4, 5)]


def test_several_folders(data, tmp_path):
    shards = fill(data / "a", rows=[1, 2]) + fill(data / "b", rows=[3, 4])
    fill(data / "a", "parquet", [5, 5])  # as img2dataset leaves them
    index(data / "a", data / "b", "--output", file := data / "all.json")
    index(data / "a", data / "b", "--output", f"{tmp_path}/new/")
    assert counts(shards, file) == counts(shards, tmp_path / "new" / OWN) == [1, 2, 3, 4]
    assert "in each of 2 folders" in index(data / "*" / "*.tar")
    moved = data.rename(tmp_path / "moved")
    shards = [moved / shard.relative_to(data) for shard in shards]
    assert counts(shards) == counts(shards, moved / "all.json") == [1, 2, 3, 4]


def test_the_image_feature_is_found_or_asked_for(data):
    data.mkdir()
    for name in "image", "photo":
        write_tfrecord(data / f"{name}.tfrecord", [{name: [image(0)]}] * 2)
    assert index(data / "image.tfrecord").startswith("2 samples in 1 shard\n")
    assert "pass --image with one of photo" in index(data / "photo.tfrecord", status=1)
    assert index(data / "photo.tfrecord", "--image", "photo").startswith("2 samples")


def test_mistakes_are_refused_before_the_work(data, scanned):
    shards = fill(data)
    (sizes := data / "sizes.json").write_text('{"0.tar": 1}')
    write(data / "other.parquet", "parquet", range(1))
    for arguments, message in [
        ([*shards, "-o", shards[0] / "counts.json"], "cannot be written"),
        ([*shards, "-o", sizes], "gpuloader index did not write it"),
        ([*shards, "-o", shards[0]], "is left as it is"),
        ([*shards, "--label", "class"], "pass --label with one of"),
        ([*shards, "--format", "zip"], "pass one of 'webdataset'"),
        ([shards[0], data / "9.tar", shards[1]], "9.tar does not exist"),
        ([data / "*"], "does not tell its format"),
        ([data], "different formats"),
    ]:
        assert message in index(*arguments, status=1)
    assert "RANK is '2'" in index(*shards, status=1, RANK="2", WORLD_SIZE="2")
    assert (scanned, sizes.read_text(), (data / OWN).exists()) == ([], '{"0.tar": 1}', False)


def test_it_goes_on_after_a_kill(data, scanned):
    shards = fill(data)
    assert python("-c", KILLED, "index", data, check=False).returncode == -signal.SIGKILL
    assert not (data / OWN).exists()
    index(data)
    assert (counts(shards), sorted(scanned)) == (ROWS, [shard.name for shard in shards[2:]])
    assert sorted(os.listdir(data)) == [*(shard.name for shard in shards), OWN]


def test_rank_0_waits_for_the_others(data, scanned):
    shards = fill(data)
    with ThreadPoolExecutor() as pool:
        other = pool.submit(python, "-m", "gpuloader", "index", data, RANK="1", WORLD_SIZE="2")
        assert "22 samples in 6 shards" in index(data, RANK="0", WORLD_SIZE="2")
        assert "Rank 1 read 3 shards" in other.result().stdout
    assert (counts(shards), sorted(scanned)) == (ROWS, ["0.tar", "2.tar", "4.tar"])


def test_rank_0_counts_for_a_rank_that_never_comes(data, scanned, monkeypatch):
    shards = fill(data)
    monkeypatch.setattr(counting, "PATIENCE", 0)
    index(data, RANK="2", WORLD_SIZE="3")
    assert "this one counts 2 shards of rank 1" in index(data, RANK="0", WORLD_SIZE="3")
    assert "Rank 1 read 0 shards" in index(data, RANK="1", WORLD_SIZE="3")
    assert (counts(shards), sorted(scanned)) == (ROWS, [shard.name for shard in shards])


def test_stores(data, scanned, tmp_path):
    shards, tables = fill(data), fill(data, "parquet", [40])
    with serving() as s3:
        for shard in *shards, *tables:
            s3.upload(f"set/{shard.name}", shard.read_bytes())
        s3.drops = lambda path: path.endswith("4.tar")
        index("s3://data/set", RANK="1", WORLD_SIZE="2")
        assert "4.tar could not be read" in index("s3://data/set", status=1)
        s3.reset()
        index("s3://data/set/{0..5}.tar")
        assert counts([f"s3://data/set/{shard.name}" for shard in shards]) == ROWS
        assert {"1.tar": 1, "4.tar": 1}.items() <= {name: scanned.count(name) for name in scanned}.items()
        assert s3.client.list_objects(Bucket="data")["Contents"][-1]["Key"] == f"set/{OWN}"
        assert len(s3.client.list_objects(Bucket="data")["Contents"]) == 8

        s3.reset()
        assert counts(["simplecache::s3://data/set/0.parquet"], kind=Parquet("image", None, ())) == [40]
        assert s3.sent < tables[0].stat().st_size / 4

        urls = [f"{s3.url}/data/set/{shard.name}?v=1" for shard in shards[:2]]
        assert "pass --output" in index(*urls, status=1)
        index(*urls, "--output", tmp_path / "web.json")
        assert counts([url.replace("v=1", "v=2") for url in urls], tmp_path / "web.json") == ROWS[:2]
