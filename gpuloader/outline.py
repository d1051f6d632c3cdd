"""The static part of a plan: what the ops settle before any image is read. It specialises the kernels."""

from dataclasses import dataclass
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

FILTERS = ("nearest", "bilinear", "bicubic")
LAYOUTS = ("NHWC", "NCHW", "HWCN")
FLOAT_TYPES: dict[str, np.dtype[Any]] = {
    "float32": np.dtype(np.float32),
    "float16": np.dtype(np.float16),
    "bfloat16": np.dtype(ml_dtypes.bfloat16),
}


@dataclass(frozen=True)
class Normalization:
    mean: tuple[float, ...]
    std: tuple[float, ...]
    dtype: str

    def table(self) -> NDArray[Any]:
        """For each channel and byte, the bits of the result, by torchvision's float32 arithmetic."""
        mean, std = (np.array(values, np.float32)[:, None] for values in (self.mean, self.std))
        levels = np.arange(256, dtype=np.float32) / np.float32(255)
        results = ((levels - mean) / std).astype(FLOAT_TYPES[self.dtype])
        return results.view(f"u{results.itemsize}")


@dataclass(frozen=True)
class Outline:
    decoded: bool | None = False  # None if only the samples themselves will tell
    decodes: bool = False
    exif_orientation: bool = True
    size: tuple[int, int] | None = None
    resizes: tuple[str, ...] = ()
    normalization: Normalization | None = None

    @property
    def dtype(self) -> np.dtype[Any]:
        return FLOAT_TYPES[self.normalization.dtype] if self.normalization else np.dtype(np.uint8)

    @property
    def pass_filters(self) -> tuple[str, ...]:
        """The filter of each pass over the pixels. Resizes round, so two of them cannot share a pass."""
        return self.resizes or ("nearest",)

    def kernels(self, layout: str) -> list[tuple[str, str]]:
        """The name and work of each kernel launch that a batch takes."""
        decoder = [
            ("survey", "count the data and markers in each section of a scan"),
            ("unstuff", "strip byte stuffing and markers"),
            ("huffman_sync", "find block boundaries in each section"),
            ("huffman_link", "join the sections into entry points"),
            ("huffman_decode", "decode the coefficients of the crop's blocks"),
            ("idct", "turn those blocks into Y, Cb and Cr planes"),
        ]
        kernels = decoder if self.decodes else []
        for index, name in enumerate(self.pass_filters):
            steps = ["upsample", "convert to RGB"] if self.decodes and index == 0 else []
            steps += ["resize"] * bool(self.resizes) + ["crop", "flip"]
            if index == len(self.pass_filters) - 1:
                steps += ["normalize"] * bool(self.normalization) + [f"store {self.dtype} {layout}"]
            taps = f"{name} weights" if self.resizes else "source positions"
            kernels += [("resize_taps", f"{taps} for each row and column"), ("resample", ", ".join(steps))]
        return kernels


def image_shape(layout: str, batch: Any, height: Any, width: Any) -> tuple[Any, ...]:
    return tuple(map({"N": batch, "H": height, "W": width, "C": 3}.get, layout))
