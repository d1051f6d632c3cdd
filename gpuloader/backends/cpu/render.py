"""The kernel that each thread runs: it takes images from a batch until none is left."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuloader.backends.cpu.baseline import decode_baseline
from gpuloader.backends.cpu.colour import extend_chroma
from gpuloader.backends.cpu.idct import idct_region
from gpuloader.backends.cpu.resample import resample, row_bytes
from gpuloader.backends.cpu.store import store
from gpuloader.backends.cpu.workspace import Workspace
from gpuloader.backends.entry_points import Words
from gpuloader.core.jit import fetch_add, i64, jit_nogil
from gpuloader.plan.axes import FIRST_TRANSPOSED
from gpuloader.plan.job import Records
from gpuloader.plan.rgb import rgb_pitch

Bytes = NDArray[np.uint8]


class Settings(NamedTuple):
    """Runs of resamples that all start from the same image, one after another."""

    rows: NDArray[np.int64]  # of each pass, in the job's axes
    ends: NDArray[np.bool_]  # whether it ends its run
    fills: NDArray[np.int64]  # its padding, with red in the lowest byte
    layout: int
    group: int  # images that are stored together
    table: Bytes
    formula: NDArray[np.uint32]


@jit_nogil
def render(
    work: Workspace,
    remembered: Words,
    data: Bytes,
    area: NDArray[np.int64],
    records: Records,
    settings: Settings,
    output: Bytes,
    starts: NDArray[np.int64],
    cursor: NDArray[np.int64],
) -> int:
    """Returns the first place whose scan this thread found damaged, or the batch size.

    `data` holds the files, or if there is an `area`, the CHW images that it lists. `starts` has each result's place
    in `output`, by run and image.
    """
    (extents, headers, regions, all_axes), (rows, ends, fills, layout, group, table, formula) = records, settings
    batch, last = len(headers), all_axes[rows[-1], 0]
    image_bytes = last[0].output_length * row_bytes(last)
    while True:
        first = fetch_add(cursor, 0, group)
        if first >= batch:
            return batch
        count = min(group, batch - first)
        for place in range(first, first + count):
            header, region, start = headers[place], regions[place], extents[place].start
            pixels, strides = data[:0], (0, 0, 0)
            if len(area):
                pixels, strides = data[area[place, 0] :], (area[place, 2], 1, area[place, 1] * area[place, 2])
            elif region.rows:
                if header.progressive:
                    idct_region(work, data[start:], header, region)
                elif not decode_baseline(work, remembered, data, extents[place], header, region):
                    return place
                extend_chroma(work.planes, header, region)
            elif header.orientation >= FIRST_TRANSPOSED:
                pixels, strides = data[start:], (3, rgb_pitch(i64(header.width)), 1)
            else:
                pixels, strides = data[start:], (rgb_pitch(i64(header.width)), 3, 1)
            source, run = (pixels, strides), 0
            for index in range(len(rows)):
                axes = all_axes[rows[index], place]
                image = work.images[(place - first) * image_bytes :]
                resample(work, image, axes, header, region, pixels, strides, fills[index])
                pixels, strides = image, (row_bytes(axes), 1, row_bytes(axes) // 3)
                if ends[index] and place + 1 == first + count:
                    height, width = i64(axes[0].output_length), i64(axes[1].output_length)
                    # HWCN interleaves all images of the output, of which these may be a part.
                    total = len(output) * 256 // (height * width * len(table))
                    shape = layout, total, count, height, width, row_bytes(axes), image_bytes
                    store(output[starts[run, first] :], table, formula, work.staged, work.images, shape)
                    (pixels, strides), run = source, run + 1
