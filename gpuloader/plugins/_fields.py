"""Which of a batch's fields a plugin yields, and in what form."""

from collections.abc import Mapping, Sequence
from typing import Any

from gpuloader.core.tree import Tree
from gpuloader.loader.plugin import PluginLoader

DEFAULT: Any = ...


def check_fields(loader: PluginLoader, fields: Sequence[str] | None) -> None:
    """What functions on batches return on a GPU is checked at the first batch, as trying them would initialise CUDA."""
    known = loader.device == "cpu" or not loader.definition.batch_settings.calls
    if fields is not DEFAULT and fields is not None and known:
        arrange(loader.element_spec, fields)


def arrange(batch: Tree, fields: Sequence[str] | None) -> Tree:
    """Works on a spec too."""
    names = tuple(batch) if isinstance(batch, Mapping) else ()
    if fields is DEFAULT:
        usual = "image" in names and "label" in names
        fields = tuple(name for name in ("image", "label", "valid") if name in names) if usual else None
    if fields is None:
        return batch
    if isinstance(fields, str) or not fields or any(name not in names for name in fields):
        raise ValueError(f"fields is {fields!r}; pass None or a tuple of names from {names}")
    return tuple(batch[name] for name in fields)
