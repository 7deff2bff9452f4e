"""What a search tells the user, apart from the files that it skips."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator

from shardkit._terminal import counted, first_few
from shardkit.builders._sources.compression import split_suffix
from shardkit.builders._sources.files import TRANSCRIPT_SUFFIXES, Accepts

_SHOWN_SUFFIXES = 10


def roles_of(accepts: Accepts) -> set[str]:
    """Which of "text" and "label" a recipe takes from a table."""
    reads_text = "text" in accepts.columns or accepts.sidecars & TRANSCRIPT_SUFFIXES
    return {"label"}.intersection(accepts.columns) | ({"text"} if reads_text else set())


def kind_of(filename: str) -> str:
    """A suffix to count files by."""
    suffix = split_suffix(filename)[0]
    return suffix if re.fullmatch(r"\.\w{1,10}", suffix) else "no suffix"


class Remarks:
    """Counts what a search met, for the notes in the build's summary.

    given: for "text" and "label", how many rows of each table gave one.
    unlisted: by the first table of a layout, how many media files its tables leave out.
    absent: for each table that was found, how many of its rows name files that are not in the folder.
    passed_over: how many files have each suffix that the recipe does not read.
    """

    def __init__(self) -> None:
        self.given: defaultdict[str, Counter[str]] = defaultdict(Counter)
        self.unlisted: Counter[str] = Counter()
        self.absent: Counter[str] = Counter()
        self.passed_over: Counter[str] = Counter()

    def notes(self) -> Iterator[str]:
        for role, tables in sorted(self.given.items()):
            yield first_few(sorted(tables), f"The {role} of {counted(tables.total(), 'input')} is listed in")[0]
        if self.absent:
            what = f"Passed over {counted(self.absent.total(), 'row')} about files that are not in the folder, in"
            yield first_few(sorted(self.absent), what)[0]
        if self.passed_over:
            ranked = sorted(self.passed_over.items(), key=lambda pair: (-pair[1], pair[0]))
            shown = [f"{count:,} {suffix}" for suffix, count in ranked[:_SHOWN_SUFFIXES]]
            rest = sum(count for _, count in ranked[_SHOWN_SUFFIXES:])
            more = f" and {rest:,} more" if rest else ""
            yield f"Passed over files that this recipe does not read: {', '.join(shown)}{more}"
        for table, count in sorted(self.unlisted.items()):
            yield f"Passed over {counted(count, 'file')} that no published split lists, beside {table}"
