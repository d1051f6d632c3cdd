"""Boxes and masks in the columns of tables, lists and shards."""

import io
import json
import pickle
import shutil

import datasets
import numpy as np
import pandas
import pyarrow
import pyarrow.parquet
import pytest
from PIL import Image

import gpuloader as gl

BOXES, CATEGORIES = [[[1, 1, 3, 4]], [], [[0, 0, 2, 2], [1, 2, 3, 4]]], [[7], [], [8, 9]]
MASKS = np.arange(3 * 6 * 8, dtype=np.uint8).reshape(3, 6, 8)
OBJECTS = {
    "struct": [{"bbox": boxes, "category": labels} for boxes, labels in zip(BOXES, CATEGORIES, strict=True)],
    "list": [
        [{"bbox": box, "category": label} for box, label in zip(*row, strict=True)]
        for row in zip(BOXES, CATEGORIES, strict=True)
    ],
}
KINDS = {
    "dict": dict,
    "pandas": lambda columns: pyarrow.table(columns).to_pandas(),
    "pandas on Arrow": lambda columns: pyarrow.table(columns).to_pandas(types_mapper=pandas.ArrowDtype),
    "arrow": lambda columns: pyarrow.concat_tables([(table := pyarrow.table(columns))[:1], table[1:]]),
    "datasets": lambda columns: datasets.Dataset.from_dict(columns).select([2, 1, 0]).select([2, 1, 0]),
}


def png(array):
    Image.fromarray(array).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


@pytest.fixture
def root(tmp_path):
    (root := tmp_path / "set").mkdir()
    for row, mask in enumerate(MASKS):
        (root / f"{row}.png").write_bytes(png(mask))
    return root


def opened(kind, root, columns, fields):
    columns = {"image": [f"{row}.png" for row in range(3)]} | columns
    rows = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
    if kind in KINDS:
        return gl.image_table(KINDS[kind](columns), label=None, root=root, fields=fields)
    if kind == "parquet":
        pyarrow.parquet.write_table(pyarrow.table(columns), root / "a.parquet")
        return gl.parquet(root / "a.parquet", label=None, fields=fields)
    (root / "metadata.jsonl").write_text("\n".join(map(json.dumps, rows)))
    if kind == "lines":
        return gl.image_list(root / "metadata.jsonl", fields=fields)
    return gl.image_folder(root if kind == "folder" else shutil.make_archive(root, kind, root), fields=fields)


def batch(pipeline, **kinds):
    copied = pickle.loads(pickle.dumps(pipeline)).targets(**kinds)
    return next(iter(gl.Loader(copied.map(gl.decode()).batch(3, pad_to=1), "cpu")))


def objects(batch, name):
    return [values[:count].tolist() for values, count in zip(batch[name], batch["count"], strict=True)]


@pytest.mark.parametrize("kind", [*KINDS, "parquet"])
def test_nested_lists_and_structs_keep_their_numbers(root, kind):
    columns = {"boxes": BOXES, "mask": MASKS.tolist(), "objects": OBJECTS["struct"], "labels": [[1], [2], [3]]}
    result = batch(opened(kind, root, columns, list(columns)), boxes="boxes", mask="mask", labels=None)
    assert (objects(result, "boxes"), result["mask"].tolist()) == (BOXES, MASKS.tolist())
    assert list(map(json.loads, result["objects"])) == OBJECTS["struct"]
    assert result["labels"].ravel().tolist() == [1, 2, 3]


@pytest.mark.parametrize("kind", [*KINDS, "parquet"])
def test_labels_stay_rows_if_every_image_has_one_object(root, kind):
    columns = {"boxes": [[[1, 1, 3, 3]]] * 3, "labels": [[1], [2], [3]]}
    assert batch(opened(kind, root, columns, list(columns)), boxes="boxes")["labels"].tolist() == columns["labels"]


@pytest.mark.parametrize("layout", OBJECTS)
@pytest.mark.parametrize("kind", [*KINDS, "parquet", "lines", "folder"])
def test_dots_lead_into_a_column(root, kind, layout):
    kinds = {"objects.bbox": "boxes", "objects.category": "per_object"}
    result = batch(opened(kind, root, {"objects": OBJECTS[layout]}, list(kinds)), **kinds)
    assert [objects(result, name) for name in kinds] == [BOXES, CATEGORIES]
    assert "label" not in result
    with pytest.raises(ValueError, match=r"objects\.box'.*objects\.bbox"):
        opened(kind, root, {"objects": OBJECTS[layout]}, ["objects.box"])


@pytest.mark.parametrize("kind", [*KINDS, "parquet"])
def test_an_image_column_gives_its_bytes_or_else_its_path(root, kind):
    masks = [{"bytes": png(MASKS[0]), "path": "x.png"}, *({"bytes": None, "path": f"{n}.png"} for n in (1, 2))]
    pipeline = opened(kind, root, {"image": list(map(png, MASKS)), "mask": masks}, ["mask"])
    assert batch(pipeline, mask="mask")["mask"].tolist() == MASKS.tolist()


@pytest.mark.parametrize("kind", ["parquet", "lines", "folder", "zip", "tar", "gztar"])
def test_a_mask_s_path_counts_from_where_the_images_do(root, kind):
    pipeline = opened(kind, root, {"mask": ["2.png", "1.png", "0.png"]}, ["mask"])
    assert batch(pipeline, mask="mask")["mask"].tolist() == MASKS[::-1].tolist()


def test_arrays_and_pillow_s_images_are_masks_and_are_not_copied():
    images = list(map(png, MASKS))
    features = datasets.Features(image=datasets.Value("binary"), mask=datasets.Array2D((6, 8), "uint8"))
    theirs = datasets.Dataset.from_dict({"image": images, "mask": MASKS}, features)
    columns = pyarrow.FixedShapeTensorArray.from_numpy_ndarray(MASKS), MASKS, list(MASKS)
    tables = [theirs, *({"image": images, "mask": column} for column in (*columns, list(map(Image.fromarray, MASKS))))]
    for number, table in enumerate(tables):
        pipeline = gl.image_table(table, label=None, fields=["mask"])
        masks = batch(pipeline, mask="mask")["mask"]
        assert (masks.dtype, masks.tolist()) == (np.uint8, MASKS.tolist())
        assert np.shares_memory(pipeline._definition.source.fields["mask"][1], MASKS) or number in (0, 4)


def test_second_images_and_a_column_without_any_box():
    pictures = [Image.fromarray(mask).convert("RGB") for mask in MASKS]
    boxes = datasets.List(datasets.List(datasets.Value("float32")))
    features = datasets.Features(image=datasets.Image(), after=datasets.Image(), boxes=boxes)
    columns = {"image": list(map(png, MASKS)), "after": pictures, "boxes": [[]] * 3}
    for table in columns, datasets.Dataset.from_dict(columns, features):
        result = batch(gl.image_table(table, label=None, fields=["after", "boxes"]), after="image", boxes="boxes")
        assert (result["after"][..., 0].tolist(), objects(result, "boxes")) == (MASKS.tolist(), [[]] * 3)
