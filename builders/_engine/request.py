"""All that decides a dataset's bytes, apart from the inputs and the libraries."""

import dataclasses
import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from importlib import metadata
from typing import Any

from shardkit._errors import UsageError
from shardkit._format.manifest import Manifest
from shardkit._format.schema import COMPRESSORS, MAX_VIEWS
from shardkit._units import parse_size
from shardkit._version import __version__
from shardkit.builders._config import load_settings, parse_assignment
from shardkit.builders._engine.ledger import content_digest
from shardkit.builders._engine.recipes import RecipeType, code_digest, find_recipe, recipe_name, recipe_of
from shardkit.builders._sources.input import File

_LIBRARIES = ("numpy", "numcodecs", "av", "pillow", "torch", "torchaudio", "tokenizers", "transformers")
_SHARD_SIZE = 256_000_000


@dataclass(frozen=True)
class Choices:
    """What the user gave. None stands for the default or, in an append, for what the dataset has."""

    recipe: str | RecipeType | None = None
    settings: Mapping[str, Any] | None = None
    config: str | os.PathLike[str] | None = None
    views: int | None = None
    seed: int | None = None
    holdout: float | None = None
    compressor: str | None = None
    shard_size: int | str | None = None
    unit_size: int | str | None = None
    assignments: Sequence[str] = ()  # further settings, as KEY=VALUE

    def __post_init__(self) -> None:
        if self.views is not None and not (type(self.views) is int and 1 <= self.views <= MAX_VIEWS):
            raise UsageError(f"views is {self.views!r}; use 1 to {MAX_VIEWS}")
        if self.seed is not None and not (type(self.seed) is int and 0 <= self.seed < 2**63):
            raise UsageError(f"seed is {self.seed!r}; use a whole number from 0 to 2**63 - 1")
        if self.holdout is not None and not (isinstance(self.holdout, int | float) and 0 <= self.holdout < 1):
            raise UsageError(f"holdout is {self.holdout!r}; use a fraction from 0 up to 1, such as 0.05")
        if self.compressor not in (None, *COMPRESSORS):
            raise UsageError(f"compressor is {self.compressor!r}; use one of {', '.join(COMPRESSORS)}")
        if not isinstance(self.settings, Mapping | None):
            raise UsageError(f"settings must be a dict, not {type(self.settings).__name__}")


@dataclass(frozen=True)
class Request:
    """code: see `code_digest`. settings: before `prepare`. files: digests of the files that settings name."""

    recipe: str
    code: str | None
    settings: dict[str, Any]
    files: dict[str, str]
    views: int
    seed: int
    holdout: float
    compressor: str
    shard_size: int
    unit_size: int

    def changes_from(self, old: "Request") -> list[str]:
        if self.recipe != old.recipe:
            return [f"the recipe was {old.recipe} and is now {self.recipe}"]
        options = ("views", "seed", "holdout", "compressor", "shard_size", "unit_size")
        return [
            *["the recipe's code has changed"] * (self.code != old.code),
            *changed_values(old.settings, self.settings),
            *(f"{path} has changed" for path, digest in self.files.items() if old.files.get(path, digest) != digest),
            *changed_values(*({f"--{o.replace('_', '-')}": getattr(r, o) for o in options} for r in (old, self))),
        ]


def changed_values(old: Mapping[str, Any], new: Mapping[str, Any]) -> list[str]:
    return [f"{key} was {old[key]!r} and is now {new[key]!r}" for key in new if old.get(key, new[key]) != new[key]]


def libraries() -> dict[str, str]:
    versions = {"shardkit": __version__}
    for name in _LIBRARIES:
        with suppress(metadata.PackageNotFoundError):
            versions[name] = metadata.version(name)
    return versions


def request_of(manifest: Manifest, where: str) -> Request:
    try:
        return Request(**{field.name: manifest.summary["request"][field.name] for field in dataclasses.fields(Request)})
    except (KeyError, TypeError):
        raise UsageError(f"{where} holds a dataset that no recipe built; choose another folder") from None


def new_request(choices: Choices) -> tuple[RecipeType, Request]:
    recipe = find_recipe(choices.recipe or "reserve")
    settings = _settings(recipe, choices)
    shard_size = _size(choices.shard_size, "the shard size", _SHARD_SIZE)
    # A byte of text makes far more work, and more stored bytes, than a byte of video.
    unit_size = max(shard_size, _SHARD_SIZE) * 4 // (1 if recipe.accepts.media else 16)
    return recipe, Request(
        recipe=recipe_name(recipe),
        code=code_digest(recipe),
        settings=settings,
        files={path: content_digest([File(path, path, os.path.getsize(path))]) for path in _named_files(settings)},
        views=choices.views or recipe.default_views,
        seed=choices.seed or 0,
        holdout=float(choices.holdout or 0),
        compressor=choices.compressor or "auto",
        shard_size=shard_size,
        unit_size=_size(choices.unit_size, "the unit size", unit_size),
    )


def appending_request(choices: Choices, manifest: Manifest, where: str) -> tuple[RecipeType, Request]:
    """The dataset's own request. Only the sizes may be chosen anew."""
    old = request_of(manifest, where)
    recipe = recipe_of(where, old.recipe, old.code is not None, choices.recipe)
    given = given_settings(recipe, choices, old.settings)
    options = {name: getattr(choices, name) for name in ("views", "seed", "holdout", "compressor")}
    asked = dataclasses.replace(
        old,
        settings=old.settings | {key: value for key, value in given.items() if manifest.settings.get(key) != value},
        **{name: value for name, value in options.items() if value is not None},
    )
    if changes := asked.changes_from(old):
        raise UsageError(f"an append keeps the settings of {where}, but {'; '.join(changes)}. Leave that out")
    return recipe, dataclasses.replace(
        old,
        code=code_digest(recipe),
        shard_size=_size(choices.shard_size, "the shard size", old.shard_size),
        unit_size=_size(choices.unit_size, "the unit size", old.unit_size),
    )


def given_settings(recipe: RecipeType, choices: Choices, base: Mapping[str, Any]) -> dict[str, Any]:
    """The settings that the user named, checked on top of `base`."""
    given = _overrides(recipe, choices)
    if choices.config is not None:
        defaults, read = recipe.settings_type().to_values(), _settings(recipe, choices)
        given = {key: value for key, value in read.items() if key in given or value != defaults[key]}
    checked = recipe.settings_type.from_values({**base, **given}).to_values()
    return {key: checked[key] for key in given}


def _overrides(recipe: RecipeType, choices: Choices) -> dict[str, Any]:
    def plain(value: Any) -> Any:
        if isinstance(value, list | tuple):
            return [plain(item) for item in value]
        return os.fspath(value) if isinstance(value, os.PathLike) else value

    assigned = dict(parse_assignment(text, recipe.settings_type) for text in choices.assignments)
    return assigned | {key: plain(value) for key, value in (choices.settings or {}).items()}


def _settings(recipe: RecipeType, choices: Choices) -> dict[str, Any]:
    config = None if choices.config is None else os.fspath(choices.config)
    return load_settings(recipe.settings_type, config, _overrides(recipe, choices)).to_values()


def _size(given: int | str | None, what: str, default: int) -> int:
    return default if given is None else parse_size(given, what)


def _named_files(settings: Mapping[str, Any]) -> list[str]:
    values = [item for value in settings.values() for item in (value if isinstance(value, list) else [value])]
    return [value for value in values if isinstance(value, str) and os.path.isfile(value)]
