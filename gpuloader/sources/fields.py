"""Captions, ids and other values beside the images, held in arrays."""

import itertools
import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuloader.core.columns import objects

EXACT_FLOATS = 2**53


@dataclass(frozen=True, eq=False)
class Packed:
    """Text, bytes and lists of any length, one after another. Each starts with a letter for its type."""

    data: NDArray[np.uint8]
    lengths: NDArray[np.int64]
    ends: NDArray[np.int64]
    dtype = np.dtype(object)

    @classmethod
    def of(cls, values: Iterable[Any]) -> "Packed":
        parts = list(map(_encode, values))
        return cls.split(np.frombuffer(b"".join(parts), np.uint8), np.fromiter(map(len, parts), np.int64))

    @classmethod
    def of_text(cls, texts: Sequence[str]) -> "Packed":
        """As `of`, with no Python for each."""
        parts = list(map(str.encode, texts, itertools.repeat("utf-8"), itertools.repeat("surrogatepass")))
        data = np.frombuffer(b"t".join([b"", *parts]), np.uint8)
        return cls.split(data, np.fromiter(map(len, parts), np.int64, len(parts)) + 1)

    @classmethod
    def split(cls, data: NDArray[np.uint8], lengths: NDArray[np.int64]) -> "Packed":
        return cls(data, lengths, np.cumsum(lengths))

    @property
    def shape(self) -> tuple[int]:
        return (len(self.ends),)

    def __getitem__(self, rows: Any) -> Any:
        if isinstance(rows, np.ndarray):
            ends = self.ends[rows]
            spans = map(slice, (ends - self.lengths[rows]).tolist(), ends.tolist())
            return objects(map(_decode, map(bytes, map(self.data.data.__getitem__, spans))))
        return _decode(self.data[self.ends[rows] - self.lengths[rows] : self.ends[rows]].tobytes())


@dataclass(frozen=True, eq=False)
class MultiHot:
    """Several classes for each row. Only the rows in use become vectors, since all of them could take gigabytes."""

    numbers: NDArray[np.int64]  # of the classes, row after row
    starts: NDArray[np.int64]  # of each row's numbers, and the end of the last
    width: int
    dtype = np.dtype(np.float32)
    ndim = 2

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.starts) - 1, self.width

    def __getitem__(self, rows: Any) -> NDArray[np.float32]:
        starts, ends = np.atleast_1d(self.starts[rows], self.starts[rows + 1])
        counts, vectors = ends - starts, np.zeros((len(starts), self.width), np.float32)
        places = np.arange(counts.sum()) + np.repeat(ends - np.cumsum(counts), counts)
        vectors[np.repeat(np.arange(len(counts)), counts), self.numbers[places]] = 1
        return vectors if np.ndim(rows) else vectors[0]


class FilePath(str):
    """It stands for a file that a table does not hold, so it stays text in a field of bytes."""

    __slots__ = ()


Field = NDArray[Any] | Packed
Labels = NDArray[Any] | MultiHot  # int64 class numbers, or float32 numbers or vectors


def _encode(value: Any) -> bytes:
    if isinstance(value, bytes):
        return b"b" + value
    if isinstance(value, str):
        return (b"p" if isinstance(value, FilePath) else b"t") + value.encode(errors="surrogatepass")
    # A dict would be taken for further fields, so it stays JSON.
    return (b"t" if isinstance(value, dict) else b"j") + json.dumps(value, default=_for_json).encode()


def _for_json(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else str(value)


def is_file_struct(value: Any) -> bool:
    """Whether it is what Hugging Face stores for an image."""
    return isinstance(value, dict) and value.keys() == {"bytes", "path"}


def file_in(struct: dict[str, Any]) -> bytes | str | None:
    return struct["bytes"] or struct["path"] or struct["bytes"]  # type: ignore[no-any-return]


def _decode(data: bytes) -> Any:
    kind, value = data[:1], data[1:]
    if kind == b"p":
        return FilePath(value.decode(errors="surrogatepass"))
    return json.loads(value) if kind == b"j" else value if kind == b"b" else value.decode(errors="surrogatepass")


def text_or_bytes(data: bytes) -> str | bytes:
    try:
        return data.decode()
    except UnicodeDecodeError:
        return data


def rounds_integers(array: NDArray[Any], parts: Sequence[Any]) -> bool:
    """Whether an array that was made of these values has turned ids into floats that are too short for them."""
    if array.dtype.kind != "f" or not (np.abs(array) >= EXACT_FLOATS).any():
        return False
    cells = (cell for part in parts for cell in np.array(part, object).flat)
    return any(isinstance(cell, int | np.integer) and abs(int(cell)) > EXACT_FLOATS for cell in cells)


def as_field(values: Sequence[Any]) -> Field:
    """Numbers of one shape make an ordinary array."""
    if not any(isinstance(value, str | bytes) for value in values):
        try:
            if (array := np.array(values)).dtype.kind in "biuf" and not rounds_integers(array, [values]):
                return array
        except ValueError:  # lists of different lengths
            pass
    return Packed.of(values)


def join(parts: Sequence[Field], present: NDArray[np.bool_]) -> Field:
    """The parts hold the values of the `present` rows. The other rows get zeros or empty text."""
    parts = [part for part in parts if part.shape[0]]
    arrays = [part for part in parts if isinstance(part, np.ndarray)]
    alike = len(arrays) == len(parts) and len({array.shape[1:] for array in arrays}) == 1
    if alike and not rounds_integers(joined := np.concatenate(arrays), arrays):
        return _spread(joined, present)
    packed = [part if isinstance(part, Packed) else Packed.of(part.tolist()) for part in parts] or [Packed.of([])]
    lengths = _spread(np.concatenate([part.lengths for part in packed]), present)
    return Packed.split(np.concatenate([part.data for part in packed]), lengths)


def _spread(values: NDArray[Any], present: NDArray[np.bool_]) -> NDArray[Any]:
    full = np.zeros((len(present), *values.shape[1:]), values.dtype)
    full[present] = values
    return full
