"""What the conversions so far have made of each byte.

`ToTensor`, `ToDtype`, `Normalize` and the like change each value by itself. So they are run on an image of all 256
levels, and their result becomes the table of our `normalize`, whatever their arithmetic is.
"""

import copy
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image

from gpuloader.core import checks
from gpuloader.core.layouts import FLOAT_TYPES, type_name
from gpuloader.ops.normalize import Normalize

_LEVELS = np.arange(256, dtype=np.uint8)


@dataclass(frozen=True)
class Values:
    image: Any = field(default_factory=lambda: Image.fromarray(_LEVELS[None]).convert("RGB"))
    mean: tuple[float, ...] = (0.0,) * 3  # these two are only for people to read
    std: tuple[float, ...] = (1.0,) * 3

    def after(self, step: Any) -> "Values":
        result = step(copy.deepcopy(self.image))
        if not hasattr(step, "mean"):
            return Values(result, self.mean, self.std)
        mean, std = (checks.per_channel("its mean and std", np.ravel(each)) for each in (step.mean, step.std))
        return Values(result, mean, std)

    def gray(self, channels: int) -> "Values":
        """The levels are gray already."""
        if self.kind == "pil":
            return Values(self.image.convert("L" if channels == 1 else "RGB"))
        return Values(self.image[:1].repeat(channels, 1, 1), self.mean, self.std)

    @property
    def kind(self) -> str:
        if isinstance(self.image, torch.Tensor):
            return "tensor" if type(self.image) is torch.Tensor else "image"
        return "array" if isinstance(self.image, np.ndarray) else "pil"

    @property
    def channels(self) -> int:
        return len(self.image.getbands() if self.kind == "pil" else self.image)

    @property
    def dtype(self) -> str:
        return "uint8" if self.kind == "pil" else str(type_name(self.image.dtype))

    @property
    def table(self) -> NDArray[np.float32]:
        """By channel and byte."""
        image = np.array(self.image.convert("RGB")).transpose(2, 0, 1) if self.kind == "pil" else self.image
        return np.broadcast_to(torch.as_tensor(image).float().numpy()[:, 0], (3, 256))

    @property
    def are_bytes(self) -> bool:
        return self.dtype == "uint8" and bool((self.table == _LEVELS).all())

    @property
    def are_plain(self) -> bool:
        """Bytes, or floats from 0 to 1: what torchvision's colour transforms expect."""
        return self.are_bytes or bool(np.allclose(self.table, _LEVELS / 255, atol=0.002))

    def levels_of(self, value: Any, tolerance: float = 0) -> list[int] | None:
        """For each channel, the byte that has become this value."""
        wanted = np.array(checks.per_channel("its value", value), np.float32)[:, None]
        distances = np.abs(self.table - wanted)
        return distances.argmin(axis=1).tolist() if distances.min(axis=1).max() <= tolerance else None

    def is_cast_of(self, earlier: "Values") -> bool:
        if self.dtype not in FLOAT_TYPES:
            return False
        cast = torch.tensor(earlier.table).to(getattr(torch, self.dtype))
        return bool((cast.float().numpy() == self.table).all())

    def op(self) -> Normalize | None:
        if self.are_bytes:
            return None
        if self.dtype not in FLOAT_TYPES or not np.isfinite(self.table).all():
            raise ValueError(f"gives {self.dtype} values that no op does; end with finite {' or '.join(FLOAT_TYPES)}")
        usual = Normalize(self.mean, self.std, self.dtype)
        same = (usual.levels == self.table).all()
        return usual if same else Normalize(self.mean, self.std, self.dtype, self.table.tobytes())
