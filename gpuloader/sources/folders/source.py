"""A source from a folder, which may be local, in a store or in an archive."""

import os
from collections.abc import Callable, Mapping
from typing import NamedTuple

from gpuloader.sources import remote
from gpuloader.sources.archives import archive_above, open_archive
from gpuloader.sources.column import quoted
from gpuloader.sources.fields import Field, Labels, Packed
from gpuloader.sources.files import absolute_paths, file_table, locate, pack_names
from gpuloader.sources.folders import metadata as described
from gpuloader.sources.folders.class_folders import folder_labels, warn_of_layout
from gpuloader.sources.folders.listing import Listing, is_listed, list_local, list_named
from gpuloader.sources.labels.classes import Classes
from gpuloader.sources.notes import Notes
from gpuloader.sources.table import FileTable, UrlTable
from gpuloader.sources.tables.build import PATH, Targets, Wanted
from gpuloader.sources.tables.list_file import read_list
from gpuloader.sources.texts import Bytes, read_only

FOLDER = "folder"  # the label that asks for the subfolders' names


class _Place(NamedTuple):
    """Paths count from the root, and have a zero before each."""

    root: str
    read: Callable[[str], Bytes]
    table: Callable[[str, Labels | None, Classes | None, Mapping[str, Field]], FileTable]
    is_local: bool = False


def list_folder(folder: str, wanted: Wanted, extensions: tuple[str, ...]) -> FileTable:
    listing = Listing(extensions, Notes())
    place = _open(folder, f"image_folder({folder!r})", listing)
    if not listing.images:
        raise FileNotFoundError(
            f"no images in {folder!r} or its subfolders; looked for names ending in {', '.join(extensions)}"
            + (f". {unknown}" if (unknown := listing.unknown_endings()) else "")
        )
    metadata = None
    try:
        if metadata := _metadata_to_use(place, listing, wanted):
            paths = "\0" + "\0".join(metadata.paths)
            targets = described.read_metadata(metadata, listing, wanted._replace(fields=_stored(wanted)), place.root)
        else:
            paths, targets = _by_folder(place, listing, wanted)
    except ValueError as error:
        raise ValueError(f"{folder}{f', {metadata.name}' if metadata else ''}: {error}") from None
    if not metadata and (unknown := listing.unknown_endings()):
        listing.notes.warn(unknown)
    if PATH in wanted.fields:
        targets.fields[PATH] = Packed.of_text(absolute_paths(paths.split("\0")[1:], place.root).split("\0")[1:])
    return place.table(paths, *targets)


def _stored(wanted: Wanted) -> tuple[str, ...]:
    return tuple(name for name in wanted.fields if name != PATH)


def _metadata_to_use(place: _Place, listing: Listing, wanted: Wanted) -> described.Metadata | None:
    files, notes = described.metadata_files(listing), listing.notes
    own = [name for name in files if "/" not in name]
    columns = [name for name in wanted.names if name not in (PATH, FOLDER)]
    if wanted.label == FOLDER and columns:
        raise ValueError(f"label={FOLDER!r} leaves the metadata unread, so it has no field {columns[0]!r}; drop one")
    if columns and not own:
        nested = f", as with the root {os.path.dirname(files[0])!r} below this one" if files else ""
        raise ValueError(f"{columns[0]!r} needs a metadata.csv or metadata.jsonl with that column in the root{nested}")
    if not columns and wanted.label is not ...:
        return None
    if files and not own:
        notes.warn(
            f"{files[0]} is not read; pass its folder as the root, or label={FOLDER!r} for the subfolders' names"
        )
    if not own:
        return None
    try:
        if len(own) > 1:
            raise ValueError(f"{own[1]} lies beside it; keep one, or pass it to image_list")
        metadata = described.open_metadata(own[0], place.read(own[0]), wanted)
        if not described.names_images(metadata, listing):
            advice = f"pass it to image_list with the right root= or image=, or pass label={FOLDER!r}"
            raise ValueError(f"its paths, such as {metadata.paths[0]!r:.80}, name no image here; {advice}")
    except ValueError as error:
        if columns or wanted.labels.multi_label:
            raise ValueError(f"{own[0]}: {error}") from None
        notes.warn(f"{own[0]} is not used, since {error}")
        return None
    return metadata if columns or described.gives_labels(metadata, listing) else None


def _by_folder(place: _Place, listing: Listing, wanted: Wanted) -> tuple[str, Targets]:
    folders, notes, given = listing.folders(), listing.notes, wanted.labels.classes
    if wanted.labels.multi_label:
        raise ValueError("multi_label= needs a column of labels, in a metadata.csv or metadata.jsonl in the root")
    if wanted.label is None or folders == [""]:
        if wanted.label is not None and (given or wanted.label == FOLDER):
            raise ValueError("no subfolder holds images, so it has no classes; pass the folder above, or label=None")
        notes.understood.append("labels: none" if wanted.label is None else "labels: none, as it has no class folders")
        return listing.paths(folders), Targets(None, None, {})
    if loose := listing.images.get("", "").split("\0")[1:]:
        folders.remove("")
        notes.left_out["it lies beside the class folders"] = loose
        notes.warn(
            f"{len(loose):,} images, such as {loose[0]!r}, lie directly in it, beside its subfolders, and are left "
            "out; move them into a class, or pass label=None for every image"
        )
    labels, classes = folder_labels(listing, folders, given)
    if not given and wanted.label is ...:
        warn_of_layout(listing, place.root if place.is_local else None)
    filled = len({folder.partition("/")[0] for folder in folders})
    notes.understood.append(f"labels: the names of the subfolders of {place.root}; {filled:,} hold images")
    return listing.paths(folders), Targets(labels, classes, {})


def _open(folder: str, description: str, listing: Listing) -> _Place:
    is_url, notes = remote.is_url(folder), listing.notes
    location = folder if is_url else os.path.abspath(os.path.expanduser(folder))
    if archive := archive_above(location):
        return _open_archive(archive, location[len(archive) :].strip("/"), description, listing)
    if is_url:
        root = remote.join(location, "")
        remote.forget_listings(root)
        list_named((remote.relative(file.location, root) for file in remote.below(root)), listing)
    elif not os.path.exists(location):
        raise FileNotFoundError(f"image_folder's root {folder!r} does not exist; pass the folder of the images")
    elif not os.path.isdir(location):
        raise NotADirectoryError(
            f"image_folder's root {folder!r} is a file; pass a folder or a .zip, .tar or .tar.gz archive of one, or "
            "use image_list or image_files"
        )
    else:
        list_local(root := os.path.join(location, ""), listing)

    def table(paths: str, labels: Labels | None, classes: Classes | None, fields: Mapping[str, Field]) -> FileTable:
        if "::" in root or "\0/" in paths or "://" in paths:  # the root is no prefix of such paths
            return file_table(description, locate(paths.split("\0")[1:], root), labels, classes, fields, notes, root)
        files = (UrlTable if is_url else FileTable)(
            description, *pack_names(root, paths), labels, classes, fields, notes
        )
        files.folder = root
        return files

    return _Place(root, lambda name: read_list(remote.absolute(name, root)), table, not is_url)


def _open_archive(location: str, inside: str, description: str, listing: Listing) -> _Place:
    archive = open_archive(location)
    if inside and not any(name.startswith(f"{inside}/") for name in archive.names):
        folders = quoted(sorted({"/".join(name.split("/")[:-1][:2]) for name in archive.names}))
        raise FileNotFoundError(f"{location} has no folder {inside!r}, but {folders}; add one of those to the root")
    prefix = _wrapped(archive.names, os.path.join(inside, ""), listing.extensions)
    for name in archive.names:
        if name.startswith(os.path.join(inside, "")) and not name.startswith(prefix):
            listing.notes.leave_out(name, f"it lies outside {prefix}, which holds all images")
    list_named((name[len(prefix) :] for name in archive.names if name.startswith(prefix)), listing)

    def table(paths: str, labels: Labels | None, classes: Classes | None, fields: Mapping[str, Field]) -> FileTable:
        names = paths.split("\0")[1:]
        if missing := sorted({prefix + name for name in names}.difference(archive.names)):
            raise ValueError(f"{location} lacks {len(missing):,} files that its metadata lists, such as {missing[0]!r}")
        return archive.table(description, names, labels, classes, fields, listing.notes, prefix)

    return _Place(f"{location}/{prefix}", lambda name: read_only(archive.read(prefix + name)), table)


def _wrapped(names: list[str], prefix: str, extensions: tuple[str, ...]) -> str:
    """An archive of a folder mostly holds that folder, and not just what is in it."""
    wanted = (*extensions, "metadata.csv", "metadata.tsv", "metadata.jsonl")
    files = [
        name[len(prefix) :].split("/") for name in names if name.startswith(prefix) and name.lower().endswith(wanted)
    ]
    folders = {tuple(parts[:-1]) for parts in files if all(map(is_listed, parts))}
    return os.path.join(prefix, *os.path.commonprefix(list(folders)), "")  # noqa: RUF071 (of whole parts)
