"""Works out what kind of data set lies at a path."""

import inspect
import logging
import os
import re
from collections.abc import Callable
from typing import Any

import gpuloader as gl
from gpuloader.batch.definition import Definition
from gpuloader.cli.check_annotations import is_coco_file, is_voc_folder, point_to_annotations
from gpuloader.config import SHIPPED, names
from gpuloader.config.overrides import setting_value
from gpuloader.pipeline import annotated
from gpuloader.sources import remote, urls
from gpuloader.sources.extensions import EXTENSIONS
from gpuloader.sources.shards.format import MissingFieldError
from gpuloader.sources.shards.listing import find_shards
from gpuloader.sources.shards.parquet import Parquet
from gpuloader.sources.shards.tar import Tar
from gpuloader.sources.shards.tfrecord import TfRecord
from gpuloader.sources.table import FileTable

_LISTS = ".txt", ".csv", ".tsv", ".lst", ".list", ".jsonl", ".ndjson", ".json"
_SHARDS: dict[re.Pattern[str], Callable[..., gl.Pipeline]] = {
    Tar.file_names: gl.webdataset,
    Parquet.file_names: gl.parquet,
    TfRecord.file_names: gl.tfrecord,
}
_ANY_SHARD = re.compile("|".join(pattern.pattern for pattern in _SHARDS), re.IGNORECASE)
_IMAGES = "image/encoded", "image", "img", "jpg"
_LABELS = "cls", "image/class/label", "label", "labels", "fine_label"


def source_options(
    root: str | None, image: str | None, labels: list[str], multi_label: str | None, settings: list[str]
) -> dict[str, Any]:
    label = labels[0] if len(labels) == 1 else labels
    given = {"root": root, "image": image, "label": label, "multi_label": multi_label}
    options: dict[str, Any] = {name: value for name, value in given.items() if value}
    for setting in settings:
        name, equals, text = setting.partition("=")
        if not equals:
            raise ValueError(f"--set {setting} is no setting; write ARGUMENT=VALUE, such as header=false")
        options[names.plain(name).removeprefix("source.")] = setting_value(text)
    return options | ({"label": None} if str(options.get("label", "")).lower() in ("none", "false") else {})


def open_data_set(paths: list[str], options: dict[str, Any], data: str | None = None) -> tuple[FileTable, Definition]:
    """Its warnings are left for the caller to print."""
    logger = logging.getLogger("gpuloader")
    logger.addFilter(silent := lambda _: False)
    try:
        definition = _pipeline(paths, options, data)._definition
    finally:
        logger.removeFilter(silent)
    if not isinstance(source := definition.source, FileTable):
        raise ValueError(f"{source.description} has no image files to check; use gpuloader run")
    if definition.order.shard_size:
        raise ValueError(
            f"{source.description} is a stream, and check indexes all shards; check some without streaming"
        )
    if source.description.startswith("image_folder(") and not _is_config(paths[0]):
        point_to_annotations(source.folder or paths[0], source.notes)
    return source, definition


def _pipeline(paths: list[str], options: dict[str, Any], data: str | None) -> gl.Pipeline:
    only = paths[0] if len(paths) == 1 else ""
    if _is_config(only):
        if options:
            raise ValueError(f"a config says how its data set is read; write {next(iter(options))} in its [source]")
        return gl.load_config(only, data)
    if data is not None:
        raise ValueError("--data replaces the path in a config; pass a .toml file, or --root for a list's images")
    if only.lower().endswith((".yaml", ".yml")):
        return _call(annotated.yolo, only, options)
    if "image_set" in options or ("label" not in options and is_voc_folder(only)):
        return _call(annotated.voc, only, options)
    if not options.keys() & {"image", "label"} and is_coco_file(only):
        others = {name: value for name, value in options.items() if name != "root"}
        images = options.get("root") or remote.parent(remote.absolute(only, os.getcwd()))
        return _call(gl.coco, only, {"images": images} | others)
    link = urls.split(only).link if remote.is_url(only) else only
    if link.lower().endswith(_LISTS):
        return _call(gl.image_list, only, options)
    if re.search(r"\.(zip|7z|rar)$|\.(zip|tar|tar\.gz|tgz)/", link, re.IGNORECASE) and not os.path.isdir(only):
        return _call(gl.image_folder, only, options)
    try:
        files = [shard.location for shard in find_shards("check", paths, _ANY_SHARD)]
    except FileNotFoundError:
        if os.path.isdir(only) or (remote.is_url(only) and "{" not in only):
            return _call(gl.image_folder, only, options)
        raise
    if all(file.lower().endswith(EXTENSIONS) for file in files):
        return _call(gl.image_files, files, options)
    # A folder may hold the archive that its images came from.
    if os.path.isdir(only) and (folder := _labelled_folder(only, options)):
        return folder
    tars = {file.removesuffix(".tar") for file in files if file.endswith(".tar")}
    if beside := {file for file in files if file.removesuffix(".parquet") in tars}:  # img2dataset's metadata
        paths = files = [file for file in files if file not in beside]
    calls = {call for file in files for pattern, call in _SHARDS.items() if pattern.search(file.partition("?")[0])}
    if len(calls) > 1:
        kinds = " and ".join(sorted(call.__name__ for call in calls))
        raise ValueError(f"{' '.join(paths):.200} holds shards for {kinds}; pass a glob of one kind")
    # TFRecords alone have no customary extension.
    call, one_tar = calls.pop() if calls else gl.tfrecord, len(files) == 1 and Tar.file_names.search(files[0])
    try:
        shards = _with_usual_fields(call, paths if len(files) > 1 else files, options)
    except ValueError:
        if one_tar and (folder := _labelled_folder(files[0], options)):
            return folder
        raise
    unlabelled = one_tar and "label" not in shards.element_spec
    return (unlabelled and _labelled_folder(files[0], options)) or shards


def _is_config(path: str) -> bool:
    shipped = path.isidentifier() and not os.path.exists(path) and (SHIPPED / f"{path}.toml").is_file()
    return shipped or path.lower().endswith(".toml")


def _call(source: Callable[..., gl.Pipeline], data: Any, options: dict[str, Any]) -> gl.Pipeline:
    first, *others = inspect.signature(source).parameters
    for name in options:
        names.known(f"argument of {source.__name__}", name, others)
    return source(**{first: data}, **options)


def _labelled_folder(path: str, options: dict[str, Any]) -> gl.Pipeline | None:
    try:
        pipeline = _call(gl.image_folder, path, options)
    except (FileNotFoundError, ValueError):
        return None
    return pipeline if "label" in pipeline.element_spec else None


def _with_usual_fields(call: Callable[..., gl.Pipeline], paths: list[str], options: dict[str, Any]) -> gl.Pipeline:
    shards = paths[0] if len(paths) == 1 else paths
    try:
        return _call(call, shards, options)
    except MissingFieldError as error:
        role, usual = ("label", _LABELS) if error.name in _LABELS else ("image", _IMAGES)
        name = next((name for name in usual if name in error.found), None)
        if role in options or error.name in options.values() or (role == "image" and not name):
            found = ", ".join(error.found)
            advice = f"pass --image or --label from {found}{error.advice and '; '}{error.advice}"
            raise ValueError(f"the shards have no field {error.name!r}; {advice}") from None
        return _with_usual_fields(call, paths, options | {role: name})
