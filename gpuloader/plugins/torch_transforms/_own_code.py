"""Recognises two one-line steps that many scripts write themselves. Only the very same bytecode counts."""

import dis
from typing import Any

import torch


def _forward(self: Any, image: Any) -> Any:
    return self.transforms(image)


def _forward_pair(self: Any, image: Any, target: Any) -> Any:
    return self.transforms(image, target)


def _to_rgb(image: Any) -> Any:
    return image.convert("RGB")


def is_patched(step: Any) -> bool:
    """Whether a hook, or a method set on the object, may change what its class does."""
    own = getattr(step, "__dict__", {})
    hooked = own.get("_forward_hooks") or own.get("_forward_pre_hooks")
    return bool(hooked) or any(callable(getattr(type(step), name, None)) for name in own)


def converts_to_rgb(step: Any) -> bool:
    if type(step).__module__.startswith("torchvision.transforms.") and hasattr(step, "lambd"):
        step = step.lambd
    return hasattr(step, "__code__") and _instructions(step) == _instructions(_to_rgb)


def forwarded_to(step: Any) -> Any:
    """The attribute that the step only calls, as the presets of torchvision's reference scripts do, or None."""
    call = type(step).__call__
    code = getattr(getattr(type(step), "forward", None) if call is torch.nn.Module.__call__ else call, "__code__", None)
    known = [(each.__code__.co_code, each.__code__.co_argcount) for each in (_forward, _forward_pair)]
    if code and (code.co_code, code.co_argcount) in known:
        target = getattr(step, code.co_names[0], None)
        return None if hasattr(target, "__self__") else target
    return None


def _instructions(function: Any) -> list[tuple[str, Any]]:
    """A variable counts by its number, and a name or constant by its value."""
    return [
        (each.opname, each.arg if "FAST" in each.opname else each.argval) for each in dis.get_instructions(function)
    ]
