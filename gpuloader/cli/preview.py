"""One batch as a picture: what the model would see, with normalizing undone."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import gpuloader as gl
from gpuloader.cli.contact_sheet import contact_sheet
from gpuloader.cli.panels import panels
from gpuloader.cli.visible import as_rgb
from gpuloader.core import tree
from gpuloader.core.channels import is_channels_first
from gpuloader.core.targets import IMAGE, KINDS, OBJECT_KINDS, Targets
from gpuloader.errors import printable
from gpuloader.plan.passes import Store

_CHANNELS = 1, 3, 4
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
    fields = batch if isinstance(batch, Mapping) else {}
    targets, images = definition.targets.among(fields), list[NDArray[Any]]()
    replace(definition, targets=Targets()).with_images(batch, images.append)
    stores = definition.ops.passes.stores if definition.ops else (Store(0),) * len(images)
    views = [
        _samples(_view(fields, targets, number) | {"image": each}, targets, store, definition.batching.layout, count)
        for number, (each, store) in enumerate(zip(images, stores, strict=True))
    ]
    samples, classes = list(zip(*views, strict=True)), pipeline.classes
    captions = [
        _caption(fields["label"][place], classes) if "label" in fields else _counts(sample)
        for place, sample in enumerate(samples)
    ]
    pictures = [[panel for view in sample for panel in panels(view, targets, classes)] for sample in samples]
    contact_sheet(pictures, captions).save(path)
    return len(captions)


def _view(fields: Mapping[str, Any], targets: Targets, number: int) -> dict[str, Any]:
    """With `views`, each target is a tuple."""
    names = targets.of(*KINDS) + ["count"] * bool(targets.of(*OBJECT_KINDS) and "count" in fields)
    return {name: fields[name][number] if tree.is_tuple(fields[name]) else fields[name] for name in names}


def _samples(view: dict[str, Any], targets: Targets, store: Store, layout: str, most: int) -> list[dict[str, Any]]:
    """Each with its images as RGB bytes, and only its real objects."""
    pictures = {
        name: [as_rgb(image, store) for image in _channels_last(view[name], layout)[:most]]
        for name in ("image", *targets.of(IMAGE))
    }
    samples = []
    for place in range(len(pictures["image"])):
        sample = {name: values[place] for name, values in (view | pictures).items()}
        samples.append(sample | {name: sample[name][: sample.get("count")] for name in targets.of(*OBJECT_KINDS)})
    return samples


def _channels_last(images: NDArray[Any], layout: str) -> NDArray[Any]:
    if layout == "NHWC" and images.shape[-1] not in _CHANNELS and is_channels_first(images.shape[1:]):
        layout = "NCHW"  # batch() leaves such images as they are
    if images.ndim != 4 or images.shape[layout.index("C")] not in _CHANNELS:
        raise ValueError(f"preview draws images of 1, 3 or 4 channels, but the batch has shape {images.shape}")
    return images.transpose(tuple(map(layout.index, "NHWC")))


def _counts(views: Sequence[Mapping[str, Any]]) -> str:
    return f"objects: {', '.join(str(view['count']) for view in views)}" if "count" in views[0] else ""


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
