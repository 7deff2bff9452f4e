"""What torch needs: constants that are sent to a GPU once, and no autocast."""

import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import lru_cache
from typing import Any

import numpy as np

from shardkit._format.fields import Array
from shardkit._format.hashing import stable_hash
from shardkit._ops.frameworks import Tensor, is_torch


class _Kept:
    """Holds results as attributes, which torch.compile reads one by one. It would copy a dict at its first use."""


_kept = _Kept()


def is_compiling() -> bool:
    return "torch" in sys.modules and bool(sys.modules["torch"].compiler.is_compiling())


def no_autocast(x: Tensor) -> AbstractContextManager[Any]:
    """Autocast would round matrix products to 16 bits, and refuses to join arrays of the other 16-bit type."""
    if is_torch(x) and x.device.type != "meta" and sys.modules["torch"].is_autocast_enabled(x.device.type):
        context: AbstractContextManager[Any] = sys.modules["torch"].autocast(x.device.type, enabled=False)
        return context
    return nullcontext()


def from_numpy(array: Array) -> Tensor:
    """A tensor that shares the array's memory."""
    torch = sys.modules["torch"]
    if array.dtype.name == "bfloat16":  # not one of NumPy's own types, so torch does not know it
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)


def asarray(values: Any, dtype: Any, device: Any) -> Tensor:
    torch = sys.modules["torch"]
    if is_compiling() and isinstance(values, np.ndarray):  # which is traced as a tensor
        values = torch.from_numpy(values)
    if is_torch(values):
        return values.to(device, dtype, non_blocking=values.device.type == "cpu")
    if isinstance(values, (int, float, np.generic)):
        return torch.full((), values, dtype=dtype, device=device)  # an argument of a kernel, so nothing is copied
    if device.type == "cpu":
        return torch.asarray(values, dtype=dtype, device=device)
    if is_compiling():
        return constant(_listed, (plain_numbers(values),), device).to(dtype, copy=True)
    array = _listed(values)
    return _sent(array.tobytes(), array.dtype, array.shape, device).to(dtype, copy=True)


def plain_numbers(values: Any) -> Any:
    """Nested lists of numbers, which torch.compile must take as constants."""
    if not is_compiling():
        return values
    from shardkit._ops.torch_graphs import fixed_numbers

    return fixed_numbers(values)


def _listed(values: Any) -> Array:
    """Python's floats become float32, since some devices have no float64."""
    array = np.array(values)
    return array.astype(np.float32) if array.dtype == np.float64 else array


@lru_cache(256)  # a program may pass other numbers at each step
def _sent(data: bytes, dtype: np.dtype[Any], shape: tuple[int, ...], device: Any) -> Tensor:
    return sys.modules["torch"].tensor(np.frombuffer(data, dtype).reshape(shape), device=device)


def constant(make: Callable[..., Array], arguments: tuple[Any, ...], device: Any) -> Tensor:
    """`make(*arguments)` on a device, where it stays. Traced by torch.compile, it would be copied at each step."""
    return made_once(_on_device, make, arguments, device)


def _on_device(make: Callable[..., Array], arguments: tuple[Any, ...], device: Any) -> Tensor:
    return sys.modules["torch"].tensor(make(*arguments), device=device)


def made_once(make: Callable[..., Any], *arguments: Any) -> Any:
    """The kept result of `make(*arguments)`. torch.compile sees only that result, and does not trace `make`."""
    if is_compiling():
        from shardkit._ops.torch_graphs import call_untraced

        return getattr(_kept, call_untraced(_keep, make, *arguments))
    return getattr(_kept, _keep(make, *arguments))


def _keep(make: Callable[..., Any], *arguments: Any) -> str:
    """Returns a name, since untraced functions may give a graph only one tensor."""
    name = f"value_{stable_hash(make, arguments):x}"
    if not hasattr(_kept, name):
        setattr(_kept, name, make(*arguments))
    return name
