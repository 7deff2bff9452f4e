"""What a clip says and when: from its columns, or else from its transcript."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import PurePosixPath
from typing import Any, ClassVar, NamedTuple

import numpy as np

from shardkit.builders import Input, InputError, Job, setting
from shardkit.builders._recipes._clips import Clip
from shardkit.builders._recipes._types import Array
from shardkit.builders.text import Transcript, TranscriptSettings, find_transcript, timed_words

MAX_CHARACTERS = 20_000
_OTHER_TEXT_COLUMNS = ("sentence", "transcription", "transcript", "caption", "txt")


@dataclass(frozen=True)
class SpokenSettings(TranscriptSettings):
    text_columns: ClassVar[tuple[str, ...]] = ("normalized_text", "text", "answer_text")  # the best first

    text_column: str | None = setting(None, "The column of the text. Unset: normalized_text, text or the like.")
    alignment_rate_hz: float | None = setting(
        None, "The frames a second of start_frame and end_frame in `word_alignments`. It is never guessed.", low=0.001
    )

    _may_differ = frozenset({"text_column", "alignment_rate_hz"})


class TimedWord(NamedTuple):
    text: str
    start_s: float
    end_s: float
    tokens: Any = None  # ready token ids, if the data has them


class Said(NamedTuple):
    """text: as written, or "" if there is none. It comes from `column`, or else from `transcript`."""

    text: str
    column: str | None
    transcript: Transcript | None

    def tell(self, job: Job, is_timed: bool) -> None:
        """Count the text's source, and what its transcript lost. If `is_timed`, `words_of` counted the losses."""
        if self.text:
            job.count(f"texts from the column {self.column}" if self.column else "texts from transcripts")
        if self.transcript and not is_timed:
            self.transcript.report(job)


def said_in(clip: Clip, settings: SpokenSettings) -> Said:
    others = [name for name in _OTHER_TEXT_COLUMNS if isinstance(clip.columns.get(name), str)]
    names = [settings.text_column] if settings.text_column else [*settings.text_columns, *others]
    if clip.item and clip.item.file.cut and not (clip.is_record or settings.text_column):
        names = [name for name in names if name in clip.item.columns]  # a JSON sidecar's is the whole recording's
    transcript = None
    if column := clip.first(*names):
        text = clip.columns[column]
        if column == "text" and clip.item and not clip.is_record and len(clip.item.texts) == 1:
            text = clip.item.texts[0]
        if not isinstance(text, str):
            clip.fail(f"{column} other than text", f"{text!r:.60}")
    else:
        transcript = None if settings.text_column else _transcript(clip, settings)
        text = _text_of_cut(clip, transcript) if transcript else ""
    if len(text) > MAX_CHARACTERS:
        clip.fail("too long a text", f"{len(text):,} characters; the limit is {MAX_CHARACTERS:,}")
    return Said(text, column, transcript)


def text_of(clip: Clip, settings: SpokenSettings) -> str:
    return said_in(clip, settings).text


def has_times(clip: Clip, settings: SpokenSettings) -> bool:
    if clip.has("word_alignments"):
        return True
    if clip.sound and (settings.align or settings.transcribe):
        return True
    try:
        transcript = _transcript(clip, settings)
    except InputError as error:
        if error.reason != "transcript in another language":  # which `said_in` raises, if no column has the text
            raise
        return False
    return bool(transcript and transcript.timed)


def words_of(clip: Clip, settings: SpokenSettings, job: Job, duration_s: float) -> list[TimedWord]:
    """The words in the order given, or none if nothing times them."""
    if clip.has("word_alignments"):
        listed = clip.cell("word_alignments")
        if not isinstance(listed, list | np.ndarray) or not all(isinstance(word, Mapping) for word in listed):
            clip.fail("word_alignments other than a list of objects")
        words = [_listed_word(clip, word, settings.alignment_rate_hz, job) for word in listed]
        is_of_cut = clip.is_own("word_alignments") and _fit(words, clip.cut_s)
        return words if is_of_cut else _within(words, clip.cut_s)
    if clip.item is None or not has_times(clip, settings):
        return []
    if not clip.sound:
        settings = replace(settings, align=None, transcribe=None)
    # A model must align the text that is tokenized, which in LJSpeech is the normalized one.
    item = replace(_heard(clip, clip.item), columns={"text": text} if (text := text_of(clip, settings)) else {})
    cut_s = None if clip.sound else clip.cut_s
    timed = timed_words(item, settings, job, math.inf if cut_s else duration_s)
    return _within([TimedWord(word.text, word.start_s, word.end_s) for word in timed], cut_s)


def _heard(clip: Clip, item: Input) -> Input:
    """The toolkit cuts the transcript of a sound. That of an .npy file is read whole, and cut here."""
    return item if clip.sound else replace(item, file=replace(item.file, cut=None))


def _within(words: list[TimedWord], cut_s: tuple[float, float] | None) -> list[TimedWord]:
    """The words whose middle lies in a cut, on a clock that starts with it."""
    if cut_s is None:
        return words
    start_s, end_s = cut_s
    return [
        word._replace(start_s=max(word.start_s - start_s, 0.0), end_s=min(word.end_s, end_s) - start_s)
        for word in words
        if start_s <= (word.start_s + word.end_s) / 2 < end_s
    ]


def _fit(words: Sequence[TimedWord], cut_s: tuple[float, float] | None) -> bool:
    """Whether the times can count from the cut's start. If not, they count from the recording's."""
    return cut_s is None or all((word.start_s + word.end_s) / 2 <= cut_s[1] - cut_s[0] for word in words)


def _text_of_cut(clip: Clip, transcript: Transcript) -> str:
    if clip.sound or clip.item is None or clip.cut_s is None:
        return transcript.text
    if transcript.timed:
        words = _within([TimedWord(word.text, word.start_s, word.end_s) for word in transcript.words], clip.cut_s)
        is_spaced = 2 * transcript.text.count(" ") >= len(transcript.words) - 1
        return (" " if is_spaced else "").join(word.text for word in words)
    if PurePosixPath(transcript.name).name.lower().startswith(f"{PurePosixPath(clip.item.file.name).stem.lower()}."):
        advice = f"{transcript.name} has no times; give each cut's words in a text column"
        clip.fail("a cut, and only the whole recording's text", advice)
    return transcript.text


def _transcript(clip: Clip, settings: SpokenSettings) -> Transcript | None:
    if not (clip.item and clip.item.sidecars):
        return None
    try:
        return find_transcript(_heard(clip, clip.item), settings)
    except InputError as error:
        if error.name == clip.item.file.name and not clip.sound:
            return None  # an .npy file has no subtitle track to fall back on
        raise


def _listed_word(clip: Clip, word: Mapping[str, Any], rate_hz: float | None, job: Job) -> TimedWord:
    times, per_second = (word.get("start"), word.get("end")), 1.0
    has_frames = word.get("start_frame") is not None
    if has_frames and rate_hz is not None:
        times, per_second = (word["start_frame"], word.get("end_frame")), rate_hz
    elif has_frames and times == (None, None):
        clip.fail("word_alignments in frames of no stated rate", "set alignment_rate_hz")
    elif has_frames:
        job.warn(
            "word_alignments have both seconds and frames. The seconds were used; set alignment_rate_hz for the frames."
        )
    seconds: Array = clip.as_numbers(times, "word times") / per_second
    if seconds.shape != (2,) or not 0 <= seconds[0] <= seconds[1] < math.inf:
        clip.fail("a word whose times are out of order", f"{word!r:.80}")
    text = word.get("word") or word.get("text") or ""
    return TimedWord(str(text), float(seconds[0]), float(seconds[1]), word.get("tokens"))
