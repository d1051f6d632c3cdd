"""Which working buffer each pass writes. A buffer is used again once its last reader is queued."""

import itertools

import numpy as np

from gpuloader.plan.passes import PassList, inputs


class Buffers:
    """The passes that a Store reads are left out, since their results outlast the parts of a batch."""

    def __init__(self, passes: PassList) -> None:
        stored = {store.reads for store in passes.stores}
        last_readers = {read: number for number, each in enumerate(passes.passes) for read in inputs(each)}
        self.numbers: dict[int, int] = {}  # by pass
        for number in sorted(set(range(1, len(passes.passes))) - stored):
            taken = {buffer for writer, buffer in self.numbers.items() if last_readers[writer] >= number}
            self.numbers[number] = next(buffer for buffer in itertools.count() if buffer not in taken)
        # For each buffer and each Resample or Warp, whether it gets images of that one's sizes.
        self.uses = np.zeros((len(set(self.numbers.values())), len(passes.sizing)), np.bool_)
        for number, buffer in self.numbers.items():
            self.uses[buffer, passes.size_row(number)] = True
        self.rows: list[list[int]] = [np.flatnonzero(own).tolist() for own in self.uses]
