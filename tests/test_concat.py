"""Several data sets as one."""

import dataclasses
import pickle
import shutil

import numpy as np
import pytest
import torch

import gpuloader as gl
from gpuloader.pipeline.inputs import start
from gpuloader.sources.fields import MultiHot, Packed
from gpuloader.sources.joined import JoinedFiles
from support import shards as records
from support.running import load, values


def table(labels, classes=None, **fields):
    """Of files that are never read."""
    files = gl.image_files([f"/{classes}/{row}.jpg" for row in range(labels.shape[0])])._definition.source
    return start(dataclasses.replace(files, labels=labels, classes=classes, fields=fields))


def named(*classes):
    return table(np.arange(len(classes)), classes)


def tars(folder, rows, kind="tar"):
    for first in rows[::4]:
        records.write(folder / f"{first:03}.{kind}", kind, range(first, first + 4))
    return gl.webdataset([folder / f"{first:03}.{kind}" for first in rows[::4]])


def crops(pipeline, device="cpu"):
    cropped = pipeline.map(gl.center_crop(16)) if pipeline.paths is None else records.cropped(pipeline)
    batches = load(cropped.batch(5), device, host_decoded=None, trace=True)
    return {key: np.concatenate([batch[key] for batch in batches]) for key in ("image", "label", "index")}


@pytest.fixture
def inputs(tmp_path, small_files, cache):
    (tmp_path / "other").mkdir()
    copies = [shutil.copy(path, tmp_path / "other") for path in small_files[:3]]
    return {
        "files": gl.image_files(small_files, range(11)).split([6, 5])[0],
        "copies": gl.image_files(copies, [20, 21, 22]).subset([2, 0, 2, 1]),
        "tar": tars(tmp_path, range(8)).subset([7, 0, 3]),
        "tar2": tars(tmp_path, range(8, 16)),
        "tgz": tars(tmp_path, range(8), "tgz"),
    }


@pytest.mark.parametrize(("names", "fast"), [("files copies", True), ("tar tar2", True), ("tar files tgz", False)])
def test_files_and_shards_are_shuffled_as_a_whole(inputs, names, fast, device, monkeypatch):
    parts = [inputs[name] for name in names.split()]
    alone, joined = list(map(crops, parts)), gl.concat(gl.concat(parts[0]), *parts[1:])
    assert joined.paths.tolist() == [path for part in parts for path in part.paths]
    if fast:
        monkeypatch.setattr(JoinedFiles, "fetch", None)
    found = crops(pickle.loads(pickle.dumps(joined)).shuffle(), device)
    assert sorted(found["index"]) == list(range(joined.cardinality)) != found["index"].tolist()
    assert joined.labels[found["index"]].tolist() == found["label"].tolist()
    for key in "image", "label":
        assert np.array_equal(found[key], np.concatenate([each[key] for each in alone])[found["index"]])


@pytest.mark.parametrize("other", ["copies", "tgz"])
def test_a_bad_sample_is_named(inputs, other, small_files):
    joined = gl.concat(inputs[other].take(2), gl.image_files([small_files[0], "/no/such.jpg"], [0, 0]))
    with pytest.raises(gl.SampleError, match=r"^/no/such.jpg: No such file") as caught:
        crops(joined)
    assert caught.value.index == 3


def test_archives_are_read_in_place_and_a_replaced_shard_is_noticed(photo_folder, tmp_path, cache, monkeypatch):
    archive = gl.image_folder(shutil.make_archive(tmp_path / "photos", "tar", photo_folder))
    expected = crops(gl.image_folder(photo_folder))["image"]
    shards = gl.concat(tars(tmp_path, range(4)), tars(tmp_path, range(4, 8)))
    monkeypatch.setattr(JoinedFiles, "fetch", None)
    assert np.array_equal(crops(gl.concat(archive.take(7), archive.skip(7)))["image"], expected)
    records.write(tmp_path / "004.tar", "tar", [7, 6, 5, 4])
    with pytest.raises(Exception, match=r"004\.tar.*changed"):
        crops(shards)


def test_folders_join_as_if_they_were_one(photo_folder, tmp_path):
    whole, folders = gl.image_folder(photo_folder), sorted(photo_folder.iterdir())
    for half, chosen in ("a", folders[1::2]), ("b", folders[::2]):
        for folder in chosen:
            shutil.copytree(folder, tmp_path / half / folder.name)
    joined = gl.concat(gl.image_folder(tmp_path / "a"), gl.image_folder(tmp_path / "b"))
    assert joined.classes == whole.classes
    assert [joined.classes[label] for label in joined.labels] == [path.split("/")[-2] for path in joined.paths]


@pytest.mark.parametrize(
    ("first", "second", "classes", "labels"),
    [
        ("zaa", "zaa", "zaa", [0, 1, 2, 0, 1, 2]),
        ("za", "az", "za", [0, 1, 1, 0]),
        ("a", "zma", "zma", [2, 0, 1, 2]),
        ("zm", "ma", "amz", [2, 1, 1, 0]),
        (["é"], ["e\u0301"], ["é"], [0, 0]),
    ],
)
def test_classes_are_joined_by_name(first, second, classes, labels):
    joined = gl.concat(named(*first), named(*second))
    assert (joined.classes, joined.labels.tolist()) == (tuple(classes), labels)


def test_no_class_stays_no_class_and_like_names_are_logged(caplog):
    assert gl.concat(table(np.array([-1, 0]), ("cat",)), named("Cat")).labels.tolist() == [-1, 1, 0]
    assert "as two classes" in caplog.text


def test_vectors_are_joined_by_name():
    several = table(MultiHot(np.array([0, 1, 1]), np.array([0, 2, 2, 3]), 2), ("b", "c"))
    joined = gl.concat(several.subset([2, 1, 0]), table(MultiHot(np.array([0]), np.array([0, 1]), 1), ("a",)))
    assert joined.labels.tolist() == [[0, 0, 1], [0, 0, 0], [0, 1, 1], [1, 0, 0]]
    columns = gl.concat(table(np.float32([[1, 2, 3]]), tuple("abc")), table(np.float32([[5, 6, 4]]), tuple("bca")))
    assert columns.labels.tolist() == [[1, 2, 3], [4, 5, 6]]


def test_fields_follow_their_rows():
    first = table(np.arange(2), text=Packed.of(["a", "b"]), size=np.array([1, 2]))
    joined = gl.concat(first.skip(1), table(np.arange(1), size=np.array([0.5]), text=Packed.of(["c"])))
    seen = []
    joined.filter(lambda each: seen.append((each["text"], each["size"])) is None)
    assert seen == [("b", 2), ("c", 0.5)]
    assert joined._definition.source.columns(np.array([1, 0]))["text"].tolist() == ["c", "b"]


def test_ranges_and_sequences_join_as_in_torch():
    expected = list(torch.utils.data.ConcatDataset([range(3), range(0), [7, 8]]))
    for last in gl.from_sequence([7, 8]), gl.from_tensor_slices(np.uint8([7, 8])):
        joined = gl.concat(gl.range(3), gl.range(0), last)
        assert values(joined) == values(joined.map(int)) == values(joined.batch(5))[0] == expected


def test_a_small_data_set_can_be_joined_several_times():
    assert values(gl.concat(gl.range(2).repeat(2), gl.range(5, 9).filter(lambda x: x % 2))) == [0, 1, 0, 1, 5, 7]


def test_arrays_of_images_take_ops(device):
    images = np.random.default_rng(0).integers(0, 256, (6, 20, 20, 3), np.uint8)
    whole = gl.from_tensor_slices({"image": images, "label": np.arange(6)})
    joined = gl.concat(whole.take(2), gl.from_tensor_slices({"label": np.int8([2, 3, 4, 5]), "image": images[2:]}))
    assert joined.labels.tolist() == list(range(6))
    for key, expected in crops(whole.shuffle()).items():
        assert np.array_equal(crops(joined.shuffle(), device)[key], expected)


def test_a_buffer_shuffle_moves_whole_gzip_shards_and_warns_if_they_do_not_fit(tmp_path, cache, monkeypatch, caplog):
    first, second = tars(tmp_path, range(12), "tgz"), tars(tmp_path, range(12, 24), "tgz")
    monkeypatch.setenv("GPULOADER_CACHE_GB", "0.0005")
    joined = gl.concat(first, second)
    for pipeline in joined.shuffle(2), joined.shuffle(2).split([0.9, 0.1])[0]:
        shards = crops(pipeline)["index"] // 4
        assert np.count_nonzero(np.diff(shards)) < 14 and list(dict.fromkeys(shards)) != list(range(6))
    first.shuffle()
    assert not caplog.messages
    joined.shuffle()
    assert "again and again" in caplog.text


@pytest.mark.parametrize(
    ("pipelines", "message"),
    [
        ([], "no pipelines"),
        ([[gl.range(2)]], r"concat\(\*pipelines\)"),
        ([gl.range(2), gl.range(2).shuffle()], r"pipeline 2, .* write gl.concat\(a, b\).shuffle"),
        ([gl.range(2).map(abs)], "has a map"),
        ([named("a").map(gl.decode())], "has a map"),
        ([gl.range(2).batch(2)], "is batched"),
        ([gl.range(2).repeat()], "endless"),
        ([gl.range(2).shard(2, 0)], "is sharded"),
        ([gl.from_generator(list, 2)], "generator"),
        ([named("a"), gl.range(2)], "cannot join the image files"),
        ([named("a"), table(np.arange(2))], "only numbers"),
        ([named("a"), gl.image_files(["/a"])], "has no labels"),
        ([table(np.arange(2)), table(np.float32([1]))], "float labels"),
        ([named("a", "a"), named("b")], "two classes are named 'a'"),
        ([table(np.arange(2), ("a",)), named("b")], "label 1 and only 1 names"),
        ([table(np.float32([[1]]), ("a",)), table(np.float32([[1]]), ("b",))], "same label columns"),
        ([table(np.arange(1)), table(np.arange(1), id=np.arange(1))], "same fields"),
        ([table(np.arange(1), id=Packed.of("a")), table(np.arange(1), id=np.arange(1))], "field 'id' that is text"),
        ([gl.range(2), gl.from_tensor_slices({"a": [1]})], "same fields"),
        ([gl.range(2), gl.from_tensor_slices([0.5])], "float64"),
    ],
)
def test_what_does_not_fit_is_refused(pipelines, message):
    with pytest.raises((TypeError, ValueError), match=message):
        gl.concat(*pipelines)


def test_a_sample_that_was_joined_twice_is_not_split(photo_folder):
    with pytest.raises(ValueError, match="more than once"):
        gl.concat(gl.image_folder(photo_folder), gl.image_folder(photo_folder).take(1)).split([0.5, 0.5])


def test_a_config_joins_splits_and_balances(photo_folder, tmp_path):
    shutil.copytree(photo_folder, tmp_path / "more")
    (config := tmp_path / "joined.toml").write_text(f"""
        stage = [
            {{ name = "split", fractions = [0.8, 0.2], part = 0, stratify = true }},
            {{ name = "sample", weights = "balanced" }},
        ]
        [source]
        name = "concat"
        [[source.pipelines]]
        name = "image_folder"
        root = "{photo_folder}"
        [[source.pipelines]]
        name = "image_folder"
        root = "more"
        stage = [{{ name = "subset", rows = [3, 1] }}]""")
    joined = gl.concat(gl.image_folder(photo_folder), gl.image_folder(tmp_path / "more").subset([3, 1]))
    expected = joined.split([0.8, 0.2], stratify=True)[1].sample("balanced")
    assert values(gl.load_config(config, settings=["split.part=1"])) == values(expected)
    with pytest.raises(ValueError, match="stage 1: split's part is 2; pass an integer from 0 to 1"):
        gl.load_config(config, settings=["split.part=2"])
    config.write_text(config.read_text().replace("rows", "row"))
    with pytest.raises(ValueError, match=r"\[source\]: pipeline 2: 'row' is no argument of subset"):
        gl.load_config(config)
