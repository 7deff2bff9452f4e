"""What the outputs of img2dataset and video2dataset share."""

import re
from collections.abc import Sequence

# The shard's number, and a key that begins with it. A clip adds its own number.
_SAMPLE = re.compile(r"([0-9]{5,})(?:\.tar)?/\1[0-9]+(_[0-9]+)?\.\w+")


def shard_class(parts: Sequence[str], is_clip: bool) -> str | None:
    """A shard is no class."""
    sample = _SAMPLE.fullmatch("/".join(parts[-2:]))
    return "" if sample and bool(sample[2]) == is_clip else None
