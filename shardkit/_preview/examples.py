"""Finished examples, and what the page must know to read their keys."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from shardkit._changes.examples import as_numpy
from shardkit._entry_points import FINISHES, registered
from shardkit._errors import ShardkitError, UsageError
from shardkit._failures import describe_error
from shardkit._format.fields import RESERVED_KEYS, Array
from shardkit._format.hashing import stable_hash
from shardkit._format.kinds import Kind
from shardkit._format.provenance import registered_recipe
from shardkit._preview.audio import AudioFinish
from shardkit._preview.guessing import guess
from shardkit._preview.recipes import declared_kinds, given_finish, known_recipe
from shardkit.builders._features.tokenizer import Tokenizer
from shardkit.readers import _finishes
from shardkit.readers._dataset import Dataset

MOST_VIEWS, DRAWS = 40, 4


class Meaning(NamedTuple):
    """encoding: that of a field which is shown as it is stored."""

    kind: Kind | None
    is_guess: bool
    encoding: str | None


class Examples:
    """The page calls each step of its stepper a view, whether that is a stored view or a fresh draw."""

    def __init__(self, dataset: Dataset, recipe: str | None, finish: str | None, options: Mapping[str, Any]) -> None:
        self.manifest = dataset._manifest
        self.recipe_type = known_recipe(dataset, recipe)
        self.given_finish = given = given_finish(finish, recipe, self.recipe_type)
        self.recipe = None if given else dataset._followed  # the built-in recipe whose finish makes the keys, if any
        place = dataset._storage, dataset._opener, dataset.split, dataset.version
        self.dataset = Dataset(*place, given.function) if given else dataset
        is_known = _finishes.built_in(self.recipe) or registered_recipe(self.manifest) in registered(FINISHES)
        self.finishes = bool(given or is_known)
        if options and not self.finishes:
            raise UsageError(f"--set gives options to a finish, but {dataset._storage.where} has none; add --finish")
        self._stored_kinds, self._finished_kinds = declared_kinds(dataset, self.recipe_type)
        self._finish: Callable[[Mapping[str, Array]], dict[str, Any]] = partial(self.dataset.finish, **options)
        if self.recipe == "audio":
            self._finish = audio = AudioFinish(dataset, options)
            self._finished_kinds |= audio.kinds
        self._tokenizers: dict[str, Tokenizer] = {}
        self.views = [f"view {view}" for view in range(min(dataset.views, MOST_VIEWS))]
        if self.manifest.schema.seed:
            self.views = ["evaluation", *(f"draw {draw}" for draw in range(1, max(len(self.views), DRAWS) + 1))]

    def seed(self, row: int, view: int) -> int | None:
        """Spread over the whole range, as a loader's are, since small seeds all start a window at 0."""
        return stable_hash("preview", row, view) % 2**31 if view and self.manifest.schema.seed else None

    def stored(self, row: int, view: int) -> dict[str, Array]:
        return self.dataset.get(row, view % self.dataset.views, seed=self.seed(row, view))

    def describe(self, row: int, view: int) -> dict[str, Any]:
        return self.dataset.describe(row, view % self.dataset.views)

    def finished(self, stored: Mapping[str, Array]) -> dict[str, Array]:
        """With nested dicts and lists flattened. Without a finish, the arrays stay as stored."""
        try:
            batch = self._finish(stored) if self.finishes else stored
        except Exception as error:
            if isinstance(error, ShardkitError) or not self.given_finish:
                raise
            raise ShardkitError(
                f"{self.given_finish.name} failed on {self.dataset._storage.where} ({describe_error(error)}); "
                "fix it, or name another with --finish"
            ) from error
        return {key: as_numpy(value) for key, value in _flattened(batch) if key not in RESERVED_KEYS}

    def meaning(self, key: str, value: Array, stored: Mapping[str, Array]) -> Meaning:
        """What a field says of itself holds for the finished key of its name only if that has the same shape."""
        if self.finishes and key in self._finished_kinds:
            return Meaning(self._finished_kinds[key], False, None)
        schema, kind, encoding = self.manifest.schema, None, None
        field = schema.fields.get(next((window.source for window in schema.windows if window.name == key), key))
        if field and key in stored and stored[key].shape == value.shape:
            kind, encoding = self._stored_kinds.get(key), field.encoding if stored[key].dtype == value.dtype else None
        if encoding and field and field.is_own_size_picture:
            return Meaning(Kind("picture"), False, encoding)
        is_encoded = encoding in ("block", "dense", "mel4")
        if is_encoded and not (kind and kind.size):
            return Meaning(None, False, encoding)
        is_guess = kind is None
        # A built-in recipe declares all that it can, so its other keys are plain numbers.
        is_added = any(key in addition.names for addition in self.manifest.added)
        if kind is None and (is_added or not (self.recipe and self._finished_kinds)):
            kind = guess(key, value, "tokenizer.json" in self.manifest.assets)
        if kind and kind.name == "spectrogram" and field and field.ragged and stored.get(key, value).ndim == 2:
            kind = replace(kind, time_axis=kind.time_axis or -2)
        return Meaning(kind, is_guess and kind is not None, encoding if is_encoded else None)

    def tokenizer(self, name: str | None = None) -> Tokenizer | None:
        name = name or "tokenizer.json"
        if name in self.manifest.assets and name not in self._tokenizers:
            self._tokenizers[name] = Tokenizer(self.dataset.asset(name), name)
        return self._tokenizers.get(name)


def _flattened(batch: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in batch.items():
        inner = {str(place): each for place, each in enumerate(value)} if isinstance(value, list | tuple) else value
        yield from _flattened(inner, f"{prefix}{key}/") if isinstance(inner, Mapping) else [(prefix + key, value)]
