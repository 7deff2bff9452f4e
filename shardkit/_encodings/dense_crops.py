"""Chooses what decodes and crops dense pictures."""

from shardkit._encodings.dense_any_size import crops_of
from shardkit._ops.crops import Crops, Look
from shardkit._ops.frameworks import Tensor


def decoded_crops(x: Tensor, largest: tuple[int, int], own_size: bool, crops: list[Crops], look: Look) -> list[Tensor]:
    """For each of `crops`, [batch, crops, ..., 3, height, width] from uint8 [batch, ..., bytes].

    largest: the pictures' height and width or, with `own_size`, bounds on them. Each header then has the true ones.
    """
    return crops_of(x, largest, own_size, crops, look)
