"""Finds media that a table names without their folder, or that downloaders name in several ways."""

from shardkit.builders._sources.layouts._layout import Table

MAX_WIDE_MISSES = 10_000  # a table may list millions of files that were never downloaded


class Finder:
    """Tries each folder, from the table's own, beginning with the one in which it last found a file.

    "" stands for the places in which the search looks by itself. After many misses, only that last folder is tried.
    """

    def __init__(self, table: Table, *folders: str) -> None:
        self._has_media, self._misses = table.around.has_media, 0
        self._prefixes = [f"{folder}/" if folder else "" for folder in folders]

    def find(self, *names: str) -> str | None:
        """The path of the first of these names that is there."""
        for prefix in self._prefixes if self._misses < MAX_WIDE_MISSES else self._prefixes[:1]:
            for name in names:
                if self._has_media(prefix + name):
                    if prefix != self._prefixes[0]:
                        self._prefixes = list(dict.fromkeys([prefix, *self._prefixes]))
                    return prefix + name
        self._misses += 1
        return None

    def path(self, *names: str) -> str:
        """As `find`, but with a path for the search to report if none is there."""
        return self.find(*names) or names[0]
