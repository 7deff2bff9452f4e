"""The operations that read an array at computed places. JAX gets another lowering of each on a TPU."""

import sys
from functools import partial

import numpy as np

from shardkit._ops import arrays, on_jax, on_tpu
from shardkit._ops.frameworks import Tensor, is_jax, is_torch, namespace


def take_along_axis(x: Tensor, indices: Tensor, axis: int) -> Tensor:
    """The values of `x` at indices along one axis. The other axes broadcast.

    Args:
        x: an array.
        indices: integers from 0, in range, with as many axes as `x`.
        axis: the axis that they index.

    Example:
        >>> ops.take_along_axis(np.array([[10, 20, 30]]), np.array([[2, 0]]), 1).tolist()
        [[30, 10]]
    """
    takes_rows = axis % x.ndim == x.ndim - 2 and indices.shape[:-2] == x.shape[:-2] and indices.shape[-1] == 1
    if is_torch(x):
        if takes_rows:  # take_along_dim would write out an int64 for each value
            return x.gather(axis, indices.long().expand(*indices.shape[:-1], x.shape[-1]))
        return namespace(x).take_along_dim(x, indices.long(), axis)
    if is_jax(x) or is_jax(indices):
        axis %= x.ndim
        return on_jax.compiled(_take_in_jax, x, indices, axes=min(axis, 1), axis=axis)
    if takes_rows:
        leading = np.indices((*x.shape[:-2], 1), sparse=True)[:-1]
        return x[(*leading, indices[..., 0])]  # whole rows, where NumPy's own would index each value
    return np.take_along_axis(x, indices, axis)


def _take_in_jax(x: Tensor, indices: Tensor, axis: int) -> Tensor:
    gather = partial(namespace(x).take_along_axis, axis=axis)
    return on_jax.by_platform(gather, x, indices, tpu=partial(on_tpu.take_along_axis, axis=axis))


def take_slices(x: Tensor, starts: Tensor, length: int) -> Tensor:
    """Runs of consecutive values from each row. For long runs, this costs far less than an index for each value.

    Args:
        x: [batch, values].
        starts: integers [batch, runs], from 0 to `values - length`.
        length: the values in a run.

    Returns [batch, runs, length].

    Example:
        >>> ops.take_slices(np.array([[10, 20, 30, 40]]), np.array([[2, 0]]), 2).tolist()
        [[[30, 40], [10, 20]]]
    """
    if is_jax(x):
        return on_jax.compiled(_slices_in_jax, x, starts, length=length)
    runs = x.unfold(1, length, 1) if is_torch(x) else np.lib.stride_tricks.sliding_window_view(x, length, 1)
    return runs[arrays.arange(x.shape[0], like=x)[:, None], arrays.astype(starts, "int32")]


def _slices_in_jax(x: Tensor, starts: Tensor, length: int) -> Tensor:
    jax = sys.modules["jax"]
    return jax.vmap(jax.vmap(partial(jax.lax.dynamic_slice_in_dim, slice_size=length), (None, 0)))(x, starts)


def interpolate(x: Tensor, places: Tensor, axis: int) -> Tensor:
    """Linear interpolation along one axis, without antialiasing. Two calls crop and resize pictures.

    Args:
        x: float32 [batch, ...].
        places: float32 [batch, n], or [1, n] for all alike. Item i lies at i. Beyond the ends, the ends repeat.
        axis: the axis to sample, from 1. It gets the length n.

    Example:
        >>> ops.interpolate(np.float32([[0, 10, 30]]), np.float32([[0.5, 1.5, 9]]), 1).tolist()
        [[5.0, 20.0, 30.0]]
    """
    axis %= x.ndim
    places = arrays.clip(places, 0, x.shape[axis] - 1)
    return on_jax.compiled(_interpolate_in_jax, x, places, axis=axis) if is_jax(x) else _between(x, places, axis)


def _interpolate_in_jax(x: Tensor, places: Tensor, axis: int) -> Tensor:
    return on_jax.by_platform(partial(_between, axis=axis), x, places, tpu=partial(on_tpu.interpolate, axis=axis))


def _between(x: Tensor, places: Tensor, axis: int) -> Tensor:
    places = places.reshape(places.shape[0], *(places.shape[1] if each == axis else 1 for each in range(1, x.ndim)))
    below = arrays.astype(places, "int32")
    low = take_along_axis(x, below, axis)
    high = take_along_axis(x, arrays.clip(below + 1, high=x.shape[axis] - 1), axis)
    return low + (high - low) * (places - arrays.astype(below, "float32"))
