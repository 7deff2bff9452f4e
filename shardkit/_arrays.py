"""The array operations of `shardkit.ops`. No framework is imported here: the one that made an array is loaded."""

import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from shardkit._format.fields import numpy_dtype

Tensor = Any  # an array of NumPy, JAX or torch


def is_torch(x: Tensor) -> bool:
    return "torch" in sys.modules and isinstance(x, sys.modules["torch"].Tensor)


def is_jax(x: Tensor) -> bool:
    # torch.compile cannot trace JAX's own check of a type, so it must not meet a torch tensor.
    return not is_torch(x) and "jax" in sys.modules and isinstance(x, sys.modules["jax"].Array)


def namespace(x: Tensor) -> Any:
    if isinstance(x, np.ndarray):
        return np
    if is_torch(x):
        return sys.modules["torch"]
    return sys.modules["jax.numpy"] if is_jax(x) else np


def dtype_in(like: Tensor, name: str) -> Any:
    if is_torch(like):
        return getattr(sys.modules["torch"], name)
    return np.dtype("int32") if name == "int64" and is_jax(like) else numpy_dtype(name)


def _device_of(like: Tensor) -> dict[str, Any]:
    return {"device": like.device} if is_torch(like) else {}


def astype(x: Tensor, dtype: str) -> Tensor:
    """`x` in another type, with no copy if it has that type already.

    Args:
        x: an array.
        dtype: the type's name, such as "int32" or "bfloat16". In JAX, "int64" gives int32.

    Example:
        >>> ops.astype(np.array([255], np.uint8), "float32") / 255
        array([1.], dtype=float32)
    """
    return x.to(dtype_in(x, dtype)) if is_torch(x) else x.astype(dtype_in(x, dtype), copy=False)


def asarray(values: Any, dtype: str, *, like: Tensor) -> Tensor:
    """An array from Python numbers.

    Args:
        values: a number, or nested lists of numbers.
        dtype: the type's name.
        like: an array whose framework and device the result takes.

    Example:
        >>> ops.asarray([0.5, 0.25], "float32", like=np.zeros(1))
        array([0.5 , 0.25], dtype=float32)
    """
    return namespace(like).asarray(values, dtype=dtype_in(like, dtype), **_device_of(like))


def arange(count: int, *, like: Tensor) -> Tensor:
    """The int32 numbers from 0 to `count` - 1.

    Args:
        count: how many.
        like: an array whose framework and device the result takes.

    Example:
        >>> lengths = np.array([1, 2])
        >>> (ops.arange(3, like=lengths) < lengths[:, None]).tolist()
        [[True, False, False], [True, True, False]]
    """
    return namespace(like).arange(count, dtype=dtype_in(like, "int32"), **_device_of(like))


def full(shape: Sequence[int], value: float, dtype: str, *, like: Tensor) -> Tensor:
    """An array of one value.

    Args:
        shape: the result's shape.
        value: a number.
        dtype: the type's name.
        like: an array whose framework and device the result takes.

    Example:
        >>> ops.full((2,), -100, "int32", like=np.zeros(1))
        array([-100, -100], dtype=int32)
    """
    return namespace(like).full(tuple(shape), value, dtype=dtype_in(like, dtype), **_device_of(like))


def where(condition: Tensor, x: Tensor, y: Tensor) -> Tensor:
    """`x` where the condition holds, and `y` elsewhere. All three broadcast.

    Args:
        condition: a bool array.
        x: an array or a number.
        y: an array or a number.

    Example:
        >>> ops.where(np.array([True, False]), np.array([7, 8]), -100).tolist()
        [7, -100]
    """
    return namespace(condition).where(condition, x, y)


def clip(x: Tensor, low: Tensor = None, high: Tensor = None) -> Tensor:
    """`x`, kept within bounds.

    Args:
        x: an array.
        low: a number, an array, or None for no bound.
        high: likewise. It wins where it is below `low`.

    Example:
        >>> ops.clip(np.array([-1, 5, 9]), 0, 7).tolist()
        [0, 5, 7]
    """
    if low is not None:
        x = namespace(x).clip(x, low, None)
    return x if high is None else namespace(x).clip(x, None, high)


def concatenate(arrays: Sequence[Tensor], axis: int = 0) -> Tensor:
    """Arrays joined along an axis that they have.

    Args:
        arrays: of one framework.
        axis: the axis that grows.

    Example:
        >>> ops.concatenate([np.zeros((4, 1)), np.zeros((4, 2))], 1).shape
        (4, 3)
    """
    return namespace(arrays[0]).concatenate(list(arrays), axis)


def stack(arrays: Sequence[Tensor], axis: int = 0) -> Tensor:
    """Arrays joined along a new axis.

    Args:
        arrays: of one framework and one shape.
        axis: the place of the new axis.

    Example:
        >>> ops.stack([np.zeros(4), np.ones(4)], 1).shape
        (4, 2)
    """
    return namespace(arrays[0]).stack(list(arrays), axis)


def broadcast_to(x: Tensor, shape: Sequence[int]) -> Tensor:
    """`x`, repeated along its axes of size 1.

    Args:
        x: an array.
        shape: the result's shape.

    Example:
        >>> ops.broadcast_to(np.zeros((4, 1)), (4, 3)).shape
        (4, 3)
    """
    return namespace(x).broadcast_to(x, tuple(shape))


def transpose(x: Tensor, axes: Sequence[int]) -> Tensor:
    """`x` with its axes in another order.

    Args:
        x: an array.
        axes: all its axes, in the new order.

    Example:
        >>> ops.transpose(np.zeros((8, 32, 48, 3)), (0, 3, 1, 2)).shape
        (8, 3, 32, 48)
    """
    return x.permute(*axes) if is_torch(x) else x.transpose(*axes)


def flip(x: Tensor, axis: int) -> Tensor:
    """`x` reversed along an axis. torch has no `[::-1]`.

    Args:
        x: an array.
        axis: the axis to reverse.

    Example:
        >>> ops.flip(np.array([[1, 2, 3]]), 1).tolist()
        [[3, 2, 1]]
    """
    return namespace(x).flip(x, (axis,))


def amax(x: Tensor, axis: int) -> Tensor:
    """The largest values along an axis. torch's `max` method gives their indices too.

    Args:
        x: an array.
        axis: the axis to reduce.

    Example:
        >>> ops.amax(np.array([[1, 5], [7, 2]]), 1).tolist()
        [5, 7]
    """
    return namespace(x).amax(x, axis)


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
    if is_torch(x):
        return namespace(x).take_along_dim(x, indices.long(), axis)
    return namespace(x).take_along_axis(x, indices, axis)


def argsort(x: Tensor, axis: int = -1) -> Tensor:
    """The indices that sort `x`. Equal values keep their order.

    Args:
        x: an array.
        axis: the axis to sort along.

    Example:
        >>> ops.argsort(np.array([1, 0, 1, 0])).tolist()
        [1, 3, 0, 2]
    """
    if is_torch(x):
        return namespace(x).argsort(x, dim=axis, stable=True)
    return namespace(x).argsort(x, axis=axis, stable=True)


def pad_or_trim(x: Tensor, length: int, axis: int, fill: float = 0) -> Tensor:
    """`x` with one axis at a set length: padded at its end, or cut there.

    Args:
        x: an array.
        length: the new length of the axis.
        axis: the axis to change.
        fill: the value to pad with.

    Example:
        >>> ops.pad_or_trim(np.array([[1, 2]]), 3, axis=1, fill=-100).tolist()
        [[1, 2, -100]]
    """
    axis %= x.ndim
    if x.shape[axis] >= length:
        return x[(slice(None),) * axis + (slice(length),)]
    shape = (*x.shape[:axis], length - x.shape[axis], *x.shape[axis + 1 :])
    return concatenate([x, namespace(x).full(shape, fill, dtype=x.dtype, **_device_of(x))], axis)
