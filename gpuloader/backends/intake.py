"""Plans what the kernels are to do with each image of a batch."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuloader.backends.arrival import Arrival
from gpuloader.backends.axes import FIRST_TRANSPOSED, lower, move_origin
from gpuloader.backends.byte_buffer import ByteBuffer
from gpuloader.backends.regions import find_regions
from gpuloader.backends.rgb import rgb_rows
from gpuloader.jit import i64, jit
from gpuloader.plan import Pairs, Plan
from gpuloader.recipe import Recipe
from gpuloader.rng import Draws


class Intake(NamedTuple):
    extents: NDArray[Any]  # in the buffer: of a baseline JPEG's file, or of another image's RGB pixels
    headers: NDArray[Any]  # for RGB pixels, the width is that of the rows in the buffer
    regions: NDArray[Any]
    passes: NDArray[Any]  # axes, of shape (passes, batch, 2)
    host_decoded: int
    size: tuple[int, int]  # of each result
    plan: Plan


def take_in(arrival: Arrival, recipe: Recipe, draws: Draws, buffer: ByteBuffer) -> Intake:
    extents, headers = arrival.extents, arrival.headers
    plan = recipe.plan(_upright_sizes(headers), draws)
    size = recipe.outline.size or _common_size(plan)
    passes = lower(plan, recipe.outline, headers)
    intake = Intake(extents, headers, find_regions(headers, passes[0]), passes, arrival.host_decoded, size, plan)
    for place, pixels in arrival.pixels.items():
        stage_pixels(intake, place, pixels, buffer)
    return intake


def stage_pixels(intake: Intake, place: int, image: NDArray[np.uint8], buffer: ByteBuffer) -> None:
    """Append just the pixels that the crop reads, and make the axes count from their corner."""
    axes, turned = intake.passes[0, place], bool(intake.headers["orientation"][place] >= FIRST_TRANSPOSED)
    spans = [slice(axis["read_start"], axis["read_end"]) for axis in axes]
    pixels = image[spans[turned], spans[not turned]]
    start = rgb_rows(pixels, buffer)
    intake.extents[place], intake.headers["width"][place] = (start, buffer.used - start, 0), pixels.shape[1]
    _move_to_corner(axes)


def _common_size(plan: Plan) -> tuple[int, int]:
    height, width = plan.sizes[0].tolist()
    if len(others := np.flatnonzero((plan.sizes != (height, width)).any(axis=1))):
        raise plan.refuse(
            int(others[0]),
            f"but the first of its batch is {height} high and {width} wide; add gl.center_crop(224), "
            "gl.random_resized_crop(224) or gl.resize((224, 224))",
        )
    return height, width


@jit
def _move_to_corner(axes: NDArray[Any]) -> None:
    for side in range(2):
        move_origin(axes[side], axes[side].read_start)


@jit
def _upright_sizes(headers: NDArray[Any]) -> Pairs:
    sizes = np.empty((len(headers), 2), np.int64)
    for place in range(len(headers)):
        turned = i64(headers[place].orientation >= FIRST_TRANSPOSED)
        sizes[place, turned], sizes[place, 1 - turned] = headers[place].height, headers[place].width
    return sizes
