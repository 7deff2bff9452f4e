"""From a stored batch to the arguments of a model's `forward`."""

import inspect
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

from shardkit._errors import UsageError
from shardkit._extras import require
from shardkit._format.fields import RESERVED_KEYS
from shardkit._format.sequences import sequences_of
from shardkit.readers import _finishes
from shardkit.readers._compiling import compiled_on
from shardkit.readers._dataset import Dataset
from shardkit.readers._loader import Loader
from shardkit.readers._mixing import TURN
from shardkit.readers._trainer import packing

torch: Any = require("torch", "transformers")
transformers: Any = require("transformers", "transformers")

FinishOptions = Mapping[str, Any] | Sequence[Mapping[str, Any]]
_VIDEO_KEYS = ("pixel_values", "pixel_values_videos")  # VideoMAE's name for a clip, and V-JEPA 2's


class ModelInputs:
    """Finishes a loader's stored batches, and keeps the keys that the model takes.

    compiled: whether to compile the finish. None leaves that to the device.
    """

    def __init__(self, loader: Loader, options: FinishOptions, compiled: bool | None, trainer: Any) -> None:
        self._mix = loader._mix if loader._mix and loader._mix._per == "batch" else None
        datasets = loader._datasets if self._mix else loader._datasets[:1]
        each = list(options) if isinstance(options, Sequence) else [options] * len(datasets)
        if len(each) != len(datasets):
            raise UsageError("finish_options may be a list only for a mix per batch, with a dict for each dataset")
        packs = bool(loader._options.pack)
        self._each = [_DatasetInputs(d, packs, own, compiled, trainer) for d, own in zip(datasets, each, strict=True)]

    def __call__(self, stored: Mapping[str, Any], slots: list[int] | None = None) -> dict[str, Any]:
        """slots: the only ones to keep. Such a batch is rare, so the finish is not compiled for its size."""
        own = self._each[self._mix.number_of(stored) if self._mix else 0]
        stored = {key: value if slots is None else value[slots] for key, value in stored.items() if key != TURN}
        return own(stored, is_compiled=slots is None)


class _DatasetInputs:
    def __init__(
        self, dataset: Dataset, packs: bool, options: Mapping[str, Any], compiled: bool | None, trainer: Any
    ) -> None:
        self._plain_finish = dataset.finish
        self._finish = torch.compile(dataset.finish) if compiled else dataset.finish
        if compiled is None:
            self._finish = compiled_on(trainer.args.device, dataset.finish)
        model = trainer.accelerator.unwrap_model(trainer.model, keep_torch_compile=False)
        self._model = model.get_base_model() if hasattr(model, "get_base_model") else model  # under PEFT's adapters
        config = getattr(self._model, "config", None)
        named = {*inspect.signature(self._model.forward).parameters, *trainer.label_names, "label", "label_ids"}
        self._where, self._config, self._named = dataset._storage.where, config, named
        self._keep_unused, self._checked = not trainer.args.remove_unused_columns, False
        self._loses_labels = trainer.label_smoother is not None or trainer.compute_loss_func is not None
        self._bookkeeping = {*RESERVED_KEYS, dataset._manifest.schema.seed}
        self._bookkeeping |= {"video"} if dataset._followed == "video" else set()
        built_in = None if dataset._custom_finish else _finishes.built_in(dataset._followed)
        self._offered = set(inspect.signature(built_in).parameters) if built_in else set()
        self._options, self._recipe = {"cu_seq_lens": False, **options}, dataset._followed or ""
        self._is_packed = has_packs = packs and bool(sequences_of(dataset._manifest.schema, dataset._followed))
        self._longest = dataset._layout["tokens"][0][0] if "shift_labels" in self._offered else None
        if self._recipe == "audio" and built_in and getattr(config, "feat_extract_norm", None) == "layer":
            self._options.setdefault("attention_mask", True)  # whichever model the dataset was built for
        if self._recipe == "video" and built_in and dataset.settings.get("loop") is not False:
            self._options.setdefault("loop", "frame_mask" not in named)
        if "keys" in self._offered and self._options.setdefault("keys", "transformers") == "transformers":
            # Or the model would learn to start from one token, and `generate` would give it another.
            start = getattr(config, "decoder_start_token_id", None)
            if start is not None and "decoder_start_token_id" in self._offered:
                self._options.setdefault("decoder_start_token_id", start)
            self._is_packed |= "packing" in self._offered and "document_starts" in dataset._layout
            if "first_position" in self._offered and (first := packing.first_position(self._model)) is not None:
                self._options.setdefault("first_position", first)
        if self._is_packed and self._options.get("packing") is None and not dataset._custom_finish:
            needs_mask = bool(dataset._manifest.finish.get("packs_by_mask"))
            way = packing.way_for(self._model, named, self._recipe, self._where, has_packs, needs_mask)
            self._options |= {"packing": way} if "packing" in self._offered else {}

    def __call__(self, stored: Mapping[str, Any], is_compiled: bool) -> dict[str, Any]:
        batch = (self._finish if is_compiled else self._plain_finish)(stored, **self._options)
        for key, other in (_VIDEO_KEYS, _VIDEO_KEYS[::-1]):
            if getattr(batch.get(key), "ndim", 0) == 5 and key not in self._named and other in self._named:
                batch.setdefault(other, batch.pop(key))
        inputs = {key: value for key, value in batch.items() if self._takes(key)}
        if not self._checked:
            self._check(batch, inputs)
            self._checked = True
        if "return_loss" in self._named and "labels" not in inputs:  # CLIP and its like compute none unless asked
            inputs["return_loss"] = True
        if self._loses_labels and "labels" in inputs and "decoder_input_ids" in self._named - inputs.keys():
            inputs |= self._decoder_inputs(inputs["labels"])
        if packing.IS_VERSION_4 and "shift_labels" in self._offered and "shift_labels" in inputs:
            # It divides the loss by the number of `labels`. So the last target goes to the column that no loss reads.
            inputs["labels"] = inputs["shift_labels"].roll(1, 1)
        return packing.completed(inputs, batch, self._model, self._recipe) if self._is_packed else inputs

    def _decoder_inputs(self, labels: Any) -> dict[str, Any]:
        """What the model would make of the labels, which the Trainer keeps from it in order to smooth them."""
        if labels.ndim != 2 or labels.is_floating_point():
            return {}
        if hasattr(self._model, "prepare_decoder_input_ids_from_labels"):
            return {"decoder_input_ids": self._model.prepare_decoder_input_ids_from_labels(labels=labels)}
        start, pad = (getattr(self._config, name, None) for name in ("decoder_start_token_id", "pad_token_id"))
        if start is None:
            return {}
        ids = torch.nn.functional.pad(labels[:, :-1], (1, 0), value=start)
        return {"decoder_input_ids": ids.masked_fill(ids < 0, pad or 0)}

    def _takes(self, key: str) -> bool:
        if key == "token_type_ids" and self._config is not None and not self._keep_unused:
            # RoBERTa has no second type, and GPT-2 would add the embedding of a word to every token.
            return key in self._named and getattr(self._config, "type_vocab_size", 0) > 1
        if key == "use_cache" and isinstance(self._model, transformers.PreTrainedModel):
            return True  # some take it among their keyword arguments
        if key in self._named or key == "shift_labels":  # the loss finds that one among the keyword arguments
            return True
        return self._keep_unused and key not in self._bookkeeping

    def _check(self, batch: Mapping[str, Any], inputs: Mapping[str, Any]) -> None:
        if not inputs:
            raise UsageError(
                f"the model's forward names none of the keys of {self._where}: {', '.join(batch)}. Use a model that "
                "takes them, rename them in shardkit.open(finish=...), or set remove_unused_columns=False"
            )
        if unused := [key for key in batch if "label" in key and key not in inputs]:
            warnings.warn(f"the model does not take {', '.join(unused)}, so it does not learn from that", stacklevel=2)
        most = getattr(self._config, "max_position_embeddings", None)
        if self._longest and self._longest - 1 == most and "shift_labels" not in batch:
            raise UsageError(
                f"rows of {self._where} have {self._longest} tokens, one more than the model has positions, because "
                "the last token is only a target. Pass finish_options={'shift_labels': True}, or build with "
                f"--set seq_length={self._longest - 2}"
            )
