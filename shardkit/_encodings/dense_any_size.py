"""Crops of dense pictures of any size, in array operations."""

from shardkit._encodings.dense import decode_dense_planes
from shardkit._ops.crops import Crops, Look, finished_crops
from shardkit._ops.frameworks import Tensor


def crops_of(x: Tensor, largest: tuple[int, int], own_size: bool, crops: list[Crops], look: Look) -> list[Tensor]:
    assert not own_size
    pictures = decode_dense_planes(x, largest)
    return [finished_crops(pictures, each, look) for each in crops]
