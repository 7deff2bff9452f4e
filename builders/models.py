"""The toolkit for running a torch model during a build."""

from shardkit.builders._features.batching import batched
from shardkit.builders._features.models import device, inference, load_model

__all__ = ["batched", "device", "inference", "load_model"]
