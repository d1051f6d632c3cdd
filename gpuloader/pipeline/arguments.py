"""Checks the arguments that the sources of image files share, and starts their pipelines."""

from collections.abc import Iterable, Mapping, Set
from types import EllipsisType
from typing import Any

from gpuloader.batch.definition import Definition
from gpuloader.core import checks
from gpuloader.order.base import Order, SourceOrder
from gpuloader.pipeline.pipeline import Pipeline
from gpuloader.sources.base import Source
from gpuloader.sources.labels.classes import checked_classes, compare_with_recent
from gpuloader.sources.labels.reading import LabelOptions
from gpuloader.sources.table import FileTable

Names = str | Iterable[str]
ClassNames = Iterable[str | int] | Mapping[Any, Any]


def start(source: Source, order: Order | None = None) -> Pipeline:
    return Pipeline(Definition(source, order or SourceOrder(source.length), (source.description,), source.targets))


def start_files(table: FileTable, classes: ClassNames | None, order: Order | None = None) -> Pipeline:
    compare_with_recent(table, given=classes is not None)
    table.notes.log(table.description)
    return start(table, order)


def name(meaning: str, value: Any) -> str:
    if not isinstance(value, str) or not value:
        raise TypeError(f"{meaning} is {value!r:.80}; pass the name of a field{', in quotes' * (type(value) is int)}")
    return value


def label(call: str, given: Any) -> str | tuple[str, ...] | EllipsisType | None:
    if given is None or given is ...:
        return given
    if not isinstance(given, Iterable) or isinstance(given, str | bytes | Set):
        return name(f"{call}'s label", given)
    names = tuple(name(f"one of {call}'s label columns", each) for each in given)
    if not names or len(set(names)) < len(names):
        raise ValueError(f"{call}'s label is {list(names)!r:.200}; name each column once, or pass label=None")
    return names


def fields(call: str, given: Any, label: object) -> tuple[str, ...]:
    listed = given if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    names = tuple(dict.fromkeys(name(f"one of {call}'s fields", each) for each in listed))
    if "image" in names or ("label" in names and label is not None):
        raise ValueError(f"{call}'s fields are {names}, but image and label come anyway; name only further ones")
    return names


def label_options(call: str, classes: Any, multi_label: Any = None, decimal: Any = None) -> LabelOptions:
    if multi_label == "" or not isinstance(multi_label, str | bool | None):
        raise TypeError(f'{call}\'s multi_label is {multi_label!r:.80}; pass what separates the names, such as " "')
    point = None if decimal is None else checks.choice(f"{call}'s decimal", decimal, (".", ","))
    return LabelOptions(checked_classes(classes), multi_label or False, point)
