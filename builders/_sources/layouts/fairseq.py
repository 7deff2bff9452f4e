"""The manifests of wav2vec 2.0 and HuBERT: a folder, then a line for each file with its count of samples.

The text of each file is on the same line, less one, of the .wrd or .ltr file with the manifest's name.
"""

import re
from collections.abc import Iterator

from shardkit._errors import UsageError
from shardkit.builders._sources.layouts._finder import Finder
from shardkit.builders._sources.layouts._layout import Entry, Layout, Table
from shardkit.builders._sources.text_lines import numbered_lines

_ROW = re.compile(r"([^\t]+)\t\d+\s*")
_DICTIONARY = r"dict\.(ltr|wrd|phn|km)\.txt"


def _root(table: Table) -> str:
    """Its first line, which may be blank."""
    return "".join(line.strip() for number, line in table.head[:1] if number == 1)


def _claims(table: Table) -> bool:
    if not table.reads(".wav") or not table.is_text:
        return False
    root, rows = _root(table), [_ROW.fullmatch(line) for number, line in table.head if number > 1]
    names = [row[1] for row in rows if row and table.is_media(row[1])]
    if "\t" in root or table.is_media(root) or 2 * len(names) <= len(rows):
        return table.is_named(_DICTIONARY)
    return "/" in root or "\\" in root or _transcripts(table) is not None or _is_under(table, root, names[0])


def _is_under(table: Table, root: str, name: str) -> bool:
    return table.around.has_media(f"{root}/{name}" if root else name if name.startswith("/") else "")


def _transcripts(table: Table) -> Table | None:
    stem = table.filename.rpartition(".")[0]
    return table.around.open(f"{stem}.wrd") or table.around.open(f"{stem}.ltr")


def _texts(table: Table, transcripts: Table) -> dict[int, str]:
    """By the number of their line in the manifest."""
    texts = {n + 1: line.strip() for n, line in numbered_lines(transcripts.file, table.encoding, transcripts.reject)}
    last = max((number for number, _ in table.lines()), default=1)
    if max(texts, default=1) < last or any(text for number, text in texts.items() if number > last):
        raise UsageError(
            f"{table.file.name} lists {last - 1:,} files, but {transcripts.file.name} has {len(texts):,} lines, so "
            "they cannot be matched. Write both again with fairseq's scripts"
        )
    if transcripts.is_named(r".*\.ltr"):  # T H E | E N D |
        return {number: text.replace(" ", "").replace("|", " ").strip() for number, text in texts.items()}
    return texts


def _entries(table: Table) -> Iterator[Entry]:
    if table.is_named(_DICTIONARY):
        return
    root = _root(table).replace("\\", "/").rstrip("/")
    texts = _texts(table, transcripts) if (transcripts := _transcripts(table)) else {}
    moved = root.rpartition("/")[2]  # the root is absolute, so it is wrong once the corpus is moved
    finder = Finder(table, root, moved, f"../{moved}", "")
    for number, line in table.lines():
        if row := _ROW.fullmatch(line):
            path = row[1] if row[1].startswith("/") else finder.path(row[1])
            yield Entry(number, path, {"text": texts[number]} if number in texts else {})
        elif number > 1:
            table.reject(number, "it must be: a path, a tab, the count of samples")


LAYOUT = Layout(files=rf".*\.tsv|{_DICTIONARY}", claims=_claims, entries=_entries, reaches_out=True)
