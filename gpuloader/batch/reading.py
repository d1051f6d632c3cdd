"""Gets a batch's images into one buffer, as files or as RGB pixels, and finds their sizes."""

from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from gpuloader.backends.base import DAMAGED_SCAN, Backend, Slot
from gpuloader.batch.late_decoding import LateDecoder
from gpuloader.codecs.conversion import Conversion, Doubt
from gpuloader.codecs.deferred import Deferred, defer
from gpuloader.codecs.host import accepts_damage, decode_on_host
from gpuloader.codecs.jpeg_header import HEADER, parse_headers
from gpuloader.codecs.modes import decode_in_mode
from gpuloader.core.byte_buffer import EXTENT, ByteBuffer
from gpuloader.core.channels import is_channels_first, is_rgb_planes
from gpuloader.core.columns import Files, Rows, on_host
from gpuloader.core.jit import i64, jit
from gpuloader.core.layouts import MODES
from gpuloader.core.stopwatch import Stopwatch
from gpuloader.core.workers import Workers
from gpuloader.errors import UnusableImageError
from gpuloader.plan.axes import FIRST_TRANSPOSED
from gpuloader.plan.draft import MOST_HALVINGS
from gpuloader.plan.job import Images
from gpuloader.plan.passes import PassList, Size
from gpuloader.plan.rgb import rgb_pitch, rgb_rows
from gpuloader.plan.windows import Pairs
from gpuloader.sources.reader import MAX_FILE_BYTES, Reader

_READ_AHEAD = 32  # decoders read whole vectors, also past a file's end

Result = TypeVar("Result")


class ImageReader:
    """`for_targets`: the headers get each file's orientation even if `decode` is to ignore it."""

    def __init__(self, for_targets: bool = False) -> None:
        self._files, self._for_targets = Reader(), for_targets

    def read(
        self,
        column: Any,
        passes: PassList,
        backend: Backend,
        slot: Slot,
        workers: Workers,
        watch: Stopwatch,
        damaged: list[int],
        warn: Callable[[int, Doubt], None],
    ) -> Images:
        """Pillow decodes the `damaged` places too."""
        watch.begin("read")
        buffer, oriented = slot.staging, passes.decode.exif_orientation or self._for_targets
        pixels: dict[int, NDArray[np.uint8]] = {}
        mode = passes.decode.mode
        if isinstance(column, Files):
            extents, headers = self._files.read(column, buffer, workers, oriented)
        elif isinstance(column, Rows) and mode == "RGB" and column.dtype == np.uint8 and column.shape[3:] == (3,):
            return _rgb_images(column, backend, buffer)
        else:
            extents = _append(on_host(column), passes.decode.wanted, mode, buffer, pixels)
            headers = parse_headers(buffer.data, extents, oriented)
        watch.begin("plan")
        if damaged:
            headers[damaged] = 0
        if mode != "RGB":  # of these, the kernels decode only gray JPEGs to L
            headers[(headers["components"] > 1) | (mode != "L")] = 0
        if draft := passes.decode.draft:
            headers["draft"] = MOST_HALVINGS * (headers["baseline"] | headers["progressive"])
        sizes, all_baseline = _upright_sizes(headers)
        if all_baseline:
            return Images(extents, headers, sizes, {})

        conversion = Conversion(passes.decode.as_pillow, passes.decode.background, mode == "L")

        turned = np.ones(len(headers), np.int64)

        def file_at(place: int) -> NDArray[np.uint8]:
            start, length, _ = extents[place].item()
            return buffer.data[start : start + length]

        def decode(place: int) -> list[Doubt]:
            image = (
                decode_on_host(file_at(place), place, conversion)
                if passes.as_rgb
                else decode_in_mode(file_at(place).tobytes(), place, mode)
            )
            pixels[place], orientation, doubts, turned[place] = image
            headers["orientation"][place] = orientation if oriented else 1
            return doubts

        late: dict[int, Deferred] = {}
        if others := [place for place in np.flatnonzero(headers["baseline"] == 0).tolist() if place not in pixels]:
            watch.begin("host_decode")
            for place in others if passes.as_rgb else ():
                if found := _deferred(file_at(place), headers[place], conversion, draft, oriented):
                    late[place] = found
            now = [place for place in others if place not in late]
            for place, doubts in zip(now, workers.map(decode, now), strict=True):
                for doubt in doubts:
                    warn(place, doubt)
            watch.begin("plan")
        for place, image in pixels.items():
            headers["height"][place], headers["width"][place] = image.shape[:2]
        decode_late = LateDecoder(late, conversion, buffer, workers, watch, warn) if late else None
        return Images(extents, headers, _upright_sizes(headers)[0], pixels, len(others), None, turned, decode_late)


def _deferred(
    file: NDArray[np.uint8], header: Any, conversion: Conversion, draft: bool, oriented: bool
) -> Deferred | None:
    """Fills the header of a file that can wait for its crop."""
    if header["progressive"]:
        return Deferred(int(header["height"]), int(header["width"]), int(header["orientation"]), True)
    if found := defer(file, conversion, draft):
        header["height"], header["width"], header["orientation"] = *found[:2], found.orientation if oriented else 1
        header["draft"] = MOST_HALVINGS * found.has_drafts
    return found


def past_damage(attempt: Callable[[list[int]], Result], passes: PassList | None, slot: Slot) -> Result:
    """Only decoding finds a damaged scan. If Pillow is to have its way, the batch is read again with those places."""
    damaged: list[int] = []
    while True:
        try:
            return attempt(damaged)
        except UnusableImageError as error:
            lenient = passes and (passes.decode.as_pillow or accepts_damage())
            if error.cause != DAMAGED_SCAN or not lenient or error.place in damaged:
                raise
            damaged.append(error.place)
        slot.staging.used = 0


def _rgb_images(column: Rows, backend: Backend, buffer: ByteBuffer) -> Images:
    """Images of one size lie one after another: in the back end's copy of their array, or else in the buffer."""
    count, height, width, _ = column.shape
    if kept := backend.keeps(column.array):
        start, rows = 0, column.rows
    else:
        start, rows = rgb_rows(on_host(column).reshape(-1, width, 3), buffer), np.arange(count)
    return _rgb_at(start, rows, (height, width), column.array if kept else None)


def mosaic_images(count: int, size: Size) -> Images:
    return _rgb_at(0, np.arange(count), size, np.empty(0, np.uint8))


def _rgb_at(start: int, rows: NDArray[np.int64], size: Size, array: NDArray[np.uint8] | None) -> Images:
    extents, headers = np.zeros(len(rows), EXTENT), np.zeros(len(rows), HEADER)
    extents["length"] = length = size[0] * rgb_pitch(size[1])
    extents["start"], (headers["height"], headers["width"]) = start + rows * length, size
    return Images(extents, headers, _upright_sizes(headers)[0], {}, array=array)


def _append(
    images: Any, decodes: bool, mode: str, buffer: ByteBuffer, pixels: dict[int, NDArray[np.uint8]]
) -> NDArray[Any]:
    extents = np.zeros(len(images), EXTENT)
    for place, image in enumerate(images):
        if decodes and isinstance(image, Image.Image) and image.mode[0] not in "IF":  # not its palette's indices
            image = image.convert("L" if mode in ("I;16", "F") else mode)
        array = np.frombuffer(image, np.uint8) if isinstance(image, bytes | bytearray) else np.asarray(image)
        if mode != "RGB" and array.ndim > 1:
            pixels[place] = _in_mode(place, array, mode)
        elif array.dtype == np.uint8 and array.shape[2:] == (3,) and array.size:
            pixels[place] = array
        elif array.dtype == np.uint8 and is_rgb_planes(array.shape):
            pixels[place] = array.transpose(1, 2, 0)
        elif array.dtype != np.uint8 or array.ndim != 1:
            raise _no_image(place, image, array)
        elif not decodes:
            raise UnusableImageError(place, "its image is encoded; put gl.decode() before the other ops")
        elif len(array) > MAX_FILE_BYTES:
            raise UnusableImageError(place, f"its image is larger than the limit of {MAX_FILE_BYTES >> 30} GiB")
        else:
            start = buffer.extend(len(array) + _READ_AHEAD)
            buffer.data[start : start + len(array)] = array
            extents[place] = start, len(array), 0
    return extents


def _in_mode(place: int, array: NDArray[Any], mode: str) -> NDArray[Any]:
    (dtype, channels), planes = MODES[mode], np.atleast_3d(array)
    if len(planes) == channels != planes.shape[2] and array.ndim == 3:
        planes = planes.transpose(1, 2, 0)
    fits = np.can_cast(array.dtype, dtype, "same_kind" if mode == "F" else "safe")
    if not (fits and planes.shape[2:] == (channels,) and array.size):
        cause = (
            f"its image is {array.dtype} of shape {array.shape}; for {mode!r} pass {dtype} (height, width, {channels})"
        )
        raise UnusableImageError(place, cause)
    return np.broadcast_to(planes.astype(dtype, copy=False), (*planes.shape[:2], 3 if mode == "L" else channels))


def _no_image(place: int, image: Any, array: NDArray[Any]) -> UnusableImageError:
    found = f"the text {image!r:.80}" if isinstance(image, str) else f"{array.dtype} of shape {array.shape}"
    advice = "pass encoded bytes or uint8 (height, width, 3), and normalize only after your functions"
    if isinstance(image, Mapping):
        found, advice = "a dict", 'return the image itself, as in lambda image: transform(image=image)["image"]'
    elif array.dtype == np.uint8 and array.ndim == 2:
        advice = 'for one channel, put gl.decode(mode="L") before the ops; if a function made it gray, write '
        advice += "gl.grayscale() in its place, or Grayscale(3) in torchvision"
    elif array.ndim == 2 or array.shape[2:] in ((1,), (4,)):
        advice = 'put gl.decode(mode=...) before the ops, with "L", "RGBA", "I;16" or "F"'
    elif array.dtype.kind == "f" and is_channels_first(array.shape):
        found += ", channels-first as from ToTensor"
        advice = 'ops take uint8, so put them first, or write gl.normalize() and batch(..., layout="NCHW") in its place'
    return UnusableImageError(place, f"its image is {found}; {advice}")


@jit
def _upright_sizes(headers: NDArray[Any]) -> tuple[Pairs, bool]:
    """Also whether all the images are baseline JPEGs."""
    sizes, baseline = np.empty((len(headers), 2), np.int64), 0
    for place in range(len(headers)):
        turned = i64(headers[place].orientation >= FIRST_TRANSPOSED)
        sizes[place, turned], sizes[place, 1 - turned] = headers[place].height, headers[place].width
        baseline += headers[place].baseline
    return sizes, baseline == len(headers)
