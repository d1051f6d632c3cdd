"""A further column as a field."""

import re

import numpy as np

from gpuloader.sources.column import COMMA_NUMBER, MISSING, Column, all_match, count_matches, floats
from gpuloader.sources.fields import Field, Packed, as_field
from gpuloader.sources.notes import Notes
from gpuloader.sources.tables.large_cells import Cells, python_cells

# An id such as 007, or one too long for int64, stays text.
_INTEGER = r"[-+]?(?:0|[1-9]\d{0,17})"
_EXPONENT = r"(?:[eE][-+]?\d{1,3})?"
_NUMBER = rf"(?:{_INTEGER}(?:\.\d*)?|[-+]?\.\d+){_EXPONENT}|[-+]?(?i:inf|infinity)"
_THOUSANDS = r"[-+]?(?:0|[1-9]\d{0,2}(?:,\d{3})?)"
_LONG_INTEGER = r"[-+]?\d{16,}"  # which a float would round


def typed_field(column: Column) -> Field | Cells:
    if isinstance(column.values, np.ndarray):
        # A stack of masks is too large to copy.
        return column.values.astype(column.values.dtype.newbyteorder("="), copy=column.values.ndim < 3)
    if column.is_text:
        return Packed.of_text(list(column.values))
    return python_cells(column.values) or as_field(list(column.values))


def parsed_field(column: Column, decimal: str | None, usual_decimal: str | None, notes: Notes) -> Field:
    """For cells of a text file, which do not say whether they are numbers."""
    cells = list(column.values)
    if all_match(_INTEGER, cells):
        return np.fromiter(map(int, cells), np.int64)
    if all_match(MISSING, cells):
        return Packed.of_text(cells)
    if all_match(f"{_NUMBER}|{MISSING}", cells):
        if not (all_match(f"{_INTEGER}|{MISSING}", cells) and count_matches(_LONG_INTEGER, cells)):
            return floats(cells)
        notes.warn(f"the field {column.name!r} stays text, since it has missing values and numbers too long for floats")
    elif not decimal and all_match(f"{COMMA_NUMBER}|{MISSING}", cells) and "," in "".join(cells):
        if usual_decimal == "," and not all_match(f"{_THOUSANDS}|{MISSING}", cells):
            return floats(column.with_decimal_points().values)
        row = next(row for row, cell in enumerate(cells) if "," in cell)
        notes.warn(
            f"the field {column.name!r} stays text, since {column.where(row)} has the comma of {cells[row]!r}; pass "
            'decimal="," if its numbers are fractions'
        )
    elif 2 * count_matches(f"{_NUMBER}|{COMMA_NUMBER}", cells) > len(cells) and not all_match(r"\d*", cells):
        row = next(row for row, cell in enumerate(cells) if not re.fullmatch(f"{_NUMBER}|{MISSING}", cell))
        notes.warn(
            f"the field {column.name!r} stays text, since {column.where(row)} has {cells[row]!r:.60} among its "
            "numbers; write a number there, or leave the cell empty"
        )
    return Packed.of_text(cells)
