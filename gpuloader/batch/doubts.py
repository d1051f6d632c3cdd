"""Warns of files whose pixels mislead: once for each kind and pipeline, with the name of the first such file."""

from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, TypeVar

from gpuloader.codecs.conversion import Doubt
from gpuloader.core.once import Once

Result = TypeVar("Result")

# Ops before a Python function are deep inside it, and get neither the sample's name nor the pipeline.
_sample: ContextVar[tuple[Once, str] | None] = ContextVar("sample", default=None)


def on_sample(once: Once, name: str, function: Callable[..., Result], *arguments: Any) -> Result:
    """Calls a function whose doubts are about this sample."""
    token = _sample.set((_outermost(once), name))
    try:
        return function(*arguments)
    finally:
        _sample.reset(token)


def warn(once: Once, name: str, doubt: Doubt) -> None:
    _outermost(once).warn(doubt.kind, f"{name} {doubt.text} (further files of this kind are not reported)")


def warn_of_current_sample(place: int, doubt: Doubt) -> None:
    if sample := _sample.get():
        warn(*sample, doubt)


def _outermost(once: Once) -> Once:
    """flat_map makes a pipeline for each element, and they all count as one."""
    sample = _sample.get()
    return sample[0] if sample else once
