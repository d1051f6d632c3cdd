"""The static part of a plan: what the ops settle before any image is read. It specialises the kernels."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuloader.plan.effects import Kind, needs_table

FILTERS = ("nearest", "bilinear", "bicubic")
LAYOUTS = ("NHWC", "NCHW", "HWCN")
FLOAT_TYPES = ("float32", "float16", "bfloat16")
OUTPUT_TYPES = ("uint8", *FLOAT_TYPES)
DECODER_KERNELS = (
    ("count_markers", "count the data and markers in each section of a scan"),
    ("unstuff", "strip byte stuffing and markers"),
    ("huffman_sync", "find block boundaries in each section"),
    ("huffman_link", "join the sections into entry points"),
    ("huffman_decode", "decode the coefficients of the crop's blocks"),
    ("idct", "turn those blocks into Y, Cb and Cr planes"),
)


def output_type(name: str) -> np.dtype[Any]:
    if name == "bfloat16":
        # This teaches NumPy the name. Done always, it would add half to the time to the first batch.
        import ml_dtypes  # noqa: F401
    return np.dtype(name)


@dataclass(frozen=True)
class Normalization:
    mean: tuple[float, ...]
    std: tuple[float, ...]
    dtype: str

    def levels(self) -> NDArray[np.float32]:
        """By torchvision's float32 arithmetic."""
        mean, std = (np.array(values, np.float32)[:, None] for values in (self.mean, self.std))
        return ((np.arange(256, dtype=np.float32) / np.float32(255) - mean) / std).astype(np.float32)

    def table(self) -> NDArray[Any]:
        """For each channel and byte, the bits of the result."""
        results = self.levels().astype(output_type(self.dtype))
        return results.view(f"u{results.itemsize}")


@dataclass(frozen=True)
class Outline:
    decoded: bool | None = False  # None if only the samples themselves will tell
    decodes: bool = False
    exif_orientation: bool = True
    size: tuple[int, int] | None = None
    resizes: tuple[str, ...] = ()
    effects: tuple[frozenset[Kind], ...] = ()  # the kinds that each step may have
    normalization: Normalization | None = None
    erasures: int = 0
    mixed_classes: int = 0

    @property
    def dtype(self) -> np.dtype[Any]:
        return output_type(self.normalization.dtype if self.normalization else "uint8")

    @property
    def pass_filters(self) -> tuple[str, ...]:
        """The filter of each pass over the pixels. Resizes round, so two of them cannot share a pass."""
        return self.resizes or ("nearest",)

    @property
    def levels(self) -> NDArray[np.float32]:
        """For each channel and byte, its value before the cast to the output's type."""
        return self.normalization.levels() if self.normalization else np.tile(np.arange(256, dtype=np.float32), (3, 1))

    def geometry_kernels(self, layout: str | None) -> list[tuple[str, str]]:
        """With a `layout`, the last one writes the batch."""
        kernels = []
        for index, name in enumerate(self.pass_filters):
            steps = ["upsample", "convert to RGB"] if self.decodes and index == 0 else []
            steps += ["resize"] * bool(self.resizes) + ["crop", "flip"]
            steps += self._last_steps(layout) if layout and index == len(self.pass_filters) - 1 else []
            taps = f"{name} weights" if self.resizes else "source positions"
            kernels += [("resize_taps", f"{taps} for each row and column"), ("resample", ", ".join(steps))]
        return kernels

    def later_kernels(self, layout: str) -> list[tuple[str, str]]:
        kernels = []
        for kinds in self.effects:
            kernels += [("levels", "a table of levels for each image")] * needs_table(kinds)
            kernels.append(("effect", f"for each image its own of: {', '.join(k.name.lower() for k in sorted(kinds))}"))
        return [*kernels, ("finish", ", ".join(self._last_steps(layout)))]

    def _last_steps(self, layout: str) -> list[str]:
        steps = {"normalize": self.normalization, "erase": self.erasures, "mix": self.mixed_classes}
        return [*(name for name, present in steps.items() if present), f"store {self.dtype} {layout}"]


def image_shape(layout: str, batch: Any, height: Any, width: Any) -> tuple[Any, ...]:
    return tuple(map({"N": batch, "H": height, "W": width, "C": 3}.get, layout))
