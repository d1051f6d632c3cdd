"""All that a plugin may use of a pipeline and of a loader, beyond what users may."""

from dataclasses import replace

from gpuloader.backends.base import Allocator
from gpuloader.batch.definition import Batching, Definition
from gpuloader.loader.cursor import Cursor
from gpuloader.loader.loader import Loader
from gpuloader.pipeline import Pipeline


class PluginLoader(Loader):
    @property
    def definition(self) -> Definition:
        return self._definition

    @property
    def cursor(self) -> Cursor:
        return self._cursor

    def share_errors(self, other: "PluginLoader") -> None:
        """Keep one list of bad samples with another loader, and one count of them."""
        self._bad = other._bad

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
