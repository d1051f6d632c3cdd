"""How many samples each shard of a stream holds."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from gpuloader.core.columns import Positions
from gpuloader.sources.notes import Notes
from gpuloader.sources.shards.format import Format


def shard_counts(kind: Format, locations: Sequence[str], given: Any, notes: Notes) -> Positions:
    """`given` is the caller's `counts=`."""
    return np.broadcast_to(np.asarray(given, np.int64), len(locations))
