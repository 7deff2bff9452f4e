"""The toolkit for running a torch model during a build."""

from shardkit.builders._features.models import device, inference, load_model

__all__ = ["device", "inference", "load_model"]
