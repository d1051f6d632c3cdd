"""Where a script's loader stands among its epochs, and its saved state."""

import contextlib
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from gpuloader.core import checks
from gpuloader.plugins.torch._layers import Layers
from gpuloader.plugins.torch._sampling import Sampling

_VERSION = 1


class Point(NamedTuple):
    epoch: int = 0
    sampler_epoch: int | None = None  # it lags behind if the script does not call set_epoch
    step: int = 0  # the batches delivered
    digest: int = 0  # of their indices
    rank: int = 0
    # As they were when the epoch began, since the sampler's order follows from them.
    generators: Sequence[str] = ()
    kept_seed: int | None = None

    @property
    def following(self) -> "Point":
        return Point(self.epoch + 1, self.sampler_epoch)


class Progress:
    def __init__(self, layers: Layers, sampling: Sampling) -> None:
        self._layers, self._sampling = layers, sampling
        # Where the next iteration starts, and where a saved state would.
        self.next = self.reached = Point()

    @property
    def restored(self) -> bool:
        return bool(self.next.generators)

    def now(self) -> dict[str, Any]:
        """The fields of a point that say what the order will be drawn from."""
        sampling = self._sampling
        return {"rank": sampling.rank, "generators": sampling.generators(), "kept_seed": sampling.kept_seed}

    def settled(self, point: Point) -> Point:
        """The start of another epoch, if the script has told its sampler so."""
        epoch = self._sampling.epoch
        if epoch is None or epoch == point.sampler_epoch:
            return point
        return Point(epoch, epoch) if point.step else point._replace(epoch=epoch, sampler_epoch=epoch)

    def can_rewind(self, point: Point) -> bool:
        """Ranks whose samplers do not divide the data differ only by their generators, so each must keep its own."""
        return bool(point.generators) and (point.rank == self._sampling.rank or self._sampling.share is not None)

    def rewound(self, point: Point) -> contextlib.AbstractContextManager[None]:
        if self.can_rewind(point):
            return self._sampling.rewound(point.generators, point.kept_seed)
        return contextlib.nullcontext()

    def set_epoch(self, epoch: int) -> None:
        epoch = checks.integer("epoch", epoch, 0)
        self._layers.set_epoch(epoch)
        self._sampling.set_epoch(epoch)
        if epoch != self.next.epoch:
            self.next = self.reached = Point(epoch, self._sampling.epoch)

    def save(self) -> dict[str, Any]:
        point = self.reached
        if not point.step and not point.generators:
            point = self.settled(point)._replace(**self.now())
        return {"version": _VERSION, **point._asdict()}

    def load(self, state: Mapping[str, Any]) -> None:
        if not isinstance(state, Mapping) or set(state) != {"version", *Point._fields}:
            raise ValueError(f"the state is {state!r:.80}; pass what state_dict() of a from_dataloader() returned")
        if state["version"] != _VERSION:
            raise ValueError(f"the state has version {state['version']!r}, but this gpuloader reads 1; upgrade it")
        for name in "epoch", "step":
            checks.integer(f"the state's {name}", state[name], 0)
        self.next = self.reached = point = Point(*(state[name] for name in Point._fields))
        if point.sampler_epoch is not None:
            self._sampling.set_epoch(point.sampler_epoch)
        self._layers.set_epoch(point.sampler_epoch if point.step and point.sampler_epoch is not None else point.epoch)
