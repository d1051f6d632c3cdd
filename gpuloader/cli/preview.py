"""One batch as a picture: what the model would see, with normalizing undone."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import gpuloader as gl
from gpuloader.cli.contact_sheet import contact_sheet
from gpuloader.core import tree
from gpuloader.errors import printable
from gpuloader.plan.passes import Store

_LEAST_SHARE = 0.02  # above what label smoothing gives a class


def save_preview(pipeline: gl.Pipeline, path: Path, device: str, seed: int, count: int) -> int:
    """Returns the number of samples drawn."""
    definition = pipeline._definition
    if not definition.batching:
        raise ValueError("preview draws a batch, but the pipeline has no batch stage; add one")
    with gl.Loader(pipeline, device, seed) as loader:
        if (batch := next(iter(loader), None)) is None:
            raise ValueError("the pipeline gives no batch; lower its size, as with --set batch.size=8")
        batch = tree.map_leaves(lambda array: array.get() if hasattr(array, "get") else array, batch)
    axes = tuple(map(definition.batching.layout.index, "NHWC"))
    views: list[NDArray[Any]] = []
    definition.with_images(batch, views.append)
    if any(view.ndim != 4 or view.shape[axes[3]] != 3 for view in views):
        raise ValueError(f"preview draws RGB images, but the batch has shape {views[0].shape}")
    stores = definition.ops.passes.stores if definition.ops else (Store(0),) * len(views)
    pictures = [_as_bytes(view.transpose(axes)[:count], each) for view, each in zip(views, stores, strict=True)]
    labels = batch["label"] if isinstance(batch, Mapping) and "label" in batch else None
    captions = [
        "" if labels is None else _caption(labels[place], pipeline.classes) for place in range(len(pictures[0]))
    ]
    contact_sheet(list(zip(*pictures, strict=True)), captions).save(path)
    return len(captions)


def _as_bytes(images: NDArray[Any], store: Store) -> NDArray[np.uint8]:
    if images.dtype == np.uint8:
        return images
    # Floats that no op has normalized, such as synthetic ones, are taken to lie in [-1, 1].
    black, white = (store.levels[:, 0], store.levels[:, -1]) if store.normalization else (-1, 1)
    return np.array(np.rint((images.astype(np.float32) - black) / (white - black) * 255).clip(0, 255), np.uint8)


def _caption(label: Any, classes: tuple[str, ...] | None) -> str:
    def name(number: Any) -> str:
        return classes[number] if classes and 0 <= number < len(classes) else str(number)

    if np.ndim(label) == 0:
        return f"{label:.4g}" if label.dtype.kind == "f" else printable(name(label))
    if label.size == 1:
        return f"{label.item():.4g}"
    if np.isin(label, (0, 1)).all() and label.sum() != 1:
        return printable(" + ".join(map(name, np.flatnonzero(label))))
    if np.ndim(label) > 1 or label.min() < 0 or not np.isclose(label.sum(), 1, atol=0.01):  # no probabilities
        return ", ".join(f"{value:.3g}" for value in label.flat[:4])
    likeliest = [number for number in np.argsort(label)[::-1][:2] if label[number] > _LEAST_SHARE]
    return printable(" + ".join(f"{label[number]:.0%} {name(number)}" for number in likeliest))
