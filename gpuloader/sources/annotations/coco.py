"""A source from a COCO file and the folder of its images."""

import functools
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from gpuloader.core.annotations import Coordinates
from gpuloader.core.digest import digest
from gpuloader.core.ragged import Ragged
from gpuloader.core.targets import BOXES, KEYPOINTS, MASKS, PER_OBJECT, Targets
from gpuloader.sources import remote
from gpuloader.sources.annotations.coco_cache import Contents, cached
from gpuloader.sources.annotations.coco_contents import read_contents
from gpuloader.sources.annotations.coco_files import usable_names
from gpuloader.sources.annotations.coco_json import Document
from gpuloader.sources.annotations.coco_masks import CocoMasks, rasteriser
from gpuloader.sources.annotations.table import AnnotatedTable
from gpuloader.sources.fields import Packed
from gpuloader.sources.files import locate
from gpuloader.sources.notes import Notes
from gpuloader.sources.stored import Stored
from gpuloader.sources.table import UrlTable

_KINDS = {"boxes": BOXES, "labels": PER_OBJECT, "crowd": PER_OBJECT, "masks": MASKS, "keypoints": KEYPOINTS}
_MOST_CLASSES = 100_000


@dataclass(eq=False)
class CocoTable(AnnotatedTable):
    categories: Mapping[int, str] = field(default_factory=dict)  # concat needs them also where `classes` is None
    written_names: str = ""  # a digest of them as the file has them, since `names` may hold a part of the root

    @functools.cached_property
    def fingerprint(self) -> str:
        boxes = self.fields["boxes"]
        return digest("coco", self.written_names, boxes.starts, boxes.values, self.fields["labels"].values)


class CocoUrlTable(CocoTable, UrlTable):
    """Its images lie in a store or an archive."""


def list_coco(annotations: str, images: str, masks: bool, keypoints: bool) -> CocoTable:
    file, folder = _described(annotations), remote.absolute(images, os.getcwd())
    if not remote.is_url(folder) and not os.path.isdir(folder):
        zipped = ", which in a zip is written 'zip://train2017::train2017.zip'" if ".zip" in images.lower() else ""
        raise NotADirectoryError(f"coco's images {images!r} is no folder; pass the one that holds the images{zipped}")
    try:
        arrays, facts = cached(file, (masks, keypoints), functools.partial(_parse, file, masks, keypoints))
        notes = Notes(**facts["notes"])
        names = usable_names(os.fsdecode(arrays["names"].tobytes()).split("\0"), folder, notes)
    except ValueError as error:
        raise ValueError(f"{annotations}: {error}") from None
    paths, fields, categories = locate(names, folder), _fields(arrays), dict(facts["categories"])
    pairs = None if facts["pairs"] is None else tuple(map(tuple, facts["pairs"]))
    targets = Targets({name: kind for name, kind in _KINDS.items() if name in fields}, pairs)
    table = CocoTable if paths.root.tobytes().startswith(b"/") else CocoUrlTable
    description, classes = f"coco({annotations!r})", listed(categories)
    source = table(description, *paths, None, classes, fields, notes, targets, categories, digest(arrays["names"]))
    source.folder = folder
    return source


def listed(categories: Mapping[int, str]) -> tuple[str, ...] | None:
    """The names by their ids, with "" in the gaps."""
    if not categories or min(categories) < 0 or max(categories) >= max(_MOST_CLASSES, 2 * len(categories)):
        return None
    return tuple(categories.get(number, "") for number in range(max(categories) + 1))


def _described(annotations: str) -> Stored:
    location = remote.absolute(annotations, os.getcwd())
    if remote.is_url(location):
        remote.forget_listings(location)
    if (remote.is_url(location) or os.path.isfile(location)) and (file := remote.describe(location)):
        return file
    raise FileNotFoundError(
        f"coco's annotations {annotations!r} is no file; pass the JSON file first, and then the images' folder"
    )


def _parse(file: Stored, masks: bool, keypoints: bool) -> Contents:
    with remote.open_stream(file) as stream:
        document = Document(stream.read())
    return read_contents(document, masks, keypoints)


def _fields(arrays: Mapping[str, Any]) -> dict[str, Any]:
    ids, starts, sizes = arrays["ids"], arrays["starts"], arrays["sizes"]
    fields = {
        "image_id": Packed.split(ids, arrays["id_lengths"]) if "id_lengths" in arrays else ids,
        "boxes": Coordinates(arrays["boxes"], starts, sizes),
        "labels": Ragged(arrays["labels"], starts),
        "crowd": Ragged(arrays["crowd"], starts),
    }
    if "points" in arrays:
        if len(arrays["points"]):
            rasteriser()
        polygons = Ragged(arrays["points"], arrays["point_starts"])
        texts = Ragged(arrays["texts"], arrays["text_starts"])
        fields["masks"] = CocoMasks(Ragged(arrays["order"], starts), sizes, polygons, arrays["polygon_starts"], texts)
    if "keypoints" in arrays:
        fields["keypoints"] = Coordinates(arrays["keypoints"], starts, sizes)
    return fields
