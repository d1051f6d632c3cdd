"""A Warp pass: its one launch."""

from gpuloader.backends.cuda import variants
from gpuloader.backends.cuda.launch import compile_kernel
from gpuloader.backends.cuda.staging import Part, PartMemory
from gpuloader.plan.passes import PassList, Warp


class WarpLauncher:
    def __init__(self, passes: PassList, number: int, own: Warp, gpu: int) -> None:
        self._number, self._rows = number, (passes.size_row(own.reads), passes.rows[number])
        self._warp = compile_kernel(variants.warp(own.kind), gpu)

    def enqueue(self, part: Part, memory: PartMemory, source: int, target: int) -> None:
        before, after = (part.frames[row] for row in self._rows)
        records = (memory.staged + at for at in (part.records_at[self._number], before.at, after.at))
        self._warp.launch((after.most_tiles, part.images), *records, source, target)
