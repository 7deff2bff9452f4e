"""The labels that `Field(encoding=...)` can give, and the shapes that go with them."""

from math import isqrt

from shardkit._errors import UsageError
from shardkit._format.fields import Field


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


def wrong_label(field: Field) -> str | None:
    """Why a field cannot hold the encoding that it names. Other labels are the user's own, and pass."""
    if field.encoding == "block":
        size = field.item_shape[-1] if field.item_shape else 0
        patch_size = isqrt(size * 16 // 15) // 8 * 8
        if field.dtype == "uint8" and patch_size and size == block_bytes(patch_size):
            return None
        needs = "uint8 with a last axis of 60, 240, 540... bytes a patch. Store what media.encode_block returns"
    elif field.encoding == "mel8":
        if field.dtype == "uint8" and len(field.shape) >= 2:
            return None
        needs = "uint8 [..., frames, bands]. Store that"
    else:
        return None
    found = f"{field.dtype} {list(field.shape)}"
    return f"it is {found}, but its label {field.encoding!r} means {needs}, or leave out the label"
