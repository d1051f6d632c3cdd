"""The op that makes several images of one."""

from collections.abc import Sequence
from dataclasses import dataclass

from gpuloader.ops.base import Op
from gpuloader.ops.labels import MixUp
from gpuloader.plan.passes import PassList


@dataclass(frozen=True, repr=False)
class Views(Op):
    name = "views"
    op_lists: tuple[tuple[Op, ...], ...]

    def declare(self, passes: PassList) -> PassList:
        self.require_decoded(passes)
        if passes.has_views:
            raise ValueError("the image is already a tuple of views; keep one views()")
        return passes.with_views(len(self.op_lists))

    def __repr__(self) -> str:
        return f"views({', '.join(str(list(ops)) for ops in self.op_lists)})"


def views(*op_lists: Op | Sequence[Op]) -> Op:
    """Make "image" a tuple, with one array for each list of ops, from one decoding. Later ops apply to each."""
    lists = tuple(tuple(ops) if isinstance(ops, Sequence) else (ops,) for ops in op_lists)
    if not lists:
        raise ValueError("views() got no ops; pass a list for each view, such as [gl.random_resized_crop(224)]")
    for op in (op for ops in lists for op in ops):
        if not isinstance(op, Op) or isinstance(op, Views | MixUp):
            raise TypeError(f"views() got {op!r:.80}; pass lists of ops that work on one image")
    return Views(lists)
