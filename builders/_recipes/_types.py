"""Names for the types that the recipes pass around."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
U64 = NDArray[np.uint64]
Faults = Iterator[tuple[str, str, Any]]  # as `Recipe.check` gives them
