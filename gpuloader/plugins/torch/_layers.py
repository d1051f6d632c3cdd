"""What frameworks put around a DataLoader: timm's prefetcher, and the wrappers of Accelerate and Lightning Fabric."""

from collections.abc import Callable, Iterator
from typing import Any

import torch

from gpuloader.plugins.torch._known import UnsupportedError, is_a, is_plain, loaded

# For each, the attributes that hold the DataLoader and the number of the next epoch.
_WRAPPERS = {
    "accelerate.data_loader.DataLoaderShard": ("base_dataloader", "iteration"),
    "lightning.fabric.wrappers._FabricDataLoader": ("_dataloader", "_num_iter_calls"),
    "lightning_fabric.wrappers._FabricDataLoader": ("_dataloader", "_num_iter_calls"),
}
_MULTI_EPOCHS = "timm.data.loader.MultiEpochsDataLoader"
_METHODS = "__iter__", "__len__", "_get_iterator", "_index_sampler"


class Layers:
    """`script` is what the script iterates, and `core` the DataLoader at the bottom of it."""

    def __init__(self, script: Any) -> None:
        self.script = self.core = script
        self.prefetcher = self.wrapper = None
        if type(self.core) is loaded("timm.data.loader.PrefetchLoader"):
            self.prefetcher, self.core = self.core, self.core.loader
        if names := next((names for path, names in _WRAPPERS.items() if type(self.core) is loaded(path)), None):
            self._inner, self._counter = names
            self.wrapper, self.core = self.core, getattr(self.core, self._inner)
        self.spans_epochs = is_a(self.core, _MULTI_EPOCHS)
        # These have a generator for `__iter__`, which does nothing until the first batch is asked for.
        self.starts_late = self.core is not script or self.spans_epochs

    @property
    def device(self) -> torch.device | None:
        """Where the script's loader puts its batches, if it moves them."""
        device = getattr(self.prefetcher if self.prefetcher is not None else self.wrapper, "device", None)
        return None if device is None else torch.device(device)

    def require_known(self) -> None:
        if not is_plain(self.core, _MULTI_EPOCHS if self.spans_epochs else "torch.utils.data.DataLoader", _METHODS):
            raise UnsupportedError(f"it does not know how {type(self.core).__name__} makes its batches")
        if isinstance(self.core.dataset, torch.utils.data.IterableDataset):
            raise UnsupportedError(f"{type(self.core.dataset).__name__} is an IterableDataset")
        if self.core.batch_sampler is None:
            raise UnsupportedError("its batch_size is None")

    def set_epoch(self, epoch: int) -> None:
        if self.wrapper is not None:
            setattr(self.wrapper, self._counter, epoch)

    def around(self, batches: Callable[[], Iterator[Any]]) -> Iterator[Any]:
        """Runs the wrapper's own loop over these batches, so that it keeps its books, as for `gather_for_metrics`."""
        if self.wrapper is None:
            return batches()
        stand_in = _Proxy(self.wrapper, **{self._inner: _Proxy(self.core, batches=batches)})
        return type(self.wrapper).__iter__(stand_in)  # type: ignore[no-any-return]


class _Proxy:
    """The object itself, apart from some attributes."""

    def __init__(self, target: Any, **replaced: Any) -> None:
        vars(self).update(replaced, _target=target)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._target, name)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self._target, name, value)

    def __iter__(self) -> Any:
        return self.batches()
