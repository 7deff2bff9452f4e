"""The lines, paragraphs or records of one part of a corpus.

A part is a range of bytes, and owns what begins in it. A position is a byte offset in the file or, in Parquet, Arrow
and a JSON list, a row number. So it is the same however the file is cut.
"""

import re
from collections import Counter
from collections.abc import Collection, Iterator
from itertools import islice, takewhile
from typing import Any, Literal

from shardkit._errors import InputError
from shardkit.builders._job import Job
from shardkit.builders._sources import delimited
from shardkit.builders._sources.columnar import ARROW, COLUMNAR, Record, arrow_records, parquet_records
from shardkit.builders._sources.compression import is_compressed, split_suffix
from shardkit.builders._sources.input import Input
from shardkit.builders._sources.json_records import JSON, is_one_document, json_lines, listed_records, read_document
from shardkit.builders._sources.numbers import exact_array
from shardkit.builders._sources.text_lines import Line, Reject, read_lines

MAX_PARAGRAPH_BYTES = 1_000_000
_KNOWN_COLUMN = re.compile(
    r"(text|sentence|label|source|target|src|tgt|content|caption|document|prefix|prompt|path|id)s?(_?[ab12])?"
)
_COLUMN = re.compile(r"[\w .#/()-]{0,40}")


def kind(item: Input, encoding: str | None = None) -> Literal["text", "records"]:
    """A .tsv file holds records if it has a header, and else lines of text with tabs in them."""
    suffix = split_suffix(item.file.name)[0]
    if suffix == ".tsv":
        return "records" if _header(item, encoding, suffix) else "text"
    return "records" if suffix in COLUMNAR or suffix in JSON or suffix == ".csv" else "text"


def lines(item: Input, encoding: str | None = None, job: Job | None = None) -> Iterator[Line]:
    """(position, line without its end), blank lines too. An unreadable line is counted, or with no job raises."""
    start, end = _span(item)
    found = read_lines(item.file, encoding, _rejecter(item, job), start)
    return found if end is None else takewhile(lambda line: line[0] < end, found)


def paragraphs(item: Input, encoding: str | None = None, job: Job | None = None) -> Iterator[tuple[int, list[str]]]:
    """(position, lines) of each run of lines between blank lines. A part's edge cuts none. To bound memory, a run that
    has outgrown MAX_PARAGRAPH_BYTES is cut where the file's next multiple of that size falls."""
    start, end = _span(item)
    back = max(0, start - 2 * MAX_PARAGRAPH_BYTES)  # nothing earlier bears on a cut, so all parts see the same cuts
    last_blank, previous, inside = 0, 0, False
    first, paragraph = 0, list[str]()
    for position, line in read_lines(item.file, encoding, _rejecter(item, job), back):
        blank = not line or line.isspace()
        mark = position - position % MAX_PARAGRAPH_BYTES
        cut = previous < mark and last_blank < mark - MAX_PARAGRAPH_BYTES
        if paragraph and (blank or cut):
            if job and not blank:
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


def records(
    item: Input, job: Job, encoding: str | None = None, columns: Collection[str] | None = None
) -> Iterator[Record]:
    """(position, record). Lists of numbers are NumPy arrays, and the cells of CSV and TSV are text.

    columns: those that are needed, which spares reading the rest. Others may be given too.
    """
    suffix, part, reject = split_suffix(item.file.name)[0], item.part or (0, 1), _rejecter(item, job)
    if suffix in COLUMNAR:
        return (arrow_records if suffix in ARROW else parquet_records)(item.file, part, columns)
    if suffix in (".csv", ".tsv"):
        return _delimited_records(item, encoding, suffix, reject, columns)
    if any(is_one_document(line) for _, line in _head(item, encoding, 1)):
        if part[0]:
            return iter(())
        found = listed_records(read_document(item.file, encoding), lambda _, reason: job.drop(reason))
    else:
        found = json_lines(lines(item, encoding, job), item.name, reject)
    return ((position, _with_arrays(record, columns)) for position, record in found)


def _span(item: Input) -> tuple[int, int | None]:
    index, count = item.part or (0, 1)
    if count > 1 and is_compressed(item.file):  # under a name that does not say so: the first part reads it all
        return (item.file.size, 0) if index else (0, None)
    return index * item.file.size // count, (index + 1) * item.file.size // count if index + 1 < count else None


def _rejecter(item: Input, job: Job | None) -> Reject:
    start, end = _span(item)

    def reject(position: int, reason: str) -> None:
        if position >= start and (end is None or position < end):
            if job is None:
                raise InputError(item.name, f"has {reason}", f"the first is at byte {position}")
            job.drop(reason)

    return reject


def _head(item: Input, encoding: str | None, count: int) -> list[Line]:
    found = read_lines(item.file, encoding, lambda *_: None)
    return list(islice((line for line in found if line[1].strip()), count))


def _header(item: Input, encoding: str | None, suffix: str) -> tuple[int, list[str], str] | None:
    """(position, column names, delimiter). A row of familiar names is a header. So is a CSV's first full row."""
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
    item: Input, encoding: str | None, suffix: str, reject: Reject, columns: Collection[str] | None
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
    found = read_lines(item.file, encoding, reject, back if start else 0)
    for position, cells in delimited.read_rows(found, delimited.Dialect(delimiter, len(names))):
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
