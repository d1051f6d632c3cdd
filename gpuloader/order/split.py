"""Deals samples out to the parts of a split. Users rely on a seed's split, so its results must never change."""

import math
from collections.abc import Sequence
from fractions import Fraction

import numpy as np
from numpy.typing import NDArray

from gpuloader.core.rng import derive, salt
from gpuloader.order.base import Positions
from gpuloader.order.shuffle import permute


def part_sizes(shares: Sequence[Fraction], count: int) -> list[int]:
    """Each share rounded down, and then up where most was lost, until they sum to `count`."""
    sizes = [math.floor(share * count) for share in shares]
    for part in sorted(range(len(shares)), key=lambda at: sizes[at] - shares[at] * count)[: count - sum(sizes)]:
        sizes[part] += 1
    return sizes


def deal(classes: Positions, shares: Sequence[Fraction], seed: int) -> Positions:
    """The part of each sample. `classes` are numbered from 0 without gaps, and `shares` sum to 1."""
    if not (count := len(classes)):
        return classes
    key, counts = derive(0, seed, salt("split", 0), count), np.bincount(classes)
    sizes, luck = part_sizes(shares, count), _permutation(len(counts), derive(key, 1))
    table = _table(counts, shares, sizes, luck)
    if table is None:  # the rounded shares always have a solution
        table = _table(counts, [Fraction(size, count) for size in sizes], sizes, luck)
    assert table is not None
    shuffled, parts = _permutation(count, key), np.empty(count, np.int64)
    by_class = shuffled[np.argsort(classes[shuffled], kind="stable")]
    parts[by_class] = np.repeat(np.tile(np.arange(len(shares)), len(counts)), table.ravel())
    return parts


def _permutation(count: int, key: int) -> Positions:
    return permute(np.arange(count), count, np.uint64(key))


def _table(counts: Positions, shares: Sequence[Fraction], sizes: list[int], luck: Positions) -> Positions | None:
    """How many of each class go to each part: its share rounded up or down, so that the parts have their sizes.

    Each class is rounded on its own first. Then samples move from parts with too many to parts with too few, in the
    classes where that costs least. `luck` settles ties.
    """
    distinct, kinds = np.unique(counts, return_inverse=True)
    table = np.array([part_sizes(shares, count) for count in distinct.tolist()])[kinds]
    exact = np.array([[float(share * count) for share in shares] for count in distinct.tolist()])[kinds]
    while (surplus := table.sum(0) - sizes).any():
        over, under = table > exact, table < exact
        movable = (over.T.astype(np.float64) @ under.astype(np.float64)).astype(np.int64)
        if not (route := _route(movable, surplus)):
            return None
        moved = min(surplus[route[0][0]], -surplus[route[-1][1]], *(movable[step] for step in route))
        for giver, taker in route:
            able = np.flatnonzero(over[:, giver] & under[:, taker])
            errors = table[able] - exact[able]
            chosen = able[np.lexsort((luck[able], errors[:, taker] - errors[:, giver]))[:moved]]
            table[chosen, giver] -= 1
            table[chosen, taker] += 1
    return table


def _route(movable: NDArray[np.int64], surplus: NDArray[np.int64]) -> list[tuple[int, int]]:
    """The fewest moves from part to part that lead from a surplus to a lack."""
    routes: dict[int, list[tuple[int, int]]] = {part: [] for part in np.flatnonzero(surplus > 0).tolist()}
    reached = list(routes)
    for giver in reached:
        if surplus[giver] < 0:
            return routes[giver]
        for taker in np.flatnonzero(movable[giver]).tolist():
            if taker not in routes:
                routes[taker] = [*routes[giver], (giver, taker)]
                reached.append(taker)
    return []
