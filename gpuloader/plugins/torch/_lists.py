"""A padded batch as the lists that torchvision's detection models take."""

from typing import Any

import torch

from gpuloader.batch.definition import Definition
from gpuloader.core import tree
from gpuloader.core.targets import IMAGE, LABELS, MASK, MASKS, OBJECT_KINDS
from gpuloader.core.tree import Tree

_ADDED = "image", "count", "size"  # the lists say the same


def require_lists(definition: Definition, has_fields: bool) -> None:
    if has_fields:
        raise ValueError('targets="list" yields (images, targets), so fields= cannot apply; drop one of the two')
    if not definition.batching or (definition.ops and definition.ops.passes.has_views):
        raise ValueError('targets="list" needs batches with one image for each sample; add batch(), and drop views()')


def as_lists(batch: Tree, definition: Definition, layout: str) -> tuple[list[torch.Tensor], list[dict[str, Any]]]:
    """Views of the batch's tensors. On a GPU, this waits for the counts and sizes to reach the host."""
    if not isinstance(batch, dict):
        raise ValueError(f'targets="list" needs dicts, but the batches are {tree.skeleton(batch)}')
    targets, axes = definition.targets.among(batch), tuple(map(layout.index, "NCHW"))
    batch = definition.with_images(batch, lambda images: images.permute(axes))
    samples, _, *size = batch["image"].shape
    counts = batch["count"].tolist() if "count" in batch else [None] * samples
    sizes = batch["size"].tolist() if definition.ops and definition.ops.pad_to else [size] * samples
    if LABELS in targets.of(*OBJECT_KINDS) and definition.source.classes and definition.once.first("background"):
        _warn_of_background(definition, definition.source.classes[0])

    def own(name: str, place: int) -> Any:
        value, (height, width) = _row(batch[name], place), sizes[place]
        value = value[: counts[place]] if name in targets.of(*OBJECT_KINDS) else value
        return value[..., :height, :width] if name in ("image", *targets.of(IMAGE, MASK, MASKS)) else value

    names = [name for name in batch if name not in _ADDED or (name == "size" and sizes[0] is size)]
    return [own("image", place) for place in range(samples)], [
        {name: own(name, place) for name in names} for place in range(samples)
    ]


def _row(field: Any, place: int) -> Any:
    return {name: _row(each, place) for name, each in field.items()} if isinstance(field, dict) else field[place]


def _warn_of_background(definition: Definition, first: str) -> None:
    if (
        first
        and first.lower().strip("_") not in ("background", "bg")
        and not (definition.calls or definition.batch_settings.calls)
    ):
        definition.once.warn(
            "class 0",
            f"the class {first!r} has the label 0, which torchvision's detection models take for the background; add 1 "
            'to the labels, as in .batch(size).map(lambda batch: batch | {"labels": batch["labels"] + 1})',
        )
