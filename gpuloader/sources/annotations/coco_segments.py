"""Gathers the objects' polygons and run lengths, and refuses those that would give no mask or a wrong one."""

from array import array
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuloader.core.jit import jit_nogil
from gpuloader.core.ragged import Indexes
from gpuloader.sources.annotations import coco_rle
from gpuloader.sources.annotations.coco_json import Document, EntryError, told, whole
from gpuloader.sources.notes import Notes

_MOST_PIXELS = 1 << 29  # from here on, pycocotools overruns the buffer for a run's characters
_FARTHEST = 1_000_000  # of a point, and the longest outline: pycocotools takes 80 bytes for each pixel along it


class Segments:
    """In the order of the file. An object has either polygons or a text of compressed runs."""

    def __init__(self) -> None:
        self._points = array("d")  # in float32, some would round to another pixel
        self._texts = bytearray()
        self._point_starts, self._polygon_starts, self._text_starts = array("q", [0]), array("q", [0]), array("q", [0])
        self._sized = array("q")  # the index, height and width of each object with runs
        self._with_lines: list[int] = []

    def add(self, entry: dict[str, Any]) -> None:
        given = entry.get("segmentation")
        if not given:
            raise EntryError('has no "segmentation"; give it one, or pass masks=False')
        try:
            self._add_runs(given) if type(given) is dict else self._add_polygons(given)
        except (TypeError, KeyError, OverflowError):
            raise EntryError(
                f"{told(entry, 'segmentation')}; write polygons as [[x, y, x, y, x, y]], or run lengths as "
                '{"size": [height, width], "counts": ...}'
            ) from None
        self._polygon_starts.append(len(self._point_starts) - 1)
        self._text_starts.append(len(self._texts))

    def _add_polygons(self, polygons: Any) -> None:
        points, before = self._points, len(self._points)
        for polygon in polygons:
            points.fromlist(polygon)
            if len(polygon) % 2:
                raise EntryError(f"has a polygon of {len(polygon)} numbers; give each point an x and a y")
            if len(polygon) < 6:
                del points[self._point_starts[-1] :]
                self._with_lines.append(len(self._text_starts) - 1)
            else:
                self._point_starts.append(len(points))
        if len(points) == before:
            raise EntryError("has no polygon of at least 3 points; give it one, or remove the object")

    def _add_runs(self, given: dict[str, Any]) -> None:
        size, counts = list(map(whole, given["size"])), given["counts"]
        if len(size) != 2:
            raise TypeError
        self._sized.fromlist([len(self._text_starts) - 1, *size])  # type: ignore[list-item]
        if isinstance(counts, str):
            text = counts.encode(errors="surrogatepass")
        else:
            text = coco_rle.encode(np.frombuffer(array("I", counts), np.uint32))
        (total,), (height, width) = coco_rle.decode([text])[1], self._sized[-2:]
        if total < 0:
            raise EntryError(f"has the damaged run lengths {counts!r:.60}; write them with pycocotools' mask.encode")
        if total != height * width:
            raise EntryError(
                f"has run lengths that sum to {total}, but their size {size} has {height * width} pixels; write them "
                "with pycocotools' mask.encode"
            )
        self._texts += text

    def arrays(self, document: Document, sizes: Indexes, owners: Indexes, notes: Notes) -> dict[str, NDArray[Any]]:
        """`owners` has each object's place among the images, which have these `sizes`."""
        for image in np.flatnonzero(sizes[:, 0] == 0)[:1]:
            raise document.error("images", image, 'lacks the "height" and "width" that masks need; add them')
        for image in np.flatnonzero(sizes.prod(axis=1) >= _MOST_PIXELS)[:1]:
            raise document.error("images", image, f"is too large for masks; keep it below {_MOST_PIXELS:,} pixels")
        sized = np.array(self._sized).reshape(-1, 3)
        for index, *size in sized[(sized[:, 1:] != sizes[owners[sized[:, 0]]]).any(axis=1)][:1].tolist():
            raise document.error(
                "annotations",
                index,
                f"has run lengths of size {size}, but its image has the height and width "
                f"{sizes[owners[index]].tolist()}; make them agree",
            )
        points, point_starts = np.asarray(self._points), np.asarray(self._point_starts)
        if len(points) and (polygon := _first_wild(points, point_starts)) >= 0:
            raise document.error(
                "annotations",
                int(np.searchsorted(self._polygon_starts, polygon, "right")) - 1,
                f"has a polygon whose points are not finite, or whose points or outline go beyond {_FARTHEST:,} "
                "pixels; correct them",
            )
        if self._with_lines:
            notes.warn(
                f"polygons of under 3 points enclose nothing, so {len(self._with_lines):,} are passed over, the first "
                f"in {document.name('annotations', self._with_lines[0])}; their objects keep their other polygons"
            )
        return {
            "points": points,
            "point_starts": point_starts,
            "polygon_starts": np.asarray(self._polygon_starts),
            "texts": np.frombuffer(self._texts, np.uint8),
            "text_starts": np.asarray(self._text_starts),
        }


@jit_nogil
def _first_wild(points: NDArray[np.float64], starts: Indexes) -> int:
    for polygon in range(len(starts) - 1):
        outline, before = 0.0, starts[polygon + 1] - 2
        for place in range(starts[polygon], starts[polygon + 1], 2):
            x, y = points[place], points[place + 1]
            outline += max(abs(x - points[before]), abs(y - points[before + 1]))
            before = place
            if not (abs(x) <= _FARTHEST and abs(y) <= _FARTHEST) or outline > _FARTHEST:
                return polygon
    return -1
