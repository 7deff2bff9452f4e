"""The inputs in a Parquet or Arrow file that holds the media itself, as Hugging Face's datasets do."""

import json
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, partial
from itertools import repeat
from typing import Any

from shardkit._extras import require
from shardkit._failures import InputError
from shardkit.builders._sources.cells import class_name
from shardkit.builders._sources.columnar import column_values, columnar_records, schema_of
from shardkit.builders._sources.columns import ALIASES, CLASSES, Chosen, plain_name, with_roles
from shardkit.builders._sources.cuts import Cut, cut_of
from shardkit.builders._sources.files import AUDIO_SUFFIXES, IMAGE_SUFFIXES, VIDEO_SUFFIXES, Accepts, File
from shardkit.builders._sources.input import Context, Input
from shardkit.builders._sources.numbers import is_null
from shardkit.builders._sources.splits import SPLITS, stated_split

# For each of Hugging Face's features: its files' suffixes, and the usual names of its column, the surest first.
_KINDS = {
    "Image": (IMAGE_SUFFIXES, ("image", "img", "picture", "photo")),
    "Audio": (AUDIO_SUFFIXES, ("audio", "speech", "sound")),
    "Video": (VIDEO_SUFFIXES, ("video", "clip")),
}
_SUFFIX = re.compile(r"\.[A-Za-z0-9]{1,8}$")
_TIMED = re.compile(r"-->|^\s*(\{|\[\s*\{)")


@dataclass(frozen=True)
class MediaColumn:
    """The column of a table that holds media files.

    has_paths: its cells are structs of `bytes` and `path`, and not bare bytes.
    others: the columns that hold no bytes.
    label, classes: the column of a ClassLabel, and the names of its classes.
    is_chosen: `--column` names that column, and so will copy it to `label`.
    """

    name: str
    has_paths: bool
    others: tuple[str, ...]
    label: str | None
    classes: tuple[str, ...]
    is_chosen: bool

    def cells(self, record: dict[str, Any]) -> dict[str, Any]:
        """A record with the name of its class as `label`. Hugging Face numbers a row without one -1."""
        if self.label is None:
            return record
        number = record[self.label]
        numbers = number.tolist() if hasattr(number, "tolist") else number if isinstance(number, list) else [number]
        names = [self.classes[n] for n in numbers or () if isinstance(n, int) and 0 <= n < len(self.classes)]
        label = names if not isinstance(number, int | None) else names[0] if names else None
        return record | {self.label if self.is_chosen else "label": label, CLASSES: self.classes}


def media_column(file: File, accepts: Accepts, chosen: Chosen) -> MediaColumn | None:
    """None if no column holds media of a kind that the recipe reads. Only the file's schema is read."""
    schema = schema_of(file)
    features = _features(schema)
    holders = {field.name: field.type for field in schema if _holds_a_file(field.type)}
    kinds = [kind for kind, (suffixes, _) in _KINDS.items() if suffixes & accepts.media]
    usual = [name for kind in kinds for name in _KINDS[kind][1]] + sorted(suffix[1:] for suffix in accepts.media)
    usual = [plain_name(column) for role, column in chosen if role == "path"] + usual
    named = sorted((name for name in holders if plain_name(name) in usual), key=lambda n: usual.index(plain_name(n)))
    fitting = named[:1] or [name for name in holders if features.get(name, {}).get("_type") in kinds]
    if len(fitting) > 1:
        detail = f"{', '.join(fitting):.200}; choose one, as in --column path={fitting[0]:.60}"
        raise InputError(file.name, "has several columns of media", detail)
    if not fitting:
        return None
    others = tuple(field.name for field in schema if "binary" not in str(field.type))
    label = next((column for role, column in chosen if role in ("label", "labels")), None)
    candidates = others if label is None else tuple(name for name in others if plain_name(name) == plain_name(label))
    return MediaColumn(
        fitting[0], holders[fitting[0]].num_fields > 0, others, *_class_label(features, candidates), bool(label)
    )


def _features(schema: Any) -> dict[str, dict[str, Any]]:
    with suppress(ValueError, LookupError, TypeError, AttributeError, RecursionError):
        features = json.loads(schema.metadata[b"huggingface"])["info"]["features"]
        return {name: feature for name, feature in features.items() if isinstance(feature, dict)}
    return {}


def _holds_a_file(kind: Any) -> bool:
    types = require("pyarrow", "build").types
    if types.is_struct(kind) and min(map(kind.get_field_index, ("bytes", "path"))) >= 0:
        kind = kind.field("bytes").type
    return bool(types.is_binary(kind) or types.is_large_binary(kind))


def _class_label(
    features: Mapping[str, dict[str, Any]], columns: tuple[str, ...]
) -> tuple[str | None, tuple[str, ...]]:
    """The label column if it is a ClassLabel or a list of them, or else the only ClassLabel. Also its names."""
    classes = {}
    for column in columns:
        feature = features.get(column, {})
        feature = inner if isinstance(inner := feature.get("feature"), dict) else feature
        names = feature.get("names") if feature.get("_type") == "ClassLabel" else None
        if isinstance(names, list) and len(set(map(class_name, names))) == len(names) > 0:
            classes[column] = tuple(map(str, names))
    usual = [column for name in (*ALIASES["label"], "fine_label") for column in columns if plain_name(column) == name]
    label = usual[0] if usual else next(iter(classes)) if len(classes) == 1 else None
    return (label, classes[label]) if label in classes else (None, ())


def embedded_inputs(table: File, column: MediaColumn, accepts: Accepts, context: Context) -> Iterator[Input]:
    """An input for each row. Its media is read only when it is asked for, which most of `prepare` never does."""
    media, contexts = _Cursor(table, column), {split: Context(context.reading, split) for split in ("", *SPLITS)}
    records = (record for _, record in columnar_records(table, columns=column.others)) if column.others else repeat({})
    if column.has_paths:
        paths = column_values(table, column.name, "path")
    else:
        paths = repeat(None) if column.others else (None for _ in column_values(table, column.name))
    for row, (record, path) in enumerate(zip(records, paths, strict=False)):
        suffix = _SUFFIX.search(path or f".{column.name}")
        name = f"{table.name}/{row:06d}{suffix[0] if suffix and suffix[0].lower() in accepts.media else ''}"
        header, values = with_roles(column.cells(record), context.reading.columns)
        cells = dict(zip(header, values, strict=True)) | ({"file_name": path} if path else {})
        sidecars = _take_transcript(cells, name, table.location)
        file = _CellFile(name, table.location, cut_of(cells), cache(partial(media.read, row, name)))
        yield Input(name, file, sidecars, cells, None, contexts[stated_split(cells, name) or context.split])


def _take_transcript(cells: dict[str, Any], name: str, location: str) -> tuple[File, ...]:
    """A cell that holds subtitles or a recogniser's JSON becomes a sidecar, and one of plain words the text."""
    given = cells.pop("transcript", None) or cells.get("txt")
    if isinstance(given, str) and _TIMED.search(given[:2000]):
        data = given.encode(errors="replace")
        return (File(f"{name}.txt", location, len(data), data=data),)
    if isinstance(given, str) and is_null(cells.get("text")):
        cells["text"] = given
    return ()


class _Cursor:
    """Reads the media of rows that are asked for in order, in one pass."""

    def __init__(self, table: File, column: MediaColumn) -> None:
        self._table, self._column = table, column
        self._cells, self._next_row = self._start(), 0
        self._failure: InputError | None = None

    def _start(self) -> Iterator[tuple[int, bytes | None]]:
        return enumerate(column_values(self._table, self._column.name, "bytes" if self._column.has_paths else None))

    def read(self, row: int, name: str) -> bytes:
        if row < self._next_row:
            self._cells, self._failure = self._start(), None
        self._next_row = row + 1
        try:
            data = next((cell for number, cell in self._cells if number == row), None)
        except InputError as error:
            data, self._failure = None, error
        if self._failure:
            raise InputError(name, self._failure.reason, self._failure.detail)
        if data is None:
            raise InputError(name, "row without media", f"its {self._column.name} cell holds no bytes")
        return bytes(data)


class _CellFile(File):
    """A file whose `data` and `size` are read on first use. It is pickled as a plain File."""

    __slots__ = ("_fetch",)
    _fetch: Callable[[], bytes]

    def __init__(self, name: str, location: str, cut: Cut | None, fetch: Callable[[], bytes]) -> None:
        for key, value in {"name": name, "location": location, "offset": None, "cut": cut, "_fetch": fetch}.items():
            object.__setattr__(self, key, value)

    @property
    def data(self) -> bytes:
        return self._fetch()

    @property
    def size(self) -> int:
        return len(self._fetch())

    @property
    def in_tar(self) -> bool:
        return True

    def __reduce__(self) -> tuple[type[File], tuple[Any, ...]]:
        return File, (self.name, self.location, self.size, None, self.data, self.cut)
