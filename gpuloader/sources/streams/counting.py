"""Counts shards by reading them. Ranks take turns in the list, and rank 0 gathers what they found."""

import contextlib
import queue
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from typing import BinaryIO, NamedTuple

import numpy as np

from gpuloader.core import cache, waiting
from gpuloader.core.digest import digest
from gpuloader.sources import remote
from gpuloader.sources.download import download
from gpuloader.sources.machine_errors import explained
from gpuloader.sources.shards.format import Format
from gpuloader.sources.shards.index import outwait_tick, probed
from gpuloader.sources.shards.parquet import Parquet
from gpuloader.sources.stored import ChangedError, Stored
from gpuloader.sources.streams.count_formats import OWN_NAME
from gpuloader.sources.streams.count_names import plain_paths
from gpuloader.sources.streams.counts_file import CountsFile, Entry
from gpuloader.sources.streams.footers import footer_count
from gpuloader.sources.streams.scanning import scan_whole
from gpuloader.sources.streams.sidecars import beside, uncached

PATIENCE = 600.0  # seconds without news, after which rank 0 counts what the others left
_SHARDS_AT_ONCE, _FOOTERS_AT_ONCE = 4, 16  # each download takes its size on the cache's disk
_PAUSE, _LONGEST_PAUSE, _BETWEEN_REPORTS = 0.05, 5.0, 30.0

Say = Callable[[str], None]


class Place(NamedTuple):
    """Of one shard, and of its count."""

    location: str
    path: str
    file: CountsFile


class _Job(NamedTuple):
    shard: Stored
    file: CountsFile
    name: str
    stamp: str

    @property
    def entry(self) -> Entry | None:
        return self.file.find(self.name, self.stamp)


def open_places(locations: Sequence[str], output: str | None) -> list[Place]:
    """Each shard once, sorted. Without `output`, each folder has its own file, so any part of them finds its counts."""
    files: dict[str, CountsFile] = {}
    places = []
    for path, location in sorted(dict(zip(plain_paths(locations), map(uncached, locations), strict=True)).items()):
        if (key := output or path.rpartition("/")[0]) not in files:
            files[key] = CountsFile(output or beside(location, OWN_NAME))
        places.append(Place(location, path, files[key]))
    remote.at_once(CountsFile.open, list(files.values()))
    return places


def count_shards(kind: Format, places: list[Place], rank: int, ranks: int, say: Say) -> tuple[int, dict[str, Entry]]:
    """How many this rank read, and on rank 0 the entry for each path."""
    jobs = remote.at_once(lambda place: _job(kind, place), places[rank::ranks] if rank else places)
    read = _count(kind, jobs if rank else jobs[::ranks], say)
    if rank:
        return read, {}
    read += _count(kind, _wait(jobs, ranks, say), say)
    found = [(job, entry) for job in jobs if (entry := job.entry)]
    for file, entries in _by_file(found).items():
        file.finish(entries)
    return read, {place.path: entry for place, (_, entry) in zip(places, found, strict=True)}


def describe_shard(location: str) -> Stored:
    try:
        with explained(location):
            shard = remote.describe(location)
    except FileNotFoundError:
        shard = None
    if not shard:
        raise FileNotFoundError(f"the shard {location} does not exist or is no file; check its path or range")
    return shard


def _job(kind: Format, place: Place) -> _Job:
    shard = describe_shard(place.location)
    version = shard.version or probed(shard).probe
    stamp = digest(repr((shard.size, version, kind.call, kind.image, kind.label)))
    return _Job(shard, place.file, place.file.name_of(place.path), stamp)


def _by_file(found: list[tuple[_Job, Entry]]) -> dict[CountsFile, dict[str, Entry]]:
    files: dict[CountsFile, dict[str, Entry]] = {}
    for job, entry in found:
        files.setdefault(job.file, {})[job.name] = entry
    return files


def _count(kind: Format, jobs: list[_Job], say: Say) -> int:
    jobs, done, reported = [job for job in jobs if not job.entry], 0, time.monotonic()
    finished: queue.SimpleQueue[Future[tuple[_Job, Entry]]] = queue.SimpleQueue()
    with waiting.thread_pool(
        _FOOTERS_AT_ONCE if isinstance(kind, Parquet) else _SHARDS_AT_ONCE, "gpuloader-count"
    ) as pool:
        for job in jobs:
            pool.submit(_read, kind, job).add_done_callback(finished.put)
        while done < len(jobs):
            futures = [finished.get()]
            time.sleep(_PAUSE)  # so that small shards share a piece
            futures += [finished.get() for _ in range(finished.qsize())]
            for file, entries in _by_file([future.result() for future in futures if not future.exception()]).items():
                file.add(entries)
            done += len([future.result() for future in futures])  # a failure is raised once the rest is saved
            if time.monotonic() - reported > _BETWEEN_REPORTS:
                say(f"{done:,} of {len(jobs):,} shards are counted")
                reported = time.monotonic()
    return len(jobs)


def _read(kind: Format, job: _Job) -> tuple[_Job, Entry]:
    with explained(job.shard.location):
        outwait_tick(job.shard)
        count, damage = footer_count(job.shard) if isinstance(kind, Parquet) else _scanned(kind, job.shard)
        if not remote.is_url(job.shard.location) and remote.describe(job.shard.location) != job.shard:
            raise ChangedError(f"{job.shard.location} changed while it was counted; run again once it is complete")
    return job, Entry(count, job.stamp, damage)


def _scanned(kind: Format, shard: Stored) -> tuple[int, str]:
    with _at_hand(shard) as file:
        index, unpacked = scan_whole(kind, shard, file)
        unpacked.close()
    count, bad = len(index.good), np.flatnonzero(~index.good)
    return count, f"{len(bad):,} bad of {count:,}; record {bad[0]}: {index.faults[0]}" if len(bad) else ""


@contextlib.contextmanager
def _at_hand(shard: Stored) -> Iterator[BinaryIO]:
    if not remote.is_url(shard.location):
        with open(shard.location, "rb") as file:
            yield file
        return
    with cache.scratch_file() as copy:
        download(shard, copy)
        copy.seek(0)  # which also flushes it
        yield copy


def _wait(jobs: list[_Job], ranks: int, say: Say) -> list[_Job]:
    """For the other ranks. Gives what they left undone."""
    pause, heard = _PAUSE, time.monotonic()
    reported, lacking = heard, list(enumerate(jobs))
    while True:
        if any(remote.at_once(CountsFile.read_pieces, list({job.file for _, job in lacking if not job.entry}))):
            heard = time.monotonic()
        if not (lacking := [(number, job) for number, job in lacking if not job.entry]):
            return []
        late = sorted({number % ranks for number, _ in lacking})
        whose = f"{len(lacking):,} shards of rank {', '.join(map(str, late[:8]))}{' and more' * (len(late) > 8)}"
        if time.monotonic() - heard > PATIENCE:
            say(f"no other rank has saved a count for {PATIENCE:.0f} s, so this one counts {whose}")
            return [job for _, job in lacking]
        if time.monotonic() - reported > _BETWEEN_REPORTS:
            say(f"waiting for {whose}; all ranks must see the same {lacking[0][1].file.location}")
            reported = time.monotonic()
        time.sleep(pause := min(pause * 1.2, _LONGEST_PAUSE))
