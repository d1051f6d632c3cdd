"""Calls the transforms of torchvision, timm and albumentations as they expect, without importing any of them."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from PIL import Image

from gpuloader.batch.definition import Definition
from gpuloader.batch.masks import geometry_in, other_fields, warn_of_masks
from gpuloader.core import tree
from gpuloader.core.elements import function_name
from gpuloader.core.once import Once
from gpuloader.core.tree import Tree

V1, V2, _ALBUMENTATIONS = ("torchvision.transforms.", "timm.data."), "torchvision.transforms.v2.", "albumentations."
_SEQUENTIAL = "torch.nn.modules.container"


def adapted(function: Callable[..., Any], definition: Definition) -> Callable[..., Any]:
    """What to call in its place, after the stages so far. Any other function stays as it is."""
    if home(function).startswith(_ALBUMENTATIONS):
        if definition.batching:
            raise ValueError(f"albumentations' {function_name(function)} takes one image; put it before batch()")
        return _Albumentations(function, definition.has_pixel_ops)
    first = _first_step(function)
    if definition.batching or not home(first).startswith(V1):
        return function
    if home(first).startswith(V2):
        return function if takes(first, np.empty(0)) else _V2(function, definition.has_pixel_ops)
    if hasattr(first, "lambd"):  # a Lambda, whose function may be written for arrays
        return function
    return _Adapter(
        function, definition.has_pixel_ops, wants_pillow=function_name(first) not in ("ToPILImage", "ToTensor")
    )


def moves_masks(adapter: Any) -> bool:
    return isinstance(adapter, _Albumentations) and not adapter.on_image


def home(function: Any) -> str:
    """The module whose code gets an object's arguments. A subclass that overrides that may want other ones."""
    module = str(getattr(type(function).__call__, "__module__", ""))
    return str(getattr(type(function).forward, "__module__", "")) if module == "torch.nn.modules.module" else module


def takes(transform: Any, value: Any) -> bool:
    """A v2 transform hands back untouched whatever it does not take."""
    kinds = getattr(transform, "_transformed_types", ())
    return function_name(transform) == "Identity" or any(
        isinstance(value, kind) for kind in kinds if isinstance(kind, type)
    )


def is_tensor(value: Any) -> bool:
    return hasattr(value, "requires_grad")


def _first_step(function: Any) -> Any:
    if home(function) == _SEQUENTIAL or (home(function).startswith(V1) and hasattr(function, "transforms")):
        return _first_step(next(iter(getattr(function, "transforms", function)), None))
    return function


@dataclass(frozen=True)
class _Adapter:
    """For v1 transforms, which take one image. An array goes in as a PIL image, and comes out as an array again."""

    transform: Any
    on_image: bool  # or else it gets whole elements
    wants_pillow: bool = True
    once: Once = field(default_factory=Once)

    def __call__(self, *arguments: Any) -> Tree:
        given = arguments[0] if len(arguments) == 1 else arguments
        if not self.on_image and tree.has(given, "image"):
            return self._element(given, tree.get(given, "image"))
        if self.on_image and all(isinstance(leaf, np.ndarray) for leaf in tree.leaves(given)):
            return tree.map_leaves(self._image, given)  # after views() there are several
        return self._other(*arguments)

    def _image(self, image: Any) -> Any:
        if self.wants_pillow and _fits_pillow(image):
            return _as_array(self.transform(Image.fromarray(image)))
        return self.transform(image)

    def _element(self, element: Tree, image: Any) -> Tree:
        self._left_behind(image, other_fields(element))
        return tree.put(element, "image", self._image(image))

    def _other(self, *arguments: Any) -> Tree:
        return self.transform(*arguments)

    def _left_behind(self, image: Any, fields: dict[Any, Any]) -> None:
        if self.once.first("sample") and (moved_by := geometry_in(self.transform)):
            warn_of_masks(image, fields, moved_by, self.once)


class _V2(_Adapter):
    def _element(self, element: Tree, image: Any) -> Tree:
        """It gets the whole element, since it moves the masks and boxes that are its own kind of tensor."""
        if convert := _fits_pillow(image):
            fields = other_fields(element)
            self._left_behind(image, {name: each for name, each in fields.items() if isinstance(each, np.ndarray)})
            element = tree.put(element, "image", Image.fromarray(image))
        unpacked = type(element) is tuple and home(self.transform) != _SEQUENTIAL
        result = self.transform(*element) if unpacked else self.transform(element)
        return tree.map_leaves(_as_array, result) if convert else result


class _Albumentations(_Adapter):
    def _image(self, image: Any) -> Any:
        return self.transform(image=_decoded(image))["image"]

    def _element(self, element: Tree, image: Any) -> Tree:
        if not isinstance(element, Mapping):
            return super()._element(element, image)
        fields, known = other_fields(element), getattr(self.transform, "available_keys", ("mask",))
        targets = {name: _as_array(fields.pop(name)) for name in list(fields) if name in known}
        self._left_behind(image, fields)
        result = self.transform(image=_decoded(image), **targets)
        return {name: result.get(name, element[name]) for name in element}

    def _other(self, *arguments: Any) -> Tree:
        if len(arguments) > 1 or isinstance(arguments[0], Mapping):
            raise ValueError(
                f'albumentations takes an "image", but got {tree.skeleton(arguments)}; call it by a lambda'
            )
        return self._image(arguments[0])


def _fits_pillow(image: Any) -> bool:
    return (
        isinstance(image, np.ndarray) and image.dtype == np.uint8 and image.ndim > 1 and image.shape[2:] in ((), (3,))
    )


def _as_array(value: Any) -> Any:
    return np.array(value) if isinstance(value, Image.Image) else value


def _decoded(image: Any) -> Any:
    if isinstance(image, bytes):
        raise TypeError("albumentations takes pixels, but the image is encoded; put gl.decode() before it")
    return _as_array(image)
