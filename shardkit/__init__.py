"""Precomputed multimodal pretraining data: build once, then one copy a step."""

import importlib
from typing import TYPE_CHECKING, Any

from shardkit._errors import ShardkitError, UsageError
from shardkit._format.fields import Field, Seed, Window

if TYPE_CHECKING:
    from shardkit._verify import verify
    from shardkit._version import __version__
    from shardkit.builders._writer import Writer
    from shardkit.readers._dataset import Dataset
    from shardkit.readers._loader import Loader
    from shardkit.readers._mixing import mix
    from shardkit.readers._open import open

__all__ = [
    "Dataset",
    "Field",
    "Loader",
    "Seed",
    "ShardkitError",
    "UsageError",
    "Window",
    "Writer",
    "__version__",
    "mix",
    "open",
    "verify",
]

# Loaded on first use, so that a reader loads no builder and a builder no reader.
_HOMES = {
    "Dataset": "readers._dataset",
    "open": "readers._open",
    "Loader": "readers._loader",
    "mix": "readers._mixing",
    "Writer": "builders._writer",
    "verify": "_verify",
    "__version__": "_version",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module 'shardkit' has no attribute {name!r}")
        return getattr(importlib.import_module(f"shardkit.{_HOMES[name]}"), name)

    def __dir__() -> list[str]:
        return __all__
