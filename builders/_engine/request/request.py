"""All that decides a dataset's bytes, apart from the inputs and the libraries."""

import dataclasses
import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from shardkit._errors import ShardkitError, UsageError
from shardkit._format.manifest import Manifest
from shardkit._libraries import changed_values, differing_keys, libraries
from shardkit._terminal import WARNING
from shardkit._units import parse_size
from shardkit.builders._config import load_settings, parse_assignment, warnings_for
from shardkit.builders._engine.request.args import BuildArgs
from shardkit.builders._engine.request.named_files import content_digests, is_model
from shardkit.builders._engine.request.recipe_code import code_digest, is_other_code
from shardkit.builders._features.revisions import cached_revision, hub_revision
from shardkit.builders._private_settings import hidden, is_stand_in, revealed
from shardkit.builders._registry import (
    RecipeType,
    find_recipe,
    is_built_in,
    is_registered,
    recipe_name,
    recipe_of,
)
from shardkit.builders._sources.columns import parse_chosen

_SHARD_SIZE = 256_000_000


@dataclass(frozen=True)
class Request:
    """What a build was asked for. The manifest stores it, so that a later run can tell whether it asks for the same.

    settings: as they were before `prepare`.
    code: a custom recipe's `code_digest`, or None for a built-in one.
    contents: the `content_digests` of the files that settings name.
    registered: whether an installed package registers the recipe.
    revisions: the commit of each hub model, by name. Later runs keep to them, so they are not compared.

    Older datasets lack the fields that have defaults, so only what two requests both hold is compared.
    """

    recipe: str
    code: str | None
    settings: dict[str, Any]
    views: int
    seed: int
    holdout: float
    compressor: str
    shard_size: int
    unit_size: int
    contents: dict[str, str] = dataclasses.field(default_factory=dict)
    limit: int | None = None
    registered: bool = False
    holdout_by: str = ""
    layout: str | None = None
    columns: dict[str, str] = dataclasses.field(default_factory=dict)
    revisions: dict[str, str] = dataclasses.field(default_factory=dict)

    def to_json(self) -> dict[str, Any]:
        stored: dict[str, Any] = dataclasses.asdict(self) | {"files": {}}  # the format requires this key
        optional = ("limit", "registered", "holdout_by", "layout", "columns", "revisions")
        return {key: value for key, value in stored.items() if value or key not in optional}

    def changes_from(self, old: "Request") -> list[str]:
        if self.recipe != old.recipe:
            return [f"the recipe was {old.recipe} and is now {self.recipe}"]
        if (self.code is None) != (old.code is None):
            was, now = ("a custom", "the built-in") if old.code else ("the built-in", "a custom")
            return [f"the recipe was {was} {old.recipe} and is now {now} one"]
        return [
            *_code_changes(old, self),
            *_setting_changes(old.settings, self.settings),
            *_file_changes(old, self),
            *changed_values(old._flags(), self._flags()),
        ]

    def _flags(self) -> dict[str, Any]:
        names = ("views", "seed", "holdout", "holdout_by", "compressor", "shard_size", "unit_size", "limit", "layout")
        return {"--" + name.replace("_", "-"): getattr(self, name) for name in names} | {"--column": self.columns}


def _setting_changes(old: Mapping[str, Any], new: Mapping[str, Any]) -> list[str]:
    """A value equals its stand-in, since not every machine of a build knows the paths."""
    same = [
        key
        for key in differing_keys(old, new)
        if hidden(key, old[key]) == new[key] or hidden(key, new[key]) == old[key]
    ]
    if "attention_mask" in new.keys() - old.keys() and (old.get("text_length"), new.get("text_length")) == (64, None):
        same.append("text_length")  # the default of older datasets
    return changed_values(old, {key: value for key, value in new.items() if key not in same})


def _code_changes(old: Request, new: Request) -> list[str]:
    return ["the recipe's code has changed"] if is_other_code(old.code, new.code) else []


def _file_changes(old: Request, new: Request) -> list[str]:
    paths = [key.partition("=")[2] for key in differing_keys(old.contents, new.contents)]
    return [f"{path} has changed" for path in dict.fromkeys(paths)]


def request_of(manifest: Manifest, where: str) -> Request:
    try:
        stored = manifest.summary["request"]
        return Request(
            **{field.name: stored[field.name] for field in dataclasses.fields(Request) if field.name in stored}
        )
    except (KeyError, TypeError):
        raise UsageError(f"{where} holds a dataset that no recipe built; choose another folder") from None


def new_request(args: BuildArgs) -> tuple[RecipeType, Request]:
    recipe = find_recipe(args.recipe or "reserve")
    settings = _settings(recipe, args, {})
    shard_size = _size(args.shard_size, "the shard size", _SHARD_SIZE)
    # A byte of text makes far more work, and more stored bytes, than a byte of video.
    unit_size = max(shard_size, _SHARD_SIZE) * 4 // (1 if recipe.accepts.media else 16)
    request = Request(
        recipe=recipe_name(recipe),
        code=None,
        settings=settings,
        views=args.views or recipe.default_views,
        seed=args.seed or 0,
        holdout=float(args.holdout or 0),
        compressor=args.compressor or "auto",
        shard_size=shard_size,
        unit_size=_size(args.unit_size, "the unit size", unit_size),
        limit=args.limit,
        holdout_by=args.holdout_by or "",
        layout=args.layout,
        columns=dict(parse_chosen(args.columns)),
    )
    if request.holdout_by and not request.holdout:
        raise UsageError("--holdout-by says what --holdout keeps together; give that too, as in --holdout 0.05")
    return recipe, with_files(with_code(request, recipe), settings)


def config_warnings(recipe: RecipeType, args: BuildArgs) -> list[str]:
    if args.config is None:
        return []
    return [WARNING + each for each in warnings_for(recipe.settings_type, args.config, _overrides(recipe, args))]


def with_code(request: Request, recipe: RecipeType) -> Request:
    if is_built_in(recipe):
        return request
    return dataclasses.replace(request, code=code_digest(recipe), registered=is_registered(recipe))


def with_files(request: Request, settings: Mapping[str, Any]) -> Request:
    """The request with fresh digests of the files that these settings name."""
    contents = request.contents | content_digests(settings, is_custom=request.code is not None)
    return dataclasses.replace(request, contents=contents)


def with_revisions(request: Request, recipe: RecipeType) -> Request:
    """The request with a revision for each hub model that the user chose, unless it has one.

    A default model may never be needed, so it is recorded only if `prepare` loads it.
    """
    defaults = {field.name: field.default for field in dataclasses.fields(recipe.settings_type)}
    chosen = (value for key, value in request.settings.items() if is_model(key) and value != defaults.get(key))
    names = [name for name in chosen if isinstance(name, str) and "/" in name and name not in request.revisions]
    found = {name: revision for name in names if (revision := hub_revision(name) or cached_revision(name))}
    return dataclasses.replace(request, revisions=request.revisions | found)


def with_private_settings(args: BuildArgs, manifest: Manifest, where: str, loads: bool) -> Manifest:
    """The manifest with the paths and credentials that it does not store. `loads`: whether inputs will be loaded."""
    old = request_of(revealed(manifest), where)
    manifest = revealed(manifest, _settings(recipe_of(where, manifest, args.recipe), args, old.settings))
    for key, value in manifest.settings.items():
        if is_stand_in(value) and (old.code or (loads and (is_model(key) or key == "duration_path"))):
            raise UsageError(
                f"{where} stores no path or password, so it has its setting {key} only as {value}. "
                f"Give it again with --set {key}=VALUE; a file or folder must have the same name as before"
            )
    return manifest


def appending_request(args: BuildArgs, manifest: Manifest, where: str) -> tuple[RecipeType, Request]:
    """The dataset's own request. Only the sizes, the limit and how inputs are read may be chosen anew."""
    old = request_of(manifest, where)
    recipe = recipe_of(where, manifest, args.recipe)
    given = changed_settings(recipe, args, old, manifest)
    options = {name: getattr(args, name) for name in ("views", "seed", "holdout", "holdout_by", "compressor")}
    asked = dataclasses.replace(old, **{name: value for name, value in options.items() if value is not None})
    if changes := changed_values(_filled(recipe, old), given) + asked.changes_from(old):
        raise UsageError(
            f"an append keeps the settings of {where}, but {'; '.join(changes)}. "
            "Leave out the options that differ, or build a new dataset"
        )
    request = with_files(with_code(old, recipe), {k: v for k, v in old.settings.items() if old.code or is_model(k)})
    if old.code is None and (changes := _file_changes(old, request)):
        raise UsageError(
            f"an append needs the models that {where} was built with, but {'; '.join(changes)}. "
            "Put the old files back, or build a new dataset"
        )
    return recipe, dataclasses.replace(
        request,
        shard_size=chosen_shard_size(args, old),
        unit_size=_size(args.unit_size, "the unit size", old.unit_size),
        limit=args.limit,
        layout=args.layout or old.layout,
        columns=dict(parse_chosen(args.columns)) or old.columns,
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


def chosen_shard_size(args: BuildArgs, old: Request) -> int:
    return _size(args.shard_size, "the shard size", old.shard_size)


def changed_settings(recipe: RecipeType, args: BuildArgs, old: Request, manifest: Manifest) -> dict[str, Any]:
    """The settings that the user gave, and that differ from the dataset's both before and after `prepare`."""
    before = _filled(recipe, old)
    after = before | manifest.settings
    return {k: v for k, v in _settings(recipe, args, old.settings).items() if v not in (before[k], after[k])}


def _filled(recipe: RecipeType, request: Request) -> dict[str, Any]:
    """A request's settings, with defaults for those that were added to the recipe later."""
    return recipe.settings_type.from_values(request.settings).to_values()


def _overrides(recipe: RecipeType, args: BuildArgs) -> dict[str, Any]:
    def plain(value: Any) -> Any:
        if isinstance(value, list | tuple):
            return [plain(item) for item in value]
        return os.fspath(value) if isinstance(value, os.PathLike) else value

    assigned = dict(parse_assignment(text, recipe.settings_type) for text in args.assignments)
    compact = dict(recipe.compact_settings) if args.compact else {}
    return compact | assigned | {key: plain(value) for key, value in (args.settings or {}).items()}


def _settings(recipe: RecipeType, args: BuildArgs, base: Mapping[str, Any]) -> dict[str, Any]:
    config = None if args.config is None else os.fspath(args.config)
    return load_settings(recipe.settings_type, config, _overrides(recipe, args), base).to_values()


def _size(given: int | str | None, what: str, default: int) -> int:
    return default if given is None else parse_size(given, what)
