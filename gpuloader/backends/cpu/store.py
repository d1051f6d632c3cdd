"""Writes finished images into the batch: the table gives the output's bits, the layout its address."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuloader.jit import helper
from gpuloader.outline import LAYOUTS

NHWC, NCHW, HWCN = range(len(LAYOUTS))


@helper
def _store(
    output: NDArray[Any],
    table: NDArray[Any],
    images: NDArray[np.uint8],
    layout: int,
    shape: Any,
    first: int,
    count: int,
) -> None:
    batch, height, width, pitch, image_bytes = shape
    red, green, blue = table[:256], table[256:512], table[512:]
    for y in range(height):
        row = images[y * pitch :]
        if layout == NHWC:
            target, greens, blues = (
                output[(first * height + y) * width * 3 :],
                row[pitch // 3 :],
                row[2 * pitch // 3 :],
            )
            for x in range(width):
                target[3 * x], target[3 * x + 1], target[3 * x + 2] = (
                    red[row[x]],
                    green[greens[x]],
                    blue[blues[x]],
                )
            continue
        for channel in range(3):
            source, own = row[channel * pitch // 3 :], table[256 * channel :]
            if layout == NCHW:
                target = output[((first * 3 + channel) * height + y) * width :]
                for x in range(width):
                    target[x] = own[source[x]]
            else:
                for x in range(width):
                    target = output[((y * width + x) * 3 + channel) * batch + first :]
                    for image in range(count):
                        target[image] = own[source[np.uint64(image * image_bytes + x)]]


@helper
def store(
    output: NDArray[np.uint8],
    table: NDArray[np.uint8],
    images: NDArray[np.uint8],
    layout: int,
    shape: Any,
    first: int,
    count: int,
) -> None:
    """`shape` is batch, height, width, and the bytes of a row and of an image in `images`.

    Only HWCN takes several images at once, which lets it write whole cache lines.
    """
    if len(table) == 3 * 256:
        _store(output, table, images, layout, shape, first, count)
    elif len(table) == 3 * 256 * 2:
        _store(output.view(np.uint16), table.view(np.uint16), images, layout, shape, first, count)
    else:
        _store(output.view(np.uint32), table.view(np.uint32), images, layout, shape, first, count)
