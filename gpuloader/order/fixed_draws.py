from gpuloader.core.columns import objects
from gpuloader.core.elements import Call
from gpuloader.core.rng import Draw
from gpuloader.order.base import Lap, Order, Picks, Positions, Stage, Variation
from gpuloader.sources.base import Source


class FixedDraws(Stage):
    """Elements with calls applied. Their random draws are fixed here, so a later filter judges what is delivered."""

    def __init__(self, inner: Order, source: Source, calls: tuple[Call, ...]) -> None:
        super().__init__(inner, Variation.REDRAWN if any(call.random for call in calls) else Variation.FIXED)
        self._source, self._calls, self.itemized = source, calls, True

    def picks(self, positions: Positions, lap: Lap) -> Picks:
        pairs = zip(self.inner.picks(positions, lap), positions.tolist(), strict=True)
        return objects(self._source.item(pick).then(self._calls, Draw(lap.seed, lap.key, at)) for pick, at in pairs)

    def describe(self, lap: Lap) -> str:
        return self.inner.describe(lap)
