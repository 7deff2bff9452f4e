"""Cues, which every format is parsed into, and the words that come of them."""

import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple, TypeVar

from shardkit.builders._job import Job

T = TypeVar("T")

MAX_BYTES = 32_000_000
MAX_WORDS = 300_000  # about 30 hours of speech
MAX_CHARACTERS = 10 * MAX_WORDS
MAX_TIME_S = 1e7

NOT_A_TRANSCRIPT = "not a transcript"
NO_WORDS = "transcript has no words"
_DAMAGED = "damaged transcript"

# Controls, soft hyphens, zero-width spaces and marks of direction. Joiners stay: Persian and Hindi spell with them.
_INVISIBLE = re.compile(
    r"\x1b\[[\d;]{0,20}m|"  # a terminal's colours
    "[\0-\x08\x0e-\x1f\x7f-\x9f\xad\u200b\u200e\u200f\u202a-\u202e\u2060\u2066-\u2069\ufeff]"
)
CLOCK = r"(?:\d{1,4}:)?\d{1,4}:\d{1,3}(?:[.,]\d{1,9}|:\d{3})?"


@dataclass(frozen=True, slots=True)
class Word:
    """A word of a transcript, and when it is said.

    text: the word, with any punctuation that is attached to it.
    start_s, end_s: in seconds.
    estimated: True if no file or model gave its times, so that they were estimated from the times around it.
    shared_s: for an estimated word, the (start, end) of the time that it shares with others, such as their cue.

    Example:
        >>> text.find_transcript(item).words[0].text
        'Hello'
    """

    text: str
    start_s: float
    end_s: float
    estimated: bool = False
    shared_s: tuple[float, float] | None = field(default=None, compare=False, repr=False)


@dataclass(frozen=True, slots=True)
class Transcript:
    """What is said in a media file, as `find_transcript` returns it.

    words: its Words, in order and never overlapping.
    text: what is said, on one line, with its punctuation.
    format: the format that it was read as, such as "SRT".
    timed: whether it has times. If not, the times of all its words are 0.
    name: where it came from, such as the name of a sidecar.
    language: the language that the file itself states, or None.
    dropped: counts of what was left out, by reason.
    passed_over: the name and fault of each damaged transcript beside it.

    Example:
        >>> transcript = text.find_transcript(item)
        >>> transcript.name, transcript.timed, transcript.word_timed
        ('talk.srt', True, False)
    """

    words: list[Word]
    text: str
    format: str
    timed: bool
    name: str
    language: str | None = None
    dropped: Mapping[str, int] = field(default_factory=dict)
    passed_over: tuple[str, ...] = ()

    def report(self, job: Job) -> None:
        """Count what was dropped, and note what was passed over. `timed_words` does that for you."""
        for reason, count in self.dropped.items():
            job.drop(reason, count)
        for fault in self.passed_over:
            job.note(f"passed over {fault}")
        job.drop("unreadable transcripts beside a readable one", len(self.passed_over))

    @property
    def word_timed(self) -> bool:
        """Whether most words have times of their own, and not only those of the subtitle that they are in."""
        return self.timed and 2 * sum(word.estimated for word in self.words) < len(self.words)


class Span(NamedTuple):
    """A piece of a cue's text, with whatever times the file gives it."""

    text: str
    start_s: float | None = None
    end_s: float | None = None


class Mark(NamedTuple):
    """The times of `cue.text[first:stop]`. Without an end, it lasts until the next mark at most."""

    first: int
    stop: int
    start_s: float
    end_s: float | None


@dataclass(slots=True)
class Cue:
    """Text that is shown or said together. What is not speech gets overwritten with spaces, so that marks stay true."""

    start_s: float | None
    end_s: float | None
    text: str
    marks: list[Mark] = field(default_factory=list)

    @classmethod
    def of(cls, start_s: float | None, end_s: float | None, spans: Iterable[Span]) -> "Cue":
        texts, marks, at = [], [], 0
        for span in limited(spans):
            texts.append(_composed(_INVISIBLE.sub("", bounded(span.text))))
            if span.start_s is not None:
                marks.append(Mark(at, at + len(texts[-1]), span.start_s, span.end_s))
            at += len(texts[-1])
        return cls(start_s, end_s, "".join(texts), marks)


@dataclass(slots=True)
class Parsed:
    """What the parser of a format returns.

    cues: a BadTime stands for a cue that is lost.
    captions: made to be read on screen, so they may roll, name speakers and describe sounds in round brackets.
    clip_s: the stretch of the cues' clock that the media file holds, if not all of it.
    lost_words: the number of words that are lost, in a format that lists words and no cues.
    """

    format: str
    cues: Iterable["Cue | BadTime"]
    captions: bool = False
    language: str | None = None
    clip_s: tuple[float, float] | None = None
    lost_words: int = 0


class Unreadable(Exception):
    """An InputError that lacks only the file's name."""

    def __init__(self, reason: str, detail: str) -> None:
        self.reason, self.detail = reason, detail


def damaged(detail: str) -> Unreadable:
    return Unreadable(_DAMAGED, detail)


class BadTime(Unreadable):
    """A time that cannot be read. Its cue is dropped; the transcript fails only if most cues are."""

    def __init__(self, detail: str) -> None:
        super().__init__(_DAMAGED, detail)


def cues_of(make: Callable[[T], Cue], entries: Iterable[T]) -> Iterator[Cue | BadTime]:
    for entry in entries:
        try:
            yield make(entry)
        except BadTime as fault:
            yield fault.with_traceback(None)


def too_long() -> Unreadable:
    limits = f"{MAX_WORDS:,} words or cues and {MAX_CHARACTERS:,} characters"
    return Unreadable("transcript too long", f"the limits are {limits}; cut the recording into parts")


def limited(items: Iterable[T], limit: int = MAX_WORDS) -> Iterator[T]:
    for count, item in enumerate(items):
        if count == limit:
            raise too_long()
        yield item


def bounded(text: str) -> str:
    if len(text) > MAX_CHARACTERS:
        raise too_long()
    return text


def line_number(text: str, offset: int) -> int:
    return text.count("\n", 0, offset) + 1


def seconds(value: object, per_second: int = 1) -> float | None:
    """A number, a numeral or a clock reading such as 1:02:03,450 in seconds. None for null and NaN."""
    if value is None:
        return None
    if isinstance(value, str) and ":" in value and re.fullmatch(CLOCK, value):
        whole, _, fraction = re.sub(r",|:(?=\d{3}$)(?<=:\d\d:\d\d:)", ".", value).partition(".")
        total = 0
        for part in whole.split(":"):
            total = total * 60 + int(part)
        value, per_second = f"{total}.{fraction}", 1
    try:
        if isinstance(value, int | float | str) and not isinstance(value, bool):
            time_s = float(value.replace(",", ".") if isinstance(value, str) else value) / per_second
            if time_s != time_s:
                return None
            if abs(time_s) <= MAX_TIME_S:
                return max(time_s, 0.0)
    except (ValueError, OverflowError):
        pass
    raise BadTime(f"{value!r:.40} is not a time")


def _composed(text: str) -> str:
    """NFC, in pieces, because it takes quadratic time on a long run of accents."""
    if text.isascii():
        return text
    return "".join(unicodedata.normalize("NFC", piece) for piece in re.findall(r"\S{1,200}\s*|\s+", text))
