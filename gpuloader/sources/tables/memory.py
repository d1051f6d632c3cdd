"""A pandas or Arrow table, a Hugging Face data set or a dict of columns. None of those packages has to be installed."""

import json
import numbers
import sys
from collections.abc import Mapping
from typing import Any

import numpy as np

from gpuloader.sources.column import Column, quoted
from gpuloader.sources.labels.classes import class_names
from gpuloader.sources.notes import Notes
from gpuloader.sources.tables.base import Table
from gpuloader.sources.tables.large_cells import Cells, arrow_cells, is_list, without_extension

where = "row {}".format


class MemoryTable(Table):
    def __init__(self, given: Any, notes: Notes) -> None:
        self.rows: Any = None  # of the stored columns, if the data set was shuffled or filtered
        self._features: Mapping[str, Any] = {}
        if _is(given, "datasets", "Dataset"):
            if given.format["type"] == "custom":
                notes.warn(
                    "its transform is not applied; write that as ops in map(), and pass dataset.with_format(None)"
                )
            self._features = given.features.to_dict()
            # Any public way to apply these would copy all images.
            self.rows = None if given._indices is None else given._indices.column(0).to_numpy().astype(np.int64)
            given = given.data.table
        elif _is(given, "polars", "DataFrame"):
            given = given.to_arrow()
        pairs = self._columns(given)
        self.names, self.stored = [str(name) for name, _ in pairs], [values for _, values in pairs]
        lengths = dict(zip(self.names, map(len, self.stored), strict=True))
        if len(set(lengths.values())) > 1:
            raise ValueError(f"its columns have the lengths {lengths!r:.200}; give each a value for every row")
        if not any(lengths.values()) or (self.rows is not None and not len(self.rows)):
            raise ValueError("it has no rows; pass at least one")
        notes.understood.append(f"columns: {quoted(self.names, 40)}")

    def column(self, number: int) -> Column:
        name, stored = self.names[number], self.stored[number]
        values, classes = _values(stored if self.rows is None else stored.take(self.rows))
        return Column.of(name, values, where, classes or class_names(self._features.get(name)))

    def cells(self, number: int, key: str) -> Cells | None:
        stored = self.stored[number]
        if _is(getattr(stored, "dtype", None), "pandas", "ArrowDtype"):
            stored = stored.array.__arrow_array__()
        if not is_arrow(stored):
            return None
        import pyarrow.compute

        for name in key.split(".") if key else ():
            if not pyarrow.types.is_struct(stored.type) or stored.type.get_field_index(name) < 0:
                return None
            stored = pyarrow.compute.struct_field(stored, [name])
        return arrow_cells(stored, self.rows)

    def _columns(self, given: Any) -> list[tuple[Any, Any]]:
        if _is(given, "pyarrow", "Table") or _is(given, "pyarrow", "RecordBatch"):
            described = json.loads((given.schema.metadata or {}).get(b"huggingface", "{}"))
            self._features = self._features or described.get("info", {}).get("features", {})
            return list(zip(given.schema.names, given.columns, strict=True))
        if _is(given, "pandas", "DataFrame"):
            levels = [name for name in given.index.names if name is not None and name not in given.columns]
            return [*given.items(), *((name, given.index.get_level_values(name)) for name in levels)]
        if _is(given, "datasets", "DatasetDict"):
            raise TypeError(f"image_table got the splits {quoted(given)}; pass one, as in dataset['train']")
        if isinstance(given, Mapping) and all(
            hasattr(values, "__len__") and not isinstance(values, str | bytes | Mapping) for values in given.values()
        ):
            return list(given.items())
        raise TypeError(
            f"image_table got {given!r:.80}; pass a pandas or Arrow table, a Hugging Face Dataset that is not "
            "streamed, or a dict of lists or arrays. For a file, use image_list or parquet"
        )


def is_arrow(values: Any) -> bool:
    return _is(values, "pyarrow", "ChunkedArray") or _is(values, "pyarrow", "Array")


def _is(value: Any, module: str, name: str) -> bool:
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def _values(stored: Any) -> tuple[Any, tuple[str, ...] | None]:
    """An array or a list, and the categories that its type declares."""
    if is_arrow(stored):
        import pyarrow

        names, stored = [], without_extension(stored)
        inner = stored.type.value_type if is_list(stored.type) else stored.type
        if pyarrow.types.is_nested(inner):  # NumPy would make arrays of arrays, and floats of integers beside a null
            return stored.to_pylist(), None
        if pyarrow.types.is_dictionary(stored.type):
            names = list(dict.fromkeys(name for chunk in stored.chunks for name in chunk.dictionary.to_pylist()))
            # Unless it is ordered, a dictionary has its values as they first came.
            names = names if stored.type.ordered else sorted(names, key=str)
            stored = stored.cast(stored.type.value_type)
        return stored.to_numpy(zero_copy_only=False), _texts(names)
    if _is(stored, "pandas", "Series") or _is(stored, "pandas", "Index") or _is(stored, "pandas", "Categorical"):
        if isinstance(stored.dtype, np.dtype) and stored.dtype != object:
            return stored.to_numpy(), None
        categories = list(getattr(stored.dtype, "categories", ()))
        named = bool(categories) and not isinstance(categories[0], numbers.Number | np.bool_)  # as pandas.cut's are
        values = np.array(stored.astype(str if named else object), object)
        values[np.asarray(stored.isna())] = None
        return values, tuple(map(str, categories)) if named else None
    return np.asarray(stored) if hasattr(stored, "__array__") else list(stored), None


def _texts(names: list[Any]) -> tuple[str, ...] | None:
    return tuple(names) if names and all(isinstance(name, str) for name in names) else None
