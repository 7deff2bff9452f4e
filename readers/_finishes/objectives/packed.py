"""Rows with several documents, for transformers: what keeps each document to itself."""

from shardkit import ops
from shardkit.readers._finishes._packs import added, check_way, earlier, same
from shardkit.readers._finishes._runs import locate, pick
from shardkit.readers._finishes._types import Tensor
from shardkit.readers._finishes.objectives import transformers_keys as hf
from shardkit.readers._finishes.objectives.tokens import Batch, Text, compacted, shifted, typed


def are_apart(text: Text, way: str | None, ways: tuple[str, ...] = ("mask", "positions", "joined")) -> bool:
    check_way(way, ways)
    return "document_starts" in text.stored and way != "joined"


def apart(batch: Batch, text: Text, way: str | None, dtype: str, is_causal: bool, first_position: int = 0) -> Batch:
    """The batch of one sequence for each row, with positions that restart and a mask of who sees whom.

    By default a causal model gets no mask, which would replace its sliding window.
    """
    if not are_apart(text, way):
        return batch
    packed = text.documents(batch["input_ids"].shape[1])
    batch = {key: value for key, value in batch.items() if key != "attention_mask"}
    batch |= typed({"position_ids": packed["positions"] + first_position})
    batch |= typed({"segment_ids": packed["doc_ids"]} if is_causal else {})
    if way == "positions" or (way is None and is_causal):
        return batch
    sees = same(packed["doc_ids"])  # padding sees padding
    return batch | {"attention_mask": added(earlier(sees) if is_causal else sees, dtype)}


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
    alike, is_seen = same(document), in_source | (document == text.width)  # the padding at the end sees itself
    return typed(
        {**ids, "labels": hf.labels(target, left > 0)},
        attention_mask=added(alike & is_seen[:, None], dtype),
        decoder_attention_mask=added(earlier(alike), dtype),
    )
