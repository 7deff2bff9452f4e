"""Imported only while torch.compile traces, since what it needs takes seconds to load."""

from collections.abc import Callable
from typing import Any

import torch
from torch.fx.experimental.symbolic_shapes import guard_scalar


def _call(function: Callable[..., str], *arguments: Any) -> str:
    return function(*arguments)


call_untraced = torch.compiler.assume_constant_result(_call)


def fixed_numbers(values: Any) -> Any:
    """Nested lists as constants. When it compiles again, torch makes variables of the numbers that have changed."""
    # Here and in all that a finish calls, `isinstance` takes a tuple: torch 2.9 cannot trace `list | tuple`.
    return [fixed_numbers(value) for value in values] if isinstance(values, (list, tuple)) else guard_scalar(values)
