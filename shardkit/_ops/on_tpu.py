"""Gathers as a TPU likes them, in JAX. They give the same values on any platform.

A TPU fetches a gather's slices one at a time, but is quick at compare-and-select and at products with one-hot matrices.
Their cost grows with the length of the source, so past a limit each of these gathers after all.
"""

import sys
from math import prod

from shardkit._ops.frameworks import Tensor, namespace

_MOST_ONE_HOT = 4096
_MOST_COMPARED = 32768  # for single values; a slice of n values allows an n-th of it


def take_rows(lookup: Tensor, indices: Tensor) -> Tensor:
    """[..., n, values] from bytes [..., rows, values], in bfloat16, which holds them exactly. Zeros past the end."""
    jnp = namespace(indices)
    lookup = jnp.asarray(lookup).astype("bfloat16")
    if lookup.shape[-2] > _MOST_ONE_HOT:
        lookup = jnp.expand_dims(lookup, range(indices.ndim + 1 - lookup.ndim))
        return jnp.take_along_axis(lookup, indices[..., None], -2, mode="fill", fill_value=0)
    return (indices[..., None] == jnp.arange(lookup.shape[-2])).astype("bfloat16") @ lookup


def take_along_axis(x: Tensor, indices: Tensor, axis: int) -> Tensor:
    jnp, indices = namespace(x), indices.astype("int32")
    if x.dtype == "uint8" and axis == x.ndim - 2 and indices.shape[-1] == 1:
        return take_rows(x, indices[..., 0]).astype("uint8")
    slice_size = prod(x.shape[each] for each in range(1, x.ndim) if each != axis and indices.shape[each] == 1)
    if x.shape[axis] * slice_size > _MOST_COMPARED:
        return jnp.take_along_axis(x, indices, axis)
    places = jnp.arange(x.shape[axis]).reshape(-1, *(1,) * (x.ndim - axis))
    found = jnp.where(jnp.expand_dims(indices, axis) == places, jnp.expand_dims(x, axis + 1), jnp.zeros((), x.dtype))
    return found.any(axis) if x.dtype == bool else found.sum(axis, dtype=x.dtype)


def interpolate(x: Tensor, places: Tensor, axis: int) -> Tensor:
    """`places` are in range."""
    jnp = namespace(x)
    weights = jnp.maximum(1 - jnp.abs(places[..., None] - jnp.arange(x.shape[axis])), 0)
    weights = jnp.broadcast_to(weights, (len(x), *weights.shape[1:]))
    return jnp.moveaxis(jnp.einsum("bnk,bk...->bn...", weights, jnp.moveaxis(x, axis, 1), precision="highest"), 1, axis)


def interleave(*channels: Tensor) -> Tensor:
    """[..., n] each, to [..., n x channels]. A last axis of 3 would fill 3 of a vector's 128 lanes."""
    jnp, count, size = sys.modules["jax.numpy"], len(channels), channels[0].shape[-1]
    places = jnp.arange(count * size)
    moves = (places[:, None] == places % count * size + places // count).astype(channels[0].dtype)
    return jnp.matmul(jnp.concatenate(channels, -1), moves, precision="highest")


def join_squares(squares: Tensor, rows: int, side: int, nested: int = 1) -> Tensor:
    """[B, squares, side x side] to [B, height, width]. Each `nested` x `nested` squares in turn form a larger one.

    A plain transposition would have a last axis of `side`, which a TPU pads to 128. Here it is B x `rows` meanwhile.
    """
    barrier, count = sys.modules["jax"].lax.optimization_barrier, len(squares) * rows
    columns = squares.shape[1] // (rows * nested**2)
    turned = barrier(squares.reshape(count, -1).T).reshape(columns, nested, nested, side, side, count)
    lines = barrier(turned.transpose(1, 3, 0, 2, 4, 5).reshape(nested * side, -1, count))
    return lines.transpose(2, 0, 1).reshape(len(squares), rows * nested * side, -1)
