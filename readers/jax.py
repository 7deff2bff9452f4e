"""A loader's batches as JAX arrays."""

import atexit
import os
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from shardkit._errors import UsageError
from shardkit._extras import require
from shardkit._format.array_file import aligned_bytes
from shardkit._format.fields import Array
from shardkit.readers._feed import Feed, checked_loader, narrowed
from shardkit.readers._gather import Batch
from shardkit.readers._loader import Loader, close_iterators
from shardkit.readers._prefetch import Delivery

__all__ = ["batches"]

jax: Any = require("jax", "jax")
atexit.register(close_iterators)  # again, so that it runs before JAX drops its devices
_PROCESS = os.getpid()


def batches(loader: Loader, sharding: Any) -> Feed:
    """A loader's batches as dicts of `jax.Array`s. Threads send each one to its devices before you ask for it.

    The result can be looped over, and has the loader's `state_dict` and `load_state_dict`. A batch counts as used
    once it is handed to you, so one that was only sent ahead comes again after a resume.

    Args:
        loader: a `shardkit.Loader`.
        sharding: one device, or a `jax.sharding.Sharding` that splits only the first axis. The arrays are then global,
            and each process reads only the rows that its devices hold. For `jax.pmap`, give a list of this process's
            devices: the arrays are then [devices, rows per device, ...], from this process's part of the global batch.
    """
    loader = checked_loader(loader)
    if type(sharding) in (list, tuple):
        return Feed(loader, _stacked(loader, list(sharding)))
    return Feed(loader, _global(loader, _along_rows(sharding)))


def _along_rows(sharding: Any) -> Any:
    """The sharding in a form that suits arrays with any number of axes."""
    if isinstance(sharding, jax.Device):
        return jax.sharding.SingleDeviceSharding(sharding)
    if not isinstance(sharding, jax.sharding.Sharding):
        raise UsageError(
            f"sharding is {sharding!r:.80}; give NamedSharding(mesh, PartitionSpec('data')), a device, "
            "or for pmap jax.local_devices()"
        )
    if not isinstance(sharding, jax.sharding.NamedSharding):
        return sharding
    axes = tuple(sharding.spec)
    if any(axes[1:]):
        raise UsageError(
            f"the sharding splits more than the batch axis: {sharding.spec}. A batch's arrays differ in shape, so give "
            "only the first, and split further inside jit with jax.lax.with_sharding_constraint"
        )
    spec = jax.sharding.PartitionSpec(*axes[:1])
    return jax.sharding.NamedSharding(sharding.mesh, spec, memory_kind=sharding.memory_kind)


def _global(loader: Loader, sharding: Any) -> Delivery:
    if not sharding.addressable_devices:
        raise UsageError(f"process {jax.process_index()} has no device in the sharding, so it has nothing to read")
    parts = sharding.num_devices // sharding.shard_shape((sharding.num_devices,))[0]

    @cache
    def slots(size: int) -> Array:
        if size % parts:
            raise _uneven(loader, size, parts)
        held = np.zeros(size, bool)
        for (rows,) in sharding.addressable_devices_indices_map((size,)).values():
            held[rows] = True
        return _agreed(loader, size, np.flatnonzero(held))

    def place(value: Array, size: int) -> Any:
        def rows_of(index: tuple[slice, ...]) -> Array:
            start, stop, _ = index[0].indices(size)
            return value[np.searchsorted(slots(size), start) :][: stop - start]

        return _from_parts((size, *value.shape[1:]), sharding, rows_of)

    def stage(batch: Batch, size: int) -> dict[str, Any]:
        return {key: place(_narrowed(key, value), size) for key, value in batch.items()}

    return Delivery(slots, stage=stage)


def _stacked(loader: Loader, devices: list[Any]) -> Delivery:
    local = jax.local_devices(backend=devices[0].platform) if devices and isinstance(devices[0], jax.Device) else []
    if not devices or not all(device in local for device in devices) or len(set(devices)) < len(devices):
        raise UsageError(f"for pmap, give this process's devices, as from jax.local_devices(), not {devices!r:.80}")
    mesh = jax.sharding.Mesh(np.array(devices), ("devices",))
    sharding = jax.sharding.NamedSharding(mesh, jax.sharding.PartitionSpec("devices"))
    processes = jax.process_count()

    def slots(size: int) -> Array:
        if size % (processes * len(devices)):
            raise _uneven(loader, size, processes * len(devices))
        return _agreed(loader, size, np.arange(size).reshape(processes, -1)[jax.process_index()])

    def stage(batch: Batch, _: int) -> Any:
        lead = len(devices), len(batch["row"]) // len(devices)
        stacked = {key: _narrowed(key, value).reshape(*lead, *value.shape[1:]) for key, value in batch.items()}
        if os.getpid() != _PROCESS:
            return {key: _from_parts(value.shape, sharding, value.__getitem__) for key, value in stacked.items()}
        return jax.device_put(stacked, sharding)

    return Delivery(slots, stage=stage)


def _from_parts(shape: tuple[int, ...], sharding: Any, part: Callable[[tuple[slice, ...]], Array]) -> Any:
    """On the CPU, JAX shares aligned memory and has its threads copy any other. A forked child lacks those threads."""
    forked = os.getpid() != _PROCESS
    return jax.make_array_from_callback(shape, sharding, (lambda index: _aligned(part(index))) if forked else part)


def _aligned(value: Array) -> Array:
    copy = aligned_bytes(value.nbytes).view(value.dtype).reshape(value.shape)
    copy[...] = value
    return copy


def _uneven(loader: Loader, size: int, parts: int) -> UsageError:
    option = "batch_multiple" if loader._options.tokens_per_batch else "batch_size"
    return UsageError(f"a batch of {size} cannot be split {parts} ways; make {option} a multiple of {parts}")


def _agreed(loader: Loader, size: int, slots: Array) -> Array:
    """The slots, once they are known to fit any rank that the loader was given."""
    rank, ranks = loader._rank, loader._world_size
    if rank is not None and ranks and not np.array_equal(slots, np.arange(size).reshape(ranks, -1)[rank]):
        raise UsageError(
            f"the loader is rank {rank} of {ranks}, but this process's devices hold {len(slots)} of a batch's {size} "
            f"rows, starting at slot {slots[0]}; leave out rank and world_size"
        )
    return slots


def _narrowed(key: str, value: Array) -> Array:
    """By default JAX silently cuts 64-bit values to 32 bits. Do that here, and refuse any loss but rounding."""
    dtype = jax.dtypes.canonicalize_dtype(value.dtype)
    return narrowed(key, value, dtype, "JAX's", "Call jax.config.update('jax_enable_x64', True) first")
