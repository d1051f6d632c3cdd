"""An image that would not fit `max_memory` takes its passes in the CPU kernels, which give the same bytes."""

from typing import Any

import numpy as np

from gpuloader.backends.cpu.runner import PassRunner
from gpuloader.core.byte_buffer import ByteBuffer
from gpuloader.core.workers import Inline, Workers
from gpuloader.errors import UnusableImageError
from gpuloader.plan.axes import lower_resample
from gpuloader.plan.effects import Kind
from gpuloader.plan.job import ImageJob, StoreRecords, stage_pixels
from gpuloader.plan.passes import PassList
from gpuloader.plan.windows import whole


def finish_on_host(
    job: ImageJob, places: list[int], passes: PassList, buffer: ByteBuffer, workers: Workers
) -> ImageJob:
    """Afterwards these places hold RGB pixels of the final size, which each pass up to the Store only copies."""
    ((size, _, _),) = job.stores
    runner = PassRunner(
        passes.with_store(normalization=None, erasures=0, mixed_classes=0, mode="RGB"), "NHWC", spares=0
    )
    as_bytes = job._replace(stores=[StoreRecords(size, [])])

    def finish(place: int) -> Any:
        try:
            return runner.run(as_bytes.part(place, place + 1), buffer.data, Inline())[0][0]
        except UnusableImageError as error:
            raise UnusableImageError(place, error.cause) from None

    finished, newly = workers.map(finish, places), int(job.headers["baseline"][places].sum())
    job.headers["orientation"][places], job.effects["kind"][:, places] = 1, Kind.NONE
    for number, own in passes.with_own_records.items():
        job.by_pass[number][places] = own.identity
    for place, pixels in zip(places, finished, strict=True):
        for axes, each in zip(job.axes, passes.sizing.values(), strict=True):
            lower_resample(axes[place : place + 1], [whole(np.array([size]))], each, job.headers[place:])
        stage_pixels(job, passes, place, pixels, buffer)
    return job._replace(host_decoded=job.host_decoded + newly)
