"""A pipeline in words."""

import math
from collections.abc import Mapping
from typing import Any

from gpuloader.backends.base import TYPICAL_WORKING_BYTES
from gpuloader.backends.parts import PART_BYTES
from gpuloader.batch.definition import Definition
from gpuloader.core import tree
from gpuloader.core.checks import AUTOTUNE
from gpuloader.core.targets import IMAGE, MASK, MASKS
from gpuloader.core.tree import Tree
from gpuloader.plan.effects import needs_table
from gpuloader.plan.passes import Combine, Effect, PassList, Resample, Store, Warp
from gpuloader.plan.warps import PADDING_MODES
from gpuloader.sources.arrays import Arrays
from gpuloader.sources.synthetic import Synthetic
from gpuloader.sources.table import FileTable

_COUNTS = {None: "varying", math.inf: "endless"}
_DECODER_KERNELS = (
    ("count_markers", "count the data and markers in each section of a scan"),
    ("unstuff", "strip byte stuffing and markers"),
    ("huffman_sync", "find block boundaries in each section"),
    ("huffman_link", "join the sections into entry points"),
    ("huffman_decode", "decode the coefficients of the crop's blocks"),
    ("idct", "turn those blocks into Y, Cb and Cr planes"),
)


def explain(definition: Definition, spec: Tree, count: Any) -> str:
    fields = [f"{name or 'element':<15} {each.dtype} {each.shape}" for name, each in _named(spec, "")]
    unit = "batches" if definition.batching else "samples"
    sections = {
        "Stages": definition.stages,
        "Python": _python(definition),
        "Cache": _cache(definition),
        "CUDA kernel launches for a batch": [f"{name:<15} {work}" for name, work in _kernels(definition)],
        f"Output ({unit}: {_COUNTS.get(count, count)})": fields,
        "Memory": _memory(definition, spec),
    }
    return "\n".join("\n  ".join([title, *lines]) for title, lines in sections.items() if lines)


def _python(definition: Definition) -> list[str]:
    calls = definition.batch_settings.calls
    lines = {
        "each element is made by Python, on the host": definition.input_spec is None,
        "each image goes through the host, for a function": definition.image_calls,
        "functions get each batch on the device": any(not call.on_host for call in calls),
        "each batch goes through the host, for the ops that follow a function on it": any(c.on_host for c in calls),
    }
    return [line for line, applies in lines.items() if applies]


def _cache(definition: Definition) -> list[str]:
    if not (cache := definition.cache):
        return []
    if cache.ops:
        kept = f"uint8 pixels after {cache.ops.views[0][-1][0]}, made once on the CPU"
    elif cache.calls or definition.source.spec is None:
        kept = "the elements that Python made"
    elif isinstance(definition.source, FileTable):
        kept = "the encoded files"
    else:
        return ["keeps nothing, since the source's arrays are in memory already"]
    shared = " for all caches of this process" if cache.memory.max_bytes is None else ""
    return [f"keeps {kept}", f"up to {cache.memory.capacity / 1e6:,.1f} MB of host memory{shared}"]


def _kernels(definition: Definition) -> list[tuple[str, str]]:
    source = definition.source if definition.input_spec else None
    if ops := definition.ops:
        kernels = (
            [*_image_kernels(ops.first_passes, "NHWC"), ("paste", "make mosaics of those tiles")] if ops.tiling else []
        )
        kernels += _image_kernels(ops.passes, definition.batch_settings.layout)
        kernels += [("all of these", f"again for {name!r}") for name in definition.targets.of(IMAGE)]
        masks = definition.targets.of(MASK, MASKS) * len(ops.views)
        return kernels + [("lookup", f"the nearest pixel of {name!r}, through all ops at once") for name in masks]
    if isinstance(source, Synthetic):
        return [("noise", f"make float32 {definition.batch_settings.layout} images")]
    if isinstance(source, Arrays) and not definition.image_calls:
        return [("gather", "copy rows of each array that fits the device, unless a row is 8 bytes or less")]
    return []


def _image_kernels(passes: PassList, layout: str) -> list[tuple[str, str]]:
    if not passes.as_rgb:
        stores = [("pixel_store", ", ".join(_store_steps(each, layout))) for each in passes.stores]
        return [("pixel_step", "once for each warp or padding, and twice for each resize"), *stores]
    kernels = list(_DECODER_KERNELS) if passes.decode.wanted else []
    for number, each in enumerate(passes.passes):
        if isinstance(each, Resample):
            steps = ["upsample", "convert to RGB"] if passes.decode.wanted and each.reads == 0 else []
            steps += ["resize"] * bool(each.filter) + ["crop", "flip"]
            steps += _store_steps(passes.store, layout) if passes.fused and number == passes.store.reads else []
            taps = f"{each.filter} weights" if each.filter else "source positions"
            kernels += [("resize_taps", f"{taps} for each row and column"), ("resample", ", ".join(steps))]
        elif isinstance(each, Effect):
            kernels += [("levels", "a table of levels for each image")] * needs_table(each.kinds)
            kinds = ", ".join(kind.name.lower() for kind in sorted(each.kinds))
            kernels.append(("effect", f"for each image its own of: {kinds}"))
        elif isinstance(each, Warp):
            kernels.append(("warp", f"{each.kind} {'padding' if each.kind in PADDING_MODES else 'map'}"))
        elif isinstance(each, Combine):
            kernels.append(("combine", f"mix each image with {len(each.chains)} augmented copies"))
    return kernels + [("finish", ", ".join(_store_steps(each, layout))) for each in passes.stores if not passes.fused]


def _store_steps(store: Store, layout: str) -> list[str]:
    steps = {"normalize": store.normalization, "erase": store.erasures, "mix": store.mixed_classes}
    return [*(name for name, present in steps.items() if present), f"store {store.dtype} {layout}"]


def _memory(definition: Definition, spec: Tree) -> list[str]:
    size, leaves = definition.batch_settings.size, tree.leaves(spec)
    if not (definition.batching and leaves) or any(leaf.shape.count(None) > 1 for leaf in leaves):
        return []
    total = sum(
        math.prod(size if side is None else side for side in leaf.shape) * leaf.dtype.itemsize for leaf in leaves
    )
    depth = "3 to 8 on a GPU" if definition.depth == AUTOTUNE else definition.depth
    lines = [f"{total / 1e6:,.1f} MB a batch; batches under way: {depth}"]
    if definition.ops and definition.ops.first_passes.decode.wanted:
        lines.append(
            f"about {size * TYPICAL_WORKING_BYTES / 1e6:,.0f} MB more for each, to decode ImageNet-sized files"
        )
    if definition.ops and definition.ops.passes.resamples_effects:
        lines.append(
            f"a crop follows a colour op or a warp, so a batch that needs over {PART_BYTES >> 20} MiB runs in parts"
        )
    return lines


def _named(spec: Tree, name: str) -> list[tuple[str, Any]]:
    if not (isinstance(spec, Mapping) or tree.is_tuple(spec)):
        return [(name, spec)]
    branches = spec.items() if isinstance(spec, Mapping) else enumerate(spec)
    return [leaf for key, branch in branches for leaf in _named(branch, f"{name}.{key}".lstrip("."))]
