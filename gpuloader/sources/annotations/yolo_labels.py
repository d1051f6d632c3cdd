"""Reads YOLO's label files, which have a line for each object."""

import math
from array import array
from collections import Counter
from typing import Any

import numpy as np

from gpuloader.core.annotations import FRACTIONS, Coordinates
from gpuloader.core.ragged import Ragged, starts_of
from gpuloader.sources.annotations.matching import read_text
from gpuloader.sources.annotations.yolo_doubts import pose_shape
from gpuloader.sources.notes import Notes

# A box may reach past the edge, but a number this large is a pixel's, or a keypoint's visibility.
_NO_SHARE = 2


class Objects:
    """Gathers those of one image after the other."""

    def __init__(self, classes: int, keypoints: tuple[int, int] | None) -> None:
        self._classes, self._keypoints = classes, keypoints
        self._counts, self._labels, self._boxes, self._points = array("q"), array("q"), array("f"), array("f")
        self.polygons = 0
        self._poses = Counter[tuple[int, int]]()  # the polygons that would fit each kpt_shape

    def add_image(self, path: str | None) -> None:
        before = len(self._labels)
        for number, line in enumerate(read_text(path).splitlines() if path else (), 1):
            if (words := line.split()) and not words[0].startswith("#"):
                try:
                    self._add(_numbers(words))
                except ValueError as error:
                    raise ValueError(f"{path}, line {number}: {error}") from None
        self._counts.append(len(self._labels) - before)

    def fields(self) -> dict[str, Any]:
        starts, sizes = starts_of(self._counts), np.full((len(self._counts), 2), FRACTIONS, np.int64)
        fields = {
            "boxes": Coordinates(np.array(self._boxes, np.float32).reshape(-1, 4), starts, sizes),
            "labels": Ragged(np.array(self._labels, np.int64), starts),
        }
        if self._keypoints:
            points = np.array(self._points, np.float32).reshape(-1, *self._keypoints)
            if points.shape[2] == 2:  # ultralytics takes a negative coordinate for a missing point
                points = np.dstack([points, (points >= 0).all(axis=2)])
            fields["keypoints"] = Coordinates(points, starts, sizes)
        return fields

    def warn_of_doubts(self, notes: Notes) -> None:
        for shape, count in self._poses.most_common(1):
            if 2 * count > self.polygons:
                notes.warn(
                    f"{count:,} lines are read as polygons, but look like a box and keypoints; if they are, their "
                    f"boxes are wrong until you write kpt_shape: {list(shape)} in the config"
                )
        if self._keypoints and self._keypoints[1] == 2:
            points = np.frombuffer(self._points, np.float32).reshape(-1, 2)
            if count := int(np.count_nonzero(~points.any(axis=1))):
                notes.warn(
                    f"{count:,} keypoints lie at 0 0 and count as visible, as in ultralytics; if they are missing, "
                    "write -1 -1 for them"
                )

    def _add(self, values: list[float]) -> None:
        label, shares = values[0], values[1:]
        if self._keypoints:
            count, numbers = self._keypoints
            if len(shares) != 4 + count * numbers:
                raise ValueError(
                    f"it has {len(values)} numbers, but a class, a box and kpt_shape {[count, numbers]} make "
                    f"{5 + count * numbers}; correct the line or kpt_shape"
                )
            self._points.extend(shares[4:])
            shares = shares[:4] + shares[4::numbers] + shares[5::numbers]
        elif len(shares) < 4 or len(shares) % 2:
            raise ValueError(
                f"it has {len(values)} numbers; write the class and then the centre, width and height, or a polygon's "
                f"points{'. If it has keypoints, give kpt_shape in the config' * (len(values) > 6)}"
            )
        if not (label.is_integer() and 0 <= label < self._classes):
            raise ValueError(
                f"it has the class {label:g}, but the config's classes run from 0 to {self._classes - 1}; correct the "
                "line, or names"
            )
        is_polygon = len(shares) > 4 and not self._keypoints
        if max(shares) >= _NO_SHARE or min(shares) <= -_NO_SHARE:
            raise ValueError(
                f"{max(shares, key=abs):g} is no share of the picture from 0 to 1; divide pixels by the image's width "
                f"and height{'. If the line has keypoints, give kpt_shape in the config' * is_polygon}"
            )
        if is_polygon:
            xs, ys = shares[::2], shares[1::2]
            self._boxes.extend((min(xs), min(ys), max(xs), max(ys)))
            self.polygons += 1
            if shape := pose_shape(shares):
                self._poses[shape] += 1
        else:
            x, y, width, height = shares[:4]
            self._boxes.extend((x - width / 2, y - height / 2, x + width / 2, y + height / 2))
        self._labels.append(int(label))


def _numbers(words: list[str]) -> list[float]:
    try:
        values = list(map(float, words))
    except ValueError:
        # Where spaces separate the numbers, a comma inside one is a decimal comma.
        cells = words[0].split(",") if len(words) == 1 else [word.rstrip(",").replace(",", ".") for word in words]
        try:
            values = list(map(float, cells))
        except ValueError:
            values = [math.nan]
    if not math.isfinite(sum(values)):
        raise ValueError(
            f"{' '.join(words)!r:.80} is not all numbers; write the class's number, and then the centre, width and "
            "height"
        )
    return values
