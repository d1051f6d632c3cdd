"""The calls that start a pipeline from a list file or from shards."""

import dataclasses
import os
from collections.abc import Iterable
from pathlib import Path
from types import EllipsisType
from typing import Any

from gpuloader.core import checks
from gpuloader.pipeline.inputs import start
from gpuloader.pipeline.pipeline import Pipeline
from gpuloader.sources.list_file import list_listed
from gpuloader.sources.shards.format import Format
from gpuloader.sources.shards.listing import find_shards
from gpuloader.sources.shards.parquet import Parquet
from gpuloader.sources.shards.table import ShardTable, list_shards
from gpuloader.sources.shards.tar import ANY_IMAGE, Tar
from gpuloader.sources.shards.tfrecord import TfRecord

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
    """The images in DALI's `path label` lines, or in a CSV or TSV. Paths count from `root`, or the list's folder.

    `image` and `label` name their columns where the list leaves a doubt; `fields` names further ones.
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
    """The samples in tar shards, plain or gzip. `shards` are paths, URLs, folders, globs or brace ranges.

    `image`, `label` and `fields` are extensions, such as "jpg;png", "cls" and "txt"; the field "__key__" is the
    sample's name. By default the image is the member with an image's extension.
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
    """The tf.Examples in TFRecord files, plain or gzip. `label_offset` is added to each label.

    ImageNet's labels start at 1, so pass `label_offset=-1`. TFDS's features are "image" and "label".
    """
    offset = checks.integer("tfrecord's label_offset", label_offset, -(2**31), 2**31)
    table = _table(TfRecord, files, image, label, fields)
    if table.labels is None:
        return start(table)
    if offset:
        labels = table.labels + offset
        labels[table.bad_rows] = 0
        return start(dataclasses.replace(table, labels=labels, classes=None))
    names = Path(table.path(0)).parent / f"{label}.labels.txt"  # TFDS's class names
    if os.path.isfile(names):
        table.classes = tuple(names.read_text(encoding="utf-8").splitlines())
    return start(table)


def parquet(
    files: Location | Iterable[Location], image: str = "image", label: str | None = "label", *, fields: Names = ()
) -> Pipeline:
    """The rows of Parquet tables with a column of encoded images, as Hugging Face's are."""
    return start(_table(Parquet, files, image, label, fields))


def _table(kind: type[Format], given: Any, image: str, label: str | None, fields: Names) -> ShardTable:
    label = None if label is None else _name(f"{kind.call}'s label", label)
    chosen = kind(_name(f"{kind.call}'s image", image), label, _fields(kind.call, fields, label))
    shards = find_shards(kind.call, given, kind.file_names)
    shown = repr(os.fsdecode(given)) if isinstance(given, str | bytes | os.PathLike) else f"{len(shards)} shards"
    return list_shards(f"{kind.call}({shown})", chosen, shards)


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
