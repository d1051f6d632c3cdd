"""How a batch's masks lie in memory before they are looked up."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuloader.core.annotations import RunLengths
from gpuloader.core.jit import i64, jit_nogil
from gpuloader.core.ragged import Indexes, owners_of, starts_of

# The part of one mask that is held: its first value, its corner and size, and the steps to the next row and column.
# The rest is the fill. `image` is the place of the one that it follows, and `plane` where it goes.
MASK_SOURCE = np.dtype(
    [
        ("at", np.int64),
        ("plane", np.int64),
        *((name, np.int32, 2) for name in ("corner", "size", "steps")),
        ("image", np.int64),
    ]
)


class MaskPlanes(NamedTuple):
    values: NDArray[Any]
    sources: NDArray[Any]
    orientations: Indexes  # for each image, what turns its masks upright


def from_arrays(stacks: Sequence[NDArray[Any]], dtype: np.dtype[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
    """The values and sources of an array of (masks, height, width) for each image."""
    shapes = np.array([stack.shape for stack in stacks])
    images = np.repeat(np.arange(len(stacks)), shapes[:, 0])
    sources, sizes = np.zeros(len(images), MASK_SOURCE), shapes[images, 1:]
    sources["image"], sources["size"], sources["at"] = images, sizes, starts_of(sizes.prod(axis=1))[:-1]
    sources["steps"][:, 0], sources["steps"][:, 1] = sizes[:, 1], 1
    return np.concatenate([stack.ravel() for stack in stacks], dtype=dtype, casting="unsafe"), sources


def from_runs(masks: RunLengths, rows: Indexes) -> tuple[NDArray[Any], NDArray[Any]]:
    """The same for these objects. Only the box around each is held, which is a small part of most images."""
    sources, runs = np.zeros(len(rows), MASK_SOURCE), masks.runs.take(rows)
    sources["image"] = owners_of(masks.starts)[rows]
    return _expand(sources, runs.values.astype(np.int64), runs.starts, masks.sizes[sources["image"], 0]), sources


@jit_nogil
def _expand(sources: NDArray[Any], runs: Indexes, starts: Indexes, heights: Indexes) -> NDArray[np.uint8]:
    total = 0
    for index in range(len(sources)):
        source, height, position = sources[index], heights[index], 0
        top, left, bottom, right = height, -1, 0, 0
        for number in range(starts[index], starts[index + 1]):
            if (number - starts[index]) % 2 and runs[number]:
                first, last = position, position + runs[number] - 1
                wraps = first // height != last // height
                top, bottom = (
                    min(top, 0 if wraps else first % height),
                    max(bottom, height if wraps else last % height + 1),
                )
                left, right = first // height if left < 0 else left, last // height + 1
            position += runs[number]
        if left >= 0:
            source.corner[0], source.corner[1], source.size[0], source.size[1] = top, left, bottom - top, right - left
            source.at, source.steps[0], source.steps[1] = total, right - left, 1
            total += (bottom - top) * (right - left)

    values = np.zeros(total, np.uint8)
    for index in range(len(sources)):
        source, height, position = sources[index], heights[index], 0
        width = i64(source.size[1])
        origin = source.at - source.corner[0] * width - source.corner[1]
        for number in range(starts[index], starts[index + 1]):
            y, x = position % height, position // height
            for _ in range(runs[number] if (number - starts[index]) % 2 else 0):
                values[origin + y * width + x] = 1
                y, x = (y + 1, x) if y + 1 < height else (0, x + 1)
            position += runs[number]
    return values
