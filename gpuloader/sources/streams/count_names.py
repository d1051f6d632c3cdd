"""Finds each shard among the names that counts are given for."""

import os
import posixpath
from collections.abc import Sequence
from typing import Any, NamedTuple
from urllib.parse import unquote

import numpy as np

from gpuloader.core.columns import Positions
from gpuloader.sources import urls
from gpuloader.sources.streams.count_values import as_counts, same_count

UNKNOWN = -1
WEB = "http://", "https://"


class Named(NamedTuple):
    """Only the counts of shards in use are checked, so a header or a total among them does no harm."""

    names: Sequence[str]
    values: Sequence[Any]


def plain_path(location: str) -> str:
    """Without what tells how to fetch it: a query, a cache, file://. An archive is written like a folder."""
    if "::" in location and urls.is_url(location):
        chain = urls.split(location)
        if chain.container:
            return f"{plain_path(chain.container)}/{chain.link.partition('://')[2]}".rstrip("/")
        location = chain.link
    if location.startswith(WEB):
        return unquote(location.partition("?")[0])
    return location.removeprefix("file://")


def plain_paths(locations: Sequence[str]) -> list[str]:
    paths = list(map(plain_path, locations))
    if len(set(paths)) < len(paths):
        queries: dict[str, str] = {}
        for path, location in zip(paths, locations, strict=True):
            query = location.partition("?")[2]
            if queries.setdefault(path, query) != query:
                raise ValueError(
                    f"several shards are named {path} and differ only in their queries, so a name cannot tell them "
                    "apart; pass counts= as a list in the order of the shards"
                )
    return paths


def counts_by_name(named: Named, paths: Sequence[str], folder: str, source: str) -> Positions:
    """UNKNOWN where a shard has none. A name counts from `folder`, or else is the end of just one shard's path."""
    folder = folder.rstrip("/") + "/"
    names = [_tidy(name, folder) for name in named.names]
    whole = [name if name[:1] == "/" or "://" in name else folder + name for name in names]
    rows = _rows(whole, named.values, paths, source)
    if (rows == UNKNOWN).any():
        ends = [name for name, full in zip(names, whole, strict=True) if name != full]
        for depth in sorted({name.count("/") + 1 for name in ends}, reverse=True):
            rest = np.flatnonzero(rows == UNKNOWN)
            wanted = ["/".join(paths[at].rsplit("/", depth)[-depth:]) for at in rest.tolist()]
            rows[rest] = _rows(names, named.values, wanted, source)
        _refuse_shared(rows, named.names, paths, source)
    found = np.flatnonzero(rows != UNKNOWN)
    values = [named.values[row] for row in rows[found].tolist()]
    rows[found] = as_counts(values, lambda at: f"in {source}, the count of {paths[found[at]]}")
    return rows


def _tidy(name: str, folder: str) -> str:
    if "/" not in name and "::" not in name:
        return name
    if ":" in name:
        name = plain_path(name)
    if name[:1] == "~":
        return os.path.expanduser(name)
    if name.startswith("../"):
        protocol, mark, path = folder.rpartition("://")
        return protocol + mark + posixpath.normpath(path + name)
    return posixpath.normpath(name) if ("./" in name or "//" in name) and "://" not in name else name


def _rows(names: Sequence[str], values: Sequence[Any], wanted: Sequence[str], source: str) -> Positions:
    row_of = dict(zip(names, range(len(names)), strict=True))
    if len(row_of) < len(names):
        used = set(wanted)
        for name, value in zip(names, values, strict=True):
            if name in used and value != (last := values[row_of[name]]) and not same_count(value, last):
                raise ValueError(f"{source} gives {name} two counts, {value!r:.40} and {last!r:.40}; keep one of them")
    return np.array([row_of.get(name, UNKNOWN) for name in wanted], np.int64)


def _refuse_shared(rows: Positions, names: Sequence[str], paths: Sequence[str], source: str) -> None:
    found = rows[rows != UNKNOWN]
    if np.bincount(found).max(initial=0) > 1:
        owners: dict[int, str] = {}
        for row, path in zip(rows.tolist(), paths, strict=True):
            if row != UNKNOWN and owners.setdefault(row, path) != path:
                raise ValueError(
                    f"in {source}, {names[row]!r} may mean {owners[row]} or {path}; give each shard a count, and "
                    "write its folder before its name"
                )
