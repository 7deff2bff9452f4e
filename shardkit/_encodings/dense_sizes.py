"""Dense pictures of their own sizes, and how they are brought to one size without being decoded."""

from shardkit._errors import UsageError
from shardkit._format.encodings import DENSE_HEADER_BYTES, TILE, TILE_BLOCKS, least_dense_bytes, tile_grid
from shardkit._ops import arrays as ops
from shardkit._ops import on_jax
from shardkit._ops.frameworks import Tensor, dtype_in, is_jax
from shardkit._ops.gathers import take_slices


def dense_size(x: Tensor) -> Tensor:
    """The height and width of dense pictures, from their headers. Padding does not count.

    Args:
        x: uint8 [..., bytes].

    Returns int32 [..., 2].

    Example:
        >>> stored = media.encode_dense(np.full((30, 50, 3), 255, np.uint8))
        >>> height, width = ops.dense_size(stored).tolist()
        >>> ops.decode_dense(stored, (64, 64), own_size=True)[:height, :width].shape
        (30, 50, 3)
    """
    header = ops.astype(x[..., :4], "int32")
    return header[..., 0::2] | header[..., 1::2] << 8


def check_bytes(x: Tensor, size: tuple[int, int], own_size: bool) -> None:
    if x.dtype != dtype_in(x, "uint8"):
        raise UsageError(f"the encoding dense is stored as uint8, not {x.dtype}")
    least = least_dense_bytes(size)
    if own_size and x.shape[-1] < DENSE_HEADER_BYTES:
        raise UsageError(f"a dense picture has at least {DENSE_HEADER_BYTES} bytes, not {x.shape[-1]}")
    if not own_size and x.shape[-1] < least:
        raise UsageError(f"a dense picture of {size[0]}x{size[1]} has at least {least} bytes, not {x.shape[-1]}")


def own_sizes(x: Tensor, largest: tuple[int, ...]) -> Tensor:
    """`dense_size`, within bounds whatever the bytes are. An example of zeros is one black pixel."""
    size = dense_size(x)
    return ops.stack([ops.clip(size[..., axis], 1, largest[axis]) for axis in range(2)], -1)


def padded_to(x: Tensor, size: tuple[int, int]) -> Tensor:
    """The bytes of the same pictures, padded with black to one size.

    The new tiles get profile 0, which has no bits, so the stream stays as it is. Only runs of bytes move, which suits a
    TPU.
    """
    return on_jax.compiled(_padded_to, x, axes=x.ndim - 1, size=tuple(size)) if is_jax(x) else _padded_to(x, size)


def _padded_to(x: Tensor, size: tuple[int, int]) -> Tensor:
    (rows, columns), lead = tile_grid(size), x.shape[:-1]
    room = max(x.shape[-1], least_dense_bytes(size))
    x = ops.pad_or_trim(x.reshape(-1, x.shape[-1]), DENSE_HEADER_BYTES + TILE_BLOCKS * rows * columns + room, axis=1)
    grid = (own_sizes(x, size) + (TILE - 1)) // TILE
    own_rows, own_columns, row = grid[:, :1], grid[:, 1:], ops.arange(rows, like=x)
    tiles, found = own_rows * own_columns, [x[:, :DENSE_HEADER_BYTES]]
    for before, blocks in ((0, 4), (4, 1), (5, 1)):  # a tile's profiles: four of luma, and one of each chroma
        runs = take_slices(x, DENSE_HEADER_BYTES + before * tiles + blocks * own_columns * row, blocks * columns)
        in_row = ops.arange(blocks * columns, like=x) < blocks * own_columns
        found.append(ops.where((row < own_rows)[:, :, None] & in_row[:, None], runs, 0).reshape(x.shape[0], -1))
    joined = ops.concatenate([*found, take_slices(x, DENSE_HEADER_BYTES + TILE_BLOCKS * tiles, room)[:, 0]], 1)
    return joined.reshape(*lead, joined.shape[1])
