"""A Resample pass: its two launches."""

from gpuloader.backends.cuda import variants
from gpuloader.backends.cuda.launch import compile_kernel
from gpuloader.backends.cuda.staging import Part, PartMemory, output_format
from gpuloader.backends.cuda.tuning import Tuning
from gpuloader.plan.passes import PassList


class ResampleLauncher:
    def __init__(self, passes: PassList, number: int, layout: str, tuning: Tuning, gpu: int) -> None:
        own, written = passes.resamples[number], output_format(passes, number, layout)
        self._row, self._threads = passes.rows[number], tuning.taps_threads
        self._group = variants.tile_shape(*written)[0]
        self._taps = compile_kernel(variants.resize_taps(tuning, own.filter or "nearest", own.filled), gpu)
        self._resample = compile_kernel(variants.resample(tuning, *written, own.reads in passes.planar, own.fill), gpu)

    def enqueue(self, part: Part, memory: PartMemory, source: int, target: int) -> None:
        frames = part.frames[self._row]
        records, table = memory.staged + frames.at, memory.staged + part.table_at
        self._taps.launch((-(-frames.longest_axis // self._threads), part.images, 2), records, memory.taps)
        grid = frames.most_tiles, -(-part.images // self._group)
        self._resample.launch(grid, records, part.images, part.batch, memory.planes, source, memory.taps, table, target)
