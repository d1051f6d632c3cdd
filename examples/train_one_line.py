"""An ordinary PyTorch script, in which --gpuloader turns on the one changed line.

python examples/train_one_line.py gpuloader-demo/images --gpuloader
"""

import argparse
import time

import torch
from torch import nn
from torchvision import datasets, transforms

from gpuloader.plugins.torch import from_dataloader

parser = argparse.ArgumentParser()
parser.add_argument("data", help="a folder with a subfolder for each class")
parser.add_argument("--gpuloader", action="store_true")
parser.add_argument("--epochs", type=int, default=60)
parser.add_argument("--workers", type=int, default=0)
options = parser.parse_args()

torch.manual_seed(0)
device = "cuda" if torch.cuda.is_available() else "cpu"
crops = transforms.RandomResizedCrop(32, scale=(0.7, 1)), transforms.RandomHorizontalFlip()
normalize = transforms.ToTensor(), transforms.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
images = datasets.ImageFolder(options.data, transforms.Compose([*crops, *normalize]))
loader = torch.utils.data.DataLoader(images, 16, shuffle=True, num_workers=options.workers, drop_last=True)
if options.gpuloader:
    loader = from_dataloader(loader)

layers = [each for size in (3, 32, 32) for each in (nn.Conv2d(size, 32, 3, 2), nn.ReLU())]
model = nn.Sequential(*layers, nn.Flatten(), nn.Linear(32 * 3 * 3, len(images.classes))).to(device)
optimizer, began = torch.optim.Adam(model.parameters(), 0.002), time.perf_counter()

for _epoch in range(options.epochs):
    hits = []
    for inputs, labels in loader:
        outputs, labels = model(inputs.to(device)), labels.to(device)
        optimizer.zero_grad()
        nn.functional.cross_entropy(outputs, labels).backward()
        optimizer.step()
        hits.append(outputs.argmax(1) == labels)
print(f"{time.perf_counter() - began:.1f} s, training accuracy {torch.cat(hits).float().mean():.2f}")
