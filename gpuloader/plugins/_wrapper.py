"""What the PyTorch and JAX loaders have in common."""

from collections.abc import Mapping
from typing import Any, Self

from gpuloader.errors import SampleError
from gpuloader.loader.plugin import PluginLoader


class Wrapper:
    """Passes everything but the batches on to a `Loader`."""

    _loader: PluginLoader

    @property
    def errors(self) -> list[SampleError]:
        return self._loader.errors

    def __len__(self) -> int:
        return len(self._current())

    def __bool__(self) -> bool:
        return True

    def set_epoch(self, epoch: int) -> None:
        self._loader.set_epoch(epoch)

    def state_dict(self) -> dict[str, Any]:
        return self._loader.state_dict()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._current().load_state_dict(state)

    def stats(self) -> dict[str, Any]:
        return self._loader.stats()

    def close(self) -> None:
        self._loader.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _current(self) -> PluginLoader:
        return self._loader
