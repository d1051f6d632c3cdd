"""Hugging Face's way to label a folder: a metadata.csv or metadata.jsonl in it, with a row for each image."""

import os
import re
from typing import NamedTuple

from gpuloader.sources import remote
from gpuloader.sources.column import quoted
from gpuloader.sources.folders.listing import NO_IMAGE, Listing
from gpuloader.sources.labels.classes import composed
from gpuloader.sources.notes import Notes
from gpuloader.sources.tables import roles
from gpuloader.sources.tables.base import Table
from gpuloader.sources.tables.build import PATH, Targets, Wanted, read_targets
from gpuloader.sources.tables.list_file import open_list
from gpuloader.sources.tables.paths import path_cells
from gpuloader.sources.tables.text_table import TextOptions
from gpuloader.sources.texts import Bytes

_NAME = re.compile(r"metadata\.(csv|tsv|jsonl)", re.IGNORECASE)


class Metadata(NamedTuple):
    name: str
    table: Table
    notes: Notes  # which count only if it is used
    path_column: int
    paths: list[str]  # from the root


def metadata_files(listing: Listing) -> list[str]:
    return [path for path in listing.notes.left_out.get(NO_IMAGE, ()) if _NAME.fullmatch(os.path.basename(path))]


def open_metadata(name: str, data: Bytes, wanted: Wanted) -> Metadata:
    notes = Notes()
    table = open_list(name, data, wanted, TextOptions(), lambda _: False, notes)
    column = (table.matching("file_name") or [roles.path_column(table, lambda _: False)])[0]
    paths = ("\0" + "\0".join(path_cells(table.column(column)))).replace("\\", "/").replace("\0./", "\0")
    return Metadata(name, table, notes, column, paths.split("\0")[1:])


def names_images(metadata: Metadata, listing: Listing) -> bool:
    images = set(map(composed, listing.paths(listing.folders()).split("\0")))
    return any(remote.is_url(path) or os.path.isabs(path) or composed(path) in images for path in metadata.paths)


def gives_labels(metadata: Metadata, listing: Listing) -> bool:
    """When the caller does not say. Class folders give way only to a file in Hugging Face's very form."""
    table, notes = metadata.table, listing.notes
    columns = roles.named_label_columns(table, [metadata.path_column])
    if len(listing.top) < 2:
        if not columns:
            others = [name for number, name in enumerate(table.names) if number != metadata.path_column]
            advice = f"pass one of {quoted(others)} as label= or in fields="
            notes.warn(f"{metadata.name} has no column named as a label; {advice}")
        return bool(columns)
    if not columns:
        return False
    name, folders = table.names[columns[0]], [path.partition("/")[0] for path in metadata.paths]
    pairs = {pair for pair in zip(folders, map(str, table.column(columns[0]).values), strict=True) if pair[1]}
    numbered = {(folder, str(number)) for number, folder in enumerate(listing.top)}
    if all(folder == label for folder, label in pairs) or pairs <= numbered:
        return False
    regroups = len(pairs) > min(len({pair[0] for pair in pairs}), len({pair[1] for pair in pairs}))
    wins = regroups and name in ("label", "labels") and table.names[metadata.path_column] == "file_name"
    notes.warn(
        f"its subfolders and the column {name!r} of {metadata.name} give different labels, and those of the "
        f"{'column' if wins else 'subfolders'} are taken; pass label={name!r} or label='folder'"
    )
    return wins


def read_metadata(metadata: Metadata, listing: Listing, wanted: Wanted, root: str) -> Targets:
    """Its rows are the samples, so an image without one is left out, and a row without an image is a bad sample."""
    table, notes, taken = metadata.table, listing.notes, [metadata.path_column]
    notes.left_out[NO_IMAGE].remove(metadata.name)
    notes.understood += [f"images: those that {metadata.name} lists", *metadata.notes.understood]
    notes.warnings += metadata.notes.warnings
    for reason, lines in metadata.notes.left_out.items():
        notes.left_out[reason] = [f"{metadata.name}, {line}" for line in lines]
    if wanted.label is ... and not roles.named_label_columns(table, taken):
        wanted = wanted._replace(label=None)
    listed = set(map(composed, metadata.paths))
    if unlisted := [path for path in listing.paths(listing.folders()).split("\0")[1:] if composed(path) not in listed]:
        notes.left_out[f"it has no row in {metadata.name}"] = unlisted
        notes.warn(
            f"{len(unlisted):,} images, such as {unlisted[0]!r}, have no row in {metadata.name} and are left out; add "
            f"their rows, or pass label=None and no fields but {PATH!r}"
        )
    return read_targets(table, wanted, taken, lambda: f"\0{root}" + f"\0{root}".join(metadata.paths), notes)
