"""`gpuloader check`."""

import shutil

import pytest
from PIL import Image
from typer.testing import CliRunner

from gpuloader.cli import app
from support import jpegs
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
