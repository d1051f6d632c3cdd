"""What a stream unpacks from one shard. It lies in a file without a name, which is gone once it is closed."""

from typing import BinaryIO

from gpuloader.core import cache
from gpuloader.sources.stored import Stored

_USUAL_EXPANSION = 4  # images hardly compress


class Unpacked:
    def __init__(self, shard: Stored) -> None:
        self.file: BinaryIO | None = None  # until it is started
        self.size, self._shard = 0, shard
        self._limit = max(cache.capacity(), _USUAL_EXPANSION * shard.size)

    def start(self) -> BinaryIO:
        """Drops what was added before."""
        self.close()
        self.file, self.size = cache.scratch_file(), 0
        return self.file

    def add(self, data: bytes | memoryview) -> int:
        """Returns where it lies."""
        assert self.file
        start, self.size = self.size, self.size + len(data)
        if self.size > self._limit:
            raise ValueError(
                f"{self._shard.location} unpacks more than {self._limit / 1e9:.3g} GB at once, but the cache holds "
                f"{cache.capacity() / 1e9:.3g} GB; raise {cache.SIZE_VARIABLE}, or write smaller shards"
            )
        self.file.write(data)
        self.file.flush()
        return start

    def close(self) -> None:
        if self.file:
            self.file.close()
