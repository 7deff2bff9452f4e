"""Finished examples, and what the page must know to read their keys."""

from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any

from shardkit._entry_points import FINISHES, registered
from shardkit._format.fields import RESERVED_KEYS, Array
from shardkit.builders._features.tokenizer import Tokenizer
from shardkit.readers import _finishes
from shardkit.readers._dataset import Dataset

MOST_VIEWS = 40


class Examples:
    def __init__(self, dataset: Dataset) -> None:
        self.dataset, self.manifest = dataset, dataset._manifest
        self.views = range(min(dataset.views, MOST_VIEWS))
        self.recipe = dataset._followed  # the built-in recipe that says what the keys mean, if any
        self.finishes = _finishes.built_in(self.recipe) is not None or self.manifest.registered_recipe in registered(
            FINISHES
        )

    def finished(self, stored: Mapping[str, Array]) -> dict[str, Array]:
        """With nested keys flattened. Without a built-in or registered finish, the arrays stay as stored."""
        batch = self.dataset.finish(stored) if self.finishes else stored
        return {key: value for key, value in _flattened(batch) if key not in RESERVED_KEYS}

    @cached_property
    def _tokenizers(self) -> dict[str, Tokenizer]:
        names = [name for name in self.manifest.assets if name.endswith("tokenizer.json")]
        return {name: Tokenizer(self.dataset.asset(name)) for name in names}

    def tokenizer(self, key: str = "") -> Tokenizer | None:
        own = self._tokenizers.get("tgt_tokenizer.json") if key.startswith("tgt") else None
        return own or self._tokenizers.get("tokenizer.json")


def _flattened(batch: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Array]]:
    for key, value in batch.items():
        yield from _flattened(value, f"{prefix}{key}/") if isinstance(value, Mapping) else [(prefix + key, value)]
