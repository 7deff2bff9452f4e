"""Names for the types that the finish functions pass around."""

from typing import Any

Tensor = Any  # an array of NumPy, JAX or torch
