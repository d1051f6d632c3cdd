"""The calls that start a pipeline from a list file or from shards."""

import dataclasses
import os
from collections.abc import Iterable
from types import EllipsisType
from typing import Any

import numpy as np

from gpuloader.core import checks
from gpuloader.pipeline.inputs import start
from gpuloader.pipeline.pipeline import Pipeline
from gpuloader.sources.list_file import list_listed
from gpuloader.sources.notes import Notes
from gpuloader.sources.shards.assembly import list_shards
from gpuloader.sources.shards.format import Format
from gpuloader.sources.shards.listing import find_shards
from gpuloader.sources.shards.parquet import Parquet
from gpuloader.sources.shards.table import ShardTable
from gpuloader.sources.shards.tar import ANY_IMAGE, Tar
from gpuloader.sources.shards.tfrecord import TfRecord, tfds_classes

Location = str | os.PathLike[str]
Names = str | Iterable[str]


def image_list(
    path: Location,
    root: Location | None = None,
    *,
    image: str | None = None,
    label: str | EllipsisType | None = ...,
    fields: Names = (),
) -> Pipeline:
    """Start a pipeline from a list file: DALI's `path label` lines, CSV or TSV, in UTF-8.

    It yields {"image": encoded bytes for `decode()`, "label": an integer}. The file's labels are either all integers
    or all class names, which are numbered in sorted order. Without a header, the columns are named "1", "2" and so on.

    Args:
        path: The list file's path or URL.
        root: The folder or URL that the listed paths are relative to. None is the list file's folder.
        image: The name of the column of paths. None detects it.
        label: The name of the column of labels. If not given, it is detected. None leaves "label" out.
        fields: The names of further columns to yield. They are held in memory.

    Example:
        >>> pipeline = gl.image_list("train.csv", root="gpuloader-demo/images", fields=["caption"])
        >>> sorted(pipeline.element_spec)
        ['caption', 'image', 'label']
    """
    image = None if image is None else _name("image_list's image", image)
    label = label if label is None or label is ... else _name("image_list's label", label)
    folder = None if root is None else os.fsdecode(root)
    return start(list_listed(os.fsdecode(path), folder, image, label, _fields("image_list", fields, label)))


def webdataset(
    shards: Location | Iterable[Location],
    image: str | EllipsisType | None = ...,
    label: str | None = "cls",
    *,
    fields: Names = (),
) -> Pipeline:
    """Start a pipeline from WebDataset's tar shards, plain or gzip.

    It yields {"image": encoded bytes for `decode()`, "label": an integer}. The members whose paths agree up to the
    first dot of the file name form one sample, or up to a later dot if only that gives an image. On first use, each
    shard is read once to build a cached index.

    Args:
        shards: A path, URL, folder, glob or brace range, or a list of these.
        image: The extension of the image, or several such as "jpg;png", of which the first that a sample has is
            taken. If not given, or None, any image extension is accepted.
        label: The extension of the member that holds the class's number or name, or a fraction. "json.label" is the
            key "label" in the .json member. None leaves "label" out.
        fields: The extensions of further members to yield, keys such as "json.caption", or "__key__" for the sample's
            name. They are held in memory.

    Example:
        >>> pipeline = gl.webdataset("train-{000..003}.tar", label=None, fields=["txt"])
        >>> sorted(pipeline.element_spec)
        ['image', 'txt']
    """
    return start(_table(Tar, shards, ANY_IMAGE if image is ... or image is None else image, label, fields))


def tfrecord(
    files: Location | Iterable[Location],
    image: str = "image/encoded",
    label: str | None = "image/class/label",
    label_offset: int = 0,
    *,
    fields: Names = (),
) -> Pipeline:
    """Start a pipeline from TFRecord files of `tf.Example` records, plain or gzip. It does not need TensorFlow.

    It yields {"image": encoded bytes for `decode()`, "label": an integer}. On first use, each file is read once to
    verify its checksums and build a cached index.

    Args:
        files: A path, URL, folder, glob or brace range, or a list of these.
        image: The feature that holds the encoded image. TFDS calls it "image".
        label: The feature that holds the class's number or name. TFDS calls it "label". None leaves "label" out.
        label_offset: A number to add to each label. ImageNet's labels start at 1, so pass -1 for those.
        fields: The names of further features to yield. They are held in memory.

    Example:
        >>> pipeline = gl.tfrecord("train-*.tfrecord").shuffle().map(gl.decode(), gl.random_resized_crop(64))
        >>> pipeline.element_spec["image"].shape
        (64, 64, 3)
    """
    offset = checks.integer("tfrecord's label_offset", label_offset, -(2**31), 2**31)
    table = _table(TfRecord, files, image, label, fields, tfds=not offset)
    if not offset or not isinstance(table.labels, np.ndarray):
        return start(table)
    labels = table.labels + offset
    labels[table.bad_rows] = 0
    return start(dataclasses.replace(table, labels=labels, classes=None))


def parquet(
    files: Location | Iterable[Location], image: str = "image", label: str | None = "label", *, fields: Names = ()
) -> Pipeline:
    """Start a pipeline from Parquet tables of encoded images, such as Hugging Face's. It needs `gpuloader[parquet]`.

    It yields {"image": encoded bytes for `decode()`, "label": an integer}. Row groups are unpacked whole into the
    cache, so give `shuffle` a buffer size unless all of them fit there.

    Args:
        files: A path, URL, folder, glob or brace range, or a list of these.
        image: The column of encoded images, or of their paths. A relative path counts from the table's folder.
        label: The column of labels. Its `ClassLabel` names become the pipeline's `classes`. None leaves "label" out.
        fields: The names of further columns to yield. They are held in memory.

    Example:
        >>> pipeline = gl.parquet("train-*.parquet").shuffle(10_000).map(gl.decode(), gl.random_resized_crop(64))
        >>> pipeline.element_spec["image"].shape
        (64, 64, 3)
    """
    return start(_table(Parquet, files, image, label, fields))


def _table(
    kind: type[Format], given: Any, image: str, label: str | None, fields: Names, tfds: bool = False
) -> ShardTable:
    label = None if label is None else _name(f"{kind.call}'s label", label)
    chosen = kind(_name(f"{kind.call}'s image", image), label, _fields(kind.call, fields, label))
    shards = find_shards(kind.call, given, kind.file_names, notes := Notes())
    shown = repr(os.fsdecode(given)) if isinstance(given, str | bytes | os.PathLike) else f"{len(shards)} shards"
    names = [tfds_classes(shard, label) for shard in shards] if tfds and label else None
    return list_shards(f"{kind.call}({shown})", chosen, shards, notes, names)


def _name(meaning: str, value: Any) -> str:
    if not isinstance(value, str) or not value:
        raise TypeError(f"{meaning} is {value!r:.80}; pass the name of a field")
    return value


def _fields(call: str, given: Any, label: object) -> tuple[str, ...]:
    listed = given if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    names = tuple(dict.fromkeys(_name(f"one of {call}'s fields", name) for name in listed))
    if "image" in names or ("label" in names and label is not None):
        raise ValueError(f"{call}'s fields are {names}, but image and label come anyway; name only further ones")
    return names
