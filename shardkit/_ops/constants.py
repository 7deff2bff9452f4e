"""Constant arrays, and exact products with them."""

import sys
from collections.abc import Callable
from functools import cache
from typing import Any

from shardkit._format.fields import Array
from shardkit._ops import on_torch
from shardkit._ops.frameworks import Tensor, is_jax, is_torch, namespace


def constant(make: Callable[..., Array], *arguments: Any, like: Tensor) -> Tensor:
    """The array `make(*arguments)`, made once, in the framework and on the device of `like`."""
    if is_torch(like):
        return on_torch.constant(make, arguments, like.device)
    return sys.modules["jax.numpy"].asarray(_made(make, arguments)) if is_jax(like) else _made(make, arguments)


@cache
def _made(make: Callable[..., Array], arguments: tuple[Any, ...]) -> Array:
    return make(*arguments)


def matmul(a: Tensor, b: Tensor) -> Tensor:
    """In float32, which a TPU would otherwise round to bfloat16. NumPy's einsum would not use BLAS."""
    return namespace(a).matmul(a, b, **({"precision": "highest"} if is_jax(a) else {}))


def einsum(formula: str, a: Tensor, b: Tensor) -> Tensor:
    """In float32, which a TPU would otherwise round to bfloat16."""
    return namespace(a).einsum(formula, a, b, **({"precision": "highest"} if is_jax(a) else {}))
