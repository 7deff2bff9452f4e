"""What a search tells the user, apart from the files that it skips."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator

from shardkit._terminal import WARNING, counted, first_few
from shardkit.builders._sources.compression import split_suffix

_HELD_OUT = frozenset({"test", "testing", "val", "valid", "validation", "dev", "eval", "evaluation", "invalidated"})
_TRAIN = frozenset({"train", "training"})
_SHOWN_SUFFIXES = 10


def _words(name: str) -> list[str]:
    """The words in a file's or folder's name, without suffixes and shard numbers."""
    return [word for word in re.findall("[a-z]+", name.lower().partition(".")[0]) if word != "of"]


def is_split(name: str) -> bool:
    return not (_HELD_OUT | _TRAIN).isdisjoint(_words(name))


def kind_of(filename: str) -> str:
    """A suffix to count files by."""
    suffix = split_suffix(filename)[0]
    return suffix if re.fullmatch(r"\.\w{1,10}", suffix) else "no suffix"


class Remarks:
    """Counts what a search met, for the notes in the build's summary.

    given, outranked: for "text", "label" or "cuts", how many rows of each table were used, or were overridden.
    absent: for each table that was found, how many of its rows name files that are not in the folder.
    passed_over: how many files have each suffix that the recipe does not read.
    """

    def __init__(self) -> None:
        self.given: defaultdict[str, Counter[str]] = defaultdict(Counter)
        self.outranked: defaultdict[str, Counter[str]] = defaultdict(Counter)
        self.absent: Counter[str] = Counter()
        self.passed_over: Counter[str] = Counter()
        self._held_out: set[str] = set()

    def look_for_splits(self, paths: Iterable[str]) -> None:
        """Remember the paths of one argument that look like a test or validation split, if others do not."""
        steps = [[(part, _words(part)) for part in path.split("/")] for path in set(paths)]
        has_train = any(_TRAIN.intersection(words) for path in steps for _, words in path)
        found = []
        for path in steps:
            # Without a `train` beside it, test_tube is more likely a class.
            held = [
                i
                for i, (_, words) in enumerate(path)
                if _HELD_OUT.intersection(words) and (has_train or len(words) == 1)
            ]
            found.append("/".join(part for part, _ in path[: held[0] + 1]) if held else None)
        if None in found:
            self._held_out.update(filter(None, found))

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
        for role, tables in sorted(self.outranked.items()):
            why = "they come with no text" if role == "cuts" else "these files have sidecars or class folders"
            unused = first_few(sorted(tables), f"not using the {role} of {counted(tables.total(), 'file')} from")[0]
            yield f"{WARNING}{unused}, because {why}. To use a table, name it in place of its folder."
        if self._held_out:
            held_out = first_few(sorted(self._held_out), "these look held out, but were built together with the rest")
            yield f"{WARNING}{held_out[0]}. To keep them out, name only the folder, files or table to train on."
