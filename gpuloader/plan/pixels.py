"""A batch of RGBA, I;16 or F images, with all that a back end needs to move, normalize and lay them out."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuloader.core.layouts import MODES, OUTPUT_TYPES, PIXEL_MODES, output_type
from gpuloader.plan.axes import FIRST_TRANSPOSED, MIRRORED
from gpuloader.plan.geometry import Cropping, Transform
from gpuloader.plan.pixel_steps import ACROSS, DOWN, STEP, Chain, Steps, require_within_limit
from gpuloader.plan.pixel_taps import tap_tables
from gpuloader.plan.warps import needed_for_padding
from gpuloader.plan.windows import Pairs

RGBA, SHORTS, FLOATS = range(len(PIXEL_MODES))
SCALES = (255, 65535, 1)  # the value that normalizes as 1
UNCHANGED = -1  # in place of one of OUTPUT_TYPES

# How the results are written. The strides count values of the output.
CANVAS = np.dtype(
    [
        *((name, np.int64) for name in ("image_stride", "pixel_stride", "channel_stride")),
        *((name, np.int32) for name in ("count", "height", "width", "type")),
        ("mean", np.float32, 4),
        ("std", np.float32, 4),
        ("scale", np.float32),
    ],
    align=True,
)


class PixelFormat(NamedTuple):
    """Without a `dtype` the values stay as they are. With one they become (value / scale - mean) / std."""

    layout: str
    canvas: tuple[int, int]  # height and width; right of an image and below it, it is 0
    mean: tuple[float, ...] = (0.0,)  # one for each channel, or one for all
    std: tuple[float, ...] = (1.0,)
    dtype: str | None = None  # one of FLOAT_TYPES
    scale: float | None = None  # None is the mode's own


@dataclass(frozen=True, eq=False)
class Pixels:
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    mode: int  # its place in PIXEL_MODES
    images: list[NDArray[Any]]  # upright views of what is read: (height, width), with a pixel's bits in one integer
    steps: Steps  # (steps, batch)
    results: Steps  # (batch,): only the views
    rooms: NDArray[np.int64]  # (batch, AREAS): pixels
    taps: NDArray[np.float64]
    canvas: NDArray[Any]  # one CANVAS


def lower_pixels(
    images: list[NDArray[Any]], orientations: NDArray[Any], transforms: list[Transform], output: PixelFormat
) -> Pixels:
    """`images` are as stored, (height, width, channels) and all of one mode. They are read when the batch is made."""
    dtype, channels = images[0].dtype, images[0].shape[2]
    if any((image.dtype, image.shape[2:]) != (dtype, (channels,)) for image in images):
        raise ValueError("the images of a batch must all have one mode")
    mode = [MODES[name] for name in PIXEL_MODES].index((dtype, channels))
    images = [_upright(image, orientation) for image, orientation in zip(images, orientations.tolist(), strict=True)]
    if transforms and isinstance(transforms[0], Cropping):
        images, crop = _narrowed(images, transforms[0])
        transforms = [crop, *transforms[1:]]

    chain = Chain(_sizes(images))
    for transform in transforms:
        chain.add(transform)
    if (chain.views["extent"] > output.canvas).any():
        raise ValueError(f"a canvas of {output.canvas} does not hold all images")
    require_within_limit(np.array([output.canvas]))
    steps = np.array(chain.steps, STEP).reshape(-1, len(images))
    taps = _add_taps(steps, mode)

    lengths = dict(zip("NHWC", (len(images), *map(int, output.canvas), channels), strict=True))
    shape = tuple(lengths[axis] for axis in output.layout)
    dtype = output_type(output.dtype) if output.dtype else dtype
    return Pixels(shape, dtype, mode, images, steps, chain.views, chain.rooms, taps, _canvas(output, shape, mode))


def _sizes(images: list[NDArray[Any]]) -> Pairs:
    return np.array([image.shape for image in images], np.int64)


def _upright(image: NDArray[Any], orientation: int) -> NDArray[Any]:
    pixels = np.require(image, requirements=("C", "A")).view(f"u{image.itemsize * image.shape[2]}")[:, :, 0]
    down, across = 1 - 2 * MIRRORED[orientation]
    return (pixels.T if orientation >= FIRST_TRANSPOSED else pixels)[::down, ::across]


def _narrowed(images: list[NDArray[Any]], crop: Cropping) -> tuple[list[NDArray[Any]], Cropping]:
    """Only what the crop shows has to be copied or uploaded."""
    first, end = needed_for_padding(crop.corners, crop.sizes, _sizes(images))
    boxes = zip(images, first.tolist(), end.tolist(), strict=True)
    parts = [image[top:bottom, left:right] for image, (top, left), (bottom, right) in boxes]
    return parts, crop._replace(corners=crop.corners - first)


def _add_taps(steps: Steps, mode: int) -> NDArray[np.float64]:
    weighs = np.isin(steps["kind"], (ACROSS, DOWN))
    own = steps[weighs]
    along = np.arange(len(own)), (own["kind"] == ACROSS).astype(np.int64)
    resizes = np.column_stack([own["extent"][along], own["size"][along], own["filter"]]).astype(np.int64)
    taps, steps["taps"][weighs], steps["taps_stride"][weighs] = tap_tables(resizes, mode == RGBA)
    return taps


def _canvas(output: PixelFormat, shape: tuple[int, ...], mode: int) -> NDArray[Any]:
    strides = [np.prod(shape[output.layout.index(axis) + 1 :], dtype=np.int64) for axis in "NWC"]
    kind = OUTPUT_TYPES.index(output.dtype) if output.dtype else UNCHANGED
    count = shape[output.layout.index("N")]
    return np.array(
        [(*strides, count, *output.canvas, kind, output.mean, output.std, output.scale or SCALES[mode])], CANVAS
    )
