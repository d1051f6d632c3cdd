"""Carries the scans' entry points from the host's memory to `huffman_link`, and back if they are new."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuloader.backends.cuda.records import UNFIT
from gpuloader.backends.entry_points import Words, has_room, key_of, recall, remember
from gpuloader.core.jit import jit_nogil

_UNFIT = np.int64(UNFIT).view(np.uint64)


@jit_nogil
def recall_all(memory: Words, scans: NDArray[Any], words: Words, kind: int) -> bool:
    """Returns whether any that are not remembered yet could be."""
    learns = False
    for index in range(len(scans)):
        scan = scans[index]
        key, own = key_of(scan.header, kind), words[scan.first_word : scan.first_word + scan.words]
        if len(own):
            scan.remembered = recall(memory, key, own) == len(own)
            learns |= not scan.remembered and has_room(memory, key, len(own))
    return learns


@jit_nogil
def remember_all(memory: Words, scans: NDArray[Any], words: Words, kind: int) -> None:
    for index in range(len(scans)):
        scan = scans[index]
        own, fit = words[scan.first_word : scan.first_word + scan.words], scan.words > 0 and not scan.remembered
        for word in own if fit else own[:0]:
            fit &= word != _UNFIT
        if fit:
            remember(memory, key_of(scan.header, kind), own)
