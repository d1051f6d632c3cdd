"""Trains a small SSD, and scores it with COCOeval on a fifth of the images. Without a data set, it draws its own.

python examples/train_detection.py [annotations.json images]
"""

import argparse
import itertools
import statistics
import tempfile
from pathlib import Path

import torch
from pycocotools.coco import COCO  # type: ignore[import-untyped, unused-ignore]
from pycocotools.cocoeval import COCOeval  # type: ignore[import-untyped, unused-ignore]
from scenes import draw_scenes
from torch import nn
from torchvision.models.detection.anchor_utils import DefaultBoxGenerator
from torchvision.models.detection.ssd import SSD
from torchvision.ops import Conv2dNormActivation

import gpuloader as gl
from gpuloader.plugins.torch import DataLoader

parser = argparse.ArgumentParser()
parser.add_argument("annotations", nargs="?", help="a JSON file in COCO's format, whose category ids start at 1")
parser.add_argument("images", nargs="?", help="the folder of its images")
parser.add_argument("--steps", type=int, default=300)
parser.add_argument("--size", type=int, default=96)
options = parser.parse_args()
if options.annotations and not options.images:
    parser.error("pass the images' folder too")
if not options.annotations:
    scratch = tempfile.TemporaryDirectory()
    draw_scenes(root := Path(scratch.name))
    options.annotations, options.images = root / "instances.json", root / "images"

source = gl.coco(options.annotations, options.images)
train_part, test_part = source.split([0.8, 0.2])
train = DataLoader(gl.presets.ssd(train_part, 16, size=options.size).repeat(), targets="list")
test = DataLoader(gl.presets.ssd(test_part, 16, size=options.size, train=False), targets="list")

torch.manual_seed(0)
layers = [(3, 16, 2), (16, 32, 2), (32, 64, 2), (64, 64, 1), (64, 64, 2), (64, 64, 1)]
backbone = nn.Sequential(*(Conv2dNormActivation(inputs, outputs, 3, stride) for inputs, outputs, stride in layers))
anchors = DefaultBoxGenerator([[2]], scales=[0.25, 0.8])
model = SSD(backbone, anchors, (options.size, options.size), len(source.classes or ())).to(train.device)
optimizer = torch.optim.AdamW(model.parameters())
schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.005, options.steps)

losses = []
for step, (images, targets) in enumerate(itertools.islice(train, options.steps), 1):
    # A crowd's box is not one object, so it is nothing to learn from.
    objects = [{name: target[name][~target["crowd"]] for name in ("boxes", "labels")} for target in targets]
    loss = torch.stack(list(model(images, objects).values())).sum()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    schedule.step()
    losses.append(loss.item())
    if step % 20 == 0:
        print(f"step {step}: loss {statistics.mean(losses[-20:]):.3f}")

model.eval()
found, seen = [], []
with torch.no_grad():
    for images, targets in test:
        for target, result in zip(targets, model(images), strict=True):
            if not target["valid"]:  # it only fills up the last batch
                continue
            seen.append(int(target["image_id"]))
            boxes = gl.original_boxes(result["boxes"], target["to_original"], target["original_size"])
            boxes[:, 2:] -= boxes[:, :2]  # COCO has a width and a height
            for box, label, score in zip(boxes.tolist(), result["labels"], result["scores"], strict=True):
                found.append({"image_id": seen[-1], "category_id": int(label), "bbox": box, "score": float(score)})
if not found:
    raise SystemExit("the model finds no object yet; raise --steps")

truth = COCO(options.annotations)
truth.dataset.setdefault("info", {})  # some releases of pycocotools insist on it
scoring = COCOeval(truth, truth.loadRes(found), "bbox")
scoring.params.imgIds = seen
scoring.evaluate()
scoring.accumulate()
scoring.summarize()
print(f"AP {scoring.stats[0]:.3f}")
