"""Works out what kind of data set lies at a path."""

import os
import re
from collections.abc import Callable

import gpuloader as gl
from gpuloader.sources import remote
from gpuloader.sources.folder import EXTENSIONS
from gpuloader.sources.shards.format import MissingFieldError
from gpuloader.sources.shards.listing import find_shards
from gpuloader.sources.shards.parquet import Parquet
from gpuloader.sources.shards.tar import Tar
from gpuloader.sources.shards.tfrecord import TfRecord

_LISTS = ".txt", ".csv", ".tsv", ".lst", ".list"
_SHARDS: dict[re.Pattern[str], Callable[..., gl.Pipeline]] = {
    Tar.file_names: gl.webdataset,
    Parquet.file_names: gl.parquet,
    TfRecord.file_names: gl.tfrecord,
}
_ANY_SHARD = re.compile("|".join(pattern.pattern for pattern in _SHARDS), re.IGNORECASE)
_IMAGES = "image/encoded", "image", "img", "jpg"
_LABELS = "cls", "image/class/label", "label", "labels", "fine_label"


def open_data_set(paths: list[str], root: str | None, image: str | None, label: str | None) -> gl.Pipeline:
    options: dict[str, str | None] = {"image": image} if image else {}
    options |= {"label": None if label.lower() == "none" else label} if label else {}
    if len(paths) == 1 and paths[0].lower().endswith(_LISTS):
        return gl.image_list(paths[0], root, **options)  # type: ignore[arg-type]
    try:
        files = [shard.location for shard in find_shards("check", paths, _ANY_SHARD)]
    except FileNotFoundError:
        if len(paths) == 1 and (os.path.isdir(paths[0]) or (remote.is_url(paths[0]) and "{" not in paths[0])):
            return gl.image_folder(paths[0])
        raise
    if all(file.lower().endswith(EXTENSIONS) for file in files):
        return gl.image_files(files)
    if len(paths) == 1 and os.path.isdir(paths[0]) and (folder := _class_folders(paths[0])):
        return folder  # beside the archive that they came from
    calls = {call for file in files for names, call in _SHARDS.items() if names.search(file.partition("?")[0])}
    if len(calls) > 1:
        kinds = " and ".join(sorted(call.__name__ for call in calls))
        raise ValueError(f"{' '.join(paths):.200} holds shards for {kinds}; pass a glob of one kind")
    # TFRecords alone have no customary extension.
    return _with_usual_fields(calls.pop() if calls else gl.tfrecord, paths if len(files) > 1 else files, options)


def _class_folders(path: str) -> gl.Pipeline | None:
    try:
        pipeline = gl.image_folder(path)
    except FileNotFoundError:
        return None
    return pipeline if pipeline.classes else None


def _with_usual_fields(
    call: Callable[..., gl.Pipeline], paths: list[str], options: dict[str, str | None]
) -> gl.Pipeline:
    shards = paths[0] if len(paths) == 1 else paths
    try:
        return call(shards, **options)
    except MissingFieldError as error:
        role, usual = ("label", _LABELS) if error.name in _LABELS else ("image", _IMAGES)
        name = next((name for name in usual if name in error.found), None)
        if role in options or error.name in options.values() or (role == "image" and not name):
            found = ", ".join(error.found)
            raise ValueError(f"the shards have no field {error.name!r}; pass --image or --label from {found}") from None
        return _with_usual_fields(call, paths, options | {role: name})
