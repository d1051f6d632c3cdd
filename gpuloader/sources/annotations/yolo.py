"""A source from a data set in YOLO's format, by the conventions of ultralytics."""

import functools
import os
import re

from gpuloader.core.targets import BOXES, KEYPOINTS, PER_OBJECT, Targets
from gpuloader.sources.annotations.matching import Stems, files_below, listed_paths, local_path, stem_of
from gpuloader.sources.annotations.table import AnnotatedTable
from gpuloader.sources.annotations.yolo_config import read_config
from gpuloader.sources.annotations.yolo_labels import Objects
from gpuloader.sources.column import quoted
from gpuloader.sources.extensions import LISTED_EXTENSIONS, is_image_name
from gpuloader.sources.files import pack_paths
from gpuloader.sources.folders.listing import NO_IMAGE, UNKNOWN_ENDING, scan
from gpuloader.sources.notes import Notes

_KINDS = {"boxes": BOXES, "labels": PER_OBJECT, "keypoints": KEYPOINTS}
_LAST_IMAGES = re.compile(r"(.*/)images(/.*)", re.IGNORECASE | re.DOTALL)
_CVAT_FOLDER = "data/"  # which its lists name, but its export does not hold
_NO_LABELS = "classes.txt", "labels.txt", "readme.txt", "readme.dataset.txt", "readme.roboflow.txt"


def list_yolo(path: str, split: str) -> AnnotatedTable:
    notes = Notes()
    config = read_config(path, split, notes)
    images = sorted(image for place in config.places for image in _images(place, config.roots, notes))
    if repeats := len(images) - len(set(images)):
        notes.warn(f"it names images again, {repeats:,} times, and they come as often; remove the repeats if unwanted")
    labels, objects = _label_files(images, notes), Objects(len(config.classes), config.keypoints)
    for label in labels:
        objects.add_image(label)
    fields = objects.fields()
    objects.warn_of_doubts(notes)
    _account_for_texts(list(filter(os.path.isdir, config.places)), set(labels), notes)
    folders = quoted(sorted({os.path.dirname(label) for label in labels if label}), 3)
    notes.understood += [
        f"images: {', '.join(config.places)}",
        f"labels: {f'the .txt files in {folders}' if folders else 'no files'}; {labels.count(None):,} images have none",
    ]
    if objects.polygons:
        notes.understood.append(f"boxes: {objects.polygons:,} lines are polygons, and give the box around them")
    if config.keypoints:
        pairs = "no flip_idx" if config.flip_pairs is None else f"{len(config.flip_pairs)} pairs that a flip swaps"
        notes.understood.append(f"keypoints: {config.keypoints[0]} for each object, with {pairs}")
    if not len(fields["labels"].values):
        folder, name = os.path.split(stem_of(images[0]))
        expected = f"{_mirrored(folder) or folder}/{name}.txt"
        notes.warn(f"no image has an object; put the labels of {images[0]} in {expected}, and so on")
    targets = Targets({name: _KINDS[name] for name in fields}, config.flip_pairs, upright=True)
    paths = pack_paths("\0" + "\0".join(images))
    table = AnnotatedTable(f"yolo({path!r}, {split!r})", *paths, None, config.classes, fields, notes, targets)
    table.folder = config.roots[0]
    return table


def _images(place: str, roots: list[str], notes: Notes) -> list[str]:
    if os.path.isdir(place):
        images = [os.path.join(place, name) for name in files_below(place, notes, LISTED_EXTENSIONS)]
    else:
        images = [place] if is_image_name(place) else _listed(place, roots, notes)
    if not images:
        raise FileNotFoundError(f"no images in {place}; give the config the folder of the images, or a list of them")
    return images


def _listed(path: str, roots: list[str], notes: Notes) -> list[str]:
    lines = listed_paths(path)
    for number, line in lines:
        if "://" in line:
            local_path(f"{path}, line {number}: the image", line)
        if not is_image_name(line) or "\0" in line:
            raise ValueError(f"{path}, line {number}: {line!r:.80} is no image's path; write one on each line")
    # All lines count from one folder, so that a missing image is not replaced by a namesake elsewhere.
    starts, relative = (os.path.dirname(path), *roots, os.getcwd()), [line for _, line in lines if line[0] != "/"]
    ways = ((start, extra) for extra in ("", _CVAT_FOLDER) for start in starts)
    start, extra = next(
        (way for way in ways if any(os.path.isfile(f"{way[0]}/{line.removeprefix(way[1])}") for line in relative)),
        (starts[0], ""),
    )
    if extra:
        notes.understood.append(f"the {extra} before the paths in {path} stands for {start}, as in CVAT's export")
    images = [os.path.normpath(os.path.join(start, line.removeprefix(extra))) for _, line in lines]
    missing = [
        f"{path}, line {number}: {image} does not exist"
        for (number, _), image in zip(lines, images, strict=True)
        if not os.path.isfile(image)
    ]
    if missing and len(missing) == len(images):
        raise FileNotFoundError(f"{missing[0]}, nor does any other image; write paths from the list's folder")
    if missing:
        notes.warn(f"{missing[0]}; add or unlist the {len(missing):,} missing images, which are bad samples")
    return images


def _mirrored(folder: str) -> str | None:
    """With "labels" for the last "images", both in any letter case."""
    if not (match := _LAST_IMAGES.fullmatch(folder + "/")):
        return None
    name = "labels"
    if os.path.isdir(match[1]) and not os.path.isdir(match[1] + name):
        name = next((other for other in scan(match[1])[0] if other.lower() == name), name)
    return match[1] + name + match[2][:-1]


def _label_files(images: list[str], notes: Notes) -> list[str | None]:
    @functools.cache
    def texts_for(folder: str) -> list[Stems]:
        homes = [home for home in (_mirrored(folder), folder) if home and os.path.isdir(home)]
        return [
            Stems((name[:-4], f"{home}/{name}") for name in scan(home)[1] if name.lower().endswith(".txt"))
            for home in homes
        ]

    stems, labels, owners = set(map(stem_of, images)), list[str | None](), dict[str, str]()
    for image in images:
        folder, _, stem = stem_of(image).rpartition("/")
        found = next(filter(None, (texts.find(stem) for texts in texts_for(folder))), [])
        # In another letter case, it may be another image's.
        found = [
            path for path in found if (own := path[:-4].rpartition("/")[2]) == stem or f"{folder}/{own}" not in stems
        ]
        if len(found) > 1:
            raise ValueError(f"{' and '.join(found)} are both labels of {image}; keep one")
        if found and (owner := owners.setdefault(found[0], image)) != image:
            raise ValueError(f"{found[0]} may be of {owner} or of {image}; rename or remove one of the images")
        labels.append(found[0] if found else None)
    return labels


def _account_for_texts(folders: list[str], used: set[str | None], notes: Notes) -> None:
    """The listing of the images has left out all other files, among them any labels that lie beside the images."""
    others = notes.left_out.pop(NO_IMAGE, [])
    for home in filter(None, map(_mirrored, folders)):
        if os.path.isdir(home):
            others += [os.path.join(home, name) for name in files_below(home, Notes(), (".txt",))]
    orphans = []
    for path in dict.fromkeys(path for path in others if path not in used):
        name = os.path.basename(path).lower()
        if name.endswith(".txt") and not name.startswith(".") and name not in _NO_LABELS:
            orphans.append(path)
        else:
            notes.leave_out(path, NO_IMAGE)
    if orphans:
        notes.left_out["it holds the labels of no image"] = orphans
        notes.warn(
            f"{len(orphans):,} label files, such as {orphans[0]}, belong to no image and are left out; add their "
            "images, or remove them"
        )
    unknown = notes.left_out.get(UNKNOWN_ENDING, [])
    if unknown := [path for path in unknown if not path.endswith(".npy")]:  # ultralytics' cache
        endings = quoted(sorted({os.path.splitext(path)[1] for path in unknown}), 5)
        notes.warn(f"{len(unknown):,} files that end in {endings} are left out; if they are images, save them as PNG")
