"""What was drawn for one view of a batch. Ops edit the plan; back ends carry it out.

Arrays of sizes are shared, and never changed in place.
"""

import functools
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from gpuloader.errors import UnusableImageError
from gpuloader.plan.combines import NO_COMBINE
from gpuloader.plan.effects import EFFECT, ERASURE, NO_MIX, Effects, Kind, effects
from gpuloader.plan.trace import Trace
from gpuloader.plan.warps import BLACK, NO_WARP, Colour, Padding, Warps, moves, needed_for_padding
from gpuloader.plan.windows import Pairs, Windows, crop, flip, whole

Flags = NDArray[np.bool_]
VERTICAL, HORIZONTAL = range(2)

_NO_EFFECT, _NO_ERASURE = np.zeros((), EFFECT), np.zeros((), ERASURE)


class Entry(NamedTuple):
    """Of a Warp or a Combine."""

    records: NDArray[Any]
    sizes: Pairs


class Plan:
    """`records` has an entry for each pass that leads to the view, so each method follows its namesake in PassList.

    A Resample's entry is a list: the windows of its source, and if it resizes, those of the result.
    """

    def __init__(self, sizes: Pairs) -> None:
        windows = whole(sizes)
        self.records: list[list[Windows] | Effects | Entry] = [[windows]]
        self.sizes = sizes  # height and width after the edits so far
        self.unpadded: Pairs | None = None  # the sizes before `pad_to`
        self.shape: tuple[int, int] | None = None  # that `batch_by_aspect` has chosen for the batch
        self.active: Flags | None = None  # if not all: the images that edits apply to
        self.normalized = False
        self.erasures: list[NDArray[Any]] = []  # for each box, a record for each image
        self.mix = NO_MIX
        self.relabel: Callable[[NDArray[Any]], NDArray[Any]] | None = None
        self.drawn: list[NDArray[Any]] = []  # from each op that has `traced` values: (batch, values)
        self._trace = Trace(windows)
        self._padded: list[Windows] | None = None  # the entry of the last Resample that may pad
        self._filled: list[Windows] | None = None  # and of the last that has a fill

    @property
    def size(self) -> tuple[int, int]:
        """The first image's, which all must have in the end."""
        height, width = self.sizes[0].tolist()
        return height, width

    def for_all(self, pair: tuple[int, int]) -> Pairs:
        return _repeated(pair, len(self.sizes))

    def crop(self, corners: Pairs, sizes: Pairs, padding: Padding | None = BLACK) -> None:
        corners, sizes = self._if_active(corners, 0), self._if_active(sizes, self.sizes)
        if padding is None or padding == BLACK:
            self._crop((self._padded_resample() if padding else self._open_resample())[-1], corners, sizes)
            return
        if isinstance(self.records[-1], list):  # so that only what the Warp reads is decoded
            first, end = needed_for_padding(corners, sizes, self.sizes)
            self._crop(self.records[-1][-1], first, end - first)
            corners = corners - first
        self.records.append(Entry(moves(corners, padding.fill), sizes))
        self._crop(whole(self.sizes), corners, sizes)  # these windows are only for the trace

    def surround(self, corners: Pairs, sizes: Pairs, fill: Colour) -> None:
        if fill == BLACK.fill:
            record = self._padded_resample()
        else:
            if len(record := self._open_resample()) == 2 or record is self._padded:
                self.records.append(record := [whole(self.sizes)])
            self._padded = self._filled = record
        self._crop(record[-1], self._if_active(corners, 0), self._if_active(sizes, self.sizes))

    def pad_to(self, multiple: int) -> None:
        """Give all images the size of the largest, rounded up. After `normalize`, two erasures make the rest 0."""
        (heights, widths), self.unpadded = self.sizes.T, self.sizes
        canvas = np.tile(-(-self.sizes.max(axis=0) // multiple) * multiple, (len(heights), 1))
        self._crop(self._padded_resample()[-1], np.zeros_like(canvas), canvas)
        if self.normalized:
            below, right = np.zeros((2, len(canvas)), ERASURE)
            below["top"], (below["bottom"], below["right"]) = heights, canvas.T
            right["left"], right["bottom"], right["right"] = widths, heights, canvas[:, 1]
            self.erasures += [below, right]

    def resize(self, sizes: Pairs, filters: ArrayLike) -> None:
        """`filters` is one number, or one for each image."""
        self._trace.follow((record := self._open_resample())[-1])
        if len(record) == 2:
            self.records.append(record := [whole(self.sizes)])
        self.sizes = self._if_active(sizes, self.sizes)
        record.append(windows := whole(self.sizes))
        windows["filter"].T[:] = filters
        self._trace.follow(windows)

    def flip(self, chosen: Flags, axis: int = HORIZONTAL) -> None:
        chosen = self._if_active(chosen, False)
        if isinstance(self.records[-1], np.ndarray):
            heights, widths = self.sizes.T
            mirror = (-1, 0, widths, 0, 1, 0) if axis == HORIZONTAL else (1, 0, 0, 0, -1, heights)
            self.records.append(effects(np.where(chosen, Kind.AFFINE, Kind.NONE), *mirror))
        else:
            flip(windows := self._open_resample()[-1], chosen, axis)
            if not self._trace.interrupted:
                self._trace.follow(windows)
        if self._trace.interrupted and axis == HORIZONTAL:
            self._trace.flip_after_interruption(chosen)

    def warp(self, records: Warps, sizes: Pairs, perspective: bool = False, expands: bool = False) -> None:
        """The flags are those of a `Warping`, for the fields that follow the image."""
        self.sizes = self._if_active(sizes, self.sizes)
        self.records.append(Entry(self._if_active(records, NO_WARP), self.sizes))
        self._trace.interrupted = True

    def effect(self, records: Effects) -> None:
        self.records.append(self._if_active(records, _NO_EFFECT))
        self._trace.interrupted = True

    def combine(self, steps: Iterable[Effects], records: NDArray[Any]) -> None:
        """`steps` has those of all chains, one chain after the other."""
        for step in steps:
            self.effect(step)
        self.records.append(Entry(self._if_active(records, NO_COMBINE), self.sizes))

    def erase(self, records: NDArray[Any]) -> None:
        self.erasures.append(self._if_active(records, _NO_ERASURE))

    def require_at_least(self, least: tuple[int, int], reason: Callable[[], str]) -> None:
        if len(small := np.argwhere(self._if_active(self.sizes < least, False))):
            raise self.refuse(int(small[0, 0]), reason())

    def refuse(self, place: int, reason: str, replaceable: bool = True) -> UnusableImageError:
        height, width = self.sizes[place]
        return UnusableImageError(place, f"the image is {height} high and {width} wide, {reason}", replaceable)

    def trace(self) -> tuple[NDArray[np.int64], Flags]:
        return self._trace.shown()

    def _crop(self, windows: Windows, corners: Pairs, sizes: Pairs) -> None:
        self._trace.follow(windows)
        crop(windows, corners, sizes)
        self.sizes = sizes

    def _if_active(self, values: NDArray[Any], others: ArrayLike) -> NDArray[Any]:
        if self.active is None:
            return values
        return np.where(self.active[:, None] if values.ndim == 2 else self.active, values, others)

    def _padded_resample(self) -> list[Windows]:
        if not isinstance(record := self.records[-1], list) or record is self._filled:
            self.records.append(record := [whole(self.sizes)])
        self._padded = record
        return record

    def _open_resample(self) -> list[Windows]:
        if not isinstance(record := self.records[-1], list):
            self.records.append(record := [whole(self.sizes)])
        return record


@functools.lru_cache(64)
def _repeated(pair: tuple[int, int], count: int) -> Pairs:
    return np.full((count, 2), pair, np.int64)
