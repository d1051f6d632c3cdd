"""Spells the `gpuloader index` command for a stream's shards, of which only the locations are known."""

import glob
import os
import re
import shlex
from collections.abc import Iterator, Sequence

from gpuloader.sources import urls
from gpuloader.sources.shards.format import Format
from gpuloader.sources.shards.tar import ANY_IMAGE, Tar
from gpuloader.sources.shards.tfrecord import TfRecord
from gpuloader.sources.streams.count_formats import OWN_NAME
from gpuloader.sources.streams.count_names import plain_path
from gpuloader.sources.streams.sidecars import uncached

TFRECORD_IMAGE = "image/encoded"
_MOST_PATTERNS, _MOST_CHARACTERS = 20, 4000
_DIGITS = re.compile(r"[0-9]+")


def is_read_only(location: str) -> bool:
    """On Hugging Face's Hub, each write would be a commit."""
    chain = urls.split(location)
    return urls.is_url(location) and bool(chain.container or chain.protocol in ("http", "https", "hf"))


def index_advice(kind: Format, locations: Sequence[str], one_file: bool = False) -> str:
    patterns, options = _patterns(sorted(set(map(uncached, locations)))), list[str]()
    if not all(kind.file_names.search(plain_path(location)) for location in locations):
        options += "--format", kind.call
    if isinstance(kind, Tar | TfRecord) and kind.image not in (ANY_IMAGE, TFRECORD_IMAGE):
        options += "--image", kind.image
    if isinstance(kind, Tar) and kind.label:  # it settles which members make a sample where names have dots
        options += "--label", kind.label
    if one_file := one_file or any(map(is_read_only, locations)):
        options += "--output", OWN_NAME
    command = shlex.join(["gpuloader", "index", *(patterns or ["SHARDS"]), *options])
    where = "" if patterns else f", with the shards as you passed them to {kind.call}"
    return f"run `{command}` once{where}" + f", and pass counts={OWN_NAME!r}" * one_file


def _patterns(locations: list[str]) -> list[str]:
    """Brace ranges, or else a glob for each folder, which may take in further shards. Nothing if that is too long."""
    patterns = list(_ranges(locations))
    if len(patterns) > _MOST_PATTERNS and not any("::" in each or each.startswith("http") for each in locations):
        folders: dict[str, list[str]] = {}
        for location in locations:
            folders.setdefault(location.rpartition("/")[0], []).append(location)
        patterns = list(map(_glob, folders.values()))
    return patterns if len(" ".join(patterns)) <= _MOST_CHARACTERS else []


def _ranges(locations: list[str]) -> Iterator[str]:
    start = 0
    while start < len(locations):
        pattern, length = first, _ = locations[start], 1
        for match in _DIGITS.finditer(first) if "{" not in first else ():
            before, digits, after, end = first[: match.start()], match[0], first[match.end() :], start + 1
            while locations[end : end + 1] == [f"{before}{int(digits) + end - start:0{len(digits)}}{after}"]:
                end += 1
            if end - start > 1:
                length = end - start
                pattern = f"{before}{{{digits}..{int(digits) + length - 1:0{len(digits)}}}}{after}"
                break
        yield pattern
        start += length


def _glob(locations: list[str]) -> str:
    if len(locations) == 1:
        return locations[0]
    start = os.path.commonprefix(locations)  # noqa: RUF071 (of characters)
    end = os.path.commonprefix([location[len(start) :][::-1] for location in locations])[::-1]  # noqa: RUF071
    return f"{glob.escape(start)}*{glob.escape(end)}"
