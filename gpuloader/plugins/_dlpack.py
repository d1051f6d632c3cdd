"""Exporting a delivered array through DLPack."""

from typing import Any

import numpy as np


class Complete:
    """An array whose reader has nothing to wait for.

    CuPy would make the reader's stream wait for the current stream of the current GPU, which need not be the array's.
    """

    def __init__(self, array: Any) -> None:
        self._array = array

    def __dlpack_device__(self) -> Any:
        return self._array.__dlpack_device__()

    def __dlpack__(self, **_wishes: Any) -> Any:
        """An unversioned capsule, which every consumer takes."""
        return self._array.__dlpack__(stream=None if isinstance(self._array, np.ndarray) else -1)
