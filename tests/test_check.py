"""`gpuloader check`."""

import re
import shutil

import pandas
import pytest
from PIL import Image
from typer.testing import CliRunner

from gpuloader.cli import app
from support import jpegs
from support.data_sets import touch
from support.shards import KINDS, image, write_tar, write_tfrecord

pytestmark = pytest.mark.usefixtures("cache")


def check(*arguments):
    return CliRunner().invoke(app, ["check", *map(str, arguments)])


def test_a_folder_s_report(tmp_path):
    good = jpegs.encode(jpegs.picture(160, 120), quality=95)
    files = {"cat/1.jpg": good, "cat/2.jpg": jpegs.encode(jpegs.picture(20, 30), progressive=True), "dog/[a].jpg": b""}
    files |= {"dog/late.jpg": good[:-300] + b"\xff\xd9", "old.tar": b""}
    for name, data in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(data)
    Image.new("RGB", (9, 8)).save(tmp_path / "dog/png.jpg", "PNG")
    result = check(tmp_path)
    assert result.exit_code == 1
    assert "5/5" in result.stderr
    for part in (
        "dog/[a].jpg: the file is empty\n",
        "dog/late.jpg: ",
        "5 images, 2 bad\n",
        "formats: baseline JPEG 1, progressive JPEG 1, PNG 1\n",
        "decodes on the GPU: 33.3%",
        "height: 8 to 160, median 20\n",
        "width: 9 to 120, median 30\n",
        "classes: 2, with labels from 0 to 1: cat 2, dog 1\n",
    ):
        assert part in result.stdout


@pytest.mark.parametrize("kind", KINDS)
def test_the_kind_of_shard_is_found(shards, kind):
    for paths in [shards / kind], [shards / kind / "*"], sorted((shards / kind).iterdir()):
        result = check(*paths)
        assert (result.exit_code, "48 images, 0 bad" in result.stdout, "classes: 5" in result.stdout) == (0, True, True)


def test_usual_fields_lists_and_single_images_are_found(tmp_path, small_files):
    write_tfrecord(tmp_path / "tfds", [{"image": [image(0)], "label": [3], "other": [4]}])
    assert "labels from 3 to 3" in check(tmp_path / "tfds").stdout
    assert "labels from 4 to 4" in check(tmp_path / "tfds", "--label", "other").stdout
    assert "pass --image or --label from image, label, other" in check(tmp_path / "tfds", "--label", "x").stderr
    write_tar(tmp_path / "unlabelled.tar", [{"__key__": "a", "jpg": image(0)}])
    assert "classes: none" in check(tmp_path / "unlabelled.tar").stdout
    (tmp_path / "list.CSV").write_text("0001.jpg;cat\n")
    assert ": cat 1" in check(tmp_path / "list.CSV", "--root", small_files[0].parent).stdout
    assert "1 images, 0 bad" in check(small_files[0]).stdout


def test_a_cut_shard_and_wrong_paths_fail(shards, tmp_path):
    (tmp_path / "a.tar").write_bytes((shards / "tar/train-000.tar").read_bytes()[:40_000])
    result = check(tmp_path)
    assert (result.exit_code, "a.tar, record 1 (part/0001): the tar is cut short" in result.stdout) == (1, True)
    shutil.copy(shards / "parquet/train-000.parquet", tmp_path)
    for path, message in (tmp_path, "parquet and webdataset"), (tmp_path / "absent", "does not exist"):
        result = check(path)
        assert (result.exit_code, message in result.stderr) == (1, True)


def test_what_is_understood_comes_first(tmp_path):
    touch(tmp_path, "train/a.jpg", "train/b.jpg")
    (tmp_path / "list.csv").write_text("Leaves of 2024\nid,tags\na,ash elm\nb,elm\nc,oak\n")
    result = check(tmp_path / "list.csv", "--image", "train/{id}.jpg", "--multi-label", " ", "--set", "separator=,")
    assert result.stdout.replace(str(tmp_path), ".").splitlines()[:12] == [
        "image_list('./list.csv'): 3 samples",
        "columns: 'id', 'tags', separated by commas; a header on line 2",
        "images: the paths 'train/{id}.jpg', counted from .",
        "labels: the column 'tags'; several classes a row, as a float32 vector of 3",
        "classes: 3, with labels from 0 to 2: elm 2, ash 1, oak 1",
        *("  0 = ash: 1", "  1 = elm: 2", "  2 = oak: 1"),
        "left out: 1",
        "  line 1, 'Leaves of 2024': a title above the list",
        "warning: the column 'tags' is taken for the label, as the only one left; pass label='tags' or label=None",
        "bad: ./train/c.jpg: No such file or directory",
    ]


@pytest.mark.parametrize("kind", ["zip", "tar", "gztar"])
def test_an_archive_of_class_folders_is_found(tmp_path, kind):
    archive = shutil.make_archive(tmp_path / "trees", kind, touch(tmp_path / "trees", "ash/a.jpg", "elm/a.jpg"))
    assert "ash 1, elm 1" in check(archive).stdout


def test_a_table_in_a_config_and_a_downloader_s_folder(tmp_path):
    write_tar(tmp_path / "0.tar", [{"__key__": "a", "jpg": image(0)}])
    pandas.DataFrame({"image": [image(0), image(1)], "age": [0.5, 2.5]}).to_parquet(tmp_path / "0.parquet")
    assert "1 images, 0 bad" in check(tmp_path).stdout
    (tmp_path / "a.toml").write_text('[source]\nname = "image_table"\ntable = "0.parquet"\nlabel = "age"')
    assert "the labels run from 0.5 to 2.5" in check(tmp_path / "a.toml").stdout


def test_names_cannot_steer_the_terminal(tmp_path):
    odd = "\x1b[2J\x9b\u202e\nbad: forged"
    touch(tmp_path / "set", f"{odd}/good.jpg", f"other/{odd}.xyz")
    (tmp_path / "set" / odd / f"{odd}.jpg").write_bytes(b"")
    write_tar(tmp_path / "a.tar", [{"__key__": odd, "jpg": b"no image", "cls": 1}])
    run = ["run", "imagenet_eval", "--data", str(tmp_path / "set"), "--device", "cpu"]
    for result in check(tmp_path / "set"), check(tmp_path / "a.tar"), CliRunner().invoke(app, run):
        assert r"\x1b[2J\x9b\u202e\nbad: forged" in result.output
        assert not re.search("[\x1b\x9b\u202e]|\nbad: forged", result.output)
