"""Whether data sets fit together, and the source that joins them."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from gpuloader.core import tree
from gpuloader.core.columns import Positions
from gpuloader.core.targets import PER_OBJECT
from gpuloader.core.tree import Spec, Tree
from gpuloader.sources.annotations.coco import listed
from gpuloader.sources.annotations.table import AnnotatedTable
from gpuloader.sources.base import Source
from gpuloader.sources.fields import Labels, MultiHot
from gpuloader.sources.joined import Joined, JoinedFiles, Origins
from gpuloader.sources.joined_classes import Classes, joined_classes, joined_object_labels, new_numbers
from gpuloader.sources.joined_targets import OBJECT_LABELS, JoinedAnnotated
from gpuloader.sources.streams.mixed import MixedStreams
from gpuloader.sources.table import FileTable

_NUMBERS, _SEVERAL, _VECTORS = "one class for each image", "several classes for each image", "float labels"


def join(description: str, inputs: Sequence[tuple[Source, Positions]]) -> Source:
    """These rows of each source, one after the other."""
    sources = [source for source, _ in inputs]
    tables = [source for source in sources if isinstance(source, FileTable)]
    if not tables:
        return Joined(description, Origins.of(inputs), _spec(sources))
    _require_files(sources, tables[0])
    _require_like_targets(tables)
    _require_like_labels(tables)
    fields, origins = _fields(tables), Origins.of(inputs)
    chosen = [(table, rows) for table, (_, rows) in zip(tables, inputs, strict=True)]
    if tables[0].targets.kinds.get(OBJECT_LABELS) == PER_OBJECT:
        object_labels, categories = joined_object_labels(chosen)
        classes = listed(categories)
    else:
        object_labels, categories = None, {}
        classes = joined_classes([table.classes for table in tables if table.classes and table.labels is not None])
    labels = _chained([_labels(table, rows, classes) for table, rows in chosen])
    if any(isinstance(table, AnnotatedTable) for table in tables):
        return JoinedAnnotated(description, origins, labels, classes, fields, object_labels, categories)
    return JoinedFiles(description, origins, labels, classes, fields)


def join_streams(description: str, sources: Sequence[Source]) -> Source:
    """All rows of each source, of which some are streams."""
    tables = [source for source in sources if isinstance(source, FileTable)]
    _require_files(sources, first := tables[0])
    _require_like_targets(tables)
    for table in tables:
        if (table.labels is None) != (first.labels is None):
            _require_like_labels([first, table])
        if tuple(table.classes or ()) != tuple(first.classes or ()):
            raise ValueError(
                f"concat keeps the labels of streams as they are, but {first.description} and {table.description} "
                "have different classes; pass the same classes=[...] to all"
            )
    labels = [Spec(table.labels.shape[1:], table.labels.dtype) for table in tables if table.labels is not None]
    label = _common("a label", tables, labels, False) if labels else None
    return MixedStreams(description, tables, label, _fields(tables))


def _require_files(sources: Sequence[Source], table: FileTable) -> None:
    for source in sources:
        if not isinstance(source, FileTable):
            raise ValueError(
                f"concat cannot join the image files of {table.description} with the elements of "
                f"{source.description}; pass only sources of files, or only arrays and sequences"
            )


def _require_like_targets(tables: Sequence[FileTable]) -> None:
    told = {"kinds": "the targets", "flip_pairs": "keypoints that flip as", "mask_fills": "masks that are filled with"}
    for table in tables:
        for part, words in told.items():
            first, own = getattr(tables[0].targets, part), getattr(table.targets, part)
            if own != first:
                raise ValueError(
                    f"concat needs the same targets, but {tables[0].description} has {words} {first} and "
                    f"{table.description} has {own}; join only data sets of one format, opened in the same way"
                )


def _spec(sources: Sequence[Source]) -> Tree | None:
    known = [source for source in sources if source.spec is not None]
    for source in known:
        if tree.skeleton(source.spec) != tree.skeleton(known[0].spec):
            raise ValueError(
                f"concat needs elements with the same fields, but {known[0].description} has "
                f"{tree.skeleton(known[0].spec)} and {source.description} has {tree.skeleton(source.spec)}; "
                "give both the same"
            )
    if not known:
        return None
    spec = tree.map_leaves(lambda *specs: _common("a field", known, specs, False), *(each.spec for each in known))
    return spec if len(known) == len(sources) else None


def _fields(tables: Sequence[FileTable]) -> dict[str, Spec]:
    first = tables[0]
    for table in tables:
        if set(table.fields) != set(first.fields):
            raise ValueError(
                f"concat needs the same fields, but {first.description} has {list(first.fields)} and "
                f"{table.description} has {list(table.fields)}; pass the same fields=[...] to both"
            )
    specs = {name: [Spec(of.fields[name].shape[1:], of.fields[name].dtype) for of in tables] for name in first.fields}
    return {name: _common(f"the field {name!r}", tables, each, True) for name, each in specs.items()}


def _common(what: str, sources: Sequence[Source], specs: Sequence[Spec], any_numbers: bool) -> Spec:
    """Narrow numbers widen. Integers and floats mix only with `any_numbers`, since pixels differ in scale as well."""

    def kind(spec: Spec) -> str:
        return "i" if spec.dtype.kind in ("iuf" if any_numbers else "iu") else spec.dtype.kind

    def named(spec: Spec) -> str:
        return f"{'text or objects' if spec.dtype == object else spec.dtype} of shape {spec.shape}"

    for source, spec in zip(sources, specs, strict=True):
        if spec.shape != specs[0].shape or kind(spec) != kind(specs[0]):
            raise ValueError(
                f"concat cannot join {what} that is {named(specs[0])} in {sources[0].description} and {named(spec)} "
                f"in {source.description}; give it one type and shape in both, or leave it out"
            )
    return Spec(specs[0].shape, np.result_type(*(spec.dtype for spec in specs)))


def _kind(labels: Labels | None) -> str:
    if labels is None:
        return "no labels"
    if isinstance(labels, MultiHot):
        return _SEVERAL
    return _NUMBERS if labels.dtype.kind == "i" else f"{_VECTORS} of shape {labels.shape[1:]}"


def _require_like_labels(tables: Sequence[FileTable]) -> None:
    first = tables[0]
    for table in tables:
        if _kind(table.labels) != _kind(first.labels):
            unlabelled = table.labels is None or first.labels is None
            raise ValueError(
                f"concat needs labels of one kind, but {first.description} has {_kind(first.labels)} and "
                f"{table.description} has {_kind(table.labels)}; "
                + ("give both labels, or open both with label=None" if unlabelled else "open both in the same way")
            )
        if first.labels is not None and bool(table.classes) != bool(first.classes):
            named, bare = (first, table) if first.classes else (table, first)
            raise ValueError(
                f"concat joins classes by name, but {named.description} has names and {bare.description} has only "
                "numbers; name those with classes=[...]"
            )


def _labels(table: FileTable, rows: Positions, classes: Classes | None) -> Any:
    if (labels := table.labels) is None:
        return None
    numbers = new_numbers(table.classes, classes)
    if isinstance(labels, MultiHot):
        counts = np.diff(labels.starts)[rows]
        starts = np.concatenate([[0], np.cumsum(counts)])
        chosen = labels.numbers[np.arange(starts[-1]) + np.repeat(labels.starts[rows] - starts[:-1], counts)]
        return MultiHot(chosen if numbers is None else numbers[chosen], starts, len(classes or ()) or labels.width)
    values = labels[rows]
    if numbers is None:
        return values
    if _kind(labels) != _NUMBERS:
        if values.shape[1:] != (len(classes or ()),):
            raise ValueError(
                f"concat needs the same label columns, but {table.description} has only {list(table.classes or ())} of "
                f"{list(classes or ())}; pass the same label=[...] to all"
            )
        return values[:, np.argsort(numbers)]
    if len(values) and values.max() >= len(numbers):
        raise ValueError(
            f"concat joins classes by name, but {table.description} has the label {values.max()} and only "
            f"{len(numbers)} names; name all its classes with classes=[...]"
        )
    return np.where(values < 0, values, numbers[np.maximum(values, 0)])


def _chained(parts: Sequence[Any]) -> Labels | None:
    if not isinstance(parts[0], MultiHot):
        return None if parts[0] is None else np.concatenate(parts)
    starts = np.cumsum(np.concatenate([[0], *(np.diff(part.starts) for part in parts)]))
    return MultiHot(np.concatenate([part.numbers for part in parts]), starts, max(part.width for part in parts))
