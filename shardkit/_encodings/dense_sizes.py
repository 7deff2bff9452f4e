"""Dense pictures of their own sizes, and how they are brought to one size without being decoded."""

from shardkit._errors import UsageError
from shardkit._format.encodings import DENSE_HEADER_BYTES, TILE, TILE_BLOCKS, least_dense_bytes, tile_grid
from shardkit._ops import arrays as ops
from shardkit._ops import on_jax
from shardkit._ops.frameworks import Tensor, dtype_in, is_jax
from shardkit._ops.gathers import take_along_axis, take_slices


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

    The new tiles get profile 0, which has no bits, so the stream stays as it is.
    """
    return on_jax.compiled(_padded_to, x, axes=x.ndim - 1, size=tuple(size)) if is_jax(x) else _padded_to(x, size)


def _padded_to(x: Tensor, size: tuple[int, int]) -> Tensor:
    (rows, columns), lead = tile_grid(size), x.shape[:-1]
    most, room = rows * columns, max(x.shape[-1], least_dense_bytes(size))
    x = ops.pad_or_trim(x.reshape(-1, x.shape[-1]), DENSE_HEADER_BYTES + TILE_BLOCKS * most + room, axis=1)
    count, grid, tile = x.shape[0], (own_sizes(x, size) + (TILE - 1)) // TILE, ops.arange(most, like=x)
    row, column, tiles = tile // columns, tile % columns, grid[:, :1] * grid[:, 1:]
    luma = x[:, DENSE_HEADER_BYTES : DENSE_HEADER_BYTES + 4 * most].reshape(count, most, 4)
    chroma = take_slices(x, DENSE_HEADER_BYTES + tiles * (4 + ops.arange(2, like=x)), most).swapaxes(1, 2)
    profiles = take_along_axis(ops.concatenate([luma, chroma], 2), (row * grid[:, 1:] + column)[..., None], 1)
    profiles = ops.where(((row < grid[:, :1]) & (column < grid[:, 1:]))[..., None], profiles, 0)
    stream = take_slices(x, DENSE_HEADER_BYTES + TILE_BLOCKS * tiles, room)[:, 0]
    parts = x[:, :DENSE_HEADER_BYTES], profiles[..., :4].reshape(count, 4 * most), profiles[..., 4], profiles[..., 5]
    joined = ops.concatenate([*parts, stream], 1)
    return joined.reshape(*lead, joined.shape[1])
