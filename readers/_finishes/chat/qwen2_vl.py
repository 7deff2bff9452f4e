"""Qwen2-VL and later: patches in the order of their tokens, each picture's grid, and rotary positions."""

from collections.abc import Mapping
from typing import Any

from shardkit import ops
from shardkit.readers._finishes._types import Tensor
from shardkit.readers._finishes.chat._pieces import has_pictures, joined, located, normalized, pieces

PADDED = ("pixel_values", "image_grid_thw")


def keys(
    stored: Mapping[str, Tensor], batch: Mapping[str, Tensor], settings: Mapping[str, Any], dtype: str
) -> dict[str, Tensor]:
    rows, columns = stored["grids"][..., 0], stored["grids"][..., 1]
    is_picture = batch["input_ids"] == settings["placeholder_id"]
    found = {"mm_token_type_ids": ops.astype(is_picture, "int64")}
    if "position_ids" in batch:  # of a batch that is not packed, the model works them out
        found["position_ids"] = _positions(batch["position_ids"], is_picture, rows, columns)
    if not has_pictures(stored):
        return found
    merge, grids = settings["merge"], ops.astype(ops.stack([ops.clip(rows, high=1), rows, columns], 2), "int64")
    return found | {
        "pixel_values": _patches(stored, is_picture.shape[1], settings, dtype),
        "pixel_values/length": ops.astype((rows * columns).sum(1) * merge**2, "int32"),
        "image_grid_thw": grids * ops.asarray([1, merge, merge], "int64", like=grids),
        "image_grid_thw/length": ops.astype((rows > 0).sum(1), "int32"),
    }


def unpadded(batch: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {key: joined(batch[key], batch[f"{key}/length"]) for key in PADDED}


def _patches(stored: Mapping[str, Tensor], length: int, settings: Mapping[str, Any], dtype: str) -> Tensor:
    """[B, patches, RGB x frames x patch x patch]. A piece is a square of tokens, and pieces go row by row."""
    patch, merge, frames, side = settings["patch"], settings["merge"], settings["frames"], settings["piece_size"][0]
    across, (count, slots) = side // (patch * merge), stored["piece_bytes"].shape
    planes = ops.decode_dense_planes(pieces(stored, settings), (side, side), own_size=True)
    planes = normalized(planes, settings, dtype).reshape(-1, 3, across, merge, patch, across, merge, patch)
    tokens = ops.transpose(planes, (0, 2, 5, 3, 6, 1, 4, 7)).reshape(count, slots * across**2, -1)

    rows, columns = stored["grids"][..., 0], stored["grids"][..., 1]
    picture, number = located(ops.arange(min(length, tokens.shape[1]), like=rows)[None], rows * columns)
    counts = -(-rows // across) * -(-columns // across)
    first, width = (ops.take_along_axis(each, picture, 1) for each in (counts.cumsum(1) - counts, ops.clip(columns, 1)))
    y, x = number // width, number % width
    piece = first + y // across * -(-width // across) + x // across
    tokens = ops.take_along_axis(tokens, ((piece * across + y % across) * across + x % across)[..., None], 1)
    patches = tokens.reshape(count, -1, 3, 1, patch * patch)
    return ops.concatenate([patches] * frames, 3).reshape(count, patches.shape[1], -1)


def _positions(in_row: Tensor, is_picture: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
    """[B, 4, L]: the place in the row, by which the model tells rows apart, and then time, height and width.

    Text moves the last three on by one. A picture's tokens lie on a grid, and move them on by its longer side.
    """
    picture, number = located(ops.clip(ops.astype(is_picture, "int32").cumsum(1) - 1, 0), rows * columns)
    height, width = (ops.take_along_axis(ops.clip(each, 1), picture, 1) for each in (rows, columns))
    moves = ops.where(is_picture, ops.where(number == height * width - 1, ops.clip(height, width), 0), 1)
    before = moves.cumsum(1) - moves
    time = before - ops.take_along_axis(before, ops.arange(in_row.shape[1], like=in_row) - in_row, 1)
    y, x = (ops.where(is_picture, each, 0) for each in (number // width, number % width))
    return ops.stack([ops.astype(each, "int64") for each in (in_row, time, time + y, time + x)], 1)
