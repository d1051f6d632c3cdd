"""The field of masks, whose polygons pycocotools draws when they are asked for."""

import importlib
import itertools
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpuloader.core.annotations import RunLengths
from gpuloader.core.ragged import Indexes, Ragged, select
from gpuloader.sources.annotations import coco_rle


def rasteriser() -> Any:
    try:
        return importlib.import_module("pycocotools.mask")
    except ImportError as error:
        raise ImportError(
            "coco(masks=True) draws polygons with pycocotools; install it with pip install 'gpuloader[coco]'"
        ) from error


@dataclass(frozen=True, eq=False)
class CocoMasks:
    objects: Ragged  # for each image, its objects' places in the file
    sizes: Indexes  # (images, 2)
    polygons: Ragged  # x and y in turn
    polygon_starts: Indexes  # of each object's, in the order of the file
    texts: Ragged  # each object's compressed runs, which are empty if it has polygons
    dtype = np.dtype(np.uint8)

    @property
    def shape(self) -> tuple[int, None, None, None]:
        return len(self.sizes), None, None, None

    def __getitem__(self, rows: Any) -> Any:
        return self._take(rows) if isinstance(rows, np.ndarray) else self._take(np.array([rows])).masks(0)

    def _take(self, rows: Indexes) -> RunLengths:
        objects, sizes = self.objects.take(rows), self.sizes[rows]
        numbers, firsts = select(self.polygon_starts, objects.values)
        drawn = self._drawn(numbers, firsts[objects.starts], sizes)
        texts = []
        for index, (first, end) in zip(objects.values.tolist(), itertools.pairwise(firsts.tolist()), strict=True):
            if first == end:
                texts.append(self.texts[index].tobytes())
            else:
                texts.append((drawn[first] if end - first == 1 else rasteriser().merge(drawn[first:end]))["counts"])
        runs, sums = coco_rle.decode(texts)
        if (sums != np.repeat(sizes.prod(axis=1), np.diff(objects.starts))).any():  # kernels rely on it
            raise RuntimeError("pycocotools made a mask that does not fill its image; install it anew")
        return RunLengths(runs, objects.starts, sizes)

    def _drawn(self, numbers: Indexes, firsts: Indexes, sizes: Indexes) -> list[Any]:
        """The polygons with these numbers, in one call for each image."""
        points, starts = self.polygons.values, self.polygons.starts
        spans = zip(starts[numbers].tolist(), starts[numbers + 1].tolist(), strict=True)
        polygons, drawn = [points[start:end] for start, end in spans], []
        for (first, end), size in zip(itertools.pairwise(firsts.tolist()), sizes.tolist(), strict=True):
            if first < end:
                drawn += rasteriser().frPyObjects(polygons[first:end], *size)
        return drawn
