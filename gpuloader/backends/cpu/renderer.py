"""Runs a recipe on a batch of images, which the worker threads share among them."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuloader.backends.arrival import arrive
from gpuloader.backends.base import DAMAGED_SCAN
from gpuloader.backends.cpu.batch_memory import BatchMemory
from gpuloader.backends.cpu.effect import apply_effects
from gpuloader.backends.cpu.finish import finish
from gpuloader.backends.cpu.render import render
from gpuloader.backends.cpu.settings import settings
from gpuloader.backends.cpu.workspace import measure, new_workspace
from gpuloader.backends.intake import Intake, take_in
from gpuloader.backends.later import later_work
from gpuloader.batch.recipe import Recipe
from gpuloader.core.byte_buffer import ByteBuffer
from gpuloader.core.pool import Pool
from gpuloader.core.rng import Draws
from gpuloader.core.stopwatch import Stopwatch
from gpuloader.core.tree import Tree
from gpuloader.core.workers import Workers
from gpuloader.errors import UnusableImageError
from gpuloader.plan.outline import LAYOUTS, OUTPUT_TYPES, image_shape
from gpuloader.sources.reader import Reader


class Renderer:
    def __init__(self, recipe: Recipe, layout: str, spares: int) -> None:
        self._recipe, self._layout, self._reader = recipe, layout, Reader()
        self._settings = settings(recipe, layout)
        self._buffers, self._workspaces = Pool(ByteBuffer), Pool(new_workspace)
        self._memories = [BatchMemory(spares) for _ in recipe.chains]

    def render(self, images: Any, draws: Draws, workers: Workers, watch: Stopwatch) -> tuple[Tree, Intake]:
        recipe, buffer, batch = self._recipe, self._buffers.take(), len(draws.positions)
        buffer.used = 0
        intake = take_in(arrive(images, recipe.outline, self._reader, buffer, workers, watch), recipe, draws, buffer)
        watch.begin("decode")
        outputs = []
        for chain, size, memory in zip(recipe.chains, intake.sizes, self._memories, strict=True):
            shape, dtype = image_shape(self._layout, batch, *size), chain.outline.dtype
            outputs.append(memory.take(math.prod(shape) * dtype.itemsize).view(dtype).reshape(shape))
        if recipe.fused:
            self._resample(intake, buffer, outputs[0].reshape(-1).view(np.uint8), workers)
        else:
            start = buffer.extend(sum(output.size for output in outputs))
            self._resample(intake, buffer, buffer.data[start:], workers)
            self._finish(intake, buffer.data[start:], outputs, workers)
        self._buffers.put(buffer)
        return recipe.arranged(outputs), intake

    def release(self) -> None:
        self._buffers.clear()
        self._workspaces.clear()
        for memory in self._memories:
            memory.release()

    def _resample(self, intake: Intake, buffer: ByteBuffer, output: NDArray[np.uint8], workers: Workers) -> None:
        records, batch = (intake.extents, intake.headers, intake.regions, intake.passes), len(intake.headers)
        lengths, cursor = measure(*records[1:], min(self._settings.group, batch)), np.zeros(1, np.int64)

        def share(_task: int) -> int:
            work = self._workspaces.take().with_room(lengths)
            damaged = render(work, buffer.data, *records, self._settings, output, cursor)
            self._workspaces.put(work)
            return damaged

        damaged = min(workers.map(share, range(min(workers.threads, -(-batch // self._settings.group)))))
        if damaged < batch:
            raise UnusableImageError(damaged, DAMAGED_SCAN)

    def _finish(self, intake: Intake, pixels: NDArray[np.uint8], outputs: list[NDArray[Any]], workers: Workers) -> None:
        batch, layout = len(intake.headers), LAYOUTS.index(self._layout)
        effects: list[Callable[[], None]] = []
        finishes: list[Callable[[], None]] = []
        for chain, plan, size, output in zip(self._recipe.chains, intake.plans, intake.sizes, outputs, strict=True):
            images, pixels = pixels[: output.size].reshape(batch, 3, *size), pixels[output.size :]
            records, rest = (later := later_work(plan, chain.outline, batch)).effects, later[1:]
            if len(records):
                effects.append(functools.partial(apply_effects, images, records, np.zeros(1, np.int64)))
            bits, kind = output.reshape(-1).view(f"u{output.itemsize}"), OUTPUT_TYPES.index(output.dtype.name)
            finishes.append(functools.partial(finish, bits, images, *rest, layout, kind, np.zeros(1, np.int64)))
        # Mixing reads other images, so all effects must be done first.
        for kernels in filter(None, (effects, finishes)):
            workers.map(lambda own: [kernel() for kernel in own], [kernels] * min(workers.threads, batch))
