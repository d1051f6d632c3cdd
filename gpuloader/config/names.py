"""The names that a config may use, and forgiving ways to match them."""

import difflib
import importlib
import inspect
import pkgutil
from collections.abc import Callable, Collection
from typing import Any

from gpuloader import ops
from gpuloader.ops.base import Op
from gpuloader.ops.labels import OneHot
from gpuloader.pipeline import annotated, coco, containers, inputs, tables


def _by_name(*functions: Callable[..., Any]) -> dict[str, Callable[..., Any]]:
    return {function.__name__: function for function in functions}


SOURCES = _by_name(
    *(inputs.image_folder, inputs.image_files, inputs.synthetic, inputs.range, inputs.from_tensor_slices),
    *(tables.image_list, containers.webdataset, containers.tfrecord, containers.parquet),
    *(coco.coco, annotated.voc, annotated.yolo, annotated.image_pairs),
)
STAGES = (
    *("shuffle", "repeat", "take", "skip", "shard", "sample", "repeat_each", "filter", "flat_map"),
    *("split", "subset", "targets", "map", "cache", "batch", "batch_by_aspect", "map_and_batch", "prefetch"),
)
# Every function in ops/ that returns an op, so that a new one needs no entry here.
OPS = {
    name: function
    for module in pkgutil.iter_modules(ops.__path__, "gpuloader.ops.")
    for name, function in inspect.getmembers(importlib.import_module(module.name), inspect.isfunction)
    if function.__annotations__.get("return") in (Op, OneHot) and not name.startswith("_")
}
# The calls whose other keys are the names of fields.
_BESIDE_FIELDS = {
    "targets": ("name", "mask_fill", "flip_pairs"),
    "image_pairs": ("name", "images", "mask", "unmatched", "stage"),
}


def plain(word: Any) -> str:
    return str(word).strip().lower().replace("-", "_")


def known(kind: str, word: Any, options: Collection[str]) -> str:
    if plain(word) in options:
        return plain(word)
    close = difflib.get_close_matches(plain(word), options, 1)
    advice = f"did you mean {close[0]!r}?" if close else f"choose from {', '.join(options)}"
    raise ValueError(f"{word!r} is no {kind}; {advice}" if word else f"the name is missing; {advice}")


def key_in(given: dict[str, Any], key: str) -> str:
    """The plain key, unless it names one of the user's fields."""
    name = given.get("name", next((item for own, item in given.items() if plain(own) == "name"), ""))
    own = _BESIDE_FIELDS.get(plain(name))
    return plain(key) if own is None or plain(key) in own else key


def table(value: Any) -> dict[str, Any]:
    """A copy with plain keys."""
    if not isinstance(value, dict):
        raise ValueError(f'{value!r} is no table; write name = "..." under its heading')
    copy = {key_in(value, key): item for key, item in value.items()}
    if len(copy) < len(value):
        raise ValueError(f"two of the keys {', '.join(value)} mean the same; keep one")
    return copy


def call(function: Callable[..., Any], arguments: dict[str, Any], name: str = "") -> Any:
    parameters, name = inspect.signature(function).parameters, name or function.__name__
    named = {key: parameter for key, parameter in parameters.items() if parameter.kind != parameter.VAR_KEYWORD}
    for key in arguments if len(named) == len(parameters) else ():
        known(f"argument of {name}", key, named)
    for key, parameter in named.items():
        if parameter.default is parameter.empty and key not in arguments:
            raise ValueError(f"{name} needs a value for {key!r}")
    return function(**arguments)
