"""Plans what the kernels are to do with each image of a batch."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuloader.backends.arrival import Arrival
from gpuloader.batch.recipe import Recipe
from gpuloader.core.byte_buffer import ByteBuffer
from gpuloader.core.jit import jit
from gpuloader.core.rng import Draws
from gpuloader.plan.axes import FIRST_TRANSPOSED, lower, move_origins, read_span
from gpuloader.plan.plan import Plan
from gpuloader.plan.regions import find_regions
from gpuloader.plan.rgb import rgb_rows


class Intake(NamedTuple):
    extents: NDArray[Any]  # in the buffer: of a baseline JPEG's file, or of another image's RGB pixels
    headers: NDArray[Any]  # for RGB pixels, the width is that of the rows in the buffer
    regions: NDArray[Any]
    passes: NDArray[Any]  # axes, of shape (passes, batch, 2), chain after chain
    firsts: NDArray[np.int64]  # the passes that read the image itself
    host_decoded: int
    sizes: list[tuple[int, int]]  # of each chain's results
    plans: list[Plan]


def take_in(arrival: Arrival, recipe: Recipe, draws: Draws, buffer: ByteBuffer) -> Intake:
    extents, headers = arrival.extents, arrival.headers
    plans, sizes, lowered = [], [], []
    for chain in recipe.chains:
        plans.append(plan := chain.plan(arrival.sizes, draws))
        sizes.append(chain.outline.size or _common_size(plan))
        lowered.append(lower(plan, chain.outline, headers))
    passes, firsts = np.concatenate(lowered) if recipe.has_views else lowered[0], recipe.first_passes
    regions = find_regions(headers, passes, firsts)
    intake = Intake(extents, headers, regions, passes, firsts, arrival.host_decoded, sizes, plans)
    for place, pixels in arrival.pixels.items():
        stage_pixels(intake, place, pixels, buffer)
    return intake


def stage_pixels(intake: Intake, place: int, image: NDArray[np.uint8], buffer: ByteBuffer) -> None:
    """Append just the pixels that the crops read, and make the axes count from their corner."""
    spans = _take_spans(intake.passes, intake.firsts, place)
    turned = bool(intake.headers["orientation"][place] >= FIRST_TRANSPOSED)
    pixels = image[slice(*spans[turned]), slice(*spans[not turned])]
    start = rgb_rows(pixels, buffer)
    intake.extents[place], intake.headers["width"][place] = (start, buffer.used - start, 0), pixels.shape[1]


def _common_size(plan: Plan) -> tuple[int, int]:
    height, width = plan.size
    if len(others := np.flatnonzero((plan.sizes != (height, width)).any(axis=1))):
        raise plan.refuse(
            int(others[0]),
            f"but the first of its batch is {height} high and {width} wide; add gl.center_crop(224), "
            "gl.random_resized_crop(224) or gl.resize((224, 224))",
        )
    return height, width


@jit
def _take_spans(passes: NDArray[Any], firsts: NDArray[np.int64], place: int) -> tuple[tuple[int, int], tuple[int, int]]:
    rows, columns = read_span(passes, firsts, place, 0), read_span(passes, firsts, place, 1)
    move_origins(passes, firsts, place, (rows[0], columns[0]))
    return rows, columns
