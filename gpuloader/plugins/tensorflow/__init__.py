"""Batches as TensorFlow tensors that stay on the device, with no compiled extension."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from gpuloader.core import checks
from gpuloader.core.layouts import LAYOUTS
from gpuloader.loader.plugin import batching_of, has_objects
from gpuloader.pipeline import Pipeline
from gpuloader.plugins._fields import DEFAULT, chosen_fields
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
    """Make a `tf.data.Dataset` that runs a pipeline. Each iterator takes the next epoch when it is first read.

    On a GPU, turn on TensorFlow's memory growth first, or it leaves the loader almost no memory. The loader's errors
    arrive as `tf.errors.OpError`.

    Args:
        pipeline: What to load. The size given to `batch` is for one replica.
        fields: The names of the fields to yield, as a tuple. None yields the whole dict. If not given, it yields
            (images, labels), and third "valid" with `pad=True`; or the whole batch, if that has no such keys or
            has targets.
        context: The `tf.distribute.InputContext` from `distribute_datasets_from_function`. It makes each replica a
            rank, and a tuple's last field "valid" float32. None is for use without a strategy.
        device: "auto", "cpu", "cuda" or "cuda:N". Without a number, the GPU is that of the enclosing `tf.device`, or
            else the first.
        **options: The other arguments of `Loader`, such as `seed`. With a `context`, not `rank` or `world_size`.

    Returns:
        A dataset that also has `set_epoch`, `state_dict`, `load_state_dict`, `stats`, `errors` and `close`, and whose
        position a `tf.train.Checkpoint` can save.

    Example:
        >>> from gpuloader.plugins.tensorflow import dataset
        >>> pipeline = gl.image_folder("gpuloader-demo/images").map(gl.decode(), gl.center_crop(64), gl.normalize())
        >>> images, labels = next(iter(dataset(pipeline.batch(16))))
        >>> images.shape
        TensorShape([16, 64, 64, 3])
    """
    return LoaderDataset(
        Feed(pipeline, chosen_fields(pipeline, fields), resolve(device), _ranks(context, options), context is not None)
    )


def op(pipeline: Pipeline, *, fields: Sequence[str] | None = DEFAULT, device: Any = "auto", **options: Any) -> LoaderOp:
    """Make a callable that adds the next batch's tensors to a graph, or in eager mode returns them.

    At the end of an epoch they raise `tf.errors.OutOfRangeError` once, and then continue with the next epoch.

    Args:
        pipeline: What to load.
        fields: The names of the fields to give, as in `dataset`. None gives the whole dict.
        device: "auto", "cpu", "cuda" or "cuda:N", as in `dataset`.
        **options: The other arguments of `Loader`, such as `seed`.

    Returns:
        A callable without arguments. It also has `element_spec`, `set_epoch`, `state_dict`, `load_state_dict`,
        `stats`, `errors` and `close`, and a `tf.train.Checkpoint` can save its position.

    Example:
        >>> from gpuloader.plugins.tensorflow import op
        >>> next_batch = op(gl.range(4).batch(2))
        >>> next_batch().numpy().tolist(), next_batch().numpy().tolist()
        ([0, 1], [2, 3])
    """
    return LoaderOp(Feed(pipeline, chosen_fields(pipeline, fields), resolve(device), [options]))


def input_fn(
    pipeline: Pipeline, layout: str = "NHWC", *, pad: bool = False, max_objects: int | None = None, **options: Any
) -> Callable[..., LoaderDataset]:
    """Make an input function that batches a pipeline by `params["batch_size"]`, with static shapes.

    Args:
        pipeline: What to load. It must not have a `batch` stage.
        layout: The order of the images' axes: "NHWC", "NCHW" or "HWCN".
        pad: Whether to fill up a short last batch and add the field "valid", instead of dropping that batch.
        max_objects: The objects that each sample is padded to, as in `batch`. A pipeline with boxes needs it.
        **options: The other arguments of `dataset` except `context`, such as `fields` and `seed`.

    Returns:
        A function that takes `params`, and optionally a `tf.distribute.InputContext`, and returns a `dataset`.

    Example:
        >>> from gpuloader.plugins.tensorflow import input_fn
        >>> pipeline = gl.image_folder("gpuloader-demo/images").map(gl.decode(), gl.center_crop(64))
        >>> input_fn(pipeline, layout="HWCN")({"batch_size": 8}).element_spec[0].shape
        TensorShape([64, 64, 3, 8])
    """
    if not isinstance(pipeline, Pipeline) or batching_of(pipeline):
        raise ValueError(f"input_fn got {pipeline}; pass a pipeline without batch(), since params give the size")
    layout, pad = checks.choice("input_fn's layout", layout, LAYOUTS), checks.flag("input_fn's pad", pad)
    if str(options.get("on_error")).lower() == "skip" and not pad:
        raise ValueError(
            'input_fn gives static shapes, but on_error="skip" makes short batches; pass pad=True, so that "valid" '
            "marks the bad samples"
        )

    if has_objects(pipeline) and max_objects is None:
        raise ValueError("input_fn gives static shapes, but the number of objects varies; pass max_objects=100, say")

    def build(params: Mapping[str, Any], input_context: Any = None) -> LoaderDataset:
        """Make a `dataset` of the pipeline's batches.

        Args:
            params: Has the key "batch_size", the samples in a batch for each replica.
            input_context: A `tf.distribute.InputContext`, which makes each replica a rank. None is for use without a
                strategy.

        Example:
            >>> from gpuloader.plugins.tensorflow import input_fn
            >>> build = input_fn(gl.range(5))
            >>> [batch.numpy().tolist() for batch in build({"batch_size": 2})]
            [[0, 1], [2, 3]]
        """
        if "batch_size" not in params:
            raise ValueError(f"params has the keys {list(params)}; add 'batch_size', the size for each replica")
        batches = pipeline.batch(params["batch_size"], not pad, pad, layout, max_objects=max_objects)
        return dataset(batches, context=input_context, **options)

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
