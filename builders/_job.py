"""The random generator and the counters that a recipe uses during a build."""

from collections import Counter

import numpy as np

from shardkit._format.hashing import stable_hash
from shardkit._terminal import WARNING


class Job:
    """Given to a recipe while it prepares, loads one input, or packs one split of a unit.

    rng: a NumPy generator, seeded by the build's seed and by `name`.
    holdout: the share of the inputs that go to the validation split.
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
        """Count what is left out. The reason is a fixed phrase that starts with the unit: "lines without a tab"."""
        if count:
            self.dropped[reason] += int(count)

    def count(self, what: str, count: int = 1) -> None:
        """Count something that is kept but worth knowing: "words with estimated times"."""
        if count:
            self.counts[what] += int(count)

    def note(self, message: str) -> None:
        """Tell the user something: in the input's report entry or, outside `load`, in the summary."""
        if message not in self.notes:
            self.notes.append(message)

    def warn(self, message: str) -> None:
        """Tell the user in the summary, also from `load`. Use a fixed phrase: each different one is shown."""
        if WARNING + message not in self.warnings:
            self.warnings.append(WARNING + message)
            self.note(WARNING + message)

    def split(self, group: str) -> str:
        """The split of a video, clip or document. It depends on the name alone, so it survives a new seed."""
        return "validation" if stable_hash("holdout", group) < self.holdout * 2**64 else "train"
