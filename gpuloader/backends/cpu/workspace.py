"""One thread's working memory. It is sized for a batch beforehand, so that kernels allocate nothing."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from gpuloader.backends.cpu.colour import COLUMN
from gpuloader.backends.cpu.entries import entry_count
from gpuloader.backends.cpu.huffman_decode import LANE_WORDS
from gpuloader.backends.cpu.huffman_states import LANES, RUN_VALUES, empty_tables
from gpuloader.backends.cpu.huffman_sync import LANE_MARKS
from gpuloader.backends.cpu.idct import SPARE_BYTES
from gpuloader.backends.cpu.planes import BAND, plane_bytes
from gpuloader.backends.cpu.resample import row_bytes
from gpuloader.backends.cpu.resize_taps import taps_stride
from gpuloader.backends.cpu.store import STAGED_PIXELS
from gpuloader.backends.cpu.unstuff import STREAM_PADDING
from gpuloader.core.byte_buffer import aligned_bytes, with_headroom
from gpuloader.core.jit import i64, jit, round_up


class Workspace(NamedTuple):
    # These grow, in the order in which `measure` gives their lengths.
    stream: NDArray[np.uint8]
    bounds: NDArray[np.int32]
    ends: NDArray[np.int32]
    dc: NDArray[np.int16]
    entries: NDArray[np.uint64]
    planes: NDArray[np.uint8]
    taps: NDArray[np.int32]
    columns: NDArray[np.uint8]
    narrowed: NDArray[np.uint8]
    images: NDArray[np.uint8]

    tables: NDArray[np.uint32]
    lanes: NDArray[np.int64]
    marks: NDArray[np.int32]
    runs: NDArray[np.int16]  # zero between runs
    quantization: NDArray[np.int16]
    tile: NDArray[np.uint8]
    staged: NDArray[np.uint8]

    def with_room(self, lengths: tuple[int, ...]) -> "Workspace":
        arrays: tuple[Any, ...] = self
        grown = {
            name: _array(with_headroom(length), array.dtype)
            for name, array, length in zip(self._fields, arrays, lengths, strict=False)
            if len(array) < length
        }
        return self._replace(**grown) if grown else self


def _array(length: int, dtype: DTypeLike) -> NDArray[Any]:
    return aligned_bytes(length * np.dtype(dtype).itemsize).view(dtype)


def new_workspace() -> Workspace:
    growing = (_array(0, dtype) for dtype in ("u1", "i4", "i4", "i2", "u8", "u1", "i4", "u1", "u1", "u1"))
    runs = _array(LANES * RUN_VALUES, np.int16)
    runs[:] = 0
    return Workspace._make(
        (
            *growing,
            empty_tables().copy(),
            _array(LANE_WORDS, np.int64),
            _array(LANES * LANE_MARKS, np.int32),
            runs,
            _array(3 * 64, np.int16),
            _array(BAND * COLUMN, np.uint8),
            _array(3 * 4 * STAGED_PIXELS, np.uint8),
        )
    )


@jit
def measure(
    headers: NDArray[Any], regions: NDArray[Any], all_axes: NDArray[Any], rows: NDArray[np.int64], group: int
) -> tuple[int, ...]:
    """The lengths that the growing arrays need for a batch. `group` images wait to be stored together."""
    stream = intervals = blocks = entries = planes = taps = columns = narrowed = image = 0
    for place in range(len(headers)):
        header, region = headers[place], regions[place]
        if region.rows:
            stream = max(stream, header.scan_end - header.scan_start + STREAM_PADDING)
            intervals, blocks = max(intervals, region.intervals + 1), max(blocks, region.image_mcus * region.mcu_blocks)
            entries, planes = max(entries, entry_count(region)), max(planes, plane_bytes(header, region) + SPARE_BYTES)
        for row in rows:
            axes = all_axes[row, place]
            for side in range(2):
                taps = max(taps, taps_stride(axes[side]) * axes[side].output_length)
            columns = max(columns, round_up(i64(axes[1].read_end), BAND) * COLUMN)
            narrowed = max(narrowed, round_up(i64(axes[0].read_end), BAND) * row_bytes(axes))
            # Earlier passes use the room of the images that follow in the group, and may need more.
            last = all_axes[rows[-1], place]
            image = max(
                image,
                (group - 1) * last[0].output_length * row_bytes(last) + axes[0].output_length * row_bytes(axes),
            )
    return stream, intervals, blocks, blocks, entries, planes, taps, columns, narrowed, image
