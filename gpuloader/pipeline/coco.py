"""The call that starts a pipeline from a COCO file."""

import os

from gpuloader.core import checks
from gpuloader.pipeline.arguments import start
from gpuloader.pipeline.pipeline import Pipeline
from gpuloader.sources.annotations.coco import list_coco


def coco(
    annotations: str | os.PathLike[str], images: str | os.PathLike[str], masks: bool = False, keypoints: bool = False
) -> Pipeline:
    """Start a pipeline from a file of objects in COCO's format, with the images in the order of their ids.

    It yields {"image": encoded bytes for `decode()`, "image_id", "boxes", "labels", "crowd"}, also for an image with no
    object. Boxes are float32 pixels: left, top, right, bottom. Labels are the file's category ids, and `classes` has
    the name of each id.

    Args:
        annotations: The path or URL of the JSON file, such as "annotations/instances_train2017.json".
        images: The folder or URL that the file names count from.
        masks: Whether to yield "masks", uint8 of shape (objects, height, width). Polygons need pycocotools.
        keypoints: Whether to yield "keypoints", float32 of shape (objects, keypoints, 3): x, y and visibility.

    Example:
        >>> import json, pathlib
        >>> file = {
        ...     "images": [{"id": 7, "file_name": "star/00.jpg"}],
        ...     "annotations": [{"image_id": 7, "category_id": 1, "bbox": [10, 20, 30, 40]}],
        ...     "categories": [{"id": 1, "name": "star"}],
        ... }
        >>> _ = pathlib.Path("instances.json").write_text(json.dumps(file))
        >>> pipeline = gl.coco("instances.json", "gpuloader-demo/images")
        >>> pipeline.classes, next(iter(gl.Loader(pipeline)))["boxes"].tolist()
        (('', 'star'), [[10.0, 20.0, 40.0, 60.0]])
    """
    wanted = checks.flag("coco's masks", masks), checks.flag("coco's keypoints", keypoints)
    table = list_coco(os.fsdecode(annotations), os.fsdecode(images), *wanted)
    table.notes.log(table.description)
    return start(table)
