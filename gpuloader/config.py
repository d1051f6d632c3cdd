"""Pipelines written in TOML. Names and arguments are those of the Python interface."""

import difflib
import inspect
import os
import tomllib
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any

from gpuloader.containers import image_list, parquet, tfrecord, webdataset
from gpuloader.inputs import image_files, image_folder, synthetic
from gpuloader.ops.center_crop import center_crop
from gpuloader.ops.decode import decode
from gpuloader.ops.normalize import normalize
from gpuloader.ops.one_hot import one_hot
from gpuloader.ops.random_crop import random_crop
from gpuloader.ops.random_flip import random_flip
from gpuloader.ops.random_resized_crop import random_resized_crop
from gpuloader.ops.resize import resize
from gpuloader.pipeline import Pipeline
from gpuloader.sources.store import absolute

VERSION = 1

_SOURCES: dict[str, Callable[..., Pipeline]] = {
    "image_folder": image_folder,
    "image_files": image_files,
    "image_list": image_list,
    "webdataset": webdataset,
    "tfrecord": tfrecord,
    "parquet": parquet,
    "synthetic": synthetic,
}
# The argument that a data path stands in for.
_DATA = {"image_folder": "root", "image_list": "path", "webdataset": "shards", "tfrecord": "files", "parquet": "files"}
_STAGES = ("shuffle", "repeat", "take", "skip", "shard", "sample", "repeat_each", "batch", "prefetch")
_OPS: dict[str, Callable[..., Any]] = {
    op.__name__: op
    for op in (decode, resize, center_crop, random_crop, random_resized_crop, random_flip, normalize, one_hot)
}


def load_config(path: str | os.PathLike[str], data: str | os.PathLike[str] | None = None) -> Pipeline:
    """The pipeline that a TOML file describes. `data` is the source's path or URL, and overrides the file's."""
    file, place = Path(path), ""
    try:
        document = _table(tomllib.loads(file.read_text(encoding="utf-8-sig")))
        if document.get("version", VERSION) != VERSION:
            raise ValueError(f"version is {document['version']!r}, but this gpuloader reads version {VERSION}")
        for key in document:
            _known("key", key, ("version", "source", "stage"))
        stages = document.get("stage", [])
        if not isinstance(stages, list):
            raise ValueError("stage is no list; start each stage with [[stage]]")
        place = ", [source]"
        pipeline = _source(_table(document.get("source", {"name": "image_folder"})), file.parent, data)
        for number, stage in enumerate(stages, 1):
            place = f", stage {number}"
            pipeline = _then(pipeline, _table(stage))
    except (TypeError, ValueError) as error:
        raise ValueError(f"{file}{place}: {error}") from error
    return pipeline


def _source(table: dict[str, Any], folder: Path, data: str | os.PathLike[str] | None) -> Pipeline:
    name = _known("source", table.pop("name", ""), _SOURCES)
    if data is not None and name not in _DATA:
        raise ValueError(f"{name} takes no folder; drop the data path {os.fspath(data)!r}")
    # Paths in the file count from the file's folder.
    for key in {"paths", *_DATA.values()}.intersection(table):
        table[key] = _located(table[key], str(folder))
    if table.get("label") is False:  # TOML has no None
        table["label"] = None
    if data is not None:
        table[_DATA[name]] = data
    elif name in _DATA and _DATA[name] not in table and set(table) <= set(inspect.signature(_SOURCES[name]).parameters):
        raise ValueError(f'there is no data path; pass --data PATH, or write {_DATA[name]} = "PATH"')
    return _call(_SOURCES[name], table)  # type: ignore[no-any-return]


def _located(value: Any, folder: str) -> Any:
    if isinstance(value, list):
        return [_located(each, folder) for each in value]
    return absolute(value, folder) if isinstance(value, str) else value


def _then(pipeline: Pipeline, table: dict[str, Any]) -> Pipeline:
    name = _known("stage or op", table.pop("name", ""), (*_STAGES, *_OPS))
    return pipeline.map(_call(_OPS[name], table)) if name in _OPS else _call(getattr(pipeline, name), table)


def _call(function: Callable[..., Any], arguments: dict[str, Any]) -> Any:
    parameters = inspect.signature(function).parameters
    for key in arguments:
        _known(f"argument of {function.__name__}", key, parameters)
    for key, parameter in parameters.items():
        if parameter.default is parameter.empty and key not in arguments:
            raise ValueError(f"{function.__name__} needs a value for {key!r}")
    return function(**arguments)


def _table(value: Any) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise ValueError(f'{value!r} is no table; write name = "..." under its heading')
    table = {_plain(key): item for key, item in value.items()}
    if len(table) < len(value):
        raise ValueError(f"two of the keys {', '.join(value)} mean the same; keep one")
    return table


def _plain(word: Any) -> str:
    return str(word).strip().lower().replace("-", "_")


def _known(kind: str, word: Any, options: Collection[str]) -> str:
    if _plain(word) in options:
        return _plain(word)
    close = difflib.get_close_matches(_plain(word), options, 1)
    advice = f"did you mean {close[0]!r}?" if close else f"choose from {', '.join(options)}"
    raise ValueError(f"{word!r} is no {kind}; {advice}" if word else f"the name is missing; {advice}")
