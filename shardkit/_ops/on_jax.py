"""What JAX needs: a lowering for each platform, and functions that run on each device's own rows."""

import sys
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

from shardkit._ops.frameworks import Tensor, is_jax


def by_platform(default: Callable[..., Any], *arrays: Tensor, **special: Callable[..., Any]) -> Any:
    """Call `default`, except where JAX compiles for a platform that `special` names, such as `tpu`."""
    if not is_jax(arrays[0]):
        return default(*arrays)
    return sys.modules["jax"].lax.platform_dependent(*arrays, default=default, **special)


def compiled(function: Callable[..., Any], *arrays: Tensor, axes: int = 1, **constants: Any) -> Any:
    """`function(*arrays, **constants)`, compiled even outside `jit`. It must keep its first `axes` axes apart."""
    return on_own_rows(partial(_jitted(function, tuple(constants)), **constants), *arrays, axes=axes)


@cache
def _jitted(function: Callable[..., Any], constants: tuple[str, ...]) -> Any:
    return sys.modules["jax"].jit(function, static_argnames=constants)


def _split(x: Any, axes: int) -> tuple[Any, ...]:
    """The mesh axes over which the type of an array splits its first axes. Only explicit mesh axes show there."""
    return tuple(sys.modules["jax"].typeof(x).sharding.spec)[:axes] if is_jax(x) else ()


def on_own_rows(function: Callable[..., Any], *arguments: Any, axes: int = 1, whole: Sequence[Any] = ()) -> Any:
    """Run a function on each device's part of a batch, where types say how it is split, as on `jax.make_mesh`.

    JAX refuses to guess there how a gather or a reshape should be split. The batch's `axes` lead every result, and
    every argument that has their sizes; the other arguments go to each device whole, as do those in `whole`, which
    follow them. Each is an array of any framework, or a dict of them.
    """
    given = (x for each in arguments for x in (each.values() if isinstance(each, dict) else [each]))
    first = next((x for x in given if any(_split(x, axes))), None)
    if first is None:
        return function(*arguments, *whole)
    jax = sys.modules["jax"]
    split, unsplit = jax.sharding.PartitionSpec(*_split(first, axes)), jax.sharding.PartitionSpec()
    specs = jax.tree.map(lambda x: split if x.shape[:axes] == first.shape[:axes] else unsplit, arguments)
    specs += jax.tree.map(lambda _: unsplit, tuple(whole))
    placed = jax.tree.map(lambda x, spec: _placed(x, first, spec), (*arguments, *whole), specs)
    mesh = _mesh(first)
    names = set(mesh.explicit_axes)
    return jax.shard_map(function, mesh=mesh, in_specs=specs, out_specs=split, axis_names=names, check_vma=False)(
        *placed
    )


def split_alike(arrays: Sequence[Tensor]) -> list[Tensor]:
    """Arrays that are to be joined. One from `ops.full` is whole on every device, which JAX would refuse."""
    first = next((x for x in arrays if any(_split(x, x.ndim))), None)
    if first is None:
        return list(arrays)
    spec = sys.modules["jax"].typeof(first).sharding.spec
    return [x if any(_split(x, x.ndim)) else _placed(x, first, spec) for x in arrays]


def _mesh(x: Tensor) -> Any:
    jax = sys.modules["jax"]
    return (jax.typeof(x) if isinstance(x, jax.core.Tracer) else x).sharding.mesh


def _placed(x: Tensor, like: Tensor, spec: Any) -> Tensor:
    sharding = sys.modules["jax"].sharding
    return sharding.reshard(x, sharding.NamedSharding(_mesh(like), spec))


def unfused(function: Callable[..., Tensor], *arrays: Tensor) -> Tensor:
    """`function(*arrays)` as a loop of its own. For a CPU, XLA fuses across a barrier, but not across a branch."""
    jax = sys.modules["jax"]
    result = jax.eval_shape(function, *arrays)
    always = jax.lax.optimization_barrier(True)
    return jax.lax.cond(always, function, lambda *_: zeros(result.shape, result.dtype, arrays[0]), *arrays)


def zeros(shape: tuple[int, ...], dtype: Any, like: Tensor) -> Tensor:
    """For a loop or a branch. Inside a user's `shard_map`, their type must vary over the same devices as `like`."""
    return sys.modules["jax"].lax.full_like(like, 0, dtype, shape)
