"""The CUDA source of each kernel variant: a template from kernels/, specialised by constants."""

import functools
import re
from pathlib import Path
from typing import NamedTuple

import numpy as np

from gpuloader.backends.cuda.records import DEVICE_SEGMENT, FIXED_MAP, Structs, declarations
from gpuloader.backends.cuda.tuning import Tuning
from gpuloader.core.layouts import LAYOUTS, OUTPUT_TYPES, output_type
from gpuloader.plan import effects
from gpuloader.plan.combines import MAX_CHAINS
from gpuloader.plan.effects import Kind
from gpuloader.plan.filters import FILTERS, RANDOM
from gpuloader.plan.lookup import AFFINE_MAP, NO_MAP
from gpuloader.plan.mask_planes import MASK_SOURCE
from gpuloader.plan.mosaics import PASTE, TILES
from gpuloader.plan.warps import BLACK, WARP_KINDS, Colour

KERNELS = Path(__file__).parents[2] / "kernels"
# Resize weights must round as Pillow's do, so no multiply and add may be fused.
OPTIONS = ("--std=c++17", "--fmad=false")

Address = np.uint64
_ELEMENTS = {1: "unsigned char", 2: "unsigned short", 4: "unsigned int", 8: "unsigned long long", 16: "uint4"}
GATHER_ELEMENTS = 16, 4, 1
COPY_THREADS = 256
_EFFECT_TILE = 32  # as `resample`'s tiles are in NCHW, so that both take the same grid
_EFFECT_THREADS = 256
_TILES = {"EFFECT_TILE": _EFFECT_TILE, "EFFECT_THREADS": _EFFECT_THREADS}
_EFFECT_CONSTANTS = {kind.name: int(kind) for kind in Kind} | {
    "FIRST_STATISTIC": int(effects.FIRST_STATISTIC),
    "LAST_TABLE": int(effects.LAST_TABLE),
    "MAX_RADIUS": effects.MAX_RADIUS,
    "BLUR_BITS": effects.BLUR_BITS,
    "BOX_PASSES": effects.BOX_PASSES,
    "BOX_BITS": effects.BOX_BITS,
    **_TILES,
}
_SECTOR_BYTES = 32


class Variant(NamedTuple):
    name: str
    code: str
    parameters: tuple[type, ...]  # CuPy checks nothing, so every argument is converted to these
    threads: int


def decoder(tuning: Tuning, draft: bool = False) -> list[Variant]:
    huffman = {"HUFFMAN_THREADS": tuning.huffman_threads, "PIECE_BITS": tuning.piece_bits}
    walk = huffman | {"GUESS_BITS": tuning.guess_bits, "WALK_STEPS": tuning.walk_steps}
    decode = huffman | {"DECODE_STEPS": tuning.decode_steps}
    unstuff = {"UNSTUFF_THREADS": tuning.unstuff_threads, "SECTION_BYTES": tuning.section_bytes}
    return [
        specialised("count_markers", unstuff, (Address,) * 5, tuning.unstuff_threads),
        specialised("unstuff", unstuff, (Address,) * 7, tuning.unstuff_threads),
        specialised("huffman_sync", walk, (Address,) * 6, tuning.huffman_threads),
        specialised("huffman_link", walk, (Address,) * 7, tuning.huffman_threads),
        specialised("huffman_decode", decode, (Address,) * 8, tuning.huffman_threads),
        specialised(
            "idct", {"IDCT_THREADS": tuning.idct_threads, "DRAFT": int(draft)}, (Address,) * 4, tuning.idct_threads
        ),
    ]


def resize_taps(tuning: Tuning, filter_name: str, filled: bool = False) -> Variant:
    constants = {
        "TAPS_THREADS": tuning.taps_threads,
        "FILTER": -1 if filter_name == RANDOM else FILTERS.index(filter_name),
        "FILLED": int(filled),
    }
    return specialised("resize_taps", constants, (Address,) * 2, tuning.taps_threads)


def tile_shape(layout: str, element_bytes: int) -> tuple[int, int]:
    """The images and the rows that one block of `resample` makes. Shared memory bounds their product."""
    group = _SECTOR_BYTES // element_bytes if layout == "HWCN" else 1
    return group, min(256 // group, 32)


def resample(
    tuning: Tuning, layout: str, element_bytes: int, planar: bool = False, fill: Colour = BLACK.fill
) -> Variant:
    group, rows = tile_shape(layout, element_bytes)
    constants = {
        "RESAMPLE_THREADS": tuning.resample_threads,
        "LAYOUT": LAYOUTS.index(layout),
        "NORMALIZED": int(element_bytes > 1),
        "PLANAR": int(planar),
        "FILL": int.from_bytes(bytes(fill), "little"),
        "GROUP": group,
        "TILE_ROWS": rows,
        # Shared memory bounds the first, and registers the second.
        "CHUNK_ROWS": min(32 if group > 1 else tuning.chunk_rows, tuning.resample_threads // 4),
    }
    variant = specialised(
        "resample", constants, (Address, np.int32, np.int32, *(Address,) * 5), tuning.resample_threads
    )
    return with_element(variant, element_bytes)


@functools.cache
def gather(element_bytes: int) -> Variant:
    variant = specialised("gather", {"COPY_THREADS": COPY_THREADS}, (Address, Address, np.int64, Address), COPY_THREADS)
    return with_element(variant, element_bytes)


@functools.cache
def noise(layout: str) -> Variant:
    constants = {"COPY_THREADS": COPY_THREADS, "LAYOUT": LAYOUTS.index(layout)}
    return specialised("noise", constants, (Address, np.int32, np.int32, Address), COPY_THREADS)


@functools.cache
def lookup(element_bytes: int) -> Variant:
    constants = {"COPY_THREADS": COPY_THREADS, "NO_MAP": NO_MAP, "AFFINE_MAP": AFFINE_MAP, "FIXED_MAP": FIXED_MAP}
    parameters = (Address, np.int32, *(Address,) * 4, np.uint64, np.int32, np.int32, np.int64, Address)
    structs: Structs = {DEVICE_SEGMENT: "Segment", MASK_SOURCE: "MaskSource"}
    return with_element(specialised("lookup", constants, parameters, COPY_THREADS, structs), element_bytes)


@functools.cache
def paste() -> Variant:
    parameters = Address, np.int32, np.int32, Address, np.uint32, np.int32, np.int32, Address
    return specialised(
        "paste", {"COPY_THREADS": COPY_THREADS, "TILES": TILES}, parameters, COPY_THREADS, {PASTE: "Paste"}
    )


@functools.cache
def levels() -> Variant:
    return specialised("levels", _EFFECT_CONSTANTS, (Address,) * 4, 256)


@functools.cache
def effect(kinds: frozenset[Kind]) -> Variant:
    constants = _EFFECT_CONSTANTS | {"KINDS": sum(1 << kind for kind in kinds)}
    return specialised("effect", constants, (Address,) * 5, _EFFECT_THREADS)


@functools.cache
def warp(kind: str) -> Variant:
    constants = {name.upper(): index for index, name in enumerate(WARP_KINDS)} | {"KIND": WARP_KINDS.index(kind)}
    return specialised("warp", constants | _TILES, (Address,) * 5, _EFFECT_THREADS)


@functools.cache
def combine(chains: int, in_turn: bool) -> Variant:
    constants = _TILES | {"CHAINS": chains, "IN_TURN": int(in_turn)}
    return specialised("combine", constants, (Address,) * (4 + MAX_CHAINS), _EFFECT_THREADS)


@functools.cache
def finish(layout: str, dtype: str, channels: int = 3) -> Variant:
    constants = {name.upper(): index for index, name in enumerate(OUTPUT_TYPES)}
    constants |= {"OUTPUT_TYPE": OUTPUT_TYPES.index(dtype), "CHANNELS": channels, "LAYOUT": LAYOUTS.index(layout)}
    constants |= {"COPY_THREADS": COPY_THREADS, "NORMAL_BITS": effects.NORMAL_BITS, "FLIP": effects.FLIP}
    parameters = (Address, *(np.int32,) * 3, Address, Address, np.int32, *(Address,) * 3)
    variant = specialised("finish", constants, parameters, COPY_THREADS)
    return with_element(variant, output_type(dtype).itemsize)


def with_element(variant: Variant, element_bytes: int) -> Variant:
    return variant._replace(code=f"typedef {_ELEMENTS[element_bytes]} Element;\n{variant.code}")


def specialised(
    name: str, constants: dict[str, int], parameters: tuple[type, ...], threads: int, structs: Structs | None = None
) -> Variant:
    # Includes are pasted in, since CuPy's compile cache does not notice a changed header.
    def text(file: str) -> str:
        if file == "records.cuh":
            return declarations(constants, structs)
        source = (KERNELS / file).read_text(encoding="utf-8")
        return re.sub(r'^#include "(.+)"$', lambda match: text(match[1]), source, flags=re.MULTILINE)

    return Variant(name, text(f"{name}.cu"), parameters, threads)
