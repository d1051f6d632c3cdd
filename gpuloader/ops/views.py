"""The op that makes several images of one."""

from collections.abc import Sequence
from dataclasses import dataclass

from gpuloader.ops.base import Op
from gpuloader.ops.labels import MixUp
from gpuloader.ops.mosaic import Mosaic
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
    """Make several differently augmented views of each image, from one decoding.

    The image becomes a tuple with one array for each view. Ops before `views` apply to all views with the same random
    parameters. Ops after it apply to each view with parameters of its own. A Python function after it gets an argument
    for each view, and no op may follow that function.

    Args:
        *op_lists: For each view, a list of ops or a single op. They cannot include Python functions, `one_hot`,
            `mixup`, `mosaic` or `views`.

    Example:
        >>> large, small = [gl.random_resized_crop(64), gl.random_flip()], [gl.random_resized_crop(32)]
        >>> pipeline = gl.image_folder("gpuloader-demo/images").map(gl.decode(), gl.views(large, small)).batch(8)
        >>> [view.shape for view in pipeline.element_spec["image"]]
        [(8, 64, 64, 3), (8, 32, 32, 3)]
    """
    lists = tuple(tuple(ops) if isinstance(ops, Sequence) else (ops,) for ops in op_lists)
    if not lists:
        raise ValueError("views() got no ops; pass a list for each view, such as [gl.random_resized_crop(224)]")
    for op in (op for ops in lists for op in ops):
        if not isinstance(op, Op) or isinstance(op, Views | MixUp | Mosaic):
            raise TypeError(f"views() got {op!r:.80}; pass lists of ops that work on one image")
    return Views(lists)
