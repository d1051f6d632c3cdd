"""Folders as people keep them."""

import json
import shutil

import pytest
from datasets.data_files import DataFilesDict
from datasets.packaged_modules.imagefolder.imagefolder import ImageFolder
from typer.testing import CliRunner

import gpuloader as gl
from gpuloader.cli import app
from support.data_sets import field, files, named, notes, touch

pytestmark = pytest.mark.usefixtures("cache")
TREES = ["ash/a.jpg", "elm/a.jpg", "elm/old/b.png"]


def test_every_image_with_its_path(tmp_path, caplog):
    names = ["top.jpg", *TREES]
    pipeline = gl.image_folder(touch(tmp_path, *names, "README"), label=None, fields=["path"])
    assert (files(pipeline), pipeline.classes, caplog.text) == (names, None, "")
    assert field(pipeline, "path") == pipeline.paths.tolist() == [str(tmp_path / name) for name in names]


@pytest.mark.parametrize("kind", ["zip", "tar", "gztar"])
@pytest.mark.parametrize("wrapped", [False, True])
def test_an_archive_is_its_folder(tmp_path, kind, wrapped, caplog):
    root = touch(tmp_path / "trees", *TREES, "__MACOSX/ash/._a.jpg", "LICENSE")
    archive = shutil.make_archive(tmp_path / "packed", kind, *((tmp_path, "trees") if wrapped else (root,)))
    pipeline, unpacked = gl.image_folder(archive), gl.image_folder(root)
    assert (files(pipeline), named(pipeline), caplog.text) == (TREES, ["ash", "elm", "elm"], "")
    assert gl.Loader(pipeline).state_dict() == gl.Loader(unpacked).state_dict()
    inside = f"{archive}{'/trees' * wrapped}/elm"
    assert field(gl.image_folder(inside, None, "path"), "path") == [f"{inside}/a.jpg", f"{inside}/old/b.png"]


@pytest.mark.parametrize("name", ["metadata.csv", "metadata.jsonl"])
def test_metadata_is_read_as_hugging_face_reads_it(tmp_path, name):
    rows = [{"file_name": f"part{row % 2}/{row}.jpg", "label": row % 3, "text": f"t{row}"} for row in (3, 0, 2, 1)]
    root = touch(tmp_path / "set", *(row["file_name"] for row in rows))
    lines = (
        map(json.dumps, rows)
        if "json" in name
        else ["file_name,label,text", *("{},{},{}".format(*row.values()) for row in rows)]
    )
    (root / name).write_text("\n".join(lines))
    builder = ImageFolder(
        cache_dir=str(tmp_path / "hf"), data_files=DataFilesDict.from_patterns({"train": [f"{root}/**"]})
    )
    builder.download_and_prepare()
    theirs = builder.as_dataset("train")
    for pipeline in gl.image_folder(root, fields="text"), gl.image_table(theirs, fields="text"):
        assert files(pipeline) == [row["file_name"] for row in rows]
        assert (field(pipeline), field(pipeline, "text")) == (list(theirs["label"]), list(theirs["text"]))
    assert field(gl.image_folder(shutil.make_archive(tmp_path / "set", "zip", root))) == list(theirs["label"])
    assert gl.image_folder(root, "folder").classes == ("part0", "part1")


def test_metadata_that_agrees_with_the_folders_changes_nothing(tmp_path, caplog):
    (touch(tmp_path, *TREES) / "metadata.csv").write_text("file_name,label\nelm/a.jpg,1\nash/a.jpg,0")
    assert (files(gl.image_folder(tmp_path)), caplog.text) == (TREES, "")
    assert field(gl.image_folder(tmp_path, "label")) == [1, 0]
    assert "1 images, such as 'elm/old/b.png', have no row" in caplog.text


@pytest.mark.parametrize(
    ("names", "told", "settled"),
    [
        (["1/a.jpg", "10/a.jpg", "2/a.jpg"], "'10' gets the label 1", {"classes": [1, 2, 10]}),
        ([*TREES, "elm/b.HEIC"], "pass extensions=['.heic']", {"extensions": "HEIC"}),
        ([*TREES, "elm/plain"], "pass extensions=['']", {"extensions": ""}),
        ([*TREES, "loose.jpg"], "1 images, such as 'loose.jpg'", {"label": None}),
        (["images/a.jpg"], "only one class", {"label": None}),
        (["seg_train/ash/a.jpg", "Val2017/ash/a.jpg"], "look like splits", {"label": "folder"}),
        ([*TREES, "boxes/a.xml"], "'boxes' holds files but no image", {"classes": ["ash", "elm"]}),
        ([*TREES, "all/ash/a.jpg", "all/elm/a.jpg"], "may be a copy", {"label": "folder"}),
        ([*TREES, "Ash/a.jpg"], "'Ash' and 'ash'", {"classes": ["ash", "elm", "Ash"]}),
        ([*TREES, "elm/metadata.csv"], "elm/metadata.csv is not read", {"label": "folder"}),
    ],
)
def test_a_doubt_is_mentioned_until_it_is_settled(tmp_path, caplog, names, told, settled):
    gl.image_folder(touch(tmp_path, *names), **settled)
    assert caplog.text == ""
    gl.image_folder(tmp_path)
    assert told in caplog.text


@pytest.mark.parametrize(
    ("text", "told"),
    [
        ("file_name,label\nash/a.jpg,elm\nelm/a.jpg,ash", "give different labels"),
        ("file_name,category\nash/a.jpg,in\nelm/a.jpg,out\nelm/old/b.png,in", "give different labels"),
        ("file_name,label\na.jpg,ash\nb.png,elm", "name no image here"),
    ],
)
def test_class_folders_hold_against_other_metadata(tmp_path, caplog, text, told):
    (touch(tmp_path, *TREES) / "metadata.csv").write_text(text)
    assert named(gl.image_folder(tmp_path)) == ["ash", "elm", "elm"]
    assert told in caplog.text and "label='folder'" in caplog.text


def test_a_split_that_lacks_a_class(tmp_path, caplog):
    touch(tmp_path, "train/fern/a.jpg", "train/moss/a.jpg", "train/reed/a.jpg", "val/fern/a.jpg", "val/reed/a.jpg")
    assert (field(gl.image_folder(tmp_path / "val", classes=["fern", "moss", "reed"])), caplog.text) == ([0, 2], "")
    gl.image_folder(tmp_path / "val")
    assert caplog.text.count("only one of them has 'moss'") == 1
    with pytest.raises(ValueError, match="the folder 'moss' has the class 'moss', which is not among"):
        gl.image_folder(tmp_path / "train", classes=["fern", "reed"])


def test_every_file_is_accounted_for(tmp_path):
    pipeline = gl.image_folder(
        touch(tmp_path, *TREES, "ash/@eaDir/a.jpg/s.jpg", "#recycle/a.jpg", "ash/a.txt", "ash/._a.jpg")
    )
    assert (files(pipeline), pipeline.classes) == (TREES, ("ash", "elm"))
    assert notes(pipeline).left_out == {
        "a hidden or system folder": ["#recycle/", "ash/@eaDir/"],
        "not an image": ["ash/._a.jpg", "ash/a.txt"],
    }


def test_chained_urls_into_a_zip_that_is_then_replaced(tmp_path):
    (touch(tmp_path / "set", *TREES) / "list.csv").write_text("ash/a.jpg,3\nelm/a.jpg,4")
    archive = shutil.make_archive(tmp_path / "set", "zip", tmp_path / "set")
    folder, listed = gl.image_folder(f"zip://::{archive}"), gl.image_list(f"zip://list.csv::{archive}")
    assert (files(folder), files(listed)) == (TREES, TREES[:2])
    assert "2 images, 0 bad" in CliRunner().invoke(app, ["check", f"zip://list.csv::{archive}"]).stdout
    shutil.make_archive(tmp_path / "set", "zip", touch(tmp_path / "other", *TREES))
    for pipeline in folder, listed:
        with pytest.raises(OSError, match=r"set\.zip has changed"):
            files(pipeline)
