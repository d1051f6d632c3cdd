"""All that a plugin may use of a pipeline and of a loader, beyond what users may."""

import contextlib
from collections.abc import Iterator
from dataclasses import replace

from gpuloader.backends.base import Allocator
from gpuloader.batch.definition import Batching, Definition
from gpuloader.batch.host_ops import batch_call
from gpuloader.batch.image_ops import ImageOps
from gpuloader.batch.schedule import Step
from gpuloader.core.targets import OBJECT_KINDS
from gpuloader.core.workers import Workers
from gpuloader.loader.cursor import Cursor
from gpuloader.loader.feed import FedPrefetcher, Substitute
from gpuloader.loader.loader import Loader
from gpuloader.loader.prefetcher import Delivery
from gpuloader.ops.labels import MixUp
from gpuloader.pipeline import Pipeline


class PluginLoader(Loader):
    @property
    def definition(self) -> Definition:
        return self._definition

    @property
    def cursor(self) -> Cursor:
        return self._cursor

    @property
    def drops_samples(self) -> bool:
        """Whether any batch may be short or missing, because bad samples are skipped and nothing pads."""
        return self._drops_samples

    def share_errors(self, other: "PluginLoader") -> None:
        """Keep one list of bad samples with another loader, and one count of them."""
        self._bad = other._bad

    def take_over(self, other: "PluginLoader") -> None:
        """Go on with the statistics and the bad samples of a loader that this one replaces."""
        self._stats, self._bad = other._stats, self._bad and (other._bad or self._bad)

    @contextlib.contextmanager
    def feed(self, steps: Iterator[Step], substitute: Substitute) -> Iterator[Iterator[Delivery]]:
        """The batches of these steps, each with its step. The cursor has no part in it, so several may run at once."""
        maker, cores, threads, depth = self._started()
        parts = {"workers": Workers(threads, cores, self._calls), "stats": self._stats, "bad": self._bad}
        run = FedPrefetcher(self._definition, steps, substitute, maker=maker, depth=depth, **parts)
        try:
            yield run
            run.close()  # here too, so that the second call finishes what Ctrl-C cuts short
        finally:
            run.close()

    def allocator(self, gpu: int, spares: int) -> Allocator | None:
        """A plugin overrides this to have batches on a GPU written into its framework's memory."""
        return None

    def _allocator(self, gpu: int, spares: int) -> Allocator | None:
        return self.allocator(gpu, spares)


def batching_of(pipeline: Pipeline) -> Batching | None:
    return pipeline._definition.batching


def with_batching(pipeline: Pipeline, batching: Batching) -> Pipeline:
    """In the place of the one that it has."""
    return Pipeline(replace(pipeline._definition, batching=batching))


def has_fixed_size(pipeline: Pipeline) -> bool:
    """Whether its images are known to have one size."""
    ops = pipeline._definition.ops
    return not ops or all(store.size for store in ops.passes.stores)


def has_targets(pipeline: Pipeline) -> bool:
    return bool(pipeline._definition.targets)


def has_objects(pipeline: Pipeline) -> bool:
    return bool(pipeline._definition.targets.of(*OBJECT_KINDS))


def mixes(pipeline: Pipeline) -> bool:
    groups = pipeline._definition.ops, *(call.ops for call in pipeline._definition.batch_settings.calls)
    return any(ops.passes.store.mixed_classes for ops in groups if ops)


def without_mixing(pipeline: Pipeline) -> Pipeline:
    """With a chance of 0 for mixup(), which still turns labels into probabilities. All other draws stay."""

    def unmixed(ops: ImageOps) -> ImageOps:
        views = (((replace(op, p=0.0) if isinstance(op, MixUp) else op, salt) for op, salt in own) for own in ops.views)
        return replace(ops, views=tuple(map(tuple, views)))

    definition, batching = pipeline._definition, pipeline._definition.batch_settings
    calls = tuple(batch_call(unmixed(call.ops), batching.layout) if call.ops else call for call in batching.calls)
    ops = definition.ops and unmixed(definition.ops)
    return Pipeline(replace(definition, ops=ops, batching=definition.batching and replace(batching, calls=calls)))
