"""What cache() adds to a definition. It changes nothing else in it, so draws, traces and states stay as they are."""

from dataclasses import dataclass

from gpuloader.batch.image_ops import ImageOps
from gpuloader.core.cache_memory import CacheMemory


@dataclass(frozen=True, eq=False)
class Cache:
    """The pipelines that go on from one cache() share it."""

    memory: CacheMemory
    calls: int  # how many of the calls on samples come before it
    ops: ImageOps | None  # those between the calls and it, unless they leave the pixels as they are
