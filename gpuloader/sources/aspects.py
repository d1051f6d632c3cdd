"""Each image's width divided by its height, found without decoding it. It is NaN if a sample does not tell.

Ranks must agree on every comparison of these, so they are quotients and no logarithms, whose last bit may differ.
"""

import contextlib
import functools
import math
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from gpuloader.codecs import png_metadata
from gpuloader.codecs.host import blamed_on, open_image, orientation_of
from gpuloader.codecs.jpeg_header import parse_headers
from gpuloader.core import tree, waiting
from gpuloader.core.channels import is_channels_first
from gpuloader.core.columns import Positions
from gpuloader.core.once import Once
from gpuloader.errors import SampleError, UnusableImageError
from gpuloader.plan.axes import FIRST_TRANSPOSED
from gpuloader.sources import remote
from gpuloader.sources.base import Source
from gpuloader.sources.reader import Spans, read_starts
from gpuloader.sources.table import FileTable

Ratios = NDArray[np.float32]

_BLOCK, _TASK = 2048, 128  # rows between two chances to give up, and on one thread
_SHORT_START, _LONG_START = 1 << 12, 1 << 17  # most headers lie in the first, a camera's in the second
_TOLD_BY_START = b"\xff\xd8\xff", png_metadata.SIGNATURE
_MANY_FILES = 10_000


class Aspects:
    """`fields` name the height and the width. With `keep`, no row's image is read twice."""

    def __init__(self, source: Source, fields: tuple[str, ...], oriented: bool, keep: bool) -> None:
        self._source, self._fields, self._oriented, self._keep = source, fields, oriented, keep
        self.description, self._once = " ".join(fields) or f"headers {oriented}", Once()

    def of(self, rows: Positions) -> Ratios:
        if self._fields:
            return self._of_fields(rows)
        if not self._keep:
            distinct, places = np.unique(rows, return_inverse=True)
            return self._read(distinct)[places]
        known = self._known
        new = np.unique(rows[known[rows] == 0])
        known[new] = self._read(new)
        return known[rows]

    @functools.cached_property
    def _known(self) -> Ratios:
        """0 until a row is read."""
        return np.zeros(self._source.length, np.float32)

    def _of_fields(self, rows: Positions) -> Ratios:
        source = self._source
        if isinstance(source, FileTable):
            columns = [source.fields[name][rows] for name in self._fields]
        else:
            columns = list(zip(*map(self._fields_of_row, rows.tolist()), strict=True))
        try:
            heights, widths = np.array(columns, np.float64).reshape(2, len(rows))
        except (TypeError, ValueError) as error:
            raise ValueError(
                f"batch_by_aspect's sizes {self._fields} are not one number each ({error}); name other fields, or "
                "drop sizes= to have the files' headers read"
            ) from None
        return _ratios(heights, widths)

    def _fields_of_row(self, row: int) -> list[Any]:
        item = self._source.item(row, lazy=True)
        with contextlib.suppress(SampleError), item.blamed():
            element = item.load()
            return [element[name] for name in self._fields]
        return [math.nan, math.nan]

    def _read(self, rows: Positions) -> Ratios:
        ratios = np.empty(len(rows), np.float32)
        for first in range(0, len(rows), _BLOCK):
            waiting.check()
            block = rows[first : first + _BLOCK]
            if isinstance(self._source, FileTable):
                ratios[first : first + _BLOCK] = self._of_files(self._source, block)
            else:
                ratios[first : first + _BLOCK] = [self._of_row(row) for row in block.tolist()]
        return ratios

    def _of_files(self, table: FileTable, rows: Positions) -> Ratios:
        ratios, (places, spans) = np.full(len(rows), np.nan, np.float32), _usable_spans(table, rows)
        tasks = [slice(first, first + _TASK) for first in range(0, len(places), _TASK)]
        rows = rows[places]

        def read(task: slice) -> None:
            assert spans
            ratios[places[task]] = self._of_starts(table, rows[task], _part(spans, task))

        if spans:
            remote.at_once(read, tasks)
            return ratios
        if tasks and table.length > _MANY_FILES:
            self._once.warn(
                "whole",
                f"batch_by_aspect has to fetch the images of {table.description} whole to find their sizes; if fields "
                'hold them, name those, as in sizes=("height", "width")',
            )
        for task in tasks:
            waiting.check()
            try:
                ratios[places[task]] = [_of_bytes(data, self._oriented) for data in table.fetch(rows[task])]
            except UnusableImageError:
                ratios[places[task]] = remote.at_once(self._of_row, rows[task].tolist())
        return ratios

    def _of_starts(self, table: FileTable, rows: Positions, spans: Spans) -> Ratios:
        """Baseline JPEGs take no Python. Pillow gets the start of any other file, and all of it only if need be."""
        ratios, places = np.empty(len(rows), np.float32), np.arange(len(rows))
        for length in _SHORT_START, _LONG_START:
            data, extents = read_starts(table, _part(spans, places), length)
            headers = parse_headers(data, extents, self._oriented)
            turned, heights, widths = headers["orientation"] >= FIRST_TRANSPOSED, headers["height"], headers["width"]
            ratios[places] = _ratios(np.where(turned, widths, heights), np.where(turned, heights, widths))
            unread = headers["orientation"] == 0  # the parser sets it once it has reached the scan
            places, extents = places[unread], extents[unread]
            if not len(places):
                return ratios
        for place, (start, length, _) in zip(places.tolist(), extents.tolist(), strict=True):
            file = data[start : start + length].tobytes()
            enough = length < _LONG_START or file.startswith(_TOLD_BY_START)
            ratio = _of_bytes(file, self._oriented) if enough else math.nan
            ratios[place] = self._of_row(int(rows[place])) if math.isnan(ratio) else ratio
        return ratios

    def _of_row(self, row: int) -> float:
        item = self._source.item(row, lazy=True)
        with contextlib.suppress(SampleError), item.blamed():
            return _of_image(tree.get(item.load(), "image"), self._oriented)
        return math.nan


def is_image(value: Any) -> bool:
    """Pixels, or an encoded file."""
    return isinstance(value, bytes | bytearray | Image.Image) or bool(getattr(value, "shape", ()))


def _of_image(image: Any, oriented: bool) -> float:
    if not is_image(image):
        return math.nan
    if isinstance(image, Image.Image):
        return _ratio(image.height, image.width)
    if len(shape := getattr(image, "shape", ())) > 1:
        return _ratio(*(shape[1:3] if is_channels_first(shape) else shape[:2]))
    return _of_bytes(np.asarray(image).tobytes() if shape else bytes(image), oriented)


def _usable_spans(table: FileTable, rows: Positions) -> tuple[Positions, Spans | None]:
    """Without the samples that are known to be bad, which are left for the run to report."""
    places = np.flatnonzero(~table.is_bad(rows))
    while len(places):
        try:
            return places, table.spans(rows[places])
        except UnusableImageError as error:
            places = np.delete(places, error.place)
    return places, None


def _part(spans: Spans, places: Any) -> Spans:
    if not len(spans.offsets):
        return spans._replace(files=spans.files[places])
    return spans._replace(files=spans.files[places], offsets=spans.offsets[places], lengths=spans.lengths[places])


def _of_bytes(data: bytes, oriented: bool) -> float:
    with contextlib.suppress(UnusableImageError), blamed_on(0, data), open_image(data) as image:
        # Pillow gives a TIFF's upright size, and would decode a PNG to look for EXIF behind its pixels.
        as_it_is = not oriented or image.format == "TIFF" or (image.format == "PNG" and "exif" not in image.info)
        turned = not as_it_is and orientation_of(image) >= FIRST_TRANSPOSED
        return _ratio(image.width, image.height) if turned else _ratio(image.height, image.width)
    return math.nan


def _ratio(height: int, width: int) -> float:
    return width / height if height and width else math.nan


def _ratios(heights: NDArray[Any], widths: NDArray[Any]) -> Ratios:
    with np.errstate(all="ignore"):
        ratios = (widths / heights).astype(np.float32)
    return np.where((heights > 0) & (ratios > 0) & np.isfinite(ratios), ratios, np.float32(np.nan))
