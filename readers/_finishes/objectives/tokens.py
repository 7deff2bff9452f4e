"""Steps on padded token sequences. None scatters, since the frameworks share no way to."""

from collections.abc import Mapping
from typing import Any

from shardkit import ops
from shardkit.readers._finishes._types import Tensor

Stored = Mapping[str, Tensor]
FinishSettings = Mapping[str, Any]
Batch = dict[str, Tensor]


class Text:
    """One stored sequence of each row: `ids` [B, W], `length` [B, 1], and `real`, which is False on padding."""

    def __init__(self, stored: Stored, settings: FinishSettings, name: str = "tokens") -> None:
        self.stored = stored
        self.ids = ops.astype(stored[name], "int32")
        self.length = ops.astype(stored[f"{name}_length"], "int32")[:, None]
        self.width: int = self.ids.shape[1]
        self.positions = ops.arange(self.width, like=self.ids)[None]
        self.real = self.positions < self.length
        self.pad, self.cls, self.sep = (settings[name][role] for role in ("pad", "cls", "sep"))

    def flags(self, name: str) -> Tensor:
        """A field with a bit for each position, as bool [B, W]."""
        bits = (ops.astype(self.stored[name], "int32")[:, :, None] & (1 << ops.arange(8, like=self.ids))) != 0
        return bits.reshape(bits.shape[0], bits.shape[1] * 8)[:, : self.width]

    def documents(self, width: int) -> Batch:
        """The keys of a packed row, over its first `width` positions. Any other row has none."""
        if "document_starts" not in self.stored:
            return {}
        return documents(self.flags("document_starts")[:, :width], self.real[:, :width])

    def first_length(self) -> Tensor:
        return ops.astype(self.stored["tokens_first"], "int32")[:, None]

    def segments(self) -> Tensor:
        """1 on the first segment, 2 on the second and 0 on padding."""
        return self.real * (2 - ops.astype(self.positions < self.first_length(), "int32"))

    def replaced(self, ids: Tensor, chosen: Tensor) -> Tensor:
        replacements = ops.astype(self.stored["replacements"], "int32")
        return ops.where(chosen, ops.take_along_axis(replacements, number(chosen), 1), ids)

    def masked(self, target: str, source: str = "src") -> Batch:
        chosen = self.flags("chosen")
        return {source: self.replaced(self.ids, chosen), target: self.ids * chosen, "loss_mask": chosen}

    def decoder(self) -> Batch:
        """As in the original, `tgt_seg` covers one position more than has a target in a padded row."""
        ids, real = self.ids, self.real
        return {"tgt_in": ids[:, :-1], "tgt_out": ids[:, 1:], "tgt_seg": real[:, :-1], "loss_mask": real[:, 1:]}


def number(flags: Tensor) -> Tensor:
    """At each position, the number from 0 of the latest set flag, and 0 before the first."""
    return ops.clip(flags.cumsum(1) - 1, 0)


def shifted(x: Tensor, by: int, fill: int) -> Tensor:
    """Moved one position to the right (1) or to the left (-1), as int32."""
    x, edge = ops.astype(x, "int32"), ops.full((x.shape[0], 1), fill, "int32", like=x)
    return ops.concatenate([edge, x[:, :-1]] if by > 0 else [x[:, 1:], edge], 1)


def compacted(x: Tensor, keep: Tensor, fill: int) -> Tensor:
    """The kept values moved to the left, in order, and then the fill."""
    order = ops.argsort(ops.astype(~keep, "uint8"), 1)
    return ops.take_along_axis(ops.where(keep, x, fill), order, 1)


def documents(starts: Tensor, real: Tensor) -> Batch:
    """For packed rows: each token's document, from 1, and its position within it. Both are 0 on padding."""
    ids = starts.cumsum(1)
    firsts = ops.argsort(ops.astype(~starts, "uint8"), 1)
    positions = ops.arange(starts.shape[1], like=starts)[None] - ops.take_along_axis(firsts, ids - 1, 1)
    return {"doc_ids": ids * real, "positions": positions * real}


def typed(batch: Batch, **floats: Tensor) -> Batch:
    """The original's types: int64 for every array of the batch but `loss_mask`, which is bool."""
    return floats | {key: ops.astype(x, "bool" if key == "loss_mask" else "int64") for key, x in batch.items()}
