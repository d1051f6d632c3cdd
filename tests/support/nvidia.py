"""NVIDIA's compiler, called as CuPy calls it."""

import importlib.metadata
import re
import subprocess
import tempfile
from pathlib import Path
from typing import NamedTuple

from cuda.bindings import nvrtc

from gpuloader.backends.cuda import variants
from gpuloader.backends.cuda.pixels import pixel_variants
from gpuloader.core.layouts import LAYOUTS, OUTPUT_TYPES
from gpuloader.plan.effects import Kind
from gpuloader.plan.filters import FILTERS, RANDOM
from gpuloader.plan.warps import WARP_KINDS


class Compiled(NamedTuple):
    log: str
    ptx: str
    cubin: bytes


def all_variants(tuning):
    return [
        *variants.decoder(tuning),
        variants.decoder(tuning, draft=True)[-1],
        *(variants.resize_taps(tuning, name) for name in (*FILTERS, RANDOM)),
        *map(variants.warp, WARP_KINDS),
        *(variants.combine(chains, in_turn) for chains, in_turn in ((1, False), (8, False), (3, True))),
        *(variants.resample(tuning, layout, size) for layout in LAYOUTS for size in (1, 2, 4)),
        *(variants.resample(tuning, layout, size, planar=True) for layout in LAYOUTS for size in (1, 2, 4)),
        *map(variants.gather, variants.GATHER_ELEMENTS),
        *map(variants.noise, LAYOUTS),
        variants.levels(),
        *map(variants.lookup, (1, 2, 4, 8)),
        variants.paste(),
        variants.resize_taps(tuning, "bilinear", filled=True),
        *(variants.resample(tuning, layout, 4, layout == "NHWC", (123, 117, 104)) for layout in LAYOUTS),
        variants.finish("NCHW", "float32", 1),
        *pixel_variants(),
        *(variants.effect(frozenset(kinds)) for kinds in (Kind, [Kind.BLUR], [Kind.BOX_BLUR], [Kind.SHIFT])),
        *(variants.finish(layout, dtype) for layout in LAYOUTS for dtype in OUTPUT_TYPES),
    ]


def compile_variant(variant, architecture, *extra_options):
    options = [*variants.OPTIONS, "-ftz=true", f"-arch=sm_{architecture}", "--ptxas-options=-v", *extra_options]
    _, program = nvrtc.nvrtcCreateProgram(variant.code.encode(), variant.name.encode(), 0, [], [])
    (status,) = nvrtc.nvrtcCompileProgram(program, len(options), [option.encode() for option in options])

    def fetch(part):
        data = bytearray(getattr(nvrtc, f"nvrtcGet{part}Size")(program)[1])
        getattr(nvrtc, f"nvrtcGet{part}")(program, data)
        return bytes(data)

    log = fetch("ProgramLog").decode()
    assert status == nvrtc.nvrtcResult.NVRTC_SUCCESS, log
    compiled = Compiled(log, fetch("PTX").decode(), fetch("CUBIN"))
    nvrtc.nvrtcDestroyProgram(program)
    return compiled


def disassemble(cubin):
    """The SASS, with the source lines if it was compiled with -lineinfo."""
    (program,) = (file for file in importlib.metadata.files("nvidia-cuda-nvdisasm") if file.name == "nvdisasm")
    with tempfile.NamedTemporaryFile() as file:
        Path(file.name).write_bytes(cubin)
        return subprocess.check_output([program.locate(), "-c", "-gi", file.name], text=True)


def occupancy(log, threads):
    """The warps that fit an sm_90 multiprocessor, of 64, from the compiler's report."""
    registers, shared = int(re.search(r"Used (\d+) registers", log)[1]), re.search(r"(\d+) bytes smem", log)
    # Each quarter has 512 registers a lane, given out in eights. Each block also takes 1 kB of the 228.
    warps = min(4 * (512 // (-(-registers // 8) * 8)), 64)
    blocks = min(warps // (threads // 32), 228 * 1024 // (1024 + (int(shared[1]) if shared else 0)), 32)
    return blocks * threads // 32
