"""Where a script's loader stands among its epochs, and its saved state."""

import contextlib
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from gpuloader.core import checks
from gpuloader.loader.checkpoint import malformed, read_integer, read_seed, require_parts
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
        self.next = self.reached = point = self._read(state)
        if point.sampler_epoch is not None:
            self._sampling.set_epoch(point.sampler_epoch)
        self._layers.set_epoch(point.sampler_epoch if point.step and point.sampler_epoch is not None else point.epoch)

    def _read(self, state: Mapping[str, Any]) -> Point:
        if isinstance(state, Mapping) and "fingerprint" in state:
            raise ValueError("the state is a pipeline's; pass what state_dict() of a from_dataloader() returned")
        require_parts(state, _VERSION, Point._fields)
        if unknown := [part for part in state if part not in ("version", *Point._fields)]:
            raise ValueError(f"the state has the unknown part {unknown[0]!r:.80}; pass it as state_dict() returned it")
        parts: dict[str, Any] = {
            part: read_integer(part, state[part], 0, 2**63 - 1) for part in ("epoch", "step", "digest", "rank")
        }
        for part in "sampler_epoch", "kept_seed":
            parts[part] = None if state[part] is None else read_seed(part, state[part])
        if not isinstance(generators := state["generators"], list | tuple) or not self._sampling.takes(generators):
            raise malformed("generators", generators, "a list of the states of PyTorch's generators")
        return Point(**parts, generators=generators)
