"""The twelve text objectives. None has floats, so none uses `dtype`."""

from shardkit import ops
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


def _packing(text: Text, width: int) -> Batch:
    if "document_starts" not in text.stored:
        return {}
    return documents(text.flags("document_starts")[:, :width], text.real[:, :width])


def bert(stored: Stored, settings: FinishSettings, dtype: str) -> Batch:
    text = Text(stored, settings)
    return typed({**text.masked("tgt_mlm"), "is_next": stored["label"], "seg": text.segments()})


def mlm(stored: Stored, settings: FinishSettings, dtype: str) -> Batch:
    text = Text(stored, settings)
    return typed({**text.masked("tgt"), "seg": text.real, **_packing(text, text.width)})


def lm(stored: Stored, settings: FinishSettings, dtype: str) -> Batch:
    text = Text(stored, settings)
    batch = {"src": text.ids[:, :-1], "tgt": text.ids[:, 1:], "seg": text.real[:, :-1], "loss_mask": text.real[:, 1:]}
    if "document_starts" in stored:  # a document says nothing about the one packed after it
        batch["loss_mask"] = batch["loss_mask"] & ~text.flags("document_starts")[:, 1:]
    return typed(batch | _packing(text, text.width - 1))


def bilm(stored: Stored, settings: FinishSettings, dtype: str) -> Batch:
    text = Text(stored, settings)
    real = text.real
    forward = ops.where(text.positions == text.length - 1, text.sep, shifted(text.ids, -1, text.pad))
    backward = ops.where(real, shifted(text.ids, 1, text.cls), text.pad)
    return typed({"src": text.ids, "tgt_forward": forward, "tgt_backward": backward, "seg": real, "loss_mask": real})


def mt(stored: Stored, settings: FinishSettings, dtype: str) -> Batch:
    source = Text(stored, settings)
    return typed({"src": source.ids, "seg": source.real, **Text(stored, settings, "target").decoder()})


def t5(stored: Stored, settings: FinishSettings, dtype: str) -> Batch:
    text = Text(stored, settings)
    rows, width = text.ids.shape[0], settings["decoder_width"]
    hidden = text.flags("chosen")
    opens = hidden & (shifted(hidden, 1, 0) == 0)
    table = ops.asarray(settings["sentinels"], "int32", like=hidden)[None]
    sentinels, shown = ops.take_along_axis(table, number(opens), 1), opens | ~hidden
    batch = {"src": compacted(ops.where(opens, sentinels, text.ids), shown, text.pad), "seg": text.real}
    if "document_starts" in stored:
        starts = compacted(ops.astype(text.flags("document_starts"), "int32"), shown, 0) != 0
        batch |= documents(starts, text.positions < (shown & text.real).sum(1)[:, None])

    # Each position has a sentinel and a token for the decoder. The wanted ones are moved to the left.
    offered = ops.stack([sentinels, text.ids], 2).reshape(rows, 2 * text.width)
    wanted = ops.stack([opens, hidden], 2).reshape(rows, 2 * text.width)
    target = shifted(ops.pad_or_trim(compacted(offered, wanted, text.pad), width, axis=1, fill=text.pad), 1, text.cls)
    positions, closing = ops.arange(width, like=hidden)[None], 1 + wanted.sum(1)[:, None]
    target = ops.where(positions == closing, ops.take_along_axis(table, opens.sum(1)[:, None], 1), target)
    target = ops.where(positions == closing + 1, text.sep, target)
    batch |= {"tgt_in": target, "tgt_out": shifted(target, -1, text.pad), "tgt_seg": positions <= closing + 1}
    return typed({**batch, "loss_mask": positions <= closing})


def bart(stored: Stored, settings: FinishSettings, dtype: str) -> Batch:
    text = Text(stored, settings)
    sentences = number(text.flags("sentence_starts"))
    places = ops.take_along_axis(ops.astype(stored["sentence_places"], "int32"), sentences, 1)
    places = ops.where(text.positions == 0, -1, ops.where(text.positions < text.length - 1, places, text.width))
    source = text.replaced(ops.take_along_axis(text.ids, ops.argsort(places, 1), 1), text.flags("chosen"))
    is_mask = source == settings["mask"]
    keep = text.real & ~(is_mask & (shifted(is_mask, 1, 0) != 0))
    seg = text.positions < keep.sum(1)[:, None]
    return typed({"src": compacted(source, keep, text.pad), "seg": seg, **text.decoder()})


def cls(stored: Stored, settings: FinishSettings, dtype: str) -> Batch:
    text = Text(stored, settings)
    return typed({"src": text.ids, "tgt": stored["label"], "seg": text.segments()})


def cls_mlm(stored: Stored, settings: FinishSettings, dtype: str) -> Batch:
    text = Text(stored, settings)
    return typed({**text.masked("tgt_mlm"), "tgt_cls": stored["label"], "seg": text.segments()})


def prefixlm(stored: Stored, settings: FinishSettings, dtype: str) -> Batch:
    text = Text(stored, settings)
    continued = (text.positions >= text.first_length())[:, 1:]
    batch = {"src": text.ids[:, :-1], "tgt": text.ids[:, 1:] * continued, "seg": text.segments()[:, :-1]}
    return typed({**batch, "loss_mask": continued & text.real[:, 1:]})
