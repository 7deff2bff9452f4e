"""A schema as a manifest holds it. `Schema.from_json` reads that."""

from dataclasses import asdict
from typing import Any

from shardkit._format.fields import Field, Window
from shardkit._format.schema import Schema


def schema_json(schema: Schema) -> dict[str, Any]:
    return {
        "fields": [_field_json(field) for field in schema.fields.values()],
        "windows": [_window_json(window) for window in schema.windows],
        **({"seed": schema.seed} if schema.seed else {}),
        "views": schema.views,
        "compressor": schema.compressor,
    }


def lowest_format(schema: Schema) -> int:
    """The lowest format whose readers read these fields rightly."""
    if any(field.is_own_size_picture for field in schema.fields.values()):
        return 3
    if any(window.segments > 1 for window in schema.windows):
        return 3
    return 2 if schema.shared or schema.seed or any(window.stride > 1 for window in schema.windows) else 1


def kinds_json(schema: Schema) -> dict[str, Any]:
    """Kept apart from `schema_json`, which decides a dataset's id, and in which older readers refuse a new key."""
    return {name: field.kind for name, field in schema.fields.items() if field.kind}


def _window_json(window: Window) -> dict[str, Any]:
    optional = "stride", "segments"  # as for `shared`
    return {key: value for key, value in asdict(window).items() if key not in optional or value > 1}


def _field_json(field: Field) -> dict[str, Any]:
    data = asdict(field) | {"dtype": field.dtype.name, "shape": list(field.shape)}
    del data["kind"]
    return {key: value for key, value in data.items() if key != "shared" or value}  # format 1 has no such key
