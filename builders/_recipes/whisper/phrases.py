"""The phrases between a row's time stamps: how its origin keeps them, and where a corrected text is cut into them."""

import re
from collections.abc import Iterator, Mapping, Sequence
from difflib import SequenceMatcher
from typing import Any, NamedTuple

from shardkit.builders import Job
from shardkit.builders._recipes.whisper.mel import RATE


class Phrase(NamedTuple):
    """Text between two time stamps. `start` and `end` are samples from the window's start."""

    text: str
    start: int = 0
    end: int = 0

    def to_json(self) -> dict[str, Any]:
        return {"text": self.text, "start_s": round(self.start / RATE, 6), "end_s": round(self.end / RATE, 6)}

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> "Phrase":
        return cls(data["text"], round(data["start_s"] * RATE), round(data["end_s"] * RATE))


def with_text(phrases: Sequence[Phrase], text: str, is_spaced: bool, job: Job) -> list[Phrase]:
    """Another text in the times of these phrases. Two are joined if some new words could belong to either."""
    word = re.compile(r"\S+" if is_spaced else r"\S")
    old, new = [word.findall(phrase.text) for phrase in phrases], list(word.finditer(text))
    keys = [_letters(each) for own in old for each in own], [_letters(each[0]) for each in new]
    edits, offsets = SequenceMatcher(None, *keys, autojunk=False).get_opcodes(), [each.start() for each in new]
    found, start, words, begin = [], None, 0, 0
    for place, (phrase, own) in enumerate(zip(phrases, old, strict=True), 1):
        start, words = phrase.start if start is None else start, words + len(own)
        cut, *others = set(_new_places(words, edits)) if place < len(phrases) else [len(new)]
        if others:
            job.count("phrases joined to the next, since a correction lies between them")
            continue
        end = [*offsets, len(text)][cut]
        found += [Phrase(said, start, phrase.end)] if (said := text[begin:end].strip()) else []
        start, begin = None, end
    return found


def _letters(word: str) -> str:
    return "".join(filter(str.isalnum, word.casefold()))


def _new_places(place: int, edits: Sequence[tuple[str, int, int, int, int]]) -> Iterator[int]:
    """Where a place between two old words may lie among the new ones."""
    for kind, old_start, old_end, new_start, new_end in (edit for edit in edits if edit[1] <= place <= edit[2]):
        if kind == "equal":
            yield new_start + place - old_start
        elif old_start < place < old_end or new_end - new_start > old_end - old_start:
            yield from (new_start, new_end)
        else:
            yield new_start if place == old_start else new_end
