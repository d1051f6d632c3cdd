"""What `from_dataloader` returns: the script's loader in all but its batches."""

import copy
import sys
from collections.abc import Iterator, Mapping, Sized
from types import FrameType
from typing import Any, Self

import torch

from gpuloader.errors import SampleError
from gpuloader.plugins.torch._runner import Runner
from gpuloader.plugins.torch._skipping import SkippableView

_ORDER = "batch_size", "drop_last", "sampler", "batch_sampler"
# The attributes from which frameworks rebuild a DataLoader.
_SETTINGS = frozenset(
    [
        *_ORDER,
        *("dataset", "collate_fn", "generator", "pin_memory", "pin_memory_device", "timeout", "in_order"),
        *("num_workers", "worker_init_fn", "multiprocessing_context", "prefetch_factor", "persistent_workers"),
    ]
)


class _SizedBatches(Iterator[Any]):
    """PyTorch's iterators have a length."""

    def __init__(self, batches: Iterator[Any], loader: Sized) -> None:
        self._batches, self._loader = batches, loader

    def __next__(self) -> Any:
        return next(self._batches)

    def __len__(self) -> int:
        return len(self._loader)


class Adapter:
    """Public attributes that it lacks are read from the script's loader, and set on it."""

    runner: Runner

    def __init__(self, runner: Runner) -> None:
        vars(self)["runner"] = runner

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name == "runner":
            raise AttributeError(name)
        if name in _SETTINGS and _is_skipping(sys._getframe(1)):
            return getattr(SkippableView(self, self.runner.batches), name)
        return getattr(self._owner_of(name), name)

    def __setattr__(self, name: str, value: Any) -> None:
        if name.startswith("_") or name == "mixup_enabled" or not hasattr(self._owner_of(name), name):
            object.__setattr__(self, name, value)
        else:
            setattr(self._owner_of(name), name, value)

    @property
    def device(self) -> torch.device:
        """The device that the tensors are on."""
        return self.runner.device

    @property
    def errors(self) -> list[SampleError]:
        """The `SampleError` of each distinct sample that has been replaced or skipped."""
        return self.runner.recipes.loader.errors

    @property
    def mixup_enabled(self) -> bool:
        """Whether the collate function mixes, as timm asks and sets it."""
        return bool(getattr(self._mixer(), "mixup_enabled", False))

    @mixup_enabled.setter
    def mixup_enabled(self, enabled: bool) -> None:
        if hasattr(self._mixer(), "mixup_enabled"):
            self._mixer().mixup_enabled = enabled

    def __iter__(self) -> Iterator[Any]:
        """Iterate over the next epoch, or the rest of a restored one."""
        return _SizedBatches(self.runner.batches(), self)

    def __len__(self) -> int:
        """That of the script's loader."""
        return len(self.runner.layers.script)

    def set_epoch(self, epoch: int) -> None:
        """Choose the next epoch, also for the script's sampler if that has `set_epoch`."""
        if hasattr(script := self.runner.layers.script, "set_epoch"):
            script.set_epoch(epoch)
        self.runner.progress.set_epoch(epoch)

    def state_dict(self) -> dict[str, Any]:
        """Return the position after the last batch delivered, as plain JSON."""
        return self.runner.layers.script.state_dict() if self._has_own_state() else self.runner.progress.save()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Make the next iteration continue from what `state_dict` returned."""
        if self._has_own_state():
            self.runner.layers.script.load_state_dict(state)
        else:
            self.runner.progress.load(state)

    def stats(self) -> dict[str, Any]:
        """Return the counts and timings of the batches that gpuloader has made, with the keys of `Loader.stats`."""
        return self.runner.recipes.loader.stats()

    def close(self) -> None:
        """End the running epochs and free the loader's memory, as leaving a `with` block does. Batches stay valid."""
        self.runner.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _owner_of(self, name: str) -> Any:
        layers = self.runner.layers
        return layers.core if name in _SETTINGS or not hasattr(layers.script, name) else layers.script

    def _mixer(self) -> Any:
        script = self.runner.layers.script
        return script if hasattr(script, "mixup_enabled") else getattr(self, "collate_fn", None)

    def _has_own_state(self) -> bool:
        return not self.runner.fast and hasattr(self.runner.layers.core, "load_state_dict")


class DataLoaderAdapter(Adapter, torch.utils.data.DataLoader[Any]):  # type: ignore[misc]
    """For a real DataLoader, which trainers must recognise, since they divide only those among ranks.

    Lightning builds another of this class from the instance's attributes, with its own sampler in `changes`.
    Accelerate would build a plain one, which is right but slow, and it has no hook. So two of its functions are known
    by name when they ask for an attribute.
    """

    def __init__(self, dataset: Any, runner: Runner, **changes: Any) -> None:
        self._follow(runner.for_loader(_with_order(runner.layers.script, changes)) if changes else runner)

    def __getattribute__(self, name: str) -> Any:
        if name in _SETTINGS:
            if _is_skipping(sys._getframe(1)):
                return getattr(SkippableView(self, self.runner.batches), name)
            return getattr(self.runner.layers.script, name)
        if name == "_is_accelerate_prepared" and _is_in(
            caller := sys._getframe(1), "accelerate.accelerator", "Accelerator.prepare_data_loader"
        ):
            return self._prepare(caller.f_locals)
        return object.__getattribute__(self, name)

    def __getattr__(self, name: str) -> Any:
        if name in _SETTINGS:  # the view for skipping lacks it, so Accelerate is to take its default
            raise AttributeError(name)
        return super().__getattr__(name)

    def _follow(self, runner: Runner) -> None:
        script = runner.layers.script
        vars(self).update({name: getattr(script, name) for name in _SETTINGS if hasattr(script, name)}, runner=runner)

    def _prepare(self, arguments: Mapping[str, Any]) -> bool:
        """Follow what Accelerate makes of the script's loader. True has it return this object."""
        script, placement = self.runner.layers.script, arguments.get("device_placement")
        prepared = arguments["self"].prepare_data_loader(script, placement, arguments.get("slice_fn_for_dispatch"))
        if prepared is not script:
            prepared._is_accelerate_prepared = True
            self._follow(self.runner.for_loader(prepared))
        return True


def _is_skipping(frame: FrameType) -> bool:
    return _is_in(frame, "accelerate.data_loader", "skip_first_batches")


def _is_in(frame: FrameType, module: str, function: str) -> bool:
    return frame.f_globals.get("__name__") == module and frame.f_code.co_qualname.partition(".<")[0] == function


def _with_order(script: Any, changes: dict[str, Any]) -> Any:
    """A copy of the loader with another sampler. DataLoader's own constructor makes the batch sampler for it."""
    given = {name: changes.get(name, getattr(script, name)) for name in _ORDER}
    model, other = torch.utils.data.DataLoader(script.dataset, **given), copy.copy(script)
    vars(other).update({name: getattr(model, name) for name in _ORDER}, _iterator=None)
    return other
