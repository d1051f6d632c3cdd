"""The types of a stream's label and fields. Its first samples settle them, and every later one must fit."""

import contextlib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuloader.core.columns import objects
from gpuloader.core.tree import Spec
from gpuloader.sources.fields import Field, MultiHot, Packed, join
from gpuloader.sources.shards.index import Index
from gpuloader.sources.shards.table import ShardTable

_OBJECT = Spec((), np.dtype(object))


@dataclass(frozen=True)
class Schema:
    specs: dict[str, Spec]  # with "label"
    strings: dict[str, type]  # str or bytes, for the fields that hold those
    classes: tuple[str, ...] | None
    labelled: bool  # else "label" may be a field

    @classmethod
    def of(cls, table: ShardTable, named: bool, types: Mapping[str, type]) -> "Schema":
        """`named`: whether the caller or the shard lists the classes."""
        if not named and (table.classes or isinstance(table.labels, MultiHot)):
            raise ValueError(
                f"{table.description} has class names or several classes as labels, and a stream never sees all of "
                "them at once to number them; list them in classes=, or pass label=None and the label in fields="
            )
        specs = {} if table.labels is None else {"label": Spec(table.labels.shape[1:], table.labels.dtype)}
        strings, good = dict[str, type](), np.flatnonzero(~table.is_bad(np.arange(table.length)))
        for name, column in table.fields.items():
            if types.get(name) is float:
                specs[name] = Spec(column.shape[1:], np.dtype(np.float64))
            elif types.get(name) is object:
                specs[name] = _OBJECT
            else:
                specs[name] = Spec(column.shape[1:], column.dtype)
                kinds = set(map(type, column[good])) - {type(None)}
                if kinds in ({str}, {bytes}):
                    strings[name] = kinds.pop()
        return cls(specs, strings, table.classes, table.labels is not None)

    def fitted(self, table: ShardTable, index: Index, faults: dict[int, str]) -> dict[str, Any]:
        """The shard's columns. A record that does not fit is added to `faults`."""
        if table.classes and table.classes != self.classes and (self.classes or not index.classes):
            raise ValueError(f"its labels are other classes, such as {table.classes[0]!r:.60}; list all in classes=")
        columns, stored = {}, dict(zip(table.kind.columns, index.columns, strict=True))
        for name, spec in self.specs.items():
            is_label = name == "label" and self.labelled
            column: Any = table.labels if is_label else table.fields[name]
            if spec.dtype != object:
                what = "its label" if is_label else f"its {name!r}"
                columns[name] = _numbers(column, spec, faults, what, _advice(table, name, is_label))
            elif column.dtype != object:  # this shard's values happen to be numbers of one shape
                raw = join([stored[name]], index.good)
                columns[name] = raw if isinstance(raw, Packed) else objects(raw.tolist())
            else:
                columns[name] = _strings(column, self.strings.get(name), faults, name)
            if name in self.strings and not table.kind.lone_strings:
                _refuse_other_types(columns[name], faults, name)
        return columns


def _advice(table: ShardTable, name: str, is_label: bool) -> str:
    if is_label:
        return f"if the labels are fractions, pass label=[{table.kind.label!r}]"
    return f"pass fields={{{name!r}: float}} for fractions and nulls, or {{{name!r}: object}} for any value"


def _numbers(column: Any, spec: Spec, faults: dict[int, str], what: str, advice: str) -> Any:
    if column.shape[1:] == spec.shape and np.can_cast(column.dtype, spec.dtype):
        return column
    numbers = np.zeros((column.shape[0], *spec.shape), spec.dtype)  # type: ignore[type-var]
    for record, value in enumerate(column[np.arange(len(numbers))].tolist()):
        if not _store(numbers, record, value):
            wanted = f"{spec.dtype}{f' of shape {spec.shape}' if spec.shape else ''}"
            faults.setdefault(
                record, f"{what} is {value!r:.60}, but the stream's first samples have {wanted}; {advice}"
            )
    return numbers


def _store(numbers: NDArray[Any], record: int, value: Any) -> bool:
    inexact = numbers.dtype.kind == "f"
    if value is None and inexact:
        numbers[record] = np.nan
        return True
    with contextlib.suppress(TypeError, ValueError, OverflowError), np.errstate(invalid="ignore"):
        if (array := np.array(value)).dtype.kind in "biuf" and array.shape == numbers.shape[1:]:
            numbers[record] = array
            return inexact or np.array_equal(numbers[record], array)
    return False


def _strings(column: Field, kind: type | None, faults: dict[int, str], name: str) -> Field:
    """A shard's column is text throughout, or else an array of bytes."""
    if kind is bytes and isinstance(column, Packed):
        values = column[np.arange(column.shape[0])]
        return objects(each.encode(errors="surrogatepass") if isinstance(each, str) else each for each in values)
    if kind is str and (isinstance(column, np.ndarray) or ord("b") in _type_letters(column)):
        column = column[np.arange(column.shape[0])]
        for record, value in enumerate(column):
            try:
                column[record] = value.decode() if isinstance(value, bytes) else value
            except UnicodeDecodeError:
                faults.setdefault(record, f"its {name!r} is no UTF-8 text, but {value!r:.60}")
    return column


def _refuse_other_types(column: Field, faults: dict[int, str], name: str) -> None:
    if isinstance(column, np.ndarray) or ord("j") in _type_letters(column):
        for record, value in enumerate(column[np.arange(column.shape[0])]):
            if not isinstance(value, str | bytes | None):
                advice = f"pass fields={{{name!r}: object}} for any value"
                faults.setdefault(
                    record, f"its {name!r} is {value!r:.60}, but the stream's first samples have text; {advice}"
                )


def _type_letters(column: Packed) -> NDArray[np.uint8]:
    return column.data[(column.ends - column.lengths)[column.lengths > 0]]  # type: ignore[no-any-return]
