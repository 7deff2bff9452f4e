"""Flickr30k's results_20130124.token, and Kaggle's results.csv with the same captions.

Its splits are published apart, with Flickr30k Entities, as three lists of the pictures' numbers.
"""

import re
from collections.abc import Iterator
from itertools import islice

from shardkit.builders._sources.layouts._finder import Finder
from shardkit.builders._sources.layouts._flickr import TOKEN, by_picture, is_token_file, matching
from shardkit.builders._sources.layouts._layout import Entry, Layout, Table
from shardkit.builders._sources.layouts._lists import keyed_lines

_COLUMNS = ("image_name", "comment_number", "comment")
_ROW = re.compile(r"([^|\s]+)\s*\|\s*\d+[|\s]\s*(.*)")  # one line of results.csv lacks its second bar
_CAPTIONS = ("results_20130124.token", "results.csv")
_LISTS = {"train.txt": "train", "val.txt": "validation", "test.txt": "test"}
_FOLDERS = ("flickr30k-images", "flickr30k_images", "flickr30k_images/flickr30k_images")


def _claims(table: Table) -> bool:
    if not table.reads(".jpg") or table.is_named("flickr_?8k.*"):
        return False
    if _is_list(table):
        return any(map(_claims, _beside(table)))
    return table.is_named(r".*\.token") or is_token_file(table) or table.has_columns(*_COLUMNS)


def _is_list(table: Table) -> bool:
    return table.filename in _LISTS and table.is_text and any(line.strip().isdecimal() for _, line in table.head)


def _beside(table: Table) -> Iterator[Table]:
    return filter(None, map(table.around.open, _CAPTIONS))


def _rows(table: Table) -> Iterator[tuple[int, str, str]]:
    if not table.has_columns(*_COLUMNS):
        return matching(table, table.lines(), TOKEN)
    if table.head[0][1].replace(" ", "") == "|".join(_COLUMNS):  # as on Kaggle, where a caption may hold a bar
        return matching(table, (line for line in table.lines() if line[1] != table.head[0][1]), _ROW)
    return (
        (number, row["image_name"], row["comment"] or row["comment_number"].lstrip("0123456789").strip())
        for number, row in table.records(*_COLUMNS)
    )


def _entries(table: Table) -> Iterator[Entry]:
    finder = Finder(table, "", *_FOLDERS, *(f"../{folder}" for folder in _FOLDERS))
    if not _is_list(table):
        lists = filter(_is_list, filter(None, map(table.around.open, _LISTS)))
        splits = {stem: _LISTS[each.filename] for each in lists for _, stem, _ in keyed_lines(each)}
        for name, (number, texts) in by_picture(_rows(table)).items():
            yield Entry(number, finder.path(name), {"text": texts}, splits.get(name.partition(".")[0], ""))
    elif not any(map(table.around.takes, _CAPTIONS)):
        captions = by_picture(row for each in islice(_beside(table), 1) for row in _rows(each))
        for number, stem, _ in keyed_lines(table):
            name = f"{stem}.jpg"
            yield Entry(number, finder.path(name), {"text": captions.get(name, (0, []))[1]}, _LISTS[table.filename])


LAYOUT = Layout(
    files=r".*\.token(\.txt)?|results\.csv|captions\.(txt|csv)|(train|val|test)\.txt", claims=_claims, entries=_entries
)
