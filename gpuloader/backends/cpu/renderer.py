"""Runs a recipe on a batch of images, which the worker threads share among them."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuloader.backends.arrival import arrive
from gpuloader.backends.base import DAMAGED_SCAN
from gpuloader.backends.byte_buffer import ByteBuffer
from gpuloader.backends.cpu.batch_memory import BatchMemory
from gpuloader.backends.cpu.render import render
from gpuloader.backends.cpu.settings import settings
from gpuloader.backends.cpu.workspace import measure, new_workspace
from gpuloader.backends.intake import Intake, take_in
from gpuloader.backends.spares import Spares
from gpuloader.errors import UnusableImageError
from gpuloader.outline import image_shape
from gpuloader.recipe import Recipe
from gpuloader.rng import Draws
from gpuloader.sources.reader import Reader
from gpuloader.stopwatch import Stopwatch
from gpuloader.workers import Workers


class Renderer:
    def __init__(self, recipe: Recipe, layout: str, spares: int) -> None:
        self._recipe, self._layout, self._reader = recipe, layout, Reader()
        self._settings = settings(recipe.outline, layout)
        self._buffers, self._workspaces = Spares(ByteBuffer), Spares(new_workspace)
        self._memory = BatchMemory(spares)

    def render(self, images: Any, draws: Draws, workers: Workers, watch: Stopwatch) -> tuple[NDArray[Any], Intake]:
        buffer, batch, outline = self._buffers.take(), len(draws.positions), self._recipe.outline
        buffer.used = 0
        intake = take_in(arrive(images, outline, self._reader, buffer, workers, watch), self._recipe, draws, buffer)
        watch.begin("decode")
        records = intake.extents, intake.headers, intake.regions, intake.passes
        lengths = measure(*records[1:], min(self._settings.group, batch))
        shape = image_shape(self._layout, batch, *intake.size)
        output, cursor = self._memory.take(math.prod(shape) * outline.dtype.itemsize), np.zeros(1, np.int64)

        def share(_task: int) -> int:
            work = self._workspaces.take().with_room(lengths)
            damaged = render(work, buffer.data, *records, self._settings, output, cursor)
            self._workspaces.put(work)
            return damaged

        damaged = min(workers.map(share, range(min(workers.threads, -(-batch // self._settings.group)))))
        self._buffers.put(buffer)
        if damaged < batch:
            raise UnusableImageError(damaged, DAMAGED_SCAN)
        return output.view(outline.dtype).reshape(shape), intake

    def release(self) -> None:
        self._buffers.clear()
        self._workspaces.clear()
        self._memory.release()
