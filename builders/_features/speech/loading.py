"""Loads the models that align and transcribe."""

from typing import Any

from shardkit._errors import UsageError
from shardkit._extras import require
from shardkit.builders._features.models import load_model

RATE = 16_000


def load_speech_model(name: str, kind: str, flag: str, example: str) -> tuple[Any, Any]:
    """The model and its processor. `kind` names one of transformers' classes."""
    transformers, hint = require("transformers", "models"), f"{flag} takes a hub name or folder like {example}"
    processor = load_model(transformers.AutoProcessor, name, hint=hint)
    if getattr(getattr(processor, "feature_extractor", None), "sampling_rate", None) != RATE:
        raise UsageError(f"the model {name} cannot be loaded (it does not take audio at {RATE} Hz); {hint}")
    return load_model(getattr(transformers, kind), name, hint=hint), processor
