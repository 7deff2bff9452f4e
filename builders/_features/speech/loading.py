"""Models from the Hugging Face hub or from a folder."""

import functools
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardkit._errors import require
from shardkit.builders._features.models import loading, placed

RATE = 16_000
Samples = NDArray[np.float32]


@functools.cache
def load_model(name: str, kind: str, flag: str, example: str) -> tuple[Any, Any]:
    """The model, on a GPU if there is one, and its processor. `kind` names one of transformers' classes."""
    transformers = require("transformers", "models")
    require("torch", "models")
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    with loading(f"{flag} {name}", f"give a hub name or folder like {example}"):
        processor = transformers.AutoProcessor.from_pretrained(name, trust_remote_code=False)
        model, report = getattr(transformers, kind).from_pretrained(
            name, trust_remote_code=False, output_loading_info=True
        )
        # The mask's embedding serves only training. Any other missing weight would be filled with noise.
        if missing := sorted(key for key in report["missing_keys"] if "masked_spec_embed" not in key):
            raise ValueError(f"it has no weights for {missing[0]}")
        if processor.feature_extractor.sampling_rate != RATE:
            raise ValueError(f"it does not take audio at {RATE} Hz")
        return placed(model), processor
