"""`shardkit inputs`: the inputs that a build would take, as the rows of a table that builds the same."""

import json
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

from shardkit._extras import require
from shardkit._failures import InputError
from shardkit._terminal import WARNING
from shardkit.builders._engine.plan.replacing import file_name
from shardkit.builders._engine.plan.sources import find_sources, inputs_of
from shardkit.builders._engine.request.args import BuildArgs
from shardkit.builders._engine.request.request import new_request
from shardkit.builders._sources.cells import written_list
from shardkit.builders._sources.census import census
from shardkit.builders._sources.columns import CLASSES, GROUP, role_of
from shardkit.builders._sources.cuts import CHANNEL
from shardkit.builders._sources.files import Accepts, File
from shardkit.builders._sources.finding import Source
from shardkit.builders._sources.finding.sources import MediaSource
from shardkit.builders._sources.input import FOLDERS, TABLE, Input
from shardkit.builders._sources.layouts.shardkit import MEMBER, NAME, spelled
from shardkit.builders._sources.splits import mentioned_split
from shardkit.builders._sources.transcripts import TranscriptSettings, find_transcript

_FIRST_COLUMNS = ("path", MEMBER, "text", "label", "split", "start", "end", GROUP)
SHOWN_COLUMNS = (NAME, *_FIRST_COLUMNS[1:])


@dataclass(frozen=True)
class Listing:
    """`columns` has a list for each column, with a cell for each input."""

    columns: dict[str, list[Any]]
    skipped: list[InputError]
    notes: list[str]

    def to_arrow(self) -> Any:
        pyarrow = require("pyarrow", "build")

        def typed(cells: list[Any]) -> Any:
            with suppress(pyarrow.ArrowException, OverflowError):
                return pyarrow.array(cells)
            return pyarrow.array([c if c is None or isinstance(c, str) else json.dumps(c, default=str) for c in cells])

        return pyarrow.table({name: typed(cells) for name, cells in self.columns.items()})


def list_inputs(specs: Sequence[str], args: BuildArgs, home: Path) -> Listing:
    """Files under `home`, where the table will lie, get relative paths."""
    recipe, request = new_request(args)
    found, accepts = find_sources(specs, recipe, request), recipe.accepts
    skipped, rows, folder_labels = list(found.skipped), list[dict[str, Any]](), list[dict[str, Any]]()
    sources = sorted(found.sources, key=lambda s: (file_name(s), s.repeat if isinstance(s, MediaSource) else 0))

    def items() -> Iterator[Input]:
        for source in sources:
            for item in inputs_of(source):
                if isinstance(item, InputError):
                    skipped.append(item)
                elif not (item.part and item.part[0]):
                    rows.append(_row(source, item, accepts, home))
                    with suppress(InputError):
                        folder_labels.extend(rows[-1:] if item.label_source == FOLDERS else ())
                    yield item

    counted = census(remaining := items())
    deque(remaining, maxlen=0)
    is_asked = recipe.class_folders(recipe.settings_type.from_values(request.settings))
    for row in folder_labels if not counted.with_labels and not is_asked else ():
        row["label"] = None
    if any([row.pop(CLASSES, None) for row in rows]):  # noqa: C419  # once is enough
        rows[0][CLASSES] = json.dumps(counted.classes, ensure_ascii=False)
    present = {name: None for row in rows for name, cell in row.items() if cell is not None}
    wanted = {"text", "label"}.intersection(accepts.columns) if accepts.media else set()
    names = dict.fromkeys([*(name for name in _FIRST_COLUMNS if name in present or name in wanted), *present])
    is_in_doubt = counted.doubt and "label" in accepts.columns and 2 * counted.with_texts < counted.inputs
    notes = [*found.notes, *([f"{WARNING}{counted.doubt}."] if is_in_doubt else [])]
    return Listing({name: [row.get(name) for row in rows] for name in names}, skipped, notes)


def _row(source: Source, item: Input, accepts: Accepts, home: Path) -> dict[str, Any]:
    name, cut = file_name(source), item.cut
    is_member = item.part is None and not isinstance(source, MediaSource)
    row: dict[str, Any] = {"path": _path(source.file, home), NAME: spelled(name)}
    if is_member:  # its other cells stay in the file that holds it
        row[MEMBER] = spelled(item.name[len(name) + 1 :])
    else:
        for column, cell in item.columns.items():
            is_resolved = role_of(column) in ("start", "end") or (
                role_of(column) == "split" and mentioned_split(str(cell))
            )
            if not is_resolved and column not in ("text", "label", "path", NAME):
                row[column] = _path(cell, home) if isinstance(cell, File) else None if cell == "" else cell
    if isinstance(source, MediaSource) and source.transcript:
        row["transcript"] = _path(source.transcript, home)
    if cut:
        row |= {"start": cut.fault or cut.start_s, "end": cut.end_s, CHANNEL: cut.channel}
    row |= {"split": item.split, GROUP: item.columns.get(GROUP) or None}
    with suppress(InputError):  # the build reports it
        row["text"] = _cell(_texts(item, accepts), "")
    with suppress(InputError):
        if "label" in accepts.columns or item.label_source == TABLE:
            row |= {"label": _cell(item.labels, ",;|"), CLASSES: item.classes}
    return row


def _texts(item: Input, accepts: Accepts) -> Sequence[str]:
    """A recipe for speech reads its transcripts itself. Only one that is plain words can stand in a cell."""
    if item.listed_texts or ".vtt" not in accepts.sidecars or "label" in accepts.columns:
        return item.texts
    if item.cut or [PurePosixPath(file.name).stem for file in item.sidecars] != [PurePosixPath(item.file.name).stem]:
        return ()
    if item.sidecars[0].suffix not in (".txt", ".lab"):
        return ()
    transcript = find_transcript(item, TranscriptSettings(encoding=item._context.reading.encoding))
    return [transcript.text] if transcript and not transcript.timed else ()


def _cell(values: Sequence[str], separators: str) -> str | None:
    """One value as it is, if it would be read back so. Otherwise a JSON list."""
    if len(values) == 1 and not set(values[0]) & {*separators, "\r", "\n"} and written_list(values[0]) is None:
        return values[0]
    return json.dumps(list(values), ensure_ascii=False) if values else None


def _path(file: File, home: Path) -> str:
    if not file.location.startswith("/"):
        return file.location
    path = Path(file.location)
    if not file.location.isprintable() or "\\" in file.location:
        return path.as_uri()
    relative = path.relative_to(home).as_posix() if path.is_relative_to(home) else file.location
    return f"./{relative}" if relative[0].isspace() else relative
