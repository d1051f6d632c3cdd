"""An image that would not fit `max_memory` is decoded and resized by the CPU kernels, which give the same bytes."""

import numpy as np

from gpuloader.backends.base import DAMAGED_SCAN
from gpuloader.backends.cpu.render import render
from gpuloader.backends.cpu.settings import settings
from gpuloader.backends.cpu.workspace import measure, new_workspace
from gpuloader.backends.intake import Intake, stage_pixels
from gpuloader.batch.recipe import Recipe
from gpuloader.core.byte_buffer import ByteBuffer
from gpuloader.core.workers import Workers
from gpuloader.errors import UnusableImageError
from gpuloader.plan.axes import lower
from gpuloader.plan.outline import Outline
from gpuloader.plan.plan import Plan


def finish_on_host(intake: Intake, places: list[int], outline: Outline, buffer: ByteBuffer, workers: Workers) -> Intake:
    """Afterwards these places hold RGB pixels of the final size, which each pass only copies."""
    (size,) = intake.sizes
    as_bytes = settings(Recipe.starting(Outline(resizes=outline.resizes)), "NHWC")

    def finish(place: int) -> np.ndarray:
        own = slice(place, place + 1)
        records = intake.headers[own], intake.regions[own], np.ascontiguousarray(intake.passes[:, own])
        work, pixels = new_workspace().with_room(measure(*records, 1)), np.empty((*size, 3), np.uint8)
        cursor = np.zeros(1, np.int64)
        if render(work, buffer.data, intake.extents[own], *records, as_bytes, pixels.reshape(-1), cursor) == 0:
            raise UnusableImageError(place, DAMAGED_SCAN)
        return pixels

    finished, newly = workers.map(finish, places), int(intake.headers["baseline"][places].sum())
    intake.headers["baseline"][places], intake.headers["orientation"][places] = 0, 1
    intake.regions["rows"][places] = 0
    copy = Plan(np.array([size]))
    for _ in outline.resizes:
        copy.resize(copy.sizes)
    for place, pixels in zip(places, finished, strict=True):
        intake.passes[:, place] = lower(copy, outline, intake.headers[place : place + 1])[:, 0]
        stage_pixels(intake, place, pixels, buffer)
    return intake._replace(host_decoded=intake.host_decoded + newly)
