"""SmolVLM and Idefics3: each picture is enlarged to a grid of tiles, and that is shrunk to one more tile.

The filter and the steps are the processor's. With bicubic tiles, each resized alone, SmolVLM's loss is off by 2 to 5%.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from shardkit import ops
from shardkit.readers._finishes._host import is_on_host
from shardkit.readers._finishes._types import Tensor
from shardkit.readers._finishes.chat._pieces import has_pictures, joined, located, normalized, pieces

PADDED = ("pixel_values",)


def keys(
    stored: Mapping[str, Tensor], batch: Mapping[str, Tensor], settings: Mapping[str, Any], dtype: str
) -> dict[str, Tensor]:
    """Tiles past a row's last are zeros, which the model passes over."""
    if not has_pictures(stored):
        return {}
    grids, tile = stored["grids"], settings["tile"]
    across = -(-settings["piece_size"][0] // tile) if settings["splits"] else 1
    each = across**2 + (across > 1)
    columns, counts = ops.clip(grids[..., 1], 1), grids[..., 0] * grids[..., 1]
    counts = counts + ops.astype(counts > 1, "int32")
    most = min(grids.shape[1] * each, batch["input_ids"].shape[1] // settings["tile_tokens"])
    numbers, lengths = ops.arange(most, like=grids)[None], ops.astype(counts.sum(1), "int32")
    picture, number = located(numbers, counts)
    width, count = (ops.take_along_axis(values, picture, 1) for values in (columns, counts))
    places = picture * each + ops.where(number == count - 1, each - 1, number // width * across + number % width)
    data, is_real = pieces(stored, settings), numbers < lengths[:, None]
    if is_on_host(grids):
        pixels = _one_by_one(data, grids, places, is_real, across, settings, dtype)
    else:
        tiles = _tiles(data, grids.reshape(-1, 4), settings["piece_size"], across, settings, dtype)
        tiles = ops.take_along_axis(tiles.reshape(len(grids), -1, 3 * tile**2), places[..., None], 1)
        pixels = ops.where(is_real[..., None, None, None], tiles.reshape(len(grids), most, 3, tile, tile), 0)
    return {"pixel_values": pixels, "pixel_values/length": lengths}


def unpadded(batch: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """As many tiles as the row with the most has."""
    padded, lengths = batch["pixel_values"], batch["pixel_values/length"]
    pixels = joined(padded, 0 * lengths + lengths.max()).reshape(len(padded), -1, *padded.shape[2:])
    is_real = ops.arange(pixels.shape[1], like=lengths) < lengths[:, None]
    mask = is_real[..., None, None] & ops.full(pixels.shape[3:], True, "bool", like=lengths)
    return {"pixel_values": pixels, "pixel_attention_mask": mask}


def _one_by_one(
    data: Tensor, grids: Tensor, places: Tensor, is_real: Tensor, across: int, settings: Mapping[str, Any], dtype: str
) -> Tensor:
    """Where sizes can be read for free, only the real pictures are decoded, each at its own size."""
    pixels = ops.full((*places.shape, 3, settings["tile"], settings["tile"]), 0, dtype, like=grids)
    data = data.reshape(*grids.shape[:2], 1, -1)
    for row, picture in np.argwhere(np.asarray(grids[..., 0])).tolist():
        size = np.clip(ops.dense_size(data[row, picture, 0]).tolist(), 1, settings["piece_size"]).tolist()
        tiles = _tiles(data[row, picture], grids[row, picture][None], size, across, settings, dtype)[0]
        own = is_real[row] & (places[row] // len(tiles) == picture)
        pixels[row, own] = tiles[places[row, own] % len(tiles)]
    return pixels


def _tiles(
    data: Tensor, grids: Tensor, largest: list[int], across: int, settings: Mapping[str, Any], dtype: str
) -> Tensor:
    """[pictures, tiles, RGB, tile, tile]: a square of `across` x `across` tiles, and then the whole picture."""
    tile, count = settings["tile"], len(data)
    sizes = ops.stack([ops.dense_size(data), grids[:, 2:], grids[:, :2] * tile], 2)
    pixels = ops.decode_dense_planes(data, (largest[0], largest[1]), own_size=True)
    pixels = _resized(pixels, sizes, across * tile, max(settings["piece_size"][0] / (across * tile), 1))
    tiles = ops.transpose(
        normalized(pixels, settings, dtype).reshape(count, 3, across, tile, across, tile), (0, 2, 4, 1, 3, 5)
    )
    tiles = tiles.reshape(count, across**2, 3, tile, tile)
    if across == 1:
        return tiles
    whole = _resized(pixels, ops.stack([sizes[..., 2], 0 * sizes[..., 2] + tile], 2), tile, across)
    return ops.concatenate([tiles, normalized(whole, settings, dtype)[:, None]], 1)


def _resized(pixels: Tensor, sizes: Tensor, side: int, shrink: float) -> Tensor:
    """[pictures, RGB, side, side]. sizes: [pictures, height and width, steps]."""
    count, _, height, width = pixels.shape
    lines = ops.transpose(pixels, (0, 3, 1, 2)).reshape(count, width, 3 * height)
    lines = ops.clip(ops.lanczos(lines, sizes[:, 1], side, shrink), 0, 1).reshape(count, side, 3, height)
    lines = ops.transpose(lines, (0, 3, 2, 1)).reshape(count, height, 3 * side)
    lines = ops.clip(ops.lanczos(lines, sizes[:, 0], side, shrink), 0, 1).reshape(count, side, 3, side)
    return ops.transpose(lines, (0, 2, 1, 3))
