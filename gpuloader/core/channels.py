"""Tells PyTorch's (channels, height, width) from our (height, width, channels), by the shape of one image."""

from collections.abc import Sequence
from typing import Any

_MOST_CHANNELS = 4


def is_channels_first(shape: Sequence[Any]) -> bool:
    """Grey or RGB, with both sides too long to be channels."""
    return len(shape) == 3 and shape[0] in (1, 3) and min(side or 0 for side in shape[1:]) > _MOST_CHANNELS


def may_be_channels_first(shape: Sequence[int]) -> bool:
    """Such as RGBA or multispectral planes. But a small patch with many channels has these shapes too."""
    if len(shape) != 3 or shape[2] <= max(shape[0], _MOST_CHANNELS):
        return False
    return shape[0] <= _MOST_CHANNELS or shape[1] == shape[2]


def axes_to(layout: str, shape: Sequence[Any]) -> tuple[int, ...]:
    """The transposition that gives this layout to a batch of images of this shape."""
    return tuple(map(("NCHW" if is_channels_first(shape) else "NHWC").index, layout))


def is_rgb_planes(shape: Sequence[Any]) -> bool:
    """For the ops, which take only RGB, so that any other last axis settles it."""
    return len(shape) == 3 and shape[0] == 3 and shape[2] != 3 and 0 not in shape
