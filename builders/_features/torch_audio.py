"""The one place that imports torch for computing audio features."""

from types import ModuleType

from shardkit._errors import require


def load() -> tuple[ModuleType, ModuleType]:
    """(torch, torchaudio), on one thread: workers are the parallelism, and sums must not depend on the core count."""
    torch, torchaudio = require("torch", "build"), require("torchaudio", "build")
    if torch.get_num_threads() != 1:
        torch.set_num_threads(1)
    return torch, torchaudio
