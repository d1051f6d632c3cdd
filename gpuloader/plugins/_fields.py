"""Which of a batch's fields a plugin yields, and in what form."""

from collections.abc import Mapping, Sequence
from typing import Any

from gpuloader.core.tree import Tree
from gpuloader.loader.plugin import PluginLoader, has_targets
from gpuloader.pipeline import Pipeline

DEFAULT: Any = ...
Fields = Sequence[str] | Mapping[str, str] | None


def chosen_fields(pipeline: Any, fields: Any) -> Any:
    """(images, labels) would leave the targets out."""
    return None if fields is DEFAULT and isinstance(pipeline, Pipeline) and has_targets(pipeline) else fields


def check_fields(loader: PluginLoader, fields: Fields) -> None:
    """What functions on batches return on a GPU is checked at the first batch, as trying them would initialise CUDA."""
    known = loader.device == "cpu" or not loader.definition.batch_settings.calls
    if fields is not DEFAULT and fields is not None and known:
        arrange(loader.element_spec, fields)


def arrange(batch: Tree, fields: Fields) -> Tree:
    """Works on a spec too."""
    names = tuple(batch) if isinstance(batch, Mapping) else ()
    if fields is DEFAULT:
        usual = "image" in names and "label" in names
        fields = tuple(name for name in ("image", "label", "valid") if name in names) if usual else None
    if fields is None:
        return batch
    wanted = fields.values() if isinstance(fields, Mapping) else fields
    if isinstance(fields, str) or not fields or any(name not in names for name in wanted):
        raise ValueError(
            f"fields is {fields!r}; pass None, a tuple of names from {names}, or a dict from your keys to such names"
        )
    if isinstance(fields, Mapping):
        return {key: batch[name] for key, name in fields.items()}
    return tuple(batch[name] for name in fields)
