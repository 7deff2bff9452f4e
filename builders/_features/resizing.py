"""Resizing pictures, with antialiasing."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardkit._errors import UsageError
from shardkit._extras import require
from shardkit.builders._features.models import load_torch

_METHODS = ("nearest", "box", "bilinear", "bicubic", "lanczos")


def resize(picture: Any, size: tuple[int, int], method: str = "bilinear") -> NDArray[np.uint8]:
    """A picture stretched to a size, with antialiasing, as uint8 [height, width, 3].

    A Pillow image gives Pillow's result. An array goes through torch where that has the same filter, which is quicker,
    and may differ by a level or two.

    Args:
        picture: a Pillow image in RGB, or a uint8 array [height, width, 3].
        size: the new (height, width) in pixels.
        method: "nearest", "box", "bilinear", "bicubic" or "lanczos".

    Example:
        >>> media.resize(media.read_image(item.sidecar(".jpg")), (24, 32), "bicubic").shape
        (24, 32, 3)
    """
    if method not in _METHODS:
        raise UsageError(f"the method of resizing is {method!r}; use one of {', '.join(_METHODS)}")
    pillow = require("PIL.Image", "build")
    if isinstance(picture, np.ndarray):
        if picture.dtype != np.uint8 or picture.ndim != 3:
            raise UsageError(f"resize takes uint8 [height, width, 3], not {picture.dtype} {picture.shape}")
        torch = load_torch()
        if hasattr(torch.ops.aten, f"_upsample_{method}2d_aa"):
            planes = torch.from_numpy(np.require(picture, requirements=["C", "W"]))[None].permute(0, 3, 1, 2)
            resized = torch.nn.functional.interpolate(planes, size, mode=method, antialias=True)
            return np.asarray(resized[0].permute(1, 2, 0).numpy())
        picture = pillow.fromarray(picture)
    return np.asarray(picture.resize((size[1], size[0]), pillow.Resampling[method.upper()]))
