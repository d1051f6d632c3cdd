"""The right results, from Pillow and NumPy. The CPU back end would first compile for a minute."""

import functools
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from PIL import Image, ImageEnhance, ImageOps

from benchmarks.job import MEAN, SIZE, STD
from gpuloader.plan.effects import Kind, effects, normal_values
from gpuloader.plan.filters import FILTERS
from support.reference import replay

_ENHANCERS = {
    Kind.BRIGHTNESS: ImageEnhance.Brightness,
    Kind.CONTRAST: ImageEnhance.Contrast,
    Kind.SATURATION: ImageEnhance.Color,
    Kind.SHARPNESS: ImageEnhance.Sharpness,
}


def normalized(pixels):
    return (np.asarray(pixels, np.float32) / np.float32(255) - np.float32(MEAN)) / np.float32(STD)


def wrong_images(batch, paths, places):
    """Of these places in a traced batch of the recipe, the wrong ones, and what is wrong with each."""

    def fault(place):
        path, trace = paths[batch["index"][place]], {name: batch[name][place] for name in ("crop", "flipped")}
        expected = normalized(replay(path, trace, (SIZE, SIZE))).transpose(2, 0, 1)
        if len(wrong := np.argwhere(batch["image"][place] != expected)):
            return f"{len(wrong)} values of {path} differ from Pillow's, first at {tuple(wrong[0].tolist())}"
        return None

    with ThreadPoolExecutor() as pool:
        return {place: found for place, found in zip(places, pool.map(fault, places), strict=True) if found}


def with_effect(pixels, record):
    image, kind, values = Image.fromarray(pixels), Kind(record["kind"]), record["values"].tolist()
    fill = tuple(record["fill"][:3].tolist())
    match kind:
        case Kind.POSTERIZE:
            image = ImageOps.posterize(image, int(values[0])) if values[0] else np.zeros_like(pixels)
        case Kind.SOLARIZE:
            image = ImageOps.solarize(image, values[0])
        case Kind.SOLARIZE_ADD:
            image = image.point(lambda level: min(level + int(values[0]), 255) if level < 128 else level)
        case Kind.SHIFT:
            image = (pixels + values[:3]).clip(0, 255)
        case Kind.AUTOCONTRAST:
            image = ImageOps.autocontrast(image)
        case Kind.EQUALIZE:
            image = ImageOps.equalize(image)
        case Kind.HUE:
            hue, *others = image.convert("HSV").split()
            image = Image.merge("HSV", [hue.point(lambda level: (level + int(values[0])) % 256), *others]).convert(
                "RGB"
            )
        case Kind.RECOLOUR:
            image = ImageEnhance.Brightness(image).enhance(values[0])
        case Kind.BLUR:
            image = _blurred(pixels, record["weights"].astype(np.int64))
        case Kind.BOX_BLUR:
            image = _box_blurred(pixels, *map(int, values[:3]))
        case Kind.AFFINE:
            method = Image.Resampling[FILTERS[record["filter"]].upper()]
            image = image.transform(image.size, Image.Transform.AFFINE, values, method, fillcolor=fill)
        case Kind.ERASE:
            top, left, bottom, right = map(int, values[:4])
            image = pixels.copy()
            image[top:bottom, left:right] = fill
        case _ if kind != Kind.NONE:
            image = _ENHANCERS[kind](image).enhance(values[0])
    if kind in (Kind.RECOLOUR, Kind.CONTRAST) and values[3] != values[4]:
        image = np.asarray(ImageEnhance.Color(image).enhance(values[1]))
        image = with_effect(image, effects(Kind.HUE, values[2])) if values[2] >= 0 else image
        image = image[..., list(map(int, values[3:]))]
    return np.asarray(image).astype(np.uint8)


def _blurred(values, weights):
    """With weights of 15 bits, and 8 bits below a level kept between the passes."""
    for half, shift in zip(weights, (7, 23), strict=True):
        padded = np.pad(values, [(len(half) - 1,) * 2, (0, 0), (0, 0)], "reflect")
        windows = np.lib.stride_tricks.sliding_window_view(padded, 2 * len(half) - 1, axis=0)
        values = (windows @ np.r_[half[:0:-1], half] + (1 << shift - 1) >> shift).swapaxes(0, 1)
    return values


def _box_blurred(values, radius, inner, ends):
    """Three times along the rows, and then down the columns. Tests hold this to Pillow's GaussianBlur."""
    weights = np.array([ends, *[inner] * (2 * radius + 1), ends])
    for _ in range(2):
        values = values.swapaxes(0, 1)
        for _ in range(3):
            padded = np.pad(values, [(radius + 1,) * 2, (0, 0), (0, 0)], "edge")
            values = np.lib.stride_tricks.sliding_window_view(padded, len(weights), axis=0) @ weights + 2**23 >> 24
    return values


def with_warp(pixels, record, kind, size):
    image, entries, fill = Image.fromarray(pixels), record["map"].tolist(), tuple(record["fill"][:3].tolist())
    if kind in ("affine", "perspective"):
        method = Image.Resampling[FILTERS[record["filter"]].upper()]
        entries = entries[: 6 if kind == "affine" else 8]
        return np.asarray(image.transform(size[::-1], Image.Transform[kind.upper()], entries, method, fillcolor=fill))
    top, left = int(entries[5]), int(entries[2])
    border = max(abs(top) + size[0], abs(left) + size[1])
    if kind == "constant":
        padded = np.asarray(ImageOps.expand(image, border, fill))
    else:
        padded = np.pad(pixels, [(border, border), (border, border), (0, 0)], kind)
    return padded[border + top :, border + left :][: size[0], : size[1]]


def combined(pixels, steps, record, op):
    """`steps` are the effects of all chains of this AugMix op."""
    image, total = Image.fromarray(pixels), record["own"] * pixels
    for chain, weight in zip(np.reshape(steps, (op.mixture_width, -1)), record["weights"], strict=False):
        result = functools.reduce(with_effect, chain, pixels)
        total += weight * result
        image = Image.blend(image, Image.fromarray(result), weight) if op.in_turn else image
    if not op.in_turn:
        image = Image.blend(image, Image.fromarray(total.clip(0, 255).astype(np.uint8)), record["share"])
    return np.asarray(image)


def _random_bits(key, shape, width):
    """SplitMix64 for each pixel, cut into a number of `width` bits for each channel."""
    bits = key + np.arange(1, shape[0] * shape[1] + 1, dtype=np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in (30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1):
        bits = (bits ^ bits >> shift) * np.uint64(factor)
    return np.stack([bits >> width * channel & 2**width - 1 for channel in range(3)], axis=-1).reshape(shape)


def _box(record):
    return slice(record["top"], record["bottom"]), slice(record["left"], record["right"])


def erased(values, record):
    result, box = values.copy(), _box(record)
    noise = normal_values()[_random_bits(record["key"], values.shape, 12)]
    result[box] = noise[box] if record["noisy"] else record["value"]
    return result


def mixed(images, mix):
    """Each with the one before it."""
    partners, result, box = np.roll(images, 1, axis=0), images.copy(), (slice(None), *_box(mix))
    result[box] = partners[box]
    return partners * mix["other"] + result * mix["own"] if mix["other"] else result


def synthetic(key, size):
    return (_random_bits(key, (*size, 3), 21) / 2**20 - 1).astype(np.float32)
