"""Which split a name stands for: that of a folder or a table, or the cell of a `split` column."""

import re
from collections.abc import Collection, Mapping
from functools import lru_cache
from typing import Any

from shardkit._errors import UsageError
from shardkit.builders._sources.cells import is_empty
from shardkit.builders._sources.columns import SPLIT, find_column

TRAIN, VALIDATION, TEST = SPLITS = ("train", "validation", "test")
_WORDS = {
    **dict.fromkeys(("train", "training"), TRAIN),
    **dict.fromkeys(("val", "valid", "validate", "validation", "dev"), VALIDATION),
    **dict.fromkeys(("test", "testing", "eval", "evaluation"), TEST),
}


def _words(name: str) -> list[str]:
    return [word for word in re.findall("[a-z]+", name.lower()) if word != "of"]


@lru_cache(1024)
def mentioned_split(name: str) -> str:
    """The split that is among the words of a name, if there is just one."""
    found = {_WORDS[word] for word in _words(name) if word in _WORDS}
    return found.pop() if len(found) == 1 else ""


@lru_cache(1024)
def plain_split(name: str) -> str:
    """The split that is a name's only word, apart from numbers and suffixes: val2017, test-00000-of-00002.parquet."""
    stem = name.partition(".")[0]
    return mentioned_split(stem) if len(_words(stem)) == 1 else ""


def named_splits(names: Collection[str]) -> dict[str, str]:
    """The splits of those of some neighbouring files or folders that are named after one.

    A name with other words, which may be the class test_tube, counts only if its neighbours bear it out: one has
    another split in its place (seg_train, seg_test), or all of them mention a split (train-clean-100, dev-other).
    """
    mentioned = {name: split for name in names if (split := mentioned_split(name))}
    shapes = {name: tuple("" if word in _WORDS else word for word in _words(name)) for name in mentioned}
    alike: dict[tuple[str, ...], set[str]] = {}
    for name, split in mentioned.items():
        alike.setdefault(shapes[name], set()).add(split)
    are_all = len(mentioned) == len(names) and len(set(mentioned.values())) > 1
    return {
        name: split
        for name, split in mentioned.items()
        if are_all or plain_split(name) or alike[shapes[name]] - {split}
    }


def stated_split(cells: Mapping[str, Any], where: str) -> str:
    """What a row's `split` column says, or "". Under its other names, such as `subset`, it may mean something else."""
    column = find_column(tuple(cells), SPLIT)
    if column is None or is_empty(cell := cells[column]):
        return ""
    split = mentioned_split(str(cell))
    if not split and column.strip().lower() == "split":
        raise UsageError(
            f"{where} has the split {cell!r:.40}, which is not train, validation or test. Change such cells, or pass "
            "--column split= to ignore the column"
        )
    return split
