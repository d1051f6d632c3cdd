"""Compares the boxes, masks and second images of a data set with its images."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np

from gpuloader.batch.definition import Definition
from gpuloader.batch.host_ops import HostOps
from gpuloader.batch.mask_fields import blamed_on_field, file_or_value, fitting_turns
from gpuloader.batch.object_fields import ragged
from gpuloader.batch.target_fields import TargetFields
from gpuloader.codecs.conversion import Doubt
from gpuloader.codecs.host import stored_shape
from gpuloader.core.annotations import UNKNOWN, Coordinates
from gpuloader.core.columns import Files, on_host
from gpuloader.core.ragged import Indexes, Ragged
from gpuloader.core.rng import Draws
from gpuloader.core.targets import BOXES, IMAGE, KINDS, Targets
from gpuloader.core.workers import Inline
from gpuloader.plan.orientations import Orientations, turned
from gpuloader.plan.points import in_pixels
from gpuloader.sources.annotations.table import AnnotatedTable
from gpuloader.sources.table import FileTable

_NO_AREA, _OUTSIDE, _OTHER_SIZE = "boxes with no area", "boxes outside their image", "annotated sizes that do not fit"
_ROUNDING = 0.5  # pixels by which a box may pass the edge, as shares with few digits do


class TargetFindings:
    """`decoder` decodes one image."""

    def __init__(self, table: FileTable, definition: Definition, decoder: HostOps) -> None:
        self._table, self._decoder = table, decoder
        self._targets, self._unchecked = definition.targets.among(table.spec or ()), list[str]()
        if definition.calls:  # a function may make or mend any field, so only the source's own boxes are judged
            own = table.targets.of(BOXES) if isinstance(table, AnnotatedTable) else []
            self._targets = Targets(dict.fromkeys(own, BOXES), upright=definition.targets.upright)
            self._unchecked = [name for name in definition.targets.of(*KINDS) if name not in own]
        ops = None if definition.image_calls else definition.ops
        self._exif = not ops or ops.first_passes.decode.exif_orientation
        self._doubts: dict[int, list[tuple[str, str]]] = {}

    def examine(self, row: int, image: bytes) -> None:
        """Raises if a target of this good image makes the sample a bad one, by the loader's own code."""
        height, width, orientation = stored_shape(image)
        exif, columns, assumed = np.array([orientation]), self._table.columns(np.array([row])), list[Doubt]()
        applied = exif if self._exif else np.ones_like(exif)
        images = Orientations(turned(np.array([[height, width]]), applied), exif, applied, self._targets.upright)
        TargetFields(columns, self._targets, images, self._table.folder, Inline(), lambda _, each: assumed.append(each))
        for name in self._targets.of(IMAGE):
            with blamed_on_field(name, columns[name]):
                second = self._second_shape(columns[name])
                fitting_turns(
                    name, second[:, :2], second[:, 2] * (second[:, 2] > 1), images, lambda _, each: assumed.append(each)
                )
        boxes = [ragged(name, BOXES, columns[name]) for name in self._targets.of(BOXES)]
        doubts = [(each.kind, f"it {each.text}") for each in assumed if each.kind == "orientation"][:1]
        if doubts := doubts + [doubt for column in boxes for doubt in _doubts(column, images)]:
            self._doubts[row] = doubts

    def report(self) -> list[str]:
        """What the loader delivers as it is, but is likely wrong."""
        doubts = [(row, *doubt) for row, own in sorted(self._doubts.items()) for doubt in own]
        lines = [f"doubtful: {self._table.name(row)}: {text}" for row, _, text in doubts]
        if self._targets.of(BOXES):
            counts = Counter(kind for _, kind, _ in doubts)
            lines.append("; ".join(f"{kind}: {counts[kind]:,}" for kind in (_NO_AREA, _OUTSIDE, _OTHER_SIZE)))
        if self._unchecked:
            lines.append(f"not checked, since a function may change them: {', '.join(self._unchecked)}")
        return lines

    def _second_shape(self, column: Any) -> Indexes:
        if isinstance(column, Files):
            data = column.table.read(column.rows[0])
        else:
            data = file_or_value(on_host(column)[0], self._table.folder, 0)
        decoded, _ = self._decoder.apply([data], Draws(0, 0, np.array([0])))
        return np.array([stored_shape(data) if isinstance(data, bytes) else (*decoded.fields.shape[1:3], 1)])


def _doubts(column: Ragged, images: Orientations) -> Iterator[tuple[str, str]]:
    """The kind and the text of each, for the boxes of one image."""
    boxes, sizes, stored = column.values, np.full((1, 2), UNKNOWN), turned(images.sizes, images.applied)
    if isinstance(column, Coordinates):
        boxes, sizes = in_pixels(column, images.upright_sizes)
        if sizes[0, 0] > 0 and sizes.tolist() not in (stored.tolist(), images.upright_sizes.tolist()):
            yield _OTHER_SIZE, f"it is annotated as {_size(sizes[0])}, but is {_size(stored[0])}"
    (frame,) = turned(images.sizes, images.fitting(sizes)[0])  # the picture that the boxes were drawn on
    starts, ends, limits = boxes[:, :2], boxes[:, 2:], frame[::-1]
    has_area = (ends - starts).min(axis=1) > 0
    is_beyond = np.minimum(ends, limits - starts).min(axis=1) <= 0
    reaches_out = ((starts < -_ROUNDING) | (ends > limits + _ROUNDING)).any(axis=1)
    for at in np.flatnonzero(~has_area | is_beyond | reaches_out):
        box = f"box {at + 1} ({', '.join(f'{value:g}' for value in boxes[at].round(1))})"
        if has_area[at]:
            verb = "lies" if is_beyond[at] else "reaches"
            yield _OUTSIDE, f"{box} {verb} outside the image, which is {_size(frame)}"
        else:
            yield _NO_AREA, f"{box} has no area"


def _size(size: Indexes) -> str:
    return f"{size[1]} wide and {size[0]} high"
