"""Rows of CSV, TSV and their kin.

Python's csv module lets one stray quote swallow the rows after it, and TSV corpora are full of stray quotes. Here a
row is read with quoting only if that gives a well-formed row of the right width, and otherwise as it stands.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache

from shardkit._errors import UsageError
from shardkit._units import format_size
from shardkit.builders._sources.text_lines import Line

MAX_ROW_SPAN_BYTES = 1_000_000  # from a row's first line to its last, where quoted cells hold line ends
HEAD_LINES = 50  # how far down a header may be
TOO_MANY_CELLS = "a row has more cells than the table has columns; quote those with separators"
_DELIMITERS = {".csv": ",;\t|", ".tsv": "\t,;|"}


@dataclass(frozen=True)
class Dialect:
    """How a table's rows are written.

    width: the number of cells in a row, or None for any.
    literal: quotes are part of the text, unless they enclose doubled quotes.
    """

    delimiter: str
    width: int | None = None
    literal: bool = False


def delimiters(suffix: str) -> str:
    """The delimiters that a file with this suffix may use, the likeliest first."""
    return _DELIMITERS.get(suffix, "\t|,;")


def read_rows(lines: Iterator[Line], dialect: Dialect, corpus: str = "") -> Iterator[tuple[int, list[str]]]:
    """(position, cells) of each row that is not blank. Empty cells past the dialect's width are removed.

    corpus: the name of a file that is read in parts. A part could not tell that it begins deep inside a cell, so a
        longer cell stops the build.
    """
    delimiter, width = dialect.delimiter, dialect.width
    blank, ahead = f" \t{delimiter}\x1a", list[Line]()
    while line := (ahead.pop() if ahead else next(lines, None)):
        position, text = line
        if not text.strip(blank):
            continue
        cells = text.split(delimiter)
        if '"' in text:
            more = _rest_of_row(line, lines, ahead, delimiter) if text.count('"') % 2 else []
            quoted = _as_quoted([text, *(rest for _, rest in more)], dialect)
            if quoted is None:
                if corpus and more and more[-1][0] - position > MAX_ROW_SPAN_BYTES and not _are_rows(more, dialect):
                    raise UsageError(
                        f"{corpus} has a quoted cell of over {format_size(MAX_ROW_SPAN_BYTES)} with line ends in it, "
                        f"in the row at byte {position:,}; save the file as JSON Lines or Parquet"
                    )
                ahead.extend(reversed(more))
            elif not any(cells := quoted):
                continue
        if width is not None and len(cells) > width and _fits(cells, width):
            del cells[width:]
        yield position, cells


def _as_quoted(texts: list[str], dialect: Dialect) -> list[str] | None:
    """The cells of a row that spans these lines, or None if its quotes are more likely to be text."""
    delimiter, width = dialect.delimiter, dialect.width
    stands = all(text.count(delimiter) + 1 == width for text in texts)
    if len(texts) == 1 and stands and dialect.literal and '""' not in texts[0]:
        return None
    joined = "\n".join(texts)
    if len(texts) > 1 and stands and delimiter in "\t|" and width != 1 and joined.count('"') == 2:
        return None  # one row has a stray opening quote, and a later one a stray closing quote
    cells = _unquote(joined, delimiter)
    return cells if cells and (_fits(cells, width) or (len(texts) == 1 and not stands)) else None


def _are_rows(lines: list[Line], dialect: Dialect) -> bool:
    """Whether nearly all the lines after an open quote are rows of the table, which shows that it is a stray."""
    rows = (_as_quoted([text], dialect) or text.split(dialect.delimiter) for _, text in lines if text.strip())
    fitting = [_fits(cells, dialect.width) for cells in rows]
    return sum(fitting) >= 0.9 * len(fitting)


def _fits(cells: list[str], width: int | None) -> bool:
    return width is None or (len(cells) >= width and not "".join(cells[width:]).strip())


def _rest_of_row(first: Line, lines: Iterator[Line], ahead: list[Line], delimiter: str) -> list[Line]:
    """The lines up to the one that closes the quote which `first` opens, if it opens one."""
    more: list[Line] = []
    if _unquote(first[1] + '"', delimiter) is not None:
        while line := (ahead.pop() if ahead else next(lines, None)):
            more.append(line)
            if line[1].count('"') % 2 or line[0] - first[0] > MAX_ROW_SPAN_BYTES:
                break
    return more


def _unquote(text: str, delimiter: str) -> list[str] | None:
    row, cell = _patterns(delimiter)
    if not row.fullmatch(text):
        return None
    return [plain or quoted.replace('""', '"') for quoted, plain in cell.findall(text + delimiter)]


@cache
def _patterns(delimiter: str) -> tuple[re.Pattern[str], re.Pattern[str]]:
    end = re.escape(delimiter)
    cell = rf'(?> *+"((?:[^"]++|"")*+)" *+|(?! *+")([^{end}\n]*+))'
    bare = cell.replace('"((', '"(?:(').replace(")([", ")(?:[")  # Python 3.11 mishandles groups in a possessive repeat
    return re.compile(rf"{bare}(?:{end}{bare})*+"), re.compile(cell + end)


def head_rows(head: list[Line], delimiter: str) -> list[tuple[int, list[str]]]:
    """The first rows of a table whose layout is not yet known, with spaces around cells removed."""
    rows = read_rows(iter(head), Dialect(delimiter))
    return [(position, [cell.strip() for cell in cells]) for position, cells in rows]


def column_names(header: list[str]) -> list[str]:
    """Distinct names for a header's cells, without the empty ones that spreadsheets add at the end."""
    names: dict[str, None] = {}
    for index, name in enumerate(header[: max((i + 1 for i, name in enumerate(header) if name), default=0)]):
        names[name if name and name not in names else f"{name or 'column'}_{index + 1}"] = None
    return list(names)
