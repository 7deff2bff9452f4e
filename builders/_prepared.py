"""A recipe after its `prepare`, in a form that can be sent to workers."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any

from shardkit._errors import UsageError
from shardkit._format.fields import Field
from shardkit._format.kinds import Kind, parse_kind
from shardkit._format.manifest import Manifest
from shardkit._format.origins import ORIGIN
from shardkit._format.schema import Schema
from shardkit._format.schema_json import schema_json
from shardkit._libraries import differing_keys
from shardkit._privacy import public_data
from shardkit.builders._faults import blame_recipe
from shardkit.builders._job import Job
from shardkit.builders._private_settings import revealed
from shardkit.builders._recipe import Recipe
from shardkit.builders._registry import RecipeType, view_settings
from shardkit.builders._sources.input import Input

KEY = Field("#key", "uint64", per="basis")  # stands for the input's name and the row's index in the seeds of its views


@dataclass
class PreparedRecipe:
    """All that a process needs to make the prepared recipe and its schema."""

    recipe_type: RecipeType
    settings: Mapping[str, Any]
    assets: Mapping[str, bytes]
    views: int
    seed: int
    compressor: str
    revisions: Mapping[str, str] = field(default_factory=dict)  # of its hub models, by name

    def __getstate__(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    @cached_property
    def recipe(self) -> Recipe[Any]:
        with blame_recipe("starting"):
            return self.recipe_type(self.recipe_type.settings_type.from_values(self.settings), self.assets)

    @cached_property
    def schema(self) -> Schema:
        with blame_recipe("declaring its fields"):
            declared = list(self.recipe.fields())
        has_views = any(isinstance(field, Field) and field.per == "view" for field in declared)
        declared.append(ORIGIN)
        if has_views or view_settings(self.recipe_type):
            declared.append(KEY)
        return Schema(declared, self.views, self.compressor)

    def extended(self, inputs: Iterable[Input], asked: Mapping[str, Any], job: Job) -> "PreparedRecipe":
        """After the recipe's `extend`. It is this one, if that changes nothing, or what the user `asked` for."""
        with blame_recipe("looking at the new inputs"):
            values = self.recipe.extend(inputs, job).to_values()
        changed = differing_keys(self.settings, values)
        if self.recipe_type.extend is Recipe.extend or not changed or any(asked.get(key) for key in changed):
            return self
        extended = replace(self, settings={**self.settings, **{key: values[key] for key in changed}})
        if schema_json(extended.schema) != schema_json(self.schema):
            raise UsageError(
                f"the new inputs need other {' and '.join(changed)} than the dataset's rows have room for. Build it "
                f"again with all the inputs, and give --set {changed[0]}=... if more are to come"
            )
        return extended

    def finish_settings(self) -> dict[str, Any]:
        with blame_recipe("giving its finish_settings()"):
            return dict(json.loads(json.dumps(dict(self.recipe.finish_settings()))))

    def agrees_with(self, manifest: Manifest) -> bool:
        """Whether the recipe declares a dataset's fields and finish settings, which are stored without any path."""
        has_same_finish = public_data(self.finish_settings()) == public_data(manifest.finish)
        return has_same_finish and schema_json(self.schema) == schema_json(manifest.schema)

    def finish_kinds(self) -> dict[str, Kind]:
        with blame_recipe("giving its finish_kinds()"):
            return {key: parse_kind(kind, f"the key {key!r}") for key, kind in self.recipe.finish_kinds().items()}


def stored_recipe(recipe: RecipeType, manifest: Manifest, assets: Mapping[str, bytes]) -> PreparedRecipe:
    schema, settings = manifest.schema, revealed(manifest).settings
    revisions = manifest.summary.get("request", {}).get("revisions", {})
    return PreparedRecipe(recipe, settings, assets, schema.views, manifest.seed, schema.compressor, revisions)
