"""Data-parallel training that resumes from its checkpoint, on any number of ranks.

torchrun --standalone --nproc-per-node 2 examples/train_pytorch.py gpuloader-demo/images
"""

import argparse
from pathlib import Path

import torch
from torch import distributed, nn

import gpuloader as gl
from gpuloader.plugins.torch import DataLoader

parser = argparse.ArgumentParser()
parser.add_argument("data", help="a folder with a subfolder for each class")
parser.add_argument("--epochs", type=int, default=60)
parser.add_argument("--checkpoint", type=Path, default=Path("checkpoint.pt"))
options = parser.parse_args()

distributed.init_process_group("nccl" if torch.cuda.is_available() else "gloo")
images = gl.image_folder(options.data).map(gl.decode())
augmented = images.shuffle().map(gl.random_resized_crop(32, scale=(0.7, 1)), gl.random_flip(), gl.normalize())
centred = images.map(gl.resize(32), gl.center_crop(32), gl.normalize())
batch = 16 // distributed.get_world_size()
train = DataLoader(augmented.batch(batch, drop_remainder=True, layout="NCHW"))
test = DataLoader(centred.batch(batch, pad=True, layout="NCHW"))
if train.device.type == "cuda":
    torch.cuda.set_device(train.device)

torch.manual_seed(0)
layers = [each for size in (3, 32, 32) for each in (nn.Conv2d(size, 32, 3, 2), nn.ReLU())]
network = nn.Sequential(*layers, nn.Flatten(), nn.Linear(32 * 3 * 3, len(images.classes or ())))
model = nn.parallel.DistributedDataParallel(network.to(train.device))
optimizer = torch.optim.Adam(model.parameters(), 0.002)

if options.checkpoint.exists():
    saved = torch.load(options.checkpoint, train.device)
    model.load_state_dict(saved["model"])
    optimizer.load_state_dict(saved["optimizer"])
    train.load_state_dict(saved["loader"])
    print(f"resuming in epoch {saved['loader']['epoch']}")

for _epoch in range(train.state_dict()["epoch"], options.epochs):
    for step, (inputs, labels) in enumerate(train, 1):
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(inputs), labels).backward()
        optimizer.step()
        if step % 5 == 0 and distributed.get_rank() == 0:
            parts = {"model": model.state_dict(), "optimizer": optimizer.state_dict(), "loader": train.state_dict()}
            torch.save(parts, partial := options.checkpoint.with_suffix(".partial"))
            partial.replace(options.checkpoint)

right = torch.zeros((), device=test.device)
with torch.no_grad():
    for inputs, labels, valid in test:
        right += ((model(inputs).argmax(1) == labels) & valid).sum()
# Keep the handle: otherwise Gloo's thread frees the sum, which aborts the process if Python is exiting by then.
summing = distributed.all_reduce(right, async_op=True)
summing.wait()
if distributed.get_rank() == 0:
    print(f"accuracy {right.item() / len(test.dataset):.2f}")
distributed.destroy_process_group()
