"""Crops of dense pictures of any size, without a kernel of their own."""

from math import prod

from shardkit._encodings import decoding
from shardkit._encodings.dense import decode_dense_planes
from shardkit._encodings.dense_numpy_crops import crops_in_numpy
from shardkit._encodings.dense_sizes import own_sizes
from shardkit._ops import arrays as ops
from shardkit._ops import on_jax, on_torch
from shardkit._ops.crops import Crops, Look, finished_crops
from shardkit._ops.frameworks import Tensor, is_jax, is_torch

_PIECE_PIXELS = 2**23  # that eager torch holds at a time, in a few float32 copies


def crops_of(x: Tensor, largest: tuple[int, int], own_size: bool, crops: list[Crops], look: Look) -> list[Tensor]:
    """What `decoded_crops` gives, in every framework and on every device. Own sizes go with [batch, bytes]."""
    boxes, flips = [each.box for each in crops], [each.flip for each in crops]
    sizes = tuple(tuple(each.size) for each in crops)
    if is_jax(x):
        constants = {"largest": tuple(largest), "own_size": own_size, "sizes": sizes, "look": look}
        return list(on_jax.compiled(_portable, x, boxes, flips, axes=1, **constants))
    if not is_torch(x):
        return crops_in_numpy(x, largest, own_size, crops, look)
    if x.device.type in decoding._NUMPY_DEVICES:
        from shardkit._encodings.torch_operator import crops_on_cpu

        return list(crops_on_cpu(x, largest, own_size, boxes, flips, [side for size in sizes for side in size], *look))
    step = max(_PIECE_PIXELS // prod((*x.shape[1:-1], *largest)), 1)
    if on_torch.is_compiling() or len(x) <= step:
        return _portable(x, boxes, flips, largest, own_size, sizes, look)
    pieces = []
    for own in (slice(start, start + step) for start in range(0, len(x), step)):
        given = [box[own] for box in boxes], [flip[own] for flip in flips]
        pieces.append(_portable(x[own], *given, largest, own_size, sizes, look))
    return [ops.concatenate(each) for each in zip(*pieces, strict=True)]


def _portable(
    x: Tensor,
    boxes: list[Tensor],
    flips: list[Tensor],
    largest: tuple[int, int],
    own_size: bool,
    sizes: tuple[tuple[int, ...], ...],
    look: Look,
) -> list[Tensor]:
    """Decodes each picture once, at the top left of the largest size, so that no shape depends on the pictures."""
    pictures = decode_dense_planes(x, largest, own_size=own_size)
    if own_size:
        shares = ops.astype(own_sizes(x, largest), "float32") / ops.asarray(list(largest), "float32", like=x)
        boxes = [box * ops.concatenate([shares, shares], 1)[:, None] for box in boxes]
    given = zip(boxes, flips, sizes, strict=True)
    return [finished_crops(pictures, Crops(box, flip, (size[0], size[1])), look) for box, flip, size in given]
