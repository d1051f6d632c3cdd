"""Tar, TFRecord and Parquet shards: pixels, fields, names and order."""

import io
import pickle
import shutil
import tarfile

import numpy as np
import pytest

import gpuloader as gl
from support.reference import assert_same, upright
from support.running import load, samples, values
from support.shards import (
    CLASSES,
    COUNT,
    KINDS,
    PER_GROUP,
    PER_SHARD,
    caption,
    cropped,
    example,
    image,
    pixels,
    source,
    write_parquet,
    write_tar,
    write_tfrecord,
)
from support.skips import public_data

pytestmark = pytest.mark.usefixtures("cache")
every_kind = pytest.mark.parametrize("kind", KINDS)


def rows(batches):
    return [row for batch in batches for row in batch["index"].tolist()]


def order(pipeline, **options):
    return rows(gl.Loader(cropped(pipeline).batch(4), "cpu", trace=True, **options))


@every_kind
def test_pixels_labels_and_fields(shards, kind, device):
    pipeline = source(kind, shards / kind, fields=["txt"]).shuffle().map(gl.decode(), gl.random_crop(20)).batch(16)
    assert pipeline.element_spec["txt"] == ((16,), object)
    found = samples(pipeline, device)
    assert sorted(sample["index"] for sample in found) == list(range(COUNT))
    for sample in found:
        row, (top, left, _, _) = int(sample["index"]), sample["crop"]
        assert_same(sample["image"], pixels(row).crop((left, top, left + 20, top + 20)))
        assert (sample["label"], sample["txt"]) == (row % 5, caption(row))


@every_kind
def test_functions_see_bytes_and_filters_see_fields(shards, kind):
    pipeline = source(kind, shards / kind, label=None, fields="txt").filter(lambda each: each["txt"] == caption(29))
    assert values(pipeline) == [{"image": image(29), "txt": caption(29)}]


@pytest.mark.parametrize("name", ["clipretrieval_image3.tar", "croissant_PASS.0.tar", "wds_sample.tgz"])
def test_public_tars(name, device):
    path, labelled = public_data(f"containers/{name}"), name.endswith("tgz")
    pipeline = gl.webdataset(path, label="cls" if labelled else None, fields=["__key__"])
    with tarfile.open(path) as archive:
        members = {each.name: archive.extractfile(each).read() for each in archive if each.isfile()}
    elements = load(pipeline.map(gl.decode()), device, host_decoded=None)
    assert len(elements) * (1 + labelled) == len(members)
    for element in elements:
        key = element["__key__"]
        assert_same(element["image"], upright(io.BytesIO(members[f"{key}.png" if labelled else f"{key}.jpg"])))
        assert not labelled or element["label"] == int(members[f"{key}.cls"])


def test_public_tfrecords(device):
    import tensorflow as tf

    path, box = public_data("containers/datumaro_tf_detection_api_dataset_train.tfrecord"), "image/object/bbox/xmin"
    without_image = public_data("containers/datumaro_roboflow_dataset_tfrecord_train_train.tfrecord")
    features = tf.train.Example.FromString(path.read_bytes()[12:-4]).features.feature
    (element,) = load(gl.tfrecord(path, label=None, fields=[box]).map(gl.decode()), device)
    assert_same(element["image"], upright(io.BytesIO(features["image/encoded"].bytes_list.value[0])))
    assert element[box].reshape(-1).tolist() == list(features[box].float_list.value)
    with pytest.raises(gl.SampleError, match=r"record 0: .*empty"):
        load(cropped(gl.tfrecord(without_image, label=None)), device)


def test_unlabelled_samples_of_any_format_keep_their_keys(tmp_path, device):
    pixels(1).save(png := io.BytesIO(), "PNG")
    write_tar(tmp_path / "a.tar", [{"__key__": "in/a", "jpg": image(0)}, {"__key__": "b", "png": png.getvalue()}])
    pipeline = gl.webdataset(tmp_path / "a.tar", label=None, fields=["__key__"]).map(gl.decode())
    elements = load(pipeline, device, host_decoded=1)
    assert [element["__key__"] for element in elements] == ["in/a", "b"]
    for row, element in enumerate(elements):
        assert_same(element["image"], pixels(row))


def test_a_record_with_an_empty_image_is_named(tmp_path, device):
    write_tfrecord(tmp_path / "a.tfrecord", [example(0), example(1) | {"image/encoded": [b""]}])
    with pytest.raises(gl.SampleError, match=r"record 1: .*empty"):
        load(cropped(gl.tfrecord(tmp_path)), device)


def test_a_tar_packed_by_hand(tmp_path):
    members = {"./b.cls": b"1\r\n", "./a.JPEG": image(0), "./._a.JPEG": b"x", "./b.jpg": image(1), "./a.cls": b"0"}
    members |= {"__MACOSX/a.jpg": b"x", "LICENSE": b"x", "é" * 90 + ".jpg": image(2), "é" * 90 + ".cls": b"2"}
    with tarfile.open(tmp_path / "one.tar", "w") as archive:
        for name, data in members.items():
            (info := tarfile.TarInfo(name)).size = len(data)
            archive.addfile(info, io.BytesIO(data))
    (tmp_path / "[joined].tar").write_bytes((tmp_path / "one.tar").read_bytes() * 2)
    expected = [{"image": image(row), "label": row} for row in (1, 0, 2)]
    assert values(gl.webdataset(tmp_path / "[joined].tar")) == expected * 2


def test_tfds_s_layout_and_imagenet_s_offset(tmp_path):
    path = tmp_path / "set-train.tfrecord-00000-of-00001"
    records = [
        {"image": [image(n)], "label": [n], "id": [-(2**40) - n], "tags": [7] * n, "at": [0.5, 2.0]} for n in (1, 2)
    ]
    write_tfrecord(path, records)
    (tmp_path / "label.labels.txt").write_text("a\nb\nc d\n")
    pipeline = gl.tfrecord(tmp_path, "image", "label", fields=["id", "tags", "at"])
    assert pipeline.classes == ("a", "b", "c d")
    expected = [{"image": image(n), "label": n, "id": -(2**40) - n, "tags": [7] * n, "at": [0.5, 2.0]} for n in (1, 2)]
    assert values(pipeline) == expected
    assert [each["label"] for each in values(gl.tfrecord(path, "image", "label", -1))] == [0, 1]


def test_a_tfrecord_that_starts_like_gzip(tmp_path):
    path, record = tmp_path / "a.tfrecord", example(0) | {"padding": [bytes(500_000)]}
    write_tfrecord(path, [record])
    write_tfrecord(path, [record | {"padding": [bytes(500_000 + 0x088B1F + 16 - path.stat().st_size)]}])
    assert path.read_bytes().startswith(b"\x1f\x8b\x08")
    assert values(gl.tfrecord(path)) == [{"image": image(0), "label": 0}]


def test_parquet_s_classes_and_plain_columns(shards, tmp_path):
    assert gl.parquet(shards / "parquet").classes == CLASSES
    write_parquet(tmp_path / "a.parquet", [{"jpg": image(0), "kind": "dog"}, {"jpg": image(1), "kind": "cat"}])
    pipeline = gl.parquet(tmp_path / "a.parquet", "jpg", "kind")
    assert pipeline.classes == ("cat", "dog")
    assert values(pipeline) == [{"image": image(0), "label": 1}, {"image": image(1), "label": 0}]


def test_labels_written_as_digits_are_numbers(tmp_path):
    write_tfrecord(tmp_path / "a.tfrecord", [example(0) | {"image/class/label": [text]} for text in (b"10", b"2")])
    assert [each["label"] for each in values(gl.tfrecord(tmp_path))] == [10, 2]


@pytest.mark.parametrize("value", ["a.jpg", [b"first", b"second"], {"path": "a.jpg"}])
def test_a_parquet_column_without_images_is_refused(tmp_path, value):
    write_parquet(tmp_path / "a.parquet", [{"image": value, "label": 0}])
    with pytest.raises(ValueError, match="not encoded images"):
        gl.parquet(tmp_path)


def test_globs_ranges_lists_and_mixed_compression(shards):
    expected = values(gl.webdataset(shards / "tar"))
    mixed = [shards / "tar/train-{000..001}.tar", shards / "tgz/train-00{2,3}.tgz"]
    for given in shards / "tar/*.tar", f"{shards}/**/train-{{000..003}}.tar", mixed, iter(sorted(shards.glob("tar/*"))):
        assert values(gl.webdataset(given)) == expected


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ("tar/*.tgz", "no file matches"),
        ("tar/train-{003..004}.tar", "train-004.tar' does not exist"),
        ("parquet", "holds no file that is named as webdataset's"),
        ("tar/{0..99999999999}.tar", "more than 1,000,000 shards"),
        ("parquet/train-000.parquet", "no usable record.*no tar"),
    ],
)
def test_wrong_shards_are_named(shards, given, message):
    with pytest.raises((FileNotFoundError, ValueError), match=message):
        gl.webdataset(shards / given)


@every_kind
@pytest.mark.parametrize("option", ["image", "label", "fields"])
def test_a_wrong_field_lists_those_found(shards, kind, option):
    with pytest.raises(ValueError, match=r"train-000.* has no field 'wrong', only .*'txt'"):
        source(kind, shards / kind, **{option: "wrong"})


@every_kind
def test_more_ranks_than_shards_share_one_order(shards, kind):
    pipeline = source(kind, shards / kind / "*00[01]*").shuffle(5)
    whole = order(pipeline)
    assert sorted(whole) == list(range(2 * PER_SHARD)) != whole
    assert [order(pipeline, rank=rank, world_size=3) for rank in range(3)] == [whole[rank::3] for rank in range(3)]


@every_kind
def test_a_state_fits_the_data_when_moved_or_pickled_but_no_other(shards, kind, tmp_path):
    def loader(data):
        return gl.Loader(cropped(data.shuffle(5)).batch(4), "cpu", trace=True)

    batches = iter(first := loader(source(kind, shards / kind)))
    next(batches)
    state, rest = first.state_dict(), rows(batches)
    moved = shutil.copytree(shards / kind, tmp_path / "moved")
    (second := loader(pickle.loads(pickle.dumps(source(kind, moved))))).load_state_dict(state)
    assert rows(second) == rest
    with pytest.raises(ValueError, match="another data set"):
        loader(source(kind, sorted(moved.iterdir(), reverse=True))).load_state_dict(state)


@pytest.mark.parametrize(("kind", "size"), [("tgz", PER_SHARD), ("parquet", PER_GROUP)])
@pytest.mark.parametrize("before", [lambda data: data, lambda data: data.repeat(), lambda data: data.skip(PER_SHARD)])
def test_a_buffer_shuffle_moves_whole_parts_first(shards, kind, size, before):
    data = before(source(kind, shards / kind))
    count = min(data.cardinality, COUNT)
    orders = [np.array(order(data.shuffle(2).take(count), seed=seed)) for seed in range(6)]
    assert len({each[0] // size for each in orders}) > 1
    for each in orders:
        assert len(set(each[: size // 2] // size)) == 1
        assert data.cardinality > COUNT or sorted(each) == list(range(COUNT - count, COUNT))
