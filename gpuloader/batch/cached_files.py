"""cache() before decode(): each file is read once, and later copied from memory."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuloader.batch.reading import ImageReader
from gpuloader.codecs.jpeg_header import HEADER, parse_headers
from gpuloader.core.byte_buffer import ALIGNMENT, EXTENT
from gpuloader.core.cache_memory import CacheMemory, records_of
from gpuloader.core.columns import Files
from gpuloader.core.jit import jit_nogil
from gpuloader.core.workers import Workers
from gpuloader.errors import UnusableImageError
from gpuloader.sources.reader import Buffer, Reader


class FileKeepingReader(ImageReader):
    def __init__(self, memory: CacheMemory, for_targets: bool) -> None:
        super().__init__(for_targets)
        self._files = _CachedFiles(memory)


class _CachedFiles(Reader):
    def __init__(self, memory: CacheMemory) -> None:
        super().__init__()
        self._memory = memory

    def read(self, files: Files, buffer: Buffer, workers: Workers, oriented: bool) -> tuple[NDArray[Any], NDArray[Any]]:
        known = records_of(self._memory.files[files.table], files.rows, EXTENT)
        kept, missing = np.flatnonzero(known["status"]), np.flatnonzero(known["status"] == 0)
        extents, headers, buffer.used = np.zeros(len(known), EXTENT), np.zeros(len(known), HEADER), 0
        if len(missing):
            new = Files(files.table, files.rows[missing])
            try:
                extents[missing], headers[missing] = super().read(new, buffer, workers, oriented)
            except UnusableImageError as error:
                error.place = int(missing[error.place])
                raise
            self._keep(new, extents[missing], buffer)
        if len(kept):
            extents[kept] = copied = self._copied(known[kept], buffer)
            headers[kept] = parse_headers(buffer.data, copied, oriented)
        return extents, headers

    def _keep(self, files: Files, extents: NDArray[Any], buffer: Buffer) -> None:
        memory, table = self._memory, self._memory.files[files.table]
        fits = memory.fitting(extents["length"])
        for row, (start, length, _) in zip(files.rows[fits].tolist(), extents[fits].tolist(), strict=True):
            if row not in table and row not in memory.bad_rows and (at := memory.allocate(length)) is not None:
                memory.data[at : at + length] = buffer.data[start : start + length]
                table[row] = np.array((at, length, 1), EXTENT).tobytes()

    def _copied(self, known: NDArray[Any], buffer: Buffer) -> NDArray[Any]:
        rooms = (-(-known["length"] // ALIGNMENT) + 1) * ALIGNMENT  # decoders read past a file's end
        extents, first = np.zeros(len(known), EXTENT), -(-buffer.used // ALIGNMENT) * ALIGNMENT
        extents["start"], extents["length"] = first + np.cumsum(rooms) - rooms, known["length"]
        buffer.reserve(end := first + int(rooms.sum()))
        buffer.used = end
        _copy(buffer.data, extents, self._memory.data, known)
        return extents


@jit_nogil
def _copy(data: NDArray[np.uint8], extents: NDArray[Any], kept: NDArray[np.uint8], known: NDArray[Any]) -> None:
    for place in range(len(extents)):
        source, target = kept[known[place].start :], data[extents[place].start :]
        for index in range(extents[place].length):
            target[index] = source[index]
