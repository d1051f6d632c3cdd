"""Makes a batch of RGBA, I;16 or F images: one upload, a launch for each step, and one that writes the result."""

import functools
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from gpuloader.backends.cuda.fields import Staged
from gpuloader.backends.cuda.launch import MOST_GRID_Y, compile_kernel
from gpuloader.backends.cuda.slot import Slot
from gpuloader.backends.cuda.variants import COPY_THREADS, Address, Variant, specialised, with_element
from gpuloader.core.layouts import OUTPUT_TYPES, PIXEL_MODES
from gpuloader.plan.pixel_steps import STEP, STEP_KINDS, Steps
from gpuloader.plan.pixels import CANVAS, SHORTS, UNCHANGED, Pixels

_CONSTANTS = {
    name.upper(): index
    for names in (STEP_KINDS, OUTPUT_TYPES, ("RGBA", "SHORTS", "FLOATS"))
    for index, name in enumerate(names)
} | {"COPY_THREADS": COPY_THREADS, "UNCHANGED": UNCHANGED}
_PARAMETERS = {"pixel_step": (Address, np.int32, Address, Address), "pixel_store": (Address,) * 4}


@functools.cache
def _variant(name: str, mode: int) -> Variant:
    structs = {STEP: "Step", CANVAS: "Canvas"}
    variant = specialised(name, _CONSTANTS | {"MODE": mode}, _PARAMETERS[name], COPY_THREADS, structs=structs)
    return with_element(variant, 2 if mode == SHORTS else 4)


def pixel_variants() -> list[Variant]:
    return [_variant(name, mode) for name in _PARAMETERS for mode in range(len(PIXEL_MODES))]


def stage_pixels(column: Pixels, slot: Slot, gpu: int) -> Staged:
    """The device's memory holds what is staged here, from the images on, and then the areas that steps write."""
    staging, pixel = slot.staging, column.images[0].dtype
    count, canvas, rooms = len(column.images), column.canvas[0], column.rooms
    areas = np.zeros_like(rooms)  # where each starts, in pixels
    areas[:, 0] = np.cumsum(rooms[:, 0]) - rooms[:, 0]
    first = staging.extend(int(rooms[:, 0].sum()) * pixel.itemsize)
    staged = staging.data[first : staging.used].view(pixel)
    for image, start in zip(column.images, areas[:, 0].tolist(), strict=True):
        staged[start : start + image.size].reshape(image.shape)[...] = image
    taps_at, canvas_at = staging.append(column.taps) - first, staging.append(column.canvas) - first

    # The records come last, as they hold offsets into what follows them.
    records = np.vstack([column.steps, column.results])
    records_at = staging.extend(records.nbytes) - first
    uploaded, written = staging.used - first, rooms[:, 1:]
    areas[:, 1:] = uploaded // pixel.itemsize + np.cumsum(written).reshape(written.shape) - written
    _place(records, areas)
    staging.data[first + records_at : staging.used] = records.reshape(-1).view(np.uint8)

    step, store = (compile_kernel(_variant(name, column.mode), gpu) for name in _PARAMETERS)
    blocks = (-(-column.steps["size"].prod(axis=2).max(axis=1) // COPY_THREADS)).tolist()
    layers = -(-count // MOST_GRID_Y)
    store_blocks = -(-count * int(canvas["height"]) * int(canvas["width"]) // COPY_THREADS)

    def enqueue(target: Callable[[], int]) -> None:
        # Fields share this buffer, as their work is in one stream.
        memory = slot.hold("pixels", uploaded + int(written.sum()) * pixel.itemsize)
        slot.upload(memory, first, uploaded)
        at = memory + records_at
        for across in blocks:
            step.launch((across, -(-count // layers), layers), at, count, memory + taps_at, memory)
            at += count * STEP.itemsize
        store.launch((store_blocks,), at, memory + canvas_at, memory, target())

    return Staged(column.shape, column.dtype, enqueue)


def _place(records: Steps, areas: NDArray[np.int64]) -> None:
    """Count offsets from the start of the device's memory, and no longer from that of an area."""
    places = np.arange(len(areas))
    records["start"] += areas[places, records["area"]]
    records["target"] += areas[places, records["target_area"]]
