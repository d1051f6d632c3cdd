"""Each shard's records as arrays, which are kept in the cache so that a shard is scanned once."""

import contextlib
import dataclasses
import io
import json
import os
import sys
import time
import zipfile
import zlib
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuloader.core import cache, waiting
from gpuloader.core.digest import digest
from gpuloader.sources import remote
from gpuloader.sources.fields import Field, Packed
from gpuloader.sources.machine_errors import explained
from gpuloader.sources.notes import Notes
from gpuloader.sources.remote import Stored
from gpuloader.sources.shards.columns import stored_column
from gpuloader.sources.shards.format import Contents, Format, MissingFieldError, Record

_VERSION = 4
_SHARDS_AT_ONCE = 8
_PROBE_BYTES = 1 << 14
_MEMBER_COUNT = slice(-12, -10)  # in the record that ends a zip
_TICK, _COARSE_TICK = 0.02, 2.0  # of file systems' clocks, in seconds


class Index(NamedTuple):
    spans: NDArray[np.int64]  # each record's offset and length
    parts: NDArray[np.int64]  # each part's rows and bytes
    good: NDArray[np.bool_]
    marks: NDArray[np.uint32]  # a checksum of all that is known of each record
    keys: Packed
    faults: Packed  # of the records that are not good
    columns: list[Field]  # of the good records
    classes: list[str]
    missing: tuple[str, Sequence[str], str] | None  # a field that the shard lacks, those that it has, and advice
    notes: Notes


def cache_key(shard: Stored, *parts: object) -> str:
    return digest(repr((_VERSION, tuple(shard), parts)))


def probed(shard: Stored) -> Stored:
    """Times alone can be equal for two files, and some stores tell none."""
    if shard.exact:
        return shard
    starts = sorted({0, max(shard.size - _PROBE_BYTES, 0)})
    return shard._replace(probe=digest(*(remote.read_range(shard, start, _PROBE_BYTES) for start in starts)))


def index_shards(kind: Format, shards: Sequence[Stored]) -> list[tuple[Stored, Index]]:
    """The shards come back probed."""
    with _progress(sum(shard.size for shard in shards)) as advance:

        def index(shard: Stored) -> tuple[Stored, Index]:
            with explained(shard.location):
                found = index_shard(kind, shard := probed(shard), lambda: advance(0, True))
            advance(shard.size, False)
            return shard, found

        # The first goes alone, so that a wrong field name is refused at once.
        if missing := (first := index(shards[0]))[1].missing:
            raise MissingFieldError(missing[0], missing[1], shards[0].location, missing[2])
        with waiting.thread_pool(_SHARDS_AT_ONCE, "gpuloader-index") as pool:
            return [first, *pool.map(index, shards[1:])]


def index_shard(kind: Format, shard: Stored, on_scan: Callable[[], None] = lambda: None) -> Index:
    key = cache_key(shard, kind)
    if found := _load(name := f"{key}.npz"):
        return found
    on_scan()
    outwait_tick(shard)
    with cache.locked(f"index-{key}"):  # ranks that start together scan it once
        return _load(name) or _save(name, index_of(kind, kind.scan(shard)))


def outwait_tick(shard: Stored) -> None:
    """A second write within one tick of the file system's clock would leave the version as it is."""
    if not remote.is_url(shard.location):
        changed = os.stat(shard.location).st_ctime
        tick = _TICK if changed % 1 else _COARSE_TICK
        if 0 <= (age := time.time() - changed) < tick:
            time.sleep(tick - age)


@contextlib.contextmanager
def _progress(total: int) -> Iterator[Callable[[int, bool], None]]:
    """The bar appears only once a shard has to be scanned."""
    from rich.console import Console
    from rich.progress import BarColumn, DownloadColumn, Progress, TextColumn, TimeRemainingColumn

    columns = TextColumn("indexing shards"), BarColumn(), DownloadColumn(), TimeRemainingColumn()
    bar = Progress(*columns, console=Console(file=sys.stderr), redirect_stdout=False, redirect_stderr=False)
    task = bar.add_task("", total=total)

    def advance(size: int, show: bool) -> None:
        bar.advance(task, size)
        if show:
            bar.start()

    try:
        yield advance
    finally:
        if bar.live.is_started:
            bar.stop()


def index_of(kind: Format, contents: Contents) -> Index:
    records = contents.records
    good = [record for record in records if not record.fault]
    return Index(
        np.array([record[:2] for record in records], np.int64).reshape(-1, 2),
        np.array(contents.parts, np.int64).reshape(-1, 2),
        np.array([not record.fault for record in records], bool),
        np.array([zlib.crc32(repr(record[:4]).encode()) for record in records], np.uint32),
        Packed.of(record.key for record in records),
        Packed.of(str(record.fault) for record in records if record.fault),
        [stored_column([record.values[column] for record in good]) for column in range(len(kind.columns))],
        contents.classes,
        _missing(records, good),
        contents.notes,
    )


def _missing(records: list[Record], good: list[Record]) -> tuple[str, Sequence[str], str] | None:
    """A further field that no good record has, or without good records a field that most lack."""
    if good:
        lacks = [lack for record in good for lack in record.lacks]
        needed = Counter(lack.name for lack in lacks)
        lacks = [lack for lack in lacks if needed[lack.name] == len(good)]
    else:
        lacks = [record.fault for record in records if isinstance(record.fault, MissingFieldError)]
        lacks *= 2 * len(lacks) > len(records)
    usual = Counter((lack.name, tuple(lack.found), lack.advice) for lack in lacks).most_common(1)
    return usual[0][0] if usual else None


def _save(file_name: str, index: Index) -> Index:
    arrays: dict[str, Any] = {name: getattr(index, name) for name in ("spans", "parts", "good", "marks")}
    arrays["notes"] = json.dumps([len(index.columns), index.classes, index.missing, dataclasses.asdict(index.notes)])
    fields: list[tuple[object, Field]] = [("keys", index.keys), ("faults", index.faults), *enumerate(index.columns)]
    for name, field in fields:
        arrays[f"{name}"] = field.data if isinstance(field, Packed) else field
        if isinstance(field, Packed):
            arrays[f"{name} lengths"] = field.lengths
    size = sum(np.asarray(array).nbytes for array in arrays.values())
    cache.store("indexes", file_name, size, lambda file: np.savez(file, **arrays))
    return index


def _load(file_name: str) -> Index | None:
    for path in cache.places("indexes", file_name):
        try:
            return _index_from(_arrays(path))
        except MemoryError:
            raise
        except Exception:  # zipfile has no one error for damage
            continue
    return None


def _arrays(path: Path) -> dict[str, NDArray[Any]]:
    """np.load parses a member before its CRC is checked, and overlooks members that damage has hidden."""
    with zipfile.ZipFile(io.BytesIO(data := path.read_bytes())) as archive:
        members = archive.infolist()
        if min(len(members), 0xFFFF) != int.from_bytes(data[_MEMBER_COUNT], "little"):
            raise zipfile.BadZipFile
        return {each.filename.removesuffix(".npy"): np.load(io.BytesIO(archive.read(each))) for each in members}


def _index_from(saved: dict[str, NDArray[Any]]) -> Index:
    def field(name: object) -> Any:
        values, lengths = saved[f"{name}"], saved.get(f"{name} lengths")
        return values if lengths is None else Packed.split(values, lengths)

    count, classes, missing, notes = json.loads(saved["notes"].item())
    spans, parts, good, marks, keys, faults = map(field, Index._fields[:6])
    columns = list(map(field, range(count)))
    return Index(spans, parts, good, marks, keys, faults, columns, classes, missing, Notes(**notes))
