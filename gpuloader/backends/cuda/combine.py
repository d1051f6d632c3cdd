"""A Combine pass: its one launch."""

from gpuloader.backends.cuda import variants
from gpuloader.backends.cuda.launch import compile_kernel
from gpuloader.backends.cuda.staging import Part, PartMemory
from gpuloader.plan.combines import MAX_CHAINS
from gpuloader.plan.passes import Combine, PassList


class CombineLauncher:
    def __init__(self, passes: PassList, number: int, own: Combine, gpu: int) -> None:
        self._number, self._size_row = number, passes.size_row(number)
        self._combine = compile_kernel(variants.combine(len(own.chains), own.in_turn), gpu)

    def enqueue(self, part: Part, memory: PartMemory, *addresses: int) -> None:
        """They are those of the images, of each chain's results, and of the target."""
        frames, (source, *chains, target) = part.frames[self._size_row], addresses
        records = memory.staged + part.records_at[self._number], memory.staged + frames.at
        unused = [source] * (MAX_CHAINS - len(chains))
        self._combine.launch((frames.most_tiles, part.images), *records, source, *chains, *unused, target)
