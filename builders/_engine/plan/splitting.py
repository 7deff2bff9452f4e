"""Which groups `--holdout` keeps apart. A hash of a group's name decides its split, with the exceptions made here."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any, Self

from shardkit._errors import UsageError
from shardkit._format.manifest import Manifest
from shardkit._terminal import WARNING, counted
from shardkit.builders._job import Job, holdout_bits
from shardkit.builders._sources.columns import GROUP, SPEAKER
from shardkit.builders._sources.finding import Source
from shardkit.builders._sources.finding.sources import CorpusSource, MediaSource
from shardkit.builders._sources.input import Input, Reading
from shardkit.builders._sources.splits import TRAIN, VALIDATION

_ENOUGH_GROUPS = 20
_WITHOUT_GROUP = 1000  # inputs after which a build that asked for no column is taken to have no groups


@dataclass(frozen=True)
class Splitting:
    """What a dataset's first build decided. Its manifest keeps that, so that an append divides in the same way.

    as_train: see `Reading`.
    by_speaker: a speaker is a group.
    moved: the split of each group that does not follow its hash, by that hash in hex.
    """

    as_train: str = ""
    by_speaker: bool = False
    moved: dict[str, str] = field(default_factory=dict)

    @classmethod
    def of(cls, manifest: Manifest) -> Self | None:
        """None for a dataset of format 1 or 2, which goes by its files' names."""
        stored = manifest.summary.get("splitting")
        return None if stored is None else cls(stored["as_train"], stored["by_speaker"], stored["moved"])

    def to_json(self) -> dict[str, Any]:
        return asdict(self)


def group_columns(holdout_by: str, by_speaker: bool) -> tuple[str, ...]:
    if holdout_by:
        return () if holdout_by == "path" else (holdout_by, GROUP)
    return (GROUP, *SPEAKER) if by_speaker else (GROUP,)


def plan_splitting(
    sources: Sequence[Source], reading: Reading, holdout: float, by_speaker: bool
) -> tuple[Splitting, list[str]]:
    """For a new dataset. It may change `reading`. Also returns notes for the summary."""
    if not (holdout and reading.group_by):
        return Splitting(reading.as_train, by_speaker), []
    is_asked = by_speaker or bool(reading.holdout_by)
    # Tars are opened only if their groups were asked for, and a corpus's records are judged as they are read.
    kinds = [s for s in sources if isinstance(s, MediaSource) or (is_asked and not isinstance(s, CorpusSource))]
    leaders, plain = _leaders(sources), Job("", holdout=holdout)
    sides: dict[str, set[str]] = {TRAIN: set(), VALIDATION: set()}
    for count, item in enumerate(_training_inputs(kinds)):
        if group := item._stated_group:
            sides[plain.split(leader := leaders.get(group, group))].add(leader)
        known = sum(map(len, sides.values()))
        if (known >= _ENOUGH_GROUPS and all(sides.values())) or not (
            known or reading.holdout_by or count < _WITHOUT_GROUP
        ):
            break
    groups = sorted(set.union(*sides.values()), key=holdout_bits)
    noun = f"{reading.holdout_by} value" if reading.holdout_by else "speaker" if by_speaker else "group"
    if reading.holdout_by and len(groups) < 2 and any(isinstance(item, Input) for item in _training_inputs(kinds)):
        raise UsageError(
            f"--holdout-by {reading.holdout_by} needs a column of that name with two values or more, and the training "
            f"inputs have {len(groups)}. `shardkit inputs` shows their columns"
        )
    if len(groups) == 1 and by_speaker and not reading.holdout_by:
        reading.group_by = group_columns("", by_speaker=False)
        note = f"{WARNING}there are too few speakers to keep apart, so validation has voices that training has too."
        return Splitting(reading.as_train), [note]
    splits = {group: plain.split(group) for group in groups}
    if len(groups) > 1:  # neither split stays empty
        splits |= {groups[0]: VALIDATION, groups[-1]: TRAIN}
    splits |= {group: splits.get(leader) or plain.split(leader) for group, leader in leaders.items()}
    moved = {f"{holdout_bits(group):016x}": split for group, split in splits.items() if split != plain.split(group)}
    return Splitting(reading.as_train, by_speaker, moved), _notes(
        groups, splits, noun, is_asked, bool(reading.holdout_by)
    )


def _notes(groups: list[str], splits: Mapping[str, str], noun: str, is_asked: bool, is_chosen: bool) -> list[str]:
    if not groups:
        return []
    notes = (
        [] if is_chosen or not is_asked else ["--holdout keeps each speaker in one split. --holdout-by path would not."]
    )
    if len(groups) < _ENOUGH_GROUPS:
        held = sum(splits[group] == VALIDATION for group in groups)
        notes.append(
            f"{WARNING}{counted(len(groups), noun)} are too few for an exact --holdout. Validation has {held} of them."
        )
    return notes


def _training_inputs(sources: Sequence[Source]) -> Iterator[Input]:
    items = (item for source in sources for item in source.inputs())
    return (item for item in items if isinstance(item, Input) and item.split == TRAIN and item.part is None)


def _leaders(sources: Sequence[Source]) -> dict[str, str]:
    """For each group that shares a recording with others, as a meeting's speakers do, the one that all follow."""
    repeated = {(s.folder, s.filename) for s in sources if isinstance(s, MediaSource) and s.repeat > 1}
    rows = [s for s in sources if (s.folder, s.filename) in repeated] if repeated else []
    firsts, parents = dict[str, str](), dict[str, str]()

    def root(group: str) -> str:
        while (parent := parents.setdefault(group, group)) != group:
            parents[group] = group = parents[parent]
        return group

    for item in _training_inputs(rows):
        if group := item._stated_group:
            low, high = sorted((root(group), root(firsts.setdefault(item.file.location, group))))
            parents[high] = low
    return {group: root(group) for group in parents}
