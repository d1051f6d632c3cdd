"""COCO's compressed run lengths.

A number takes five bits of each character from "0" on, the lowest first. The sixth bit says that more follow, and the
last five end with a sign. From the fourth run on, the number is the difference from the run two before.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from gpuloader.core.jit import i64, jit
from gpuloader.core.ragged import Indexes, Ragged, starts_of

_ZERO, _MORE, _SIGN, _BITS = 48, 32, 16, 31
_LONGEST = 7  # characters of a number


def decode(texts: Sequence[bytes]) -> tuple[Ragged, Indexes]:
    """The runs of each, and their sum, which is negative for a text that holds no runs."""
    data = np.frombuffer(b"".join(texts), np.uint8)
    runs, starts, sums = np.empty(len(data), np.uint32), np.zeros(len(texts) + 1, np.int64), np.empty(len(texts), int)
    _decode(data, starts_of(list(map(len, texts))), runs, starts, sums)
    return Ragged(runs[: starts[-1]], starts), sums


def encode(runs: NDArray[np.uint32]) -> bytes:
    data = np.empty(_LONGEST * len(runs), np.uint8)
    return data[: _encode(runs, data)].tobytes()


@jit
def _decode(data: NDArray[np.uint8], places: Indexes, runs: NDArray[np.uint32], starts: Indexes, sums: Indexes) -> None:
    count = 0
    for text in range(len(sums)):
        total, number, shift, good = 0, 0, 0, True
        for place in range(places[text], places[text + 1]):
            code = i64(data[place]) - _ZERO
            if not 0 <= code < 2 * _MORE or shift == 5 * _LONGEST:
                good = False
                break
            number |= (code & _BITS) << shift
            shift += 5
            if not code & _MORE:
                if code & _SIGN:
                    number -= 1 << shift
                if count - starts[text] > 2:
                    number += i64(runs[count - 2])
                good &= 0 <= number < 1 << 32
                runs[count] = number
                count, total, number, shift = count + 1, total + number, 0, 0
        starts[text + 1], sums[text] = count, total if good and not shift else -1


@jit
def _encode(runs: NDArray[np.uint32], data: NDArray[np.uint8]) -> int:
    place = 0
    for index in range(len(runs)):
        number, more = i64(runs[index]) - (i64(runs[index - 2]) if index > 2 else 0), True
        while more:
            code, number = number & _BITS, number >> 5
            more = number != (-1 if code & _SIGN else 0)
            data[place] = _ZERO + code + _MORE * more
            place += 1
    return place
