from dataclasses import dataclass
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

Positions = NDArray[np.int64]


class Order(Protocol):
    @property
    def length(self) -> int | None:
        """None if endless."""

    def rows(self, positions: Positions, seed: int, lap: int) -> Positions:
        """The rows at `positions`. `lap` is a hash of the epoch and of the repeats further down."""


@dataclass(frozen=True)
class SourceOrder:
    length: int

    def rows(self, positions: Positions, seed: int, lap: int) -> Positions:
        return positions
