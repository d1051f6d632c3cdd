"""A consumer whose kernels lag far behind its loop, and which drops each batch as soon as they are queued."""

import cupy
import numpy as np

import gpuloader as gl
from support import REAL_GPU, jpegs
from support.running import load

_CHECKSUM = """
extern "C" __global__ void checksum(const unsigned char* image, int size, int delay, unsigned* sums, int step) {
  volatile unsigned* result = sums + step;
  for (int i = 0; i < delay; i++) *result = *result + 1;
  unsigned sum = 0;
  for (int i = 0; i < size; i++) sum += image[i] * (i + 1u);
  *result = sum;
}
"""


def pipeline(folder):
    paths = jpegs.write(folder, jpegs.variety(12, seed=4, largest=60))
    return gl.image_files(paths).shuffle().repeat(8).map(gl.decode(), gl.random_resized_crop(24)).batch(3).prefetch(2)


def expected_checksums(definition, device="cpu"):
    """Each batch is read at once."""
    images = [batch["image"].ravel() for batch in load(definition, device)]
    return [int(image @ np.arange(1, len(image) + 1)) % 2**32 for image in images]


def checksums(definition, stream):
    """The checksum of each batch as the consumer's kernel saw it, and how many buffers were used."""
    kernel, delay = cupy.RawKernel(_CHECKSUM, "checksum"), np.int32(50_000 if REAL_GPU else 1)
    addresses = set()
    with gl.Loader(definition, "cuda") as loader, stream:
        sums = cupy.empty(len(loader), np.uint32)
        for step, batch in enumerate(loader):
            addresses.add(batch["image"].data.ptr)
            kernel((1,), (1,), (batch["image"], np.int32(batch["image"].size), delay, sums, np.int32(step)))
        return sums.get().tolist(), len(addresses)
