"""A Store pass that no Resample has taken over: its records and its one launch, for a whole batch."""

from collections.abc import Callable

from gpuloader.backends.cuda import variants
from gpuloader.backends.cuda.launch import compile_kernel
from gpuloader.backends.cuda.slot import Slot
from gpuloader.plan.job import StoreRecords
from gpuloader.plan.passes import Store


class StoreLauncher:
    def __init__(self, store: Store, layout: str, gpu: int) -> None:
        self._store = store
        self._finish = compile_kernel(variants.finish(layout, store.dtype.name, store.channels), gpu)

    def stage(self, records: StoreRecords, batch: int, slot: Slot) -> Callable[[int, int], None]:
        """Returns a function of the addresses of the uint8 NCHW images and of the output, which queues the work."""
        offsets = [slot.staging.append(array) for array in (self._store.levels, *records.arrays(batch))]
        (height, width), size = records.size, slot.staging.used - offsets[0]
        slot.hold("store", size)  # views share this buffer, so it gets its size before any work is queued on it

        def enqueue(images: int, output: int) -> None:
            slot.upload(staged := slot.hold("store", size), offsets[0], size)
            levels, erasures, normals, mix = (staged + offset - offsets[0] for offset in offsets)
            grid, count = (-(-batch * height * width // variants.COPY_THREADS),), len(records.erasures)
            self._finish.launch(grid, images, batch, height, width, levels, erasures, count, normals, mix, output)

        return enqueue
