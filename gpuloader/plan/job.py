"""A job: all that a back end needs to make one batch, as arrays. Plans are lowered to it."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from gpuloader.core.byte_buffer import ByteBuffer
from gpuloader.core.jit import jit
from gpuloader.core.tree import Tree
from gpuloader.plan.axes import AXIS, FIRST_TRANSPOSED, lower_resample, move_origins, read_span
from gpuloader.plan.draft import choose_drafts, drafted
from gpuloader.plan.effects import EFFECT, ERASURE, NO_MIX, normal_values
from gpuloader.plan.passes import PassList, Size
from gpuloader.plan.plan import Entry, Plan
from gpuloader.plan.regions import find_regions
from gpuloader.plan.rgb import rgb_rows
from gpuloader.plan.warps import Colour
from gpuloader.plan.windows import Pairs, Windows, whole

Records = tuple[NDArray[Any], NDArray[Any], NDArray[Any], NDArray[Any]]  # a job's extents, headers, regions and axes


class Images(NamedTuple):
    """A batch's images as they were read."""

    extents: NDArray[Any]
    headers: NDArray[Any]
    sizes: Pairs  # upright
    pixels: dict[int, NDArray[np.uint8]]  # by place; they enter the buffer once their crop is known
    host_decoded: int = 0
    array: NDArray[np.uint8] | None = None  # if the extents are in the back end's copy of this; if empty, in mosaics
    turned: NDArray[np.int64] | int = 1  # the orientation that Pillow has applied to each already
    decode_late: Callable[["ImageJob", PassList], None] | None = None  # for the files that wait for their crops
    stage_cached: Callable[["ImageJob", PassList, ByteBuffer], None] | None = None


class StoreRecords(NamedTuple):
    size: Size
    erasures: list[NDArray[Any]]
    mix: NDArray[Any] = NO_MIX

    def arrays(self, batch: int) -> tuple[NDArray[Any], NDArray[np.float32], NDArray[Any]]:
        """As the kernels take them: the erasures, the table that their noise is drawn from, and the mix."""
        erasures = np.empty((len(self.erasures), batch), ERASURE)
        for index, records in enumerate(self.erasures):
            erasures[index] = records
        return erasures, normal_values()[: None if self.erasures else 0], self.mix


class ImageJob(NamedTuple):
    extents: NDArray[Any]  # in the buffer: of a baseline JPEG's file, a progressive one's coefficients, or RGB pixels
    headers: NDArray[Any]  # for RGB pixels, the width is that of the rows in the buffer
    regions: NDArray[Any]
    axes: NDArray[Any]  # (resamples and warps, batch, 2)
    effects: NDArray[Any]  # (effects, batch)
    by_pass: dict[int, NDArray[Any]]  # for each Warp and Combine, a record for each image
    stores: list[StoreRecords]
    host_decoded: int
    array: NDArray[np.uint8] | None

    @property
    def records(self) -> Records:
        return self[:4]

    def holds_pixels(self, place: int, width: int) -> None:
        """Note that an image's extent now has RGB rows."""
        header = self.headers[place]
        header["baseline"], header["progressive"], header["width"], self.regions["rows"][place] = 0, 0, width, 0

    def part(self, first: int, end: int) -> "ImageJob":
        """What these images need up to the stores, which take whole batches."""
        if end - first == len(self.headers):
            return self
        own = (each[first:end] for each in (self.extents, self.headers, self.regions))
        axes, effects = (np.ascontiguousarray(each[:, first:end]) for each in (self.axes, self.effects))
        by_pass = {number: records[first:end] for number, records in self.by_pass.items()}
        return ImageJob._make((*own, axes, effects, by_pass, self.stores, self.host_decoded, self.array))


class TileJob(NamedTuple):
    """What makes the images that the passes start from, if those are mosaics."""

    images: ImageJob
    pastes: NDArray[Any]  # (batch, 4)
    size: Size
    fill: Colour


class Job(NamedTuple):
    columns: Tree  # with an Output in the place of each view of the images
    samples: int
    images: ImageJob | None = None
    final: bool = True  # if not, a function on the batch gets the result, and the consumer does not
    tiles: TileJob | None = None
    first_field: int = 0  # the arrays that earlier jobs have made for the same batch


def lower(passes: PassList, plans: Sequence[Plan], images: Images, buffer: ByteBuffer) -> ImageJob:
    headers, rows, stores, by_pass = images.headers, passes.rows, [], {}
    axes = np.empty((len(passes.sizing), len(headers), 2), AXIS)
    effects = np.empty((len(passes.effects), len(headers)), EFFECT)
    if passes.decode.draft:
        choose_drafts(headers, [cast(list[Windows], plan.records[0]) for plan in plans])
    for plan, path, store in zip(plans, passes.paths, passes.stores, strict=True):
        stores.append(StoreRecords(store.size or common_size(plan), plan.erasures, plan.mix))
        for number, record in zip(path, plan.records, strict=True):
            if isinstance(record, list):
                drafts = passes.decode.draft and passes.passes[number].reads == 0
                windows = [drafted(record[0], headers), *record[1:]] if drafts else record
                lower_resample(axes[rows[number]], windows, passes.sizing[number], headers)
            elif isinstance(record, Entry):
                by_pass[number] = record.records
                if number in passes.sizing:  # a Warp's axes only hold its sizes
                    lower_resample(axes[rows[number]], [whole(record.sizes)], passes.sizing[number], headers)
            else:
                effects[rows[number]] = record
    regions = find_regions(headers, axes, passes.first_rows)
    job = ImageJob(images.extents, headers, regions, axes, effects, by_pass, stores, images.host_decoded, images.array)
    for place, pixels in images.pixels.items():
        stage_pixels(job, passes, place, pixels, buffer)
    if images.stage_cached:
        images.stage_cached(job, passes, buffer)
    if images.decode_late:
        images.decode_late(job, passes)
    return job


def stage_pixels(job: ImageJob, passes: PassList, place: int, image: NDArray[np.uint8], buffer: ByteBuffer) -> None:
    """Append just the pixels that the crops read."""
    top, bottom, left, right = take_box(job, passes, place)
    start = rgb_rows(image[top:bottom, left:right], buffer)
    job.extents[place] = start, buffer.used - start, 0
    job.holds_pixels(place, right - left)


def take_box(job: ImageJob, passes: PassList, place: int) -> tuple[int, int, int, int]:
    """The top, bottom, left and right of the stored pixels that the crops read. The axes then count from its corner."""
    spans = _take_spans(job.axes, passes.first_rows, place)
    turned = bool(job.headers["orientation"][place] >= FIRST_TRANSPOSED)
    return *spans[turned], *spans[not turned]


def common_size(plan: Plan) -> Size:
    height, width = plan.size
    if len(others := np.flatnonzero((plan.sizes != (height, width)).any(axis=1))):
        raise plan.refuse(
            int(others[0]),
            f"but the first of its batch is {height} high and {width} wide; add gl.center_crop(224), "
            "gl.random_resized_crop(224) or gl.resize((224, 224))",
            replaceable=2 * len(others) < len(plan.sizes),
        )
    return height, width


@jit
def _take_spans(axes: NDArray[Any], firsts: NDArray[np.int64], place: int) -> tuple[tuple[int, int], tuple[int, int]]:
    rows, columns = read_span(axes, firsts, place, 0), read_span(axes, firsts, place, 1)
    move_origins(axes, firsts, place, (rows[0], columns[0]))
    return rows, columns
