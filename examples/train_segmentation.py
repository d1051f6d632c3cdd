"""Trains LR-ASPP, and measures its mean IoU on a fifth of the images. Without a data set, it draws its own.

python examples/train_segmentation.py [images masks --classes 21]
"""

import argparse
import itertools
import statistics
import tempfile
from pathlib import Path

import torch
from scenes import SHAPES, draw_scenes
from torch import nn
from torchvision.models.segmentation import lraspp_mobilenet_v3_large

import gpuloader as gl
from gpuloader.plugins.torch import DataLoader

IGNORED = 255  # what the loader pads a mask with

parser = argparse.ArgumentParser()
parser.add_argument("images", nargs="?", help="a folder of images")
parser.add_argument("masks", nargs="?", help="a folder with a PNG of the same name for each, which holds the classes")
parser.add_argument("--classes", type=int, default=len(SHAPES) + 1, help="how many there are, with the background")
parser.add_argument("--steps", type=int, default=100)
parser.add_argument("--size", type=int, default=96)
options = parser.parse_args()
if options.images and not options.masks:
    parser.error("pass the masks' folder too")
if not options.images:
    scratch = tempfile.TemporaryDirectory()
    draw_scenes(root := Path(scratch.name))
    options.images, options.masks = root / "images", root / "masks"

train_part, test_part = gl.image_pairs(options.images, mask=options.masks, unmatched="skip").split([0.8, 0.2])
train = DataLoader(gl.presets.segmentation(train_part, 8, size=options.size).repeat(), fields=("image", "mask"))
test = DataLoader(gl.presets.segmentation(test_part, 8, size=options.size, train=False))

torch.manual_seed(0)
model = lraspp_mobilenet_v3_large(weights_backbone=None, num_classes=options.classes).to(train.device)
for module in model.modules():
    if isinstance(module, nn.BatchNorm2d):
        module.momentum = 0.1  # MobileNet's own needs thousands of steps to settle
optimizer = torch.optim.AdamW(model.parameters())
schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.005, options.steps)

losses = []
for step, (images, masks) in enumerate(itertools.islice(train, options.steps), 1):
    loss = nn.functional.cross_entropy(model(images)["out"], masks.long(), ignore_index=IGNORED)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    schedule.step()
    losses.append(loss.item())
    if step % 20 == 0:
        print(f"step {step}: loss {statistics.mean(losses[-20:]):.3f}")

model.eval()
confusion = torch.zeros((options.classes, options.classes), device=test.device)
with torch.no_grad():
    for batch in test:
        counted = (batch["mask"] != IGNORED) & batch["valid"][:, None, None]
        pairs = batch["mask"].long() * options.classes + model(batch["image"])["out"].argmax(1)
        confusion += pairs[counted].bincount(minlength=confusion.numel()).view_as(confusion)
right = confusion.diagonal()
print(f"mean IoU {(right / (confusion.sum(0) + confusion.sum(1) - right)).nanmean():.3f}")
