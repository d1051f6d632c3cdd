"""Each shard's records as arrays, which are kept in the cache so that a shard is scanned once."""

import contextlib
import json
import os
import sys
import tempfile
import zipfile
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuloader.core import cache
from gpuloader.core.digest import digest
from gpuloader.sources.fields import Field, Packed, as_field
from gpuloader.sources.remote import Stored
from gpuloader.sources.shards.format import Contents, Format, MissingFieldError, Record

_VERSION = 1
_SHARDS_AT_ONCE = 8


class Index(NamedTuple):
    spans: NDArray[np.int64]  # each record's offset and length
    parts: NDArray[np.int64]  # each part's rows and bytes
    good: NDArray[np.bool_]
    keys: Packed
    faults: Packed  # of the records that are not good
    columns: list[Field]  # of the good records
    classes: list[str]
    missing: tuple[str, Sequence[str]] | None  # if no record is good: a field that most lack, and those they have


def cache_key(shard: Stored, *parts: object) -> str:
    return digest(repr((_VERSION, tuple(shard), parts)))


def index_shards(kind: Format, shards: Sequence[Stored]) -> list[Index]:
    with _progress(sum(shard.size for shard in shards)) as advance:

        def index(shard: Stored) -> Index:
            key = cache_key(shard, kind)
            path = cache.folder("indexes") / f"{key}.npz"
            if not (found := _load(path)):
                advance(0, True)
                with cache.locked(f"index-{key[:2]}"):  # ranks that start together scan it once
                    found = _load(path) or _save(path, _arrays(kind, kind.scan(shard)))
            advance(shard.size, False)
            return found

        # The first goes alone, so that a wrong field name is refused at once.
        if (first := index(shards[0])).missing:
            raise MissingFieldError(*first.missing, shards[0].location)
        with ThreadPoolExecutor(_SHARDS_AT_ONCE, "gpuloader-index") as pool:
            return [first, *pool.map(index, shards[1:])]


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


def _arrays(kind: Format, contents: Contents) -> Index:
    records = contents.records if kind.label is None else [_with_label_checked(each) for each in contents.records]
    good = [record for record in records if not record.fault]
    lacks = Counter((fault.name, tuple(fault.found)) for *_, fault in records if isinstance(fault, MissingFieldError))
    return Index(
        np.array([record[:2] for record in records], np.int64).reshape(-1, 2),
        np.array(contents.parts, np.int64).reshape(-1, 2),
        np.array([not record.fault for record in records], bool),
        Packed.of(record.key for record in records),
        Packed.of(str(record.fault) for record in records if record.fault),
        [as_field([record.values[column] for record in good]) for column in range(len(kind.columns))],
        contents.classes,
        lacks.most_common(1)[0][0] if not good and 2 * lacks.total() > len(records) else None,
    )


def _with_label_checked(record: Record) -> Record:
    if record.fault or isinstance(record.values[0], int | str):
        return record
    advice = "not one integer or class name; pass label=None, and its name in fields"
    return record._replace(fault=f"its label is {record.values[0]!r:.60}, {advice}")


def _save(path: Path, index: Index) -> Index:
    arrays: dict[str, Any] = {"spans": index.spans, "parts": index.parts, "good": index.good}
    arrays["notes"] = json.dumps([len(index.columns), index.classes, index.missing])
    fields: list[tuple[object, Field]] = [("keys", index.keys), ("faults", index.faults), *enumerate(index.columns)]
    for name, field in fields:
        arrays[f"{name}"] = field.data if isinstance(field, Packed) else field
        if isinstance(field, Packed):
            arrays[f"{name} lengths"] = field.lengths
    # A full disk only costs another scan.
    with contextlib.suppress(OSError), tempfile.TemporaryDirectory(dir=path.parent) as folder:
        np.savez(partial := Path(folder, path.name), **arrays)
        os.replace(partial, path)
    return index


def _load(path: Path) -> Index | None:
    def field(name: object) -> Any:
        values, lengths = saved[f"{name}"], saved.get(f"{name} lengths")
        return values if lengths is None else Packed.split(values, lengths)

    try:
        with path.open("rb") as file, np.load(file) as saved:
            count, classes, missing = json.loads(saved["notes"].item())
            spans, parts, good, keys, faults = map(field, Index._fields[:5])
            return Index(spans, parts, good, keys, faults, list(map(field, range(count))), classes, missing)
    except (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile):
        return None
