"""The random generator and the counters that a recipe uses during a build."""

from collections import Counter
from collections.abc import Mapping
from functools import cached_property
from typing import Self

import numpy as np

from shardkit._format.hashing import stable_hash
from shardkit._terminal import WARNING


def holdout_bits(group: str) -> int:
    return stable_hash("holdout", group)


class Job:
    """The random generator and the counters that a recipe uses during a build.

    The build passes one to each call of `prepare`, `load` and `pack`. Make one yourself only to test a recipe.

    name: what the job works on. In `load` it is the input's name.
    seed: the build's seed.
    holdout: the share of the training inputs that goes to the validation split.
    """

    def __init__(self, name: str, seed: int = 0, holdout: float = 0.0) -> None:
        self.name, self._seed = name, seed
        self.dropped: Counter[str] = Counter()
        self.counts: Counter[str] = Counter()
        self.notes: list[str] = []
        self.warnings: list[str] = []
        self.holdout = holdout
        self._moved: Mapping[str, str] = {}  # the groups that do not follow their hash, by that hash
        self._splits: dict[str, str] = {}  # of the records whose cells decide that
        self._published = "train"

    @cached_property
    def rng(self) -> np.random.Generator:
        """A NumPy generator, seeded by `seed` and `name`. Draw only from this, so that a build can be repeated."""
        return np.random.default_rng(stable_hash("job", self._seed, self.name))

    def drop(self, reason: str, count: int = 1) -> None:
        """Count something that is left out of the dataset. The build's summary shows the total for each reason.

        Args:
            reason: a fixed phrase that starts with what is counted, such as "lines without a tab".
            count: how many were left out.
        """
        if count:
            self.dropped[reason] += int(count)

    def count(self, what: str, count: int = 1) -> None:
        """Count something that is kept, but that the user should know about. The build's summary shows the totals.

        Args:
            what: a fixed phrase, such as "words with estimated times".
            count: how many there were.
        """
        if count:
            self.counts[what] += int(count)

    def note(self, message: str) -> None:
        """Tell the user something: from `load` in that input's entry in the report, and otherwise in the summary.

        Args:
            message: the text. A job keeps each different one once.
        """
        if message not in self.notes:
            self.notes.append(message)

    def warn(self, message: str) -> None:
        """Show a warning in the build's summary, also from `load`.

        Args:
            message: a fixed phrase without an input's name, because the summary shows each different one.
        """
        if WARNING + message not in self.warnings:
            self.warnings.append(WARNING + message)
            self.note(WARNING + message)

    def split(self, group: str) -> str:
        """The split that a group goes to: "train", "validation" or "test". The build's seed does not change it.

        Args:
            group: the name of what is kept together: a row's `group`, or else its input's.
        """
        if group in self._splits:
            return self._splits[group]
        if self._published != "train" or not self.holdout:
            return self._published
        bits = holdout_bits(group)
        by_hash = "validation" if bits < self.holdout * 2**64 else "train"
        return self._moved.get(f"{bits:016x}", by_hash) if self._moved else by_hash

    @property
    def divides(self) -> bool:
        """Whether the rows of this input, as far as it has been read, can go to different splits."""
        return bool(self._splits or (self.holdout and self._published == "train"))

    def is_placed(self, record: str) -> bool:
        """Whether a record's own cells decide its split: a `split` column, or that of `--holdout-by`.

        Its name is then its group, whatever else it has in common with other records.

        Args:
            record: "FILE:POSITION", of a record that `text.read_records` has given with this job.
        """
        return record in self._splits

    def for_input(self, name: str, split: str) -> Self:
        """A new job that divides one input as `load` will. Use it in `prepare`, to learn from training data alone.

        Args:
            name, split: the input's.
        """
        job = type(self)(name, self._seed, self.holdout)
        job._moved, job._published = self._moved, split
        return job
