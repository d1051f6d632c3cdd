"""A stream cannot refuse a label before the run, so one that has no class makes only its record bad."""

import re
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from gpuloader.sources.fields import Packed
from gpuloader.sources.shards.index import Index

_RECORD = re.compile(r"^.*?, record \d+( \(.*?\))? (?=has )")


def without_stray_labels(index: Index, label_columns: Sequence[int], read: Callable[[Index], object]) -> Index:
    """`read` raises ValueError for an index with such a label. They are found by halving the distinct labels."""
    records = np.flatnonzero(index.good).tolist()
    columns = (index.columns[column][np.arange(len(records))].tolist() for column in label_columns)
    by_label: dict[str, list[int]] = {}
    for record, label in zip(records, zip(*columns, strict=True), strict=False):
        by_label.setdefault(repr(label), []).append(record)

    def strays(groups: list[list[int]]) -> Iterator[tuple[int, str]]:
        others = set(records).difference(*groups)
        try:
            read(_with_faults(index, dict.fromkeys(others, "")))
        except ValueError as error:
            if len(groups) == 1:
                yield from ((record, _RECORD.sub("it ", str(error))) for record in groups[0])
            else:
                yield from strays(groups[: len(groups) // 2])
                yield from strays(groups[len(groups) // 2 :])

    return _with_faults(index, dict(strays(list(by_label.values())))) if by_label else index


def _with_faults(index: Index, faults: dict[int, str]) -> Index:
    good = index.good.copy()
    good[list(faults)] = False
    kept, bad = np.flatnonzero(good[index.good]), np.flatnonzero(~index.good).tolist()
    faults = faults | {record: index.faults[place] for place, record in enumerate(bad)}
    return index._replace(
        good=good,
        faults=Packed.of(faults[record] for record in sorted(faults)),
        columns=[Packed.of(each[kept]) if isinstance(each, Packed) else each[kept] for each in index.columns],
    )
