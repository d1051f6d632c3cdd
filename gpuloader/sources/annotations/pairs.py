"""A source from folders whose files belong together by their stems."""

import os
import re
from collections.abc import Mapping
from typing import NamedTuple

from gpuloader.core.targets import IMAGE, MASK, Targets
from gpuloader.sources import remote, urls
from gpuloader.sources.annotations.matching import Stems, files_below, stem_of
from gpuloader.sources.annotations.table import AnnotatedTable, AnnotatedUrlTable, FileField
from gpuloader.sources.column import quoted
from gpuloader.sources.extensions import EXTENSIONS
from gpuloader.sources.files import PackedPaths, file_table, locate, pack_names
from gpuloader.sources.folders.listing import UNKNOWN_ENDING
from gpuloader.sources.notes import Notes

_PATTERN = re.compile(r"(?P<folder>[^*]*/)(\*\*?/)*(?P<before>[^*/]*)\*(?P<after>[^*/]*?)(\.\*)?")
_OTHER_NAME = "its name does not fit the pattern"


class _Folder(NamedTuple):
    given: str
    root: str
    weight: tuple[int, int]  # how narrowly it names its files
    stems: dict[str, str]  # by the file's path from the root


def list_pairs(images: str, others: Mapping[str, str], skips: bool) -> AnnotatedTable:
    notes, given = Notes(), {"images": images, **others}
    folders = {name: _open(name, location, notes) for name, location in given.items()}
    _share_out(folders, notes)
    own = folders.pop("images")
    partners = {name: _partners(own, folder) for name, folder in folders.items()}
    names = [name for name in own.stems if all(name in found for found in partners.values())]
    is_whole = all(len(folder.stems) == len(names) for folder in (own, *folders.values()))
    if not is_whole and not (skips and names):
        raise ValueError(_unmatched(own, folders, partners))
    kinds, fields = {name: MASK if name == "mask" else IMAGE for name in folders}, {}
    notes.understood.append(f"images: {images}")
    _leave_out_others(own, names, notes)
    for name, folder in folders.items():
        files = [partners[name][image] for image in names]
        fields[name] = FileField(
            file_table(f"{name}={folder.given!r}", _packed(folder, files), None, None, {}, Notes())
        )
        notes.understood.append(f"{name}: {'a mask' if name == 'mask' else 'a second image'}, from {folder.given}")
        _leave_out_others(folder, files, notes)
    description = f"image_pairs({images!r}, {', '.join(f'{name}={path!r}' for name, path in others.items())})"
    kind = AnnotatedUrlTable if remote.is_url(own.root) else AnnotatedTable
    return kind(description, *_packed(own, names), None, None, fields, notes, Targets(kinds))


def _leave_out_others(folder: _Folder, used: list[str], notes: Notes) -> None:
    for file in sorted(folder.stems.keys() - used):
        notes.leave_out(remote.join(folder.root, file), "it lacks a partner")


def _packed(folder: _Folder, names: list[str]) -> PackedPaths:
    if "::" in folder.root:  # the root is no prefix of such paths
        return locate(names, folder.root)
    return pack_names(folder.root, "\0" + "\0".join(names))


def _open(name: str, given: str, notes: Notes) -> _Folder:
    location = remote.absolute(given, os.getcwd())
    chain = urls.split(location) if remote.is_url(location) else None
    link, before, after = chain.link if chain else os.path.normpath(location), "", ""
    if "*" in link and not os.path.isdir(link):
        if not (pattern := _PATTERN.fullmatch(link)):
            raise ValueError(f"image_pairs' {name} is {given!r}; write one * for the stem, as in 'masks/*_mask.png'")
        link, before, after = pattern.group("folder", "before", "after")
    root = remote.join(chain.at(link) if chain else link, "")
    if not chain and not os.path.isdir(root):
        raise FileNotFoundError(f"image_pairs' {name} {given!r} names no folder; there is none at {root}")
    ending = os.path.splitext("*" + after)[1].lower()
    fits = re.compile(rf"((?:.*/)?){re.escape(before)}([^/]+){re.escape(after)}", re.IGNORECASE | re.DOTALL).fullmatch
    stems = {}
    for file in files_below(root, notes, (*EXTENSIONS, ending) if ending else EXTENSIONS):
        if match := (ending and fits(file)) or fits(stem_of(file)):
            stems[file] = match[1] + match[2]
        else:
            notes.leave_out(remote.join(root, file), _OTHER_NAME)
    return _Folder(given, root, (len(root), len(before + after)), stems)


def _share_out(folders: Mapping[str, _Folder], notes: Notes) -> None:
    """Masks may lie among the images, or in a subfolder of theirs. A file goes to the narrowest claim on it."""
    claims: dict[str, tuple[int, int]] = {}
    for folder in sorted(folders.values(), key=lambda folder: folder.weight):
        claims |= {remote.join(folder.root, file): folder.weight for file in folder.stems}
    for name, folder in folders.items():
        for file in [file for file in folder.stems if claims[remote.join(folder.root, file)] != folder.weight]:
            del folder.stems[file]
        if not folder.stems:
            raise FileNotFoundError(
                f"image_pairs' {name} {folder.given!r} has no images of its own; pass their folder, or a pattern such "
                "as 'masks/*_mask.png'"
            )
    left_out = {
        why: [path for path in dict.fromkeys(paths) if path not in claims] for why, paths in notes.left_out.items()
    }
    notes.left_out = {why: paths for why, paths in left_out.items() if paths}
    if unknown := notes.left_out.get(UNKNOWN_ENDING):
        notes.warn(
            f"{len(unknown):,} files, such as {unknown[0]}, do not end as images do and are left out; if they are "
            f"images, pass a pattern, as in 'folder/*{os.path.splitext(unknown[0])[1]}'"
        )


def _partners(own: _Folder, other: _Folder) -> dict[str, str]:
    """For each image that has one."""
    ours, theirs = (Stems((stem, file) for file, stem in folder.stems.items()) for folder in (own, other))
    partners = {}
    for file, stem in own.stems.items():
        found = theirs.find(stem)
        # In another letter case, it may be another image's.
        rivals = ours.find(other.stems[found[0]] if found else stem)
        for folder, files in (own, rivals), (other, found):
            if len(files) > 1:
                raise ValueError(
                    f"{quoted(files)} in {folder.root} have the same stem; keep one, or choose by a pattern, as in "
                    f"{remote.join(folder.root, '*' + os.path.splitext(files[0])[1])!r}"
                )
        if found and rivals == [file]:
            partners[file] = found[0]
    return partners


def _unmatched(own: _Folder, folders: Mapping[str, _Folder], partners: Mapping[str, Mapping[str, str]]) -> str:
    faults = []
    for name, folder in folders.items():
        if files := [file for file in own.stems if file not in partners[name]]:
            faults.append(f"{len(files):,} files in {own.given!r} have no {name}: {quoted(files, 5)}")
        if files := sorted(folder.stems.keys() - partners[name].values()):
            faults.append(f"{len(files):,} files in {folder.given!r} have no image: {quoted(files, 5)}")
    some = set(own.stems).intersection(*partners.values())
    advice = "Add their partners, or pass unmatched='skip' to leave them out. If" if some else "No sample is whole. If"
    return (
        f"image_pairs: {'; '.join(faults)}. {advice} the names differ by a prefix or suffix, pass a pattern with * "
        "for the stem, as in 'masks/*_mask.png'"
    )
