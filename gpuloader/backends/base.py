"""What the loader and the plugins know of a back end."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from gpuloader.batch.schedule import Step
from gpuloader.core.sequencer import Sequencer
from gpuloader.core.stopwatch import Stopwatch
from gpuloader.core.tree import Tree

DAMAGED_SCAN = "the JPEG's compressed data is damaged or ends early"
# About what a GPU needs for a training crop of an ImageNet file.
TYPICAL_WORKING_BYTES = 1 << 20


class DeviceMemoryError(MemoryError):
    """A batch found no room, although idle memory had been freed."""


class Batch(NamedTuple):
    fields: Tree
    images: int
    host_decoded: int
    device_arrays: Sequence[Any] = ()


class MemoryCap(NamedTuple):
    max_memory: int
    batch_bytes: int


class Backend(Protocol):
    depths: range  # how many batches may be under way, from the least that keeps it busy

    def produce(self, step: Step, sequencer: Sequencer, watch: Stopwatch) -> Batch:
        """Make one batch, on a background thread. It is complete when this returns. Raises DeviceMemoryError."""

    def has_room_for(self, batch: Batch) -> bool:
        """Whether one more batch like this could be under way, from memory that nobody else has claimed."""

    def shrink(self) -> None:
        """After a DeviceMemoryError: free all that can be, and keep less from now on. No batch is under way."""

    def stopwatch(self) -> Stopwatch: ...

    def nearby_cores(self) -> set[int] | None:
        """The cores on the device's NUMA node, if it has one."""

    def hand_over(self, batch: Batch) -> None:
        """Called on the consumer's thread just before it gets the batch."""

    def release(self) -> None:
        """Free working memory. No batch is under way."""


class Allocator(Protocol):
    """The source of the GPU memory that batches are written into."""

    def allocate(self, field: int, shape: tuple[int, ...], dtype: np.dtype[Any], stream: Any) -> tuple[Any, int]:
        """A contiguous array and its address, safe to write in work queued on the CuPy `stream` from now on.

        Raises MemoryError, or CuPy's own error, if there is no room.
        """

    def hand_over(self, arrays: Sequence[Any]) -> None:
        """Called on the consumer's thread: its current stream is about to read these arrays."""

    def reclaim(self) -> None:
        """Memory has run out: give what lies idle, also in the framework's cache, back to the driver. Any thread."""

    def release(self) -> None:
        """Free the memory that is kept for reuse."""


# Given the GPU and how many released batches may be kept, a plugin's allocator, or None for CuPy arrays.
AllocatorHook = Callable[[int, int], Allocator | None]
