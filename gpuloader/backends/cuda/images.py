"""Turns a batch's images into work for the image kernels."""

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from gpuloader.backends.arrival import are_rgb_rows, arrive, whole_images
from gpuloader.backends.cuda import tuning
from gpuloader.backends.cuda.budget import Budget, image_needs, split
from gpuloader.backends.cuda.fields import Staged
from gpuloader.backends.cuda.kernel_chain import KernelChain
from gpuloader.backends.cuda.later_kernels import LaterKernels
from gpuloader.backends.cuda.oversize import finish_on_host
from gpuloader.backends.cuda.resident import Resident
from gpuloader.backends.cuda.slot import Slot
from gpuloader.backends.cuda.staging import Part, Stager, pass_shapes
from gpuloader.backends.intake import Intake, take_in
from gpuloader.backends.later import later_work
from gpuloader.batch.recipe import Recipe
from gpuloader.core.rng import Draws
from gpuloader.core.stopwatch import Stopwatch
from gpuloader.core.tree import Tree
from gpuloader.core.workers import Workers
from gpuloader.plan.outline import image_shape
from gpuloader.sources.reader import Reader

_image_shape = functools.lru_cache(64)(image_shape)


class ImageStager:
    def __init__(self, recipe: Recipe, layout: str, gpu: int, budget: Budget | None, resident: Resident) -> None:
        self._recipe, self._layout, self._budget, self._resident = recipe, layout, budget, resident
        self._reader, self._tuning = Reader(), tuning.TUNING
        self._dtypes = [chain.outline.dtype for chain in recipe.chains]
        self._stager = Stager(recipe, layout, self._tuning)
        self._kernels = KernelChain(pass_shapes(recipe, layout), self._tuning, gpu)
        self._later = [] if recipe.fused else [LaterKernels(chain.outline, layout, gpu) for chain in recipe.chains]

    def stage(
        self, images: Any, draws: Draws, slot: Slot, workers: Workers, watch: Stopwatch
    ) -> tuple[Tree, Intake, slice]:
        """Also returns where in the staging buffer the verdicts on the scans will arrive."""
        outline, batch = self._recipe.outline, len(draws.positions)
        pixels = self._resident.address(images.array, as_rgb_rows=True) if are_rgb_rows(images) else None
        if pixels:
            arrival = whole_images(images.rows, *images.shape[1:3])
        else:
            arrival = arrive(images, outline, self._reader, slot.staging, workers, watch)
        intake, parts = self._split(take_in(arrival, self._recipe, draws, slot.staging), slot, workers, watch)
        verdicts = slot.staging.extend(4 * batch)

        resample = functools.partial(self._resample, slot, parts, intake.sizes[0], batch, verdicts, pixels)
        if self._recipe.fused:
            dtype = self._dtypes[0]
            enqueue = functools.partial(resample, self._layout, dtype.itemsize)
            staged: Tree = Staged(_image_shape(self._layout, batch, *intake.sizes[0]), dtype, enqueue)
        else:
            enqueues = self._with_later_kernels(intake, slot, functools.partial(resample, "NCHW", 1))
            views = zip(intake.sizes, self._dtypes, enqueues, strict=True)
            staged = self._recipe.arranged(
                [Staged(_image_shape(self._layout, batch, *size), dtype, enqueue) for size, dtype, enqueue in views]
            )
        return staged, intake, slice(verdicts, verdicts + 4 * batch)

    def _resample(
        self,
        slot: Slot,
        parts: list[Part],
        size: tuple[int, int],
        batch: int,
        verdicts: int,
        pixels: int | None,
        layout: str,
        element_bytes: int,
        *targets: Callable[[], int],
    ) -> None:
        """`targets` gives the address of each view's images."""
        if len(parts) == 1:
            self._kernels.enqueue(slot, parts[0], batch, verdicts, pixels, map(operator.call, targets))
            return
        target = functools.cache(targets[0])  # there are several parts only without views
        stride = element_bytes * math.prod(_image_shape(layout, batch, *size)[layout.index("N") + 1 :])
        for part in parts:
            outputs = (target() + part.first * stride for _ in targets)
            self._kernels.enqueue(slot, part, batch, verdicts + 4 * part.first, pixels, outputs)

    def _with_later_kernels(self, intake: Intake, slot: Slot, resample: Callable[..., None]) -> list[Any]:
        """For each view, the function that queues its work. The first also resamples for all."""
        batch, chains = len(intake.headers), self._recipe.chains
        addresses = [
            functools.partial(slot.hold, f"view {index}", 3 * height * width * batch)
            for index, (height, width) in enumerate(intake.sizes)
        ]
        laters = [
            kernels.stage(later_work(plan, chain.outline, batch), size, slot)
            for kernels, plan, chain, size in zip(self._later, intake.plans, chains, intake.sizes, strict=True)
        ]

        def enqueue(index: int, target: Callable[[], int]) -> None:
            if index == 0:
                resample(*addresses)
            laters[index](addresses[index](), target)

        return [functools.partial(enqueue, index) for index in range(len(chains))]

    def _split(self, intake: Intake, slot: Slot, workers: Workers, watch: Stopwatch) -> tuple[Intake, list[Part]]:
        if self._budget is None:
            return intake, [self._stager.whole(intake, slot.staging)]
        room = self._budget.image_bytes
        if oversize := np.flatnonzero(image_needs(intake, self._tuning) > room).tolist():
            watch.begin("host_decode")
            intake = finish_on_host(intake, oversize, self._recipe.outline, slot.staging, workers)
            watch.begin("plan")
        needs = image_needs(intake, self._tuning)
        if needs.sum() + slot.staging.used <= room:
            return intake, [self._stager.whole(intake, slot.staging)]
        return intake, [self._stager.part(intake, first, end, slot.staging) for first, end in split(needs, room)]
