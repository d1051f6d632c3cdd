import functools
import itertools
from collections.abc import Callable, Iterable, Iterator

from gpuloader.core.digest import digest
from gpuloader.core.elements import Item, function_name
from gpuloader.core.tree import Tree
from gpuloader.sources.base import Source
from gpuloader.sources.sequence import private_copy


class Generated(Source):
    def __init__(self, function: Callable[[], Iterable[Tree]], length: float) -> None:
        self._function, self.length = function, length
        self.description = f"from_generator({function_name(function)}, {length})"

    def element(self, row: int) -> Tree:
        return next(itertools.islice(self.items(), row, None)).load()

    @property
    def fingerprint(self) -> str:
        return digest(f"generator {self.length}")

    def items(self) -> Iterator[Item]:
        count = 0
        for count, element in enumerate(self._function(), 1):
            yield Item(functools.partial(private_copy, private_copy(element)), count - 1, self.name(count - 1))
        raise ValueError(
            f"{self.description} ended after {count} elements; pass its true length, and a function that makes "
            "a new generator at each call"
        )
