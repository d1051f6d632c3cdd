"""Gets a batch's images into one buffer, as files or as RGB pixels, and finds their sizes."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuloader.codecs.host import decode_on_host
from gpuloader.codecs.jpeg_header import HEADER, parse_headers
from gpuloader.core.byte_buffer import ByteBuffer
from gpuloader.core.columns import Files, Rows, on_host
from gpuloader.core.jit import i64, jit
from gpuloader.core.stopwatch import Stopwatch
from gpuloader.core.workers import Workers
from gpuloader.errors import UnusableImageError
from gpuloader.plan.axes import FIRST_TRANSPOSED
from gpuloader.plan.outline import Outline
from gpuloader.plan.plan import Pairs
from gpuloader.plan.rgb import rgb_pitch, rgb_rows
from gpuloader.sources.reader import EXTENT, MAX_FILE_BYTES, Reader

_READ_AHEAD = 32  # decoders read whole vectors, also past a file's end


class Arrival(NamedTuple):
    extents: NDArray[Any]
    headers: NDArray[Any]
    sizes: Pairs  # upright
    pixels: dict[int, NDArray[np.uint8]]  # by place; they enter the buffer once their crop is known
    host_decoded: int


def are_rgb_rows(images: Any) -> bool:
    return isinstance(images, Rows) and images.dtype == np.uint8 and images.shape[3:] == (3,)


def arrive(
    images: Any, outline: Outline, reader: Reader, buffer: ByteBuffer, workers: Workers, watch: Stopwatch
) -> Arrival:
    watch.begin("read")
    pixels: dict[int, NDArray[np.uint8]] = {}
    if isinstance(images, Files):
        extents, headers = reader.read(images, buffer, workers, outline.exif_orientation)
    elif are_rgb_rows(images):
        count, height, width, _ = images.shape
        start = rgb_rows(on_host(images).reshape(-1, width, 3), buffer)
        return whole_images(np.arange(count), height, width, start)
    else:
        extents = _append(on_host(images), outline.decodes, buffer, pixels)
        headers = parse_headers(buffer.data, extents, outline.exif_orientation)
    watch.begin("plan")
    sizes, all_baseline = _upright_sizes(headers)
    if all_baseline:
        return Arrival(extents, headers, sizes, {}, 0)

    def decode(place: int) -> None:
        start, length, _ = extents[place].item()
        pixels[place], orientation = decode_on_host(buffer.data[start : start + length], place)
        headers["orientation"][place] = orientation if outline.exif_orientation else 1

    if others := [place for place in np.flatnonzero(headers["baseline"] == 0).tolist() if place not in pixels]:
        watch.begin("host_decode")
        workers.map(decode, others)
        watch.begin("plan")
    for place, image in pixels.items():
        headers["height"][place], headers["width"][place] = image.shape[:2]
    return Arrival(extents, headers, _upright_sizes(headers)[0], pixels, len(others))


def whole_images(rows: NDArray[np.int64], height: int, width: int, start: int = 0) -> Arrival:
    """For images of one size that already lie as RGB rows, one after another from `start`."""
    extents, headers = np.zeros(len(rows), EXTENT), np.zeros(len(rows), HEADER)
    extents["length"] = size = height * rgb_pitch(width)
    extents["start"], headers["height"], headers["width"] = start + rows * size, height, width
    return Arrival(extents, headers, _upright_sizes(headers)[0], {}, 0)


def _append(images: Any, decodes: bool, buffer: ByteBuffer, pixels: dict[int, NDArray[np.uint8]]) -> NDArray[Any]:
    extents = np.zeros(len(images), EXTENT)
    for place, image in enumerate(images):
        array = np.frombuffer(image, np.uint8) if isinstance(image, bytes | bytearray) else np.asarray(image)
        if array.dtype == np.uint8 and array.shape[2:] == (3,) and array.size:
            pixels[place] = array
        elif array.dtype != np.uint8 or array.ndim != 1:
            found = f"the text {image!r:.80}" if isinstance(image, str) else f"{array.dtype} of shape {array.shape}"
            advice = "pass encoded bytes or uint8 (height, width, 3), and normalize only after your functions"
            raise UnusableImageError(place, f"its image is {found}; {advice}")
        elif not decodes:
            raise UnusableImageError(place, "its image is encoded; put gl.decode() before the other ops")
        elif len(array) > MAX_FILE_BYTES:
            raise UnusableImageError(place, f"its image is larger than the limit of {MAX_FILE_BYTES >> 30} GiB")
        else:
            start = buffer.extend(len(array) + _READ_AHEAD)
            buffer.data[start : start + len(array)] = array
            extents[place] = start, len(array), 0
    return extents


@jit
def _upright_sizes(headers: NDArray[Any]) -> tuple[Pairs, bool]:
    """Also whether all the images are baseline JPEGs."""
    sizes, baseline = np.empty((len(headers), 2), np.int64), 0
    for place in range(len(headers)):
        turned = i64(headers[place].orientation >= FIRST_TRANSPOSED)
        sizes[place, turned], sizes[place, 1 - turned] = headers[place].height, headers[place].width
        baseline += headers[place].baseline
    return sizes, baseline == len(headers)
