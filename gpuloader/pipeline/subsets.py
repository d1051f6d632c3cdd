"""subset and split: fixed choices among the samples that `labels` lists."""

import logging
import math
from collections import Counter
from collections.abc import Hashable, Iterable, Mapping, Set
from dataclasses import replace
from fractions import Fraction
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuloader.batch.definition import Definition
from gpuloader.core import checks
from gpuloader.order.base import Order, Positions
from gpuloader.order.listing import Listing, listing
from gpuloader.order.prescan import UNSHUFFLED
from gpuloader.order.split import deal
from gpuloader.order.subset import Subset
from gpuloader.pipeline.labels import class_numbers, labels_at, paths_at, require_classes
from gpuloader.pipeline.requirements import require_finite, require_indexed, require_unbatched
from gpuloader.sources.base import Source
from gpuloader.sources.joined import Joined, JoinedFiles
from gpuloader.sources.shards.table import ShardTable
from gpuloader.sources.table import FileTable, UrlTable

_LARGEST_DENOMINATOR = 10**6  # so that 0.1 counts as a tenth, and 1 / 3 as a third
_logger = logging.getLogger("gpuloader")


def with_subset(definition: Definition, rows: Any) -> Definition:
    listed = _listing(definition, "subset(rows)")
    positions = _positions(rows, int(listed.order.size(UNSHUFFLED)))
    if listed.shuffles and isinstance(rows, range):
        _logger.warning(
            f"gpuloader: subset({rows}) counts in the order before any shuffle, as labels does; if that is right, put "
            f"it before the shuffle, and for a random choice write .split([{len(rows)}, the rest]) or .take(n)"
        )
    return _with_rows(definition, listed, listed.order.picks(positions, UNSHUFFLED) if len(positions) else positions)


def split(definition: Definition, fractions: Any, seed: int, stratify: bool) -> list[Definition]:
    listed = _listing(definition, "split(fractions)")
    rows = listed.rows()
    shares = _shares(fractions, len(rows))
    if (twice := _repeated(definition.source, rows)) is not None:
        raise ValueError(
            f"split would put a sample into two parts, since {definition.source.name(twice)} comes more than once; "
            "split first, and then repeat or join the parts"
        )
    _warn_of_repeated_files(definition.source, rows)
    classes = np.zeros(len(rows), np.int64)
    if stratify:
        require_classes(definition, "split(stratify=True)", "drop stratify, or pass rows of your own choice to subset")
        classes = class_numbers(labels_at(definition.source, rows))
    dealt = deal(classes, shares, seed)
    parts = [rows[dealt == number] for number in range(len(shares))]
    if any(share and not len(part) for share, part in zip(shares, parts, strict=True)):
        _logger.warning(
            f"gpuloader: split of {len(rows)} samples leaves a part empty, since their sizes are "
            f"{list(map(len, parts))}; raise its fraction, or pass counts"
        )
    return [_with_rows(definition, listed, part) for part in parts]


def _listing(definition: Definition, stage: str) -> Listing:
    require_unbatched(definition, stage)
    require_indexed(definition, stage)
    if (listed := listing(definition.order, stage)).repeated_by:
        raise ValueError(
            f"{stage} cannot follow {listed.repeated_by}, after which a sample may come more than once; "
            f"write .{stage} first, and then .{listed.repeated_by}(...) on what it gives"
        )
    if definition.order.forward_only:
        raise ValueError(
            f"{stage} cannot reach back into a generator; write .take(n) or .skip(n), or use from_sequence"
        )
    require_finite(definition, stage)
    return listed


def _with_rows(definition: Definition, listed: Listing, rows: Positions) -> Definition:
    """Earlier shuffles go on to shuffle what is chosen."""
    order: Order = Subset(rows)
    for shuffling in listed.shuffles:
        order = shuffling.on(order, definition.source)
    return replace(definition, order=order)


def _positions(rows: Any, count: int) -> Positions:
    array = _array(rows)
    if array.ndim != 1:
        raise ValueError(f"subset's rows have shape {array.shape}; pass a flat list, as np.flatnonzero(mask) gives")
    if array.dtype == bool:
        if len(array) != count:
            raise ValueError(f"subset's mask has {len(array)} values, for {count} samples; pass one for each")
        return np.flatnonzero(array)
    if len(array) and array.dtype.kind not in "iu":
        odd = next((value for value in array.tolist() if not isinstance(value, Integral)), array[0])
        raise TypeError(f"subset's rows hold {odd!r:.80}; pass integers, or True or False for each sample")
    if len(wrong := array[(array < -count) | (array >= count)] if len(array) else array):
        raise ValueError(
            f"subset's rows hold {wrong[0]}, but the pipeline has {count} samples; count from 0 within this pipeline, "
            "in the order of its labels"
        )
    positions = array.astype(np.int64)
    if len(positions) == count > 2 and positions.min() == 0 and positions.max() == 1:
        _logger.warning("gpuloader: subset repeats the rows 0 and 1; if those numbers are a mask, pass rows == 1")
    return np.where(positions < 0, positions + count, positions)


def _array(rows: Any) -> NDArray[Any]:
    if isinstance(rows, range):
        return np.arange(rows.start, rows.stop, rows.step)
    if isinstance(rows, str | bytes | Set | Mapping) or not isinstance(rows, Iterable):
        advice = "sorted(rows)" if isinstance(rows, Set) else "a list, range or array of row numbers, or a boolean mask"
        raise TypeError(f"subset's rows is {rows!r:.80}; pass {advice}")
    if isinstance(rows, np.ndarray) and rows.dtype != object:
        return rows
    # Through a list, since tensors may be on a GPU, and pandas has types of its own.
    values = rows.tolist() if hasattr(rows, "tolist") else rows if hasattr(rows, "__array__") else list(rows)
    try:
        return np.asarray(values)
    except ValueError as error:
        raise ValueError(f"subset's rows make no array ({error}); pass one flat list of row numbers") from error


def _shares(fractions: Any, count: int) -> list[Fraction]:
    """They sum to exactly 1."""
    given = checks.items(fractions)
    if len(given) < 2 and given not in ([1], [count]):
        raise ValueError(f"split's fractions is {fractions!r:.80}; pass one for each part, as in [0.8, 0.2]")
    numbers = [checks.number("one of split's fractions", each) for each in given]
    if min(numbers) < 0:
        raise ValueError(f"split's fractions hold {min(given)}; pass numbers of at least 0")
    if math.isclose(sum(numbers), 1, abs_tol=1e-6):
        shares = [Fraction(each).limit_denominator(_LARGEST_DENOMINATOR) for each in numbers]
    elif count and all(isinstance(each, Integral) for each in given) and sum(given) == count:
        shares = [Fraction(int(each)) for each in given]
    else:
        raise ValueError(
            f"split's fractions {given} sum to {sum(numbers):.10g}; pass fractions that sum to 1, or whole counts that "
            f"sum to the {count} samples. To leave samples out, give them a part of their own"
        )
    total = sum(shares)
    return [share / total for share in shares]


def _repeated(source: Source, rows: Positions) -> int | None:
    """One of the rows, if another is the same sample."""
    kinds, own = np.zeros(len(rows), np.int64), rows
    if isinstance(source, Joined | JoinedFiles):
        origins, numbers = source.origins, dict[Hashable, int]()
        same = np.array([numbers.setdefault(_identity(each), len(numbers)) for each in origins.sources])
        kinds, own = same[origins.owners[rows]], origins.rows[rows]
    order = np.lexsort((own, kinds))
    twice = order[1:][(np.diff(own[order]) == 0) & (np.diff(kinds[order]) == 0)]
    return int(rows[twice[0]]) if len(twice) else None


def _warn_of_repeated_files(source: Source, rows: Positions) -> None:
    """A list may name an image twice, and overlapping globs a shard."""
    if isinstance(source, ShardTable):
        files = [shard.location for shard in source.shards]
    else:
        files = paths_at(source, rows).tolist() if type(source) in (FileTable, UrlTable) else []  # type: ignore[arg-type]
    if len(set(files)) < len(files):
        _logger.warning(
            f"gpuloader: split may put an image into two parts, since {Counter(files).most_common(1)[0][0]!r} is "
            "listed more than once; list it once, or choose the parts by their paths with subset"
        )


def _identity(source: Source) -> Hashable:
    """Equal for a data set that was opened twice."""
    on_disk = isinstance(source, FileTable) and source.length
    return (source.fingerprint, source.name(0)) if on_disk else source
