"""Moves boxes and keypoints as torchvision v2 does. Each image's transform is a 3 by 3 matrix on (x, y, 1)."""

import numpy as np
from numpy.typing import NDArray

from gpuloader.core.annotations import FRACTIONS, Coordinates
from gpuloader.core.jit import helper, jit
from gpuloader.core.ragged import Indexes, owners_of
from gpuloader.core.targets import FlipPairs
from gpuloader.plan.axes import FIRST_TRANSPOSED, MIRRORED
from gpuloader.plan.geometry import Cropping, Flipping, Resizing, Transform
from gpuloader.plan.windows import Pairs

Floats = NDArray[np.float64]
Flags = NDArray[np.bool_]


def identities(count: int) -> Floats:
    return np.tile(np.eye(3), (count, 1, 1))


def upright_matrices(orientations: Indexes, upright: Pairs) -> Floats:
    matrices = identities(len(upright))
    matrices[orientations >= FIRST_TRANSPOSED, :2, :2] = (0, 1), (1, 0)
    mirrored = MIRRORED[orientations][:, ::-1]
    matrices[:, :2, :2] *= 1 - 2 * mirrored[:, :, None]
    matrices[:, :2, 2] = mirrored * upright[:, ::-1]
    return matrices


def matrices_of(transform: Transform, before: Pairs) -> Floats:
    matrices = identities(len(before))
    if isinstance(transform, Cropping):
        matrices[:, :2, 2] = -transform.corners[:, ::-1]
    elif isinstance(transform, Resizing):
        matrices[:, 1, 1], matrices[:, 0, 0] = (transform.sizes / before).T
    elif isinstance(transform, Flipping):
        row, chosen = 1 - transform.axis, transform.chosen
        matrices[chosen, row, row], matrices[chosen, row, 2] = -1, before[chosen, transform.axis]
    else:
        matrices.reshape(-1, 9)[:, :8] = transform.records["map"]
        matrices = inverses(matrices)
        if transform.expands:  # torchvision puts the turned corners against the edges, where Pillow centres them
            matrices[:, :2, 2] = -np.minimum(matrices[:, :2, :2] * before[:, None, ::-1], 0).sum(axis=2)
    return matrices


def product(later: Floats, earlier: Floats) -> Floats:
    """Without BLAS, whose rounding varies by processor."""
    return (later[:, :, :, None] * earlier[:, None]).sum(axis=2)  # type: ignore[no-any-return]


def inverses(matrices: Floats) -> Floats:
    """In closed form, since a solver's rounding would vary by processor."""
    first, second, third = matrices.transpose(1, 0, 2)
    columns = np.stack([np.cross(second, third), np.cross(third, first), np.cross(first, second)], axis=2)
    return columns / (first * columns[:, :, 0]).sum(axis=1)[:, None, None]  # type: ignore[no-any-return]


def move(values: Floats, owners: Indexes, matrices: Floats, sizes: Pairs, flips: bool, pairs: FlipPairs | None) -> None:
    """Boxes of shape (n, 4), or keypoints of shape (n, k, 3), in place, unless their owner is -1.

    `flips` says that the matrices only mirror and turn.
    """
    if values.ndim == 2:
        _move_boxes(values, owners, matrices, sizes)
        return
    _move_keypoints(values, owners, matrices, sizes, 0.5 * flips)
    if flips and pairs and len(values):
        mirrors = matrices[:, 0, 0] * matrices[:, 1, 1] < matrices[:, 0, 1] * matrices[:, 1, 0]
        (left, right), chosen = np.transpose(pairs), np.flatnonzero(mirrors[owners] & (owners >= 0))[:, None]
        values[chosen, left], values[chosen, right] = values[chosen, right], values[chosen, left]


def in_pixels(column: Coordinates, upright: Pairs) -> tuple[Floats, Pairs]:
    """The values, and the size of the picture that each image's were drawn on."""
    values, shares = column.values.astype(np.float64), column.sizes[:, :1] == FRACTIONS
    if shares.any():
        scales = np.where(shares, upright[:, ::-1], 1)[owners_of(column.starts)]
        (values.reshape(-1, 2, 2) if values.ndim == 2 else values[..., :2])[:] *= scales[:, None]
    return values, np.where(shares, upright, column.sizes)


@helper
def _mapped(matrix: Floats, x: float, y: float) -> tuple[float, float]:
    depth = matrix[2, 0] * x + matrix[2, 1] * y + matrix[2, 2]
    across, down = matrix[0, 0] * x + matrix[0, 1] * y, matrix[1, 0] * x + matrix[1, 1] * y
    return (across + matrix[0, 2]) / depth, (down + matrix[1, 2]) / depth


@jit
def _move_boxes(boxes: Floats, owners: Indexes, matrices: Floats, sizes: Pairs) -> None:
    for index in range(len(boxes)):
        if owners[index] < 0:
            continue
        box, matrix, size = boxes[index], matrices[owners[index]], sizes[owners[index]]
        # A box that is inside out must not come back with an area.
        xs, ys = (box[0], max(box[0], box[2])), (box[1], max(box[1], box[3]))
        box[0], box[1], box[2], box[3] = np.inf, np.inf, -np.inf, -np.inf
        for corner in range(4):
            x, y = _mapped(matrix, xs[corner % 2], ys[corner // 2])
            x, y = min(max(0.0, x), size[1]), min(max(0.0, y), size[0])
            box[0], box[1], box[2], box[3] = min(box[0], x), min(box[1], y), max(box[2], x), max(box[3], y)


@jit
def _move_keypoints(points: Floats, owners: Indexes, matrices: Floats, sizes: Pairs, centre: float) -> None:
    """torchvision flips a keypoint as the number of a pixel, whose `centre` is half a pixel further on."""
    for index in range(len(points)):
        if owners[index] < 0:
            continue
        matrix, size = matrices[owners[index]], sizes[owners[index]]
        for number in range(points.shape[1]):
            point = points[index, number]
            x, y = _mapped(matrix, point[0] + centre, point[1] + centre)
            point[0], point[1] = x - centre, y - centre
            # Rounding must not hide a point that lies on the first row or column.
            if not (-1e-6 < point[0] < size[1] and -1e-6 < point[1] < size[0]):
                point[2] = 0
