"""The operations that the frameworks only spell differently."""

from collections.abc import Sequence
from typing import Any

from shardkit._ops import on_jax, on_torch
from shardkit._ops.frameworks import Tensor, device_of, dtype_in, is_jax, is_torch, namespace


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
    """An array from Python numbers. On a GPU, a list is sent once and then kept, so that the host need not wait again.

    Args:
        values: a number, or nested lists of numbers.
        dtype: the type's name.
        like: an array whose framework and device the result takes.

    Example:
        >>> ops.asarray([0.5, 0.25], "float32", like=np.zeros(1))
        array([0.5 , 0.25], dtype=float32)
    """
    if is_torch(like):
        return on_torch.asarray(values, dtype_in(like, dtype), like.device)
    return namespace(like).asarray(values, dtype=dtype_in(like, dtype))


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
    return namespace(like).arange(count, dtype=dtype_in(like, "int32"), **device_of(like))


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
    return namespace(like).full(tuple(shape), value, dtype=dtype_in(like, dtype), **device_of(like))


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
    return _joined("concatenate", arrays, axis)


def stack(arrays: Sequence[Tensor], axis: int = 0) -> Tensor:
    """Arrays joined along a new axis.

    Args:
        arrays: of one framework and one shape.
        axis: the place of the new axis.

    Example:
        >>> ops.stack([np.zeros(4), np.ones(4)], 1).shape
        (4, 2)
    """
    return _joined("stack", arrays, axis)


def _joined(how: str, arrays: Sequence[Tensor], axis: int) -> Tensor:
    first = arrays[0]
    with on_torch.no_autocast(first):
        return getattr(namespace(first), how)(on_jax.split_alike(arrays) if is_jax(first) else list(arrays), axis)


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
    return concatenate([x, namespace(x).full(shape, fill, dtype=x.dtype, **device_of(x))], axis)
