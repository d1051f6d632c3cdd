"""What is known of the samples without reading them: their labels and paths."""

import logging
import math
import os
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuloader.batch.definition import Definition
from gpuloader.core import tree
from gpuloader.core.columns import Positions, objects, on_host
from gpuloader.core.targets import KINDS
from gpuloader.core.tree import Spec
from gpuloader.order.base import Order, Stage
from gpuloader.order.fixed_draws import FixedDraws
from gpuloader.order.listing import listing
from gpuloader.order.slice import Slice
from gpuloader.pipeline.requirements import require_indexed
from gpuloader.sources.base import Source
from gpuloader.sources.joined import Joined, JoinedFiles
from gpuloader.sources.labels.classes import UNLABELLED
from gpuloader.sources.table import FileTable

_FEW = 20  # below one row in so many, it is quicker to decode their names one by one


def listed_labels(definition: Definition) -> NDArray[Any] | None:
    source = definition.source
    return None if _label_spec(source, "labels") is None else labels_at(source, _listed_rows(definition, "labels"))


def listed_paths(definition: Definition) -> NDArray[Any] | None:
    source = definition.source
    return paths_at(source, _listed_rows(definition, "paths")) if isinstance(source, FileTable) else None


def labels_at(source: Source, rows: Positions) -> NDArray[Any]:
    """A new array. Class numbers are int64 scalars, as a batch of images has them."""
    if isinstance(source, FileTable) and source.labels is not None:
        labels = source.labels[rows]
        labels[source.is_bad(rows)] = np.nan if labels.dtype.kind == "f" else UNLABELLED
        return labels
    if isinstance(source, Joined):
        labels = source.origins.gathered(rows, tree.get(source.spec, "label"), _label_column)
    else:
        labels = _label_column(source, rows)
    return labels.astype(np.int64).reshape(-1) if labels.dtype.kind in "iu" and _is_scalar(labels.shape[1:]) else labels


def require_classes(definition: Definition, asker: str, instead: str) -> None:
    """That each sample has one class. `instead` is what to write if not."""
    source = definition.source
    if (spec := _label_spec(source, asker)) is None:
        if held := definition.targets.of(*KINDS):
            raise ValueError(
                f"{asker} needs one class for each image, but {source.description} has only the targets {held}, and "
                f"an image may show several classes or none; {instead}"
            )
        raise ValueError(f"{asker} needs labels, but {source.description} has none; give it some, or {instead}")
    if spec.dtype.kind not in "iubO" or not _is_scalar(spec.shape):
        raise ValueError(
            f"{asker} needs one class for each sample, but the labels of {source.description} are {spec.dtype} of "
            f"shape {spec.shape}; {instead}"
        )
    if definition.calls or _has_calls(definition.order):
        logging.getLogger("gpuloader").warning(
            f"gpuloader: {asker} goes by the labels of {source.description}, and not by what the function in the map "
            f"before it makes of them; if that is right, put it before the map, and if not, {instead}"
        )


def class_numbers(labels: NDArray[Any]) -> Positions:
    """From 0 and without gaps, in the labels' sorted order."""
    return np.unique(labels.astype(str) if labels.dtype == object else labels, return_inverse=True)[1].reshape(-1)


def _label_spec(source: Source, asker: str) -> Spec | None:
    if (spec := source.spec) is None:
        raise ValueError(
            f"{asker} needs the labels without reading the elements, which {source.description} does not allow; keep "
            "the labels in an array of your own, and pass rows to subset or weights to sample"
        )
    label = tree.get(spec, "label") if not isinstance(spec, Spec) and tree.has(spec, "label") else None
    return label if isinstance(label, Spec) else None


def _label_column(source: Source, rows: Positions) -> NDArray[Any]:
    return on_host(tree.get(source.columns(rows), "label"))


def _is_scalar(shape: tuple[int | None, ...]) -> bool:
    return shape in ((), (1,))


def _has_calls(order: Order) -> bool:
    return isinstance(order, FixedDraws) or (isinstance(order, Stage) and _has_calls(order.inner))


def _listed_rows(definition: Definition, asker: str) -> Positions:
    require_indexed(definition, asker)
    if any(getattr(stage, "func", None) is Slice for stage in definition.batch_settings.stages):
        raise ValueError(f"{asker} cannot follow a take or skip that counts batches; put that stage before batch()")
    if (listed := listing(definition.order, asker)).order.length == math.inf:
        raise ValueError(f"{definition.source.description} is endless; write .take(1000).{asker}")
    return listed.rows()


def paths_at(table: FileTable, rows: Positions) -> NDArray[Any]:
    if isinstance(table, JoinedFiles):
        return table.origins.gathered(rows, Spec((), np.dtype(object)), paths_at)
    plain = type(table).name is FileTable.name and type(table).path is FileTable.path
    if not plain or len(rows) * _FEW < table.length:
        return objects(map(table.name, rows.tolist()))
    root = table.root.tobytes()
    return objects(os.fsdecode(root + table.names.tobytes().replace(b"\0", b"\0" + root)).split("\0"))[rows]
