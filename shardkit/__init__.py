"""Precomputed multimodal pretraining data: build once, then one copy a step."""

from shardkit._errors import ShardkitError
from shardkit._format.fields import Field, Window
from shardkit._version import __version__

__all__ = ["Field", "ShardkitError", "Window", "__version__"]
