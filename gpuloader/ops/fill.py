"""The arguments that say what shows outside an image."""

from collections.abc import Sequence
from typing import Any

from gpuloader.core import checks
from gpuloader.core.targets import BOXES, KEYPOINTS, MASKS, Targets
from gpuloader.plan.warps import PADDING_MODES, Colour, Padding

Fill = float | Sequence[float] | None
Borders = tuple[int, int, int, int]  # left, top, right, bottom


def colour(name: str, value: Any) -> Colour:
    levels = [checks.number(name, level) for level in checks.items(0 if value is None else value)]
    if len(levels) not in (1, 3) or not all(0 <= level <= 255 for level in levels):
        raise ValueError(f"{name} is {value!r}; pass one level from 0 to 255, or three for red, green and blue")
    red, green, blue = map(int, (levels * 3)[:3])
    return red, green, blue


def outside(op: str, fill: Fill, mode: str) -> tuple[Colour, str]:
    return colour(f"{op}'s fill", fill), checks.choice(f"{op}'s padding_mode", mode, PADDING_MODES)


def padding_of(op: Any) -> Padding:
    return Padding(op.padding_mode, op.fill)


def borders(op: str, padding: Any, least: int) -> Borders:
    given = checks.items(padding)
    if len(given) not in (1, 2, 4):
        raise ValueError(f"{op}'s padding is {padding!r}; pass 1, 2 or 4 integers")
    left, top, right, bottom = (
        checks.integer(f"{op}'s padding", width, least, checks.MAX_SIDE) for width in (given * 4)[:4]
    )
    return left, top, right, bottom


def accept_padding(op: Any, targets: Targets) -> None:
    if op.padding_mode != "constant":
        op.refuse_targets(targets, (BOXES, KEYPOINTS, MASKS), "repeats parts of the image, and so of its objects")
