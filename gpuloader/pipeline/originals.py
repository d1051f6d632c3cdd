"""Takes a model's boxes back to the picture that they were found in."""

from typing import Any

import numpy as np
from numpy.typing import NDArray


def original_boxes(boxes: Any, to_original: Any, original_size: Any = None) -> NDArray[np.float32]:
    """Map boxes in a delivered image back to the original picture, in the pixels that its annotations count in.

    It takes arrays of NumPy, CuPy or any of the frameworks, on any device, and returns a NumPy array.

    Args:
        boxes: Left, top, right and bottom in pixels: (n, 4) for one image, or (batch, n, 4).
        to_original: The field of this name from `batch(..., to_original=True)`, for that image or the whole batch.
        original_size: Likewise. The results are then clamped to the picture.

    Example:
        >>> picture = gl.from_tensors({"image": np.zeros((100, 200, 3), np.uint8)})
        >>> batch = next(iter(gl.Loader(picture.map(gl.letterbox(50)).batch(1, to_original=True))))
        >>> gl.original_boxes([[0, 0, 25, 50]], batch["to_original"][0], batch["original_size"][0]).tolist()
        [[0.0, 0.0, 100.0, 100.0]]
    """
    boxes, matrices = _on_host(boxes), _on_host(to_original)
    boxes = boxes.reshape(0, 4) if boxes.shape == (0,) else boxes
    if boxes.ndim < 2 or boxes.shape[-1] != 4 or matrices.shape != (*boxes.shape[:-2], 3, 3):
        raise ValueError(
            f"original_boxes got boxes of shape {boxes.shape} and to_original of shape {matrices.shape}; pass (n, 4) "
            'with batch["to_original"][i], or (batch, n, 4) with the whole field'
        )
    corners = boxes[..., [[0, 1], [2, 1], [0, 3], [2, 3]]]
    mapped = np.einsum("...ij,...nkj->...nki", matrices[..., :2], corners) + matrices[..., None, None, :, 2]
    points = mapped[..., :2] / mapped[..., 2:]
    if original_size is not None:
        points = points.clip(0, _on_host(original_size)[..., None, None, ::-1])
    return np.concatenate([points.min(axis=-2), points.max(axis=-2)], axis=-1, dtype=np.float32)


def _on_host(values: Any) -> NDArray[np.float64]:
    if hasattr(values, "detach"):
        values = values.detach().cpu().double()
    return np.asarray(values.get() if hasattr(values, "get") else values, np.float64)
