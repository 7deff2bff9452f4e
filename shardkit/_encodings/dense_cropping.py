"""The public operation that decodes, crops and normalises dense pictures."""

from collections.abc import Sequence
from typing import Literal

from shardkit._encodings.decoding import check_pixel_type
from shardkit._encodings.dense_crops import decoded_crops
from shardkit._encodings.dense_sizes import check_bytes
from shardkit._errors import UsageError
from shardkit._ops.arrays import astype
from shardkit._ops.crops import Crops, Look, check_interpolation
from shardkit._ops.frameworks import Tensor
from shardkit._ops.on_torch import plain_numbers


def decode_dense_crops(
    x: Tensor,
    size: tuple[int, int],
    crops: Sequence[Crops],
    dtype: str = "float32",
    *,
    own_size: bool = False,
    interpolation: Literal["bilinear", "bicubic"] = "bilinear",
    normalize: Sequence[Sequence[float]] | None = None,
) -> list[Tensor]:
    """Decode dense pixels straight to resized, flipped and normalised crops.

    The values are those of `decode_dense_planes`, then `resized_crop`, clipped to 0..1 and normalised. It costs less
    than those steps, since NumPy and torch decode only the parts that the crops show. JAX decodes each picture whole at
    `size`, so keep that bound tight. No shape depends on the pictures, so a `finish` compiles once.

    Args:
        x: what `media.encode_dense` made: uint8 [batch, ..., bytes]. The frames of an example share its crops.
        size: the pictures' (height, width) in pixels, as they were encoded.
        crops: a `Crops` for each size of result. Boxes must lie within the picture.
        dtype: "float32", "bfloat16" or "float16".
        own_size: `x` is [batch, bytes], and each picture was encoded at its own size, up to `size`. Boxes are shares
            of the picture's own sides.
        interpolation: "bilinear" or "bicubic". Both are antialiased.
        normalize: the means and the deviations of R, G and B, as in `NORMALIZATIONS`; or None for values from 0 to 1.

    Returns [batch, crops, ..., 3, height, width] for each of `crops`.

    Example:
        >>> stored = media.encode_dense(np.full((1, 30, 50, 3), 255, np.uint8))
        >>> box = ops.random_box(np.array([7], np.int32), np.float32([50 / 30]))
        >>> crops = ops.Crops(box[:, None], np.array([[False]]), (24, 24))
        >>> [pixels] = ops.decode_dense_crops(stored, (64, 64), [crops], own_size=True)
        >>> pixels.shape, round(float(pixels.min()), 3)
        ((1, 1, 3, 24, 24), 1.0)
    """
    check_bytes(x, size, own_size)
    check_interpolation(interpolation)
    check_pixel_type(dtype)
    if x.ndim < 2 or not crops:
        raise UsageError(
            f"give a batch of pictures and some crops, not {tuple(x.shape)} and {len(crops)} kinds of crop"
        )
    if own_size and x.ndim > 2:
        raise UsageError(f"pictures at their own size share no crops, so give [batch, bytes], not {tuple(x.shape)}")
    colours = ((0, 0, 0), (1, 1, 1)) if normalize is None else plain_numbers([list(each) for each in normalize])
    if len(colours) != 2 or any(len(each) not in (1, 3) for each in colours):
        raise UsageError(f"normalize is {normalize!r}; give three means and three deviations, or None")
    mean, deviation = (tuple(float(each[n % len(each)]) for n in range(3)) for each in colours)
    checked = [_checked(each, x.shape[0]) for each in crops]
    return decoded_crops(x, (size[0], size[1]), own_size, checked, Look(interpolation, mean, deviation, dtype))


def _checked(crops: Crops, batch: int) -> Crops:
    box, flip, size = crops
    if flip.ndim != 2 or flip.shape[0] != batch or flip.shape[1] < 1 or tuple(box.shape) != (*flip.shape, 4):
        found = f"{tuple(box.shape)} and {tuple(flip.shape)}"
        raise UsageError(f"boxes must be [{batch}, crops, 4] and flips [{batch}, crops], not {found}")
    if len(size) != 2 or min(size) < 1:
        raise UsageError(f"a crop's size is {size!r}; give a height and a width")
    return Crops(astype(box, "float32"), astype(flip, "bool"), (size[0], size[1]))
