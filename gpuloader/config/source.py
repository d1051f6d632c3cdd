"""A config's [source]."""

import functools
import inspect
import os
from collections.abc import Callable
from typing import Any

import numpy as np

from gpuloader.config import names
from gpuloader.config.stages import with_stage
from gpuloader.core import checks
from gpuloader.pipeline import Pipeline, inputs, tables
from gpuloader.pipeline.concat import concat
from gpuloader.pipeline.mix import mix
from gpuloader.sources.remote import absolute, parent

# The argument that a data path stands in for.
_DATA = {"image_folder": "root", "image_list": "path", "webdataset": "shards", "tfrecord": "files", "parquet": "files"}
_DATA |= {"from_tensor_slices": "path", "image_table": "table", "voc": "root", "yolo": "config"}
# Sources with several paths, which count from a data path.
_SEVERAL_PATHS = "coco", "image_pairs"


def _range(stop: int, start: int = 0, step: int = 1) -> Pipeline:
    return inputs.range(start, stop, step)


def _arrays(path: str) -> Pipeline:
    if not os.fspath(path).lower().endswith(".npz"):
        raise ValueError(f"{os.fspath(path)!r} is no .npz file; save one with numpy.savez(path, image=..., label=...)")
    with np.load(path) as arrays:
        return inputs.from_tensor_slices(dict(arrays))


@functools.wraps(tables.image_table)
def _table(table: Any, **arguments: Any) -> Pipeline:
    """The columns themselves, or a Parquet file, from whose folder the paths then count."""
    if isinstance(table, dict):
        return tables.image_table(table, **arguments)
    if not str(table).lower().endswith((".parquet", ".parq", ".pq")):
        raise ValueError(f"{str(table)!r:.200} is no Parquet file; for a CSV or JSON Lines, use image_list")
    import pyarrow.parquet

    location = absolute(os.fspath(table), os.getcwd())
    return tables.image_table(pyarrow.parquet.read_table(location), **{"root": parent(location)} | arguments)


# These take what TOML can write.
_SOURCES: dict[str, Callable[..., Any]] = names.SOURCES | {
    "range": _range,
    "from_tensor_slices": _arrays,
    "image_table": _table,
}


def build_source(table: dict[str, Any], folder: str, data: str | os.PathLike[str] | None) -> Pipeline:
    name = names.known("source", table.pop("name", ""), (*_SOURCES, "concat", "mix"))
    if data is not None and name in _SEVERAL_PATHS:
        folder, data = absolute(os.fspath(data), os.getcwd()), None
    if data is not None and name not in _DATA:
        raise ValueError(f"{name} takes no folder; drop the data path {os.fspath(data)!r}")
    if name == "concat":
        return names.call(lambda pipelines: concat(*_built(pipelines, folder)), table, name)  # type: ignore[no-any-return]
    if name == "mix":
        return names.call(lambda pipelines, weights=None: mix(_built(pipelines, folder), weights), table, name)  # type: ignore[no-any-return]
    for key in _path_keys(name, table, folder):
        table[key] = _located(table[key], folder)
    if table.get("label") is False:  # TOML has no None
        table["label"] = None
    if data is not None:
        table[_DATA[name]] = data
    elif name in _DATA and _DATA[name] not in table and set(table) <= set(inspect.signature(_SOURCES[name]).parameters):
        raise ValueError(f'there is no data path; pass --data PATH, or write {_DATA[name]} = "PATH"')
    return names.call(_SOURCES[name], table, name)  # type: ignore[no-any-return]


def _path_keys(name: str, table: dict[str, Any], folder: str) -> set[str]:
    if name == "image_pairs":
        return table.keys() - {"unmatched"}
    keys = {"paths", "annotations", "images", "counts", *_DATA.values()}.intersection(table)
    # An image set is a path or a name.
    listed = table.get("image_set")
    return keys | {"image_set"} if isinstance(listed, str) and os.path.isfile(absolute(listed, folder)) else keys


def _built(listed: Any, folder: str) -> list[Pipeline]:
    """Each table is a source, and may list stages of its own."""
    pipelines = []
    for number, given in enumerate(checks.items(listed), 1):
        try:
            stages = (table := names.table(given)).pop("stage", [])
            pipeline = build_source(table, folder, None)
            for stage in checks.items(stages):
                pipeline = with_stage(pipeline, names.table(stage))
        except (TypeError, ValueError) as error:
            raise ValueError(f"pipeline {number}: {error}") from error
        pipelines.append(pipeline)
    return pipelines


def _located(value: Any, folder: str) -> Any:
    """Paths in the file count from the file's folder."""
    if isinstance(value, list):
        return [_located(each, folder) for each in value]
    return absolute(value, folder) if isinstance(value, str) else value
