from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuloader.core import checks
from gpuloader.errors import UnusableImageError
from gpuloader.ops.base import public


@dataclass(frozen=True, repr=False)
class OneHot:
    """The one op on labels. It runs on the host, a batch at a time."""

    num_classes: int
    smoothing: float

    def encode(self, labels: NDArray[Any]) -> NDArray[np.float32]:
        """The first axis is the batch."""
        self.require_integers(labels.dtype)
        if len(wrong := np.argwhere((labels < 0) | (labels >= self.num_classes))):
            label = labels[tuple(wrong[0])]
            raise UnusableImageError(wrong[0, 0], f"its label is {label}, but {self} takes 0 to {self.num_classes - 1}")
        floor = self.smoothing / self.num_classes
        rows = np.full((labels.size, self.num_classes), floor, np.float32)
        rows[np.arange(labels.size), labels.ravel().astype(np.int64)] = 1 - self.smoothing + floor
        return rows.reshape(len(labels), *self.shape(labels.shape[1:]))

    def shape(self, label: tuple[Any, ...]) -> tuple[Any, ...]:
        """Of one sample's result. A label of shape (1,) is a scalar."""
        return *(() if label == (1,) else label), self.num_classes

    def require_integers(self, dtype: np.dtype[Any]) -> None:
        if dtype.kind not in "iub":
            raise TypeError(f"{self} got labels of {dtype}; pass class numbers")

    def __repr__(self) -> str:
        return f"one_hot(num_classes={self.num_classes}, smoothing={self.smoothing})"


@public
def one_hot(num_classes: int, smoothing: float = 0.0) -> OneHot:
    """Turn each label into float32 class probabilities, with `smoothing` spread evenly over all classes."""
    return OneHot(checks.integer("num_classes", num_classes, 1, 1 << 24), checks.probability("smoothing", smoothing))
