"""The layouts and types that a batch of images can have."""

from typing import Any

import numpy as np

LAYOUTS = ("NHWC", "NCHW", "HWCN")
FLOAT_TYPES = ("float32", "float16", "bfloat16")
OUTPUT_TYPES = ("uint8", *FLOAT_TYPES)
# For each of Pillow's modes: the type of a value, and the number of channels.
MODES: dict[str, tuple[np.dtype[Any], int]] = {
    "RGB": (np.dtype(np.uint8), 3),
    "L": (np.dtype(np.uint8), 1),
    "RGBA": (np.dtype(np.uint8), 4),
    "I;16": (np.dtype(np.uint16), 1),
    "F": (np.dtype(np.float32), 1),
}
PIXEL_MODES = ("RGBA", "I;16", "F")  # these have kernels of their own, for geometry only. L runs as gray RGB


def output_type(name: str) -> np.dtype[Any]:
    if name == "bfloat16":
        # This teaches NumPy the name. Done always, it would add half to the time to the first batch.
        import ml_dtypes  # noqa: F401
    return np.dtype(name)


def type_name(dtype: Any) -> Any:
    """Of a framework's dtype. `np.float16` is a class, and PyTorch's dtypes only print their names."""
    if isinstance(dtype, type):
        return dtype.__name__
    return getattr(dtype, "name", None) or (str(dtype)[6:] if str(dtype).startswith("torch.") else dtype)


def image_shape(layout: str, batch: Any, height: Any, width: Any, channels: int = 3) -> tuple[Any, ...]:
    return tuple(map({"N": batch, "H": height, "W": width, "C": channels}.get, layout))
