"""Batches as JAX arrays, on one device or spread over a mesh."""

import functools
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import NamedSharding, PartitionSpec

from gpuloader import tree
from gpuloader.backends.devices import choose_device
from gpuloader.columns import is_numeric
from gpuloader.loader import Loader
from gpuloader.pipeline import Pipeline
from gpuloader.plugins._dlpack import Complete
from gpuloader.plugins._fields import DEFAULT, arrange, check_fields
from gpuloader.plugins._wrapper import Wrapper
from gpuloader.tree import Tree

__all__ = ["DataLoader"]


class DataLoader(Wrapper):
    """Yields (images, labels). `fields` picks another tuple, or with None the whole dict.

    With a `sharding` that names the mesh axes of the batch, such as `NamedSharding(mesh, P("data"))`, they are global
    arrays, of which each process loads its part. Other options are `Loader`'s; each process is a rank.
    """

    def __init__(
        self,
        pipeline: Pipeline,
        sharding: NamedSharding | None = None,
        *,
        fields: Sequence[str] | None = DEFAULT,
        device: Any = "auto",
        **options: Any,
    ) -> None:
        self._fields, self._mesh = fields, sharding and _MeshLayout(sharding)
        rank, world_size = self._mesh.rank_and_count() if self._mesh else (jax.process_index(), jax.process_count())
        ranks: dict[str, Any] = {"rank": 0 if options.get("world_size") == 1 else rank, "world_size": world_size}
        self._loader = Loader(pipeline, _resolve(device, sharding), **ranks | options)
        self._layout, self._copier = self._loader._program.batching.layout, _Copier()
        check_fields(self._loader, fields)
        if self._mesh:
            self._mesh.require_even(self._loader._schedule(0).batch_sizes)

    def __iter__(self) -> Iterator[Any]:
        return map(self._convert, self._loader)

    def close(self) -> None:
        self._copier.wait()
        super().close()

    def _convert(self, batch: Tree) -> Tree:
        batch = tree.map_leaves(self._array, batch)
        if mesh := self._mesh:
            if self._layout == "HWCN":
                batch = self._loader._program.with_images(batch, lambda images: _Spread(mesh.spread(images, 3)))
            batch = tree.map_leaves(
                lambda leaf: leaf.array if isinstance(leaf, _Spread) else mesh.spread(leaf, 0), batch
            )
        return arrange(batch, self._fields)

    def _array(self, value: Any) -> Any:
        if hasattr(value, "dtype") and is_numeric(value.dtype):
            on_host = isinstance(value, np.ndarray)
            return jax.device_put(value, jax.local_devices(backend="cpu")[0]) if on_host else self._copier.copy(value)
        return value


@dataclass
class _Spread:
    array: Any


class _MeshLayout:
    def __init__(self, sharding: NamedSharding) -> None:
        named = [axes for axes in sharding.spec if axes] if isinstance(sharding, NamedSharding) else None
        if named is None or len(named) > 1:
            raise ValueError(f"sharding is {sharding}; pass one for the batch axis, as NamedSharding(mesh, P('data'))")
        self._mesh, self._axes = sharding.mesh, named[0] if named else None
        shards: dict[int, set[int]] = {}
        for device, (part,) in self._along(0).devices_indices_map((self._mesh.size,)).items():
            shards.setdefault(device.process_index, set()).add(part.start or 0)
        self._own = sorted(shards[jax.process_index()])
        self._shares = sorted({tuple(sorted(starts)) for starts in shards.values()})

    def rank_and_count(self) -> tuple[int, int]:
        """Processes that hold the same shards, as under model parallelism, are the same rank."""
        return self._shares.index(tuple(self._own)), len(self._shares)

    def require_even(self, sizes: frozenset[int]) -> None:
        if len(sizes) > 1 and len(self._own) * len(self._shares) > 1:
            raise ValueError("a short batch cannot be sharded; write batch(size, drop_remainder=True), or pad=True")
        if max(sizes) % len(self._own):
            raise ValueError(
                f"a process's batch of {max(sizes)} does not divide among its {len(self._own)} shards; pass a multiple"
            )

    def spread(self, local: Any, axis: int) -> Any:
        if not isinstance(local, jax.Array):
            return local
        shape = tuple(side * len(self._shares) if at == axis else side for at, side in enumerate(local.shape))
        return jax.make_array_from_process_local_data(self._along(axis if shape else None), local, shape)

    def _along(self, axis: int | None) -> NamedSharding:
        return NamedSharding(self._mesh, PartitionSpec() if axis is None else PartitionSpec(*[None] * axis, self._axes))


class _Copier:
    """XLA frees a buffer once its last reader is queued, and has no stream to wait on. So JAX gets a copy of its own,
    made on the device, and the loader's array is held until that has run. A copy may also be donated."""

    def __init__(self) -> None:
        self._held: deque[tuple[Any, Any]] = deque()

    def copy(self, array: Any) -> Any:
        while self._held and self._held[0][1].is_ready():
            self._held.popleft()
        bfloat16 = array.dtype == jnp.bfloat16
        # Narrowing 64-bit values is a queued copy too, but one that ours follows.
        copy, token = _copy(jax.dlpack.from_dlpack(Complete(array.view(np.uint16) if bfloat16 else array)), bfloat16)
        self._held.append((array, token))
        return copy

    def wait(self) -> None:
        while self._held:
            self._held[0][1].block_until_ready()
            self._held.popleft()


@functools.partial(jax.jit, static_argnums=1)
def _copy(array: Any, bfloat16: bool) -> tuple[Any, Any]:
    return jnp.copy(array.view(jnp.bfloat16) if bfloat16 else array), array.ravel()[:1] != 0


def _resolve(device: Any, sharding: NamedSharding | None) -> str:
    devices = sorted(sharding.addressable_devices, key=lambda each: each.id) if sharding else jax.local_devices()
    default = jax.config.jax_default_device
    own = default if isinstance(default, jax.Device) and not sharding else devices[0]
    gpu = choose_device(device, None if own.platform == "gpu" else "JAX uses no GPU", lambda: own.local_hardware_id)
    return "cpu" if gpu is None else f"cuda:{gpu}"
