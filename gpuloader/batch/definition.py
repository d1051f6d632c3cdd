"""What a pipeline's stages add up to.

Maps commute with ordering, so however they were mixed, a sample is picked by the `order` and then goes through
`calls`, `image_calls`, the `recipe` and `one_hot`.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

from gpuloader.batch.recipe import Recipe
from gpuloader.core.checks import AUTOTUNE
from gpuloader.core.elements import Call
from gpuloader.core.rng import Draws, salt
from gpuloader.core.tree import Tree
from gpuloader.ops.one_hot import OneHot
from gpuloader.order.base import Order
from gpuloader.sources.base import Source


class BatchCall(NamedTuple):
    function: Callable[[Tree, Draws], Tree]
    parallel: int = 1
    on_host: bool = False
    recipe: Recipe | None = None  # if it runs ops


@dataclass(frozen=True)
class Batching:
    size: int = 1
    drop_remainder: bool = False
    pad: bool = False
    layout: str = "NHWC"
    stages: tuple[Callable[[Order], Order], ...] = ()  # that count batches
    calls: tuple[BatchCall, ...] = ()


@dataclass(frozen=True, eq=False)
class Definition:
    source: Source
    order: Order
    stages: tuple[str, ...]  # as written, for people
    calls: tuple[Call, ...] = ()  # on whole elements
    image_calls: tuple[Call, ...] = ()  # on the image: Python functions, and the ops before them
    recipe: Recipe | None = None  # the ops that are left for the device
    one_hot: OneHot | None = None
    batching: Batching | None = None
    depth: int = AUTOTUNE
    shards: tuple[int, ...] = ()  # the index of each shard()
    salted_names: tuple[str, ...] = ()  # of all stages that may draw

    def salted(self, name: str) -> tuple["Definition", int]:
        """The salt for the draws of one more stage of this name."""
        return replace(self, salted_names=(*self.salted_names, name)), salt(name, self.salted_names.count(name))

    @property
    def has_pixel_ops(self) -> bool:
        return bool(self.recipe or self.image_calls)

    @property
    def input_spec(self) -> Tree | None:
        """Of the elements that the ops get, unless Python makes them."""
        return None if self.calls or self.order.itemized else self.source.spec
