"""Mosaics: the passes of their tiles, and the one launch that pastes those together."""

import math
from typing import NamedTuple

from gpuloader.backends.cuda import variants
from gpuloader.backends.cuda.launch import compile_kernel
from gpuloader.backends.cuda.runner import PassRunner, StagedImages
from gpuloader.backends.cuda.slot import Slot
from gpuloader.plan.job import TileJob
from gpuloader.plan.passes import PassList
from gpuloader.plan.rgb import rgb_pitch


class StagedTiles(NamedTuple):
    job: TileJob
    images: StagedImages
    pastes_at: int


class MosaicRunner:
    def __init__(self, passes: PassList, gpu: int) -> None:
        self._runner, self._paste = PassRunner(passes, "NHWC", gpu, None), compile_kernel(variants.paste(), gpu)

    def stage(self, job: TileJob, slot: Slot) -> StagedTiles:
        return StagedTiles(job, self._runner.stage(job.images, slot), slot.staging.append(job.pastes))

    def enqueue(self, staged: StagedTiles, slot: Slot, resident: int | None) -> int:
        """Returns the address of the mosaics, which lie as RGB rows."""
        (images, pastes, (height, width), fill), size = staged.job, staged.job.images.stores[0].size
        pitch = rgb_pitch(width) // 3
        tiles = slot.hold("tiles", 3 * len(images.headers) * math.prod(size))
        mosaics, records = slot.hold("mosaics", 3 * len(pastes) * height * pitch), slot.hold("pastes", pastes.nbytes)
        self._runner.enqueue(staged.images, slot, resident, lambda *_: tiles)
        slot.upload(records, staged.pastes_at, pastes.nbytes)
        grid = -(-height * pitch // variants.COPY_THREADS), len(pastes)
        self._paste.launch(grid, tiles, *size, records, int.from_bytes(bytes(fill), "little"), height, pitch, mosaics)
        return mosaics
