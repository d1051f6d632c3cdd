from collections.abc import Iterator

import numpy as np

from gpuloader.core.columns import Positions
from gpuloader.core.digest import digest
from gpuloader.core.tree import Spec, Tree
from gpuloader.sources.base import Source


class Integers(Source):
    spec = Spec((), np.dtype(np.int64))

    def __init__(self, values: range) -> None:
        self._values, self.description, self.length = values, repr(values), len(values)

    def element(self, row: int) -> Tree:
        return np.int64(self._values[row])

    def lazy_elements(self, rows: list[int]) -> Iterator[Tree]:
        return map(np.int64, map(self._values.__getitem__, rows))

    def columns(self, rows: Positions) -> Tree:
        return self._values.start + self._values.step * rows

    @property
    def fingerprint(self) -> str:
        return digest(f"range {self._values.start} {self._values.step} {self.length}")
