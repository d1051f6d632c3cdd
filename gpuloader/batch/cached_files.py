"""cache() before decode(): each file is read once, and later copied from memory."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuloader.batch.reading import ImageReader
from gpuloader.codecs.jpeg_header import HEADER, parse_headers
from gpuloader.core.byte_buffer import ALIGNMENT
from gpuloader.core.cache_memory import CacheMemory
from gpuloader.core.columns import Files
from gpuloader.core.jit import jit_nogil
from gpuloader.core.workers import Workers
from gpuloader.errors import UnusableImageError
from gpuloader.sources.reader import EXTENT, Buffer, Reader
from gpuloader.sources.table import FileTable

_UNSEEN, _KEPT, _BAD = range(3)  # an extent's status
_BAD_FILE = np.array((0, 0, _BAD), EXTENT).tobytes()


class FileKeepingReader(ImageReader):
    def __init__(self, memory: CacheMemory, for_targets: bool) -> None:
        super().__init__(for_targets)
        self._files = _CachedFiles(memory)


def forget_files(memory: CacheMemory, row: int) -> None:
    """A bad sample is read anew each time, since its file may be mended."""
    for owner, table in list(memory.tables.items()):
        if isinstance(owner, FileTable):
            table[row] = _BAD_FILE


class _CachedFiles(Reader):
    def __init__(self, memory: CacheMemory) -> None:
        super().__init__()
        self._memory = memory

    def read(self, files: Files, buffer: Buffer, workers: Workers, oriented: bool) -> tuple[NDArray[Any], NDArray[Any]]:
        known = self._memory.records(files.table, files.rows, EXTENT)
        kept, missing = np.flatnonzero(known["status"] == _KEPT), np.flatnonzero(known["status"] != _KEPT)
        extents, headers, buffer.used = np.zeros(len(known), EXTENT), np.zeros(len(known), HEADER), 0
        if len(missing):
            try:
                read = super().read(Files(files.table, files.rows[missing]), buffer, workers, oriented)
            except UnusableImageError as error:
                error.place = int(missing[error.place])
                raise
            extents[missing], headers[missing] = read
            new = missing[known["status"][missing] == _UNSEEN]
            self._keep(Files(files.table, files.rows[new]), extents[new], buffer)
        if len(kept):
            extents[kept] = copied = self._copied(known[kept], buffer)
            headers[kept] = parse_headers(buffer.data, copied, oriented)
        return extents, headers

    def _keep(self, files: Files, extents: NDArray[Any], buffer: Buffer) -> None:
        memory, table = self._memory, self._memory.tables[files.table]
        fits = memory.fitting(extents["length"])
        for row, (start, length, _) in zip(files.rows[fits].tolist(), extents[fits].tolist(), strict=True):
            if row not in table and (at := memory.allocate(length)) is not None:
                memory.data[at : at + length] = buffer.data[start : start + length]
                table.setdefault(row, np.array((at, length, _KEPT), EXTENT).tobytes())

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
