"""The random generator and the counters that a recipe uses during a build."""

from collections import Counter

import numpy as np

from shardkit._format.hashing import stable_hash
from shardkit._terminal import WARNING


class Job:
    """The random generator and the counters that a recipe uses during a build.

    The build passes one to each call of `prepare`, `load` and `pack`. Make one yourself only to test a recipe.

    name: what the job works on. In `load` it is the input's name.
    seed: the build's seed.
    holdout: the share of the inputs that goes to the validation split.
    rng: a NumPy generator, seeded by `seed` and `name`. Draw only from this, so that a build can be repeated.
    """

    def __init__(self, name: str, seed: int = 0, holdout: float = 0.0) -> None:
        self.name = name
        self.rng = np.random.default_rng(stable_hash("job", seed, name))
        self.dropped: Counter[str] = Counter()
        self.counts: Counter[str] = Counter()
        self.notes: list[str] = []
        self.warnings: list[str] = []
        self.holdout = holdout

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
        """The split that a group goes to: "train" or "validation". The build's seed does not change it.

        Args:
            group: the name of what is kept together: a row's `group`, or else the name of its input's file.
        """
        return "validation" if stable_hash("holdout", group) < self.holdout * 2**64 else "train"
