"""Finds a COCO file's images when its names do not count from the folder that was given."""

import contextlib
import itertools
import os
from collections import defaultdict

from gpuloader.sources import remote
from gpuloader.sources.base import spread
from gpuloader.sources.column import quoted
from gpuloader.sources.notes import Notes

_TRIED_FILES, _TRIED_ENTRIES = 8, 200


def usable_names(names: list[str], folder: str, notes: Notes) -> list[str]:
    """If a few files from all over the list are all missing, the names or the folder are wrong, and not the files."""
    paths = [remote.absolute(names[row], folder) for row in spread(len(names), _TRIED_FILES).tolist()]
    if any(remote.is_url(path) or os.path.isfile(path) for path in paths):
        return names
    found = _folder_with(names[0], folder)
    own = [_own_name(name, folder) for name in names] if "/" in "".join(names) else names
    # If the whole name leads to a file from another folder, its namesake in this one may be another picture.
    if own != names and (not found or _are_one(os.path.join(found, names[0]), os.path.join(folder, own[0]))):
        _refuse_namesakes(names, own, folder)
        moved = [(old, new) for old, new in zip(names, own, strict=True) if old != new]
        notes.warn(
            f"{len(moved):,} of its files, such as {moved[0][0]!r}, do not exist, so those in {folder} whose names end "
            f'alike are taken, such as {moved[0][1]!r}; if that is right, write those as "file_name"'
        )
        return own
    advice = f"images={found!r}, which has that file" if found else 'as images the folder that "file_name" counts from'
    notes.warn(f"its files, such as {paths[0]!r}, do not exist; pass {advice}")
    return names


def _folder_with(name: str, folder: str) -> str | None:
    above = os.path.dirname(os.path.normpath(folder))
    nearby = [above]
    for parent in folder, above:
        with contextlib.suppress(OSError), os.scandir(parent) as entries:
            nearby += sorted(entry.path for entry in itertools.islice(entries, _TRIED_ENTRIES))
    return next((place for place in nearby if os.path.isfile(os.path.join(place, name))), None)


def _own_name(name: str, folder: str) -> str:
    """Its longest end that is a file in the folder."""
    parts = name.split("/")
    ends = ("/".join(parts[start:]) for start in range(len(parts)))
    return (
        name if remote.is_url(name) else next(filter(lambda end: os.path.isfile(os.path.join(folder, end)), ends), name)
    )


def _are_one(first: str, second: str) -> bool:
    return os.path.isfile(second) and os.path.samefile(first, second)


def _refuse_namesakes(names: list[str], own: list[str], folder: str) -> None:
    claims = defaultdict(set)
    for name, file in zip(names, own, strict=True):
        claims[file].add(name)
    for file, rivals in claims.items():
        if len(rivals) > 1:
            raise ValueError(
                f"the files {quoted(sorted(rivals), 4)} are not all there, and {file!r} in {folder} may be any of "
                'them; write each "file_name" as its path from that folder'
            )
