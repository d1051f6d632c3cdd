"""A pipeline in words."""

import math
from collections.abc import Mapping
from typing import Any

from gpuloader.backends.base import TYPICAL_WORKING_BYTES
from gpuloader.batch.compiler import Program
from gpuloader.core import tree
from gpuloader.core.checks import AUTOTUNE
from gpuloader.core.tree import Tree
from gpuloader.sources.arrays import Arrays
from gpuloader.sources.synthetic import Synthetic

_COUNTS = {None: "varying", math.inf: "endless"}


def explain(program: Program, spec: Tree, count: Any) -> str:
    definition = program.definition
    fields = [f"{name or 'element':<15} {each.dtype} {each.shape}" for name, each in _named(spec, "")]
    unit = "batches" if definition.batching else "samples"
    sections = {
        "Stages": definition.stages,
        "Python": _python(program),
        "CUDA kernel launches for a batch": [f"{name:<15} {work}" for name, work in _kernels(program)],
        f"Output ({unit}: {_COUNTS.get(count, count)})": fields,
        "Memory": _memory(program, spec),
    }
    return "\n".join("\n  ".join([title, *lines]) for title, lines in sections.items() if lines)


def _python(program: Program) -> list[str]:
    definition, calls = program.definition, program.batching.calls
    lines = {
        "each element is made by Python, on the host": definition.input_spec is None,
        "each image goes through the host, for a function or a crop that follows other ops": definition.image_calls,
        "functions get each batch on the device": any(not call.on_host for call in calls),
        "each batch goes through the host, for the ops that follow a function on it": any(c.on_host for c in calls),
    }
    return [line for line, applies in lines.items() if applies]


def _kernels(program: Program) -> list[tuple[str, str]]:
    source = program.definition.source if program.definition.input_spec else None
    if program.recipe:
        return program.recipe.kernels(program.batching.layout)
    if isinstance(source, Synthetic):
        return [("noise", f"make float32 {program.batching.layout} images")]
    if isinstance(source, Arrays) and not program.definition.image_calls:
        return [("gather", "copy rows of each array that fits the device, unless a row is 8 bytes or less")]
    return []


def _memory(program: Program, spec: Tree) -> list[str]:
    size, leaves = program.batching.size, tree.leaves(spec)
    if not (program.definition.batching and leaves) or any(leaf.shape.count(None) > 1 for leaf in leaves):
        return []
    total = sum(
        math.prod(size if side is None else side for side in leaf.shape) * leaf.dtype.itemsize for leaf in leaves
    )
    depth = "3 to 8 on a GPU" if program.definition.depth == AUTOTUNE else program.definition.depth
    lines = [f"{total / 1e6:,.1f} MB a batch; batches under way: {depth}"]
    if program.recipe and program.recipe.outline.decodes:
        lines.append(
            f"about {size * TYPICAL_WORKING_BYTES / 1e6:,.0f} MB more for each, to decode ImageNet-sized files"
        )
    return lines


def _named(spec: Tree, name: str) -> list[tuple[str, Any]]:
    if not (isinstance(spec, Mapping) or tree.is_tuple(spec)):
        return [(name, spec)]
    branches = spec.items() if isinstance(spec, Mapping) else enumerate(spec)
    return [leaf for key, branch in branches for leaf in _named(branch, f"{name}.{key}".lstrip("."))]
