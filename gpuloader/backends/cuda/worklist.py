"""Gives every image of a batch its room in the device's buffers, and fills the records that say where."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuloader.backends.cuda.planes import RGB, describe_planes
from gpuloader.backends.cuda.records import FRAME, SCAN, SECTION, STREAM_PADDING
from gpuloader.core.byte_buffer import ALIGNMENT
from gpuloader.core.jit import helper, i64, jit, jit_nogil, round_up
from gpuloader.plan.axes import FIRST_TRANSPOSED
from gpuloader.plan.job import Records
from gpuloader.plan.rgb import rgb_pitch

_FRAME, _SCAN, _SECTION = FRAME.itemsize, SCAN.itemsize, SECTION.itemsize

Section = tuple[int, int]  # the threads that decode one, and its bytes
# What is fixed of a Resample or Warp: the row of the one whose images it reads (-1 for the decoder's), whether
# those are planar, whether its own rows are padded for another Resample, and the height of its tiles.
SHAPE = np.dtype([(name, np.int64) for name in ("source", "planar", "padded", "tile_rows")])


@helper
def count_sections(header: Any, section_bytes: int) -> int:
    return i64(-(-(header.scan_end - header.scan_start // 16 * 16) // section_bytes))


@helper
def scan_room(header: Any, region: Any, threads: int, section_bytes: int) -> tuple[int, int, int]:
    """The stream bytes, entries and blocks that one scan needs."""
    entries = region.intervals if region.intervals > 1 else threads * count_sections(header, section_bytes)
    stream = round_up(header.scan_end - header.scan_start + STREAM_PADDING + 4, 128)
    return stream, entries + 1, region.rows * region.columns * region.mcu_blocks


@helper
def count_words(header: Any, region: Any, section: Section) -> int:
    """Of a scan's entry points: one for each piece. With restart markers, or one piece, there is nothing to search."""
    pieces = i64(-(-(header.scan_end - header.scan_start) * section[0] // section[1]))
    return pieces if pieces > 1 and region.intervals == 1 else 0


def most_bytes(images: int, passes: int, whole_sections: int, threads: int) -> int:
    """The room that `list_work` may need after the table, if the images' bytes would fill `whole_sections`."""
    records = images * (passes * _FRAME + _SCAN) + (2 * images + whole_sections) * _SECTION
    return records + 8 * (images + (whole_sections + 1) * threads) + (passes + 3) * ALIGNMENT


@jit
def list_work(
    data: NDArray[np.uint8],
    at: int,
    table: NDArray[np.uint8],
    records: Records,
    shapes: NDArray[Any],
    section: Section,
    listed: NDArray[np.int64],
) -> tuple[int, int, tuple[int, ...]]:
    """Writes the table and all records into `data` from `at` on, in one call, since each holds the GIL for a while.

    `listed` gets each pass's `Frames`. Returns where the records end, the most taps of a pass, and the `Scans`.
    """
    for index in range(len(table)):
        data[at + index] = table[index]
    (extents, headers, _, axes), images, most_taps = records, len(records[0]), 0
    scans_at = round_up(at + len(table), ALIGNMENT)
    scans = data[scans_at : scans_at + images * _SCAN].view(SCAN)
    count, section_count, words, room = _list_scans(scans, records, section)
    scans, sections_at = scans[:count], round_up(scans_at + count * _SCAN, ALIGNMENT)
    end = sections_at + section_count * _SECTION
    _list_sections(data[sections_at:end].view(SECTION), scans)
    for index in range(len(axes)):
        start = round_up(end, ALIGNMENT)
        end = start + images * _FRAME
        data[start:end] = 0
        frames = data[start:end].view(FRAME)
        sizes = _list_frames(frames, axes[index], shapes[index].padded, shapes[index].tile_rows)
        if shapes[index].source < 0:
            _read_decoded(frames, scans, headers, extents)
        else:
            earlier = listed[shapes[index].source, 0]
            _read_earlier_pass(frames, data[earlier : earlier + images * _FRAME].view(FRAME), shapes[index].planar)
        for member, value in enumerate((start, *sizes)):
            listed[index, member] = value
        most_taps = max(most_taps, sizes[0])
    words_at = round_up(end, ALIGNMENT)
    return words_at + 8 * words, most_taps, (scans_at, count, sections_at, section_count, words_at, words, *room)


@helper
def _list_scans(scans: NDArray[Any], records: Records, section: Section) -> tuple[int, int, int, tuple[int, ...]]:
    """How many scans, sections and words; the stream bytes, entries and blocks of all, and the most blocks of one."""
    (extents, headers, regions, _), (threads, section_bytes) = records, section
    count = section_count = words = stream_bytes = entries = blocks = most_blocks = 0
    for place in range(len(headers)):
        scan, header, region = scans[count], headers[place], regions[place]
        if region.rows:
            scan.file, scan.stream, scan.entries, scan.blocks = extents[place].start, stream_bytes, entries, blocks
            scan.place, scan.header, scan.region = place, header, region
            scan.first_section, scan.sections = section_count, count_sections(header, section_bytes)
            scan.first_word, scan.words, scan.remembered = words, count_words(header, region, section), 0
            words += scan.words
            room = scan_room(header, region, threads, section_bytes)
            stream_bytes, entries, blocks = stream_bytes + room[0], entries + room[1], blocks + room[2]
            count, section_count, most_blocks = count + 1, section_count + scan.sections, max(most_blocks, room[2])
    return count, section_count, words, (stream_bytes, entries, blocks, most_blocks)


@helper
def _list_sections(sections: NDArray[Any], scans: NDArray[Any]) -> None:
    for owner in range(len(scans)):
        for index in range(scans[owner].sections):
            own = sections[scans[owner].first_section + index]
            own.scan, own.index = owner, index


@helper
def _list_frames(frames: NDArray[Any], axes: NDArray[Any], padded: int, tile_rows: int) -> tuple[int, int, int, int]:
    """Fills all but the sources. Returns the taps and output values of all, the longest axis and the most tiles."""
    taps = values = longest = most_tiles = 0
    for place in range(len(axes)):
        frame = frames[place]
        height, width = axes[place, 0].output_length, axes[place, 1].output_length
        frame.output, frame.output_pitch = values, rgb_pitch(width) if padded else 3 * width
        values += height * frame.output_pitch
        for side in range(2):
            frame.axes[side], frame.taps[side] = axes[place, side], taps
            taps += (2 + axes[place, side].max_taps) * axes[place, side].output_length
        longest = max(longest, height, width)
        most_tiles = max(most_tiles, -(-height // tile_rows) * -(-width // 32))
    return taps, values, longest, most_tiles


@helper
def _read_decoded(frames: NDArray[Any], scans: NDArray[Any], headers: NDArray[Any], extents: NDArray[Any]) -> None:
    """Point the first pass at the IDCT's planes, or at the host decoder's pixels."""
    for place in range(len(frames)):
        frame = frames[place]
        frame.layout.transposed = headers[place].orientation >= FIRST_TRANSPOSED
        if not (headers[place].baseline or headers[place].progressive):
            frame.source, frame.layout.components = extents[place].start, RGB
            frame.layout.pitch = rgb_pitch(headers[place].width)
    for index in range(len(scans)):
        frame = frames[scans[index].place]
        frame.source = 64 * scans[index].blocks
        describe_planes(frame.layout, scans[index].header, scans[index].region)


@helper
def _read_earlier_pass(frames: NDArray[Any], earlier: NDArray[Any], planar: int) -> None:
    for place in range(len(frames)):
        layout, axes = frames[place].layout, earlier[place].axes
        frames[place].source, layout.components = earlier[place].output, RGB
        layout.pitch = axes[1].output_length if planar else earlier[place].output_pitch
        layout.cb = planar * axes[0].output_length * layout.pitch
        layout.cr = 2 * layout.cb


@helper
def packed_room(extent: Any) -> int:
    """Kernels read up to 16 bytes past a file's end."""
    return round_up(i64(extent.length) + 16, 32)


@jit
def packed_bytes(extents: NDArray[Any]) -> int:
    total = 0
    for place in range(len(extents)):
        total += packed_room(extents[place])
    return total


@jit_nogil
def pack(data: NDArray[np.uint8], extents: NDArray[Any], start: int) -> None:
    """Copy the images' bytes to `start` and on, and make `extents` count from there."""
    offset = 0
    for place in range(len(extents)):
        source, target = data[extents[place].start :], data[start + offset :]
        for index in range(extents[place].length):
            target[index] = source[index]
        extents[place].start = offset
        offset += packed_room(extents[place])
