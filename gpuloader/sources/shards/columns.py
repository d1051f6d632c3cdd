"""Gives a field of all shards one type: a row never decides for itself."""

import contextlib
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuloader.core.columns import objects
from gpuloader.sources.fields import (
    EXACT_FLOATS,
    Field,
    FilePath,
    Packed,
    as_field,
    file_in,
    is_file_struct,
    join,
    rounds_integers,
    text_or_bytes,
)
from gpuloader.sources.notes import Notes

_CONTROLS = bytes([*range(9), *range(14, 27), *range(28, 32)])
_BINARY_NAME = re.compile(r"(^|\.)(bin|raw|np[yz]|pth?|pkl|pickle|pyd|ten|mp|msgpack|cbor)$", re.IGNORECASE)
# Packed holds a list as JSON, which has no bytes. There they are text behind a character that no UTF-8 gives.
_BYTES_MARK = "\udfff"


def text_or_binary(data: bytes, name: str = "") -> str | bytes:
    """Small numbers in binary are valid UTF-8 too."""
    controls = len(data) - len(data.translate(None, _CONTROLS))
    return data if b"\0" in data or 4 * controls > len(data) or _BINARY_NAME.search(name) else text_or_bytes(data)


def texts_or_binaries(values: list[bytes], name: str = "") -> list[Any]:
    """`text_or_binary` of each, with no Python for each where all are plain text."""
    joined = b"\0".join(values)
    if len(joined) - len(joined.translate(None, _CONTROLS)) == len(values) - 1 and not _BINARY_NAME.search(name):
        with contextlib.suppress(UnicodeDecodeError):
            return joined.decode().split("\0")
    return [text_or_binary(value, name) for value in values]


def stored_column(values: list[Any]) -> Field:
    """One shard's values, for its index."""
    kinds = set(map(type, values))
    if kinds == {str}:
        return Packed.of_text(values)
    if kinds <= {int, float} and (numbers := np.array(values)).dtype != object:
        return Packed.of(values) if rounds_integers(numbers, [values]) else numbers
    if any(issubclass(kind, list | dict) for kind in kinds):
        values = list(map(_storable, values))
    return as_field(values)


def _storable(value: Any, inner: bool = False) -> Any:
    if is_file_struct(value) and isinstance(value := file_in(value), str):
        return FilePath(value)
    if isinstance(value, list) and value and not isinstance(value[0], int | float):
        return [_storable(each, True) for each in value]
    return _BYTES_MARK + value.decode("latin-1") if inner and isinstance(value, bytes) else value


def joined_column(
    name: str, parts: Sequence[Field], present: NDArray[np.bool_], lone_strings: bool, notes: Notes
) -> Field:
    """The parts hold the values of the `present` rows."""
    column = join(parts, present)
    if isinstance(column, Packed):
        rows = np.flatnonzero(present)
        kinds = np.bincount(column.data[(column.ends - column.lengths)[rows]], minlength=128)
        texts, binaries, others = (int(kinds[ord(kind)]) for kind in "tbj")
        if texts > binaries > 0:
            notes.warn(f"{binaries:,} values of the field {name!r} are no UTF-8 text, so it is bytes in every row")
        if (texts and binaries) or (others and re.search(rb'null|"', column.data.data)) or 0 < others < len(rows):
            column = _of_one_type(name, column[rows].tolist(), present, lone_strings, notes)
    # A tf.Example holds even one number as a list.
    return column[:, 0] if isinstance(column, np.ndarray) and column.shape[1:] == (1,) else column


def _of_one_type(name: str, values: list[Any], present: NDArray[np.bool_], lone_strings: bool, notes: Notes) -> Field:
    if nulls := values.count(None):
        notes.warn(f"{nulls:,} samples lack the field {name!r}; they get None, or NaN among numbers")
    if (numbers := _with_nans(values)) is not None:
        return join([numbers], present)
    if lone_strings and any(isinstance(value, list) and len(value) > 1 for value in values):
        values = [[value] if isinstance(value, str | bytes) else value for value in values]
    if not any(map(_has_bytes, values)):
        return join([Packed.of(values)], present)
    column = np.full(len(present), b"", object)
    column[present] = objects(map(_as_bytes, values))
    return column


def _with_nans(values: list[Any]) -> NDArray[np.float64] | None:
    given = [value for value in values if value is not None]
    with contextlib.suppress(ValueError):  # lists of different lengths
        cells = np.array(given, object)
        if cells.size and all(map(_fits_a_float, cells.flat)):
            numbers = np.full((len(values), *cells.shape[1:]), np.nan)
            numbers[[value is not None for value in values]] = cells.astype(np.float64)
            return numbers
    return None


def _fits_a_float(cell: Any) -> bool:
    return cell is None or isinstance(cell, float) or (isinstance(cell, int) and abs(cell) <= EXACT_FLOATS)


def _has_bytes(value: Any) -> bool:
    if isinstance(value, list):
        return any(map(_has_bytes, value))
    return isinstance(value, bytes) or (isinstance(value, str) and value.startswith(_BYTES_MARK))


def _as_bytes(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_as_bytes, value))
    if not isinstance(value, str) or isinstance(value, FilePath):
        return value
    return value[1:].encode("latin-1") if value.startswith(_BYTES_MARK) else value.encode(errors="surrogatepass")
