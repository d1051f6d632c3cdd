"""Turns a pipeline into a program: for any step of any epoch, the rows to load and the plan for them."""

import zlib
from collections import Counter
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuloader.order.base import Positions
from gpuloader.outline import Spec
from gpuloader.pipeline import Batching, Pipeline
from gpuloader.plan import Pairs, Plan
from gpuloader.rng import derive, sample_keys

_NO_KEYS = np.empty(0, np.uint64)


class Step(NamedTuple):
    epoch: int
    positions: Positions  # in the epoch's stream of samples; they key the random draws
    rows: Positions


class Program:
    def __init__(self, pipeline: Pipeline, seed: int, trace: bool) -> None:
        if not isinstance(pipeline, Pipeline):
            raise TypeError(f"the pipeline is {pipeline!r}; start one with gl.image_folder or gl.image_files")
        if not pipeline._outline.decoded:
            raise ValueError(f"{pipeline} never decodes its images; add .map(gl.decode())")
        self.source = pipeline._source
        self.outline = pipeline._outline
        self.depth = pipeline._depth
        self.steps = pipeline.cardinality
        # Samples without batch() run as batches of one, and lose that dimension on delivery.
        self.batched = pipeline._batching is not None
        self.batching = pipeline._batching or Batching(1, False, "NHWC")
        self.spec = pipeline.element_spec
        self._order, self._seed, self._trace = pipeline._order, seed, trace

        # An op is keyed by its name, so adding another op leaves its draws as they were.
        seen: Counter[str] = Counter()
        self._keyed_ops = []
        for op in pipeline._ops:
            self._keyed_ops.append((op, derive(0, seed, zlib.crc32(op.name.encode()), seen[op.name])))
            seen[op.name] += 1

        if trace:
            leading = (self.spec["image"].shape[self.batching.layout.index("N")],) if self.batched else ()
            self.spec["index"] = Spec(leading, np.dtype(np.int64))
            self.spec["crop"] = Spec((*leading, 4), np.dtype(np.int64))
            self.spec["flipped"] = Spec(leading, np.dtype(np.bool_))

    def step(self, epoch: int, index: int) -> Step:
        samples, size = self._order.length, self.batching.size
        per_turn = self.batching.count(samples)
        turn, index = divmod(index, per_turn) if per_turn else (0, index)
        first = index * size
        last = first + size if samples is None else min(first + size, samples)
        positions = np.arange(first, last, dtype=np.int64)
        rows = self._order.rows(positions, self._seed, derive(0, epoch, turn))
        return Step(epoch, positions + turn * samples if turn and samples else positions, rows)

    def plan(self, step: Step, upright_sizes: Pairs) -> Plan:
        plan = Plan(upright_sizes)
        for op, key in self._keyed_ops:
            keys = sample_keys(np.uint64(derive(key, step.epoch)), step.positions) if op.random else _NO_KEYS
            op.edit(plan, keys)
        return plan

    def host_fields(self, step: Step, plan: Plan) -> dict[str, NDArray[Any]]:
        """Every field but the image."""
        fields: dict[str, NDArray[Any]] = {}
        if self.source.labels is not None:
            fields["label"] = self.source.labels[step.rows]
        if self._trace:
            fields["index"] = step.rows
            fields["crop"], fields["flipped"] = plan.trace()
        return fields

    def delivered_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        return shape if self.batched else shape[1:]
