"""The images in a few rows of a Parquet column, which come as an Arrow array."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuloader.errors import UnusableImageError
from gpuloader.sources import remote
from gpuloader.sources.reader import MAX_FILE_BYTES, read_file
from gpuloader.sources.shards.format import TOO_LARGE

_OFFSET_TYPES = {"binary": np.int32, "large_binary": np.int64}


class Joined(NamedTuple):
    data: bytes | memoryview  # one image after another
    lengths: NDArray[np.int64]
    faults: dict[int, str]  # by place


def held_images(images: Any) -> Joined | None:
    """Arrow's own buffer, if every row holds its image's bytes."""
    if str(images.type).startswith("struct") and not images.null_count and images.type.get_field_index("bytes") >= 0:
        images = images.field("bytes")
    if str(images.type) not in _OFFSET_TYPES or images.null_count or not len(images):
        return None
    _, offsets, data = images.buffers()
    edges = np.frombuffer(offsets, _OFFSET_TYPES[str(images.type)], images.offset + len(images) + 1)[images.offset :]
    lengths = np.diff(edges).astype(np.int64)
    if not 0 < lengths.min() <= lengths.max() <= MAX_FILE_BYTES:
        return None
    return Joined(memoryview(data)[edges[0] : edges[-1]], lengths, {})


def read_images(images: Any, column: str, folder: str) -> Joined:
    """Row by row. A relative path counts from `folder`."""
    found, faults = bytes_or_paths(images), {}

    def read(place: int) -> None:
        path = None
        try:
            found[place] = read_file(path := remote.absolute(checked_path(str(found[place]), column), folder))
        except UnusableImageError as error:
            faults[place] = f"its image {path}: {error.cause}" if path else error.cause

    remote.at_once(read, [place for place, image in enumerate(found) if isinstance(image, str)])
    faults |= {place: TOO_LARGE for place, image in enumerate(found) if len(image) > MAX_FILE_BYTES}
    kept = [b"" if isinstance(image, str) or place in faults else image for place, image in enumerate(found)]
    return Joined(b"".join(kept), np.fromiter(map(len, kept), np.int64), faults)


def bytes_or_paths(images: Any) -> list[bytes | str]:
    """A row that has neither gives an empty path."""
    found = ((each.get("bytes") or each.get("path")) if isinstance(each, dict) else each for each in images.to_pylist())
    return ["" if each is None else each for each in found]


def checked_path(path: str, column: str) -> str:
    if not path or "\0" in path:
        raise UnusableImageError(0, f"its {column!r} holds no bytes and no path")
    return path
