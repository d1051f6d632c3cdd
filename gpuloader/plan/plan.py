"""What was drawn for one view of a batch. Ops edit the plan; back ends carry it out.

Arrays of sizes are shared, and never changed in place.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuloader.errors import UnusableImageError
from gpuloader.plan.effects import NO_MIX, Effects, Kind, effects
from gpuloader.plan.windows import Pairs, Windows, crop, flip, whole


class Plan:
    """`records` has an entry for each pass that leads to the view, so each method follows its namesake in PassList.

    A Resample's entry is a list: the windows of its source, and if it resizes, those of the result.
    """

    def __init__(self, sizes: Pairs) -> None:
        self.records: list[list[Windows] | Effects] = []
        self.sizes = sizes  # height and width after the edits so far
        self.normalized = False
        self.erasures: list[NDArray[Any]] = []  # for each op, a record for each image
        self.mix = NO_MIX
        self.relabel: Callable[[NDArray[Any]], NDArray[Any]] | None = None
        self._flipped_late: NDArray[np.bool_] | bool = False
        self._start_resample()

    @property
    def size(self) -> tuple[int, int]:
        """The first image's, which all must have in the end."""
        height, width = self.sizes[0].tolist()
        return height, width

    def for_all(self, pair: tuple[int, int]) -> Pairs:
        return _repeated(pair, len(self.sizes))

    def crop(self, corners: Pairs, sizes: Pairs) -> None:
        """What lies outside the image becomes black."""
        crop(self._open_resample()[-1], corners, sizes)
        self.sizes = sizes

    def resize(self, sizes: Pairs) -> None:
        if len(record := self._open_resample()) == 2:
            self.records.append(record := [whole(self.sizes)])
        record.append(whole(sizes))
        self.windows.append(record[-1])
        self.sizes = sizes

    def flip(self, chosen: NDArray[np.bool_]) -> None:
        if isinstance(record := self.records[-1], list):
            flip(record[-1], chosen)
        else:
            self.effect(effects(np.where(chosen, Kind.AFFINE, Kind.NONE), -1, 0, self.sizes[:, 1], 0, 1, 0))
            self._flipped_late = self._flipped_late ^ chosen

    def effect(self, records: Effects) -> None:
        self.records.append(records)

    def refuse(self, place: int, reason: str, replaceable: bool = True) -> UnusableImageError:
        height, width = self.sizes[place]
        return UnusableImageError(place, f"the image is {height} high and {width} wide, {reason}", replaceable)

    def trace(self) -> tuple[NDArray[np.int64], NDArray[np.bool_]]:
        """The part of the image that is shown (top, left, height, width), and if it is mirrored.

        It is the upright image, or if geometry follows an effect, what the last such effect gave.
        """
        edges = np.stack([np.zeros_like(self.sizes), self.sizes]).astype(float)
        for index, window in reversed(list(enumerate(self.windows))):
            edges = window["start"] + (window["step"] < 0) + window["step"] * edges
            if index:
                edges = edges * self.windows[index - 1]["length"] / window["extent"]
        low, high = np.rint(np.sort(edges, axis=0)).astype(np.int64)
        return np.hstack([low, high - low]), (edges[0, :, 1] > edges[1, :, 1]) ^ self._flipped_late

    def _open_resample(self) -> list[Windows]:
        return record if isinstance(record := self.records[-1], list) else self._start_resample()

    def _start_resample(self) -> list[Windows]:
        self.records.append(record := [whole(self.sizes)])
        self.windows = [*record]  # for the trace: of that image, and of the result of each resize since
        self._flipped_late = False
        return record


@functools.lru_cache(64)
def _repeated(pair: tuple[int, int], count: int) -> Pairs:
    return np.full((count, 2), pair, np.int64)
