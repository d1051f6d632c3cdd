"""Pipelines written in TOML. Names and arguments are those of the Python interface."""

import os
import tomllib
from collections.abc import Iterable
from pathlib import Path

from gpuloader.config import names
from gpuloader.config.overrides import override
from gpuloader.config.source import build_source
from gpuloader.config.stages import with_stage
from gpuloader.pipeline import Pipeline

VERSION = 1
SHIPPED = Path(__file__).parents[1] / "configs"


def load_config(
    path: str | os.PathLike[str], data: str | os.PathLike[str] | None = None, settings: Iterable[str] = ()
) -> Pipeline:
    """The pipeline that a TOML file describes, or a shipped config of this name.

    `data` is the source's path or URL, and overrides the file's. `settings` are such as "batch.size=64".
    """
    file, place = Path(path), ""
    try:
        if not (file.suffix or file.is_file()):
            file = SHIPPED / f"{names.known('config', path, sorted(each.stem for each in SHIPPED.glob('*.toml')))}.toml"
        document = names.table(tomllib.loads(file.read_text(encoding="utf-8-sig")))
        if document.get("version", VERSION) != VERSION:
            raise ValueError(f"version is {document['version']!r}, but this gpuloader reads version {VERSION}")
        for key in document:
            names.known("key", key, ("version", "source", "stage"))
        if not isinstance(document.get("stage", []), list):
            raise ValueError("stage is no list; start each stage with [[stage]]")
        place = ", [source]"
        source, stages = names.table(document.get("source", {"name": "image_folder"})), []
        for number, stage in enumerate(document.get("stage", []), 1):
            place = f", stage {number}"
            stages.append(names.table(stage))
        for setting in [settings] if isinstance(settings, str) else settings:
            place = f", --set {setting}"
            override(source, stages, setting)
        place = ", [source]"
        pipeline = build_source(source, str(file.parent), data)
        for number, stage in enumerate(stages, 1):
            place = f", stage {number}"
            pipeline = with_stage(pipeline, stage)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{file}{place}: {error}") from error
    return pipeline
