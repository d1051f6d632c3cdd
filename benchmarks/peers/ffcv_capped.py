"""FFCV on images that were shrunk when they were converted, as its ImageNet example has them."""

import functools

from benchmarks.peers import ffcv_full

setups = ffcv_full.setups
batches = functools.partial(ffcv_full.batches, longest_side=500)
