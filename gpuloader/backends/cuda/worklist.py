"""Gives every image of a batch its room in the device's buffers, and fills the records that say where."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuloader.backends.axes import FIRST_TRANSPOSED
from gpuloader.backends.cuda.planes import INTERLEAVED_RGB, describe_planes
from gpuloader.backends.cuda.records import FRAME, SCAN, STREAM_PADDING
from gpuloader.backends.intake import rgb_pitch
from gpuloader.jit import i64, jit, round_up


@jit
def _largest_first(headers: NDArray[Any], regions: NDArray[Any]) -> NDArray[np.int64]:
    """The places of the images to decode. The largest decides when a batch is done, so it starts first."""
    ranks, counts = np.empty(len(headers), np.int64), np.zeros(65, np.int64)
    for place in range(len(headers)):
        size = headers[place].scan_end - headers[place].scan_start
        ranks[place] = 63 - min(i64(np.sqrt(size >> 10)), 63) if regions[place].rows else 64
        counts[ranks[place]] += 1
    ends = 0
    for rank in range(65):
        counts[rank], ends = ends, ends + counts[rank]
    places, decoded = np.empty(len(headers), np.int64), counts[64]
    for place in range(len(headers)):
        places[counts[ranks[place]]] = place
        counts[ranks[place]] += 1
    return places[:decoded]


@jit
def list_scans(
    extents: NDArray[Any], headers: NDArray[Any], regions: NDArray[Any], pieces: int
) -> tuple[NDArray[Any], int, int, int, int]:
    """The scans; the stream bytes, entries and blocks of all; and the blocks of the largest."""
    places = _largest_first(headers, regions)
    scans = np.empty(len(places), SCAN)
    stream_bytes = entries = blocks = most_blocks = 0
    for index, place in enumerate(places):
        scan, header, region = scans[index], headers[place], regions[place]
        scan.file, scan.stream, scan.entries, scan.blocks = (
            extents[place].start,
            stream_bytes,
            entries,
            blocks,
        )
        scan.place, scan.header, scan.region = place, header, region
        own_blocks = region.rows * region.columns * region.mcu_blocks
        stream_bytes += round_up(header.scan_end - header.scan_start + STREAM_PADDING, 128)
        entries += 1 + (region.intervals if region.intervals > 1 else pieces)
        blocks += own_blocks
        most_blocks = max(most_blocks, own_blocks)
    return scans, stream_bytes, entries, blocks, most_blocks


@jit
def list_frames(axes: NDArray[Any], last: bool, tile_rows: int) -> tuple[NDArray[Any], int, int, int, int]:
    """A pass's frames, without their sources; the taps and output values of all; the longest axis and most tiles."""
    frames = np.zeros(len(axes), FRAME)
    taps = values = longest = most_tiles = 0
    for place in range(len(axes)):
        frame = frames[place]
        height, width = axes[place, 0].output_length, axes[place, 1].output_length
        frame.output, frame.output_pitch = values, 3 * width if last else rgb_pitch(width)
        values += height * frame.output_pitch
        for side in range(2):
            frame.axes[side], frame.taps[side] = axes[place, side], taps
            taps += (2 + axes[place, side].max_taps) * axes[place, side].output_length
        longest = max(longest, height, width)
        most_tiles = max(most_tiles, -(-height // tile_rows) * -(-width // 32))
    return frames, taps, values, longest, most_tiles


@jit
def read_decoded(frames: NDArray[Any], scans: NDArray[Any], headers: NDArray[Any], extents: NDArray[Any]) -> None:
    """Point the first pass at the IDCT's planes, or at the host decoder's pixels."""
    for place in range(len(frames)):
        frame = frames[place]
        frame.layout.transposed = headers[place].orientation >= FIRST_TRANSPOSED
        if not headers[place].baseline:
            frame.source, frame.layout.components = extents[place].start, INTERLEAVED_RGB
            frame.layout.pitch = rgb_pitch(frame.axes[1 - frame.layout.transposed].read_end)
    for index in range(len(scans)):
        frame = frames[scans[index].place]
        frame.source = 64 * scans[index].blocks
        describe_planes(frame.layout, scans[index].header, scans[index].region)


@jit
def read_earlier_pass(frames: NDArray[Any], earlier: NDArray[Any]) -> None:
    for place in range(len(frames)):
        frames[place].source, frames[place].layout.pitch = earlier[place].output, earlier[place].output_pitch
        frames[place].layout.components = INTERLEAVED_RGB
