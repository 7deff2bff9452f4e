"""All that decides a dataset's bytes, apart from the inputs and the libraries."""

import dataclasses
import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from importlib import metadata
from typing import Any

from shardkit._errors import ShardkitError, UsageError
from shardkit._format.manifest import Manifest
from shardkit._format.schema import COMPRESSORS, MAX_VIEWS
from shardkit._units import parse_size
from shardkit._version import __version__
from shardkit.builders._config import load_settings, parse_assignment
from shardkit.builders._engine.named_files import content_digests, end_digests, is_model
from shardkit.builders._engine.recipe_code import code_parts
from shardkit.builders._engine.recipes import RecipeType, code_digest, find_recipe, is_built_in, recipe_name, recipe_of

_LIBRARIES = (
    "numpy", "numcodecs", "av", "pillow", "torch", "torchaudio", "tokenizers", "transformers",
    "soxr", "ftfy", "rjieba", "pyarrow", "zstandard", "diffusers", "snac", "ml-dtypes",
)  # fmt: skip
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
    """code: see `code_digest`. code_parts, code_libraries: see `code_parts`. settings: before `prepare`.
    files, contents: see `end_digests` and `content_digests`.

    Older datasets lack the fields that have defaults, so only what two requests both hold is compared.
    """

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
    contents: dict[str, str] = dataclasses.field(default_factory=dict)
    code_parts: dict[str, str] = dataclasses.field(default_factory=dict)
    code_libraries: dict[str, str] = dataclasses.field(default_factory=dict)

    def changes_from(self, old: "Request") -> list[str]:
        if self.recipe != old.recipe:
            return [f"the recipe was {old.recipe} and is now {self.recipe}"]
        if (self.code is None) != (old.code is None):
            was, now = ("a custom", "the built-in") if old.code else ("the built-in", "a custom")
            return [f"the recipe was {was} {old.recipe} and is now {now} one"]
        options = ("views", "seed", "holdout", "compressor", "shard_size", "unit_size")
        return [
            *_code_changes(old, self),
            *changed_values(old.settings, self.settings),
            *_file_changes(old, self),
            *changed_values(*({f"--{o.replace('_', '-')}": getattr(r, o) for o in options} for r in (old, self))),
        ]


def _differing(old: Mapping[str, Any], new: Mapping[str, Any]) -> list[str]:
    return [key for key in new if old.get(key, new[key]) != new[key]]


def _code_changes(old: Request, new: Request) -> list[str]:
    parts = _differing(old.code_parts, new.code_parts)
    where = f" ({', '.join(parts[:5])}{' and more' * (len(parts) > 5)})" if parts else ""
    changes = [f"the recipe's code has changed{where}"] if parts or old.code != new.code else []
    return changes + changed_values(old.code_libraries, new.code_libraries)


def _file_changes(old: Request, new: Request) -> list[str]:
    paths = [key.partition("=")[2] for key in _differing(old.contents, new.contents)]
    return [f"{path} has changed" for path in dict.fromkeys(paths + _differing(old.files, new.files))]


def changed_values(old: Mapping[str, Any], new: Mapping[str, Any]) -> list[str]:
    return [f"{key} was {old[key]!r} and is now {new[key]!r}" for key in _differing(old, new)]


def libraries() -> dict[str, str]:
    versions = {"shardkit": __version__}
    for name in _LIBRARIES:
        with suppress(metadata.PackageNotFoundError):
            versions[name] = metadata.version(name)
    return versions


def request_of(manifest: Manifest, where: str) -> Request:
    try:
        stored = manifest.summary["request"]
        return Request(
            **{field.name: stored[field.name] for field in dataclasses.fields(Request) if field.name in stored}
        )
    except (KeyError, TypeError):
        raise UsageError(f"{where} holds a dataset that no recipe built; choose another folder") from None


def new_request(choices: Choices) -> tuple[RecipeType, Request]:
    recipe = find_recipe(choices.recipe or "reserve")
    settings = _settings(recipe, choices, {})
    shard_size = _size(choices.shard_size, "the shard size", _SHARD_SIZE)
    # A byte of text makes far more work, and more stored bytes, than a byte of video.
    unit_size = max(shard_size, _SHARD_SIZE) * 4 // (1 if recipe.accepts.media else 16)
    request = Request(
        recipe=recipe_name(recipe),
        code=None,
        settings=settings,
        files={},
        views=choices.views or recipe.default_views,
        seed=choices.seed or 0,
        holdout=float(choices.holdout or 0),
        compressor=choices.compressor or "auto",
        shard_size=shard_size,
        unit_size=_size(choices.unit_size, "the unit size", unit_size),
    )
    return recipe, with_files(with_code(request, recipe), settings)


def with_code(request: Request, recipe: RecipeType) -> Request:
    if is_built_in(recipe):
        return request
    parts, versions = code_parts(recipe)
    others = {name: version for name, version in versions.items() if name not in _LIBRARIES}
    return dataclasses.replace(request, code=code_digest(recipe), code_parts=parts, code_libraries=others)


def with_files(request: Request, settings: Mapping[str, Any]) -> Request:
    """With today's digests of what these settings name."""
    contents = request.contents | content_digests(settings, is_custom=request.code is not None)
    return dataclasses.replace(request, files=request.files | end_digests(settings), contents=contents)


def appending_request(choices: Choices, manifest: Manifest, where: str) -> tuple[RecipeType, Request]:
    """The dataset's own request. Only the sizes may be chosen anew."""
    old = request_of(manifest, where)
    recipe = recipe_of(where, old.recipe, old.code is not None, choices.recipe)
    given = changed_settings(recipe, choices, old, manifest)
    options = {name: getattr(choices, name) for name in ("views", "seed", "holdout", "compressor")}
    asked = dataclasses.replace(old, **{name: value for name, value in options.items() if value is not None})
    if changes := changed_values(_filled(recipe, old), given) + asked.changes_from(old):
        raise UsageError(f"an append keeps the settings of {where}, but {'; '.join(changes)}. Leave that out")
    request = with_files(with_code(old, recipe), {k: v for k, v in old.settings.items() if old.code or is_model(k)})
    if old.code is None and (changes := _file_changes(old, request)):
        raise UsageError(
            f"an append needs the models that {where} was built with, but {'; '.join(changes)}. "
            "Put the old files back, or build a new dataset"
        )
    return recipe, dataclasses.replace(
        request,
        shard_size=chosen_shard_size(choices, old),
        unit_size=_size(choices.unit_size, "the unit size", old.unit_size),
    )


def append_notes(old_manifest: Manifest, request: Request) -> list[str]:
    """What has changed since a dataset was built, and does not stop an append."""
    old = request_of(old_manifest, "the folder")
    changes = _code_changes(old, request) + _file_changes(old, request)
    changes += changed_values(old_manifest.libraries, libraries())
    notes = [f"new rows may be made differently from the earlier ones: {'; '.join(changes)}"] if changes else []
    if old.code is None:
        with suppress(ShardkitError, OSError):  # an append does not need these files
            now = with_files(old, {key: value for key, value in old.settings.items() if not is_model(key)})
            notes += (f"{change}; the dataset keeps what it first read from it" for change in _file_changes(old, now))
    return notes


def chosen_shard_size(choices: Choices, old: Request) -> int:
    return _size(choices.shard_size, "the shard size", old.shard_size)


def changed_settings(recipe: RecipeType, choices: Choices, old: Request, manifest: Manifest) -> dict[str, Any]:
    """The settings that the user gave, apart from those that the dataset has, before or after `prepare`."""
    before = _filled(recipe, old)
    after = before | manifest.settings
    return {k: v for k, v in _settings(recipe, choices, old.settings).items() if v not in (before[k], after[k])}


def _filled(recipe: RecipeType, request: Request) -> dict[str, Any]:
    """With the settings that the recipe has gained since."""
    return recipe.settings_type.from_values(request.settings).to_values()


def _overrides(recipe: RecipeType, choices: Choices) -> dict[str, Any]:
    def plain(value: Any) -> Any:
        if isinstance(value, list | tuple):
            return [plain(item) for item in value]
        return os.fspath(value) if isinstance(value, os.PathLike) else value

    assigned = dict(parse_assignment(text, recipe.settings_type) for text in choices.assignments)
    return assigned | {key: plain(value) for key, value in (choices.settings or {}).items()}


def _settings(recipe: RecipeType, choices: Choices, base: Mapping[str, Any]) -> dict[str, Any]:
    config = None if choices.config is None else os.fspath(choices.config)
    return load_settings(recipe.settings_type, config, _overrides(recipe, choices), base).to_values()


def _size(given: int | str | None, what: str, default: int) -> int:
    return default if given is None else parse_size(given, what)
