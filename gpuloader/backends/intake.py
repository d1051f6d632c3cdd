"""The host's work on a batch: read the files, parse their headers, and plan what to do with each."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuloader.backends.axes import FIRST_TRANSPOSED, lower, move_origin
from gpuloader.backends.byte_buffer import ByteBuffer
from gpuloader.backends.regions import find_regions
from gpuloader.codecs.host import decode_on_host
from gpuloader.codecs.jpeg_header import parse_headers
from gpuloader.compiler import Program, Step
from gpuloader.jit import i64, jit, round_up
from gpuloader.outline import image_shape
from gpuloader.plan import Pairs
from gpuloader.sources.reader import Reader
from gpuloader.stopwatch import Stopwatch
from gpuloader.workers import Workers


class Intake(NamedTuple):
    extents: NDArray[Any]  # in the buffer: of a baseline JPEG's file, or of another image's RGB pixels
    headers: NDArray[Any]
    regions: NDArray[Any]
    passes: NDArray[Any]  # axes, of shape (passes, batch, 2)
    host_decoded: int
    image_shape: tuple[int, ...]
    fields: dict[str, NDArray[Any]]  # all but the image


def take_in(
    program: Program, reader: Reader, step: Step, buffer: ByteBuffer, workers: Workers, watch: Stopwatch
) -> Intake:
    oriented = program.outline.exif_orientation
    watch.begin("read")
    extents = reader.read(step.rows, buffer, workers)
    watch.begin("plan")
    headers = parse_headers(buffer.data, extents, oriented)

    def decode(place: int) -> NDArray[np.uint8]:
        start, length, _ = extents[place].item()
        image = decode_on_host(buffer.data[start : start + length], place)
        headers["height"][place], headers["width"][place] = image.pixels.shape[:2]
        headers["orientation"][place] = image.orientation if oriented else 1
        return image.pixels

    others = _not_baseline(headers).tolist()
    host_pixels = []
    if others:
        watch.begin("host_decode")
        host_pixels = workers.map(decode, others)
        watch.begin("plan")
    plan = program.plan(step, _upright_sizes(headers))
    passes = lower(plan, program.outline, headers)
    regions = find_regions(headers, passes[0])
    for place, pixels in zip(others, host_pixels, strict=True):
        turned = bool(headers["orientation"][place] >= FIRST_TRANSPOSED)
        extents[place] = *stage_pixels(pixels, passes[0, place], turned, buffer), 0
    height, width = program.outline.size or plan.sizes[0].tolist()
    shape = image_shape(program.batching.layout, len(step.rows), height, width)
    return Intake(extents, headers, regions, passes, len(others), shape, program.host_fields(step, plan))


def stage_pixels(image: NDArray[np.uint8], axes: NDArray[Any], turned: bool, buffer: ByteBuffer) -> tuple[int, int]:
    """Append just the pixels that the crop reads, and make `axes` count from their corner. Returns start and length."""
    spans = [slice(axis["read_start"], axis["read_end"]) for axis in axes]
    pixels = image[spans[turned], spans[not turned]]
    height, width, _ = pixels.shape
    pitch = rgb_pitch(width)
    offset = buffer.extend(height * pitch)
    buffer.data[offset : buffer.used].reshape(height, pitch // 3, 3)[:, :width] = pixels
    _move_to_corner(axes)
    return offset, height * pitch


@jit
def rgb_pitch(width: int) -> int:
    """Kernels read RGB rows in groups of four pixels."""
    return 3 * round_up(width, 4)


@jit
def _move_to_corner(axes: NDArray[Any]) -> None:
    for side in range(2):
        move_origin(axes[side], axes[side].read_start)


@jit
def _not_baseline(headers: NDArray[Any]) -> NDArray[np.int64]:
    places, count = np.empty(len(headers), np.int64), 0
    for place in range(len(headers)):
        places[count] = place
        count += 1 - headers[place].baseline
    return places[:count]


@jit
def _upright_sizes(headers: NDArray[Any]) -> Pairs:
    sizes = np.empty((len(headers), 2), np.int64)
    for place in range(len(headers)):
        turned = i64(headers[place].orientation >= FIRST_TRANSPOSED)
        sizes[place, turned], sizes[place, 1 - turned] = headers[place].height, headers[place].width
    return sizes
