"""Rows with several documents, for transformers: what keeps each document to itself."""

from shardkit import UsageError, ops
from shardkit.readers._finishes._runs import locate, pick
from shardkit.readers._finishes._types import Tensor
from shardkit.readers._finishes.objectives import transformers_keys as hf
from shardkit.readers._finishes.objectives.tokens import Batch, Text, compacted, documents, shifted, typed

_FAR_BELOW = {"float32": -1e30, "bfloat16": -1e30, "float16": -6e4}  # and yet finite, so that no softmax gives NaN


def are_apart(text: Text, way: str | None, ways: tuple[str, ...] = ("mask", "positions", "joined")) -> bool:
    if way is not None and way not in ways:
        raise UsageError(f"finish's packing is {way!r}; use one of {', '.join(ways)}")
    return "document_starts" in text.stored and way != "joined"


def apart(batch: Batch, text: Text, way: str | None, dtype: str, is_causal: bool, first_position: int = 0) -> Batch:
    """The batch of one sequence for each row, with positions that restart and a mask of who sees whom."""
    if not are_apart(text, way):
        return batch
    width = batch["input_ids"].shape[1]
    packed = documents(text.flags("document_starts")[:, :width], text.real[:, :width])
    batch = {key: value for key, value in batch.items() if key != "attention_mask"}
    batch |= typed({"position_ids": packed["positions"] + first_position})
    if way == "positions":
        return batch
    sees = _same(packed["doc_ids"])  # padding sees padding
    return batch | {"attention_mask": _added(_earlier(sees) if is_causal else sees, dtype)}


def t5(text: Text, sentinels: list[int], start: int | None, dtype: str) -> Batch:
    """Each document is a whole example of T5, with sentinels from the first.

    T5 uses one mask for the encoder and for the decoder's attention to it. So a document gets the same places on both
    sides: as many as the longer of its source and its target needs. It has no target if nothing of it is hidden.
    """
    rows, hidden, starts = text.ids.shape[0], text.flags("chosen"), text.flags("document_starts")
    opens = hidden & (shifted(hidden, 1, 0) == 0)
    shown, sentinel_ids = (opens | ~hidden) & text.real, ops.asarray([sentinels], "int32", like=hidden)
    firsts = compacted(ops.broadcast_to(text.positions, text.ids.shape), starts, text.width)
    edges = ops.pad_or_trim(firsts, text.width + 2, axis=1, fill=text.width)

    def by_document(counts: Tensor) -> tuple[Tensor, Tensor]:
        """The sum of the counts before each document, and within it. The last document is empty."""
        sums = pick(shifted(ops.pad_or_trim(counts.cumsum(1), text.width + 1, axis=1), 1, 0), edges)
        return sums[:, :-1], sums[:, 1:] - sums[:, :-1]

    (spans_before, spans), (source_start, source_length) = by_document(opens), by_document(shown)
    hidden_before, hidden_count = by_document(hidden)
    marks = pick(sentinel_ids, opens.cumsum(1) - 1 - pick(spans_before, starts.cumsum(1) - 1))
    sources = compacted(ops.where(opens, marks, text.ids), shown, text.pad)
    offered, wanted = (ops.stack(pair, 2).reshape(rows, -1) for pair in ([marks, text.ids], [opens, hidden]))
    target_length = (spans + hidden_count + 2) * (spans > 0)  # with the closing sentinel and SEP

    # A target is at most one longer than its document, and one more for each end that the row cuts off. There are
    # fewer targets than sentinels.
    document, place = locate(ops.clip(source_length, target_length), text.width + len(sentinels) + 1)
    in_source, left = place < pick(source_length, document), pick(target_length, document) - place
    source = ops.where(in_source, pick(sources, pick(source_start, document) + place), text.pad)
    target = pick(compacted(offered, wanted, text.pad), pick(spans_before + hidden_before, document) + place)
    target = ops.where(left == 1, text.sep, ops.where(left == 2, pick(sentinel_ids, pick(spans, document)), target))
    before = ops.where(place == 0, text.cls if start is None else int(start), shifted(target, 1, text.pad))
    ids = {"input_ids": source, "decoder_input_ids": ops.where(left > 0, before, text.pad)}
    same, is_seen = _same(document), in_source | (document == text.width)  # the padding at the end sees itself
    return typed(
        {**ids, "labels": hf.labels(target, left > 0)},
        attention_mask=_added(same & is_seen[:, None], dtype),
        decoder_attention_mask=_added(_earlier(same), dtype),
    )


def _same(document: Tensor) -> Tensor:
    return document[:, :, None] == document[:, None]


def _earlier(sees: Tensor) -> Tensor:
    place = ops.arange(sees.shape[1], like=sees)
    return sees & (place[:, None] >= place)


def _added(sees: Tensor, dtype: str) -> Tensor:
    """[B, 1, queries, keys], to add to the scores. Eager attention would add a mask of bools too, as 0 and 1."""
    seen, unseen = (ops.full((), value, dtype, like=sees) for value in (0, _FAR_BELOW[dtype]))
    return ops.where(sees[:, None], seen, unseen)
