"""Finds the files whose content is in more than one split.

Copies normally share a split, since their content decides it. But a group, such as a speaker, comes first, and one
file can be listed under two. Where `--holdout` parted them, the rows on one side are left out.
"""

import json
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from shardkit._format.fields import Array
from shardkit.builders._engine.results import UnitResult
from shardkit.builders._sources.splits import TRAIN, VALIDATION
from shardkit.builders._store.ledger import HELD_OUT, MARKS, Ledger, merged


class Copies(NamedTuple):
    """published: how many files were published in several splits. parted: by split, the hashes to leave out."""

    published: int
    parted: dict[str, set[str]]


def find_copies(old: Ledger, new: Ledger) -> Copies:
    """Rows that are in the dataset stay. Among new ones, training keeps its own."""
    every = _by_mark(merged(dict(old), new))
    train, held = every[MARKS[TRAIN]], every[HELD_OUT]
    both = np.intersect1d(train, held, assume_unique=True)
    was_held = np.isin(both, _by_mark(old)[HELD_OUT]) if len(both) else np.zeros(0, bool)
    was_trained = np.isin(both, _by_mark(old)[MARKS[TRAIN]]) if len(both) else was_held
    sides = [np.union1d(train, held), *(every[mark] for split, mark in MARKS.items() if split != TRAIN)]
    _, counts = np.unique(np.concatenate(sides), return_counts=True)
    parted = {TRAIN: both[was_held & ~was_trained], VALIDATION: both[~was_held | was_trained]}
    return Copies(
        int((counts > 1).sum()), {split: {f"{each:016x}" for each in own.tolist()} for split, own in parted.items()}
    )


def _by_mark(ledger: Ledger) -> dict[str, Array]:
    packed = bytes.fromhex("".join(entry.members for entry in ledger.values()))
    members = np.frombuffer(packed, [("mark", "u1"), ("hash", ">u8")])
    return {mark: np.unique(members["hash"][members["mark"] == int(mark, 16)]) for mark in (*MARKS.values(), HELD_OUT)}


def inputs_with(hashes: set[str], split: str, results: Iterable[UnitResult]) -> Iterator[str]:
    """The names of the inputs in a split that have these contents."""
    entries = (json.loads(line) for result in results for line in result.report.splitlines())
    return (entry["input"] for entry in entries if entry.get("content") in hashes and entry.get("split") == split)
