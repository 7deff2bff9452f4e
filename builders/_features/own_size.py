"""Pictures at their own size: dense pixels of a constant quality, in as many bytes as each needs."""

from typing import Any

import numpy as np

from shardkit._errors import UsageError
from shardkit._extras import require
from shardkit._format.encodings import dense_bytes
from shardkit._format.fields import Array, Field
from shardkit.builders._features.dense_pixels import STEP, at_constant_quality
from shardkit.builders._sources.media.shrinking import fitted, shrunk

_CAP_RATIO = 4  # a square that is full of small text needs about this


def picture_field(name: str, max_side: int = 512) -> Field:
    """The field for what `encode_picture` returns.

    A batch holds it as uint8 [batch, bytes], with `<name>/length`. `ops.decode_dense_crops` and `ops.decode_dense`
    decode that, given `(max_side, max_side)` and `own_size=True`.

    Args:
        name: the field's name.
        max_side: as for `encode_picture`. It sets the field's `max_length`, a quarter of such a square in 8-bit RGB.

    Example:
        >>> media.picture_field("image").max_length
        196608
    """
    return Field(name, np.uint8, (None,), encoding="dense", max_length=dense_bytes((max_side, max_side), _CAP_RATIO))


def encode_picture(picture: Any, max_side: int = 512, *, max_bytes: int | None = None, step: float = STEP) -> Array:
    """Encode one picture at its own size and shape, at a constant quality. A busy picture takes more bytes.

    `ops.dense_size` gives the size at which it is stored.

    Args:
        picture: a Pillow image in RGB, or a uint8 array [height, width, 3].
        max_side: a larger picture is shrunk to fit a square of this side, up to 8192. A smaller one stays as it is.
        max_bytes: a picture that needs more loses quality instead. The default is the limit of `picture_field`. It may
            be no lower than `dense_bytes(size, 24)` of the stored size.
        step: how coarsely it is stored, from 1 to 20. A smaller step keeps more detail, in more bytes.

    Returns uint8 [bytes].

    Example:
        >>> stored = media.encode_picture(media.read_image(item.sidecar(".jpg")), max_side=32)
        >>> ops.dense_size(stored).tolist()
        [24, 32]
        >>> ops.decode_dense(stored, (32, 32), own_size=True)[:24, :32].shape
        (24, 32, 3)
    """
    cap, pillow = dense_bytes((max_side, max_side), _CAP_RATIO), require("PIL.Image", "build")
    if isinstance(picture, pillow.Image) and picture.mode != "RGB":
        raise UsageError(f"encode_picture takes RGB, not the mode {picture.mode}; read it with media.read_image")
    pixels = np.asarray(picture)
    if pixels.dtype != np.uint8 or pixels.ndim != 3 or pixels.shape[2] != 3 or not pixels.size:
        raise UsageError(f"encode_picture takes uint8 [height, width, 3], not {pixels.dtype} {pixels.shape}")
    if not 1 <= step <= 20:
        raise UsageError(f"encode_picture takes a step from 1 to 20, not {step}")
    width, height = fitted((pixels.shape[1], pixels.shape[0]), max_side)
    if max_bytes is not None and max_bytes < (least := dense_bytes((height, width), 24)):
        raise UsageError(f"max_bytes is {max_bytes}, but a picture of {height}x{width} needs room for {least}")
    if (height, width) != pixels.shape[:2]:
        pixels = np.asarray(shrunk(pillow.fromarray(pixels), (width, height)))
    return at_constant_quality(pixels, cap if max_bytes is None else max_bytes, step)
