"""A row's pictures are stored end to end as *pieces*, each of which is encoded alone. So are those of a pack."""

from collections.abc import Mapping
from typing import Any

from shardkit import ops
from shardkit.readers._finishes._types import Tensor

_HEADER_BYTES = 18


def has_pictures(stored: Mapping[str, Tensor]) -> bool:
    """Whether a batch of this shape can hold any. If no row of a dataset has one, the field has no room for one."""
    return "pictures" in stored and stored["pictures"].shape[1] >= _HEADER_BYTES


def pieces(stored: Mapping[str, Tensor], settings: Mapping[str, Any]) -> Tensor:
    """uint8 [B x pieces, bytes]. Each is followed by the bytes after it, which a decoder does not read."""
    data, sizes = stored["pictures"], stored["piece_bytes"]
    most = min(data.shape[1], settings["most_bytes"])
    starts = ops.clip(sizes.cumsum(1) - sizes, 0, data.shape[1])
    return ops.take_slices(ops.pad_or_trim(data, data.shape[1] + most, 1), starts, most).reshape(-1, most)


def located(numbers: Tensor, counts: Tensor) -> tuple[Tensor, Tensor]:
    """Pictures have `counts` [B, pictures] things each, such as tiles, which are numbered in one run.

    For each of `numbers` [B or 1, n], this gives its picture, and its number within that. Past the last, both are 0.
    """
    ends = counts.cumsum(1)
    is_real = numbers < ends[:, -1:]
    picture = ops.where(is_real, (numbers[:, :, None] >= ends[:, None]).sum(2), 0)
    return picture, ops.where(is_real, numbers - ops.take_along_axis(ends - counts, picture, 1), 0)


def normalized(pixels: Tensor, settings: Mapping[str, Any], dtype: str) -> Tensor:
    """From float32 [..., RGB, height, width]."""
    mean, deviation = (ops.asarray(each, "float32", like=pixels)[:, None, None] for each in settings["normalize"])
    return ops.astype((pixels - mean) / deviation, dtype)


def joined(padded: Tensor, lengths: Tensor) -> Tensor:
    """The first `lengths` items of each row, end to end."""
    return padded[ops.arange(padded.shape[1], like=lengths) < lengths[:, None]]
