"""How a model is told where the documents of a packed row begin. A model that would mix them is refused."""

from collections.abc import Collection, Mapping
from typing import Any

from shardkit._errors import UsageError
from shardkit._extras import require
from shardkit.readers._finishes._packs import flash_lengths

torch: Any = require("torch", "transformers")
transformers: Any = require("transformers", "transformers")

IS_VERSION_4 = transformers.__version__.startswith("4.")
_ATTENTION = {"full_attention", "sliding_attention", "chunked_attention"}
_WINDOWS = ("sliding_window", "attention_chunk_size")
# Other encoders may mix neighbours outside attention, as ConvBERT, FNet and MobileBERT do.
_ENCODERS = {
    "mlm": ("albert", "bert", "camembert", "distilbert", "electra", "megatron-bert", "mpnet", "roberta", "xlm-roberta"),
    "t5": ("mt5", "t5", "umt5"),
}


def way_for(model: Any, named: Collection[str], recipe: str, where: str, has_packs: bool, needs_mask: bool) -> str:
    """The finish's `packing`. A mask replaces the model's own, so it would also undo a window of attention.

    has_packs: the loader packs the rows, and not the build. needs_mask: the chat family's `packs_by_mask`.
    """
    if not isinstance(model, transformers.PreTrainedModel):  # a model of the user's own gets what it names
        return "mask"
    config = model.config.get_text_config() if recipe not in _ENCODERS else model.config
    takes_mask = _attention(config) in ("eager", "sdpa") and not any(getattr(config, key, None) for key in _WINDOWS)
    if recipe in _ENCODERS and config.model_type not in _ENCODERS[recipe]:
        fault = f"that is known to work only for {', '.join(_ENCODERS[recipe])}"
    elif recipe in _ENCODERS and not takes_mask:
        fault = "that needs eager or sdpa attention"
    elif recipe == "t5" and IS_VERSION_4:
        fault = "that needs transformers 5"
    elif not recipe and (config.is_encoder_decoder or not model.can_generate()):
        fault = "only a causal model finds them by their positions"
    elif recipe != "t5" and "position_ids" not in named:
        fault = "it takes no position_ids"
    elif needs_mask and "flash" in _attention(config):
        fault = "its vision tower would take FlashAttention's lengths for its own, so it needs sdpa attention"
    elif getattr(model, "_is_stateful", False) or set(getattr(config, "layer_types", None) or ()) - _ATTENTION:
        fault = "some of its layers would carry their state from one to the next"
    else:
        return "mask" if takes_mask else "positions"
    advice = "Leave out the Loader's pack"
    if not has_packs:
        advice = "Build without full_sentences or, to let them mix, pass finish_options={'packing': 'joined'}"
    raise UsageError(f"documents of {where} are packed, and the model cannot keep them apart: {fault}. {advice}")


def first_position(model: Any) -> int | None:
    """RoBERTa's family keeps a row of its embedding of positions for padding, and counts from the next."""
    learnt = getattr(getattr(getattr(model, "base_model", None), "embeddings", None), "position_embeddings", None)
    if not isinstance(learnt, torch.nn.Embedding):
        return None
    return 0 if learnt.padding_idx is None else int(learnt.padding_idx) + 1


def completed(inputs: dict[str, Any], batch: Mapping[str, Any], model: Any, recipe: str) -> dict[str, Any]:
    """The `inputs` taken from a packed `batch`, with what this model and this version of transformers need besides."""
    if not isinstance(model, transformers.PreTrainedModel):
        return inputs
    if "attention_mask" in inputs:
        masks = {key: mask for key, mask in inputs.items() if key.endswith("attention_mask") and mask.ndim == 4}
        if IS_VERSION_4 and recipe == "mlm":  # its encoders take [B, queries, keys] of 1 and 0
            return inputs | {key: (mask[:, 0] == 0).long() for key, mask in masks.items()}
        return inputs | {key: mask.to(model.dtype) for key, mask in masks.items()}
    if "position_ids" not in inputs or "flash" not in _attention(model.config):
        return inputs
    # FlashAttention finds the documents by itself only in a batch of one row. An encoder's batch has no segment_ids.
    positions = inputs["position_ids"]
    segments = batch["segment_ids"] if "segment_ids" in batch else (positions == positions[:, :1]).cumsum(1)
    return inputs | flash_lengths(segments)


def _attention(config: Any) -> str:
    return str(config._attn_implementation)
