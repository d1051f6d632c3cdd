"""Makes the data set of the detection and segmentation benchmarks from a sample of COCO."""

import json
from collections import defaultdict
from pathlib import Path

import numpy as np
from PIL import Image

import gpuloader as gl

_LEAST_IMAGES = 4_000  # so that no loader pays for short epochs


def make_dense(sample: Path, folder: Path, least: int = _LEAST_IMAGES) -> None:
    """Writes instances.json, and links in images/ and masks/. A mask is a gray PNG of each pixel's category."""
    annotations = sample / "annotations/instances_train2017.json"
    given, by_image = json.loads(annotations.read_bytes()), defaultdict(list)
    for entry in given["annotations"]:
        by_image[entry["image_id"]].append({key: entry[key] for key in ("bbox", "category_id", "iscrowd")})
    for name in "images", "masks", "painted":
        (folder / name).mkdir()
    for element in gl.Loader(gl.coco(annotations, sample / "train2017", masks=True), "cpu"):
        classes = (element["masks"] * element["labels"].astype(np.uint8)[:, None, None]).max(axis=0, initial=0)
        Image.fromarray(classes).save(folder / f"painted/{element['image_id']}.png")

    pictures = [image for image in given["images"] if by_image[image["id"]]]
    images, objects = [], list[dict[str, int]]()
    for number, image in enumerate(pictures * -(-least // len(pictures))):
        (folder / f"images/{number}.jpg").symlink_to(sample.resolve() / "train2017" / image["file_name"])
        (folder / f"masks/{number}.png").symlink_to(folder / f"painted/{image['id']}.png")
        images.append(image | {"id": number, "file_name": f"{number}.jpg"})
        objects += [
            each | {"id": at, "image_id": number} for at, each in enumerate(by_image[image["id"]], len(objects))
        ]
    (folder / "instances.json").write_text(json.dumps(given | {"images": images, "annotations": objects}))
