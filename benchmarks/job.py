"""What every loader is asked to do."""

import math
import random
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

SIZE, EVAL_RESIZE = 224, 256
SHARD_SAMPLES = 500
MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
# The side of each dense recipe's images. "ssd-crop" is SSD without the zoom out, as in NVIDIA's implementation.
DENSE_SIZES = {"ssd": 300, "ssd-crop": 300, "segmentation": 480}
ZOOM_FILL, SHORTER_SIDES = (123, 117, 104), (260, 1040)
# Size, scale, and the chances of blur and of solarize.
DINO_VIEWS = ((224, (0.4, 1.0), 1.0, 0.0), (224, (0.4, 1.0), 0.1, 0.2), *[(96, (0.05, 0.4), 0.5, 0.0)] * 8)


@dataclass(frozen=True)
class Job:
    """Read, decode, crop, resize, normalize to float32 and batch, without end.

    Training shuffles, takes a random resized crop and flips; evaluation resizes and takes the centre.
    """

    folder: str
    train: bool
    gpu: bool
    threads: int
    batch: int
    recipe: str = "imagenet"  # or, for training, the name of a preset, or of a dense recipe
    png: bool = False  # whether the files are PNG, and not JPEG
    scratch: str = ""  # a folder that lasts through all runs of a comparison, for converted files

    def distinct_files(self) -> tuple[list[str], list[int]]:
        """Paths and labels."""
        kind, suffixes = ("PNG", [".png"]) if self.png else ("JPEG", [".jpg", ".jpeg"])
        paths = sorted(path for path in Path(self.folder).glob("*/*") if path.suffix.lower() in suffixes)
        if not paths:
            raise FileNotFoundError(f"no {kind} files in the class folders of {self.folder}")
        labels = {name: label for label, name in enumerate(sorted({path.parent.name for path in paths}))}
        return [str(path) for path in paths], [labels[path.parent.name] for path in paths]

    def files(self) -> tuple[list[str], list[int]]:
        """A small folder is listed many times over, so that no loader pays for short epochs."""
        paths, labels = self.distinct_files()
        times = -(-20_000 // len(paths))
        return paths * times, labels * times

    def crop(self, height: int, width: int) -> tuple[int, int, int, int]:
        """Top, left, height and width, for a loader that has no such op of its own."""
        for _ in range(10 * self.train):
            area, ratio = height * width * random.uniform(0.08, 1), (4 / 3) ** random.uniform(-1, 1)
            down, across = math.ceil(math.sqrt(area / ratio)), math.ceil(math.sqrt(area * ratio))
            if down <= height and across <= width:
                return random.randint(0, height - down), random.randint(0, width - across), down, across
        side = min(height, width) * SIZE // EVAL_RESIZE
        return (height - side) // 2, (width - side) // 2, side, side


class Peer(Protocol):
    """A module of `benchmarks.peers`."""

    def setups(self, job: Job) -> list[dict[str, Any]]:
        """The ways to set it up, of which a short trial picks the fastest."""

    def batches(self, job: Job, **setup: Any) -> Iterator[Any]:
        """Batches of images."""
