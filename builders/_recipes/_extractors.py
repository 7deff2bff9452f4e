"""The config of a model's feature extractor, from its folder or the hub."""

import os
from pathlib import Path
from typing import Any

from shardkit import UsageError
from shardkit.builders.models import load_model
from shardkit.builders.text import parse_json

CONFIGS = ("preprocessor_config.json", "processor_config.json")  # transformers 5 saves a processor as the second


def extractor_config(name: str) -> dict[str, Any]:
    """Empty if the model has none."""
    for filename in CONFIGS:
        if path := _model_file(name, filename):
            config = parse_json(path.read_text("utf-8", "replace"), str(path))
            config = config.get("feature_extractor", config) if isinstance(config, dict) else config
            if not isinstance(config, dict):
                raise UsageError(f"{path} is not the config of a feature extractor")
            return config
    return {}


def _model_file(name: str, filename: str) -> Path | None:
    given = Path(os.path.expanduser(name))
    if given.exists():
        path = (given if given.is_dir() else given.parent) / filename
        return path if path.is_file() else None
    if ":" in name:  # an address, which names one file
        return None
    found: Path | None = load_model(_HubFile, name, hint="give its folder instead", filename=filename)
    return found


class _HubFile:
    """Goes through `load_model`, which tells a fault of the network from a wrong name."""

    @staticmethod
    def from_pretrained(name: str, filename: str) -> Path | None:
        from huggingface_hub import errors, hf_hub_download

        repository, _, revision = name.partition("@")
        try:
            return Path(hf_hub_download(repository, filename, revision=revision or None))
        except errors.EntryNotFoundError:
            return None
