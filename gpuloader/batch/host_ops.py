"""Ops that a Python function follows cannot wait for the device. The CPU kernels run them, with the same bytes."""

import functools
from typing import Any

import numpy as np

from gpuloader.backends.base import Batch, Setup
from gpuloader.backends.cpu.backend import CpuBackend
from gpuloader.batch.cached_images import current_sample
from gpuloader.batch.definition import BatchCall
from gpuloader.batch.doubts import warn_of_current_sample
from gpuloader.batch.image_ops import ImageOps
from gpuloader.batch.reading import ImageReader, past_damage
from gpuloader.batch.target_fields import Delivery, present
from gpuloader.batch.target_steps import Run, TargetSteps
from gpuloader.core import tree
from gpuloader.core.checks import AUTOTUNE
from gpuloader.core.columns import as_array, objects
from gpuloader.core.elements import Call
from gpuloader.core.rng import Draw, Draws
from gpuloader.core.stopwatch import Stopwatch
from gpuloader.core.targets import KINDS, Targets
from gpuloader.core.tree import Tree
from gpuloader.core.workers import Inline
from gpuloader.ops.labels import OneHot
from gpuloader.plan.job import Job, lower
from gpuloader.plan.plan import Plan


class HostOps:
    """Steps 2 to 5 of `BatchMaker.make`, on the calling thread, for images that Python holds and no source gives."""

    def __init__(self, ops: ImageOps, layout: str = "NHWC") -> None:
        _require_no_mosaic(ops)
        self._ops, self._backend = ops, CpuBackend(Setup(ops.passes, layout, 1, range(1, 2)))

    def apply(self, given: Any, draws: Draws) -> tuple[Batch, list[Plan]]:
        passes, backend, workers, watch = self._ops.passes, self._backend, Inline(), Stopwatch()
        cached = current_sample.get()

        def attempt(damaged: list[int]) -> tuple[Batch, list[Plan]]:
            column, warn = objects(given), warn_of_current_sample
            images = (cached or ImageReader()).read(column, passes, backend, slot, workers, watch, damaged, warn)
            plans = self._ops.plans(functools.partial(Plan, images.sizes), draws)
            job = Job(
                passes.outputs, len(given), (cached.lower if cached else lower)(passes, plans, images, slot.staging)
            )
            return backend.run(job, slot, workers, watch), plans

        with backend.slot() as slot:
            return past_damage(attempt, passes, slot)


def image_call(ops: ImageOps) -> Call:
    if not ops.passes.as_rgb:  # a bare image is an element too
        return Call(_OnElement(ops, Targets(), ""), ops.random, AUTOTUNE)
    return Call(functools.partial(_on_image, HostOps(ops)), ops.random, AUTOTUNE)


def element_call(ops: ImageOps, targets: Targets, folder: str | None) -> Call:
    """On a whole element, since its targets move with the image."""
    _require_no_mosaic(ops)
    if ops.passes.has_views:
        raise ValueError("a function cannot follow views() before batch() if there are targets; put it after batch()")
    return Call(_OnElement(ops, targets, folder), ops.random, AUTOTUNE)


class _OnElement:
    def __init__(self, ops: ImageOps, targets: Targets, folder: str | None) -> None:
        self._passes, self._targets = ops.passes, targets
        self._backend = CpuBackend(Setup(ops.passes if ops.passes.as_rgb else None, "NHWC", 1, range(1, 2)))
        self._steps = TargetSteps(ops, targets, self._backend, Delivery(), folder)

    def __call__(self, element: Tree, draw: Draw) -> Tree:
        names, draws = present(self._targets, element).of(*KINDS), Draws(draw.seed, draw.lap, np.array([draw.position]))
        columns = {"image": objects([tree.get(element, "image")])} | {name: objects([element[name]]) for name in names}
        with self._backend.slot() as slot:
            run = Run(draws, slot, Inline(), Stopwatch(), warn_of_current_sample, self._completed)
            run = run._replace(cached=current_sample.get())
            made = tree.map_leaves(lambda one: one[0], self._steps.make(columns, run).fields)
        return {**element, **made} if names else tree.put(element, "image", made["image"])

    def _completed(self, columns: Tree, *_: Any) -> Tree:
        return tree.put(columns, "image", self._passes.outputs)


def _require_no_mosaic(ops: ImageOps) -> None:
    if ops.tiling:
        raise ValueError(
            "mosaic() works on whole batches, so no function, filter or flat_map can follow it before batch(); put "
            "that before mosaic(), or a function after batch()"
        )


def label_call(one_hot: OneHot) -> Call:
    return Call(functools.partial(_encode_label, one_hot))


def batch_call(op: ImageOps | OneHot, layout: str) -> BatchCall:
    if isinstance(op, OneHot):
        return BatchCall(functools.partial(_encode_batch, op), on_host=True)
    return BatchCall(functools.partial(_on_batch, HostOps(op, layout), layout), on_host=True, ops=op)


def _on_image(ops: HostOps, image: Any, draw: Draw) -> Any:
    batch, _ = ops.apply([image], Draws(draw.seed, draw.lap, np.array([draw.position])))
    return tree.map_leaves(lambda one: one[0], batch.fields)


def _on_batch(ops: HostOps, layout: str, fields: Tree, draws: Draws) -> Tree:
    images = tree.get(fields := _downloaded(fields), "image").transpose(*map(layout.index, "NHWC"))
    if len(images) != len(draws.positions):
        raise ValueError("an op follows a function that changes the batch size; put the op before that function")
    batch, plans = ops.apply(images, draws)
    relabel = plans[0].relabel
    return tree.put(tree.change(fields, "label", relabel) if relabel else fields, "image", batch.fields)


def _downloaded(fields: Tree) -> Tree:
    return tree.map_leaves(lambda leaf: leaf.get() if hasattr(leaf, "get") else leaf, fields)


def _encode_label(one_hot: OneHot, label: Any, draw: Draw) -> Any:
    return one_hot.encode(as_array(label)[None])[0]


def _encode_batch(one_hot: OneHot, batch: Tree, draws: Draws) -> Tree:
    return tree.change(_downloaded(batch), "label", one_hot.encode)
