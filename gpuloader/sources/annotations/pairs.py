"""A source from folders whose files belong together by their stems."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from gpuloader.core.targets import IMAGE, MASK, Targets
from gpuloader.sources import remote, urls
from gpuloader.sources.annotations.matching import Stems, files_below
from gpuloader.sources.annotations.patterns import read_pattern
from gpuloader.sources.annotations.table import AnnotatedTable, AnnotatedUrlTable, FileField
from gpuloader.sources.archives import Archive, ArchiveTable, archive_above, open_archive
from gpuloader.sources.column import quoted
from gpuloader.sources.extensions import EXTENSIONS
from gpuloader.sources.files import file_table, locate, pack_names
from gpuloader.sources.folders.listing import UNKNOWN_ENDING
from gpuloader.sources.notes import Notes
from gpuloader.sources.table import FileTable, UrlTable

_MASK_NAME = re.compile(
    r"(^|_)(masks?|segs?|segmaps?|segmentations?|semantic|labels?|labelmaps?|annotations?|anns?|trimaps?)(_|\d|$)"
)
_OTHER_NAME = "its name does not fit the pattern"


class _Folder(NamedTuple):
    given: str
    root: str
    weight: tuple[int, int]  # how narrowly it names its files
    stems: dict[str, str]  # by the file's path from the root
    archive: Archive | None


@dataclass(eq=False, kw_only=True)
class _InArchive(AnnotatedTable, ArchiveTable):
    """Its images lie in a zip or tar."""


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
        fields[name] = FileField(_table(f"{name}={folder.given!r}", folder, files, Notes()))
        if name != "mask" and _MASK_NAME.search(name.lower()):
            notes.warn(
                f"{name!r} is a second image, so it is read as RGB, blended by resizes and normalized; for masks, name "
                f'the folder mask=, or add .targets({name}="mask")'
            )
        notes.understood.append(f"{name}: {'a mask' if name == 'mask' else 'a second image'}, from {folder.given}")
        _leave_out_others(folder, files, notes)
    description = f"image_pairs({images!r}, {', '.join(f'{name}={path!r}' for name, path in others.items())})"
    return _annotated(_table(description, own, names, notes), fields, Targets(kinds))


def _leave_out_others(folder: _Folder, used: list[str], notes: Notes) -> None:
    for file in sorted(folder.stems.keys() - used):
        notes.leave_out(remote.join(folder.root, file), "it lacks a partner")


def _table(description: str, folder: _Folder, names: list[str], notes: Notes) -> FileTable:
    if folder.archive:
        inside = folder.root[len(folder.archive.location) + 1 :]
        return folder.archive.table(description, names, None, None, {}, notes, inside)
    # In a chained URL, the root is no prefix of the paths.
    paths = locate(names, folder.root) if "::" in folder.root else pack_names(folder.root, "\0" + "\0".join(names))
    return file_table(description, paths, None, None, {}, notes, folder.root)


def _annotated(table: FileTable, fields: dict[str, FileField], targets: Targets) -> AnnotatedTable:
    parts = table.description, table.root, table.names, table.starts, None, None, fields, table.notes, targets
    annotated: AnnotatedTable
    if isinstance(table, ArchiveTable):
        annotated = _InArchive(*parts, records=table.records, rows=table.rows)
    else:
        annotated = (AnnotatedUrlTable if isinstance(table, UrlTable) else AnnotatedTable)(*parts)
    annotated.folder = table.folder
    return annotated


def _open(name: str, given: str, notes: Notes) -> _Folder:
    location = remote.absolute(given, os.getcwd())
    chain = urls.split(location) if remote.is_url(location) else None
    link = chain.link if chain else os.path.normpath(location)
    if not (pattern := read_pattern(link)):
        raise ValueError(
            f"image_pairs' {name} is {given!r}; write one * for the stem, as in 'masks/*_mask.png', or for a folder, "
            "as in 'cases/*/mask.png'"
        )
    root, members = remote.join(chain.at(pattern.folder) if chain else pattern.folder, ""), None
    if archive := open_archive(above) if "::" not in root and (above := archive_above(root)) else None:
        inside = root[len(archive.location) + 1 :]
        if not (members := [member[len(inside) :] for member in archive.names if member.startswith(inside)]):
            folders = quoted(sorted({os.path.dirname(member) for member in archive.names}))
            raise FileNotFoundError(f"{archive.location} has no folder {inside!r}, but {folders}; pass one as {name}")
    elif not chain and not os.path.isdir(root):
        raise FileNotFoundError(f"image_pairs' {name} {given!r} names no folder; there is none at {root}")
    endings = (*EXTENSIONS, *[".npy"] * (name != "images"), *filter(None, [pattern.ending]))
    stems = {}
    for file in files_below(root, notes, endings, members):
        if stem := pattern.stem(file):
            stems[file] = stem
        else:
            notes.leave_out(remote.join(root, file), _OTHER_NAME)
    return _Folder(given, root, (len(root), pattern.fixed), stems, archive)


def _other_endings(folder: _Folder, notes: Notes) -> str:
    """For a message, or empty."""
    start = folder.root.partition("::")[0]
    files = [file for files in notes.left_out.values() for file in files if file.startswith(start)]
    endings = sorted({os.path.splitext(file.partition("::")[0])[1] for file in files} - {""})
    return f". Its other files end in {quoted(endings, 5)}" if endings else ""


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
                f"as 'masks/*_mask.png'{_other_endings(folder, notes)}"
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
