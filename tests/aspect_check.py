"""Prints the table of docs/aspect.md: how much batch_by_aspect crops. Only the order runs, so it needs no shards."""

import numpy as np

from gpuloader.order.base import Lap, SourceOrder
from gpuloader.order.buckets import Buckets
from gpuloader.order.buckets_indexed import IndexedBuckets
from gpuloader.order.buckets_streamed import StreamedBuckets
from gpuloader.order.lanes import Lanes, ShuffleSettings
from gpuloader.order.shuffle import Shuffle
from support import DATA
from support.reference import upright

TALL = (1536, 640), (1344, 768), (1216, 832), (1152, 896)
SHAPES = (*TALL, (1024, 1024), *(shape[::-1] for shape in reversed(TALL)))
SAMPLES = 1_000_000


class Drawn:
    """Stands for the headers of a data set whose aspects are drawn from those of some photos."""

    def __init__(self, paths):
        ratios = np.float32([image.width / image.height for image in map(upright, paths)])
        self.ratios = np.random.default_rng(0).choice(ratios, SAMPLES)

    def of(self, rows):
        return self.ratios[rows]


def cropped(ratios, shapes):
    return 1 - np.minimum(ratios / shapes, shapes / ratios).mean()


def measured(aspects, shard_size, ranks, size):
    buckets, batch = Buckets(SHAPES, aspects), ranks * size
    if shard_size:
        lanes = Lanes(np.arange(0, SAMPLES + 1, shard_size), ShuffleSettings(None, None, True, 0))
        order = StreamedBuckets(lanes, buckets, batch, True)
    else:
        order = IndexedBuckets(Shuffle(SourceOrder(SAMPLES), None, True, 0), buckets, batch, True)
    lap, ratios, given = Lap(ranks=ranks), [], []
    for first in range(0, SAMPLES - batch + 1, batch):
        ratios.append(aspects.of(order.picks(np.arange(first, first + batch), lap)))
        given.append(SHAPES.index(order.shape(first, lap)))
    ratios, given = np.concatenate(ratios), np.repeat(given, batch)
    return np.mean(buckets.nearest(ratios) == given), cropped(ratios, buckets.ratios[given])


def main():
    aspects = Drawn(sorted((DATA / "imagenet200").glob("*/*.JPEG")))
    buckets = Buckets(SHAPES, aspects)
    print(f"| A square crop | | | {cropped(aspects.ratios, 1):.1%} |")
    least = cropped(aspects.ratios, buckets.ratios[buckets.nearest(aspects.ratios)])
    print(f"| The nearest shape for all | | 100% | {least:.1%} |")
    for shard_size, ranks, size in [
        *((0, ranks, 32) for ranks in (8, 64)),
        *((10_000, ranks, size) for ranks, size in ((8, 4), (8, 32), (64, 32), (8, 256))),
        *((shard_size, 8, 32) for shard_size in (1000, 100)),
    ]:
        name = f"A stream with shards of {shard_size:,}" if shard_size else "An indexed source"
        print(
            "| {} | {} by {} | {:.1%} | {:.1%} |".format(name, ranks, size, *measured(aspects, shard_size, ranks, size))
        )


if __name__ == "__main__":
    main()
