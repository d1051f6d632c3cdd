"""What a COCO file holds, checked and put into arrays."""

import contextlib
import dataclasses
import itertools
import os
from array import array
from collections import Counter
from typing import Any

import numpy as np

from gpuloader.core.annotations import UNKNOWN
from gpuloader.core.ragged import Indexes, starts_of
from gpuloader.sources.annotations.coco_cache import Contents
from gpuloader.sources.annotations.coco_json import Document, EntryError, told, whole
from gpuloader.sources.annotations.coco_keypoints import Keypoints, flip_pairs
from gpuloader.sources.annotations.coco_segments import Segments
from gpuloader.sources.fields import Packed
from gpuloader.sources.notes import Notes

_BOX = "write four finite numbers: left, top, width and height"
_OTHER_FILES = {"caption": "a caption", "segments_info": "a panoptic segmentation"}


class _Images:
    def __init__(self) -> None:
        self.places: dict[Any, int] = {}  # by id
        self.names: list[bytes] = []
        self.sizes = array("q")

    def add(self, entry: dict[str, Any]) -> None:
        given, name = entry.get("id"), entry.get("file_name")
        if (key := given if type(given) is str else whole(given)) is None:
            raise EntryError(f"{told(entry, 'id')}; give it an integer of 64 bits, or text")
        if key in self.places:
            raise EntryError(f"has the id of images[{self.places[key]}]; give each image its own")
        if type(first := next(iter(self.places), key)) is not type(key):
            raise EntryError(f"has another kind of id than {first!r:.60} before it; use only integers, or only text")
        if not isinstance(name, str) or not name or "\0" in name:
            raise EntryError(f"{told(entry, 'file_name')}; give it the path of its file within the images' folder")
        size = _side(entry, "height"), _side(entry, "width")
        self.places[key] = len(self.names)
        self.names.append(name.replace("\\", "/").encode(errors="surrogateescape"))  # as Windows writes them
        self.sizes.extend(size if all(size) else (UNKNOWN, UNKNOWN))


def _side(entry: dict[str, Any], key: str) -> int:
    given = entry.get(key) or 0
    side = whole(int(given) if isinstance(given, str) and given.isdecimal() else given)
    if side is None or not 0 <= side < 1 << 31:
        raise EntryError(f"{told(entry, key)}; write a number of pixels, or leave it out")
    return side


class _Categories:
    def __init__(self, keypoints: bool) -> None:
        self.names: dict[int, str] = {}
        self.keypoints: dict[int, list[str]] = {}
        self._wants_keypoints = keypoints

    def add(self, entry: dict[str, Any]) -> None:
        if (number := whole(entry.get("id"))) is None:
            raise EntryError(f"{told(entry, 'id')}; give it an integer")
        name = str(number if entry.get("name") in (None, "") else entry["name"])
        if self.names.setdefault(number, name) != name:
            raise EntryError(f"has the id of the category {self.names[number]!r}; give each category its own")
        if self._wants_keypoints and (points := entry.get("keypoints")):
            if not isinstance(points, list):
                raise EntryError(f"{told(entry, 'keypoints')}; write a list of their names")
            self.keypoints[number] = list(map(str, points))


class _Objects:
    def __init__(self, masks: bool, keypoints: bool) -> None:
        self.image_ids: list[Any] = []
        self.boxes, self.labels, self.crowd = array("d"), array("q"), bytearray()
        self.rotated: list[int] = []
        self.segments, self.keypoints = Segments() if masks else None, Keypoints() if keypoints else None

    def add(self, entry: dict[str, Any]) -> None:
        box: Any = entry.get("bbox")
        try:
            if len(box) != 4:
                raise TypeError
            self.boxes.fromlist(box)
        except (TypeError, OverflowError):
            self.boxes.fromlist(_unusual_box(entry))
        if type(attributes := entry.get("attributes")) is dict and attributes.get("rotation") not in (None, 0, "0"):
            self.rotated.append(len(self.labels))
        if type(image := entry.get("image_id")) not in (int, str, float):
            raise EntryError(f"{told(entry, 'image_id')}; give it the id of its image")
        if (label := whole(entry.get("category_id"))) is None:
            raise EntryError(f"{told(entry, 'category_id')}; give it the id of its category, an integer")
        if (crowd := entry.get("iscrowd")) not in (0, 1, None):
            raise EntryError(f"{told(entry, 'iscrowd')}; write 0 or 1")
        self.image_ids.append(image)
        self.labels.append(label)
        self.crowd.append(crowd == 1)
        if self.segments:
            self.segments.add(entry)
        if self.keypoints:
            self.keypoints.add(entry)


def _unusual_box(entry: dict[str, Any]) -> list[float]:
    """From numbers in quotes, or if there is no box, from the polygons."""
    box, polygons = entry.get("bbox"), entry.get("segmentation")
    if box is None and (kind := next((kind for key, kind in _OTHER_FILES.items() if key in entry), None)):
        raise EntryError(f"is {kind}, and no object; pass a file such as instances_train2017.json") from None
    with contextlib.suppress(TypeError, ValueError, OverflowError):
        if type(box) is list and len(box) == 4:
            return list(map(float, box))
        if box in (None, []) and type(polygons) is list:
            points = np.concatenate([np.array(polygon, np.float64).reshape(-1, 2) for polygon in polygons])
            return [*points.min(axis=0), *np.ptp(points, axis=0)]
    raise EntryError(f"{told(entry, 'bbox')}; {_BOX}") from None


def read_contents(document: Document, masks: bool, keypoints: bool) -> Contents:
    """Images come in the order of their ids, and their objects in the order of the file."""
    images, categories, objects = _Images(), _Categories(keypoints), _Objects(masks, keypoints)
    document.read({"images": images.add, "categories": categories.add, "annotations": objects.add})
    if not images.names:
        raise ValueError('it lists no "images"; pass a file in COCO\'s format, such as instances_train2017.json')
    owners, labels, notes = _owners(document, objects, images), np.asarray(objects.labels), Notes()
    for index in np.flatnonzero(~np.isin(labels, list(categories.names)))[:1]:
        fault = f'has the "category_id" {labels[index]}, which is not in "categories"; add it there'
        raise document.error("annotations", index, fault)
    ids, sizes = sorted(images.places), np.asarray(images.sizes).reshape(-1, 2)
    places = np.array([images.places[key] for key in ids])
    rows = np.argsort(places)[owners]
    order, counts = np.argsort(rows, kind="stable"), np.bincount(rows, minlength=len(ids))
    arrays = {
        "names": np.frombuffer(b"\0".join(images.names[place] for place in places), np.uint8),
        "sizes": sizes[places],
        "starts": starts_of(counts),
        "boxes": _corners(document, objects)[order],
        "labels": labels[order],
        "crowd": np.frombuffer(objects.crowd, bool)[order],
    }
    if isinstance(ids[0], str):
        packed = Packed.of_text(ids)
        arrays |= {"ids": packed.data, "id_lengths": packed.lengths}
    else:
        arrays["ids"] = np.array(ids, np.int64)
    notes.understood += [
        f"images: {len(ids):,}, of which {np.count_nonzero(counts == 0):,} have no object",
        f"objects: {len(labels):,}, of which {objects.crowd.count(1):,} are crowds",
        f"categories: {len(categories.names):,}",
    ]
    name, count = Counter(images.names).most_common(1)[0]
    if count > 1:
        notes.warn(
            f"{count} images have the file {os.fsdecode(name)!r}, and each is a sample; if they are one, join them"
        )
    if objects.rotated:
        notes.warn(
            f"{len(objects.rotated):,} objects, such as {document.name('annotations', objects.rotated[0])}, have a "
            '"rotation" among their "attributes", which is not applied, so their boxes are those before the turn; '
            'write the upright box around each as its "bbox", and remove the rotation'
        )
    if objects.segments:
        arrays |= objects.segments.arrays(document, sizes, owners, notes) | {"order": order}
    pairs = None
    if objects.keypoints:
        arrays["keypoints"] = objects.keypoints.array(document, labels, categories.keypoints)[order]
        pairs = flip_pairs(categories.keypoints, notes)
    facts = {"categories": sorted(categories.names.items()), "pairs": pairs, "notes": dataclasses.asdict(notes)}
    return Contents(arrays, facts)


def _owners(document: Document, objects: _Objects, images: _Images) -> Indexes:
    """For each object, its image's place in the file."""
    owners = np.fromiter(map(images.places.get, objects.image_ids, itertools.repeat(-1)), np.int64)
    if len(lost := np.flatnonzero(owners < 0)):
        given = objects.image_ids[lost[0]]
        alike = next((key for key in images.places if str(key) == str(given)), None)
        advice = "add the image, or remove the object" if alike is None else f"write it as {alike!r}, as the image does"
        further = f". {len(lost):,} objects in all have no image" * (len(lost) > 1)
        fault = f'has the "image_id" {given!r:.60}, which no image has; {advice}{further}'
        raise document.error("annotations", lost[0], fault)
    return owners


def _corners(document: Document, objects: _Objects) -> Any:
    given = np.asarray(objects.boxes).reshape(-1, 4)
    with np.errstate(all="ignore"):
        boxes = np.hstack([given[:, :2], given[:, :2] + given[:, 2:]]).astype(np.float32)
    for index in np.flatnonzero(~np.isfinite(boxes).all(axis=1))[:1]:
        raise document.error("annotations", index, f'has the "bbox" {given[index].tolist()}; {_BOX}')
    return boxes
