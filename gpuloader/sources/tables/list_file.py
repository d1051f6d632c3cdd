"""A source from a text file with a row for each image."""

import functools
import os
from collections.abc import Callable

import numpy as np

from gpuloader.sources import remote
from gpuloader.sources.files import file_table
from gpuloader.sources.notes import Notes
from gpuloader.sources.reader import MAX_FILE_BYTES
from gpuloader.sources.table import FileTable
from gpuloader.sources.tables import names
from gpuloader.sources.tables.base import Table, plain_name
from gpuloader.sources.tables.build import Wanted, read_paths, read_targets
from gpuloader.sources.tables.dialect import Hints
from gpuloader.sources.tables.json_table import JsonTable, is_json
from gpuloader.sources.tables.paths import is_listed_file, template_names
from gpuloader.sources.tables.text_table import TextOptions, TextTable
from gpuloader.sources.texts import Bytes, holds, read_only


def list_listed(path: str, root: str | None, wanted: Wanted, options: TextOptions) -> FileTable:
    location, notes = remote.absolute(path, os.getcwd()), Notes()
    folder = remote.parent(location) if root is None else checked_root("image_list", root)
    is_file = functools.partial(is_listed_file, folder, wanted.image)
    try:
        table = open_list(location, read_list(location), wanted, options, is_file, notes)
        paths, taken = read_paths(table, wanted.image, folder, is_file, notes)
        targets = read_targets(table, wanted, taken, paths.joined, notes)
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None
    return file_table(f"image_list({path!r})", paths, *targets, notes, folder)


def checked_root(call: str, root: str) -> str:
    folder = remote.absolute(root, os.getcwd())
    if not remote.is_url(folder) and not os.path.isdir(folder):
        zipped = ", which in a zip is written 'zip://images::data.zip'" if ".zip" in root.lower() else ""
        raise NotADirectoryError(f"{call}'s root {root!r} is no folder; pass the one that the paths count from{zipped}")
    return folder


def open_list(
    location: str, data: Bytes, wanted: Wanted, options: TextOptions, is_file: Callable[[str], bool], notes: Notes
) -> Table:
    if holds(data, b"\0"):
        raise ValueError(
            "it is no UTF-8 text, but perhaps UTF-16, compressed or a workbook; save it as CSV in UTF-8, or read it "
            "with pandas and use image_table"
        )
    try:
        if data.max(initial=0) > 127:
            str(data.data, "utf-8")
    except UnicodeDecodeError as error:
        line = data.tobytes().count(b"\n", 0, error.start) + 1
        raise ValueError(f"line {line} is no UTF-8 text; save the list in UTF-8") from None
    if is_json(location, data.data):
        return JsonTable(str(data.data, "utf-8-sig"), notes)
    known = names.KNOWN | {plain_name(name) for name in wanted.names}
    hints = Hints(known, is_file, bool(template_names(wanted.image or "")), wanted.labels.multi_label == " ")
    return TextTable(data, options, hints, notes)


def read_list(location: str) -> Bytes:
    data: bytes | Bytes | None
    if remote.is_url(location):
        data = remote.read_url(location, MAX_FILE_BYTES)
    elif not os.path.isfile(location):
        raise FileNotFoundError(f"image_list's path {location!r} is no file; pass the list, or use image_folder")
    else:
        # NumPy asks for huge pages, which fill three times as fast.
        data = None if os.path.getsize(location) > MAX_FILE_BYTES else np.fromfile(location, np.uint8)
    if data is None:
        raise ValueError(f"the list is larger than the limit of {MAX_FILE_BYTES >> 30} GiB; use shards")
    return read_only(data)
