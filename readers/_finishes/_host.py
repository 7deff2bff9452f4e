"""Whether the values of an array can be read for free."""

import sys

import numpy as np

from shardkit.readers._finishes._types import Tensor


def is_on_host(x: Tensor) -> bool:
    """Reading would wait for a device, and code that is being traced has no values."""
    if "torch" in sys.modules and sys.modules["torch"].compiler.is_compiling():
        return False
    return isinstance(x, np.ndarray | np.generic) or getattr(x, "is_cpu", False)
