"""Decodes on the host once the crops are known, and keeps of each image only what the passes need."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuloader.backends.cpu.progressive import coefficient_bytes, decode_progressive
from gpuloader.backends.cpu.runner import PassRunner
from gpuloader.codecs.conversion import Conversion, Doubt
from gpuloader.codecs.deferred import LARGE_BYTES, Deferred, decode_box
from gpuloader.core.byte_buffer import ALIGNMENT, ByteBuffer, aligned_bytes
from gpuloader.core.stopwatch import Stopwatch
from gpuloader.core.workers import Inline, Workers
from gpuloader.plan.axes import lower_resample
from gpuloader.plan.job import ImageJob, StoreRecords, take_box
from gpuloader.plan.passes import Decode, PassList, Resample
from gpuloader.plan.regions import region_box
from gpuloader.plan.rgb import rgb_pitch, rgb_view
from gpuloader.plan.windows import crop, whole

Bytes = NDArray[np.uint8]


@dataclass(frozen=True)
class LateDecoder:
    """Afterwards a progressive JPEG's extent has its region's coefficients, and any other file's has RGB pixels."""

    files: dict[int, Deferred]  # by place
    conversion: Conversion
    buffer: ByteBuffer
    workers: Workers
    watch: Stopwatch
    warn: Callable[[int, Doubt], None]

    def __call__(self, job: ImageJob, passes: PassList) -> None:
        self.watch.begin("host_decode")
        first, coefficients = _FirstPasses(job, passes), coefficient_bytes(job.regions).tolist()
        tasks, places, total = [], sorted(self.files), 0
        for place in places:
            region = job.regions[place]
            box = region_box(job.headers[place], region) if region["rows"] else take_box(job, passes, place)
            needed = max((box[1] - box[0]) * rgb_pitch(box[3] - box[2]), coefficients[place])
            kept = min(needed, first.result_bytes(place)) if needed > LARGE_BYTES else needed
            tasks.append((place, box, needed, total, kept))
            total += -(-kept // ALIGNMENT) * ALIGNMENT
        base = self.buffer.extend(total)  # at once, since pinned memory is slow to grow

        def decode(task: tuple[int, Any, int, int, int]) -> list[Doubt]:
            place, box, needed, start, kept = task
            room = self.buffer.data[base + start : base + start + kept]
            decoded = room if kept == needed else aligned_bytes(needed)
            doubts = self._decode(job, place, box, decoded)
            if kept < needed:
                first.run(place, decoded, room)
            job.extents[place] = base + start, kept, 0
            return doubts

        for place, doubts in zip(places, self.workers.map(decode, tasks), strict=True):
            for doubt in doubts:
                self.warn(place, doubt)
        self.watch.begin("plan")

    def _decode(self, job: ImageJob, place: int, box: tuple[int, int, int, int], result: Bytes) -> list[Doubt]:
        (extents, headers, regions, _), data = job.records, self.buffer.data
        if regions["rows"][place] and decode_progressive(data, extents, headers, regions, place, result):
            return []
        start, length, _ = extents[place].item()
        file, draft = data[start : start + length], int(headers["draft"][place])
        pixels, doubts = decode_box(file, place, self.files[place], self.conversion, box, draft)
        rgb_view(result, *pixels.shape[:2])[...] = pixels
        job.holds_pixels(place, pixels.shape[1])
        return doubts


class _FirstPasses:
    """Runs the resamples that read the decoded image in the CPU kernels, which give every back end's bytes.

    Their results are stacked as one image, of which each resample then only copies its own part.
    """

    def __init__(self, job: ImageJob, passes: PassList) -> None:
        self._job, self._rows = job, passes.first_rows
        self._resamples = [each for each in passes.resamples.values() if each.reads == 0]
        self._runners: dict[Resample, PassRunner] = {}

    def result_bytes(self, place: int) -> int:
        sizes = self._sizes(place)
        return int(sizes[:, 0].sum()) * rgb_pitch(int(sizes[:, 1].max()))

    def run(self, place: int, decoded: Bytes, result: Bytes) -> None:
        job, sizes, top = self._job, self._sizes(place), 0
        stack = rgb_view(result, int(sizes[:, 0].sum()), int(sizes[:, 1].max()))
        job.extents[place] = 0, len(decoded), 0
        alone = job.part(place, place + 1)
        for row, resample, (height, width) in zip(self._rows, self._resamples, sizes.tolist(), strict=True):
            if resample not in self._runners:
                self._runners[resample] = PassRunner(PassList((Decode(), resample)), "NHWC", spares=0)
            own = alone._replace(axes=alone.axes[row : row + 1], stores=[StoreRecords((height, width), [])])
            stack[top : top + height, :width] = self._runners[resample].run(own, decoded, Inline())[0][0]
            crop(window := whole(np.array([stack.shape[:2]])), np.array([(top, 0)]), np.array([(height, width)]))
            lower_resample(job.axes[row, place : place + 1], [window], replace(resample, reads=1), job.headers)
            top += height
        job.holds_pixels(place, stack.shape[1])
        job.headers["orientation"][place] = 1

    def _sizes(self, place: int) -> Any:
        return self._job.axes["output_length"][self._rows, place].astype(np.int64)
