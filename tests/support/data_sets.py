"""Tiny data sets, and what a source says of them."""

import numpy as np

from support import jpegs
from support.running import values

JPEG = jpegs.encode(jpegs.picture(8, 8))


def touch(root, *names):
    """Each file ends with its own name, so its bytes tell which it is."""
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(JPEG + name.encode())
    return root


def files(pipeline):
    return [element["image"][len(JPEG) :].decode() for element in values(pipeline)]


def named(pipeline):
    """Each sample's class, or its list of classes."""
    labels = [element["label"] for element in values(pipeline)]
    if np.ndim(labels) == 1:
        return [pipeline.classes[label] for label in labels]
    return [[pipeline.classes[number] for number in np.flatnonzero(vector)] for vector in labels]


def field(pipeline, name="label"):
    return [element.get(name) for element in values(pipeline)]


def notes(pipeline):
    return pipeline._definition.source.notes
