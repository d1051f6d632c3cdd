"""A loader's saved state: where it is, and what it must match to go on from there."""

import math
from collections.abc import Collection, Iterable, Mapping
from typing import Any, NamedTuple

from gpuloader.batch.definition import Definition
from gpuloader.batch.schedule import Schedule
from gpuloader.core import checks
from gpuloader.core.digest import digest
from gpuloader.order.base import Lap

VERSION = 1
_POINT = "seed", "epoch", "position"


class ResumePoint(NamedTuple):
    seed: int
    epoch: int
    position: int  # the samples that all ranks together have been given
    ranks: int = 0  # that an epoch of streamed shards began with

    @property
    def following(self) -> "ResumePoint":
        return ResumePoint(self.seed, self.epoch + 1, 0)

    def in_epoch(self, epoch: int) -> "ResumePoint":
        """The start of this epoch, unless this point already lies in it."""
        return self if checks.integer("epoch", epoch, 0) == self.epoch else ResumePoint(self.seed, int(epoch), 0)


def save(point: ResumePoint, definition: Definition, schedule: Schedule, lap: Lap) -> dict[str, Any]:
    source = definition.source
    in_batches = schedule.counts_batches or (schedule.bucketed and point.position)
    fingerprint = {
        "source": source.fingerprint,
        "samples": None if source.length == math.inf else source.length,
        "file_sizes": source.file_sizes(),
        "order": digest(schedule.describe(lap)),
        "global_batch": schedule.global_batch if in_batches else None,
    }
    state = {"version": VERSION, "fingerprint": fingerprint, **dict(zip(_POINT, point, strict=False))}
    return state | {"world_size": lap.ranks} if definition.order.shard_size else state


def malformed(part: str, value: Any, wanted: str) -> ValueError:
    return ValueError(f"the state's {part} is {value!r:.80}, not {wanted}; pass the state as state_dict() returned it")


def read_integer(part: str, value: Any, low: int = 0, high: int | None = None) -> int:
    try:
        return checks.integer(part, value, low, high)
    except (TypeError, ValueError):
        limits = f"of at least {low}" if high is None else f"from {low} to {high}"
        raise malformed(part, value, f"an integer {limits}") from None


def read_seed(part: str, value: Any) -> int:
    return read_integer(part, value, -(2**63), 2**64 - 1)


def require_parts(state: Any, version: int, parts: Iterable[str]) -> None:
    if not isinstance(state, Mapping):
        raise ValueError(f"the state is {state!r:.80}; pass what a gpuloader's state_dict() returned")
    if "version" in state and _read_count("version", state["version"]) != version:
        raise ValueError(f"the state has version {state['version']!r}, but this gpuloader reads {version}; upgrade it")
    if missing := [part for part in ("version", *parts) if part not in state]:
        raise ValueError(
            f"the state lacks {', '.join(missing)}; pass all that this kind of loader's state_dict() returned"
        )


def read_point(state: Any) -> ResumePoint:
    require_parts(state, VERSION, ("fingerprint", *_POINT))
    seed, epoch = read_seed("seed", state["seed"]), read_integer("epoch", state["epoch"])
    return ResumePoint(seed, epoch, read_integer("position", state["position"], 0, 2**63 - 1))


def read_ranks(state: Mapping[str, Any]) -> int:
    require_parts(state, VERSION, ["world_size"])
    return read_integer("world_size", state["world_size"], 1, 1 << 24)


def _read_count(part: str, value: Any) -> int:
    """Checkpoint libraries may have made it a float, an array or a tensor."""
    number = value.item() if getattr(value, "shape", None) == () else value
    return read_integer(part, int(number) if isinstance(number, float) and number.is_integer() else number)


def _read_fingerprint(saved: Any, parts: Collection[str]) -> dict[str, Any]:
    if not isinstance(saved, Mapping):
        raise malformed("fingerprint", saved, "a dict")
    if odd := [part for part in (*parts, *saved) if part not in parts or part not in saved]:
        fault = "lacks" if odd[0] in parts else "has the unknown part"
        raise ValueError(f"the state's fingerprint {fault} {odd[0]!r:.80}; pass it as state_dict() returned it")
    read = {part: saved[part].tolist() if hasattr(saved[part], "tolist") else saved[part] for part in parts}
    for part in "source", "order":
        if not isinstance(read[part], str):
            raise malformed(part, saved[part], "text")
    for part in "samples", "global_batch":
        read[part] = None if read[part] is None else _read_count(part, read[part])
    if not isinstance(sizes := read["file_sizes"], list | tuple):
        raise malformed("file_sizes", sizes, "a list")
    sizes = [None if size is None else _read_count(f"file_sizes[{at}]", size) for at, size in enumerate(sizes)]
    return read | {"file_sizes": sizes}


def require_match(state: Mapping[str, Any], own: Mapping[str, Any], definition: Definition) -> None:
    ours, source = own["fingerprint"], definition.source.description
    saved = _read_fingerprint(state["fingerprint"], ours)
    if saved["samples"] != ours["samples"]:
        old, new = ("endless" if each["samples"] is None else each["samples"] for each in (saved, ours))
        raise ValueError(f"the state is of another data set: it had {old} samples, and {source} has {new}")
    if saved["source"] != ours["source"]:
        raise ValueError(f"the state is of another data set: its names, labels or values are not those of {source}")
    sizes = [pair for pair in zip(saved["file_sizes"], ours["file_sizes"], strict=False) if None not in pair]
    if len(sizes) > 1 and all(old != new for old, new in sizes):
        raise ValueError(f"the state is of another data set: {source} has the same names, but other files")
    if None not in (saved["global_batch"], ours["global_batch"]) and saved["global_batch"] != ours["global_batch"]:
        if definition.batch_settings.buckets:
            raise ValueError(
                "the state is within an epoch that batch_by_aspect dealt into global batches of "
                f"{saved['global_batch']}, but now they hold {ours['global_batch']}; keep batch size times ranks"
            )
        raise ValueError(
            f"the state counts global batches of {saved['global_batch']}, since take, skip or repeat follows batch(), "
            f"but now they hold {ours['global_batch']}; keep batch size times ranks, or put those stages before batch()"
        )
    if saved["order"] != ours["order"]:
        raise ValueError(
            "the state is of another order: its shuffle, repeat, take, skip, shard, filter or such stages are not "
            f"those of {'.'.join(definition.stages)}"
        )
