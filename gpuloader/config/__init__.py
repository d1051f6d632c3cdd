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
    """Build the pipeline that a TOML config describes.

    A config has a `[source]`, and a `[[stage]]` for each stage or op, each with a `name` and that call's arguments.
    The modules of the functions that it names are imported, so trust a config only as you would a script.

    Args:
        path: The file, or the name of a config that is installed with the package, such as "imagenet_train",
            "imagenet_eval" or "deit_train".
        data: A path or URL that replaces the one in `[source]`. None keeps that one, which is relative to the file.
            For `coco` and `image_pairs`, it is the folder that their paths count from.
        settings: Overrides of the form "STAGE.ARGUMENT=VALUE". STAGE is "source", a stage's name, or its number,
            counting from 1. VALUE is a TOML value, or a string without quotes.

    Raises:
        ValueError: The config or a setting is invalid. The message says where.

    Example:
        >>> pipeline = gl.load_config("imagenet_train", data="gpuloader-demo/images", settings=["batch.size=8"])
        >>> pipeline.element_spec["image"].shape
        (8, 3, 224, 224)
    """
    file, place = Path(path), ""
    folder = str(file.parent)
    try:
        if not (file.suffix or file.is_file()):
            folder = os.getcwd()  # nobody's data lies beside a shipped config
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
        pipeline = build_source(source, folder, data)
        for number, stage in enumerate(stages, 1):
            place = f", stage {number}"
            pipeline = with_stage(pipeline, stage)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{file}{place}: {error}") from error
    return pipeline
