"""Finds the shards that paths, URLs, folders, globs and brace ranges stand for."""

import glob
import itertools
import os
import re
from collections.abc import Iterable
from typing import Any

from gpuloader.sources import remote, urls
from gpuloader.sources.machine_errors import explained
from gpuloader.sources.notes import Notes
from gpuloader.sources.remote import Stored

MAX_NAMES = 1_000_000
_RANGE = re.compile(r"\{(\d+)\.\.(\d+)\}")
_NOT_PLAIN = re.compile(r"[*?[]")
_SIDECAR = re.compile(r"^[._]|^(readme|licen[cs]e)|\.(json|md|txt|ya?ml|idx|index|crc|md5|sha\d+|log)$", re.IGNORECASE)


def find_shards(call: str, given: Any, file_names: re.Pattern[str], notes: Notes | None = None) -> list[Stored]:
    """In the order given; what one glob or folder holds is sorted. Of a folder, only `file_names` count."""
    return list(itertools.chain(*_found(call, _names(call, given), file_names, notes or Notes())))


def name_shards(call: str, given: Any, file_names: re.Pattern[str], notes: Notes) -> list[str]:
    """Their locations. Of the names that look like a shard's, the store is asked only about the first and the last."""
    names, folder = _names(call, given), os.getcwd()
    paths = (name.partition("?")[0] if name.startswith(("http://", "https://")) else name for name in names)
    plain = [at for at, path in enumerate(paths) if file_names.search(path) and not _NOT_PLAIN.search(path)]
    trusted = set(plain[1:-1])
    found = iter(_found(call, [name for at, name in enumerate(names) if at not in trusted], file_names, notes))
    locations: list[str] = []
    for at, name in enumerate(names):
        locations += [_location(name, folder)] if at in trusted else [file.location for file in next(found)]
    return locations


def _names(call: str, given: Any) -> list[str]:
    patterns = list(given) if isinstance(given, Iterable) and not isinstance(given, str | bytes) else [given]
    if not patterns or not all(isinstance(each, str | bytes | os.PathLike) for each in patterns):
        raise TypeError(f"{call} got {given!r:.80}; pass a path, URL, glob or brace range, or a list of them")
    for pattern in patterns:
        urls.refuse_command(os.fsdecode(pattern))
    return [name for pattern in patterns for name in _without_braces(call, os.fsdecode(pattern))]


def _found(call: str, names: list[str], file_names: re.Pattern[str], notes: Notes) -> list[list[Stored]]:
    for url in {re.sub("://[^:]*", "", name): name for name in names if remote.is_url(name)}.values():
        remote.forget_listings(url)

    def files(name: str) -> list[Stored]:
        with explained(name):
            return _files(call, name, file_names, notes)

    return remote.at_once(files, names)


def _location(name: str, folder: str) -> str:
    return remote.absolute(name, folder) if remote.is_url(name) else os.path.abspath(os.path.expanduser(name))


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


def _files(call: str, name: str, file_names: re.Pattern[str], notes: Notes) -> list[Stored]:
    is_url, location = remote.is_url(name), _location(name, os.getcwd())
    chain = urls.split(location) if is_url else urls.Chain("", name, "")
    if urls.is_pattern(chain.container):
        archives = _files(call, chain.container, file_names, notes)
        if [each.location for each in archives] != [chain.container]:
            inner = (chain._replace(container=each.location).at(chain.link) for each in archives)
            return [file for each in inner for file in _files(call, each, file_names, notes)]
    if urls.is_pattern(chain.link) and not os.path.exists(location):
        found = remote.matching(location) if is_url else _local(glob.glob(location, recursive=True))
        if not found:
            os.close(os.open(os.devnull, os.O_RDONLY))  # glob hides a lack of descriptors
            raise FileNotFoundError(f"no file matches {call}'s {name!r}; check the folder and the pattern")
        return found
    try:
        if file := remote.describe(location):
            return [file]
    except FileNotFoundError:
        raise FileNotFoundError(f"{call}'s shard {name!r} does not exist; check its path or range") from None
    listed = in_folder(location)
    found = [file for file in listed if file_names.search(_path(file))]
    if not found:
        raise FileNotFoundError(f"{name!r} holds no file that is named as {call}'s shards are; pass a glob of them")
    _note_the_rest(call, location, set(listed).difference(found), found, notes)
    return found


def _path(file: Stored) -> str:
    return urls.split(file.location).link if remote.is_url(file.location) else file.location


def _note_the_rest(call: str, folder: str, rest: set[Stored], shards: list[Stored], notes: Notes) -> None:
    # A downloader writes 0.parquet beside 0.tar.
    tables = {os.path.splitext(_path(shard))[0] + ".parquet" for shard in shards}
    others = sorted(
        file.location
        for file in rest
        if _path(file) not in tables and not _SIDECAR.search(os.path.basename(_path(file)))
    )
    for location in others:
        notes.leave_out(location, f"not named as {call}'s shards are")
    if others:
        notes.warn(
            f"{len(others):,} of the folder's files, such as {others[0]}, are not named as shards and are left out; "
            "pass a glob to say which files are meant"
        )
    if not remote.is_url(folder):
        for inner in sorted(glob.glob(os.path.join(glob.escape(folder), "*", ""))):
            notes.leave_out(inner, "a subfolder, which only a glob with ** enters")


def in_folder(folder: str) -> list[Stored]:
    if remote.is_url(folder):
        return [file for file in remote.matching(remote.join(folder, "*")) if "/._" not in _path(file)]
    return _local([os.path.join(folder, name) for name in os.listdir(folder) if not name.startswith(".")])


def _local(paths: list[str]) -> list[Stored]:
    return list(filter(None, map(remote.describe, sorted(paths))))
