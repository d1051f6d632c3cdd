"""targets(), and what it means for the stages after it."""

import functools
from collections.abc import Mapping
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np

from gpuloader.batch.definition import Definition
from gpuloader.batch.target_fields import present
from gpuloader.core import checks, tree
from gpuloader.core.channels import is_channels_first
from gpuloader.core.elements import Call, function_name
from gpuloader.core.rng import Draw
from gpuloader.core.targets import IMAGE, KINDS, MASK, PLAIN, FlipPairs, Targets
from gpuloader.core.tree import Tree


def with_targets(
    definition: Definition, given: Mapping[str, Any], mask_fill: Any, flip_pairs: Any, upright: Any
) -> Definition:
    if definition.has_pixel_ops or definition.batching:
        raise ValueError("targets() follows an op or batch(), which has left those fields behind; put it first")
    if not given and mask_fill is None and flip_pairs is None and upright is None:
        raise ValueError('targets() names no field; pass each one\'s kind, as in .targets(mask="mask", boxes="boxes")')
    if "image" in given:
        raise ValueError('targets() got the field "image", which is the one that the others follow; leave it out')
    old = definition.targets
    upright = old.upright if upright is None else checks.flag("targets' upright", upright)
    if definition.source.targets.upright and not upright:
        raise ValueError(f"{definition.source.description} counts in shares of the upright picture; drop upright=False")
    new = {
        name: PLAIN if kind is None else checks.choice(f"the kind of {name!r}", kind, KINDS)
        for name, kind in given.items()
    }
    required = old.required.difference(new) | {name for name, kind in new.items() if kind != PLAIN}
    targets = Targets(
        {**old.kinds, **new}, old.flip_pairs if flip_pairs is None else _pairs(flip_pairs), {}, required, upright
    )
    targets = replace(targets, mask_fills={**old.mask_fills, **_fills(mask_fill, targets.of(MASK))})
    if definition.input_spec is not None:
        present(replace(targets, required=required.union(new)), definition.input_spec)
    return replace(definition, targets=targets)


def _fills(given: Any, masks: list[str]) -> dict[str, float]:
    fills = {} if given is None else dict(given) if isinstance(given, Mapping) else dict.fromkeys(masks, given)
    if given is not None and not (fills and set(fills) <= set(masks)):
        raise ValueError(f'mask_fill is {given!r}, but the fields of the kind "mask" are {masks}; give it for those')
    if not all(isinstance(fill, Real) for fill in fills.values()):
        raise TypeError(f"mask_fill is {given!r}; pass a number, or a dict with one for each mask")
    return fills


def _pairs(given: Any) -> FlipPairs:
    pairs = [
        [checks.integer("one of flip_pairs", each, 0) for each in checks.items(pair)] for pair in checks.items(given)
    ]
    if any(len(pair) != 2 for pair in pairs) or len({each for pair in pairs for each in pair}) < 2 * len(pairs):
        raise ValueError(f"flip_pairs is {given!r:.200}; pass pairs such as [(1, 2), (3, 4)], with no keypoint twice")
    return tuple((left, right) for left, right in pairs)


def on_images(call: Call, function: Any, targets: Targets) -> Call:
    """For a function that gets only a picture, and so cannot move the targets. Second images get the same draws."""
    return call._replace(function=functools.partial(_on_images, call, function_name(function), targets))


def _on_images(call: Call, name: str, targets: Targets, element: Tree, draw: Draw) -> Tree:
    element = tree.change(element, "image", lambda image: _checked(call, name, image, draw))
    seconds = targets.among(element).of(IMAGE) if isinstance(element, Mapping) else []
    return {**element, **{each: _checked(call, name, element[each], draw) for each in seconds}} if seconds else element


def _checked(call: Call, name: str, image: Any, draw: Draw) -> Any:
    before, result = _sides(image), call.function(image, draw)
    if before and _sides(result) not in ((), before) and tuple(np.shape(result)[1:]) != before:
        raise ValueError(
            f"{name} changes the image's size, but after an op it gets only the image, so the targets would not fit; "
            "use ops in its place, or put it before all ops, where it gets the whole element"
        )
    return result


def _sides(image: Any) -> tuple[int, ...]:
    """Its height and width, or nothing if it is no picture."""
    shape = tuple(np.shape(image) if hasattr(image, "getbands") else getattr(image, "shape", ()))
    return () if len(shape) < 2 else shape[1:] if is_channels_first(shape) else shape[:2]
