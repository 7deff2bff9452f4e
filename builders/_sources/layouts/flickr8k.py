"""Flickr8k: all the captions are in Flickr8k.token.txt, and three lists of pictures give the splits."""

from collections.abc import Iterator

from shardkit.builders._sources.layouts._finder import Finder
from shardkit.builders._sources.layouts._flickr import TOKEN, Captions, by_picture, is_token_file, matching
from shardkit.builders._sources.layouts._layout import Entry, Layout, Table
from shardkit.builders._sources.layouts._lists import keyed_lines

_TOKENS = "Flickr8k.token.txt"
_LISTS = {
    "Flickr_8k.trainImages.txt": "train",
    "Flickr_8k.devImages.txt": "validation",
    "Flickr_8k.testImages.txt": "test",
}
_NOTES = r"(ExpertAnnotations|CrowdFlowerAnnotations|readme)\.txt"
_FOLDERS = (
    "Flicker8k_Dataset",
    "Flickr8k_Dataset",
    "Flickr8k_Dataset/Flicker8k_Dataset",
    "Images",
)  # the first is real


def _claims(table: Table) -> bool:
    if not table.reads(".jpg"):
        return False
    if table.is_named(_NOTES):
        return table.around.open(_TOKENS) is not None
    if table.filename == "captions.txt":  # Kaggle's
        return table.is_text and table.head[0][1].strip() == "image,caption"
    return table.filename in _LISTS or (table.is_named("flickr_?8k.*") and is_token_file(table))


def _captions(table: Table | None) -> Captions:
    return by_picture(matching(table, table.lines(), TOKEN)) if table else {}


def _entries(table: Table) -> Iterator[Entry]:
    if table.is_named(_NOTES) or (table.filename != _TOKENS and table.around.takes(_TOKENS)):
        return  # its lemmas, its lists and Kaggle's copy of it add nothing to that file
    finder = Finder(table, "", *_FOLDERS, *(f"../{folder}" for folder in _FOLDERS))
    splits = {name: split for each, split in _LISTS.items() for _, name, _ in keyed_lines(table.around.open(each))}
    rows: list[tuple[int, str, dict[str, object]]]
    if table.has_columns("image", "caption"):
        rows = [(number, name.strip(), {**cells}) for number, name, cells in table.rows("image", "caption")]
    elif table.filename in _LISTS:
        captions = _captions(table.around.open(_TOKENS))
        rows = [(number, name, {"text": captions.get(name, (0, []))[1]}) for number, name, _ in keyed_lines(table)]
    else:
        rows = [(number, name, {"text": texts}) for name, (number, texts) in _captions(table).items()]
    yield from (Entry(number, finder.path(name), cells, splits.get(name, "")) for number, name, cells in rows)


LAYOUT = Layout(files=rf"flickr_?8k.*\.txt|captions\.txt|{_NOTES}", claims=_claims, entries=_entries)
