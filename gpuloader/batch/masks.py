"""Finds fields that seem to be masks, boxes or keypoints, and stay behind when only the image is moved."""

import contextlib
import io
import re
from collections.abc import Container, Mapping
from typing import Any

from PIL import Image

from gpuloader.core import tree
from gpuloader.core.channels import is_channels_first
from gpuloader.core.once import Once
from gpuloader.core.tree import Tree

_GEOMETRY = re.compile(
    r"\w*(crop|flip|zoom|scale_?jitter|shortest|mosaic|resize|rot90|rotat|affine|perspective|pad|letterbox|elastic|aug_?m)\w*(?=\()",
    re.IGNORECASE,
)
_POINT_WORDS = {"boxes": "box", "keypoints": "keypoint|landmark"}


def geometry_in(step: Any) -> str | None:
    """The name of a part that moves pixels. The repr shows it, also inside another library's list of transforms."""
    found = _GEOMETRY.search(repr(step))
    return found[0] if found else None


def other_fields(element: Tree, declared: Container[str] = ()) -> dict[Any, Any]:
    if isinstance(element, Mapping):
        return (
            {name: element[name] for name in element if name != "image" and name not in declared}
            if "image" in element
            else {}
        )
    return dict(enumerate(element[1:], 1)) if tree.is_tuple(element) else {}


def warn_of_masks(image: Any, fields: dict[Any, Any], moved_by: str, once: Once) -> None:
    shape = _shape(image)
    if len(size := shape[1:] if is_channels_first(shape) else shape[:2]) < 2:
        return
    for name, field in fields.items():
        if kind := _points_in(name, field):
            advice = (
                f'use ops, and put .targets({name}="{kind}") before them, or .targets({name}=None) if it is to stay'
            )
            once.warn(kind, f"field {name!r} looks like {kind}, but {moved_by} changes only the image; {advice}")
        if any(size in (each[:2], each[-2:]) for each in map(_shape, tree.leaves(field))):
            advice = f'use ops, and put .targets({name}="mask") before them, or "image" for a second picture'
            if not isinstance(name, str):
                advice = 'make the elements dicts, use ops, and put .targets(mask="mask") before them'
            once.warn(
                "mask",
                f"field {name!r} has the image's height and width, as a mask does, but {moved_by} changes only the "
                f"image, so the two will not line up; {advice}",
            )


def _points_in(name: Any, field: Any) -> str | None:
    """Their shape alone is too common to go by."""
    kinds = [kind for kind, word in _POINT_WORDS.items() if re.search(word, str(name), re.IGNORECASE)]
    return kinds[0] if kinds and (isinstance(field, list) or _shape(field)) else None


def _shape(value: Any) -> tuple[int, ...]:
    if isinstance(value, bytes):
        with contextlib.suppress(Exception):  # it need not be an image, and a bad one is for the run to report
            value = Image.open(io.BytesIO(value))
    return value.size[::-1] if isinstance(value, Image.Image) else tuple(getattr(value, "shape", ()))
