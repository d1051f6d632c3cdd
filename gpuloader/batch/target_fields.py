"""The masks and objects of one batch: upright before the ops, and as columns after them."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from gpuloader.batch import mask_fields
from gpuloader.batch.coordinates import located
from gpuloader.batch.mask_fields import Keep, Warn, made_anew
from gpuloader.batch.object_fields import Slots, common_starts, ragged
from gpuloader.codecs.conversion import Doubt
from gpuloader.core import tree
from gpuloader.core.columns import stack
from gpuloader.core.ragged import Indexes, owners_of
from gpuloader.core.targets import BOXES, KEYPOINTS, MASK, MASKS, OBJECT_KINDS, PER_OBJECT, Targets
from gpuloader.core.tree import Tree
from gpuloader.core.workers import Workers
from gpuloader.errors import UnusableImageError
from gpuloader.plan import points
from gpuloader.plan.lookup import lower_masks
from gpuloader.plan.objects import Objects
from gpuloader.plan.orientations import Orientations, turned
from gpuloader.plan.target_plan import TargetPlan


class Delivery(NamedTuple):
    """What `batch` asks for."""

    batched: bool = False
    max_objects: int | None = None
    to_original: bool = False
    layout: str = "NHWC"


def present(targets: Targets, fields: Tree) -> Targets:
    """Those among the fields of an element, of a batch or of their spec."""
    names = fields if isinstance(fields, Mapping) else ()
    if missing := sorted(targets.required.difference(names)):
        raise ValueError(
            f"targets() names the field {missing[0]!r}, but the elements are {tree.skeleton(fields)}; name it in the "
            "source's fields=[...], or make them dicts with that key in a function before targets()"
        )
    return targets.among(names)


class TargetFields:
    def __init__(
        self,
        columns: Tree,
        targets: Targets,
        images: Orientations,
        folder: str | None,
        workers: Workers,
        warn: Warn,
        keep: Keep = made_anew,
    ) -> None:
        self._targets, self._sizes, self._masks = targets, images.sizes, {}
        for name in targets.of(MASK):
            masks, own = mask_fields.read_masks(name, columns[name], folder, workers, keep)
            with mask_fields.blamed_on_field(name, columns[name]):
                turns = mask_fields.fitting_turns(name, np.array([mask.shape for mask in masks]), own, images, warn)
            self._masks[name] = mask_fields.whole_planes(masks, turns)
        self._object_masks = {
            name: mask_fields.ObjectMasks(name, columns[name], images, warn) for name in targets.of(MASKS)
        }
        kinds = {name: targets.kinds[name] for name in targets.of(BOXES, KEYPOINTS, PER_OBJECT)}
        self._values = {name: ragged(name, kind, columns[name]) for name, kind in kinds.items()}
        starts = {name: each.starts for name, each in self._values.items()}
        starts |= {name: each.starts for name, each in self._object_masks.items()}
        owners = owners_of(common_starts(starts, len(images.sizes)))

        # The original picture is the one that the boxes count in, or without any, the upright one.
        self._original, moving = images.from_upright, dict[str, points.Floats]()
        for name in reversed(targets.of(BOXES) + targets.of(KEYPOINTS)):
            values, self._original = located(name, self._values[name], columns["image"], images, warn)
            self._require_pairs(name, values, owners)
            if (turning := self._original > 1).any():
                matrices = points.upright_matrices(self._original, images.sizes)
                points.move(
                    values, np.where(turning[owners], owners, -1), matrices, images.sizes, True, targets.flip_pairs
                )
            moving = {name: values} | moving
        self.objects = Objects(np.arange(len(owners)), owners, moving, targets.flip_pairs)

    def columns(self, plan: TargetPlan, delivery: Delivery) -> tuple[dict[str, Any], dict[str, Any]]:
        """Those that replace the given ones, and those that are new."""
        objects, samples, upright, transforms = plan.objects, len(plan.sizes), self._sizes, plan.transforms
        slots, fields, added = Slots(objects.owners, samples, delivery.max_objects), dict[str, Any](), {}
        for name, masks in self._masks.items():
            fill = mask_fields.fill_of(name, self._targets, masks.values.dtype)
            fields[name] = lower_masks(masks, upright, transforms, plan.owners, (samples, *plan.size), fill)
        for name, each in self._object_masks.items():
            shape = *slots.shape, *plan.size
            fields[name] = lower_masks(each.planes(objects.rows), upright, transforms, slots.places, shape, 0)
        for name, column in self._values.items():
            moved = objects.points.get(name)
            fields[name] = slots.padded(
                name, column.values[objects.rows] if moved is None else moved.astype(np.float32)
            )
        if delivery.batched and self._targets.of(*OBJECT_KINDS):
            added["count"] = slots.counts
        if plan.unpadded is not None:
            added["size"] = plan.unpadded.copy()
        if delivery.to_original:
            forward = points.product(plan.matrices(), points.upright_matrices(self._original, upright))
            added["to_original"] = points.inverses(forward).astype(np.float32)
            added["original_size"] = turned(upright, self._original)
        return fields, added

    def warn_of_rows_left(self, columns: Tree, plans: list[TargetPlan], warn: Warn) -> None:
        """A field that is not declared keeps the rows of objects that were dropped."""
        counts = np.diff(self.objects.starts(len(self._sizes)))
        if len(self.objects.rows) and any(len(plan.objects.rows) < len(self.objects.rows) for plan in plans):
            for name in columns.keys() - {"image", *self._targets.kinds}:
                if any((counts == rows).all() for rows in getattr(columns[name], "shape", ())[1:2]):
                    advice = f'if it has a row for each, declare it with .targets({name}="per_object")'
                    warn(
                        0,
                        Doubt(
                            f"rows of {name}",
                            f"has as many rows in {name!r} as objects, some of which are dropped; {advice}",
                        ),
                    )

    def _require_pairs(self, name: str, values: points.Floats, owners: Indexes) -> None:
        most = max(map(max, self._targets.flip_pairs or [(-1, -1)]))
        if values.ndim == 3 and len(values) and most >= values.shape[1]:
            cause = f"its {name!r} has {values.shape[1]} keypoints for each object, but flip_pairs names number {most}"
            raise UnusableImageError(int(owners[0]), cause, replaceable=False)


def without_ops(columns: Tree, targets: Targets, max_objects: int | None, folder: str | None, workers: Workers) -> Tree:
    """For a batch whose images no op touches, or whose ops have run on the host."""
    fields: dict[str, Any] = {}
    for name in targets.of(MASK):
        fields[name] = stack(*mask_fields.read_masks(name, columns[name], folder, workers)[0])
    values = {name: ragged(name, targets.kinds[name], columns[name]) for name in targets.of(*OBJECT_KINDS)}
    if not values:
        return columns | fields
    starts = common_starts({name: each.starts for name, each in values.items()}, 0)
    slots = Slots(owners_of(starts), len(starts) - 1, max_objects)
    fields |= {name: slots.padded(name, each.values) for name, each in values.items()}
    return tree.extended(columns | fields, {"count": slots.counts})
