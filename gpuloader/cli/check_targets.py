"""Compares the boxes, masks and second images of a data set with its images."""

from collections import Counter
from collections.abc import Iterator

import numpy as np

from gpuloader.codecs.host import MAX_PIXELS, blamed_on, open_image, stored_shape
from gpuloader.core.annotations import Coordinates
from gpuloader.core.columns import Files
from gpuloader.core.ragged import Indexes, owners_of
from gpuloader.core.targets import BOXES, IMAGE, MASK
from gpuloader.errors import UnusableImageError
from gpuloader.plan.points import Flags, in_pixels, turned
from gpuloader.sources.annotations.table import AnnotatedTable

_NO_AREA, _OUTSIDE, _OTHER_SIZE = "boxes with no area", "boxes outside their image", "annotated sizes that do not fit"
_ROUNDING = 0.5  # pixels by which a box may pass the edge, as shares with few digits do


class TargetFindings:
    def __init__(self, table: AnnotatedTable) -> None:
        self._table = table
        self._shapes = np.zeros((table.length, 3), np.int64)  # as `stored_shape` gives them; 0 for a bad image

    def examine(self, row: int, image: bytes) -> None:
        """Raises if a file that belongs to this good image makes the sample a bad one."""
        self._shapes[row] = stored_shape(image)
        stored = self._shapes[[row], :2]
        upright = turned(stored, self._shapes[[row], 2])
        for name in self._table.targets.of(MASK, IMAGE):
            if not isinstance(files := self._table.fields[name][np.array([row])], Files):
                continue
            subject = f"its {name} {files.table.name(files.rows[0])}"
            try:
                size = _decoded_size(files.table.read(files.rows[0]))
            except UnusableImageError as error:
                raise UnusableImageError(0, f"{subject}: {error.cause}") from None
            if not _fits(size, stored, upright)[0]:
                raise UnusableImageError(0, f"{subject} is {_size(size[0])}, but the image is {_size(stored[0])}")

    def report(self) -> list[str]:
        """What the loader delivers as it is, but is likely wrong."""
        if not (names := self._table.targets.of(BOXES)):
            return []
        doubts = sorted((doubt for name in names for doubt in self._doubts(name)), key=lambda doubt: doubt[0])
        counts = Counter(kind for _, kind, _ in doubts)
        return [
            *(f"doubtful: {self._table.name(row)}: {text}" for row, _, text in doubts),
            "; ".join(f"{kind}: {counts[kind]:,}" for kind in (_NO_AREA, _OUTSIDE, _OTHER_SIZE)),
        ]

    def _doubts(self, name: str) -> Iterator[tuple[int, str, str]]:
        rows = np.flatnonzero(self._shapes[:, 0])
        if not len(rows):
            return
        column: Coordinates = self._table.fields[name][rows]
        stored, orientations = self._shapes[rows, :2], self._shapes[rows, 2]
        upright = turned(stored, orientations)
        for at in np.flatnonzero((column.sizes[:, 0] > 0) & ~_fits(column.sizes, stored, upright)):
            yield rows[at], _OTHER_SIZE, f"it is annotated as {_size(column.sizes[at])}, but is {_size(stored[at])}"
        boxes, own = in_pixels(column, upright, orientations)
        owners = owners_of(column.starts)
        frames = turned(upright, own)[owners]  # the picture that each box was drawn on
        starts, ends, limits = boxes[:, :2], boxes[:, 2:], frames[:, ::-1]
        has_area = (ends - starts).min(axis=1) > 0
        is_beyond = np.minimum(ends, limits - starts).min(axis=1) <= 0
        reaches_out = ((starts < -_ROUNDING) | (ends > limits + _ROUNDING)).any(axis=1)
        for at in np.flatnonzero(~has_area | is_beyond | reaches_out):
            corners = ", ".join(f"{value:g}" for value in boxes[at].round(1))
            box, row = f"box {at - column.starts[owners[at]] + 1} ({corners})", rows[owners[at]]
            if has_area[at]:
                verb = "lies" if is_beyond[at] else "reaches"
                yield row, _OUTSIDE, f"{box} {verb} outside the image, which is {_size(frames[at])}"
            else:
                yield row, _NO_AREA, f"{box} has no area"


def _decoded_size(data: bytes) -> Indexes:
    with blamed_on(0, data), open_image(data) as image:
        if image.height * image.width > MAX_PIXELS:
            raise ValueError(f"{image.height}x{image.width} is more than the limit of {MAX_PIXELS:,} pixels")
        image.load()
        return np.array([[image.height, image.width]])


def _fits(sizes: Indexes, stored: Indexes, upright: Indexes) -> Flags:
    return np.asarray((sizes == stored).all(axis=1) | (sizes == upright).all(axis=1))


def _size(size: Indexes) -> str:
    return f"{size[1]} wide and {size[0]} high"
