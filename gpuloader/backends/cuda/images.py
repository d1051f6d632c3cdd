"""Turns a batch's images into work for the image kernels."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from gpuloader.backends.arrival import are_rgb_rows, arrive, whole_images
from gpuloader.backends.cuda import tuning
from gpuloader.backends.cuda.budget import Budget, image_needs, split
from gpuloader.backends.cuda.fields import Staged
from gpuloader.backends.cuda.kernel_chain import KernelChain
from gpuloader.backends.cuda.oversize import finish_on_host
from gpuloader.backends.cuda.resident import Resident
from gpuloader.backends.cuda.slot import Slot
from gpuloader.backends.cuda.staging import Part, Stager, pass_shapes
from gpuloader.backends.intake import Intake, take_in
from gpuloader.outline import image_shape
from gpuloader.recipe import Recipe
from gpuloader.rng import Draws
from gpuloader.sources.reader import Reader
from gpuloader.stopwatch import Stopwatch
from gpuloader.workers import Workers


class ImageStager:
    def __init__(self, recipe: Recipe, layout: str, gpu: int, budget: Budget | None, resident: Resident) -> None:
        self._recipe, self._layout, self._budget, self._resident = recipe, layout, budget, resident
        self._reader, self._tuning = Reader(), tuning.TUNING
        self._stager = Stager(recipe.outline, layout, self._tuning)
        self._kernels = KernelChain(pass_shapes(recipe.outline, layout), self._tuning, gpu)

    def stage(
        self, images: Any, draws: Draws, slot: Slot, workers: Workers, watch: Stopwatch
    ) -> tuple[Staged, Intake, slice]:
        """Also returns where in the staging buffer the verdicts on the scans will arrive."""
        outline, batch = self._recipe.outline, len(draws.positions)
        pixels = self._resident.address(images.array, as_rgb_rows=True) if are_rgb_rows(images) else None
        if pixels:
            arrival = whole_images(images.rows, *images.shape[1:3])
        else:
            arrival = arrive(images, outline, self._reader, slot.staging, workers, watch)
        intake, parts = self._split(take_in(arrival, self._recipe, draws, slot.staging), slot, workers, watch)
        shape, verdicts = image_shape(self._layout, batch, *intake.size), slot.staging.extend(4 * batch)
        stride = outline.dtype.itemsize * math.prod(shape[self._layout.index("N") + 1 :])

        def enqueue(target: Callable[[], int]) -> None:
            for part in parts:
                self._kernels.enqueue(slot, part, batch, verdicts + 4 * part.first, pixels, target, part.first * stride)

        return Staged(shape, outline.dtype, enqueue), intake, slice(verdicts, verdicts + 4 * batch)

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
