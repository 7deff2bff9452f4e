"""The lines, paragraphs or records of one part of a corpus.

A part is a range of bytes, and owns what begins in it. A position is a byte offset in the file or, in Parquet, Arrow
and a JSON list, a row number. So it is the same however the file is cut.
"""

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from itertools import islice, takewhile
from typing import Any

from shardkit._errors import UsageError
from shardkit._failures import InputError
from shardkit.builders._job import Job
from shardkit.builders._sources import delimited
from shardkit.builders._sources.columnar import COLUMNAR, Record, columnar_records, schema_of, small_columns
from shardkit.builders._sources.columns import SPLIT, find_column, plain_name, with_roles
from shardkit.builders._sources.compression import is_compressed, split_suffix
from shardkit.builders._sources.input import Input, group_in
from shardkit.builders._sources.json_records import (
    JSON,
    is_one_document,
    items_within,
    json_lines,
    listed_records,
    read_document,
)
from shardkit.builders._sources.numbers import exact_array
from shardkit.builders._sources.other_cells import CellJob
from shardkit.builders._sources.splits import TRAIN, stated_split
from shardkit.builders._sources.text_lines import Line, Reject, file_lines

MAX_PARAGRAPH_BYTES = 1_000_000
_KNOWN_COLUMN = re.compile(
    r"(text|sentence|label|source|target|src|tgt|content|caption|document|prefix|prompt|path|id)s?(_?[ab12])?"
)
_COLUMN = re.compile(r"[\w .#/()-]{0,40}")


def has_records(item: Input, encoding: str | None = None) -> bool:
    """Whether a corpus is a table, for `read_records`, and not plain text. A .tsv file is a table if it has a header.

    Args:
        item: a corpus, or a part of one.
        encoding: as for `read_text`.

    Example:
        >>> text.has_records(table), text.has_records(book)
        (True, False)
    """
    suffix = split_suffix(item.file.name)[0]
    if suffix == ".tsv":
        return _header(item, encoding, suffix) is not None
    return suffix in COLUMNAR or suffix in JSON or suffix == ".csv"


def read_lines(item: Input, job: Job, encoding: str | None = None) -> Iterator[Line]:
    """(position, line without its end) for each line of a corpus, blank ones too. The position is a byte offset.

    Args:
        item: a corpus, which may be compressed. Only `item.part` is read, so declare `Accepts(by_part=True)`.
        job: counts what cannot be read, as dropped.
        encoding: as for `read_text`.

    Example:
        >>> list(text.read_lines(book, job))
        [(0, 'One.'), (5, 'Two.'), (10, ''), (11, 'Three.')]
    """
    start, end = _span(item)
    found = file_lines(item.file, encoding, _within_part(item, job.drop), start, _within_part(item, job.count))
    return found if end is None else takewhile(lambda line: line[0] < end, found)


def read_paragraphs(item: Input, job: Job, encoding: str | None = None) -> Iterator[tuple[int, list[str]]]:
    """(position, lines) for each run of lines between blank lines. Each belongs to the part in which it starts.

    To bound memory, a run of over a megabyte is cut at the file's next whole megabyte. The job counts such cuts.

    Args:
        item: a corpus, which may be compressed. Only `item.part` is read, so declare `Accepts(by_part=True)`.
        job: counts what cannot be read, as dropped.
        encoding: as for `read_text`.

    Example:
        >>> list(text.read_paragraphs(book, job))
        [(0, ['One.', 'Two.']), (11, ['Three.'])]
    """
    start, end = _span(item)
    back = max(0, start - 2 * MAX_PARAGRAPH_BYTES)  # nothing earlier bears on a cut, so all parts see the same cuts
    last_blank, previous, inside = 0, 0, False
    first, paragraph = 0, list[str]()
    for position, line in file_lines(
        item.file, encoding, _within_part(item, job.drop), back, _within_part(item, job.count)
    ):
        blank = not line or line.isspace()
        mark = position - position % MAX_PARAGRAPH_BYTES
        cut = previous < mark and last_blank < mark - MAX_PARAGRAPH_BYTES
        if paragraph and (blank or cut):
            if not blank:
                job.count("cuts in documents that go on for megabytes without a blank line")
            yield first, paragraph
            paragraph = []
        if not paragraph and end is not None and position >= end:
            return
        if blank:
            last_blank = position
        elif paragraph:
            paragraph.append(line)
        elif position >= start and (cut or not inside):
            first, paragraph = position, [line]
        previous, inside = position, not blank
    if paragraph:
        yield first, paragraph


def read_records(
    item: Input, job: Job, encoding: str | None = None, *, columns: Collection[str] | None = None
) -> Iterator[Record]:
    """(position, record) for each record of a JSON Lines, JSON, CSV, TSV, Parquet or Arrow file.

    A record is a dict. Lists of numbers are NumPy arrays, and the cells of CSV and TSV are text. The position is a byte
    offset or a row number, and is the same however the file is cut into parts. To get the record's other columns into
    the dataset's table, give the row an origin with the file's name as `source`, and with this `position`.

    Args:
        item: a corpus, which may be compressed. Only `item.part` is read, so declare `Accepts(by_part=True)`.
        job: counts what cannot be read, as dropped.
        encoding: as for `read_text`.
        columns: the columns that the recipe needs, so that large ones can be skipped. Records may still have others.

    Example:
        >>> list(text.read_records(table, job))
        [(0, {'text': 'Hello', 'label': 1})]
    """
    records = _placed(item, job, encoding, columns)
    return _keeping_cells(item, records, job, columns) if isinstance(job, CellJob) else records


def record_splits(item: Input) -> Iterator[str]:
    """The split that each record is named after. If the first has no such column, only the file's is given."""
    encoding, own = item._context.reading.encoding, item._context.split
    is_columnar = split_suffix(item.file.name)[0] in COLUMNAR
    if find_column(tuple(schema_of(item.file).names), SPLIT) if is_columnar else has_records(item, encoding):
        for position, record in _with_roles(item, Job(item.name), encoding, ()):
            if not find_column(tuple(record), SPLIT):
                break
            yield stated_split(record, f"{item.file.name}:{position}") or own
        else:
            return
    yield own


def _with_roles(item: Input, job: Job, encoding: str | None, columns: Collection[str] | None) -> Iterator[Record]:
    """Records with the columns that decide their split, and with those that `--column` chose under their roles."""
    reading = item._context.reading
    if columns is not None and split_suffix(item.file.name)[0] in COLUMNAR:
        wanted = {*SPLIT, *map(plain_name, (*reading.group_by, *dict(reading.columns).values()))}
        columns = {*columns, *(name for name in schema_of(item.file).names if plain_name(name) in wanted)}
    records = _records(item, job, encoding, columns)
    if not reading.columns:
        return records
    return ((at, dict(zip(*with_roles(record, reading.columns), strict=True))) for at, record in records)


def _placed(item: Input, job: Job, encoding: str | None, columns: Collection[str] | None) -> Iterator[Record]:
    """Tells the job the split of each record whose cells decide that."""
    reading, keys = item._context.reading, None
    group_by, has_split, has_group, lacks_group = reading.group_by if job.holdout else (), False, False, True
    for position, record in _with_roles(item, job, encoding, columns):
        if record.keys() != keys:
            keys, header = record.keys(), tuple(record)
            has_split, has_group = bool(find_column(header, SPLIT)), bool(find_column(header, group_by))
            lacks_group &= not has_group
        if has_split or has_group:
            name = f"{item.file.name}:{position}"
            split = reading.split(stated_split(record, name) or item._context.split)
            if group := group_in(record, group_by) if split == TRAIN else "":
                split = job.split(group)
            if group or split != TRAIN:
                job._splits[name] = split
        yield position, record
    if keys and lacks_group and job.holdout and reading.holdout_by:
        raise UsageError(f"--holdout-by {reading.holdout_by} names no column of {item.file.name}")


def _keeping_cells(
    item: Input, records: Iterator[Record], job: CellJob, used: Collection[str] | None
) -> Iterator[Record]:
    is_partial = used is not None and split_suffix(item.file.name)[0] in COLUMNAR
    others = _other_columns(item, job, used or ()) if is_partial else None
    for position, record in records:
        job.keep(f"{item.file.name}:{position}", record if others is None else next(others, {}), used or ())
        yield position, record


def _other_columns(item: Input, job: Job, used: Collection[str]) -> Iterator[dict[str, Any]]:
    """The small columns that the recipe does not use. They are read separately, so a fault in them drops no row."""
    try:
        if names := [name for name in small_columns(schema_of(item.file)) if name not in used]:
            yield from (record for _, record in columnar_records(item.file, item.part or (0, 1), names))
    except InputError:
        job.warn(f"some other columns of {item.file.name} cannot be read, so the table lacks them.")


def _records(item: Input, job: Job, encoding: str | None, columns: Collection[str] | None) -> Iterator[Record]:
    suffix, part, reject = split_suffix(item.file.name)[0], item.part or (0, 1), _within_part(item, job.drop)
    if suffix in COLUMNAR:
        return columnar_records(item.file, part, columns)
    if suffix in (".csv", ".tsv"):
        return _delimited_records(item, job, encoding, suffix, columns)
    if part[1] > 1 and (listed := items_within(item.file, *_span(item), encoding)):
        found = listed_records(listed[1], lambda _, reason: job.drop(reason), listed[0])
    elif any(is_one_document(line) for _, line in _head(item, encoding, 1)):
        if part[0]:
            return iter(())
        found = listed_records(read_document(item.file, encoding), lambda _, reason: job.drop(reason))
    else:
        found = json_lines(read_lines(item, job, encoding), item.name, reject)
    return ((position, _with_arrays(record, columns)) for position, record in found)


def _span(item: Input) -> tuple[int, int | None]:
    index, count = item.part or (0, 1)
    if count > 1 and is_compressed(item.file):  # under a name that does not say so: the first part reads it all
        return (item.file.size, 0) if index else (0, None)
    return index * item.file.size // count, (index + 1) * item.file.size // count if index + 1 < count else None


def _within_part(item: Input, count: Callable[[str], None]) -> Reject:
    """Counts only what lies in this part, since reading goes a little beyond it."""
    start, end = _span(item)

    def tell(position: int, reason: str) -> None:
        if position >= start and (end is None or position < end):
            count(reason)

    return tell


def _head(item: Input, encoding: str | None, count: int) -> list[Line]:
    found = file_lines(item.file, encoding, lambda *_: None)
    return list(islice((line for line in found if line[1].strip()), count))


def _header(item: Input, encoding: str | None, suffix: str) -> tuple[int, list[str], str] | None:
    """(position, column names, delimiter) of the header, or None.

    A row with familiar column names is the header. Failing that, so is the first full row of a CSV file.
    """
    head, choices = _head(item, encoding, delimited.HEAD_LINES), []
    for delimiter in delimited.delimiters(suffix):
        rows = delimited.head_rows(head, delimiter)
        width, votes = Counter(len(cells) for _, cells in rows).most_common(1)[0] if rows else (0, 0)
        for index, (position, cells) in enumerate(rows):
            familiar = any(_KNOWN_COLUMN.fullmatch(cell.lower()) for cell in cells)
            full = len(cells) == width and sum(map(bool, cells)) >= min(width, 2)
            if familiar and (full or index == 0) and all(map(_COLUMN.fullmatch, cells)):
                choices.append((2, len(cells), position, cells, delimiter))
            elif full and suffix == ".csv" and (width > 1 or delimiter == ","):
                choices.append((1, votes if width > 1 else 0, position, cells, delimiter))
            elif not full:
                continue
            break
    if not choices:
        return None
    _, _, position, cells, delimiter = max(choices, key=lambda choice: choice[:2])
    return position, delimited.column_names(cells), delimiter


def _delimited_records(
    item: Input, job: Job, encoding: str | None, suffix: str, columns: Collection[str] | None
) -> Iterator[Record]:
    header = _header(item, encoding, suffix)
    if header is None:
        if _head(item, encoding, 1):
            raise InputError(item.name, "has no header", "add a first line that names the columns, such as text")
        return
    header_position, header_names, delimiter = header
    known = {name.lower(): name for name in columns or ()}
    names = [
        known.get(name.lower(), name.lower() if _KNOWN_COLUMN.fullmatch(name.lower()) else name)
        for name in header_names
    ]
    names = names if len(set(names)) == len(names) else header_names
    start, end = _span(item)
    # A part may begin inside a quoted cell. Reading from a row's length before it finds where rows begin.
    back = max(header_position, start - delimited.MAX_ROW_SPAN_BYTES)
    reject = _within_part(item, job.drop)
    found = file_lines(item.file, encoding, reject, back if start else 0, _within_part(item, job.count))
    for position, cells in delimited.read_rows(found, delimited.Dialect(delimiter, len(names)), item.file.name):
        if end is not None and position >= end:
            return
        if position < start or position <= header_position or cells == header_names:
            continue
        if len(cells) == len(names):
            yield position, dict(zip(names, cells, strict=True))
        elif len(names) == 1:
            yield position, {names[0]: delimiter.join(cells)}
        else:
            reject(position, "rows with more or fewer cells than the header")


def _with_arrays(record: dict[str, Any], columns: Collection[str] | None) -> dict[str, Any]:
    for key, value in record.items():
        if type(value) is list and value and not isinstance(value[0], str | dict) and (not columns or key in columns):
            record[key] = _as_array(value)
    return record


def _as_array(value: list[Any]) -> Any:
    leaf: Any = value
    while type(leaf) is list and leaf:
        leaf = leaf[0]
    if type(leaf) in (int, float):
        try:
            array = exact_array(value)
        except ValueError:
            return value
        if array.dtype.kind in "iuf":
            return array
    return value
