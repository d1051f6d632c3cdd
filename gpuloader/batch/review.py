"""Looks at a run's first sample and first batch for what gives a wrong result without an error."""

import contextlib
import re
from collections.abc import Mapping

from gpuloader.batch.definition import Definition
from gpuloader.batch.masks import other_fields, warn_of_masks
from gpuloader.core import tree
from gpuloader.core.channels import is_channels_first, may_be_channels_first
from gpuloader.core.tree import Tree


class Review:
    def __init__(self, definition: Definition) -> None:
        self._definition, self._moved_by = definition, definition.moved_by
        self.wants_columns = not definition.ops
        if self._moved_by and any(
            re.search("mask|box|keypoint|landmark", str(name)) or any(len(leaf.shape) > 1 for leaf in tree.leaves(spec))
            for name, spec in other_fields(definition.input_spec, definition.targets.kinds).items()
        ):
            with contextlib.suppress(Exception):  # a bad sample is for the run to report
                self.sample(definition.source.element(0))

    def sample(self, element: Tree) -> None:
        """As the ops get it."""
        moved_by, self._moved_by = self._moved_by, None
        if moved_by and (fields := other_fields(element, self._definition.targets.kinds)):
            warn_of_masks(tree.get(element, "image"), fields, moved_by, self._definition.once)

    def columns(self, columns: Tree) -> None:
        """Of images that no op follows, before they are laid out."""
        self.wants_columns, definition = False, self._definition
        images = tree.get(columns, "image") if tree.has(columns, "image") else None
        # An element ({"image": ...}, label) is how Keras names its inputs.
        if isinstance(images, Mapping) and "image" in images and (definition.image_calls or type(columns) is dict):
            definition.once.warn(
                "dict",
                f"the image has become the dict {tree.skeleton(images)}; if a function returned that in place of the "
                'image, return its "image", as in lambda image: transform(image=image)["image"]',
            )
        shape = getattr(images, "shape", ())[1:]
        if definition.batch_settings.lays_out and may_be_channels_first(shape) and not is_channels_first(shape):
            definition.once.warn(
                "channels",
                f"images of shape {shape} are taken for (height, width, channels); if they are channels-first, they "
                "need neither a layout nor channels_last to be NCHW, or else move their channels last before batch()",
            )
