"""The twelve text objectives. Their only floats are the masks of packed rows.

keys: "original" for TencentPretrain's batch, or "transformers" for what the models of that library take.
packing: with the latter, what keeps the documents of a packed row apart: "mask", "positions", which is the default of
    lm, or nothing, with "joined".
"""

from shardkit import UsageError, ops
from shardkit.readers._finishes._filler import IGNORED
from shardkit.readers._finishes._packs import packed_batch
from shardkit.readers._finishes.objectives import packed
from shardkit.readers._finishes.objectives import transformers_keys as hf
from shardkit.readers._finishes.objectives.tokens import (
    Batch,
    FinishSettings,
    Stored,
    Text,
    compacted,
    documents,
    number,
    shifted,
    typed,
)


def _masked_pair(stored: Stored, settings: FinishSettings, keys: str, original_name: str, name: str) -> Batch:
    """Masked tokens in two segments, and a label for the row, whose key has one of the two names."""
    text = Text(stored, settings)
    batch = {**text.masked("tgt_mlm"), original_name: stored["label"], "seg": text.segments()}
    return hf.masked_pair(batch, **{name: stored["label"]}) if hf.wanted(keys) else typed(batch)


def bert(stored: Stored, settings: FinishSettings, dtype: str, keys: str = "original") -> Batch:
    return _masked_pair(stored, settings, keys, "is_next", "next_sentence_label")


def albert(stored: Stored, settings: FinishSettings, dtype: str, keys: str = "original") -> Batch:
    return _masked_pair(stored, settings, keys, "is_next", "sentence_order_label")


def mlm(
    stored: Stored,
    settings: FinishSettings,
    dtype: str,
    keys: str = "original",
    packing: str | None = None,
    first_position: int | None = None,
) -> Batch:
    text = Text(stored, settings)
    batch = {**text.masked("tgt"), "seg": text.real}
    if hf.wanted(keys, packing=packing, first_position=first_position):
        if first_position is None:  # RoBERTa's family, whose PAD is 1, counts positions from the number after it
            first_position = 2 if text.pad == 1 else 0
        whole = typed({**hf.encoder(batch), "labels": hf.labels(batch["tgt"], batch["loss_mask"])})
        return packed.apart(whole, text, packing, dtype, is_causal=False, first_position=int(first_position))
    return typed(batch | text.documents(text.width))


def lm(
    stored: Stored,
    settings: FinishSettings,
    dtype: str,
    keys: str | None = None,
    shift_labels: bool = False,
    packing: str | None = None,
) -> Batch:
    if stored["tokens_length"].ndim == 2:
        return _lm_packs(stored, settings, dtype, keys or "transformers", shift_labels, packing)
    text = Text(stored, settings)
    batch = {"src": text.ids[:, :-1], "tgt": text.ids[:, 1:], "seg": text.real[:, :-1], "loss_mask": text.real[:, 1:]}
    if "document_starts" in stored:  # a document says nothing about the one packed after it
        batch["loss_mask"] = batch["loss_mask"] & ~text.flags("document_starts")[:, 1:]
    if hf.wanted(keys or "original", shift_labels=shift_labels, packing=packing):
        return packed.apart(hf.causal(text, batch, shift_labels), text, packing, dtype, is_causal=True)
    return typed(batch | text.documents(text.width - 1))


def _lm_packs(
    stored: Stored, settings: FinishSettings, dtype: str, keys: str, shift_labels: bool, packing: str | None
) -> Batch:
    """From `Loader(pack=)`."""
    if not hf.wanted(keys):
        raise UsageError("the original's model would let the rows of a pack see each other; leave out keys")
    ids, lengths = ops.astype(stored["tokens"], "int32"), stored["tokens_length"]
    batch = packed_batch(ids, ops.full(ids.shape, True, "bool", like=ids), lengths, stored, dtype, packing)
    batch |= typed({"input_ids": ops.where(batch["segment_ids"] > 0, ids, settings["tokens"]["pad"])})
    if shift_labels:  # a row's last token is only a target, so it needs no position of its own
        positions = batch["position_ids"] * (shifted(batch["position_ids"], -1, 0) > 0)
        batch |= typed({"shift_labels": shifted(batch["labels"], -1, IGNORED), "position_ids": positions})
    return batch


def bilm(stored: Stored, settings: FinishSettings, dtype: str, keys: str = "original") -> Batch:
    hf.refuse(keys, "bilm", "--recipe lm or mlm")
    text = Text(stored, settings)
    real = text.real
    forward = ops.where(text.positions == text.length - 1, text.sep, shifted(text.ids, -1, text.pad))
    backward = ops.where(real, shifted(text.ids, 1, text.cls), text.pad)
    return typed({"src": text.ids, "tgt_forward": forward, "tgt_backward": backward, "seg": real, "loss_mask": real})


def mt(
    stored: Stored,
    settings: FinishSettings,
    dtype: str,
    keys: str = "original",
    decoder_start_token_id: int | None = None,
) -> Batch:
    source = Text(stored, settings)
    batch = {"src": source.ids, "seg": source.real, **Text(stored, settings, "target").decoder()}
    if hf.wanted(keys, decoder_start_token_id=decoder_start_token_id):
        return hf.seq2seq(batch, decoder_start_token_id)
    return typed(batch)


def t5(
    stored: Stored,
    settings: FinishSettings,
    dtype: str,
    keys: str = "original",
    decoder_start_token_id: int | None = None,
    packing: str | None = None,
) -> Batch:
    text = Text(stored, settings)
    rows, width = text.ids.shape[0], settings["decoder_width"]
    for_transformers = hf.wanted(keys, decoder_start_token_id=decoder_start_token_id, packing=packing)
    if for_transformers and packed.are_apart(text, packing, ("mask", "joined")):
        return packed.t5(text, settings["sentinels"], decoder_start_token_id, dtype)
    hidden = text.flags("chosen")
    opens = hidden & (shifted(hidden, 1, 0) == 0)
    sentinel_ids = ops.asarray(settings["sentinels"], "int32", like=hidden)[None]
    sentinels, shown = ops.take_along_axis(sentinel_ids, number(opens), 1), opens | ~hidden
    batch = {"src": compacted(ops.where(opens, sentinels, text.ids), shown, text.pad), "seg": text.real}
    real = text.positions < (shown & text.real).sum(1)[:, None]  # the original's `seg` also covers some padding
    if "document_starts" in stored:
        starts = compacted(ops.astype(text.flags("document_starts"), "int32"), shown, 0) != 0
        batch |= documents(starts, real)

    # Each position has a sentinel and a token for the decoder. The wanted ones are moved to the left.
    offered = ops.stack([sentinels, text.ids], 2).reshape(rows, 2 * text.width)
    wanted = ops.stack([opens, hidden], 2).reshape(rows, 2 * text.width)
    target = shifted(ops.pad_or_trim(compacted(offered, wanted, text.pad), width, axis=1, fill=text.pad), 1, text.cls)
    positions, closing = ops.arange(width, like=hidden)[None], 1 + wanted.sum(1)[:, None]
    target = ops.where(positions == closing, ops.take_along_axis(sentinel_ids, opens.sum(1)[:, None], 1), target)
    target = ops.where(positions == closing + 1, text.sep, target)
    batch |= {"tgt_in": target, "tgt_out": shifted(target, -1, text.pad), "tgt_seg": positions <= closing + 1}
    batch["loss_mask"] = positions <= closing
    return hf.seq2seq(batch | {"seg": real}, decoder_start_token_id) if for_transformers else typed(batch)


def bart(
    stored: Stored,
    settings: FinishSettings,
    dtype: str,
    keys: str = "original",
    decoder_start_token_id: int | None = None,
) -> Batch:
    text = Text(stored, settings)
    sentences = number(text.flags("sentence_starts"))
    places = ops.take_along_axis(ops.astype(stored["sentence_places"], "int32"), sentences, 1)
    places = ops.where(text.positions == 0, -1, ops.where(text.positions < text.length - 1, places, text.width))
    source = text.replaced(ops.take_along_axis(text.ids, ops.argsort(places, 1), 1), text.flags("chosen"))
    is_mask = source == settings["mask"]
    keep = text.real & ~(is_mask & (shifted(is_mask, 1, 0) != 0))
    seg = text.positions < keep.sum(1)[:, None]
    batch = {"src": compacted(source, keep, text.pad), "seg": seg, **text.decoder()}
    if hf.wanted(keys, decoder_start_token_id=decoder_start_token_id):
        return hf.seq2seq(batch, decoder_start_token_id)
    return typed(batch)


def cls(stored: Stored, settings: FinishSettings, dtype: str, keys: str = "original") -> Batch:
    text = Text(stored, settings)
    batch = {"src": text.ids, "tgt": stored["label"], "seg": text.segments()}
    return hf.pair(batch, labels=batch["tgt"]) if hf.wanted(keys) else typed(batch)


def cls_mlm(stored: Stored, settings: FinishSettings, dtype: str, keys: str = "original") -> Batch:
    return _masked_pair(stored, settings, keys, "tgt_cls", "class_labels")


def prefixlm(
    stored: Stored, settings: FinishSettings, dtype: str, keys: str = "original", shift_labels: bool = False
) -> Batch:
    text = Text(stored, settings)
    continued = (text.positions >= text.first_length())[:, 1:]
    batch = {"src": text.ids[:, :-1], "tgt": text.ids[:, 1:] * continued, "seg": text.segments()[:, :-1]}
    batch["loss_mask"] = continued & text.real[:, 1:]
    return hf.causal(text, batch, shift_labels) if hf.wanted(keys, shift_labels=shift_labels) else typed(batch)
