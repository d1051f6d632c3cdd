"""A table from paths and labels that the user lists."""

import os
import re
from array import array
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuloader.core.columns import as_array
from gpuloader.sources import remote
from gpuloader.sources.column import Column
from gpuloader.sources.fields import Field, Labels
from gpuloader.sources.labels.classes import Classes
from gpuloader.sources.labels.reading import Labelled, LabelOptions, read_labels
from gpuloader.sources.notes import Notes
from gpuloader.sources.table import FileTable, UrlTable
from gpuloader.sources.texts import Texts, holds

# Millions of paths are worked on as one text, with a zero character before each.
Joined = str
_PACKED_AT_ONCE = 1 << 16


def list_files(paths: Iterable[str | os.PathLike[str]], labels: Any, classes: Classes | None) -> FileTable:
    if isinstance(paths, str | bytes | os.PathLike):
        raise TypeError(f"image_files' paths is the single path {paths!r}; pass a list, or use image_folder")
    listed, notes = list(map(_text, paths)), Notes()
    if not listed:
        raise ValueError("image_files' paths is empty; pass at least one path")
    numbers, classes = (None, None) if labels is None else _labels(labels, len(listed), classes, notes)
    folder = os.getcwd()
    return file_table(f"image_files({len(listed)} paths)", locate(listed, folder), numbers, classes, {}, notes, folder)


def absolute_paths(paths: Sequence[str], folder: str) -> Joined:
    """As `remote.absolute` makes each."""
    joined = "\0" + "\0".join(paths)
    if joined.count("\0") != len(paths):
        raise ValueError(f"the path {next(path for path in paths if chr(0) in path)!r:.80} holds a zero character")
    if "\0~" in joined or "\0pipe:" in joined or "::" in joined or "::" in folder:
        return "\0" + "\0".join(remote.absolute(path, folder) for path in paths)
    prefix = "\0" + os.path.join(folder, "")
    if "\0/" not in joined and "://" not in joined:
        return joined.replace("\0", prefix)
    return re.sub(r"\0(?!/|[a-z][a-z0-9+.-]+://)", prefix.replace("\\", r"\\"), joined)


class PackedPaths(NamedTuple):
    """As a `FileTable` holds them. The root is the folder that all share."""

    root: NDArray[np.uint8]
    names: NDArray[np.uint8]
    starts: NDArray[np.int64]

    def joined(self) -> Joined:
        root = b"\0" + self.root.tobytes()
        return os.fsdecode(root + self.names[:-1].tobytes().replace(b"\0", root))


def locate(paths: Sequence[str], folder: str) -> PackedPaths:
    """Relative ones count from the folder."""
    has_colon = not isinstance(paths, Texts) or holds(paths.buffer, b":")
    if isinstance(paths, Texts) and "::" not in folder and not (has_colon and holds(paths.buffer, b"::")):
        names, starts = paths.packed(len(shared := paths.shared_folder()))
        is_full = shared.startswith(b"/") or remote.is_url(os.fsdecode(shared))
        may_be_full = has_colon and (b":" in shared or holds(names, b"://") or holds(names, b"pipe:"))
        if is_full or not (may_be_full or _starts_outside(shared, names, starts)):
            root = shared if is_full else os.fsencode(os.path.join(folder, "")) + shared
            return PackedPaths(np.frombuffer(bytearray(root), np.uint8), names, starts)
    return pack_paths(absolute_paths(paths, folder))


def _starts_outside(shared: bytes, names: NDArray[np.uint8], starts: NDArray[np.int64]) -> bool:
    """Whether a path starts at the root or at a home folder."""
    firsts = np.frombuffer(shared[:1], np.uint8) if shared else names[starts[:-1]]
    return bool(((firsts == ord("/")) | (firsts == ord("~"))).any())


def file_table(
    description: str,
    paths: PackedPaths,
    labels: Labels | None,
    classes: Classes | None,
    fields: Mapping[str, Field],
    notes: Notes,
    folder: str = "",
) -> FileTable:
    """`paths` are absolute, or URLs."""
    # Local paths share at least their first slash.
    kind = FileTable if paths.root.tobytes().startswith(b"/") else UrlTable
    table = kind(description, *paths, labels, classes, fields, notes)
    table.folder = folder
    return table


def pack_paths(paths: Joined) -> PackedPaths:
    ends = paths[1 : paths.find("\0", 1) % (len(paths) + 1)], paths[paths.rfind("\0") + 1 :]
    shared, count = os.path.commonprefix(ends), paths.count("\0")  # noqa: RUF071 (commonpath would rewrite the paths)
    root = shared[: shared.rfind("/") + 1]
    while paths.count("\0" + root) < count:
        root = root[: root.rfind("/", 0, -1) + 1]
    return pack_names(root, paths.replace("\0" + root, "\0"))


def pack_names(root: str, paths: Joined) -> PackedPaths:
    packed, zeros = bytearray(), array("q")
    for start in range(0, len(paths) + 1, _PACKED_AT_ONCE):  # whole copies would triple the memory
        part = os.fsencode(paths[start : start + _PACKED_AT_ONCE] + "\0" * (start + _PACKED_AT_ONCE > len(paths)))
        zeros.frombytes((np.flatnonzero(np.frombuffer(part, np.uint8) == 0) + len(packed)).tobytes())
        packed += part
    prefix = np.frombuffer(bytearray(os.fsencode(root)), np.uint8)
    return PackedPaths(prefix, np.frombuffer(packed, np.uint8)[1:], np.frombuffer(zeros, np.int64))


def _text(path: Any) -> str:
    if not isinstance(path, str | bytes | os.PathLike) or "\0" in os.fsdecode(path):
        raise TypeError(f"image_files' paths holds {path!r:.80}; pass file paths, with the labels apart")
    return os.fsdecode(path)


def _labels(labels: Any, count: int, classes: Classes | None, notes: Notes) -> Labelled:
    values = as_array(labels if hasattr(labels, "__array__") else list(labels))
    if values.shape[:1] != (count,) or values.ndim > 2:
        raise ValueError(f"image_files has {count} paths but labels of shape {values.shape}; pass one for each")
    values = values.reshape(count) if values.shape[1:] == (1,) else values
    return read_labels(Column.of("labels", values, "image_files' row {}".format), LabelOptions(classes), notes)
