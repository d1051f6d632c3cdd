"""What the emulator has and CuPy lacks."""

import collections
import os
import threading

# Threads and blocks run last to first.
backwards = os.environ.get("GPULOADER_EMULATOR_ORDER") == "backwards"
# Kernels are built with ASan and UBSan. The process needs libasan in LD_PRELOAD.
sanitize = os.environ.get("GPULOADER_EMULATOR_SANITIZE") == "1"
# Set it to a dict, and kernels made from then on add their memory traffic to it: by kernel name, then by one of
# TRAFFIC_KINDS, an array of requests, their cost in sectors or passes through the banks, and the least possible cost.
traffic = None
TRAFFIC_KINDS = ("global load", "global store", "shared load", "shared store")
# Likewise: by kernel name, an object that holds how often warps ran each basic block.
trips = None
device_count = 2
free_memory = 8 << 30
driver_version = 13000
# Whether this process has initialised CUDA, and whether one that it was forked from had, which makes CUDA unusable.
initialised = forked_too_late = False
# The GPUs that have been made current.
contexts = set()
# Allocations beyond these many bytes, on one GPU or of pinned memory, fail as CuPy's do.
device_limit = pinned_limit = 1 << 62

# What was queued lately: ("launch", kernel name), ("upload", bytes), ("download", bytes), ("copy", bytes),
# ("memset", bytes), and the NVTX ranges begun: ("range", name).
log = collections.deque(maxlen=100_000)

lock = threading.RLock()


class EmulationError(Exception):
    """A mistake that a GPU would punish with wrong results or a crash, or might let pass."""
