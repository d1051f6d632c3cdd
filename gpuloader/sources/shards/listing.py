"""Finds the shards that paths, URLs, folders, globs and brace ranges stand for."""

import glob
import itertools
import os
import re
from collections.abc import Iterable
from typing import Any

from gpuloader.sources import remote
from gpuloader.sources.remote import Stored

MAX_NAMES = 1_000_000
_RANGE = re.compile(r"\{(\d+)\.\.(\d+)\}")


def find_shards(call: str, given: Any, file_names: re.Pattern[str]) -> list[Stored]:
    """In the order given; what one glob or folder holds is sorted. Of a folder, only `file_names` count."""
    patterns = list(given) if isinstance(given, Iterable) and not isinstance(given, str | bytes) else [given]
    if not patterns or not all(isinstance(each, str | bytes | os.PathLike) for each in patterns):
        raise TypeError(f"{call} got {given!r:.80}; pass a path, URL, glob or brace range, or a list of them")
    names = [name for pattern in patterns for name in _without_braces(call, os.fsdecode(pattern))]
    for url in {name.partition("://")[0]: name for name in names if remote.is_url(name)}.values():
        remote.forget_listings(url)
    return list(itertools.chain(*remote.at_once(lambda name: _files(call, name, file_names), names)))


def _without_braces(call: str, pattern: str) -> list[str]:
    if "{" not in pattern or os.path.exists(pattern):
        return [pattern]
    from braceexpand import braceexpand

    # braceexpand builds a whole range before it gives the first name.
    if all(abs(int(last) - int(first)) < MAX_NAMES for first, last in _RANGE.findall(pattern)):
        names = list(itertools.islice(braceexpand(pattern, escape=False), MAX_NAMES + 1))
        if len(names) <= MAX_NAMES:
            return names
    raise ValueError(f"{call}'s {pattern!r} stands for more than {MAX_NAMES:,} shards; narrow its ranges")


def _files(call: str, name: str, file_names: re.Pattern[str]) -> list[Stored]:
    is_url = remote.is_url(name)
    location = name if is_url else os.path.abspath(os.path.expanduser(name))
    # In a web address, a question mark starts the query.
    wild = re.search(r"[*[]" if name.startswith("http") else r"[*[?]", name) and not os.path.exists(location)
    if wild:
        found = remote.matching(location) if is_url else _local(glob.glob(location, recursive=True))
        if not found:
            raise FileNotFoundError(f"no file matches {call}'s {name!r}; check the folder and the pattern")
        return found
    try:
        if file := remote.describe(location):
            return [file]
    except FileNotFoundError:
        raise FileNotFoundError(f"{call}'s shard {name!r} does not exist; check its path or range") from None
    found = [file for file in in_folder(location) if file_names.search(file.location)]
    if not found:
        raise FileNotFoundError(f"{name!r} holds no file that is named as {call}'s shards are; pass a glob of them")
    return found


def in_folder(folder: str) -> list[Stored]:
    if remote.is_url(folder):
        return [file for file in remote.matching(folder.rstrip("/") + "/*") if "/._" not in file.location]
    return _local(glob.glob(os.path.join(glob.escape(folder), "*")))


def _local(paths: list[str]) -> list[Stored]:
    return list(filter(None, map(remote.describe, sorted(paths))))
