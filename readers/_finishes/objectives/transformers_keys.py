"""The batches of `finish(..., keys="transformers")`, as the models of Hugging Face's transformers take them."""

from numbers import Integral

from shardkit import UsageError, ops
from shardkit.readers._finishes._filler import IGNORED
from shardkit.readers._finishes._types import Tensor
from shardkit.readers._finishes.objectives.tokens import Batch, Text, shifted, typed

_NUMBERS = {"decoder_start_token_id": "a token's id", "first_position": "a whole number from 0"}


def wanted(keys: str, **options: object) -> bool:
    """Whether `keys` asks for them. `options` are those of the finish that mean nothing otherwise."""
    if keys not in ("original", "transformers"):
        raise UsageError(f"finish's keys is {keys!r}; use 'original' or 'transformers'")
    for name, value in options.items():
        if keys == "original" and value is not None and value is not False:
            raise UsageError(f"finish's {name} needs keys='transformers'")
        is_number = isinstance(value, Integral) and not isinstance(value, bool) and int(value) >= 0
        if name in _NUMBERS and value is not None and not is_number:
            raise UsageError(f"finish's {name} is {value!r}; give {_NUMBERS[name]}")
    return keys == "transformers"


def refuse(keys: str, recipe: str, instead: str) -> None:
    if wanted(keys):
        raise UsageError(
            f"no model of transformers takes the batches of {recipe}, so it has no keys='transformers'. Use its "
            f"original keys with a model of your own, or build with {instead}"
        )


def labels(targets: Tensor, counted: Tensor) -> Tensor:
    return ops.where(counted, targets, IGNORED)


def encoder(batch: Batch) -> Batch:
    return {"input_ids": batch["src"], "attention_mask": batch["seg"] != 0}


def pair(batch: Batch, **targets: Tensor) -> Batch:
    return typed({**encoder(batch), "token_type_ids": batch["seg"] == 2, **targets})


def masked_pair(batch: Batch, **targets: Tensor) -> Batch:
    return pair(batch, labels=labels(batch["tgt_mlm"], batch["loss_mask"]), **targets)


def causal(text: Text, batch: Batch, shift_labels: bool) -> Batch:
    """These models shift the labels themselves, so the last target needs a column of its own, or `shift_labels`."""
    targets = labels(batch["tgt"], batch["loss_mask"])
    aligned = shifted(ops.pad_or_trim(targets, text.width, axis=1), 1, IGNORED)
    whole = {"input_ids": text.ids, "attention_mask": text.real, "labels": aligned}
    if shift_labels:
        return typed({**{key: x[:, :-1] for key, x in whole.items()}, "shift_labels": targets})
    return typed(whole)


def decoder(batch: Batch, start: int | None) -> Batch:
    """A model could make `decoder_input_ids` from the labels, but under label smoothing it is not given those."""
    ids = batch["tgt_in"]
    if start is not None:
        ids = ops.where(ops.arange(ids.shape[1], like=ids)[None] == 0, int(start), ids)
    return {"decoder_input_ids": ids, "labels": labels(batch["tgt_out"], batch["loss_mask"])}


def seq2seq(batch: Batch, start: int | None) -> Batch:
    return typed(encoder(batch) | decoder(batch, start))
