"""What a script's data set would read: the same attributes that its `__getitem__` uses, and no others."""

import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuloader.pipeline import Pipeline, inputs
from gpuloader.plugins.torch._known import UnsupportedError, is_plain, loaded

Rows = NDArray[np.int64]

_METHODS = "__getitem__", "__getitems__", "__len__"
_FOLDER = "torchvision.datasets.folder"
_COMPARED_IMAGES = 256


class Part(NamedTuple):
    """One data set inside any subsets and concatenations."""

    images: Any  # a list of paths, or an array of pixels
    targets: Sequence[Any]
    transform: Any
    target_transform: Any
    from_timm: bool = False


class Samples:
    """The parts lie one after another, and `rows` has the place among them of each index of the data set."""

    def __init__(self, dataset: Any) -> None:
        self.parts: list[Part] = []
        self.rows = self._add(dataset)
        if not len(self.rows):
            raise UnsupportedError("the data set is empty")
        if len({getattr(part.images, "shape", ())[1:] for part in self.parts}) > 1:
            raise UnsupportedError("its ConcatDataset joins files with arrays, or arrays of different sizes")
        self._starts = np.cumsum([0, *(len(part.images) for part in self.parts)])
        # Equal only if the same images lie in the same rows.
        self.identity = [_identity(part.images) for part in self.parts]
        self.skips_bad_files = all(part.from_timm for part in self.parts)
        self.calls_python = any(part.target_transform is not None for part in self.parts)

    def source(self) -> Pipeline:
        columns = [part.images for part in self.parts]
        if isinstance(columns[0], list):
            return inputs.image_files(path for paths in columns for path in paths)
        return inputs.from_tensor_slices({"image": np.concatenate(columns) if columns[1:] else columns[0]})

    def targets(self, rows: Rows) -> list[Any]:
        if len(self.parts) == 1 and not self.calls_python:
            return list(map(self.parts[0].targets.__getitem__, rows.tolist()))
        numbers = np.searchsorted(self._starts, rows, "right") - 1
        pairs = zip(numbers.tolist(), (rows - self._starts[numbers]).tolist(), strict=True)
        return [_target(self.parts[number], row) for number, row in pairs]

    def after(self, row: int) -> int:
        """The row that timm reads in the place of a bad one."""
        number = np.searchsorted(self._starts, row, "right")
        return row + 1 if row + 1 < self._starts[number] else int(self._starts[number - 1])

    def _add(self, dataset: Any) -> Rows:
        if is_plain(dataset, "torch.utils.data.Subset", _METHODS):
            rows = self._add(dataset.dataset)
            try:
                return rows[as_indices(dataset.indices)]
            except TypeError as error:
                raise UnsupportedError("its Subset's indices are not a flat sequence of integers") from error
            except IndexError as error:
                raise UnsupportedError(f"its Subset has indices that its data set lacks ({error})") from error
        if is_plain(dataset, "torch.utils.data.ConcatDataset", _METHODS):
            pieces = [self._add(each) for each in dataset.datasets]
            if np.cumsum([len(piece) for piece in pieces]).tolist() != list(dataset.cumulative_sizes):
                raise UnsupportedError("a part of its ConcatDataset has changed its length")
            return np.concatenate(pieces)
        start = sum(len(part.images) for part in self.parts)
        self.parts.append(part := _part(dataset))
        return np.arange(start, start + len(part.images))


def as_indices(values: Any) -> Rows:
    return np.fromiter(map(operator.index, values.tolist() if hasattr(values, "tolist") else values), np.int64)


def _part(dataset: Any) -> Part:
    name = type(dataset).__name__
    if is_plain(dataset, f"{_FOLDER}.DatasetFolder", _METHODS):
        by_default = dataset.loader is loaded(f"{_FOLDER}.default_loader")
        if by_default and loaded("torchvision.get_image_backend")() == "accimage":
            raise UnsupportedError(f"{name} reads its files with accimage")
        if not by_default and dataset.loader is not loaded(f"{_FOLDER}.pil_loader"):
            raise UnsupportedError(f"{name} reads its files with a loader of its own")
        return Part(*_columns(dataset.samples), dataset.transform, dataset.target_transform)
    if is_plain(dataset, "torchvision.datasets.CIFAR10", _METHODS):
        data = dataset.data
        if not (isinstance(data, np.ndarray) and data.dtype == np.uint8 and data.shape[3:] == (3,)):
            raise UnsupportedError(f"{name}'s data is not a uint8 array of RGB images")
        return Part(data, dataset.targets, dataset.transform, dataset.target_transform)
    if is_plain(dataset, "timm.data.ImageDataset", _METHODS):
        return _timm_part(dataset)
    raise UnsupportedError(f"it does not know how {name} makes its samples")


def _timm_part(dataset: Any) -> Part:
    if not is_plain(dataset.reader, "timm.data.readers.reader_image_folder.ReaderImageFolder", _METHODS):
        raise UnsupportedError(f"its ImageDataset reads with {type(dataset.reader).__name__}, and not from a folder")
    for name, usual in ("load_bytes", False), ("input_img_mode", "RGB"), ("additional_features", None):
        if getattr(dataset, name, usual) != usual:
            raise UnsupportedError(f"its ImageDataset has {name}={getattr(dataset, name)!r}")
    paths, targets = _columns(dataset.reader.samples)
    if dataset.target_transform is None and type(None) in set(map(type, targets)):
        targets = [-1 if target is None else target for target in targets]
    return Part(paths, targets, dataset.transform, dataset.target_transform, from_timm=True)


def _columns(samples: Any) -> tuple[list[Any], list[Any]]:
    return list(map(operator.itemgetter(0), samples)), list(map(operator.itemgetter(1), samples))


def _target(part: Part, row: int) -> Any:
    target = part.targets[row]
    if part.from_timm and target is None:
        return -1
    return target if part.target_transform is None else part.target_transform(target)


def _identity(images: Any) -> Any:
    """A GPU keeps a copy of an array, so some of its rows stand for an edit in place."""
    if isinstance(images, list):
        return images
    return id(images), images.shape, images[:: len(images) // _COMPARED_IMAGES + 1].tobytes()
