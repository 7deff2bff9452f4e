"""From a stored batch to the arguments of a model's `forward`."""

import inspect
import warnings
from collections.abc import Collection, Mapping
from typing import Any

from shardkit._errors import UsageError, require
from shardkit._format.fields import RESERVED_KEYS
from shardkit.readers import _finishes
from shardkit.readers._dataset import Dataset

torch: Any = require("torch", "transformers")


class ModelInputs:
    """Finishes a stored batch, and keeps the keys that the model takes.

    named: the arguments of the model's `forward`, and the names of its labels.
    keep_unused: also keep the other keys, except those that a loader adds.
    """

    def __init__(
        self,
        dataset: Dataset,
        options: Mapping[str, Any],
        compiled: bool,
        config: Any,
        named: Collection[str],
        keep_unused: bool,
    ) -> None:
        self._finish = torch.compile(dataset.finish) if compiled else dataset.finish
        self._where, self._config, self._named = dataset._storage.where, config, set(named)
        self._keep_unused, self._checked = keep_unused, False
        self._bookkeeping = {*RESERVED_KEYS, dataset._manifest.schema.seed}
        built_in = None if dataset._custom_finish else _finishes.built_in(dataset._followed)
        self._offered = set(inspect.signature(built_in).parameters) if built_in else set()
        self._options = dict(options)
        if "keys" in self._offered and self._options.setdefault("keys", "transformers") == "transformers":
            # Or the model would learn to start from one token, and `generate` would give it another.
            start = getattr(config, "decoder_start_token_id", None)
            if start is not None and "decoder_start_token_id" in self._offered:
                self._options.setdefault("decoder_start_token_id", start)

    def __call__(self, stored: Mapping[str, Any]) -> dict[str, Any]:
        batch = self._finish(stored, **self._options)
        inputs = {key: value for key, value in batch.items() if self._takes(key)}
        if not self._checked:
            self._check(batch, inputs)
            self._checked = True
        if "return_loss" in self._named and "labels" not in inputs:  # CLIP and its like compute none unless asked
            inputs["return_loss"] = True
        return inputs

    def _takes(self, key: str) -> bool:
        if key == "token_type_ids" and self._config is not None and not self._keep_unused:
            # RoBERTa has no second type, and GPT-2 would add the embedding of a word to every token.
            return key in self._named and getattr(self._config, "type_vocab_size", 0) > 1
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
        ids = inputs.get("input_ids")
        if "shift_labels" in self._offered and ids is not None and ids.shape[1] - 1 == most:
            raise UsageError(
                f"rows of {self._where} have {ids.shape[1]} tokens, one more than the model has positions, because the "
                f"last token is only a target. Pass finish_options={{'shift_labels': True}}, or build with "
                f"--set seq_length={ids.shape[1] - 2}"
            )
