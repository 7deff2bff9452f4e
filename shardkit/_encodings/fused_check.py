"""Decides whether a Triton kernel may run on a device, by comparing it once with NumPy."""

import os
import sys
import warnings
from collections.abc import Callable
from importlib.util import find_spec
from typing import Any

import numpy as np

from shardkit._errors import UsageError
from shardkit._format.fields import Array
from shardkit._ops import on_torch
from shardkit._ops.frameworks import Tensor, is_torch

Compare = Callable[..., tuple[Tensor, Array]]

SAMPLE_SIZE = (45, 40)
_LEAST_CAPABILITY = (8, 0)  # that Triton supports
_TOLERANCE = 2e-4  # a hundredth of an 8-bit level, after the usual normalisation
_failed: set[Any] = set()  # devices


def passes(compare: Compare, x: Tensor, *variant: str) -> bool:
    """Whether to use a kernel for `x`. torch.compile takes the answer as a constant.

    compare: `compare(device, *variant)` gives the kernel's result for a sample, and NumPy's in float32.
    variant: all that the kernel is compiled for.
    """
    return is_torch(x) and on_torch.made_once(_decide, compare, x.device, *variant)


def _decide(compare: Compare, device: Any, *variant: str) -> bool:
    if device in _failed or os.environ.get("SHARDKIT_FUSED") == "0" or not is_supported(device):
        return False
    problem = _problem(compare, device, variant)
    if problem:
        _failed.add(device)
        warnings.warn(
            f"shardkit's fused kernel {problem} on {device}, so finish decodes pictures with torch's own operators, "
            "which need more time and memory. Set SHARDKIT_FUSED=0 to use those without this check",
            stacklevel=1,
        )
    return not problem


def is_supported(device: Any) -> bool:
    """ROCm's devices are called "cuda" too."""
    torch = sys.modules["torch"]
    if device.type != "cuda" or torch.version.hip or not find_spec("triton"):
        return False
    return bool(torch.cuda.get_device_capability(device) >= _LEAST_CAPABILITY)


def _problem(compare: Compare, device: Any, variant: tuple[str, ...]) -> str | None:
    torch = sys.modules["torch"]
    if torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing():
        raise UsageError("call finish once, with the same dtype and interpolation, before you capture a CUDA graph")
    try:
        found, expected = compare(device, *variant)
        error = abs(found.float().cpu().numpy() - expected)
    except torch.OutOfMemoryError:
        raise  # which says nothing about the kernel
    except Exception as failure:  # Triton has errors of many types, such as for a missing C compiler
        return f"failed ({failure!r:.300})"
    is_close = error <= _TOLERANCE + torch.finfo(found.dtype).eps * abs(expected)
    return None if is_close.all() else f"differs from NumPy by {error.max():.2g}"


def sample() -> Array:
    """Two dense pictures of SAMPLE_SIZE. Random bytes are valid, and use profiles of every kind."""
    x = np.random.default_rng(0).integers(0, 256, (2, 3001), np.uint8)
    x[:, :9] = SAMPLE_SIZE[0], 0, SAMPLE_SIZE[1], 0, 120, 0, 110, 130, 150  # with this step, few values are clipped
    return x
