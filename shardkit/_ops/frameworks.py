"""Tells which framework an array belongs to: NumPy, JAX or torch."""

import sys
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


def device_of(like: Tensor) -> dict[str, Any]:
    return {"device": like.device} if is_torch(like) else {}
