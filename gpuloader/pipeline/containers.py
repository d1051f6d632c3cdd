"""The calls that start a pipeline from shards."""

import os
from collections.abc import Iterable, Mapping
from types import EllipsisType
from typing import Any

from gpuloader.core import checks
from gpuloader.order.lanes import Lanes
from gpuloader.pipeline import arguments
from gpuloader.pipeline.arguments import ClassNames, Names, start_files
from gpuloader.pipeline.pipeline import Pipeline
from gpuloader.sources.labels.reading import LabelOptions
from gpuloader.sources.notes import Notes
from gpuloader.sources.shards.format import Format
from gpuloader.sources.shards.listing import find_shards, name_shards
from gpuloader.sources.shards.parquet import Parquet
from gpuloader.sources.shards.request import Request
from gpuloader.sources.shards.tar import ANY_IMAGE, Tar
from gpuloader.sources.shards.tfrecord import TfRecord
from gpuloader.sources.streams.starting import stream_shards

Location = str | os.PathLike[str]
Counts = int | Iterable[int] | Mapping[str, int] | Location


def webdataset(
    shards: Location | Iterable[Location],
    image: str | EllipsisType | None = ...,
    label: Names | None = "cls",
    *,
    fields: Names = (),
    classes: ClassNames | None = None,
    multi_label: str | bool | None = None,
    streaming: bool = False,
    counts: Counts | None = None,
) -> Pipeline:
    """Start a pipeline from WebDataset's tar shards, plain or gzip.

    It yields {"image": encoded bytes for `decode()`, "label"}. The members whose paths agree up to the
    first dot of the file name form one sample, or up to a later dot if only that gives an image. On first use, each
    shard is read once to build a cached index.

    Args:
        shards: A path, URL, folder, glob or brace range, or a list of these.
        image: The extension of the image, or several such as "jpg;png", of which the first that a sample has is
            taken. If not given, or None, any image extension is accepted.
        label: The extension of the member that holds the class's number or name, or a fraction. "json.label" is the
            key "label" in the .json member. None leaves "label" out.
            A list of several makes one float32 vector.
        fields: The extensions of further members to yield, keys such as "json.caption", or "__key__" for the sample's
            name. They are held in memory.
        classes: The class names, in the order of their numbers. Any other name is an error.
        multi_label: What separates several class names in a label, or True for lists of class numbers. The label is
            then a float32 vector with a 1 for each of them.
        streaming: Whether to fetch each shard whole, only when and where it is needed, and not index all beforehand.
            `shuffle` then mixes a few shards at a time, and `fields` may be a dict that gives some `float` or `object`.
        counts: With `streaming`, the samples in each shard: one number for all, a list, a dict by name, or a file.
            None takes what the data set ships, or else what `gpuloader index` wrote.

    Example:
        >>> pipeline = gl.webdataset("train-{000..003}.tar", label=None, fields=["txt"])
        >>> sorted(pipeline.element_spec)
        ['image', 'txt']
    """
    options = arguments.label_options("webdataset", classes, multi_label)
    request = _request(Tar, ANY_IMAGE if image is ... or image is None else image, label, fields, options)
    return _start(request, shards, fields, streaming, counts)


def tfrecord(
    files: Location | Iterable[Location],
    image: str = "image/encoded",
    label: Names | None = "image/class/label",
    label_offset: int = 0,
    *,
    fields: Names = (),
    classes: ClassNames | None = None,
    multi_label: str | bool | None = None,
    streaming: bool = False,
    counts: Counts | None = None,
) -> Pipeline:
    """Start a pipeline from TFRecord files of `tf.Example` records, plain or gzip. It does not need TensorFlow.

    It yields {"image": encoded bytes for `decode()`, "label"}. On first use, each file is read once to
    verify its checksums and build a cached index.

    Args:
        files: A path, URL, folder, glob or brace range, or a list of these.
        image: The feature that holds the encoded image. TFDS calls it "image".
        label: The feature that holds the class's number or name. TFDS calls it "label". None leaves "label" out.
            A list of several makes one float32 vector.
        label_offset: A number to add to each label. ImageNet's labels start at 1, so pass -1 for those.
        fields: The names of further features to yield. They are held in memory.
        classes: The class names, in the order of their numbers. Any other name is an error.
        multi_label: What separates several class names in a label, or True for lists of class numbers. The label is
            then a float32 vector with a 1 for each of them.
        streaming: Whether to fetch each shard whole, only when and where it is needed, and not index all beforehand.
            `shuffle` then mixes a few shards at a time, and `fields` may be a dict that gives some `float` or `object`.
        counts: With `streaming`, the samples in each shard: one number for all, a list, a dict by name, or a file.
            None takes what the data set ships, or else what `gpuloader index` wrote.

    Example:
        >>> pipeline = gl.tfrecord("train-*.tfrecord").shuffle().map(gl.decode(), gl.random_resized_crop(64))
        >>> pipeline.element_spec["image"].shape
        (64, 64, 3)
    """
    offset = checks.integer("tfrecord's label_offset", label_offset, -(2**31), 2**31)
    options = arguments.label_options("tfrecord", classes, multi_label)
    if offset and multi_label:
        raise ValueError("tfrecord got both label_offset and multi_label; list the stored numbers in classes= instead")
    return _start(_request(TfRecord, image, label, fields, options, offset), files, fields, streaming, counts)


def parquet(
    files: Location | Iterable[Location],
    image: str = "image",
    label: Names | None = "label",
    *,
    fields: Names = (),
    classes: ClassNames | None = None,
    multi_label: str | bool | None = None,
    streaming: bool = False,
    counts: Counts | None = None,
) -> Pipeline:
    """Start a pipeline from Parquet tables of encoded images, such as Hugging Face's. It needs `gpuloader[parquet]`.

    It yields {"image": encoded bytes for `decode()`, "label"}. Row groups are unpacked whole into the
    cache, so give `shuffle` a buffer size unless all of them fit there.

    Args:
        files: A path, URL, folder, glob or brace range, or a list of these.
        image: The column of encoded images, or of their paths. A relative path counts from the table's folder.
        label: The column of labels. Its `ClassLabel` names become the pipeline's `classes`. None leaves "label" out.
            A list of several makes one float32 vector.
        fields: The names of further columns to yield. They are held in memory.
        classes: The class names, in the order of their numbers. Any other name is an error.
        multi_label: What separates several class names in a label, or True for lists of class numbers. The label is
            then a float32 vector with a 1 for each of them.
        streaming: Whether to fetch each shard whole, only when and where it is needed, and not index all beforehand.
            `shuffle` then mixes a few shards at a time, and `fields` may be a dict that gives some `float` or `object`.
        counts: With `streaming`, the samples in each shard: one number for all, a list, a dict by name, or a file.
            None takes what the data set ships, or else what `gpuloader index` wrote.

    Example:
        >>> pipeline = gl.parquet("train-*.parquet").shuffle(10_000).map(gl.decode(), gl.random_resized_crop(64))
        >>> pipeline.element_spec["image"].shape
        (64, 64, 3)
    """
    options = arguments.label_options("parquet", classes, multi_label)
    return _start(_request(Parquet, image, label, fields, options), files, fields, streaming, counts)


def _request(
    kind: type[Format], image: str, label: Any, fields: Names, options: LabelOptions, offset: int = 0
) -> Request:
    label, further = arguments.label(kind.call, label), arguments.fields(kind.call, fields, label)
    vector = label if isinstance(label, tuple) else ()
    single = None if vector or label is None else arguments.name(f"{kind.call}'s label", label)
    chosen = kind(arguments.name(f"{kind.call}'s image", image), single, tuple(dict.fromkeys((*further, *vector))))
    return Request(chosen, options, further, vector, offset)


def _start(request: Request, given: Any, fields: Names, streaming: bool, counts: Any) -> Pipeline:
    call, file_names, notes = request.kind.call, request.kind.file_names, Notes()

    def description(shards: int, further: str = "") -> str:
        shown = repr(os.fsdecode(given)) if isinstance(given, str | bytes | os.PathLike) else f"{shards} shards"
        return f"{call}({shown}{further})"

    if checks.flag(f"{call}'s streaming", streaming):
        types, locations = _field_types(call, fields), name_shards(call, given, file_names, notes)
        stream = stream_shards(
            description(len(locations), ", streaming=True"), request, locations, counts, types, notes
        )
        return start_files(stream, request.options.classes, Lanes(stream.bounds))
    if counts is not None:
        raise ValueError(f"{call} got counts, which only a stream needs; pass streaming=True, or drop counts")
    shards = find_shards(call, given, file_names, notes)
    return start_files(request.all_shards(description(len(shards)), shards, notes), request.options.classes)


def _field_types(call: str, fields: Names) -> dict[str, type]:
    known = {float: float, "float": float, object: object, "object": object, None: None, "auto": None}
    given = fields if isinstance(fields, Mapping) else {}
    for name, kind in given.items():
        if not any(kind == each for each in known):
            raise ValueError(f'{call}\'s field {name!r} has the type {kind!r:.80}; pass float, object or "auto"')
    return {name: chosen for name, kind in given.items() if (chosen := known[kind])}
