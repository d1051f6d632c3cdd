"""A small data set of the photographs that scikit-image and scikit-learn install."""

import importlib.util
import shutil
from pathlib import Path

import numpy as np

from support import jpegs
from support.reference import upright

# Only files that are inside the wheels. scikit-image would download others.
_FOLDERS = {"skimage": "data", "sklearn": "datasets/images"}
_CLASSES = {
    "life": ["sklearn/flower.jpg", "skimage/retina.jpg", "skimage/chelsea.png", "skimage/ihc.png"],
    "people": ["skimage/astronaut.png", "skimage/camera.png"],
    "places": ["sklearn/china.jpg", "skimage/hubble_deep_field.jpg", "skimage/grass.png"],
    "things": ["skimage/rocket.jpg", "skimage/coffee.png", "skimage/motorcycle_left.png", "skimage/coins.png"],
}
_ENCODINGS = (
    {"sampling": "4:2:0", "quality": 75},
    {"sampling": "4:4:4", "quality": 96, "optimize": True},
    {"sampling": "4:2:2", "quality": 90, "restart_marker_rows": 2},
)


def _installed(name):
    package, file = name.split("/")
    return Path(importlib.util.find_spec(package).origin).parent / _FOLDERS[package] / file


def write_photos(root):
    """23 baseline JPEGs in 4 class folders: JPEGs as their makers encoded them, and PNGs in several encodings."""
    for label, names in _CLASSES.items():
        (folder := root / label).mkdir(parents=True)
        for path in map(_installed, names):
            if path.suffix == ".jpg":
                shutil.copy(path, folder)
            else:
                for index, data in enumerate(_encoded(path)):
                    (folder / f"{path.stem}_{index}.jpg").write_bytes(data)
    return root


def _encoded(path):
    pixels = np.asarray(upright(path))
    if (pixels == pixels[..., :1]).all():
        return [jpegs.encode(pixels, "gray", quality=90)]
    return [jpegs.encode(pixels, **options) for options in _ENCODINGS]
