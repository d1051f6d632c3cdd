"""A small CLIP-style model, trained on streamed shards of images with a .txt caption each, as img2dataset writes them.

torchrun --standalone --nproc-per-node 2 examples/train_clip.py "s3://bucket/cc3m/{00000..00331}.tar"
"""

import argparse
import itertools
from pathlib import Path
from typing import Any

import torch
from torch import distributed, nn
from torch.distributed.nn.functional import all_gather
from transformers import AutoTokenizer

import gpuloader as gl
from gpuloader.plugins.torch import DataLoader

parser = argparse.ArgumentParser()
parser.add_argument("shards", help="a path, URL, glob or brace range")
parser.add_argument("--counts", help="a file with each shard's samples, unless the data set has one")
parser.add_argument("--tokenizer", default="distilbert/distilbert-base-uncased", help="a name on the Hub, or a folder")
parser.add_argument("--batch", type=int, default=32, help="of all ranks together")
parser.add_argument("--steps", type=int, default=300)
parser.add_argument("--checkpoint", type=Path, default=Path("checkpoint.pt"))
options = parser.parse_args()

distributed.init_process_group("nccl" if torch.cuda.is_available() else "gloo")
rank, size = distributed.get_rank(), options.batch // distributed.get_world_size()
tokenizer = AutoTokenizer.from_pretrained(options.tokenizer)


def tokenize(batch: dict[str, Any]) -> dict[str, Any]:
    """It runs on the loader's threads, once for each batch."""
    encoded = tokenizer(list(batch["txt"]), padding="max_length", truncation=True, max_length=32, return_tensors="np")
    return {"image": batch["image"], "tokens": encoded["input_ids"]}


pairs = gl.webdataset(options.shards, label=None, fields=["txt"], streaming=True, counts=options.counts)
images = pairs.shuffle().repeat().map(gl.decode(), gl.random_resized_crop(32, scale=(0.9, 1)), gl.normalize())
loader = DataLoader(images.batch(size, layout="NCHW").map(tokenize), on_error="replace")
if loader.device.type == "cuda":
    torch.cuda.set_device(loader.device)


class Clip(nn.Module):
    def __init__(self, width: int = 32) -> None:
        super().__init__()
        layers = [each for inputs in (3, width, width) for each in (nn.Conv2d(inputs, width, 3, 2), nn.ReLU())]
        self.image = nn.Sequential(*layers, nn.Flatten(), nn.Linear(width * 3 * 3, width))
        self.text = nn.EmbeddingBag(len(tokenizer), width, padding_idx=tokenizer.pad_token_id)

    def forward(self, images: torch.Tensor, tokens: torch.Tensor) -> list[torch.Tensor]:
        return [nn.functional.normalize(each) for each in (self.image(images), self.text(tokens))]


def contrastive_loss(own: torch.Tensor, others: torch.Tensor) -> torch.Tensor:
    """Each sample must pick its partner from the batches of all ranks."""
    logits = 10 * own @ torch.cat(all_gather(others)).T
    return nn.functional.cross_entropy(logits, rank * size + torch.arange(size, device=own.device))


torch.manual_seed(0)
model = nn.parallel.DistributedDataParallel(Clip().to(loader.device))
optimizer, done = torch.optim.Adam(model.parameters(), 0.003), 0
if options.checkpoint.exists():
    saved = torch.load(options.checkpoint, loader.device)
    model.load_state_dict(saved["model"])
    optimizer.load_state_dict(saved["optimizer"])
    loader.load_state_dict(saved["loader"])
    print(f"resuming after step {(done := saved['step'])}")

for step, batch in enumerate(itertools.islice(loader, max(options.steps - done, 0)), done + 1):
    pictures, texts = model(batch["image"], batch["tokens"])
    loss = (contrastive_loss(pictures, texts) + contrastive_loss(texts, pictures)) / 2
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    if step % 20 == 0 and rank == 0:
        print(f"step {step}, loss {loss.item():.2f}")
        parts = {"model": model.state_dict(), "optimizer": optimizer.state_dict(), "loader": loader.state_dict()}
        torch.save(parts | {"step": step}, partial := options.checkpoint.with_suffix(".partial"))
        partial.replace(options.checkpoint)
distributed.barrier()
distributed.destroy_process_group()
