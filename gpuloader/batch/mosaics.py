"""Picks the other samples of each mosaic. As with substitutes, a sample's position alone decides them."""

from collections import Counter
from typing import NamedTuple

import numpy as np

from gpuloader.batch.image_ops import Tiling
from gpuloader.batch.locality import nearby
from gpuloader.batch.schedule import Step, reach_of
from gpuloader.core.ragged import Indexes
from gpuloader.core.rng import Keys, uniforms
from gpuloader.ops.base import child_keys
from gpuloader.order.base import Order
from gpuloader.plan.mosaics import TILES


class Tiles(NamedTuple):
    """The samples that are read for a batch of mosaics: first the batch's own, and then their partners."""

    step: Step
    owners: Indexes  # the place of each one's mosaic
    numbers: Indexes  # in that mosaic
    keys: Keys  # of the mosaics

    def place_in_step(self, tile: int) -> int:
        """As `Schedule.with_substitute` takes it."""
        return int(self.numbers[tile] * len(self.keys) + self.owners[tile])


def with_partners(step: Step, order: Order, tiling: Tiling) -> Tiles:
    keys, positions = step.draws.keys(tiling.salt), step.draws.positions
    chosen = np.flatnonzero(tiling.mosaic.chosen(keys))
    shares = np.ascontiguousarray(uniforms(child_keys(keys, "partner"), TILES).T)
    for (position, number), attempt in (attempts := Counter(step.bad_partners)).items():
        own = positions == position
        shares[own, number] = uniforms(child_keys(keys[own], "partner", attempt), TILES)[number]
    owners, numbers = np.repeat(chosen, TILES - 1), np.tile(np.arange(1, TILES), len(chosen))
    picks = step.picks
    if len(owners):
        if order.shard_size:
            tries = 1 + np.array([attempts[each] for each in zip(positions[owners], numbers, strict=True)])
            others = nearby(order, step.lap, positions[owners], shares[owners, numbers], tries)
        else:
            others = (shares[owners, numbers] * reach_of(order, step.lap)).astype(np.int64)
        picks = np.concatenate([picks, order.picks(others, step.lap.apart())])
    # No sample has a negative position, so the partners get draws of their own.
    draws = step.draws._replace(positions=np.concatenate([positions, -(TILES * positions[owners] + numbers)]))
    own_places = np.arange(len(keys))
    owners, numbers = np.concatenate([own_places, owners]), np.concatenate([0 * own_places, numbers])
    return Tiles(Step(picks, draws, None, step.lap), owners, numbers, keys)
