"""What is to be done to each image of a batch. Ops edit the plan; back ends carry it out.

Arrays have the shape (batch, 2): one entry for the vertical axis and one for the horizontal. Sizes are shared,
and never changed in place.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuloader.core.jit import jit
from gpuloader.errors import UnusableImageError
from gpuloader.plan.effects import MIX, Effects, Kind, effects

Pairs = NDArray[np.int64]

# Along one axis of something `extent` long, pixel i of the view is pixel start + step * i when
# low <= i < high, and black otherwise. Any chain of crops, padding and flips is one view.
VIEW = np.dtype([(name, np.int64) for name in ("extent", "start", "step", "length", "low", "high")])


class Plan:
    """A view of the upright image, and then one view of the result of each resize. After those come effects."""

    def __init__(self, sizes: Pairs) -> None:
        self.views = [whole(sizes)]
        self.sizes = sizes  # height and width after the edits so far
        self.effects: list[Effects] = []  # for each step, a record for each image
        self.normalized = False
        self.erasures: list[NDArray[Any]] = []  # likewise
        self.relabel: Callable[[NDArray[Any]], NDArray[Any]] | None = None
        self._flipped_late: NDArray[np.bool_] | bool = False

    @property
    def size(self) -> tuple[int, int]:
        """The first image's, which all must have once the geometry is done."""
        height, width = self.sizes[0].tolist()
        return height, width

    @functools.cached_property
    def mix(self) -> NDArray[Any]:
        return np.zeros(1, MIX)

    def for_all(self, pair: tuple[int, int]) -> Pairs:
        return _repeated(pair, len(self.sizes))

    def crop(self, corners: Pairs, sizes: Pairs) -> None:
        """What lies outside the image becomes black."""
        _crop(self.views[-1], corners, sizes)
        self.sizes = sizes

    def flip(self, chosen: NDArray[np.bool_]) -> None:
        if self.effects:
            self.effects.append(effects(np.where(chosen, Kind.AFFINE, Kind.NONE), -1, 0, self.size[1], 0, 1, 0))
            self._flipped_late = self._flipped_late ^ chosen
        else:
            _flip(self.views[-1], chosen)

    def resize(self, sizes: Pairs) -> None:
        self.views.append(whole(sizes))
        self.sizes = sizes

    def refuse(self, place: int, reason: str) -> UnusableImageError:
        height, width = self.sizes[place]
        return UnusableImageError(place, f"the image is {height} high and {width} wide, {reason}")

    def trace(self) -> tuple[NDArray[np.int64], NDArray[np.bool_]]:
        """The part of the upright image that is shown (top, left, height, width), and if it is mirrored."""
        edges = np.stack([np.zeros_like(self.sizes), self.sizes]).astype(float)
        for index, view in reversed(list(enumerate(self.views))):
            edges = view["start"] + (view["step"] < 0) + view["step"] * edges
            if index:
                edges = edges * self.views[index - 1]["length"] / view["extent"]
        low, high = np.rint(np.sort(edges, axis=0)).astype(np.int64)
        return np.hstack([low, high - low]), (edges[0, :, 1] > edges[1, :, 1]) ^ self._flipped_late


@jit
def whole(sizes: Pairs) -> NDArray[Any]:
    views = np.empty(sizes.shape, VIEW)
    for place in range(len(sizes)):
        for axis in range(2):
            view = views[place, axis]
            view.extent = view.length = view.high = sizes[place, axis]
            view.start = view.low = 0
            view.step = 1
    return views


@functools.lru_cache(64)
def _repeated(pair: tuple[int, int], count: int) -> Pairs:
    return np.full((count, 2), pair, np.int64)


@jit
def _crop(views: NDArray[Any], corners: Pairs, sizes: Pairs) -> None:
    for place in range(len(views)):
        for axis in range(2):
            view, corner = views[place, axis], corners[place, axis]
            view.start += view.step * corner
            view.length = sizes[place, axis]
            view.low = min(max(view.low - corner, 0), view.length)
            view.high = min(max(view.high - corner, 0), view.length)


@jit
def _flip(views: NDArray[Any], chosen: NDArray[np.bool_]) -> None:
    for place in range(len(views)):
        if chosen[place]:
            view = views[place, 1]
            view.start += view.step * (view.length - 1)
            view.step = -view.step
            view.low, view.high = view.length - view.high, view.length - view.low
