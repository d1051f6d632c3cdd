"""An Effect pass: one launch, or two if it may need a table of levels, whatever each image has drawn."""

from gpuloader.backends.cuda import variants
from gpuloader.backends.cuda.launch import compile_kernel
from gpuloader.backends.cuda.staging import Part, PartMemory
from gpuloader.plan.effects import EFFECT, needs_table
from gpuloader.plan.passes import PassList

TABLE_BYTES = 3 * 256  # for each image


class EffectLauncher:
    def __init__(self, passes: PassList, number: int, gpu: int) -> None:
        kinds = passes.effects[number].kinds
        self._row, self._size_row = passes.rows[number], passes.size_row(number)
        self._levels = compile_kernel(variants.levels(), gpu) if needs_table(kinds) else None
        self._effect = compile_kernel(variants.effect(kinds), gpu)

    def enqueue(self, part: Part, memory: PartMemory, source: int, target: int) -> None:
        # The images keep the sizes, the offsets and the tiles that the Resample or Warp before gave them.
        frames = part.frames[self._size_row]
        records = memory.staged + part.effects_at + self._row * part.images * EFFECT.itemsize, memory.staged + frames.at
        if self._levels:
            self._levels.launch((part.images,), *records, source, memory.tables)
        self._effect.launch((frames.most_tiles, part.images), *records, memory.tables, source, target)
