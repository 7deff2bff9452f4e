"""The labels that `Field(encoding=...)` can give, and the shapes that go with them."""

from math import ceil, isqrt, prod

from shardkit._errors import UsageError
from shardkit._format.fields import Field

TILE = 16  # the side of a square of dense pixels
TILE_BLOCKS = 6  # four of luma and two of chroma
DENSE_HEADER_BYTES = 18
MAX_DENSE_SIDE = 8192  # so that int32 counts a picture's bits
_LEAST_TILE_BYTES = 24
MEL_GROUP = 32  # values that share a range and a width
WAVE_BLOCK = 64  # the samples, coefficients and bytes of a block of wave8


def block_bytes(patch_size: int) -> int:
    """The size of one patch after `encode_block`: the last axis of a field with `encoding="block"`.

    Args:
        patch_size: the side of a patch in pixels, a multiple of 8.

    Example:
        >>> media.block_bytes(16)
        240
    """
    if patch_size <= 0 or patch_size % 8:
        raise UsageError(f"block pixels need a patch size that 8 divides, not {patch_size}; or use --pixels exact")
    return patch_size * patch_size * 15 // 16


def tile_grid(size: tuple[int, int]) -> tuple[int, int]:
    """How many tiles of dense pixels cover a picture, down and across."""
    height, width = size
    if not (0 < height <= MAX_DENSE_SIDE and 0 < width <= MAX_DENSE_SIDE):
        raise UsageError(f"dense pixels take sides of 1 to {MAX_DENSE_SIDE}, not {height}x{width}")
    return -(-height // TILE), -(-width // TILE)


def least_dense_bytes(size: tuple[int, int]) -> int:
    return DENSE_HEADER_BYTES + _LEAST_TILE_BYTES * prod(tile_grid(size))


def dense_bytes(size: tuple[int, int], ratio: float = 12) -> int:
    """The size of one picture after `encode_dense`: the last axis of a field with `encoding="dense"`.

    Args:
        size: the picture's (height, width) in pixels.
        ratio: how many times smaller than 8-bit RGB, from 4 to 24. A tiny picture shrinks less.

    Example:
        >>> media.dense_bytes((192, 320), 12)
        15360
    """
    if not 4 <= ratio <= 24:
        raise UsageError(f"dense pixels are 4 to 24 times smaller than 8-bit RGB, not {ratio}")
    return max(ceil(3 * size[0] * size[1] / ratio), least_dense_bytes(size))


def mel4_bytes(shape: tuple[int, int]) -> int:
    """The size of one spectrogram after `encode_mel4`: the last axis of a field with `encoding="mel4"`.

    Args:
        shape: the spectrogram's (frames, bands).

    Example:
        >>> media.mel4_bytes((188, 64))
        6016
    """
    return -(-prod(shape) // MEL_GROUP) * MEL_GROUP // 2


def wrong_label(field: Field) -> str | None:
    """Why a field cannot hold the encoding that it names. Other labels are the user's own, and pass."""
    size = field.item_shape[-1] if field.item_shape else 0
    if field.encoding == "block":
        patch_size = isqrt(size * 16 // 15) // 8 * 8
        if field.dtype == "uint8" and patch_size and size == block_bytes(patch_size):
            return None
        needs = "uint8 with a last axis of 60, 240, 540... bytes a patch. Store what media.encode_block returns"
    elif field.encoding == "dense":
        if field.dtype == "uint8" and (field.is_own_size_picture or size >= least_dense_bytes((1, 1))):
            return None
        needs = "uint8 with a last axis of media.dense_bytes(size, ratio). Store what media.encode_dense returns"
    elif field.encoding == "mel4":
        if field.dtype == "uint8" and size and size % mel4_bytes((1, 1)) == 0:
            return None
        needs = "uint8 with a last axis of media.mel4_bytes(shape). Store what media.encode_mel4 returns"
    elif field.encoding == "wave8":
        if field.dtype == "uint8" and size % WAVE_BLOCK == 0:
            return None
        needs = f"uint8 [blocks, {WAVE_BLOCK}], or those bytes end to end. Store what media.encode_wave8 returns"
    elif field.encoding == "mel8":
        if field.dtype == "uint8" and len(field.shape) >= 2:
            return None
        needs = "uint8 [..., frames, bands]. Store that"
    else:
        return None
    found = f"{field.dtype} {list(field.shape)}"
    return f"it is {found}, but its label {field.encoding!r} means {needs}, or leave out the label"
