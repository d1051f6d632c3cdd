"""Follows a plan's crops, resizes and flips, to tell which part of each image is shown."""

import numpy as np
from numpy.typing import NDArray

from gpuloader.plan.windows import Windows


class Trace:
    """It counts from the upright image. If a crop or resize follows an effect or a warp, it counts from that result."""

    def __init__(self, windows: Windows) -> None:
        self._windows = [windows]  # each of what the one before shows. The plan goes on editing the last
        self._flipped_since: NDArray[np.bool_] | bool = False
        self.interrupted = False  # by an effect or a warp

    def follow(self, windows: Windows) -> None:
        if self.interrupted:
            self._windows, self._flipped_since, self.interrupted = [windows], False, False
        elif self._windows[-1] is not windows:
            self._windows.append(windows)

    def flip_after_interruption(self, chosen: NDArray[np.bool_]) -> None:
        self._flipped_since = self._flipped_since ^ chosen

    def shown(self) -> tuple[NDArray[np.int64], NDArray[np.bool_]]:
        """Top, left, height and width, and whether it is mirrored left to right."""
        sizes = self._windows[-1]["length"]
        edges = np.stack([np.zeros_like(sizes), sizes]).astype(float)
        for index, window in reversed(list(enumerate(self._windows))):
            edges = window["start"] + (window["step"] < 0) + window["step"] * edges
            if index:
                edges = edges * self._windows[index - 1]["length"] / window["extent"]
        low, high = np.rint(np.sort(edges, axis=0)).astype(np.int64)
        return np.hstack([low, high - low]), (edges[0, :, 1] > edges[1, :, 1]) ^ self._flipped_since
