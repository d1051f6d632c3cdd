"""Draws a small data set for the examples that need boxes or masks: a few shapes in each picture."""

import json
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageDraw

# The corners and the colour of each class. Their labels count from 1, since 0 is the background.
SHAPES = {"triangle": (3, (200, 50, 40)), "square": (4, (40, 150, 60)), "circle": (40, (50, 70, 210))}


def draw_scenes(root: Path, count: int = 128) -> None:
    """Writes images/, masks/ and instances.json, which is in COCO's format."""
    rng = np.random.default_rng(0)
    categories = [{"id": label, "name": name} for label, name in enumerate(SHAPES, 1)]
    file: dict[str, list[Any]] = {"images": [], "annotations": [], "categories": categories}
    for folder in "images", "masks":
        (root / folder).mkdir(parents=True)
    for number in range(count):
        height, width = int(rng.integers(100, 140)), int(rng.integers(150, 200))
        image = Image.fromarray((rng.uniform(150, 220, 3) + rng.normal(0, 5, (height, width, 1))).astype(np.uint8))
        mask = Image.new("L", image.size)
        for side in rng.permutation(2)[: rng.integers(1, 3)]:
            label, radius = int(rng.integers(1, len(SHAPES) + 1)), rng.uniform(0.15, 0.25) * width
            corners, colour = list(SHAPES.values())[label - 1]
            centre = (0.25 + 0.5 * side) * width, rng.uniform(radius, height - radius)
            angles = np.linspace(0, 2 * np.pi, corners, endpoint=False) + rng.uniform(0, 2 * np.pi)
            points = radius * np.column_stack([np.cos(angles), np.sin(angles)]) + centre
            ImageDraw.Draw(image).polygon(points.ravel().tolist(), colour)
            ImageDraw.Draw(mask).polygon(points.ravel().tolist(), label)
            box = [*points.min(axis=0).tolist(), *np.ptp(points, axis=0).tolist()]
            own = {"id": len(file["annotations"]) + 1, "image_id": number, "category_id": label}
            file["annotations"].append(own | {"bbox": box, "area": box[2] * box[3], "iscrowd": 0})
        image.save(root / f"images/{number:03}.jpg", quality=90)
        mask.save(root / f"masks/{number:03}.png")
        file["images"].append({"id": number, "file_name": f"{number:03}.jpg", "height": height, "width": width})
    (root / "instances.json").write_text(json.dumps(file))
