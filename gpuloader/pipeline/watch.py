"""Explains what goes wrong when a function hands one of our arrays to torchvision, which wants PIL or a tensor."""

import sys
import traceback
from collections.abc import Callable
from types import FrameType
from typing import Any

import numpy as np
from PIL import Image

from gpuloader.core.elements import function_name
from gpuloader.core.once import Once
from gpuloader.core.rng import Draw
from gpuloader.core.tree import Tree
from gpuloader.pipeline.transforms import V1, V2, home, is_tensor, takes

_WATCHED_CALLS = 16  # a function may use its transform only now and then
_FIX = (
    "before batch(), write .map(*from_torchvision(transform)), which is in gpuloader.plugins.torch and replaces "
    "decode(); or after decode(), start the transform with ToPILImage(), or with v2.ToImage() for a tensor"
)


class Watched:
    """A call of a user's function. v1 transforms raise, but v2 ones skip an array, which no result shows for sure."""

    def __init__(self, call: Callable[[Tree, Draw], Tree], function: Callable[..., Any]) -> None:
        self._call, self._home, self._left, self._once = call, home(function), _WATCHED_CALLS, Once()

    def __call__(self, element: Tree, draw: Draw) -> Tree:
        try:
            return self._watching(element, draw) if self._left > 0 else self._call(element, draw)
        except (TypeError, ValueError, AttributeError) as error:
            modules = [_module(frame) for frame, _ in traceback.walk_tb(error.__traceback__)]
            if any(module.startswith(V1) for module in (self._home, *modules)):
                error.add_note(f"torchvision takes a PIL image or a tensor, and some transforms only a tensor; {_FIX}")
            elif isinstance(getattr(error, "obj", None), np.ndarray) and hasattr(
                Image.Image, getattr(error, "name", "")
            ):
                error.add_note("a function gets a NumPy array; for Pillow's methods, call Image.fromarray(image) first")
            raise

    def _watching(self, element: Tree, draw: Draw) -> Tree:
        self._left -= 1
        if V2.rstrip(".") not in sys.modules or sys.getprofile():
            return self._call(element, draw)
        sys.setprofile(self._on_event)  # for this thread only
        try:
            return self._call(element, draw)
        finally:
            sys.setprofile(None)

    def _on_event(self, frame: FrameType, event: str, _: Any) -> None:
        """Each v2 transform checks its inputs first, also when it then draws not to apply."""
        if event != "call" or frame.f_code.co_name.lstrip("_") != "check_inputs":
            return
        transform, inputs = frame.f_locals.get("self"), frame.f_locals.get("flat_inputs")
        if hasattr(transform, "_transformed_types") and inputs and not any(_suits(transform, each) for each in inputs):
            given = "PIL image" if isinstance(inputs[0], Image.Image) else type(inputs[0]).__name__
            self._once.warn(
                "v2",
                f"torchvision's v2.{function_name(transform)} does nothing to the {given} that it gets, and returns it "
                f"unchanged; {_FIX}",
            )


def _suits(transform: Any, value: Any) -> bool:
    """Steps for boxes, and conversions to what an image is already, are meant to pass it by. A cast is not."""
    if isinstance(value, Image.Image):
        return "Dtype" not in function_name(transform)
    return is_tensor(value) or takes(transform, value)


def _module(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__"))
