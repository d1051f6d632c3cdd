"""Walks a transform's steps. Ops work on bytes, so all conversions together become one `normalize` after them."""

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

import gpuloader as gl
from gpuloader.ops.base import Op
from gpuloader.plugins.torch_transforms import _own_code, _targets, _timm, _torchvision
from gpuloader.plugins.torch_transforms._targets import Condition
from gpuloader.plugins.torch_transforms._torchvision import OnTensors
from gpuloader.plugins.torch_transforms._values import Values

_CONVERSIONS = {
    *("ToTensor", "PILToTensor", "ToImage", "ToPureTensor", "ToPILImage", "ToDtype", "ConvertImageDtype"),
    *("Normalize", "RGB", "Identity", "MaybeToTensor", "MaybePILToTensor", "ToNumpy"),
}
_PRESETS = "ImageClassification", "ObjectDetection", "SemanticSegmentation"
_COLOURS = OnTensors.SAME_IF_PLAIN, OnTensors.SAME_ON_BYTES, OnTensors.CLOSE_IF_PLAIN
_MOST_ORDERED = 3  # every order takes passes of its own
_ANY_STEP = (
    "use torchvision's own classes, or write a pipeline and pass it to map(), where it runs on the host "
    "(gl.views makes several crops of one image)"
)


class UnknownTransformError(ValueError):
    """Its message is one line that names the step and says what to write."""


class Translation(NamedTuple):
    ops: tuple[Op, ...]  # without decode()
    result: str  # what the transform returns: "tensor", "image" (a tv_tensors.Image), "array" (all CHW), or "pil"
    channels: int  # if 1, our three are equal
    notes: tuple[str, ...]  # a line for each step that is reproduced only closely
    conditions: tuple[Condition, ...]  # what is left to check if the pipeline has targets


def translate(transform: Any) -> Translation:
    (translator := _Translator(Values(), [], [])).add(transform)
    values = translator.values
    try:
        normalize = values.op()
    except ValueError as error:
        raise UnknownTransformError(f"the transform {error}") from error
    ops = *translator.on_bytes, *([normalize] if normalize else []), *translator.on_floats
    notes, conditions = tuple(dict.fromkeys(translator.notes)), tuple(dict.fromkeys(translator.conditions))
    return Translation(ops, values.kind, values.channels, notes, conditions)


class _Translator:
    def __init__(self, values: Values, notes: list[str], conditions: list[Condition]) -> None:
        self.values, self.notes, self.conditions = values, notes, conditions
        self.on_bytes: list[Op] = []
        self.on_floats: list[Op] = []  # erasing with values that no byte has

    def add(self, step: Any) -> None:
        if isinstance(step, type):
            raise UnknownTransformError(f"the step {_name(step)} is a class; call it, as in {_name(step)}(...)")
        if isinstance(step, torch.jit.ScriptModule):
            raise UnknownTransformError("the transform is compiled by TorchScript; pass the one it was made from")
        if _own_code.is_patched(step):
            raise UnknownTransformError(f"the step {_name(step)} has a hook or a method of its own; remove that")
        if isinstance(step, list | tuple) or type(step) in (torch.nn.Sequential, torch.nn.ModuleList):
            for each in step:
                self.add(each)
        elif step is not None and type(step) is not torch.nn.Identity:
            try:
                self._add(step)
            except UnknownTransformError:
                raise
            except (TypeError, ValueError, RuntimeError) as error:
                reason = " ".join(str(error).split())
                raise UnknownTransformError(f"the step {_name(step)} is not translated: {reason}") from error

    def _add(self, step: Any) -> None:
        # By the exact class, since a subclass may do anything.
        module, name = type(step).__module__, type(step).__name__
        of_timm = module.startswith("timm.data.")
        if not (of_timm or module.startswith("torchvision.transforms.")):
            name = ""
        if rule := (_timm if of_timm else _torchvision).RULES.get(name):
            self._add_op(step, rule)
        elif name in _CONVERSIONS or _own_code.converts_to_rgb(step):
            self._convert(step)
        elif name == "RandomErasing":
            self._erase(_timm.erasing_arguments(step) if of_timm else _erasing_arguments(step))
        elif name == "Compose":
            self.add(list(step.transforms))
        elif name in _PRESETS:
            self.add(_preset_steps(step, self.values))
        elif name == "RandomApply":
            ops, (branch,) = self._branches([step.transforms])
            ops.append(gl.random_apply(branch, step.p))
        elif name == "RandomChoice":
            ops, branches = self._branches(step.transforms)
            ops.append(gl.random_choice(branches, step.p))
        elif name == "RandomOrder" and len(step.transforms) <= _MOST_ORDERED:
            ops, branches = self._branches(list(itertools.permutations(step.transforms)))
            ops.append(gl.random_choice(branches))
        elif (inner := _own_code.forwarded_to(step)) is not None:
            self.add(inner)
        else:
            advice = _torchvision.ADVICE.get(type(step).__name__, _ANY_STEP)
            raise UnknownTransformError(f"the step {_name(step)} has no op; {advice}")

    def _add_op(self, step: Any, rule: _torchvision.Rule) -> None:
        (on_tensors, make), values, name = rule, self.values, _name(step)
        if self.on_floats and on_tensors is not OnTensors.NO_PIXELS:
            raise ValueError("it follows RandomErasing; put that last")
        if on_tensors in _COLOURS and not values.are_plain:
            raise ValueError(
                "it changes colours, but gets neither bytes nor floats from 0 to 1; put it before ToTensor"
            )
        made = make(step, values)
        ops = made if isinstance(made, list) else [made]
        fits = name == "CenterCrop" and _never_pads(made, self.on_bytes)
        if name == "CenterCrop" and values.levels_of(0) != [0, 0, 0] and not fits:
            raise ValueError("it may pad with 0, which is no level of a byte there; put it before ToTensor")
        self.on_bytes += ops
        if _torchvision.is_v2(step) and not fits:
            self.conditions += _targets.mask_fill(step, ops)
        if name == "SanitizeKeyPoints":
            self.conditions.append(_targets.WholeObjects())
        close = on_tensors in (OnTensors.CLOSE, OnTensors.CLOSE_IF_PLAIN)
        if values.kind != "pil" and (close or (on_tensors is OnTensors.SAME_ON_BYTES and not values.are_bytes)):
            self.notes.append(
                f"{name} works on a tensor here, but gets its result on a PIL image, which differs; put it "
                "before the conversion to a tensor for equal results"
            )
        elif name in _torchvision.NOTES:
            self.notes.append(f"{name} {_torchvision.NOTES[name]}")
        if name == "Grayscale":
            self.values = values.gray(step.num_output_channels)

    def _convert(self, step: Any) -> None:
        if _name(step) == "ToPILImage" and self.values.kind == "pil":  # it is there for a data set of arrays
            return
        converted = self.values.after(step)
        if self.on_floats and not converted.is_cast_of(self.values):
            raise ValueError("it would change the values that RandomErasing wrote; put that last")
        self.values = converted
        if _name(step) == "ToDtype":
            self.conditions += _targets.casts(step)

    def _erase(self, arguments: dict[str, Any]) -> None:
        value = arguments["value"]
        if not (isinstance(value, str) or self.on_floats) and (levels := self.values.levels_of(value)):
            arguments["value"] = levels
            self.on_bytes.append(gl.random_erasing(**arguments))
        elif self.values.dtype == "uint8":
            raise ValueError("its values are no bytes; put it after the conversion to floats")
        else:
            self.on_floats.append(gl.random_erasing(**arguments))

    def _branches(self, steps: Sequence[Any]) -> tuple[list[Op], list[list[Op]]]:
        """The list that their op belongs in, and the ops of each."""
        parts = [_Translator(self.values, self.notes, self.conditions) for _ in steps]
        for part, step in zip(parts, steps, strict=True):
            part.add(step)
            before, after = ((each.kind, each.channels, each.table.tobytes()) for each in (self.values, part.values))
            if before != after:
                raise ValueError("it converts only some of the images; move the conversion out of it")
        if not any(part.on_bytes for part in parts) and any(part.on_floats for part in parts):
            return self.on_floats, [part.on_floats for part in parts]
        if self.on_floats or any(part.on_floats for part in parts):
            raise ValueError("it has other steps beside or after RandomErasing; put that last, by itself")
        return self.on_bytes, [part.on_bytes for part in parts]


def _never_pads(crop: Any, before: list[Op]) -> bool:
    """Whether the op before a centre crop leaves every image at least as large."""
    last: Any = before[-1] if before else None
    sized = last and last.name in ("resize", "random_resized_crop") and not getattr(last, "max_size", None)
    return bool(sized and np.all(np.asarray(last.size) >= crop.size))


def _name(step: Any) -> str:
    return str(getattr(step, "__name__", type(step).__name__))


def _erasing_arguments(step: Any) -> dict[str, Any]:
    drawn = step.value is None or isinstance(step.value, str)
    return {"p": step.p, "scale": step.scale, "ratio": step.ratio, "value": "random" if drawn else np.ravel(step.value)}


def _preset_steps(preset: Any, values: Values) -> list[Any]:
    """What a weights object's `transforms()` does."""
    from torchvision import transforms

    size, crop = getattr(preset, "resize_size", None), getattr(preset, "crop_size", None)
    return [
        transforms.Resize(size, preset.interpolation, antialias=preset.antialias) if size else None,
        transforms.CenterCrop(crop) if crop else None,
        transforms.PILToTensor() if values.kind == "pil" else None,
        transforms.ConvertImageDtype(torch.float32),
        transforms.Normalize(preset.mean, preset.std) if hasattr(preset, "mean") else None,
    ]
