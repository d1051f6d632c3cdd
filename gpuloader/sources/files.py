"""A table from paths and labels that the user lists."""

import os
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuloader.sources import remote
from gpuloader.sources.fields import Field
from gpuloader.sources.table import FileTable, UrlTable, pack


def list_files(paths: Iterable[str | os.PathLike[str]], labels: Any) -> FileTable:
    if isinstance(paths, str | bytes | os.PathLike):
        raise TypeError(f"image_files' paths is the single path {paths!r}; pass a list, or use image_folder")
    here = os.getcwd()
    listed = [_absolute(here, path) for path in paths]
    if not listed:
        raise ValueError("image_files' paths is empty; pass at least one path")
    checked = None if labels is None else _labels(labels, len(listed))
    return file_table(f"image_files({len(listed)} paths)", listed, checked, None, {})


def file_table(
    description: str,
    paths: list[str],
    labels: NDArray[np.int64] | None,
    classes: tuple[str, ...] | None,
    fields: Mapping[str, Field],
) -> FileTable:
    """`paths` are absolute, or URLs."""
    shared = os.path.commonprefix(paths).rfind("/") + 1  # noqa: RUF071 (commonpath would rewrite the paths)
    packed = pack(paths[0][:shared], (path[shared:] for path in paths))
    kind = FileTable if all(path.startswith("/") for path in paths) else UrlTable
    return kind(description, *packed, labels, classes, fields)


def _absolute(here: str, path: Any) -> str:
    if not isinstance(path, str | bytes | os.PathLike) or "\0" in os.fsdecode(path):
        raise TypeError(f"image_files' paths holds {path!r:.80}; pass file paths, with the labels apart")
    return remote.absolute(os.fsdecode(path), here)


def _labels(labels: Any, count: int) -> NDArray[np.int64]:
    values = np.asarray(labels if hasattr(labels, "__len__") else list(labels))
    if values.shape not in ((count,), (count, 1)):
        raise ValueError(f"image_files has {count} paths but labels of shape {values.shape}; pass one for each")
    if values.dtype.kind not in "iub":
        raise TypeError(f"image_files' labels are {values.dtype}, such as {values.flat[0]!r}; pass integers")
    return values.astype(np.int64).reshape(count)
