"""A loader's saved state: where it is, and what it must match to go on from there."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

from gpuloader.batch.definition import Definition
from gpuloader.batch.schedule import Schedule
from gpuloader.core import checks
from gpuloader.core.digest import digest
from gpuloader.order.base import Lap

VERSION = 1


class ResumePoint(NamedTuple):
    seed: int
    epoch: int
    position: int  # the samples that all ranks together have been given

    @property
    def following(self) -> "ResumePoint":
        return ResumePoint(self.seed, self.epoch + 1, 0)

    def in_epoch(self, epoch: int) -> "ResumePoint":
        """The start of this epoch, unless this point already lies in it."""
        return self if checks.integer("epoch", epoch, 0) == self.epoch else ResumePoint(self.seed, int(epoch), 0)


def save(point: ResumePoint, definition: Definition, schedule: Schedule, lap: Lap) -> dict[str, Any]:
    source = definition.source
    fingerprint = {
        "source": source.fingerprint,
        "samples": None if source.length == math.inf else source.length,
        "file_sizes": source.file_sizes(),
        "order": digest(schedule.describe(lap)),
        "global_batch": schedule.global_batch if schedule.counts_batches else None,
    }
    return {"version": VERSION, "fingerprint": fingerprint, **point._asdict()}


def read_point(state: Any) -> ResumePoint:
    if not isinstance(state, Mapping) or "version" not in state:
        raise ValueError(f"the state is {state!r:.80}; pass what a gpuloader's state_dict() returned")
    if state["version"] != VERSION:
        raise ValueError(f"the state has version {state['version']!r}, but this gpuloader reads {VERSION}; upgrade it")
    if missing := [key for key in ("fingerprint", *ResumePoint._fields) if key not in state]:
        raise ValueError(f"the state lacks {', '.join(missing)}; pass all that state_dict() returned")
    seed, epoch = checks.seed("the state's seed", state["seed"]), checks.integer("the state's epoch", state["epoch"], 0)
    return ResumePoint(seed, epoch, checks.integer("the state's position", state["position"], 0, 2**63 - 1))


def require_match(state: Mapping[str, Any], own: Mapping[str, Any], definition: Definition) -> None:
    saved, ours, source = state["fingerprint"], own["fingerprint"], definition.source.description
    if not isinstance(saved, Mapping) or set(saved) != set(ours):
        raise ValueError(f"the state's fingerprint is {saved!r:.80}; pass it as state_dict() returned it")
    if saved["samples"] != ours["samples"]:
        old, new = ("endless" if each["samples"] is None else each["samples"] for each in (saved, ours))
        raise ValueError(f"the state is of another data set: it had {old} samples, and {source} has {new}")
    if saved["source"] != ours["source"]:
        raise ValueError(f"the state is of another data set: its names, labels or values are not those of {source}")
    sizes = [pair for pair in zip(saved["file_sizes"], ours["file_sizes"], strict=False) if None not in pair]
    if len(sizes) > 1 and all(old != new for old, new in sizes):
        raise ValueError(f"the state is of another data set: {source} has the same names, but other files")
    if None not in (saved["global_batch"], ours["global_batch"]) and saved["global_batch"] != ours["global_batch"]:
        raise ValueError(
            f"the state counts global batches of {saved['global_batch']}, since take, skip or repeat follows batch(), "
            f"but now they hold {ours['global_batch']}; keep batch size times ranks, or put those stages before batch()"
        )
    if saved["order"] != ours["order"]:
        raise ValueError(
            "the state is of another order: its shuffle, repeat, take, skip, shard, filter or such stages are not "
            f"those of {'.'.join(definition.stages)}"
        )
