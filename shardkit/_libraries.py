"""The library versions that decide a dataset's bytes, and how to tell that versions or settings differ."""

from collections.abc import Mapping
from contextlib import suppress
from importlib import metadata
from typing import Any

from shardkit._version import __version__

LIBRARIES = (
    "numpy", "numcodecs", "av", "pillow", "torch", "torchaudio", "tokenizers", "transformers",
    "soxr", "ftfy", "rjieba", "pyarrow", "chardet", "diffusers", "snac", "ml-dtypes",
)  # fmt: skip


def libraries() -> dict[str, str]:
    versions = {"shardkit": __version__}
    for name in LIBRARIES:
        with suppress(metadata.PackageNotFoundError):
            versions[name] = metadata.version(name)
    return versions


def differing_keys(old: Mapping[str, Any], new: Mapping[str, Any]) -> list[str]:
    """The keys that both have, but with different values."""
    return [key for key in new if key in old and old[key] != new[key]]


def changed_values(old: Mapping[str, Any], new: Mapping[str, Any]) -> list[str]:
    return [f"{key} was {old[key]!r} and is now {new[key]!r}" for key in differing_keys(old, new)]
