"""`batch_by_aspect` where every rank can find every sample's size, so the buckets are exact."""

import numpy as np

from gpuloader.order.base import Lap, Positions
from gpuloader.order.buckets import Bucketed, Numbers

_MOST_STEPS, _LEAST_STEPS, _MOST_SAMPLES = 2048, 128, 1 << 23  # of a window. Saved states rest on them


class IndexedBuckets(Bucketed):
    def _steps(self, lap: Lap) -> int:
        return min(max(_MOST_SAMPLES // self._batch, _LEAST_STEPS), _MOST_STEPS)

    def _shapes(self, lap: Lap, window: int) -> Numbers:
        return lap.replays(self._dealt, 2)(lap, window)[0]

    def _group(self, lap: Lap, window: int, group: int) -> tuple[Positions, Positions]:
        return lap.replays(self._dealt, 2)(lap, window)[1:]

    def _dealt(self, lap: Lap, window: int) -> tuple[Numbers, Positions, Positions]:
        """Each bucket fills whole batches. What all have left is sorted by aspect, and shares the other steps."""
        batch, positions = self._batch, np.arange(*self._bounds(lap, window))
        ratios = self._ratios(rows := self._inner_rows(positions, lap))
        nearest = self._buckets.nearest(ratios)
        buckets = np.split(np.argsort(nearest, kind="stable"), np.cumsum(np.bincount(nearest))[:-1])
        left = np.concatenate([each[len(each) - len(each) % batch :] for each in buckets])
        left = left[np.argsort(ratios[left], kind="stable")]
        places = np.concatenate([*(each[: len(each) - len(each) % batch] for each in buckets), left])

        # A step's middle sample gives it its shape and its turn, so the steps keep close to the inner order.
        full, short = divmod(len(places), batch)
        steps, last = places[: full * batch].reshape(full, batch), places[full * batch :]
        steps = steps[np.argsort(steps[:, batch // 2])]
        middles = np.concatenate([steps[:, batch // 2], last[short // 2 :][:1]])
        return nearest[middles], positions, rows[np.concatenate([steps.ravel(), last])]
