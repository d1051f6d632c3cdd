"""NVIDIA's compiler, called as CuPy calls it."""

from typing import NamedTuple

from cuda.bindings import nvrtc

from gpuloader.backends.cuda import sources
from gpuloader.effects import Kind
from gpuloader.outline import FILTERS, LAYOUTS, OUTPUT_TYPES


class Compiled(NamedTuple):
    log: str
    ptx: str
    cubin: bytes


def variants(tuning):
    return [
        *sources.decoder(tuning),
        *(sources.resize_taps(tuning, name) for name in FILTERS),
        *(sources.resample(tuning, layout, size) for layout in LAYOUTS for size in (1, 2, 4)),
        *map(sources.gather, sources.GATHER_ELEMENTS),
        *map(sources.noise, LAYOUTS),
        sources.levels(),
        *(sources.effect(frozenset(kinds)) for kinds in (Kind, [Kind.BLUR], [Kind.SHIFT])),
        *(sources.finish(layout, dtype) for layout, dtype in zip(LAYOUTS * 2, OUTPUT_TYPES, strict=False)),
    ]


def compile_variant(variant, architecture):
    options = [*sources.OPTIONS, "-ftz=true", f"-arch=sm_{architecture}", "--ptxas-options=-v"]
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
