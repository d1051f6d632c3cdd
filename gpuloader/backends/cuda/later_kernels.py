"""Queues the kernels that follow the geometry for one view: a fixed number, whatever each image has drawn."""

from collections.abc import Callable

from gpuloader.backends.cuda import variants
from gpuloader.backends.cuda.launch import compile_kernel
from gpuloader.backends.cuda.slot import Slot
from gpuloader.backends.later import Later
from gpuloader.plan.effects import EFFECT, needs_table
from gpuloader.plan.outline import Outline

TABLE_BYTES = 3 * 256


class LaterKernels:
    def __init__(self, outline: Outline, layout: str, gpu: int) -> None:
        self._steps = [
            (
                compile_kernel(variants.levels(), gpu) if needs_table(kinds) else None,
                compile_kernel(variants.effect(kinds), gpu),
            )
            for kinds in outline.effects
        ]
        self._finish = compile_kernel(variants.finish(layout, outline.dtype.name), gpu)

    def stage(self, later: Later, size: tuple[int, int], slot: Slot) -> Callable[[int, Callable[[], int]], None]:
        """Returns a function of the address of the view's uint8 NCHW images, and of one that gives the output's."""
        offsets, end = [slot.staging.append(array) for array in later], slot.staging.used
        (height, width), batch = size, later.effects.shape[1]

        # Views share these buffers, so they get their size now, before any work is queued on them.
        sizes = {"later": end - offsets[0], "spare images": 3 * height * width * batch, "tables": TABLE_BYTES * batch}
        for name, needed in sizes.items():
            slot.hold(name, needed)

        def enqueue(images: int, output: Callable[[], int]) -> None:
            staged, spare, tables = (slot.hold(name, needed) for name, needed in sizes.items())
            slot.upload(staged, offsets[0], end - offsets[0])
            effects, values, erasures, normals, mix = (staged + offset - offsets[0] for offset in offsets)
            tiles = -(-height // variants.EFFECT_TILE) * -(-width // variants.EFFECT_TILE)
            for step, (levels, effect) in enumerate(self._steps):
                records = effects + step * batch * EFFECT.itemsize
                if levels:
                    levels.launch((batch,), records, images, height * width, tables)
                effect.launch((tiles, batch), records, tables, images, height, width, spare)
                images, spare = spare, images
            blocks = (-(-batch * height * width // variants.COPY_THREADS),)
            self._finish.launch(
                blocks, images, batch, height, width, values, erasures, len(later.erasures), normals, mix, output()
            )

        return enqueue
