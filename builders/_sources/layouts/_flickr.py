"""What Flickr8k and Flickr30k share: several numbered captions for each picture, one a line."""

import re
from collections.abc import Iterable, Iterator

from shardkit.builders._sources.layouts._layout import Table

TOKEN = re.compile(r"(\S+\.\w+)#\d+\s+([^\t]*)")  # 1001.jpg#0, a tab, and the caption

Captions = dict[str, tuple[int, list[str]]]  # by picture: its first line's number, and its captions


def matching(table: Table, lines: Iterable[tuple[int, str]], form: re.Pattern[str]) -> Iterator[tuple[int, str, str]]:
    """(line number, picture, caption) of each line. Quotes are part of a caption."""
    for number, line in lines:
        if match := form.fullmatch(line.strip()):
            yield number, match[1], match[2]
        else:
            table.reject(number, "it must be: a picture, the number of its caption, the caption")


def by_picture(rows: Iterable[tuple[int, str, str]]) -> Captions:
    captions: Captions = {}
    for number, picture, caption in rows:
        captions.setdefault(picture, (number, []))[1].append(caption)
    return captions


def is_token_file(table: Table) -> bool:
    return table.is_text and any(TOKEN.match(line.strip()) for _, line in table.head[:2])
