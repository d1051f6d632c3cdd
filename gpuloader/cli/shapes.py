"""Draws a small labelled data set: one shape in each picture, on a shaded and grainy ground."""

import colorsys
import math
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

# The outline of each class, as distances from its centre at equal angles.
_SHAPES = {"circle": [0.9] * 48, "square": [1.1] * 4, "star": [1.2, 0.5] * 5, "triangle": [1.2] * 3}
_PER_CLASS = 32


def draw_data_set(root: Path) -> int:
    """Returns the number of files. They are the same every time."""
    rng = np.random.default_rng(0)
    for name, outline in _SHAPES.items():
        (root / name).mkdir(parents=True, exist_ok=True)
        for index in range(_PER_CLASS):
            _draw(outline, rng).save(root / name / f"{index:02}.jpg", quality=90, subsampling=index % 3)
    return len(_SHAPES) * _PER_CLASS


def _colour(hue: float, saturation: float, value: float) -> tuple[int, ...]:
    return tuple(round(255 * part) for part in colorsys.hsv_to_rgb(hue % 1, saturation, value))


def _draw(outline: list[float], rng: np.random.Generator) -> Image.Image:
    height, width, hue = int(rng.integers(200, 300)), int(rng.integers(240, 400)), rng.random()
    ground = np.linspace(_colour(hue, 0.15, 0.95), _colour(hue + 0.1, 0.4, 0.8), height)[:, None]
    image = Image.fromarray((ground + rng.normal(0, 3, (height, width, 1))).clip(0, 255).astype(np.uint8))
    x, y = rng.uniform(0.42, 0.58, 2) * (width, height)
    radius, turn = rng.uniform(0.22, 0.3) * min(height, width), rng.uniform(0, math.tau)
    angles = turn + np.arange(len(outline)) * math.tau / len(outline)
    points = [
        (x + radius * far * math.cos(at), y + radius * far * math.sin(at))
        for far, at in zip(outline, angles, strict=True)
    ]
    ImageDraw.Draw(image).polygon(points, _colour(hue + 0.5, 0.85, 0.7))
    return image
