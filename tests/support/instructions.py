"""An estimate of the warp instructions that each kernel issues for an image of the training recipe.

It multiplies the lengths of the loops and branches in the sm_90 SASS by how often the emulator's warps ran the same
source lines. It knows nothing of latency or memory, and is no measurement of a GPU.
"""

import argparse
import contextlib
import re
import statistics
from typing import NamedTuple

import cupy

import gpuloader as gl
from gpuloader.backends import entry_points
from gpuloader.backends.cuda.launch import compile_kernel
from gpuloader.backends.cuda.tuning import TUNING
from gpuloader.backends.cuda.variants import Variant
from gpuloader.loader.self_check import require_right_pixels
from support.listings import read_emulated, read_sass
from support.nvidia import all_variants, compile_variant, disassemble, occupancy


class Part(NamedTuple):
    """A loop without its inner loops, or what lies outside all loops."""

    source: str
    length: int
    trips: float
    instructions: float


@contextlib.contextmanager
def counting():
    require_right_pixels(0)  # its launches must not count
    compile_kernel.cache_clear()
    cupy.emulation.trips = {}
    try:
        yield cupy.emulation.trips
    finally:
        cupy.emulation.trips = None
        compile_kernel.cache_clear()


def _twins(sass, emulated):
    """For each loop of the SASS, the emulated loop that has most nearly the same lines."""
    known = {line for block in sass.blocks for line in block.lines}

    def likeness(loop, other):
        return len(loop.lines & other.lines) / len(loop.lines | other.lines & known)

    return {loop: max(emulated.loops, key=lambda other: likeness(loop, other)) for loop in sass.loops}


def _asked_unrolling(source, loop):
    found = re.match(r"#pragma unroll ?(\d*)", source[loop.header[0] - 2])
    return found and int(found[1] or 1)


def _plain_sass(name, source, emulated):
    """How far the compiler unrolls a loop of its own accord cannot be read, so such loops are compiled plain."""

    def compiled(lines):
        return read_sass(disassemble(compile_variant(Variant(name, "\n".join(lines), (), 0), 90, "-lineinfo").cubin))

    plain = list(source)
    for loop in _twins(compiled(source), emulated).values():
        if not _asked_unrolling(source, loop) and source[loop.header[0] - 1].lstrip().startswith(("for", "while")):
            plain[loop.header[0] - 1] = f'_Pragma("unroll 1") {source[loop.header[0] - 1]}'
    return compiled(plain)


def _counts_of_a_copy(source, emulated, kept_loops):
    """For each emulated block. In an unrolled loop, its count is shared among its copies."""
    counts = [block.count for block in emulated.blocks]
    for loop in emulated.loops:
        entered, turns = (emulated.blocks[loop.blocks[0] + step].count for step in (-1, 0))
        copies = _asked_unrolling(source, loop) if loop in kept_loops else turns / max(entered, 1)
        for index in loop.blocks:
            counts[index] /= max(copies or 1, 1)
    return counts


def estimate(trips):
    """The parts of one of `cupy.emulation.trips`."""
    emulated, source = read_emulated(trips), trips.code.split("\n")
    sass = _plain_sass(trips.name, source, emulated)
    twins = _twins(sass, emulated)
    counts, by_line = _counts_of_a_copy(source, emulated, twins.values()), {}
    for block, count in zip(emulated.blocks, counts, strict=True):
        by_line |= {line: max(by_line.get(line, 0), count) for line in block.lines}

    def runs(line):
        return next((by_line[line[depth:]] for depth in range(len(line)) if line[depth:] in by_line), 0)

    parts = {}
    for index, block in enumerate(sass.blocks):
        loop = next((loop for loop in sass.loops if index in loop.blocks), None)
        turns = counts[twins[loop].blocks[0] if loop else 1]
        text = source[twins[loop].header[0] - 1].strip() if loop else "outside loops"
        _, length, _, total = parts.get(loop, (text, 0, turns, 0))
        # The median and the cap discount instructions that the compiler has moved here from elsewhere.
        count = min(statistics.median_high([*map(runs, block.lines)] or [0]), turns)
        parts[loop] = Part(text, length + len(block.lines), turns, total + count * len(block.lines))

    # Copies of a loop all run if a loop around it was unrolled. Otherwise they are alternatives, or a remainder.
    for twin in set(twins.values()):
        if all(loop in twins.values() for loop in emulated.loops if twin.blocks[0] in loop.blocks):
            copies = [loop for loop in twins if twins[loop] == twin]
            for loop in sorted(copies, key=lambda loop: parts[loop].instructions)[:-1]:
                del parts[loop]
    return list(parts.values())


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", help="JPEG files in class folders")
    parser.add_argument("--batch", type=int, default=256)
    parser.add_argument("--layout", default="NHWC")
    parser.add_argument("--loops", action="store_true", help="list each kernel's costly loops")
    options = parser.parse_args(arguments)
    ops = gl.decode(), gl.random_resized_crop(224), gl.random_flip(), gl.normalize()
    images = gl.image_folder(options.folder).shuffle().repeat().take(options.batch)
    pipeline = images.map(*ops).batch(options.batch, layout=options.layout)
    by_code = {variant.code: variant for variant in all_variants(TUNING)}
    entry_points.memory()[:] = 0
    print("An estimate for sm_90, not a measurement of a GPU.")
    if options.loops:
        print("A loop's line gives its instructions an image, its trips an image, its length, and its source.")
    for epoch in "First epoch", "Later epochs":
        with counting() as kernels:
            list(loader := gl.Loader(pipeline, "cuda"))
        print(f"\n{epoch:<16}{'warp instructions an image':>28}{'resident warps':>16}{'spilled bytes':>15}")
        _report(kernels, by_code, options)
    if on_host := loader.stats()["host_decoded"]:
        print(f"{on_host} of the {options.batch} images are not baseline JPEG, and cost the Huffman kernels nothing.")


def _report(kernels, by_code, options):
    total = 0
    for name, trips in kernels.items():
        parts, log = estimate(trips), compile_variant(by_code[trips.code], 90).log
        own, warps = sum(part.instructions for part in parts), occupancy(log, by_code[trips.code].threads)
        total += own
        spilled = re.search(r"(\d+) bytes spill", log)[1]
        print(f"{name:<16}{own / options.batch:>28,.0f}{warps:>16}{spilled:>15}")
        for part in parts:
            if options.loops and part.instructions > own / 100:
                count, turns = part.instructions / options.batch, part.trips / options.batch
                print(f"  {count:>9,.0f}: {turns:>8,.0f} trips, {part.length:>4} long: {part.source[:80]}")
    print(f"{'all':<16}{total / options.batch:>28,.0f}")


if __name__ == "__main__":
    main()
