"""Batches as TensorFlow tensors that stay on the device, with no compiled extension."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from gpuloader.core import checks
from gpuloader.core.layouts import LAYOUTS
from gpuloader.loader.plugin import batching_of
from gpuloader.pipeline import Pipeline
from gpuloader.plugins._fields import DEFAULT
from gpuloader.plugins.tensorflow._dataset import LoaderDataset
from gpuloader.plugins.tensorflow._device import resolve
from gpuloader.plugins.tensorflow._feed import Feed
from gpuloader.plugins.tensorflow._graph import LoaderOp

__all__ = ["dataset", "input_fn", "op"]


def dataset(
    pipeline: Pipeline,
    *,
    fields: Sequence[str] | None = DEFAULT,
    context: Any = None,
    device: Any = "auto",
    **options: Any,
) -> LoaderDataset:
    """A tf.data.Dataset of (images, labels); each iteration is the next epoch. Other options are `Loader`'s.

    `fields` picks another tuple, or with None the whole dict. `context` is the `tf.distribute.InputContext` of
    `distribute_datasets_from_function`, and makes each replica a rank; "valid" is then float32.
    """
    return LoaderDataset(Feed(pipeline, fields, resolve(device), _ranks(context, options), context is not None))


def op(pipeline: Pipeline, *, fields: Sequence[str] | None = DEFAULT, device: Any = "auto", **options: Any) -> LoaderOp:
    """A callable that adds the next batch's tensors to a graph, or in eager mode returns them.

    At an epoch's end they raise OutOfRangeError once, and then go on with the next epoch.
    """
    return LoaderOp(Feed(pipeline, fields, resolve(device), [options]))


def input_fn(
    pipeline: Pipeline, layout: str = "NHWC", *, pad: bool = False, **options: Any
) -> Callable[..., LoaderDataset]:
    """A function of `params` that batches the pipeline by `params["batch_size"]`, with static shapes.

    A short last batch is dropped, or with `pad` filled and marked. Other options are `dataset`'s.
    """
    if not isinstance(pipeline, Pipeline) or batching_of(pipeline):
        raise ValueError(f"input_fn got {pipeline}; pass a pipeline without batch(), since params give the size")
    layout, pad = checks.choice("input_fn's layout", layout, LAYOUTS), checks.flag("input_fn's pad", pad)

    def build(params: Mapping[str, Any], input_context: Any = None) -> LoaderDataset:
        if "batch_size" not in params:
            raise ValueError(f"params has the keys {list(params)}; add 'batch_size', the size for each replica")
        return dataset(pipeline.batch(params["batch_size"], not pad, pad, layout), context=input_context, **options)

    return build


def _ranks(context: Any, options: dict[str, Any]) -> list[dict[str, Any]]:
    """The options of a loader for each replica that the dataset feeds."""
    if context is None:
        return [options]
    if "rank" in options or "world_size" in options:
        raise ValueError("dataset() got both a context and rank or world_size; keep the context")
    count = max(context.num_replicas_in_sync // context.num_input_pipelines, 1)
    first, world_size = count * context.input_pipeline_id, count * context.num_input_pipelines
    return [options | {"rank": rank, "world_size": world_size} for rank in range(first, first + count)]
