"""What the emulator has and CuPy lacks."""

import collections
import os
import threading

# Threads and blocks run last to first.
backwards = os.environ.get("GPULOADER_EMULATOR_ORDER") == "backwards"
# Kernels are built with ASan and UBSan. The process needs libasan in LD_PRELOAD.
sanitize = os.environ.get("GPULOADER_EMULATOR_SANITIZE") == "1"
device_count = 2

# What was queued lately: ("launch", kernel name), ("upload", bytes), ("download", bytes), ("memset", bytes).
log = collections.deque(maxlen=100_000)

lock = threading.RLock()


class EmulationError(Exception):
    """A mistake that a GPU would punish with wrong results or a crash, or might let pass."""
