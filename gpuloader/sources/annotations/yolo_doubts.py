"""Tells a polygon's numbers from those of a box with keypoints, which a YOLO line does not say."""

_MARGIN = 0.6  # of a box's side, from its centre: a keypoint may lie a little outside


def pose_shape(shares: list[float]) -> tuple[int, int] | None:
    """The kpt_shape with which they would make a likely pose."""
    (x, y, width, height), points = shares[:4], shares[4:]
    if len(points) % 3 == 0 and set(points[2::3]) <= {0, 1, 2}:
        return len(points) // 3, 3
    marked = [point for point in zip(points[::2], points[1::2], strict=True) if max(point) > 0]
    fits = _MARGIN * 2 * min(x, 1 - x) >= width and _MARGIN * 2 * min(y, 1 - y) >= height
    inside = all(abs(across - x) <= _MARGIN * width and abs(down - y) <= _MARGIN * height for across, down in marked)
    return (len(points) // 2, 2) if fits and inside else None
