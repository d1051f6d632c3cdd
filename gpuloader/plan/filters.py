"""Pillow's resampling filters."""

import numpy as np

FILTERS = ("nearest", "bilinear", "bicubic", "lanczos", "box", "hamming")
NEAREST, BILINEAR, BICUBIC, LANCZOS, BOX, HAMMING = range(len(FILTERS))
WARP_FILTERS = FILTERS[:3]  # Pillow has no others for a warp
RANDOM = "random"  # each image gets bilinear or bicubic, as in timm
# How far each reaches from an output's centre, in source pixels, before it is stretched for shrinking.
SUPPORTS = np.array([0, 1, 2, 3, 0.5, 1])
