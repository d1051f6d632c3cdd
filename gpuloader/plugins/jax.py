"""Batches as JAX arrays, on one device or spread over a mesh."""

import functools
import logging
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import NamedSharding, PartitionSpec

from gpuloader.backends.devices import choose_device
from gpuloader.core import tree
from gpuloader.core.columns import is_numeric
from gpuloader.core.outcome import shielded
from gpuloader.core.tree import Tree
from gpuloader.loader.plugin import PluginLoader, batching_of, has_fixed_size, has_objects
from gpuloader.pipeline import Pipeline
from gpuloader.plugins._dlpack import Complete
from gpuloader.plugins._fields import DEFAULT, arrange, check_fields, chosen_fields
from gpuloader.plugins._wrapper import Wrapper

__all__ = ["DataLoader"]

# JAX queues dozens of steps ahead of the GPU, and each would hold one of the loader's batches.
_MOST_HELD = 3


class DataLoader(Wrapper):
    """Runs a pipeline and yields JAX arrays. Each iteration is the next epoch, and each JAX process is a rank.

    Labels arrive as int32, unless JAX's 64-bit mode is on. Building a loader starts JAX's back end, so call
    `jax.distributed.initialize` first.

    Args:
        pipeline: What to load. The size given to `batch` is for one process.
        sharding: Names the mesh axes over which the batch is split, as `NamedSharding(mesh, PartitionSpec("data"))`
            does. The loader then yields global arrays. Batches must all be full, and divide evenly among the
            process's shards. None yields this process's batch on one device.
        fields: The names of the fields to yield, as a tuple. None yields the whole dict. If not given, it yields
            (images, labels), and third "valid" with `pad=True`; or the whole batch, if that has no such keys or
            has targets.
        device: Where to make the batches: "auto", "cpu", "cuda" or "cuda:N". Without a number, the GPU is this
            process's first in `sharding`, or else JAX's default device.
        **options: The other arguments of `Loader`, such as `seed`. Unless given, `rank` and `world_size` come from
            JAX's processes; those that hold the same shards are one rank.

    Example:
        >>> from gpuloader.plugins.jax import DataLoader
        >>> pipeline = gl.image_folder("gpuloader-demo/images").map(gl.decode(), gl.center_crop(64), gl.normalize())
        >>> images, labels = next(iter(DataLoader(pipeline.batch(16))))
        >>> images.shape, labels.shape
        ((16, 64, 64, 3), (16,))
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
        self._fields, self._mesh = chosen_fields(pipeline, fields), sharding and _MeshLayout(sharding)
        rank, world_size = self._mesh.rank_and_count() if self._mesh else (jax.process_index(), jax.process_count())
        ranks: dict[str, Any] = {"rank": 0 if options.get("world_size") == 1 else rank, "world_size": world_size}
        self._loader = PluginLoader(pipeline, _resolve(device, sharding), **ranks | options)
        self._layout, self._copier = self._loader.definition.batch_settings.layout, _Copier()
        check_fields(self._loader, fields)
        _warn_of_wide_integers(getattr(self._loader.definition.source, "fields", {}))
        if self._mesh:
            self._mesh.require_even(self._loader.cursor.schedule(0).batch_sizes, self._loader.drops_samples)
            if world_size > 1 and _shapes_vary(pipeline):
                raise ValueError(
                    "the processes' batches would differ in shape, and so cannot be one array; write "
                    "batch(size, max_objects=100), and give the images a fixed size in place of pad_to"
                )

    def __iter__(self) -> Iterator[Any]:
        """Iterate over the next epoch, or the rest of a restored one."""
        return map(self._convert, self._loader)

    def close(self) -> None:
        """Wait for JAX to copy the last batches, end the running epoch and free the loader's memory."""
        self._copier.wait()
        super().close()

    def _convert(self, batch: Tree) -> Tree:
        if jax.sharding.get_abstract_mesh().empty:
            return self._assemble(batch)
        # Under jax.set_mesh nothing can be computed on a single device, but it holds for this thread only.
        return shielded(self._assemble, batch)

    def _assemble(self, batch: Tree) -> Tree:
        batch = tree.map_leaves(_from_host, batch) if self._loader.device == "cpu" else self._copier.copy(batch)
        if mesh := self._mesh:
            if self._layout == "HWCN":
                batch = self._loader.definition.with_images(batch, lambda images: _Spread(mesh.spread(images, 3)))
            batch = tree.map_leaves(
                lambda leaf: leaf.array if isinstance(leaf, _Spread) else mesh.spread(leaf, 0), batch
            )
        return arrange(batch, self._fields)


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

    def require_even(self, sizes: frozenset[int], drops_samples: bool) -> None:
        shards = len(self._own) * len(self._shares)
        if drops_samples and shards > 1:
            raise ValueError(
                'on_error="skip" makes short batches, which cannot be sharded; write batch(size, pad=True), so that '
                '"valid" marks the bad samples'
            )
        if len(sizes) > 1 and shards > 1:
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

    def copy(self, batch: Tree) -> Tree:
        while self._held and (len(self._held) >= _MOST_HELD or self._held[0][1].is_ready()):
            self._let_go()
        if not (arrays := list(filter(_is_array, tree.leaves(batch)))):
            return batch
        bfloat16 = tuple(array.dtype == jnp.bfloat16 for array in arrays)
        plain = (array.view(np.uint16) if as_bits else array for array, as_bits in zip(arrays, bfloat16, strict=True))
        # Narrowing 64-bit values is a queued copy too, but one that ours follows.
        copies, token = _copy([jax.dlpack.from_dlpack(Complete(array)) for array in plain], bfloat16)
        self._held.append((arrays, token))
        return tree.map_leaves(lambda leaf: copies.pop(0) if _is_array(leaf) else leaf, batch)

    def wait(self) -> None:
        while self._held:
            self._let_go()

    def _let_go(self) -> None:
        self._held[0][1].block_until_ready()
        self._held.popleft()


@functools.partial(jax.jit, static_argnums=1)
def _copy(arrays: list[Any], bfloat16: tuple[bool, ...]) -> tuple[list[Any], Any]:
    """Also returns a token that is ready when the copies are, since they may be donated before then."""
    typed = (array.view(jnp.bfloat16) if as_bits else array for array, as_bits in zip(arrays, bfloat16, strict=True))
    return list(map(jnp.copy, typed)), arrays[0].ravel()[:1] != 0


def _warn_of_wide_integers(fields: Mapping[str, Any]) -> None:
    for name, values in {}.items() if jax.config.jax_enable_x64 else fields.items():
        if isinstance(values, np.ndarray) and values.dtype == np.int64 and (values != values.astype(np.int32)).any():
            logging.getLogger("gpuloader").warning(
                f"gpuloader: the field {name!r} has integers that JAX will wrap to 32 bits; set jax_enable_x64, or "
                'look them up by the "index" of trace=True'
            )


def _shapes_vary(pipeline: Pipeline) -> bool:
    batching = batching_of(pipeline)
    if batching is None:
        return False
    return bool(batching.pad_to and not has_fixed_size(pipeline)) or (
        has_objects(pipeline) and not batching.max_objects
    )


def _is_array(value: Any) -> bool:
    return hasattr(value, "dtype") and is_numeric(value.dtype)


def _from_host(value: Any) -> Any:
    return jax.device_put(value, jax.local_devices(backend="cpu")[0]) if _is_array(value) else value


def _resolve(device: Any, sharding: NamedSharding | None) -> str:
    default = jax.config.jax_default_device  # a device, a platform's name, or None
    if sharding:
        own = min(sharding.addressable_devices, key=lambda each: each.id)
    else:
        own = default if isinstance(default, jax.Device) else jax.local_devices(backend=default)[0]
    gpu = choose_device(device, None if own.platform == "gpu" else "JAX uses no GPU", lambda: own.local_hardware_id)
    if gpu is None:
        return "cpu"
    if gpu not in (used := [each.local_hardware_id for each in jax.local_devices(backend="gpu")]):
        raise RuntimeError(f"device {device!r} cannot be used: in this process JAX uses only the GPUs {used}")
    return f"cuda:{gpu}"
