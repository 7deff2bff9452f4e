"""Names for the array types that the recipes pass around."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
U64 = NDArray[np.uint64]
