"""Works out which cells of a dataset's table a file changes, and refuses those that cannot change."""

import json
import math
from collections.abc import Collection, Iterator, Sequence
from functools import cached_property
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from shardkit._changes.joining import Join, Matches
from shardkit._changes.updating_shards import Edits
from shardkit._errors import UsageError
from shardkit._failures import InputError
from shardkit._format.entries import ShardEntry
from shardkit._format.manifest import Manifest
from shardkit._table.columns import OWN_COLUMNS, number_type
from shardkit._table.making import table_of_shard
from shardkit._table.parquet import Arrow, TableFile, arrow
from shardkit._table.table import RowTable
from shardkit.builders._sources.cells import labels_in, texts_in
from shardkit.builders._sources.columns import NUMBERED_CAPTION, plain_name, role_of

_ROLES = {"text": "text", "captions": "text", "label": "label", "labels": "label", "label_name": "label"}
Cells = dict[str, Any]  # of one row


class Changes(NamedTuple):
    """Those of one shard. cells: of its plain columns, by column. edits: for the recipe to make."""

    cells: dict[str, dict[int, tuple[str, Any]]]
    edits: Edits


def whole_columns(table: RowTable, shard: int, names: Collection[str]) -> dict[str, list[Any]]:
    """Those of the columns that the table has, for all the stored rows of a shard."""
    return dict(table.read(table.stored_lines(shard), [name for name in names if name in table.types]).to_pydict())


class Comparison:
    """Compares some columns of a file with the table.

    updatable: the columns that the recipe corrects, or None if it has no `update`. advice: for any other change.
    """

    def __init__(self, join: Join, names: Sequence[str], updatable: Collection[str] | None, advice: str) -> None:
        table, manifest = join.table, join.table.manifest
        self._join, self._table, self._updatable, self._advice = join, table, updatable or (), advice
        self._given = {name: join.given.cells_for(name, table.types.get(name)) for name in names}
        self._class_names = {str(number): name for name, number in table.classes.items()}
        known = {column: role for role, column in manifest.summary.get("request", {}).get("columns", {}).items()}
        known = {manifest.settings.get("text_column") or "translation": "text"} | known
        own = {name: table.stored_name(name) for name in (*table.types, *names) if name not in table.added}
        roles = {name: _ROLES.get(known.get(each, each)) or role_of(each) for name, each in own.items()}
        self._roles = {name: role for name, role in roles.items() if role in _ROLES and role in self._updatable}
        read = ("start", "end", "duration", "transcript", *(_ROLES if updatable is None else ()))
        self._fixed = {*OWN_COLUMNS, *table.fields, *(name for name in own if manifest.recipe and roles[name] in read)}
        self._fixed |= {name for name in self._roles if NUMBERED_CAPTION.fullmatch(plain_name(name))}
        self._in_origins: dict[str, bool] = {}
        self._former_columns: dict[tuple[int, str], list[list[Any]]] = {}
        if unknown := set(names).difference(table.types, table.added, self._roles, self._fixed, self._updatable):
            raise UsageError(
                f"{table.storage.where} has no column {min(unknown)!r}. Add it with `shardkit add --table`, or name "
                "the columns to update with --columns"
            )

    def changes(self, matches: Matches) -> Changes:
        shard, table, changes = matches.shard, self._table, Changes({}, {})
        for row, where, old, new in self._differing(matches):
            edit: Cells = {}
            for role in sorted({self._roles[name] for name in new if name in self._roles}):
                edit |= self._take(role, shard, row, where, old, new)
            for name, cell in new.items():
                if name in self._fixed and name not in old:
                    raise InputError(where, f"changes {name}, which cannot be updated", self._advice)
                kind = table.schema([name]).types[0] if name in table.types else None
                try:
                    value = _typed(cell, kind)
                except (ValueError, TypeError, OverflowError):
                    raise InputError(where, f"has a wrong {name}", f"{cell!r:.60} is no {kind or 'array'}") from None
                if name in old and _comparable(value) == _comparable(old[name]):
                    continue
                if name in table.per_source and len(value or ()) != len(old[name]):
                    raise InputError(where, f"does not have one {name} for each of the row's sources")
                if is_plain := self._is_plain(shard, name):
                    changes.cells.setdefault(name, {})[row] = where, value
                is_writers = not (table.manifest.recipe or is_plain or name in self._fixed or name in table.per_source)
                if is_writers or (name in self._updatable and name not in self._roles):
                    edit[table.stored_name(name)] = value
                elif not is_plain:
                    raise InputError(where, f"changes {name}, which cannot be updated", self._advice)
            if edit:
                changes.edits[row] = where, edit
        return changes

    def _differing(self, matches: Matches) -> Iterator[tuple[int, str, Cells, Cells]]:
        """For each row with a line: its place, that line in words, its cells, and the file's that may differ."""
        rows = np.unique(matches.rows[matches.lines >= 0])
        stored = whole_columns(self._table, matches.shard, {*self._given, *self._roles}) if len(rows) else {}
        for row, start, end in np.stack([rows, *matches.rows.searchsorted([rows, rows + 1])], 1).tolist():
            old, lines = {name: own[row] for name, own in stored.items()}, matches.lines[start:end].tolist()
            where, new = f"{self._join.given.name}, row {max(lines) + 1:,}", {}
            for name, given in self._given.items():
                cell = given[max(lines)]
                if self._join.is_per_source and name in self._table.per_source:
                    cell = [was if line < 0 else given[line] for line, was in zip(lines, old[name], strict=True)]
                elif len(lines) > 1 and any(line >= 0 and given[line] != cell for line in lines):
                    raise InputError(where, f"has another {name} than the line of another source of its row")
                if name not in old or not (cell == old[name] or (old[name] is not None and cell == str(old[name]))):
                    new[name] = cell
            yield row, where, old, new

    def _take(self, role: str, shard: int, row: int, where: str, old: Cells, new: Cells) -> Cells:
        """The row's new texts or labels, if any. In `new`, the plain columns that repeat them get them too."""
        had = {name: self._parsed(name, old.get(name), where) for name, own in self._roles.items() if own == role}
        main = [had[name] for name in had if name in _ROLES]
        copies = [name for name in had if name in _ROLES or name not in old or (had[name] and had[name] in main)]
        given = {name: self._parsed(name, new.pop(name), where) for name in copies if name in new}
        for name in (name for name in had if name in new and set(had[name]).intersection(chain(*main))):
            raise InputError(where, f"changes {name}, which is not just this row's {role}", f"give that in `{role}`")
        said = {name: own for name, own in given.items() if name not in old or own != had[name]}
        if not said:
            return {}
        (name, value), kept = next(iter(said.items())), [n for n in copies if n in self._given and n not in said]
        if len(set(said.values())) > 1:
            raise InputError(where, f"has different {role}s in {' and '.join(said)}", "change only one")
        if not value and role == "text":
            raise InputError(where, f"has an empty {name}", "give the text, or take the row out with `shardkit remove`")
        if kept and any(self._parsed(name, each[row], where) == value for each in self._former(shard, name)):
            advice = "to go back to it, change both; if an update has outdated the file, write it again with `rows`"
            raise InputError(where, f"has an earlier {role} in {name}, and the present one in {kept[0]}", advice)
        for name in (name for name in copies if name in old and self._is_plain(shard, name)):
            is_list = arrow().types.is_list(self._table.types[name])
            new[name] = list(value) if is_list or len(value) > 1 else next(iter(value), None)
        return {role: value}

    def _parsed(self, name: str, cell: Any, where: str) -> tuple[str, ...]:
        """A cell's texts, or the names of its labels. The table's `label` has the numbers of the classes."""
        if self._roles[name] == "text":
            return texts_in(cell, where)
        separators = "" if str(cell) in self._table.classes else ",;|" if name == "labels" else ";"
        labels = labels_in(cell, where, separators)
        if name != "label" or not self._class_names:
            return labels
        if wrong := [label for label in labels if label.lstrip("-").isdecimal() and label not in self._class_names]:
            raise InputError(where, f"has the label {wrong[0]}, which numbers no class", "give its name in label_name")
        return tuple(self._class_names.get(label, label) for label in labels)

    def _is_plain(self, shard: int, name: str) -> bool:
        """Whether a column is the user's own: added, or a cell of the input's that is not in the row's origin."""
        table = self._table
        if name in table.added or name in self._fixed or name not in table.types:
            return name in table.added
        if name not in self._in_origins:
            made = TableFile(table_of_shard(table.storage, table.manifest, table.entries[shard]))
            self._in_origins[name] = table.stored_name(name) in made.types
        return not self._in_origins[name]

    def _former(self, shard: int, name: str) -> list[list[Any]]:
        """A column as it was before each earlier update of a shard."""
        entry, columns = self._table.entries[shard], self._former_columns
        if entry.born and (shard, name) not in columns:
            for manifest, earlier in self._earlier.get(entry.birth, {}).values():
                with RowTable(self._table.storage, manifest, [earlier]) as table:
                    columns.setdefault((shard, name), []).extend(whole_columns(table, 0, [name]).values())
        return columns.get((shard, name), [])

    @cached_property
    def _earlier(self) -> dict[tuple[str, str], dict[str, tuple[Manifest, ShardEntry]]]:
        """By the birth of its rows and by its table, each shard of the open versions."""
        found: dict[tuple[str, str], dict[str, tuple[Manifest, ShardEntry]]] = {}
        for manifest in self._table.storage.open_versions():
            for entry in self._table.storage.entries(manifest):
                found.setdefault(entry.birth, {})[entry.table] = manifest, entry
        return found


def _typed(cell: Any, kind: Arrow) -> Any:
    """A file's cell as a value of a column's type. Without a type, it is an array that only batches hold."""
    types = arrow().types
    if cell is None or (kind is not None and types.is_null(kind)):
        return cell
    if kind is not None and types.is_string(kind):
        return cell if isinstance(cell, str) else json.dumps(cell, ensure_ascii=False)
    if isinstance(cell, str):
        is_decimal = number_type([cell]) == "float64"
        cell = float(cell.replace(",", ".")) if is_decimal else json.loads(cell if cell[:1] == "[" else cell.lower())
    if kind is None or cell is None:
        return cell
    if types.is_list(kind):
        return [_typed(item, kind.value_type) for item in (cell if isinstance(cell, list) else [cell])]
    if isinstance(cell, float) and types.is_integer(kind):
        return None if math.isnan(cell) else int(cell) if cell.is_integer() else cell
    return arrow().scalar(cell, arrow().int64() if types.is_integer(kind) else kind).as_py()


def _comparable(value: Any) -> Any:
    """A file may have an empty cell for an empty text or for a number that is not finite."""
    return None if value == "" or (isinstance(value, float) and not math.isfinite(value)) else value
