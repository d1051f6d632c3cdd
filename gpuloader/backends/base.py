"""What the layers above know of a back end."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from gpuloader.core.byte_buffer import ByteBuffer
from gpuloader.core.stopwatch import Stopwatch
from gpuloader.core.tree import Tree
from gpuloader.core.workers import Workers
from gpuloader.plan.cached import CachedPixels
from gpuloader.plan.job import Images, Job
from gpuloader.plan.passes import PassList

DAMAGED_SCAN = (
    "the JPEG's compressed data is damaged or ends early; replace the file, or set "
    "PIL.ImageFile.LOAD_TRUNCATED_IMAGES = True to take what Pillow makes of it"
)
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
    batch_bytes: int  # of the fields that one batch under way may hold at once


class Setup(NamedTuple):
    """What a back end is built from."""

    passes: PassList | None
    layout: str
    batch_size: int | None  # None for single samples, which run as batches of one and lose that dimension
    depths: range  # how many batches may be under way, from the least that keeps it busy
    cap: MemoryCap | None = None
    tiles: PassList | None = None  # the passes before a mosaic


class Slot(Protocol):
    """What one batch under way holds."""

    staging: ByteBuffer


class Backend(ABC):
    """Runs jobs on one device, on several threads at once. The defaults are right for the host."""

    depths: range

    @abstractmethod
    def slot(self) -> AbstractContextManager[Slot]:
        """One whose buffer is empty."""

    @abstractmethod
    def run(self, job: Job, slot: Any, workers: Workers, watch: Stopwatch) -> Batch:
        """The batch is complete when this returns. Raises UnusableImageError and DeviceMemoryError."""

    @abstractmethod
    def release(self) -> None:
        """Free working memory. No batch is under way."""

    def keeps(self, images: NDArray[np.uint8]) -> bool:
        """Whether the device has a copy of this array of RGB images, which the first call may make."""
        return False

    @abstractmethod
    def with_cached(self, images: Images, cached: CachedPixels, slot: Any) -> Images:
        """The images with these pixels among them, to be read in place if it can. It may change their extents."""

    def call(self, slot: Any, function: Callable[..., Tree], *arguments: Any) -> Tree:
        """Call a function that works on the slot's finished batch."""
        return function(*arguments)

    def has_room_for(self, batch: Batch) -> bool:
        """Whether one more batch like this could be under way, from memory that nobody else has claimed."""
        return True

    def shrink(self) -> None:
        """After a DeviceMemoryError: free all that can be, and keep less from now on. No batch is under way."""
        self.release()

    def stopwatch(self) -> Stopwatch:
        return Stopwatch()

    def nearby_cores(self) -> set[int] | None:
        """The cores on the device's NUMA node, if it has one."""
        return None

    def hand_over(self, batch: Batch) -> None:  # noqa: B027 (the host has no streams to order)
        """Called on the consumer's thread just before it gets the batch."""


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
