"""What a dataset says of its rows: `Dataset.describe` and `Dataset.table`."""

import json
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, SupportsIndex

from shardkit._format.damage import reporting_damage
from shardkit._format.entries import entry_at
from shardkit._format.forms import DATA_ERRORS, check_form
from shardkit._format.origins import ORIGIN
from shardkit._format.provenance import built_in_recipe
from shardkit._format.stored_shard import stored_values
from shardkit.readers import _finishes
from shardkit.readers._examples import example_at, place_of
from shardkit.readers._gather import Contents, Places

if TYPE_CHECKING:
    from shardkit.readers._dataset import Dataset


def description(dataset: "Dataset", row: SupportsIndex, view: SupportsIndex) -> dict[str, Any]:
    manifest, place = dataset._source._manifest, place_of(dataset, row, view)
    with dataset._reading():
        (row_id,) = dataset._storage.row_ids(entry_at(manifest, int(place.shards[0])), place.rows)
        origin = _origin(dataset, row, place) if ORIGIN.name in manifest.schema.fields else {}
    return {"id": row_id} | {"input_id" if key == "id" else key: value for key, value in origin.items()}


def _origin(dataset: "Dataset", row: object, place: Places) -> dict[str, Any]:
    manifest, own = dataset._manifest, dataset._open_shards
    with own.hold(place.shards, basis=True):
        [text] = stored_values(own.reader, own.reader.records("basis", place.shards, place.rows), ORIGIN.name)
    with reporting_damage(f"row {row} of {dataset._storage.where} cannot be described"):
        origin: dict[str, Any] = json.loads(text.tobytes())
        check_form(origin, dict, "its description")
        describe = _finishes.describer(dataset._followed)
        if describe is None:
            return origin
        try:
            whole = Contents(manifest.schema).layout(dataset._widths)
            return describe(origin, example_at(dataset, place, [own], whole), manifest.finish)
        except DATA_ERRORS:
            if built_in_recipe(manifest):
                raise
            return origin  # a subclass may describe its rows in its own way


def table_of(dataset: "Dataset", where: str | None, columns: Sequence[str] | None, every_source: bool) -> Any:
    from shardkit._table.listing import listed_table

    storage, manifest = dataset._storage, dataset._source._manifest
    with dataset._reading():
        entries, used, places = storage.entries(manifest), [], []
        for rows in filter(len, map(dataset._listed_rows, range(len(dataset._shards)))):
            shards, stored = dataset._locate(rows)
            used.append(entries[shards[0]])
            places.append((stored, rows))
        return listed_table(storage, manifest, used, places, where, columns, every_source)
