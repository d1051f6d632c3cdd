"""Made-up JPEGs that cost a decoder what ImageNet's do: as many pixels, bytes and symbols, in the same samplings.

The shares and quantiles were measured on 200 of its files. Nearly all of those have Huffman tables of their own.
"""

import functools
import io
import math
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from PIL import Image

_QUANTILES = (0, 0.05, 0.1, 0.25, 0.5, 0.75, 0.9, 0.95, 0.98, 1)
_FULL = {
    "side": (170, 386, 500, 500, 500, 500, 500, 500, 700, 1100),  # the longer one
    "bits": (0.9, 1.8, 2.6, 4.0, 5.4, 6.5, 8.0, 9.0, 9.9, 11),  # a pixel
    "quality": (80, 82, 92, 96, 96, 96, 96, 96, 96, 99),
}
_HALVED = {
    "side": (110, 170, 185, 390, 500, 600, 800, 910, 1175, 1280),
    "bits": (0.7, 0.8, 0.9, 1.1, 1.9, 2.3, 2.9, 3.5, 4.2, 6),
    "quality": (70, 72, 75, 75, 80, 85, 90, 92, 96, 100),
}
# Sampling, its share of the files, and their quantiles.
_KINDS = (("4:4:4", 0.77, _FULL), ("4:2:0", 0.21, _HALVED), ("gray", 0.015, _HALVED), ("4:2:2", 0.005, _HALVED))
_ASPECTS = (0.64, 0.67, 0.73, 1.0, 1.333, 1.42, 1.5, 1.51, 1.59, 2.0)
_METADATA_BYTES = (0, 0, 0, 0, 0, 1300, 3200, 6600, 12700, 20000)
_FIELD_SIDE, _TRIAL_STEP = 1280, 3


def write_files(folder, count):
    _fields()
    with ThreadPoolExecutor() as pool:
        for index, data in enumerate(pool.map(make_file, range(count))):
            (target := folder / f"{index % 100:02}").mkdir(parents=True, exist_ok=True)
            (target / f"{index:04}.jpg").write_bytes(data)


def make_file(index):
    # Irrational steps cover each distribution evenly, even with few files.
    shares = (0.5 + index * np.sqrt([2, 3, 5, 7, 11])) % 1
    sampling, _, kind = _KINDS[np.searchsorted(np.cumsum([share for _, share, _ in _KINDS]), shares[0])]
    side, aspect = np.interp(shares[1], _QUANTILES, kind["side"]), np.interp(shares[2], _QUANTILES, _ASPECTS)
    height, width = round(side / max(aspect, 1)), round(side * min(aspect, 1))
    bits, quality = (np.interp(shares[3], _QUANTILES, kind[name]) for name in ("bits", "quality"))
    bits *= min(500 / side, 1) ** 0.6  # large pictures hold less detail a pixel
    encode = functools.partial(_encode, sampling=sampling, quality=round(quality))

    shapes, detail = _layers(np.random.default_rng(index), height, width)
    # The contrast of the detail is found by bisection, on every third row of MCUs.
    rows, low, high = np.arange(height) // 16 % _TRIAL_STEP == 0, math.log(0.1), math.log(100)
    trial_shapes, trial_detail = shapes[rows], detail[rows]
    for _ in range(6):
        middle = (low + high) / 2
        too_few = 8 * len(encode(trial_shapes + math.exp(middle) * trial_detail)) < bits * rows.sum() * width
        low, high = (middle, high) if too_few else (low, middle)
    metadata = bytes(round(np.interp(shares[4], _QUANTILES, _METADATA_BYTES)))
    return encode(shapes + math.exp((low + high) / 2) * detail, comment=metadata)


@functools.cache
def _fields():
    """Noise for luma and both chromas, whose spectrum falls as a photo's does."""
    rng, side = np.random.default_rng(0), _FIELD_SIDE
    frequencies = np.hypot(np.fft.fftfreq(side)[:, None], np.fft.rfftfreq(side)) + 0.03
    spectra = (np.fft.rfft2(rng.standard_normal((side, side), np.float32)) / frequencies**p for p in (1.2, 1.6, 1.6))
    fields = np.stack([np.fft.irfft2(spectrum) for spectrum in spectra], axis=-1)
    return (fields / fields.std(axis=(0, 1)) * (1, 0.3, 0.3)).astype(np.float32)


def _layers(rng, height, width):
    """In YCbCr: broad shapes, and detail that is dense in some places and all but absent in others."""

    def smooth(cells):
        coarse = Image.fromarray(rng.standard_normal((cells, cells), np.float32))
        return np.asarray(coarse.resize((width, height), Image.Resampling.BICUBIC))

    top, left = rng.integers(_FIELD_SIDE - height + 1), rng.integers(_FIELD_SIDE - width + 1)
    shapes = np.stack([128 + reach * smooth(4) for reach in (35, 10, 10)], axis=-1)
    return shapes, _fields()[top : top + height, left : left + width] * np.exp(0.9 * smooth(7))[..., None]


def _encode(values, sampling, **options):
    height, width, _ = values.shape
    image = Image.frombytes("YCbCr", (width, height), values.clip(0, 255).astype(np.uint8).tobytes())
    image, options = (
        (image.getchannel(0), options) if sampling == "gray" else (image, options | {"subsampling": sampling})
    )
    image.save(file := io.BytesIO(), "JPEG", optimize=True, **options)
    return file.getvalue()
