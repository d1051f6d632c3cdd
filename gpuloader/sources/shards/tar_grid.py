"""A tar's members by sample and extension, with no Python for each. `tar_samples` has the rules, and the odd cases."""

import itertools
from collections.abc import Collection, Sequence

import numpy as np
from numpy.typing import NDArray

from gpuloader.sources.shards.preads import IrregularError
from gpuloader.sources.shards.tar_headers import Listing, texts


class Grid:
    def __init__(self, listed: Listing) -> None:
        if listed.dots.min() < 0 or b"__MACOSX" in listed.names.tobytes():
            raise IrregularError
        names = listed.names.copy()
        names[listed.dots] = 0
        halves = texts(names)
        keys, self._samples = _numbered(halves[::2])
        self.extensions, self._extensions = _numbered(list(map(str.lower, halves[1::2])))
        self.keys, self._spans = list(keys), listed.spans
        if not np.diff(np.sort(self._samples * len(self.extensions) + self._extensions)).all():  # a name comes twice
            raise IrregularError

    def spans(self, extension: str) -> tuple[NDArray[np.int64], NDArray[np.bool_]]:
        """Of the members with this extension, and which samples have one."""
        members = self._members(extension)
        return self._spans[members[members >= 0]], members >= 0

    def images(self, extensions: Sequence[str], used: Collection[str]) -> tuple[NDArray[np.int64], list[str]]:
        """The span of each sample's image, and the extensions that those have. Any further image must be `used`."""
        chosen = np.full(len(self.keys), -1)
        for extension in filter(self.extensions.__contains__, extensions):
            chosen = np.where(chosen < 0, self._members(extension), chosen)
        endings = tuple(f".{name}" for name in extensions)
        spare = [at for name, at in self.extensions.items() if name not in used and f".{name}".endswith(endings)]
        if chosen.min() < 0 or np.isin(np.delete(self._extensions, chosen), spare).any():
            raise IrregularError
        taken = np.bincount(self._extensions[chosen], minlength=len(self.extensions))
        return self._spans[chosen], sorted(name for name, at in self.extensions.items() if taken[at] and name)

    def _members(self, extension: str) -> NDArray[np.int64]:
        """Each sample's, or -1."""
        members = np.full(len(self.keys), -1)
        found = np.flatnonzero(self._extensions == self.extensions.get(extension, -1))
        members[self._samples[found]] = found
        return members


def _numbered(names: list[str]) -> tuple[dict[str, int], NDArray[np.int64]]:
    """As they first appear."""
    numbers = dict(zip(dict.fromkeys(names), itertools.count()))
    return numbers, np.fromiter(map(numbers.__getitem__, names), np.int64, len(names))
