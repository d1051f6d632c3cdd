"""What a pipeline's stages add up to.

Maps commute with ordering, so however they were mixed, a sample is picked by the `order` and then goes through
`calls`, `image_calls`, the `ops` and `one_hot`.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from gpuloader.backends.base import MemoryCap, Setup
from gpuloader.batch.cache import Cache
from gpuloader.batch.image_ops import ImageOps
from gpuloader.batch.target_fields import Delivery
from gpuloader.core import tree
from gpuloader.core.channels import is_channels_first
from gpuloader.core.checks import AUTOTUNE
from gpuloader.core.elements import Call
from gpuloader.core.once import Once
from gpuloader.core.rng import Draws, salt
from gpuloader.core.targets import IMAGE, MASK, MASKS, Targets
from gpuloader.core.tree import Tree
from gpuloader.ops.labels import OneHot
from gpuloader.order.base import Order
from gpuloader.order.buckets import Buckets
from gpuloader.sources.base import Source

_MOST_THREADS = 64
# How many batches may be under way. On the CPU one is rendered while the next is read; on a GPU one is copied too.
_CPU_DEPTHS, _GPU_DEPTHS = range(2, 7), range(3, 9)


class BatchCall(NamedTuple):
    function: Callable[[Tree, Draws], Tree]
    parallel: int = 1
    on_host: bool = False
    ops: ImageOps | None = None  # if it runs those


@dataclass(frozen=True)
class Batching:
    size: int = 1
    drop_remainder: bool = False
    pad: bool = False
    layout: str = "NHWC"
    stages: tuple[Callable[[Order], Order], ...] = ()  # that count batches
    calls: tuple[BatchCall, ...] = ()
    lays_out: bool = False  # whether the layout was asked for; if not, channels-first images stay as they are
    max_objects: int | None = None
    pad_to: int | None = None
    to_original: bool = False
    buckets: Buckets | None = None  # of batch_by_aspect, unless it has one shape

    def transposes(self, fields: Tree) -> bool:
        """Whether the images among these columns or specs of a batch must be turned to have the layout."""
        if self.layout != "NHWC":
            return True
        images = tree.get(fields, "image") if self.lays_out and tree.has(fields, "image") else None
        return is_channels_first(getattr(images, "shape", ())[1:])


@dataclass(frozen=True, eq=False)
class Definition:
    source: Source
    order: Order
    stages: tuple[str, ...]  # as written, for people
    targets: Targets = field(default_factory=Targets)
    calls: tuple[Call, ...] = ()  # on whole elements
    image_calls: tuple[Call, ...] = ()  # on the image: Python functions, and the ops before them
    ops: ImageOps | None = None  # those that are left for the device
    one_hot: OneHot | None = None
    batching: Batching | None = None
    depth: int = AUTOTUNE
    shards: tuple[int, ...] = ()  # the index of each shard()
    salted_names: tuple[str, ...] = ()  # of all stages that may draw
    moved_by: str | None = None  # the first step that moves the image's pixels, and no other field's
    mode: str = "RGB"  # of the images that ops on the host have left
    cache: Cache | None = None
    once: Once = field(default_factory=Once)

    def salted(self, name: str) -> tuple["Definition", int]:
        """The salt for the draws of one more stage of this name."""
        return replace(self, salted_names=(*self.salted_names, name)), salt(name, self.salted_names.count(name))

    @property
    def has_pixel_ops(self) -> bool:
        return bool(self.ops or self.image_calls)

    @property
    def sample_calls(self) -> int:
        """How many a sample goes through. With targets, those on the image are among `calls`."""
        return len(self.calls) + (0 if self.targets else len(self.image_calls))

    @property
    def tracks_geometry(self) -> bool:
        """Whether the ops do anything but make the one RGB or gray image, which `TargetSteps` then sees to."""
        ops = self.ops
        wanted = self.targets or self.batch_settings.to_original
        return bool(ops and (wanted or ops.tiling or ops.pad_to or not ops.passes.as_rgb))

    @property
    def delivery(self) -> Delivery:
        batching = self.batch_settings
        return Delivery(bool(self.batching), batching.max_objects, batching.to_original, batching.layout)

    @property
    def input_spec(self) -> Tree | None:
        """Of the elements that the ops get, unless Python makes them."""
        return None if self.calls or self.order.itemized else self.source.spec

    @property
    def batch_settings(self) -> Batching:
        """Samples without batch() run as batches of one."""
        return self.batching or Batching()

    @property
    def parallel_calls(self) -> int:
        """The most calls at once that a stage asks for by number."""
        wishes = [call.parallel for call in self.calls + self.image_calls]
        wishes += [call.parallel for call in self.batch_settings.calls]
        return min(max([self.source.parallel, *wishes]), _MOST_THREADS)

    def setup(self, gpu: int | None, cap: MemoryCap | None) -> Setup:
        """What a back end is to know of it."""
        batching, usual = self.batch_settings, _CPU_DEPTHS if gpu is None else _GPU_DEPTHS
        if self.depth == AUTOTUNE:
            wishes = [-(-self.parallel_calls // batching.size), *(call.parallel for call in batching.calls)]
            least = max(usual[0], min(max(wishes), _MOST_THREADS))
            most = max(usual[-1], least)
        else:
            least = most = min(self.depth, _MOST_THREADS)
        passes, size = self.ops.passes if self.ops else None, batching.size if self.batching else None
        tiles = self.ops.tiling.ops.passes if self.ops and self.ops.tiling else None
        if cap and passes and (tiles or self.targets.of(MASK, MASKS) or not passes.as_rgb):
            raise ValueError(
                'max_memory cannot split the work of masks, of mosaic() or of the modes "RGBA", "I;16" and "F"; '
                "drop it, and lower prefetch() instead"
            )
        if cap and passes and batching.buckets:
            raise ValueError("max_memory needs batches of one shape; drop it, and lower prefetch() instead")
        passes = passes if passes and passes.as_rgb else None
        return Setup(passes, batching.layout, size, range(least, most + 1), cap, tiles)

    def with_images(self, batch: Tree, function: Callable[[Any], Any]) -> Tree:
        """A delivered batch with `function` applied to its images, or to each view of them, and to second images."""
        for name in self.targets.among(batch).of(IMAGE) if isinstance(batch, dict) else ():
            batch = batch | {name: tree.map_leaves(function, batch[name])}
        images = tree.get(batch, "image")
        if self.ops and self.ops.passes.has_views and tree.is_tuple(batch) and not tree.is_tuple(images):
            count = len(self.ops.views)  # the element was a bare image, so the batch starts with its views
            return (*map(function, batch[:count]), *batch[count:])
        return tree.put(batch, "image", tree.map_leaves(function, images))
