"""Counts the samples in shards, for streams."""

import os
import re
from collections.abc import Callable

from gpuloader.core import checks
from gpuloader.sources import remote
from gpuloader.sources.machine_errors import explained
from gpuloader.sources.notes import Notes
from gpuloader.sources.shards.format import Format
from gpuloader.sources.shards.listing import name_shards
from gpuloader.sources.shards.parquet import Parquet
from gpuloader.sources.shards.tar import ANY_IMAGE, Tar
from gpuloader.sources.shards.tfrecord import TfRecord
from gpuloader.sources.streams.count_formats import OWN_NAME
from gpuloader.sources.streams.count_names import plain_path
from gpuloader.sources.streams.counting import count_shards, describe_shard, open_places
from gpuloader.sources.streams.index_command import TFRECORD_IMAGE
from gpuloader.sources.streams.scanning import scan_start
from gpuloader.sources.streams.sidecars import uncached

_KINDS: dict[str, type[Format]] = {kind.call: kind for kind in (Tar, TfRecord, Parquet)}
_ANY_SHARD = re.compile("|".join(kind.file_names.pattern for kind in _KINDS.values()), re.IGNORECASE)
_IMAGES = "image", "img", "jpg"  # as TFDS and img2dataset name the feature
_LISTED = 20


def index_shards(
    shards: list[str],
    output: str | None,
    format_name: str | None,
    image: str | None,
    label: str | None,
    say: Callable[[str], None],
) -> list[str]:
    """The lines of the report. `say` tells of the progress."""
    (rank, ranks), notes = _rank(), Notes()
    chosen = _KINDS[checks.choice("--format", format_name, _KINDS)] if format_name else None
    locations = name_shards("index", shards, chosen.file_names if chosen else _ANY_SHARD, notes)
    if not chosen:
        chosen, locations = _by_names(locations)
    for warning in notes.warnings if not rank else ():
        say(f"warning: {warning}")
    places = open_places(locations, output and _output(output))
    kind = _tried(chosen, places[0].location, image, label)
    read, entries = count_shards(kind, places, rank, ranks, lambda text: say(f"rank {rank}: " * (ranks > 1) + text))
    if rank:
        return [f"Rank {rank} read {_some(read, 'shard')}; rank 0 writes the file."]

    damaged = [f"  {path}: {entry.damage}" for path, entry in entries.items() if entry.damage]
    lines = [f"Bad records, which count as samples, are in {_some(len(damaged), 'shard')}:"] if damaged else []
    lines += damaged[:_LISTED] + ['  The others are under "damage" in the file.'] * (len(damaged) > _LISTED)
    total, files = sum(entry.samples for entry in entries.values()), list(dict.fromkeys(each.file for each in places))
    lines.append(f"{_some(total, 'sample')} in {_some(len(entries), 'shard')}")
    if ranks == 1 and read < len(entries):
        lines[-1] += f", of which {len(entries) - read:,} had been counted before"
    if len(files) > 1:
        return [*lines, f"Wrote {OWN_NAME} in each of {len(files):,} folders"]
    return [*lines, f"Wrote {files[0].location}" + "; pass it as counts=" * bool(output)]


def _some(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def _rank() -> tuple[int, int]:
    rank, ranks = os.environ.get("RANK"), os.environ.get("WORLD_SIZE")
    if not (rank and ranks):
        return 0, 1
    if not (rank.isdecimal() and ranks.isdecimal() and int(rank) < int(ranks)):
        raise ValueError(f"RANK is {rank!r} and WORLD_SIZE is {ranks!r}; set them as torchrun does, or unset them")
    return int(rank), int(ranks)


def _by_names(locations: list[str]) -> tuple[type[Format], list[str]]:
    paths = list(map(plain_path, locations))
    # img2dataset writes a table of metadata beside each shard.
    tables = {f"{os.path.splitext(path)[0]}.parquet" for path in paths if not Parquet.file_names.search(path)}
    kept = [(location, path) for location, path in zip(locations, paths, strict=True) if path not in tables]
    kinds = {}
    for _, path in kept:
        if not (kind := next((kind for kind in _KINDS.values() if kind.file_names.search(path)), None)):
            raise ValueError(
                f"the name of {path} does not tell its format; leave it out, or pass --format {' or '.join(_KINDS)}"
            )
        kinds[kind] = path
    if len(kinds) > 1:
        raise ValueError(f"{' and '.join(kinds.values())} are of different formats; pass a glob of one kind")
    return next(iter(kinds)), [location for location, _ in kept]


def _output(output: str) -> str:
    location = uncached(remote.absolute(output, os.getcwd()))
    if location.endswith("/") or os.path.isdir(location):
        location = remote.join(location, OWN_NAME)
    return location if remote.is_url(location) else os.path.abspath(location)


def _tried(chosen: type[Format], location: str, image: str | None, label: str | None) -> Format:
    """A wrong name would make every record a bad one, so it is refused before the work."""
    if chosen is Parquet:  # only its footer is read
        return Parquet("", None, ())
    kind, shard = chosen(image or (ANY_IMAGE if chosen is Tar else TFRECORD_IMAGE), label, ()), describe_shard(location)
    with explained(location):
        missing = scan_start(kind, shard).missing
    if not missing:
        return kind
    name, found, _ = missing
    if not image and name != label and (usual := next((each for each in _IMAGES if each in found), None)):
        return _tried(chosen, location, usual, label)
    option = "--label" if label and name.lower() == label.lower() else "--image"
    raise ValueError(f"{plain_path(location)} has no field {name!r}; pass {option} with one of {', '.join(found)}")
