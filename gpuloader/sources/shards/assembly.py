"""Puts the indexes of all shards together as one table."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuloader.core import cache
from gpuloader.core.columns import Positions
from gpuloader.sources.fields import Labels, MultiHot, Packed, join
from gpuloader.sources.labels.reading import LabelOptions
from gpuloader.sources.notes import Notes
from gpuloader.sources.remote import Stored
from gpuloader.sources.shards.columns import joined_column
from gpuloader.sources.shards.format import Format
from gpuloader.sources.shards.index import Index
from gpuloader.sources.shards.labels import StoredLabels, read_labels
from gpuloader.sources.shards.table import PART, ShardTable
from gpuloader.sources.shards.watch import Watch
from gpuloader.sources.table import pack


def assemble(
    description: str,
    kind: Format,
    indexed: Sequence[tuple[Stored, Index]],
    notes: Notes,
    names: Sequence[Sequence[str]] | None = None,
    options: LabelOptions = LabelOptions(),  # noqa: B008 (a tuple)
) -> ShardTable:
    """`names` are each shard's classes, if they are not in the shard."""
    shards, indexes = [shard for shard, _ in indexed], [index for _, index in indexed]
    good, spans = np.concatenate([each.good for each in indexes]), np.concatenate([each.spans for each in indexes])
    starts = np.cumsum([0, *(len(index.good) for index in indexes[:-1])])
    causes = _joined([index.faults for index in indexes])
    faults = {row: causes[at] for at, row in enumerate(np.flatnonzero(~good).tolist())}
    columns = list(zip(*(index.columns for index in indexes), strict=True))
    _gather_notes(kind, indexed, notes)
    labels, classes = None, None
    if kind.label is not None and good.any():
        names = names or [index.classes for index in indexes]
        rows = np.flatnonzero(good)

        def where(place: int) -> str:
            shard = int(starts.searchsorted(rows[place], "right")) - 1
            return f"{shards[shard].location}, record {rows[place] - starts[shard]}"

        found = read_labels(StoredLabels(kind.label, columns.pop(0), names, kind.untyped, where), options, notes)
        labels, classes = _with_bad_rows(found.labels, good), found.classes
        faults |= {int(rows[place]): fault for place, fault in found.faults.items()}
        if kind.untyped:  # there, fingerprints count a bad label's record as empty
            spans[rows[list(found.faults)]] = 0
    if len(faults) == len(good):
        _refuse_all(description, indexed, faults)
    bad_rows = sorted(faults)
    return ShardTable(
        description,
        *pack("", (shard.location for shard in shards)),
        labels,
        classes,
        {
            name: joined_column(name, parts, good, kind.lone_strings, notes)
            for name, parts in zip(kind.fields, columns, strict=True)
        },
        notes,
        kind=kind,
        watch=Watch(kind, shards, indexes),
        shard_starts=starts,
        parts=_parts(indexed, starts, spans if kind.untyped else None),
        offsets=spans[:, 0].copy(),
        lengths=spans[:, 1].copy(),
        keys=_joined([index.keys for index in indexes]),
        bad_rows=np.array(bad_rows, np.int64),
        faults=Packed.of(faults[row] for row in bad_rows),
    )


def _with_bad_rows(labels: Labels, good: NDArray[np.bool_]) -> Labels:
    if isinstance(labels, MultiHot):
        return MultiHot(labels.numbers, labels.starts[np.concatenate([[0], np.cumsum(good)])], labels.width)
    return join([labels], good)  # type: ignore[return-value]


def _gather_notes(kind: Format, indexed: Sequence[tuple[Stored, Index]], notes: Notes) -> None:
    told = list(dict.fromkeys(line for _, index in indexed for line in index.notes.understood))
    if not any(line.startswith("images") for line in told):
        told.insert(0, f"images: the {kind.noun} {kind.image!r}")
    notes.understood += [*told, "labels: none" if kind.label is None else f"labels: the {kind.noun} {kind.label!r}"]
    warned = [f"{shard.location}: {message}" for shard, index in indexed for message in index.notes.warnings]
    for message in warned[:3]:
        notes.warn(message)
    if len(warned) > 3:
        notes.warn(f"{len(warned) - 3:,} more warnings about single shards are not shown")
    for shard, index in indexed:
        if not len(index.good):
            notes.leave_out(shard.location, "a shard without records")
        for reason, members in index.notes.left_out.items():
            for member in members:
                notes.leave_out(f"{shard.location}/{member}", reason)


def _refuse_all(description: str, indexed: Sequence[tuple[Stored, Index]], faults: dict[int, str]) -> None:
    for shard, index in indexed:
        if len(index.good):
            raise ValueError(f"{description} has no usable record; {shard.location}, record 0: {faults[0]}")
    raise ValueError(f"{description} has no records; pass shards that hold some")


def _joined(parts: list[Packed]) -> Packed:
    return Packed.split(np.concatenate([each.data for each in parts]), np.concatenate([each.lengths for each in parts]))


def _parts(indexed: Sequence[tuple[Stored, Index]], starts: Positions, spans: Positions | None) -> NDArray[Any]:
    """With `spans`, a part ends with the last of its images."""
    parts, capacity = [], cache.capacity()
    for at, ((shard, index), start) in enumerate(zip(indexed, starts.tolist(), strict=True)):
        for number, (rows, whole) in enumerate(index.parts.tolist() or [(len(index.good), -1)]):
            size = whole if spans is None or whole < 0 else int(spans[start : start + rows].sum(1).max())
            if size > capacity:
                raise ValueError(
                    f"{shard.location} unpacks {size / 1e9:.3g} GB at once, but the cache holds "
                    f"{capacity / 1e9:.3g} GB; raise {cache.SIZE_VARIABLE}, or write smaller shards or row groups"
                )
            if rows:
                parts.append((at, number, start, size))
            start += rows
    return np.array(parts, PART)
