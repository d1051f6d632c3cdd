"""The calls that start a pipeline from images with boxes, keypoints or masks."""

import os
from typing import Any

from gpuloader.core import checks
from gpuloader.pipeline.arguments import ClassNames, start_files
from gpuloader.pipeline.pipeline import Pipeline
from gpuloader.pipeline.tables import Location
from gpuloader.sources.annotations.pairs import list_pairs
from gpuloader.sources.annotations.voc import list_voc
from gpuloader.sources.annotations.yolo import list_yolo
from gpuloader.sources.labels.classes import checked_classes

_TAKEN_NAMES = "image", "label", "count", "size"


def voc(root: Location, image_set: Location | None = None, *, classes: ClassNames | None = None) -> Pipeline:
    """Start a pipeline from images with boxes in Pascal VOC's XML files.

    It yields {"image": encoded bytes for `decode()`, "boxes", "labels", "difficult"}, with a row for each object. A box
    is the file's xmin, ymin, xmax and ymax, as float32. A label is a place in `pipeline.classes`, which has the sorted
    names of all annotations below the root, so that its image sets agree.

    Args:
        root: The local folder with Annotations and JPEGImages, one above it, or one with the XML beside the images.
        image_set: The name of a list in ImageSets/Main or of a subfolder, or the path of a list. Of one class's list,
            the images marked -1 are left out. None takes all annotations, in the order of their names.
        classes: The class names, in the order of their numbers, perhaps after "background". Any other is an error.

    Example:
        >>> import pathlib, shutil, tempfile
        >>> root = pathlib.Path(tempfile.mkdtemp(dir="."))
        >>> _ = shutil.copy("gpuloader-demo/images/star/00.jpg", root)
        >>> box = "<bndbox><xmin>40</xmin><ymin>30</ymin><xmax>190</xmax><ymax>180</ymax></bndbox>"
        >>> _ = (root / "00.xml").write_text(f"<annotation><object><name>star</name>{box}</object></annotation>")
        >>> sample = next(iter(gl.Loader(gl.voc(root, classes=["background", "star"]), "cpu")))
        >>> sample["boxes"].tolist(), sample["labels"].tolist()
        ([[40.0, 30.0, 190.0, 180.0]], [1])
    """
    chosen = None if image_set is None else _path("voc's image_set", image_set)
    return start_files(list_voc(_path("voc's root", root), chosen, checked_classes(classes)), classes)


def yolo(config: Location, split: str = "train") -> Pipeline:
    """Start a pipeline from a data set in YOLO's format, as ultralytics reads it.

    It yields {"image": encoded bytes for `decode()`, "boxes", "labels"} in the order of the files' names, with a row
    for each object. A box is left, top, right and bottom in pixels, and a polygon gives the box around it. With
    `kpt_shape` in the config there are "keypoints" too. An image whose label file is missing or empty has no object.

    Args:
        config: The local YAML file, with `names` and the splits.
        split: The key of the split in it, such as "train", "val" or "test".

    Example:
        >>> import pathlib, shutil, tempfile
        >>> root = pathlib.Path(tempfile.mkdtemp(dir="."))
        >>> _ = shutil.copy("gpuloader-demo/images/star/00.jpg", root)
        >>> _ = (root / "00.txt").write_text("1 0.5 0.5 0.6 0.6")
        >>> _ = (root / "data.yaml").write_text("{train: ., names: [circle, star]}")
        >>> pipeline = gl.yolo(root / "data.yaml")
        >>> pipeline.classes, next(iter(gl.Loader(pipeline, "cpu")))["labels"].tolist()
        (('circle', 'star'), [1])
    """
    if not isinstance(split, str):
        raise TypeError(f"yolo's split is {split!r:.80}; pass a key of the config, such as 'train' or 'val'")
    table = list_yolo(_path("yolo's config", config), split)
    return start_files(table, table.classes)


def image_pairs(images: Location, *, unmatched: str = "raise", **folders: Location) -> Pipeline:
    """Start a pipeline from images that each have a mask or a second image of the same name in another folder.

    It yields {"image": encoded bytes for `decode()`} and a field for each further folder, in the order of the images'
    names. Files belong together if their paths from their folders are the same but for the extension. In a pattern such
    as "masks/*_mask.png", only the part that * stands for counts; it applies to the files of subfolders too.

    Args:
        images: The path or URL of the images' folder, or a pattern.
        unmatched: "raise" makes a file without a partner an error, and "skip" leaves it out.
        **folders: A folder or pattern for each field. The one named `mask` holds masks, and any other second images.

    Example:
        >>> pairs = gl.image_pairs("gpuloader-demo/images/circle", after="gpuloader-demo/images/star/*.jpg")
        >>> pairs.cardinality, sorted(pairs.element_spec)
        (32, ['after', 'image'])
    """
    if not folders:
        raise TypeError("image_pairs has only the images; pass their partners' folder too, as in mask='masks'")
    if taken := [name for name in folders if name in _TAKEN_NAMES]:
        raise ValueError(
            f"image_pairs cannot have a further field {taken[0]!r}, as that name has its own meaning; pass mask= for "
            "masks, or another name for second images"
        )
    skips = checks.choice("image_pairs' unmatched", unmatched, ("raise", "skip")) == "skip"
    others = {name: _path(f"image_pairs' {name}", folder) for name, folder in folders.items()}
    return start_files(list_pairs(_path("image_pairs' images", images), others, skips), None)


def _path(meaning: str, value: Any) -> str:
    if not isinstance(value, str | os.PathLike) or not (path := os.fsdecode(value)):
        raise TypeError(f"{meaning} is {value!r:.80}; pass a path")
    return path
