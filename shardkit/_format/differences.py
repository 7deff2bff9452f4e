"""Says how two datasets differ, for the errors of `mix` and `merge`."""

from collections.abc import Iterator, Mapping
from typing import Any

from shardkit._format.fields import Field, Window
from shardkit._format.manifest import Manifest


def traits(manifest: Manifest) -> dict[str, Any]:
    """What two datasets must share if their rows are to stand in one batch."""
    schema = manifest.schema
    return {
        "recipe": manifest.recipe,
        **{f"field {name}": field for name, field in schema.fields.items() if field.per != "basis"},
        "list of windows": schema.windows,
        "key for fresh draws": schema.seed,
        "field to sort by": schema.sort_field,
        **{f"digest of {name}": digest for name, digest in manifest.assets.items() if "tokenizer" in name},
        **{f"finish setting {name}": value for name, value in manifest.finish.items()},
    }


def differences(
    ours: Mapping[str, Any], theirs: Mapping[str, Any], our_place: str, their_place: str
) -> Iterator[tuple[str, str]]:
    """Each trait that differs, with a sentence that gives both values."""
    for trait in {**ours, **theirs}:
        if ours.get(trait) != theirs.get(trait):
            own, others = (f"{_shown(each.get(trait, 'missing'), trait):.300}" for each in (ours, theirs))
            yield trait, f"the {trait} is {own} in {our_place} but {others} in {their_place}"
            if trait == "recipe":  # all else follows from it
                return


def _shown(value: object, trait: str) -> str:
    if isinstance(value, Field):
        name = "" if trait.endswith(f"field {value.name}") else f"{value.name} "
        keys = (key for key in ("per", "max_length", "encoding", "via") if getattr(value, key))
        return f"{name}{value.dtype}{list(value.shape)} ({', '.join(f'{key}={getattr(value, key)}' for key in keys)})"
    if isinstance(value, Window):
        keys = (key for key in vars(value) if key != "name" and (key != "segments" or value.segments > 1))
        return f"{value.name} ({', '.join(f'{key}={getattr(value, key)}' for key in keys)})"
    if isinstance(value, list):
        return f"[{', '.join(_shown(item, trait) for item in value)}]"
    return str(value)
