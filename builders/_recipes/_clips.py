"""One example for an audio recipe, whether it came as a sound file, an .npy file or a record of a table."""

import math
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import takewhile
from typing import Any, NoReturn

import numpy as np
from xxhash import xxh3_64_hexdigest

from shardkit.builders import Accepts, File, Input, InputError, Job, Row
from shardkit.builders._recipes._types import Array
from shardkit.builders.media import AUDIO_SUFFIXES, open_media, read_array
from shardkit.builders.text import (
    TRANSCRIPT_SUFFIXES,
    exact_array,
    has_records,
    is_null,
    parse_json,
    read_lines,
    read_records,
)

NPY = "the .npy file"  # the column under which a clip holds its own .npy file
TABLES = frozenset({".parquet", ".arrow", ".jsonl"})
SPEECH = Accepts(
    AUDIO_SUFFIXES | {".npy"}, TRANSCRIPT_SUFFIXES, TABLES, columns=("path", "text", "normalized_text"), by_part=True
)
_SOUND_COLUMNS = ("audio", "speech", "sound", "wav", "flac", "mp3", "ogg", "opus")
_FILE_COLUMNS = ("audio", "path", "file", "file_name", "filename", "audio_path", "audio_filepath")


@dataclass(frozen=True)
class Clip:
    """columns: a record's cells or, for a file, those of its input table row over the keys of its JSON sidecar.
    item: the file and its sidecars. A record has one only if a cell such as `audio` holds a sound file.
    is_whole: whether its sound or frames turned out to be all of its cut, so that there is nothing to cut.
    """

    name: str
    columns: Mapping[str, Any]
    item: Input | None
    is_record: bool = False
    is_whole: bool = False

    @property
    def cut_s(self) -> tuple[float, float] | None:
        """The stretch that its row or record names. Without an end, that is infinite."""
        file = self.item.file if self.item else File(self.name, "", 0).cut_by(self.columns)
        if self.is_whole or file.cut is None:
            return None
        if file.cut.fault:
            self.fail("a bad cut", file.cut.fault)
        return file.cut.start_s, file.cut.end_s or math.inf

    def is_own(self, column: str) -> bool:
        """Whether a value is that of its row or record. A JSON sidecar's is about the whole recording."""
        return self.is_record or (self.item is not None and Clip(self.name, self.item.columns, None).has(column))

    @property
    def sound(self) -> File | None:
        if self.item and (self.is_record or self.item.file.suffix != ".npy"):
            return self.item.file
        return None

    def fail(self, reason: str, detail: str = "") -> NoReturn:
        """Raise an InputError. Word the reason so that it can follow "records with" in the summary."""
        raise InputError(self.name, reason, detail)

    def has(self, column: str) -> bool:
        value = self.columns.get(column)
        return bool(value.strip()) if isinstance(value, str) else not is_null(value)

    def first(self, *columns: str) -> str | None:
        """The first of these columns that has a value."""
        return next(filter(self.has, columns), None)

    def cell(self, column: str) -> Any:
        """A value that should not be text: in a CSV file, lists and numbers are written as JSON."""
        value = self.columns.get(column)
        if not isinstance(value, str):
            return None if is_null(value) else value
        try:
            return parse_json(value, self.name) if value.strip() else None
        except InputError:
            return value

    def file(self, column: str) -> File | None:
        """A file that an input table's cell names, or that a cell holds in the way of Hugging Face's Audio."""
        value = self.columns.get(column)
        if isinstance(data := value.get("bytes") if isinstance(value, Mapping) else value, bytes):
            return File(self.name, "", len(data), data=data)
        return value if isinstance(value, File) else None

    def group(self, frame_columns: Sequence[str]) -> str:
        """A record's sound decides its split: by its data, or else its file's name, or else its frames or codes."""
        if self.item and self.sound:
            return self.item.group
        cells = (self.columns.get(column) for column in _FILE_COLUMNS)
        names = (cell.get("path") if isinstance(cell, Mapping) else cell for cell in cells)
        subject = next((name.encode(errors="replace") for name in names if isinstance(name, str) and name.strip()), b"")
        if not subject and (given := self.first(*frame_columns)):
            subject = _as_bytes(self.columns[given])
        return f"subject {xxh3_64_hexdigest(subject)}" if subject else self.name

    def numbers(self, column: str) -> Array:
        value = self.cell(column)
        return read_array(value) if isinstance(value, File) else self.as_numbers(value, column)

    def as_numbers(self, value: Any, what: str) -> Array:
        try:
            array = exact_array(value)
        except ValueError:
            self.fail(f"{what} of uneven shape")
        if array.dtype == object and all(isinstance(number, int | float) for number in array.flat):
            self.fail(f"{what} too large to store exactly", f"{value!r:.60}")
        if array.dtype.kind not in "biuf":
            self.fail(f"{what} other than numbers", f"{value!r:.60}")
        return array

    def whole_numbers(self, value: Any, what: str, high: int) -> Array:
        """One list of integers from 0 to `high`, as int64."""
        array = self.as_numbers(value, what)
        if array.size != max(array.shape, default=0) and array.size:
            self.fail(f"{what} other than one list", f"its shape is {array.shape}")
        if not ((array >= 0) & (array <= high) & (array == np.floor(array))).all():
            self.fail(f"{what} other than whole numbers from 0 to {high}")
        return array.astype(np.int64).reshape(-1)


def is_table(item: Input) -> bool:
    """Whether an input holds records. An input table may list a sound under any suffix, such as .sph."""
    return item.part is not None or has_records(item)


def read_clips(item: Input, job: Job, encoding: str | None, columns: Collection[str] | None = None) -> Iterator[Clip]:
    """With `columns`, the clips of a table may lack all others."""
    if is_table(item):
        for position, record in read_records(item, job, encoding, columns=columns):
            clip = Clip(f"{item.file.name}:{position}", record, None, is_record=True)
            sound = next(filter(None, map(clip.file, _SOUND_COLUMNS)), None)
            yield replace(clip, item=Input(clip.name, sound.cut_by(record))) if sound else clip
    else:
        clip = file_clip(item)
        yield clip if clip.sound else replace(clip, columns={**clip.columns, NPY: item.file})


def readable_clips(inputs: Iterable[Input], read: Callable[[Input, Job], Iterator[Clip]]) -> Iterator[Clip]:
    """The clips of all inputs, for `prepare`. Bad inputs are skipped, since `load` reports them."""
    for item in inputs:
        try:
            yield from read(item, Job(item.name))
        except InputError:
            continue


def clips_with(inputs: Iterable[Input], columns: Sequence[str], encoding: str | None) -> Iterator[Clip]:
    """For `prepare`: the clips that have a value in one of these columns. A table that names none is not parsed."""

    def read(item: Input, job: Job) -> Iterator[Clip]:
        clips = read_clips(item, job, encoding, columns)
        if is_table(item) and item.file.suffix not in (".parquet", ".arrow"):
            is_named = any(name in line for _, line in read_lines(item, job, encoding) for name in columns)
            yield from clips if is_named else ()
        else:  # its clips all have the same columns
            yield from takewhile(lambda clip: not clip.columns.keys().isdisjoint(columns), clips)

    return (clip for clip in readable_clips(inputs, read) if clip.first(*columns))


def file_clip(item: Input) -> Clip:
    return Clip(item.name, item.cells, item)


def rows_of(
    clips: Iterable[Clip],
    make: Callable[[Clip, Job], Row | None],
    frame_columns: Sequence[str],
    job: Job,
) -> Iterator[Row]:
    """A faulty file fails as an input, while a faulty record is dropped from its table."""
    seen = set()
    for clip in clips:
        try:
            row = make(clip, job)
        except InputError as error:
            if not clip.is_record:
                raise
            job.drop(f"records with {error.reason}")
            if error.reason not in seen:
                seen.add(error.reason)
                job.note(str(error))
        else:
            if row:
                if clip.is_record and job.divides:
                    row.group = clip.name if job.is_placed(clip.name) else clip.group(frame_columns)
                yield row


def survey_table(item: Input, encoding: str | None) -> tuple[float, str]:
    """The number of records in a part of a table, and their columns."""
    clips = read_clips(item, Job(item.name), encoding)
    first = next(clips, None)
    return (1.0 + sum(1 for _ in clips), f"columns {', '.join(first.columns):.200}") if first else (0.0, "")


def duration_s(file: File) -> float:
    with open_media(file) as media:
        return media.duration_s


def _as_bytes(cell: Any) -> bytes:
    if isinstance(cell, np.ndarray):
        return cell.astype(np.float64).tobytes()  # one type, whichever the table has
    return b"".join(map(_as_bytes, cell)) if isinstance(cell, list) else repr(cell).encode(errors="replace")


def cut_origin(cut_s: tuple[float, float] | None) -> dict[str, list[float]]:
    """What a row's origin says of the stretch of its recording that it comes from."""
    return {"cut_s": [round(time_s, 6) for time_s in cut_s]} if cut_s else {}
