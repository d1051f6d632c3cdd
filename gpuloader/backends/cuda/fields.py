"""Turns each column of a batch into work for the device."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import cupy
import numpy as np

from gpuloader.backends.cuda import variants
from gpuloader.backends.cuda.launch import compile_kernel
from gpuloader.backends.cuda.resident import Resident
from gpuloader.backends.cuda.slot import Slot
from gpuloader.core.columns import Noise, Output, Rows, as_array, is_numeric, on_host

_ROW_NUMBER_BYTES = 8
_MOST_GATHER_BLOCKS = 64  # for one row


@dataclass(slots=True)
class Staged:
    """A field whose input is in the staging buffer.

    `enqueue` takes a function that allocates the field and gives its address, and calls it once.
    """

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    enqueue: Callable[[Callable[[], int]], object]


def stage_field(slot: Slot, resident: Resident, gpu: int, column: Any) -> Any:
    """A Staged, or the column itself if it stays on the host or the passes write it."""
    if isinstance(column, Output):
        return column
    if type(column) is np.ndarray and column.dtype.kind in "iuf" and column.dtype.isnative:
        return _upload(column, slot)
    if isinstance(column, Noise):
        return _noise(column, slot, gpu)
    if isinstance(column, cupy.ndarray):
        return _copy(column, slot)
    if isinstance(column, Rows) and is_numeric(column.dtype):
        row_bytes = math.prod(column.shape[1:]) * column.dtype.itemsize
        if row_bytes > _ROW_NUMBER_BYTES and (address := resident.address(column.array)):
            return _gather(column, row_bytes, address, slot, gpu)
    values = as_array(on_host(column))
    return _upload(values, slot) if is_numeric(values.dtype) else values


def _upload(values: Any, slot: Slot) -> Staged:
    at = slot.staging.append(values)
    if not values.size:
        return Staged(values.shape, values.dtype, lambda target: target())
    return Staged(values.shape, values.dtype, lambda target: slot.upload(target(), at, values.nbytes))


def _copy(array: Any, slot: Slot) -> Staged:
    """A function's result lies in CuPy's pool, which would reuse it without waiting for the consumer."""
    if not array.flags.c_contiguous:
        array = array.copy()
    return Staged(array.shape, array.dtype, lambda target: slot.copy(target(), array.data.ptr, array.nbytes))


def _gather(column: Rows, row_bytes: int, address: int, slot: Slot, gpu: int) -> Staged:
    element_bytes = next(size for size in variants.GATHER_ELEMENTS if row_bytes % size == 0)
    kernel, width = compile_kernel(variants.gather(element_bytes), gpu), row_bytes // element_bytes
    grid = min(-(-width // variants.COPY_THREADS), _MOST_GATHER_BLOCKS), len(column.rows)
    rows = _numbers(column.rows, slot)
    return Staged(column.shape, column.dtype, lambda target: kernel.launch(grid, address, rows(), width, target()))


def _noise(column: Noise, slot: Slot, gpu: int) -> Staged:
    kernel, count, pixels = compile_kernel(variants.noise(column.layout), gpu), len(column.keys), math.prod(column.size)
    grid, keys = (-(-count * pixels // variants.COPY_THREADS),), _numbers(column.keys, slot)
    return Staged(column.shape, column.dtype, lambda target: kernel.launch(grid, keys(), count, pixels, target()))


def _numbers(values: Any, slot: Slot) -> Callable[[], int]:
    at = slot.staging.append(values)

    def upload() -> int:
        # Fields share this buffer, as their work is in one stream.
        slot.start_part()
        address = slot.reserve("numbers", values.nbytes)
        slot.upload(address, at, values.nbytes)
        return address

    return upload
