"""Which column of a list holds the paths, and which the labels, when the caller does not say."""

from collections.abc import Callable, Collection

from gpuloader.sources.column import quoted
from gpuloader.sources.extensions import is_image_name, is_path
from gpuloader.sources.notes import Notes
from gpuloader.sources.tables import names
from gpuloader.sources.tables.base import Table, plain_name

_TRIED_FILES, _TRIED_COLUMNS = 3, 32


def path_column(table: Table, is_file: Callable[[str], bool]) -> int:
    samples = dict(enumerate(map(table.sample, range(len(table.names)))))

    def called(usual: Collection[str], numbers: Collection[int]) -> list[int]:
        return [number for number in numbers if plain_name(table.names[number]) in usual]

    def holding(test: Callable[[str], bool]) -> list[int]:
        return [number for number, cells in samples.items() if 2 * sum(map(test, cells)) > len(cells)]

    found = (
        holding(is_image_name)
        or called(names.PATHS, samples)
        or holding(is_path)
        or [number for number, cells in samples.items() if is_image_name(cells[0])]
        or [number for number in list(samples)[:_TRIED_COLUMNS] if all(map(is_file, samples[number][:_TRIED_FILES]))]
        or called(names.IDS, samples)
        or [0]
    )
    if len(found := called(names.PATHS, found) or called(names.IDS, found) or found) > 1:
        raise ValueError(f"{_quoted(table, found)} may each hold the paths; pass one as image=")
    return found[0]


def named_label_columns(table: Table, taken: Collection[int]) -> list[int]:
    others = {number: plain_name(name) for number, name in enumerate(table.names) if number not in taken}
    return [number for number, name in others.items() if name == "label"] or [
        number for number, name in others.items() if name in names.LABELS
    ]


def label_column(table: Table, taken: Collection[int], notes: Notes) -> int | None:
    others = {number: plain_name(name) for number, name in enumerate(table.names) if number not in taken}
    named = named_label_columns(table, taken)
    found = named or [
        number
        for number, name in others.items()
        if name not in names.NO_LABELS and (table.has_names or any(table.sample(number)) or _is_used(table, number))
    ]
    if len(found) > 1:
        raise ValueError(
            f"the columns {_quoted(table, found)} may each hold the labels; pass one as label=, a list of them for "
            "several labels a row, or label=None"
        )
    if named or (found and not table.has_names):
        return found[0]
    if found and others[found[0]] not in names.UNRELATED:
        name = table.names[found[0]]
        notes.warn(
            f"the column {name!r} is taken for the label, as the only one left; pass label={name!r} or label=None"
        )
        return found[0]
    if unused := [number for number, name in others.items() if name not in names.TEXTS and table.has_names]:
        notes.warn(
            f"it has no labels, since no column is named as one; if one of {_quoted(table, unused)} holds them, pass "
            "it as label=, and otherwise label=None"
        )
    return None


def _is_used(table: Table, number: int) -> bool:
    return any(table.column(number).values)


def _quoted(table: Table, numbers: list[int]) -> str:
    return quoted(table.names[number] for number in numbers)
