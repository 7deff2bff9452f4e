"""Flickr30k's results_20130124.token, and Kaggle's results.csv with the same captions."""

import re
from collections.abc import Iterator

from shardkit.builders._sources.layouts._finder import Finder
from shardkit.builders._sources.layouts._flickr import TOKEN, by_picture, is_token_file, matching
from shardkit.builders._sources.layouts._layout import Entry, Layout, Table

_COLUMNS = ("image_name", "comment_number", "comment")
_ROW = re.compile(r"([^|\s]+)\s*\|\s*\d+[|\s]\s*(.*)")  # one line of results.csv lacks its second bar
_FOLDERS = ("flickr30k-images", "flickr30k_images", "flickr30k_images/flickr30k_images")


def _claims(table: Table) -> bool:
    if not table.reads(".jpg") or table.is_named("flickr_?8k.*"):
        return False
    return table.is_named(r".*\.token") or is_token_file(table) or table.has_columns(*_COLUMNS)


def _rows(table: Table) -> Iterator[tuple[int, str, str]]:
    if not table.has_columns(*_COLUMNS):
        return matching(table, table.lines(), TOKEN)
    if "|" in table.head[0][1]:
        return matching(table, (line for line in table.lines() if line[1] != table.head[0][1]), _ROW)
    return ((number, row["image_name"], row["comment"]) for number, row in table.records(*_COLUMNS))


def _entries(table: Table) -> Iterator[Entry]:
    finder = Finder(table, "", *_FOLDERS, *(f"../{folder}" for folder in _FOLDERS))
    for name, (number, texts) in by_picture(_rows(table)).items():
        yield Entry(number, finder.path(name), {"text": texts})


LAYOUT = Layout(files=r".*\.token(\.txt)?|results\.csv|captions\.(txt|csv)", claims=_claims, entries=_entries)
