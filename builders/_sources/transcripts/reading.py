"""One transcript, from bytes to words."""

import re
from bisect import bisect_left
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from pathlib import PurePosixPath

from shardkit._failures import InputError
from shardkit.builders._sources.decoding import decode_text
from shardkit.builders._sources.files import File
from shardkit.builders._sources.transcripts import formats
from shardkit.builders._sources.transcripts.model import (
    MAX_BYTES,
    MAX_CHARACTERS,
    MAX_WORDS,
    NO_WORDS,
    BadTime,
    Cue,
    Parsed,
    Span,
    Transcript,
    Unreadable,
    Word,
    limited,
    too_long,
)
from shardkit.builders._sources.transcripts.notes import blank_notes
from shardkit.builders._sources.transcripts.rolling import unroll
from shardkit.builders._sources.transcripts.splitting import is_spoken, one_line, spaced, unspoken_symbols, word_offsets
from shardkit.builders._sources.transcripts.timing import sort_cues, time_words, within

# whisper.cpp writes UTF-8, but also each token's raw bytes, which may be only part of a character.
_WHISPER_CPP = re.compile(rb'\{\s{1,9}"systeminfo"')


def read_transcript(
    file: File, encoding: str | None = None, *, language: str | None = None, recording: str | None = None
) -> Transcript:
    """Read any format, or raise an InputError; also if there are no words.

    `language` and `recording` choose within a file that holds several. The recording defaults to the file's stem.
    """
    data = file.read(MAX_BYTES)
    if _WHISPER_CPP.match(data):
        data = data.decode(errors="ignore").encode()
    text = decode_text(data, file.name, encoding)
    recording = recording or PurePosixPath(file.name).stem
    return make_transcript(file.name, lambda: formats.parse(text, file.name, language, recording))


def make_transcript(name: str, parse: Callable[[], Parsed]) -> Transcript:
    try:
        parsed = parse()
        cues, lost = _collect(parsed)
        timed = any(cue.start_s is not None or cue.marks for cue in cues)
        sort_cues(cues)
        if parsed.captions:
            cues = _distinct(cues)
            unroll(cues)
        notes = blank_notes(cues, parsed.captions, timed)
        text = one_line(cue.text for cue in cues if is_spoken(cue.text.strip()))
        words = (
            time_words(cues) if timed else [Word(text[a:b], 0.0, 0.0, True) for a, b in limited(word_offsets(text, []))]
        )
    except Unreadable as error:
        raise InputError(name, error.reason, error.detail) from None
    dropped = {"cues with a time that cannot be read": lost, "symbols that are not words": unspoken_symbols(cues)}
    transcript = Transcript(words, text, parsed.format, timed, name, parsed.language, dict(Counter(dropped) + notes))
    if parsed.clip_s:
        transcript = _with_words(transcript, within(words, *parsed.clip_s))
    if not transcript.words:
        raise InputError(name, NO_WORDS, f"read as {parsed.format}; notes such as [Music] do not count")
    return transcript


def of_cut(transcript: Transcript, start_s: float, end_s: float) -> Transcript:
    """The words whose middle lies in a cut, on its clock. What was dropped counts for the cut with the first word."""
    words = transcript.words
    first, stop = (
        bisect_left(words, 2 * at_s, key=lambda word: word.start_s + word.end_s) for at_s in (start_s, end_s)
    )
    if first == stop:
        raise InputError(transcript.name, NO_WORDS, f"none is between {start_s:g} and {end_s:g} s")
    cut = _with_words(transcript, within(words[first:stop], start_s, end_s))
    return replace(cut, dropped={}) if first else cut


def _with_words(transcript: Transcript, words: list[Word]) -> Transcript:
    return replace(transcript, words=words, text="".join(span.text for span in spaced(Span(w.text) for w in words)))


def _collect(parsed: Parsed) -> tuple[list[Cue], int]:
    """The cues, and the number of those that are lost."""
    cues, lost, marks, characters = list[Cue](), list[BadTime](), 0, 0
    for cue in limited(parsed.cues):
        if isinstance(cue, BadTime):
            lost.append(cue)
            continue
        cues.append(cue)
        marks += len(cue.marks)
        characters += len(cue.text)
        if marks > MAX_WORDS or characters > MAX_CHARACTERS:
            raise too_long()
    if len(lost) > len(cues):
        raise lost[0]
    return cues, len(lost) + parsed.lost_words


def _distinct(cues: list[Cue]) -> list[Cue]:
    """The cues without repeats. A styled subtitle is often the same text drawn in several layers."""
    return list({(cue.start_s, cue.end_s, cue.text): cue for cue in cues}.values())
