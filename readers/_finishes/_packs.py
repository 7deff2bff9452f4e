"""Sequences that lie end to end in a pack: what keeps each to itself. `lengths` is [B, most rows in a pack]."""

from collections.abc import Mapping
from typing import Any

from shardkit import UsageError, ops
from shardkit.readers._finishes._filler import IGNORED
from shardkit.readers._finishes._runs import locate, pick
from shardkit.readers._finishes._types import Tensor

_FAR_BELOW = {"float32": -1e30, "bfloat16": -1e30, "float16": -6e4}  # and yet finite, so that no softmax gives NaN


def segments(lengths: Tensor, width: int) -> dict[str, Tensor]:
    """Each token's position in its row, and its row's place in the pack, from 1. Both are 0 on padding."""
    lengths = ops.astype(lengths, "int32")
    row, position = locate(lengths, width)
    is_real = ops.arange(width, like=lengths)[None] < lengths.sum(1)[:, None]
    found = {"position_ids": position * is_real, "segment_ids": (row + 1) * is_real}
    return {key: ops.astype(values, "int64") for key, values in found.items()}


def packed_batch(
    ids: Tensor,
    has_label: Tensor,
    lengths: Tensor,
    stored: Mapping[str, Tensor],
    dtype: str,
    packing: str | None = None,
) -> dict[str, Tensor]:
    """A causal model's batch. It predicts each label from the token before, so a row's first token has none."""
    check_way(packing, ("positions", "mask"))
    batch = segments(lengths, ids.shape[1])
    has_label = has_label & (batch["position_ids"] > 0)
    if "valid" in stored:
        has_label = has_label & (pick(stored["valid"], batch["segment_ids"] - 1) != 0)
    ids = ops.astype(ids, "int64")
    batch = {"input_ids": ids, "labels": ops.where(has_label, ids, IGNORED), **batch}
    return batch | {"attention_mask": added(earlier(same(batch["segment_ids"])), dtype)} if packing == "mask" else batch


def flash_lengths(segment_ids: Tensor, most: int | None = None) -> dict[str, Any]:
    """FlashAttention's arguments. The padding of each pack is one more sequence.

    Counting the sequences waits for the device, but a generous fixed number cannot serve: FlashAttention launches at
    most 65,535, and its backward pass takes the memory of 128 tokens for each, even an empty one. Where no shape can
    depend on values, give the `most` segments that a pack can have. Empty sequences then follow the last.
    """
    flat, width = segment_ids.reshape(-1), segment_ids.shape[-1]
    place = ops.arange(flat.shape[0], like=flat)
    is_first = (place % width == 0) | (flat != ops.concatenate([flat[:1], flat[:-1]], 0))
    if most:
        count = flat.shape[0] // width * min(most + 1, width)
        firsts = ops.argsort(ops.astype(~is_first, "uint8"), 0)[:count]
        firsts = ops.where(place[:count] < is_first.sum(), firsts, flat.shape[0])
    else:
        firsts = place[is_first]
    edges = ops.astype(ops.concatenate([firsts, place[-1:] + 1], 0), "int32")
    return {"cu_seq_lens_q": edges, "cu_seq_lens_k": edges, "max_length_q": width, "max_length_k": width}


def check_way(way: str | None, ways: tuple[str, ...]) -> None:
    if way is not None and way not in ways:
        raise UsageError(f"finish's packing is {way!r}; use one of {', '.join(ways)}")


def same(segment: Tensor) -> Tensor:
    return segment[:, :, None] == segment[:, None]


def earlier(sees: Tensor) -> Tensor:
    place = ops.arange(sees.shape[1], like=sees)
    return sees & (place[:, None] >= place)


def added(sees: Tensor, dtype: str) -> Tensor:
    """[B, 1, queries, keys], to add to the scores. Eager attention would add a mask of bools too, as 0 and 1."""
    seen, unseen = (ops.full((), value, dtype, like=sees) for value in (0, _FAR_BELOW[dtype]))
    return ops.where(sees[:, None], seen, unseen)
