"""Saturation and hue, without a branch so that they vectorize.

The twin of saturation_hue.cuh; the rounding is Pillow's.
"""

import numpy as np
from numpy.typing import NDArray

from gpuloader.backends.cpu.levels import blend, gray
from gpuloader.core.jit import helper

Bytes = NDArray[np.uint8]
f32, f64 = np.float32, np.float64


@helper
def saturate(reds: Bytes, greens: Bytes, blues: Bytes, factor: np.float32) -> None:
    for index in range(len(reds)):
        red, green, blue = reds[index], greens[index], blues[index]
        base = gray(red, green, blue)
        reds[index], greens[index] = blend(base, red, factor), blend(base, green, factor)
        blues[index] = blend(base, blue, factor)


@helper
def turn_hue(reds: Bytes, greens: Bytes, blues: Bytes, turn: int) -> None:
    """Through 8-bit HSV and back. Whole numbers are held as floats, since Numba would widen integers to 64 bits.

    The way back is exact arithmetic, which gives what Pillow's floats do for every hue, saturation and value.
    """
    for index in range(len(reds)):
        red, green, blue = f32(reds[index]), f32(greens[index]), f32(blues[index])
        most = max(red, green, blue)
        span = most - min(red, green, blue)
        ahead = blue if red == most else red if green == most else green
        behind = green if red == most else blue if green == most else red
        base = f32(0) if red == most else f32(2) if green == most else f32(4)
        sixths = f32(f64(base) + f64((most - ahead) / max(span, f32(1))) - f64((most - behind) / max(span, f32(1))))
        circle = f64(sixths) * (1 / 6) + 1.0
        hue = f32(np.floor(f64(f32(circle - np.floor(circle))) * 255.0)) + f32(turn & 255)
        hue = hue - f32(256) if hue > f32(255) else hue
        saturation = f32(np.floor(f64(span / max(most, f32(1))) * 255.0))

        sector = np.floor((hue * f32(6) + f32(0.5)) * f32(1 / 255))  # 6 is 0 again
        one, two, three, four, five = (
            sector == f32(1),
            sector == f32(2),
            sector == f32(3),
            sector == f32(4),
            sector == f32(5),
        )
        part = hue * f32(6) - sector * f32(255)
        drop = saturation * (part if one | three | five else f32(255) - part)
        least = np.floor(most * (f32(255) - saturation) * f32(1 / 255) + f32(0.5))
        between = f32(np.floor(f64(most * (f32(255**2) - drop)) * (1 / 255**2) + 0.5))
        reds[index] = np.int32(least if two | three else between if one | four else most)
        greens[index] = np.int32(least if four | five else most if one | two else between)
        blues[index] = np.int32(between if two | five else most if three | four else least)
