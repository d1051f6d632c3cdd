"""The passes: the sweeps over pixels that every batch of a pipeline takes. Ops declare them when it is built.

Each pass reads earlier ones, by their numbers. They specialise the kernels; what is drawn for a batch is in its plan.
"""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuloader.core.columns import Output
from gpuloader.core.layouts import MODES, PIXEL_MODES, output_type
from gpuloader.core.tree import Tree
from gpuloader.plan.combines import NO_COMBINE
from gpuloader.plan.effects import Kind
from gpuloader.plan.warps import BLACK, NO_WARP, Colour, Padding

Size = tuple[int, int]


@dataclass(frozen=True)
class Normalization:
    levels: bytes  # for each channel and byte, its float32 value before the cast
    dtype: str
    # The same as numbers, for modes whose values are no bytes.
    mean: tuple[float, ...] = ()
    std: tuple[float, ...] = ()
    white: float | None = None


@dataclass(frozen=True)
class Decode:
    """Pass 0. Unless it is `wanted`, the images must be RGB pixels already."""

    wanted: bool = False
    exif_orientation: bool = True
    as_pillow: bool = False  # also where that clips 16-bit gray, accepts damage or refuses large metadata
    background: tuple[int, int, int] | None = None
    mode: str = "RGB"
    draft: bool = False
    reads = -1


@dataclass(frozen=True)
class Resample:
    """A window, at most one resize, and a window. Resizes round, so two of them cannot share a pass.

    A window shows black outside the image, unless the first has a `fill`. Then no other padding shares the pass.
    """

    reads: int
    filter: str | None = None
    fill: Colour = BLACK.fill
    padded: bool = field(default=False, compare=False)  # whether a window may reach outside

    @property
    def filled(self) -> bool:
        return self.fill != BLACK.fill


@dataclass(frozen=True)
class Warp:
    """Each image gets its own map of this kind, and its own new size."""

    reads: int
    kind: str
    identity = NO_WARP


@dataclass(frozen=True)
class Effect:
    """Each image gets its own effect, of one of these kinds, and keeps its size."""

    reads: int
    kinds: frozenset[Kind]


@dataclass(frozen=True)
class Combine:
    """Mixes an image with what the passes in `chains` made of it."""

    reads: int
    chains: tuple[int, ...]
    in_turn: bool
    identity = NO_COMBINE


@dataclass(frozen=True)
class Store:
    """Writes one view into the batch: normalize, erase, mix, cast, lay out."""

    reads: int
    size: Size | None = None  # if it is known before any image is read
    normalization: Normalization | None = None
    erasures: int = 0
    mixed_classes: int = 0
    mode: str = "RGB"

    @functools.cached_property
    def channels(self) -> int:
        return MODES[self.mode][1]

    @functools.cached_property
    def dtype(self) -> np.dtype[Any]:
        return output_type(self.normalization.dtype) if self.normalization else MODES[self.mode][0]

    @functools.cached_property
    def levels(self) -> NDArray[np.float32]:
        """For each channel and byte, its value before the cast."""
        if self.normalization:
            return np.frombuffer(self.normalization.levels, np.float32).reshape(3, 256).copy()
        return np.tile(np.arange(256, dtype=np.float32), (3, 1))

    def table(self) -> NDArray[np.uint8]:
        """The same after the cast, as flat bytes."""
        return self.levels.astype(self.dtype).ravel().view(np.uint8)


Pass = Decode | Resample | Warp | Effect | Combine


def inputs(each: Pass) -> tuple[int, ...]:
    return (each.reads, *each.chains) if isinstance(each, Combine) else (each.reads,)


@dataclass(frozen=True)
class PassList:
    """`stores` come last, one for each view. The methods that add a pass add it to the view of number `view`."""

    passes: tuple[Pass, ...] = (Decode(), Resample(0))
    stores: tuple[Store, ...] = (Store(1),)
    decoded: bool | None = False  # None if only the samples themselves will tell
    has_views: bool = False  # then the result is a tuple, even of one
    view: int = 0

    @property
    def store(self) -> Store:
        return self.stores[self.view]

    @property
    def last(self) -> Pass:
        return self.passes[self.store.reads]

    def with_store(self, **changes: Any) -> "PassList":
        before, after = self.stores[: self.view], self.stores[self.view + 1 :]
        return replace(self, stores=(*before, replace(self.store, **changes), *after))

    def crop(self, size: Size | None, padding: Padding | None = BLACK) -> "PassList":
        """A window joins the last Resample, or after another pass opens a new one. Windows pad only with black.

        A `padding` of None promises that the crop stays inside the image.
        """
        if padding and padding != BLACK:
            return self.warp(size, padding.mode)
        if not isinstance(last := self.last, Resample) or (padding and last.filled):
            return self._then(Resample(self.store.reads, padded=bool(padding))).with_store(size=size)
        return self.with_pass(self.store.reads, replace(last, padded=last.padded or bool(padding))).with_store(
            size=size
        )

    def surround(self, fill: Colour) -> "PassList":
        """Padding for a resize to shrink. Unlike a Warp, it never makes the large picture."""
        if fill == BLACK.fill:
            return self.crop(None)
        joins = isinstance(self.last, Resample) and not (self.last.filter or self.last.padded)
        passes = self if joins else self._then(Resample(self.store.reads))
        return passes.with_pass(passes.store.reads, Resample(passes.last.reads, None, fill, True)).with_store(size=None)

    def pad_to(self) -> "PassList":
        return self.crop(None).with_store(erasures=self.store.erasures + 2 * bool(self.store.normalization))

    def resize(self, size: Size | None, filter_name: str) -> "PassList":
        if isinstance(self.last, Resample) and not self.last.filter:
            return self.with_pass(self.store.reads, replace(self.last, filter=filter_name)).with_store(size=size)
        return self._then(Resample(self.store.reads, filter_name)).with_store(size=size)

    def flip(self) -> "PassList":
        """After an effect it is one too, which takes one launch and not two."""
        return (
            self.effect(frozenset([Kind.AFFINE])) if isinstance(self.last, Effect) else self.crop(self.store.size, None)
        )

    def warp(self, size: Size | None, kind: str) -> "PassList":
        return self._then(Warp(self.store.reads, kind)).with_store(size=size)

    def effect(self, kinds: frozenset[Kind]) -> "PassList":
        return self._then(Effect(self.store.reads, kinds))

    def combine(self, chains: Sequence[Sequence[frozenset[Kind]]], in_turn: bool = False) -> "PassList":
        """Each chain of effects starts from the image as it is now."""
        passes, start, ends = self, self.store.reads, []
        for chain in chains:
            passes = functools.reduce(PassList.effect, chain, passes.with_store(reads=start))
            ends.append(passes.store.reads)
        return passes._then(Combine(start, tuple(ends), in_turn))

    def with_pass(self, number: int, changed: Pass) -> "PassList":
        return replace(self, passes=(*self.passes[:number], changed, *self.passes[number + 1 :]))

    def with_views(self, count: int) -> "PassList":
        """Each gets its own copy of the last resamples, for its windows to join. They share the passes before."""
        shared = max(self.planar, default=0)
        passes, stores = list(self.passes[: shared + 1]), []
        for _ in range(count):
            reads = shared
            for each in self.passes[shared + 1 :]:
                assert isinstance(each, Resample)
                passes.append(replace(each, reads=reads))
                reads = len(passes) - 1
            stores.append(replace(self.store, reads=reads))
        return replace(self, passes=tuple(passes), stores=tuple(stores), has_views=True)

    def _then(self, added: Pass) -> "PassList":
        return replace(self, passes=(*self.passes, added)).with_store(reads=len(self.passes))

    @functools.cached_property
    def as_rgb(self) -> bool:
        """If not, the passes only tell the sizes, and `plan/pixels.py` lowers the plan's transforms."""
        return self.store.mode not in PIXEL_MODES

    @functools.cached_property
    def decode(self) -> Decode:
        assert isinstance(self.passes[0], Decode)
        return self.passes[0]

    @functools.cached_property
    def resamples(self) -> dict[int, Resample]:
        return {number: each for number, each in enumerate(self.passes) if isinstance(each, Resample)}

    @functools.cached_property
    def effects(self) -> dict[int, Effect]:
        return {number: each for number, each in enumerate(self.passes) if isinstance(each, Effect)}

    @functools.cached_property
    def sizing(self) -> dict[int, Resample | Warp]:
        """The passes that give images new sizes. Each has a row in a job's `axes`."""
        return {number: each for number, each in enumerate(self.passes) if isinstance(each, Resample | Warp)}

    @functools.cached_property
    def with_own_records(self) -> dict[int, Warp | Combine]:
        return {number: each for number, each in enumerate(self.passes) if isinstance(each, Warp | Combine)}

    @functools.cached_property
    def planar(self) -> frozenset[int]:
        """The passes that read and write uint8 CHW images."""
        return frozenset([*self.effects, *self.with_own_records])

    @functools.cached_property
    def rows(self) -> dict[int, int]:
        """By a pass's number, its row in a job's `axes` or `effects`."""
        return {number: row for kind in (self.sizing, self.effects) for row, number in enumerate(kind)}

    @functools.cached_property
    def first_rows(self) -> NDArray[np.int64]:
        """Of the resamples that read the decoded image."""
        return np.array([self.rows[number] for number, each in self.resamples.items() if each.reads == 0])

    @functools.cached_property
    def paths(self) -> list[list[int]]:
        """For each view, the passes that lead to it, from the first after Decode."""
        paths: list[list[int]] = [[]]
        for number, each in enumerate(self.passes[1:], 1):
            paths.append(sorted({number}.union(*(paths[earlier] for earlier in inputs(each)))))
        return [paths[store.reads] for store in self.stores]

    def size_row(self, number: int) -> int:
        """The row in `axes` that has the sizes of this pass's results."""
        while number not in self.sizing:
            number = self.passes[number].reads
        return self.rows[number]

    @functools.cached_property
    def resamples_effects(self) -> bool:
        """Whether a Resample follows another kind of pass, which may then work on whole images of any size."""
        return any(each.reads in self.planar for each in self.resamples.values())

    @functools.cached_property
    def resizes_late(self) -> bool:
        """Whether any pass's results may be larger than the batch."""
        return any(each.reads for each in self.sizing.values())

    @functools.cached_property
    def fused(self) -> bool:
        """Whether the last Resample does the Store's work too. If not, it writes uint8 NCHW for a further kernel."""
        return isinstance(self.last, Resample) and not (
            self.has_views or self.store.erasures or self.store.mixed_classes or self.store.channels == 1
        )

    @functools.cached_property
    def outputs(self) -> Tree:
        """What stands for the images among a job's columns."""
        return self.arranged(list(map(Output, range(len(self.stores)))))

    def arranged(self, results: list[Tree]) -> Tree:
        return tuple(results) if self.has_views else results[0]
