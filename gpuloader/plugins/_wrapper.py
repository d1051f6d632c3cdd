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
        """The `SampleError` of each distinct sample that this rank has replaced or skipped, as `on_error` says."""
        return self._loader.errors

    def __len__(self) -> int:
        """The steps of a whole epoch, also after a resume. An endless pipeline raises `TypeError`."""
        return len(self._current())

    def __bool__(self) -> bool:
        return True

    def set_epoch(self, epoch: int) -> None:
        """Choose the epoch that the next iteration yields. Without a call, epochs count up by themselves.

        After `load_state_dict`, a call with the state's own epoch keeps the restored position.

        Args:
            epoch: The epoch's number, from 0 up.

        Example:
            >>> from gpuloader.plugins.torch import DataLoader  # or from gpuloader.plugins.jax
            >>> loader = DataLoader(gl.range(8).shuffle().batch(4))
            >>> loader.set_epoch(5)
        """
        self._loader.set_epoch(epoch)

    def state_dict(self) -> dict[str, Any]:
        """Return the position after the last batch delivered, as plain JSON. It is the same on every rank."""
        return self._loader.state_dict()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Make the next iteration continue from a saved position, as `Loader.load_state_dict` does.

        Args:
            state: What `state_dict` returned, on any rank.

        Example:
            >>> from gpuloader.plugins.torch import DataLoader  # or from gpuloader.plugins.jax
            >>> before, after = DataLoader(gl.range(6).batch(2)), DataLoader(gl.range(6).batch(2))
            >>> after.load_state_dict(before.state_dict())
        """
        self._current().load_state_dict(state)

    def stats(self) -> dict[str, Any]:
        """Return the counts and timings so far, with the keys of `Loader.stats`."""
        return self._loader.stats()

    def close(self) -> None:
        """End the running epoch and free the loader's memory, as leaving a `with` block does. Batches stay valid."""
        self._loader.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _current(self) -> PluginLoader:
        return self._loader
