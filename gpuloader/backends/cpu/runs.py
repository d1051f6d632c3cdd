"""How the CPU groups the passes. It takes an image through a run of like passes while that is in the cache."""

from collections import Counter, defaultdict
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuloader.backends.cpu.render import Settings
from gpuloader.backends.cpu.store_floats import NO_FORMULA, formula
from gpuloader.core.layouts import LAYOUTS
from gpuloader.plan.passes import PassList, Store, inputs

_HWCN_GROUP = 16


class Resamples(NamedTuple):
    """All runs of resamples that read one area. One kernel call does them, so an image is decoded once."""

    source: int
    targets: list[int]
    settings: Settings


class Planar(NamedTuple):
    """A run of effects, a Warp or a Combine."""

    last: int  # the number of its last pass
    sources: list[int]
    target: int  # for effects the source itself, unless other passes read that too
    rows: NDArray[np.int64]  # of the effects


class Runs:
    """A run's result lies in an area, as uint8 CHW images. An area has the number of a pass that fills it."""

    def __init__(self, passes: PassList, layout: str) -> None:
        readers = Counter(read for each in passes.passes for read in inputs(each))
        readers.update(store.reads for store in passes.stores)
        runs: dict[int, list[int]] = {}  # by their last pass
        for number, each in enumerate(passes.passes[1:], 1):
            alike = type(passes.passes[each.reads]) is type(each) and number not in passes.with_own_records
            runs[number] = [*runs.pop(each.reads), number] if alike and readers[each.reads] == 1 else [number]

        areas, depths = {0: 0}, {0: -1}
        planar: dict[int, list[Planar]] = defaultdict(list)
        resamples: dict[int, list[list[int]]] = defaultdict(list)
        for last, run in runs.items():
            sources = inputs(passes.passes[run[0]])
            areas[last] = areas[sources[0]] if last in passes.effects and readers[sources[0]] == 1 else last
            depths[last] = max(depths[source] for source in sources) + 1
            if last in passes.planar:
                rows = np.array([passes.rows[number] for number in run if number in passes.effects], np.int64)
                planar[depths[last]].append(Planar(last, [areas[source] for source in sources], areas[last], rows))
            else:
                resamples[sources[0]].append(run)

        # The runs of one wave read only earlier waves, so threads need not wait for each other within it.
        self.waves: list[tuple[list[Resamples], list[Planar]]] = [
            ([], planar[depth]) for depth in range(max(depths.values()) + 1)
        ]
        for source, own in resamples.items():
            settings = _settings(passes, own, layout if passes.fused and own[0][-1] == passes.store.reads else None)
            self.waves[depths[source] + 1][0].append(Resamples(areas[source], [run[-1] for run in own], settings))
        self.stored = [areas[store.reads] for store in passes.stores]
        self.temporary = sorted(set(areas.values()) - {0, *self.stored})


def _settings(passes: PassList, runs: list[list[int]], layout: str | None) -> Settings:
    """With a `layout`, the run writes the batch."""
    numbers = [number for run in runs for number in run]
    return Settings(
        np.array([passes.rows[number] for number in numbers]),
        np.array([number == run[-1] for run in runs for number in run]),
        np.array([int.from_bytes(bytes(passes.resamples[number].fill), "little") for number in numbers]),
        LAYOUTS.index(layout or "NCHW"),
        _HWCN_GROUP if layout == "HWCN" else 1,
        (passes.store if layout else Store(0)).table(),
        formula(passes.store, layout) if layout else NO_FORMULA,
    )
