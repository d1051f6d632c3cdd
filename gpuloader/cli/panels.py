"""The pictures that show one view of a sample with its targets."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuloader.cli.overlays import Overlay, colour_of
from gpuloader.core.targets import BOXES, IMAGE, KEYPOINTS, LABELS, MASK, MASK_FILL, MASKS, PER_OBJECT, Targets

_WHITE = 255, 255, 255


def panels(sample: Mapping[str, Any], targets: Targets, classes: tuple[str, ...] | None) -> list[NDArray[np.uint8]]:
    """The image with its objects and its first mask, then with each further mask, then each second image.

    The sample's images are RGB bytes, and its objects have no padding.
    """
    if not targets:
        return [sample["image"]]
    overlays = {name: Overlay(sample["image"]) for name in targets.of(MASK) or [""]}
    for name in targets.of(MASK):
        overlays[name].mask(sample[name], targets.mask_fills.get(name, MASK_FILL))
    _draw_objects(next(iter(overlays.values())), sample, targets, classes)
    overlays |= {name: Overlay(sample[name]) for name in targets.of(IMAGE)}
    for name, overlay in overlays.items():
        if name and len(overlays) > 1:
            overlay.tag(name, (0, sample["image"].shape[0]), _WHITE)
    return [overlay.pixels for overlay in overlays.values()]


def _draw_objects(
    overlay: Overlay, sample: Mapping[str, Any], targets: Targets, classes: tuple[str, ...] | None
) -> None:
    """An object has one colour in all its fields, and no mask covers a line or a name."""
    for kind, draw in (MASKS, overlay.object_mask), (BOXES, overlay.box), (KEYPOINTS, overlay.keypoints):
        for name in targets.of(kind):
            for number, values in enumerate(sample[name]):
                draw(values, colour_of(number))
    for name in targets.of(BOXES)[:1] if LABELS in targets.of(PER_OBJECT) else ():
        for number, (box, label) in enumerate(zip(sample[name], sample[LABELS], strict=False)):
            overlay.tag(_name(label, classes), box[:2].tolist(), colour_of(number))


def _name(label: Any, classes: tuple[str, ...] | None) -> str:
    if isinstance(label, np.integer) and classes and 0 <= label < len(classes) and (name := classes[int(label)]):
        return name if name.isascii() else f"{label} {name}"  # the font may lack its letters
    return label.decode(errors="replace") if isinstance(label, bytes) else str(label)
