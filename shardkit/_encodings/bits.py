"""Streams of numbers that are 0 to 15 bits wide, with the lowest bit first."""

import numpy as np

from shardkit._format.fields import Array
from shardkit._ops import arrays as ops
from shardkit._ops import on_tpu
from shardkit._ops.frameworks import Tensor, is_jax, is_torch, namespace

_ROW_BITS = 256  # on a TPU, a block's words are fetched from a multiple of this


def pack_bits(numbers: Array, widths: Array, size: int) -> Array:
    """The numbers end to end, and then zeros, as `size` bytes."""
    starts = widths.cumsum() - widths
    # No two numbers share a bit, so adding joins them. Each reaches into the next 16-bit word at most.
    sums = np.bincount(starts >> 4, numbers << (starts & 15), size // 2 + 1).astype(np.int64)
    sums[1:] |= sums[:-1] >> 16
    return sums.astype("<u2").view(np.uint8)[:size]


def words_of(stream: Tensor) -> Tensor:
    """From bytes [B, size], the 32 bits that start at every second byte, as int32. The last word is 0."""
    pairs = ops.astype(ops.pad_or_trim(stream, (stream.shape[1] + 1) // 2 * 2 + 4, axis=1), "int32")
    halves = pairs[:, 0::2] | pairs[:, 1::2] << 8
    return halves[:, :-1] | halves[:, 1:] << 16


def gather_bits(words: Tensor, places: Tensor, widths: Tensor) -> Tensor:
    """The numbers that start at the bits `places` [B, ...] of `words_of(stream)`. Bits past the end are 0."""
    indices = ops.clip(places >> 4, high=words.shape[1] - 1).reshape(places.shape[0], -1)
    if is_torch(words):
        found = words.gather(1, indices.long())
    elif is_jax(words):
        found = namespace(words).take_along_axis(words, indices, 1, mode="promise_in_bounds")
    else:  # take_along_axis is several times slower
        found = np.stack([own.take(at) for own, at in zip(words, indices, strict=True)])
    return found.reshape(places.shape) >> (places & 15) & ((1 << widths) - 1)


def select_bits(stream: Tensor, starts: Tensor, offsets: Tensor, widths: Tensor, most_offset: int) -> Tensor:
    """The same for a TPU, with no gather: each block fetches the words that it may need, and selects among those.

    starts: each block's first bit, [B, blocks].
    offsets: where each number starts within its block, [B, numbers, blocks]. With the blocks last, and up to 64
        numbers, the compiler makes one loop of all the selections.
    """
    jnp, row_bytes = namespace(stream), _ROW_BITS // 8
    needed = (_ROW_BITS - 1 + most_offset) // 16 + 2
    count, span = -(-stream.shape[1] // row_bytes), -(-2 * needed // row_bytes)
    rows = ops.pad_or_trim(stream, (count + span) * row_bytes, axis=1).reshape(len(stream), -1, row_bytes)
    reach = jnp.concatenate([rows[:, shift : shift + count] for shift in range(span)], 2).astype("bfloat16")
    low, high = (take_columns(reach[..., byte : 2 * needed : 2], starts // _ROW_BITS) for byte in range(2))
    halves = low | high << 8
    words = halves[:, :-1] | halves[:, 1:] << 16
    places = (starts % _ROW_BITS)[:, None] + offsets
    found, indices = words[:, :1], places >> 4
    for index in range(1, needed - 1):
        found = jnp.where(indices == index, words[:, index : index + 1], found)
    return found >> (places & 15) & ((1 << widths) - 1)


def take_columns(lookup: Tensor, indices: Tensor) -> Tensor:
    """Rows of a lookup of bytes, turned into int32 [B, values, indices]."""
    return on_tpu.take_rows(lookup, indices).swapaxes(1, 2).astype("int32")
