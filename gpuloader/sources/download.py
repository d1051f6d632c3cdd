"""Whole files from a store."""

import shutil
from typing import BinaryIO

from gpuloader.sources import remote
from gpuloader.sources.stored import Stored


def download(stored: Stored, target: BinaryIO) -> None:
    """Write exactly the bytes of this version of the file to the empty `target`, or raise."""
    with remote.open_stream(stored) as file:
        shutil.copyfileobj(file, target)
