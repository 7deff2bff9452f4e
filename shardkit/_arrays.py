"""The array operations that NumPy, JAX and torch spell differently, so that each `finish` is written once.

Everything else that a `finish` needs is common to the three: operators, indexing, `.reshape`, `.sum(axis)`,
`.cumsum(axis)`, `.any(axis)` and `.all(axis)`. Cast stored integers to int32 first: in torch, uint16 lacks operators,
and a uint8 index is a mask. No framework is imported here; the one that made an array is already loaded.
"""

import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from shardkit._format.fields import numpy_dtype

Tensor = Any  # an array of NumPy, JAX or torch


class Ops:
    """Operations in the framework, and on the device, of the array given. Types are named by text."""

    def __init__(self, like: Tensor) -> None:
        torch, jax = sys.modules.get("torch"), sys.modules.get("jax")
        self.is_torch = torch is not None and isinstance(like, torch.Tensor)
        self.is_jax = not self.is_torch and jax is not None and isinstance(like, jax.Array)
        self.xp: Any = torch if self.is_torch else sys.modules["jax.numpy"] if self.is_jax else np
        self._place = {"device": like.device} if self.is_torch else {}

    def dtype(self, name: str) -> Any:
        """The framework's type. "int64" is int32 in JAX."""
        if self.is_torch:
            return getattr(self.xp, name)
        if name == "int64" and self.is_jax:
            return np.dtype("int32")
        return numpy_dtype(name)

    def cast(self, x: Tensor, dtype: str) -> Tensor:
        return x.to(self.dtype(dtype)) if self.is_torch else x.astype(self.dtype(dtype), copy=False)

    def constant(self, values: Any, dtype: str) -> Tensor:
        return self.xp.asarray(values, dtype=self.dtype(dtype), **self._place)

    def arange(self, count: int) -> Tensor:
        return self.xp.arange(count, dtype=self.dtype("int32"), **self._place)

    def full(self, shape: Sequence[int], value: float, dtype: str) -> Tensor:
        return self.xp.full(tuple(shape), value, dtype=self.dtype(dtype), **self._place)

    def where(self, condition: Tensor, x: Tensor, y: Tensor) -> Tensor:
        return self.xp.where(condition, x, y)

    def clip(self, x: Tensor, low: Tensor = None, high: Tensor = None) -> Tensor:
        """Each bound may be a number, an array or None."""
        if low is not None:
            x = self.xp.clip(x, low, None)
        return x if high is None else self.xp.clip(x, None, high)

    def concat(self, arrays: Sequence[Tensor], axis: int) -> Tensor:
        return self.xp.concatenate(list(arrays), axis)

    def stack(self, arrays: Sequence[Tensor], axis: int) -> Tensor:
        return self.xp.stack(list(arrays), axis)

    def broadcast(self, x: Tensor, shape: Sequence[int]) -> Tensor:
        return self.xp.broadcast_to(x, tuple(shape))

    def permute(self, x: Tensor, axes: Sequence[int]) -> Tensor:
        return x.permute(*axes) if self.is_torch else x.transpose(*axes)

    def take_along(self, x: Tensor, indices: Tensor, axis: int) -> Tensor:
        """`indices` must be in range, and have as many axes as `x`; the other axes broadcast."""
        if self.is_torch:
            return self.xp.take_along_dim(x, indices.long(), axis)
        return self.xp.take_along_axis(x, indices, axis)

    def argsort(self, x: Tensor, axis: int) -> Tensor:
        """Stable."""
        if self.is_torch:
            return self.xp.argsort(x, dim=axis, stable=True)
        return self.xp.argsort(x, axis=axis, stable=True)

    def fit(self, x: Tensor, width: int, fill: float = 0) -> Tensor:
        """Cut or pad axis 1 to a width."""
        if x.shape[1] >= width:
            return x[:, :width]
        shape = (x.shape[0], width - x.shape[1], *x.shape[2:])
        return self.concat([x, self.xp.full(shape, fill, dtype=x.dtype, **self._place)], 1)
