"""`batch_by_aspect` where a rank knows only the sizes in its own shards.

The steps' shapes follow from what all ranks know: the shapes' shares among the stream's first samples. Positions that
lie a `period` apart form a group, which reads the same few shards on any number of ranks. Each group sorts its samples
of a window by aspect, and deals them to its own positions.
"""

import numpy as np
from numpy.typing import NDArray

from gpuloader.core.rng import derive, salt
from gpuloader.order.base import Lap, Positions, Variation
from gpuloader.order.buckets import Bucketed, Numbers
from gpuloader.order.shuffle import permute
from gpuloader.sources.aspects import Ratios

# Saved states rest on these. A group's window and the reference are about one shard, within these numbers of samples.
_GROUP, _REFERENCE = (256, 2048), (1000, 10_000)
_LEAST_STEPS, _REFERENCE_TRIES = 64, 8

_NEEDLESS_CROP, _LEAST_EVIDENCE = 0.08, 256  # for a warning: a share of the area, and the samples that show it


class StreamedBuckets(Bucketed):
    def needed(self, positions: Positions, lap: Lap) -> Positions:
        """The rows whose sizes decide these positions, which lie in one window. It opens no shard."""
        window, groups = int(self.window_of(positions[0], lap)), np.unique(positions % self.period(lap)).tolist()
        return np.concatenate([self._inner_rows(self._positions(lap, window, group), lap) for group in groups])

    def _steps(self, lap: Lap) -> int:
        samples = self.period(lap) * min(max(self.shard_size, _GROUP[0]), _GROUP[1])
        return max(samples // self._batch, _LEAST_STEPS)

    def _shapes(self, lap: Lap, window: int) -> Numbers:
        return lap.replays(self._laid_out, 2)(lap, window)[0]

    def _group(self, lap: Lap, window: int, group: int) -> tuple[Positions, Positions]:
        shapes, groups = lap.replays(self._laid_out, 2)(lap, window)
        if group not in groups:
            positions = self._positions(lap, window, group)
            ratios = self._ratios(rows := self._inner_rows(positions, lap))
            wanted = shapes[(positions - self._bounds(lap, window)[0]) // self._batch]
            given, dealt = np.empty_like(wanted), np.empty_like(rows)
            given[np.argsort(ratios, kind="stable")] = np.sort(wanted)
            dealt[np.argsort(wanted, kind="stable")] = rows[np.argsort(given, kind="stable")]  # in the inner order
            self._warn_if_poor(ratios, given)
            groups[group] = positions, dealt
        return groups[group]

    def _positions(self, lap: Lap, window: int, group: int) -> Positions:
        (start, end), period = self._bounds(lap, window), self.period(lap)
        return np.arange(start + (group - start) % period, end, period)

    def _laid_out(self, lap: Lap, window: int) -> tuple[Numbers, dict[int, tuple[Positions, Positions]]]:
        """Each step's shape, and a place for the groups that get dealt."""
        start, end = self._bounds(lap, window)
        steps, ends = -(-(end - start) // self._batch), np.cumsum(self._buckets.shares or self._measured_shares())
        drawn = () if self.variation == Variation.FIXED else (lap.seed, lap.key)
        turns = permute(np.arange(steps), steps, np.uint64(derive(salt("shapes", 0), window, *drawn)))
        return ends.searchsorted((turns + 0.5) / steps * ends[-1]).astype(np.int16), {}

    def _measured_shares(self) -> NDArray[np.int64]:
        """Among the first samples without any shuffle, which are the same for every seed, epoch and rank."""
        buckets, lap = self._buckets, Lap(shuffling=False)
        if "shares" not in buckets.measured:
            count, size = min(max(self.shard_size, _REFERENCE[0]), _REFERENCE[1]), self.inner.size(lap)
            counts = np.zeros(len(buckets.shapes), np.int64)
            for start in range(0, min(size, _REFERENCE_TRIES * count), count):
                ratios = buckets.aspects.of(self._inner_rows(np.arange(start, min(start + count, size)), lap))
                counts += np.bincount(buckets.nearest(ratios[~np.isnan(ratios)]), minlength=len(counts))
                if 2 * counts.sum() >= count:  # else a shard is bad
                    break
            buckets.measured["shares"] = counts if counts.any() else counts + 1
        return buckets.measured["shares"]  # type: ignore[no-any-return]

    def _warn_if_poor(self, ratios: Ratios, given: Numbers) -> None:
        if len(ratios) < _LEAST_EVIDENCE:
            return
        buckets = self._buckets
        quotients = (ratios / buckets.ratios[shapes] for shapes in (given, buckets.nearest(ratios)))
        cropped, least = (1 - np.minimum(each, 1 / each).mean() for each in quotients)
        if cropped - least > _NEEDLESS_CROP:
            basis = "shares=" if buckets.shares else "the stream's first samples"
            buckets.once.warn(
                "shares",
                f"batch_by_aspect crops {cropped:.0%} of some shards' images, and the nearest shapes would crop "
                f"{least:.0%}, since their aspects are not those of {basis}; pass each shape's share of the whole data "
                "set in shares=, and if the shards are sorted by aspect, shuffle the samples among them",
            )
