"""Images that cache() has kept: where their pixels lie, and the plans that start from those.

A cached image takes the same passes as any other, so one job can hold both kinds. What the ops before cache() drew
for it becomes a plain copy. Traces and targets follow the plans as they were drawn.
"""

import copy
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuloader.core.byte_buffer import ByteBuffer
from gpuloader.core.jit import jit, jit_nogil
from gpuloader.plan.axes import move_origins, read_span
from gpuloader.plan.effects import Kind
from gpuloader.plan.job import ImageJob, Images
from gpuloader.plan.passes import PassList
from gpuloader.plan.plan import Entry, Flags, Plan
from gpuloader.plan.rgb import rgb_pitch
from gpuloader.plan.warps import NO_WARP
from gpuloader.plan.windows import Pairs, Windows, whole


class CachedPixels(NamedTuple):
    """Those of a batch's images that lie in `data`, as RGB rows."""

    data: NDArray[np.uint8]
    places: NDArray[np.intp]
    starts: NDArray[np.int64]
    sizes: Pairs

    def at(self, chosen: Flags) -> "CachedPixels":
        return CachedPixels(self.data, self.places[chosen], self.starts[chosen], self.sizes[chosen])

    def staged(self, images: Images) -> Images:
        """With these to enter the buffer once their crops are known."""
        return images._replace(stage_cached=self._stage)

    def _stage(self, job: ImageJob, passes: PassList, buffer: ByteBuffer) -> None:
        boxes = _take_boxes(job.axes, passes.first_rows, self.places)
        ends = np.cumsum(lengths := pixel_bytes(boxes[:, 1]))
        starts = buffer.extend(int(ends[-1])) + ends - lengths
        _copy_boxes(buffer.data, starts, self.data, self.starts, self.sizes, boxes)
        job.extents["start"][self.places], job.extents["length"][self.places] = starts, lengths
        job.headers["width"][self.places] = boxes[:, 1, 1]


@jit
def _take_boxes(axes: NDArray[Any], firsts: NDArray[np.int64], places: NDArray[np.intp]) -> NDArray[np.int64]:
    """The corner and the size of what the crops read. The axes then count from that corner."""
    boxes = np.empty((len(places), 2, 2), np.int64)
    for index in range(len(places)):
        for side in range(2):
            start, end = read_span(axes, firsts, places[index], side)
            boxes[index, 0, side], boxes[index, 1, side] = start, end - start
        move_origins(axes, firsts, places[index], (boxes[index, 0, 0], boxes[index, 0, 1]))
    return boxes


@jit_nogil
def _copy_boxes(
    target: NDArray[np.uint8], ats: Any, source: NDArray[np.uint8], starts: Any, sizes: Pairs, boxes: NDArray[np.int64]
) -> None:
    for index in range(len(boxes)):
        (top, left), (height, width) = boxes[index, 0], boxes[index, 1]
        for y in range(height):
            row = source[starts[index] + (top + y) * rgb_pitch(sizes[index, 1]) + 3 * left :]
            own = target[ats[index] + y * rgb_pitch(width) :]
            for x in range(3 * width):
                own[x] = row[x]


def pixel_bytes(sizes: Pairs) -> NDArray[np.int64]:
    """`rgb_pitch` for whole arrays, times the heights."""
    return sizes[:, 0] * 3 * (-(-sizes[:, 1] // 4) * 4)


def pixels_at(data: NDArray[np.uint8], start: int, height: int, width: int) -> NDArray[np.uint8]:
    return data[start : start + height * rgb_pitch(width)].reshape(height, -1, 3)[:, :width]


def from_cache(plan: Plan, before: Plan, cached: Flags) -> Plan:
    """A copy in which the `cached` images start as the result of `before`, the plan of the ops before cache()."""
    count, copied = len(before.records), whole(before.sizes)
    records = [_copying(record, copied, cached) for record in plan.records[:count]]
    if isinstance(done := before.records[-1], list):  # later ops may have joined this Resample
        drawn = plan.records[count - 1]
        assert isinstance(drawn, list)
        rest = [*[copied] * (len(done) - 1), _within(drawn[len(done) - 1], done[-1]), *drawn[len(done) :]]
        records[-1] = [_where(cached, *pair) for pair in zip(rest, drawn, strict=True)]
    shorter = copy.copy(plan)
    shorter.records = [*records, *plan.records[count:]]
    return shorter


def _copying(record: Any, copied: Windows, cached: Flags) -> Any:
    if isinstance(record, list):
        return [_where(cached, copied, windows) for windows in record]
    if isinstance(record, Entry):  # of a Warp, since every Combine is random
        return Entry(np.where(cached, NO_WARP, record.records), _where(cached, copied["length"], record.sizes))
    effects = record.copy()
    effects["kind"][cached] = Kind.NONE
    return effects


def _within(windows: Windows, earlier: Windows) -> Windows:
    """The same pixels, counted in what an earlier state of these windows shows."""
    within = windows.copy()
    within["extent"], within["filter"] = earlier["length"], 0
    within["start"] = (windows["start"] - earlier["start"]) * earlier["step"]
    within["step"] = windows["step"] * earlier["step"]
    return within


def _where(cached: Flags, chosen: NDArray[Any], others: NDArray[Any]) -> NDArray[Any]:
    """NumPy is slow to mix records, so they count as their numbers."""
    pair = (np.ascontiguousarray(each).view(np.int64) for each in (chosen, others))
    return np.where(cached[:, None], *pair).view(others.dtype)
