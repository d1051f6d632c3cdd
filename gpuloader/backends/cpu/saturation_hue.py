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
    """Through 8-bit HSV and back."""
    for index in range(len(reds)):
        red, green, blue = f32(reds[index]), f32(greens[index]), f32(blues[index])
        most = max(red, green, blue)
        span = most - min(red, green, blue)
        ahead = blue if red == most else red if green == most else green
        behind = green if red == most else blue if green == most else red
        base = 0.0 if red == most else 2.0 if green == most else 4.0
        sixths = f32(base + f64((most - ahead) / max(span, f32(1))) - f64((most - behind) / max(span, f32(1))))
        circle = f64(sixths) / 6.0 + 1.0
        hue = np.int32(np.int32(f64(f32(circle - np.floor(circle))) * 255.0) + turn) & np.int32(255)
        saturation = f32(np.int32(f64(span / max(most, f32(1))) * 255.0)) / f32(255)

        sector = np.int32(hue * 6) // np.int32(255)
        part = f32(np.int32(hue * 6 - sector * 255)) / f32(255)
        drop = f64(saturation * part) if sector & 1 else f64(saturation) * (1.0 - f64(part))
        least, between = f32(np.int32(most * (1.0 - f64(saturation)) + 0.5)), f32(np.int32(most * (1.0 - drop) + 0.5))
        sector = np.int32(0) if sector == 6 else np.int32(sector)
        reds[index] = np.int32(most if (sector == 0) | (sector == 5) else between if sector % 3 == 1 else least)
        greens[index] = np.int32(least if sector >= 4 else between if sector % 3 == 0 else most)
        blues[index] = np.int32(least if sector <= 1 else between if sector % 3 == 2 else most)
