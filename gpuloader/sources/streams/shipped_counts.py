"""The counts that lie beside the shards or in them.

Which source a count comes from depends only on what the store holds, so that all ranks arrive at the same.
"""

from collections import Counter
from collections.abc import Sequence
from urllib.parse import quote

import numpy as np

from gpuloader.core.columns import Positions
from gpuloader.sources import remote
from gpuloader.sources.machine_errors import explained
from gpuloader.sources.notes import Notes
from gpuloader.sources.shards.format import Format
from gpuloader.sources.shards.parquet import Parquet
from gpuloader.sources.streams.count_formats import OWN_NAME, named_counts, parsed
from gpuloader.sources.streams.count_names import UNKNOWN, WEB, counts_by_name, plain_path, plain_paths
from gpuloader.sources.streams.count_values import as_counts
from gpuloader.sources.streams.footers import footer_count
from gpuloader.sources.streams.index_command import index_advice
from gpuloader.sources.streams.sidecars import beside, query_of, read_if_there, uncached

# Hugging Face's dataset_info.json beside Parquet tables counts other files, so only TFDS's is read.
_FILES = {
    "webdataset": ("sizes.json", "_info.json", OWN_NAME),
    "tfrecord": ("dataset_info.json", "sizes.json", OWN_NAME),
    "parquet": (OWN_NAME,),
}
MANY_REQUESTS = 1000


class _NoStatsError(Exception):
    """Ends the requests at the first shard that has none."""


def shipped_counts(kind: Format, locations: Sequence[str], notes: Notes) -> Positions:
    paths = plain_paths(locations)
    folders: dict[str, list[int]] = {}
    for number, path in enumerate(paths):
        folders.setdefault(path.rpartition("/")[0], []).append(number)
    queries = {folder: _shared_query(locations, numbers) for folder, numbers in folders.items()}
    counts, sources = np.full(len(paths), UNKNOWN, np.int64), Counter[str]()

    asked = [(folder, name) for folder in folders for name in _FILES[kind.call]]
    files = [beside(locations[folders[folder][0]], name) + queries[folder] for folder, name in asked]
    doubts, partial = [], []
    for (folder, name), data in zip(asked, remote.at_once(read_if_there, files), strict=True):
        if data is not None:
            numbers, file = folders[folder], f"{folder}/{name}"
            found, known = _file_counts(data, file, [paths[number] for number in numbers]), counts[numbers]
            if len(differ := np.flatnonzero((known != UNKNOWN) & (found != UNKNOWN) & (known != found))):
                at = differ[0]
                doubts.append(
                    f"{paths[numbers[at]]} is taken to hold {known[at]:,} samples, as its data set says, but {file} "
                    f"gives {found[at]:,}; pass counts={file!r} if that is right"
                )
            counts[numbers] = np.where(known == UNKNOWN, found, known)
            sources[name] += int(((known == UNKNOWN) & (found != UNKNOWN)).sum())
            partial += [file] * bool((found == UNKNOWN).any())
    notes.warnings += doubts[:1]

    rest = np.flatnonzero(counts == UNKNOWN).tolist()
    if rest and isinstance(kind, Parquet):
        counts[rest], sources["the footers"] = _footer_counts([locations[number] for number in rest], notes), len(rest)
    elif rest:

        def successes(number: int) -> int:
            folder, _, name = paths[number].rpartition("/")
            name = f"{kind.file_names.sub('', name)}_stats.json"
            file = beside(locations[number], quote(name) if uncached(locations[number]).startswith(WEB) else name)
            if (count := _successes(file + queries[folder], f"{folder}/{name}")) is None:
                raise _NoStatsError(paths[number], name)
            return count

        try:
            # The first goes alone, since most data sets have no such files.
            counts[rest] = [successes(rest[0]), *remote.at_once(successes, rest[1:])]
        except _NoStatsError as error:
            path, stats = error.args
            raise ValueError(_no_count(kind, locations, path, stats, partial)) from None
        sources["img2dataset's _stats.json files"] = len(rest)

    if max(len(rest), len(folders)) > MANY_REQUESTS:
        advice = index_advice(kind, locations, one_file=len(folders) > MANY_REQUESTS)
        notes.warn(f"each rank reads {len(rest) + len(files):,} files for the counts; to start sooner, {advice}")
    notes.understood.append(f"counts: from {', '.join(+sources)}")
    return counts


def _shared_query(locations: Sequence[str], numbers: list[int]) -> str:
    """A token that all shards have may open the files beside them too."""
    query = query_of(locations[numbers[0]])
    return query if query and all(locations[number].endswith(query) for number in numbers) else ""


def _file_counts(data: bytes, file: str, paths: list[str]) -> Positions:
    try:
        named = named_counts(parsed(data))
    except ValueError as error:
        raise ValueError(f"{file}: {error}; mend or delete it, or pass counts=") from None
    return counts_by_name(named, paths, file.rpartition("/")[0], file)


def _successes(location: str, file: str) -> int | None:
    if (data := read_if_there(location)) is None:
        return None
    try:
        stats = parsed(data)
    except ValueError as error:
        raise ValueError(f"{file}: {error}; mend it, run gpuloader index, or pass counts=") from None
    if not isinstance(stats, dict) or "successes" not in stats:
        return None
    return int(as_counts([stats["successes"]], lambda _: f'"successes" in {file}')[0])


def _footer_counts(locations: list[str], notes: Notes) -> list[int]:
    def count(location: str) -> tuple[int, str]:
        with explained(location):
            if not (shard := remote.describe(uncached(location))):
                raise IsADirectoryError(f"{location} is a folder, not a Parquet table")
            return footer_count(shard)

    found = remote.at_once(count, locations)
    if damaged := [(location, damage) for location, (_, damage) in zip(locations, found, strict=True) if damage]:
        notes.warn(
            f"{len(damaged):,} of the tables cannot be counted, and each stands for one bad sample; mend them or "
            f"leave them out. The first is {plain_path(damaged[0][0])}: {damaged[0][1]}"
        )
    return [count for count, _ in found]


def _no_count(kind: Format, locations: Sequence[str], path: str, stats: str, partial: list[str]) -> str:
    files = [file for file in partial if file.rpartition("/")[0] == path.rpartition("/")[0]]
    cause = (
        f"{' and '.join(files)} gives none for it, and there is no {stats}"
        if files
        else f"no {', '.join(_FILES[kind.call])} or {stats} can be read beside it"
    )
    return (
        f"a stream needs the number of samples in each shard, but that of {path} is unknown: {cause}. Pass counts= as "
        f"a number, a list, a dict or a file, or {index_advice(kind, locations)}"
    )
