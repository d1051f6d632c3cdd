"""The calls that start a pipeline."""

import os
from collections.abc import Iterable

from gpuloader.order.base import SourceOrder
from gpuloader.pipeline import Pipeline
from gpuloader.sources.files import list_files
from gpuloader.sources.folder import list_folder
from gpuloader.sources.table import FileTable


def image_folder(root: str | os.PathLike[str]) -> Pipeline:
    """Images in one subfolder for each class, as {"image", "label"}; without subfolders, {"image"}."""
    return _start(list_folder(os.fsdecode(root)))


def image_files(paths: Iterable[str | os.PathLike[str]], labels: Iterable[int] | None = None) -> Pipeline:
    """The given files in the given order, as {"image", "label"}; without labels, {"image"}."""
    return _start(list_files(paths, labels))


def _start(table: FileTable) -> Pipeline:
    return Pipeline(table, SourceOrder(len(table)), (table.description,))
