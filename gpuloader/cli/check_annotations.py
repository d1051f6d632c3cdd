"""Notices annotations in a folder, so that `check` does not pass over them in silence."""

import os
import re

from gpuloader.sources import remote
from gpuloader.sources.extensions import is_image_name
from gpuloader.sources.folders.listing import NO_IMAGE, scan
from gpuloader.sources.notes import Notes
from gpuloader.sources.tables.json_table import is_coco

_HEAD_BYTES, _TRIED_FILES = 1 << 16, 5
_YOLO_NAMES = re.compile(rb"^\W*(names|nc)\s*:", re.MULTILINE)
_YOLO_LINE = re.compile(rb"\s*\d+( +[-\d.e]+){4}")


def is_coco_file(path: str) -> bool:
    return path.lower().endswith(".json") and is_coco(_head(path).decode(errors="replace"))


def is_voc_folder(path: str) -> bool:
    """With Annotations, or with the XML beside the images, as labelImg saves it."""
    if not os.path.isdir(path):
        return False
    folders, files = scan(path)
    if {"Annotations", "JPEGImages"} <= set(folders):
        return True
    stems = {os.path.splitext(name)[0] for name in files if is_image_name(name)}
    xmls = [name for name in files if name.lower().endswith(".xml") and name[:-4] in stems]
    return any(_is_voc(os.path.join(path, name)) for name in xmls[:_TRIED_FILES])


def point_to_annotations(root: str, notes: Notes) -> None:
    """For a folder that was read as plain images."""

    def tried(*endings: str) -> list[str]:
        names = [name for name in notes.left_out.get(NO_IMAGE, ()) if name.lower().endswith(endings)]
        return [os.path.join(root, name) for name in (*names[:_TRIED_FILES], *names[_TRIED_FILES:][-_TRIED_FILES:])]

    yolo = next(
        (f"run gpuloader check {path}" for path in tried(".yaml", ".yml") if _YOLO_NAMES.search(_head(path))), ""
    )
    if not yolo and any(_YOLO_LINE.match(_head(path)) for path in tried(".txt")):
        yolo = "write a data.yaml with train: and names:, and check that"
    coco = next((f"run gpuloader check {path} --root IMAGES" for path in tried(".json") if is_coco_file(path)), "")
    voc = 'pass --set image_set=NAME, or a config whose source is "voc"' * any(map(_is_voc, tried(".xml")))
    for kind, advice in {"YOLO": yolo, "COCO": coco, "VOC": voc}.items():
        if advice:
            notes.warn(f"it holds annotations in {kind}'s format, which are not checked; for those, {advice}")


def _is_voc(path: str) -> bool:
    return b"<annotation" in _head(path)


def _head(path: str) -> bytes:
    location = remote.absolute(path, os.getcwd())
    file = remote.describe(location) if remote.is_url(location) or os.path.isfile(location) else None
    return remote.read_range(file, 0, _HEAD_BYTES) if file else b""
