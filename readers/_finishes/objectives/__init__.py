"""The batches of TencentPretrain's 18 objectives, under the names that its loaders give them."""

from collections.abc import Callable
from functools import wraps
from typing import Any

from shardkit.readers._finishes._filler import IGNORED, unless_filler
from shardkit.readers._finishes.objectives import media, text
from shardkit.readers._finishes.objectives.tokens import Batch, Stored

_ORIGINAL_TARGETS = ("tgt", "tgt_mlm", "tgt_out", "tgt_forward", "tgt_backward", "tgt_cls", "tgt_match", "is_next")


def _ignoring_filler(finish: Callable[..., Batch]) -> Callable[..., Batch]:
    @wraps(finish)
    def finished(stored: Stored, *others: Any, **options: Any) -> Batch:
        batch = finish(stored, *others, **options)
        if stored.get("valid") is not None and stored["valid"].ndim == 2:  # packs, whose finish has seen to it
            return batch
        for key, values in batch.items():
            if key == "loss_mask":
                batch[key] = unless_filler(values, stored, False)
            elif key in _ORIGINAL_TARGETS:  # the original's losses skip the token 0, and torch's skip the class -100
                batch[key] = unless_filler(values, stored, 0 if values.ndim > 1 else IGNORED)
            elif "label" in key:
                batch[key] = unless_filler(values, stored)
        return batch

    return finished


_OBJECTIVES: dict[str, Callable[..., Batch]] = {
    "bert": text.bert,
    "albert": text.albert,
    "mlm": text.mlm,
    "lm": text.lm,
    "bilm": text.bilm,
    "mt": text.mt,
    "t5": text.t5,
    "gsg": text.mt,
    "bart": text.bart,
    "cls": text.cls,
    "prefixlm": text.prefixlm,
    "cls_mlm": text.cls_mlm,
    "vit": media.vit,
    "vilt": media.vilt,
    "clip": media.clip,
    "beit": media.beit,
    "dalle": media.dalle,
    "s2t": media.s2t,
}
FINISHES = {name: _ignoring_filler(finish) for name, finish in _OBJECTIVES.items()}
