"""Words and times that a model takes from the audio."""

from collections.abc import Iterator
from itertools import groupby

from shardkit._failures import InputError
from shardkit.builders._features.speech import RATE, AlignedWord, Samples, align, transcribe
from shardkit.builders._job import Job
from shardkit.builders._sources.input import Input
from shardkit.builders._sources.media import open_media
from shardkit.builders._sources.media.channels import Channel
from shardkit.builders._sources.transcripts.model import Cue, Parsed, Span, Transcript, Word
from shardkit.builders._sources.transcripts.reading import make_transcript
from shardkit.builders._sources.transcripts.timing import in_order, spread, usual_duration_s

_LEAST_CLEAR_SHARE = 0.4  # the right text scores 0.9 or more, and a wrong one at most 0.3
_MOST_LETTERS_A_SECOND = 18
_LONGEST_SQUEEZED_RUN = 3
_LONGEST_GUESSED_RUN = 12


def _audio(item: Input, channel: Channel) -> Iterator[Samples]:
    with open_media(item.file) as media:
        yield from media.audio(RATE, channel=channel)


def transcribed(item: Input, model: str, language: str | None, job: Job, channel: Channel) -> Transcript:
    cues = []
    for words in transcribe(model, _audio(item, channel), language):
        job.drop("audio windows in which the transcriber looped", words is None)
        if words:
            cues.append(Cue.of(None, None, (Span(*word) for word in words)))
    transcript = make_transcript(f"{item.name} (transcribed)", lambda: Parsed(model, cues))
    job.note(f"transcript: made by {model}")
    job.count("words transcribed by a model", len(transcript.words))
    return transcript


def aligned(
    item: Input, transcript: Transcript, model: str, job: Job, duration_s: float, channel: Channel
) -> list[Word]:
    """The words at the times where the model hears them. Others, such as numerals, are fitted in between."""
    words = transcript.words
    near_s = [(word.start_s, word.end_s) for word in words] if transcript.timed else None
    spans = align(model, _audio(item, channel), [word.text for word in words], near_s)
    share = _clear_share(words, spans, duration_s)
    if share < _LEAST_CLEAR_SHARE:
        detail = f"{model} hears {share:.0%} of it; check the pairing and the model's language"
        if not transcript.timed:
            raise InputError(transcript.name, "transcript does not match the audio", detail)
        job.note(f"the transcript's own times are kept: {detail}")
        job.count("transcripts that could not be aligned")
        return words
    job.count("words timed by alignment", sum(span is not None for span in spans))
    return _merged(words, spans, job, duration_s)


def _clear_share(words: list[Word], spans: list[AlignedWord | None], duration_s: float) -> float:
    """The share of the text that is heard clearly. It counts letters, since a short word can be found in any speech.

    Letters beyond what could be said in `duration_s` do not count against it.
    """
    letters = [sum(map(str.isalpha, word.text)) * (word.start_s < duration_s) for word in words]
    clear = sum(count for count, span in zip(letters, spans, strict=True) if span and span.clear)
    return clear / max(min(sum(letters), _MOST_LETTERS_A_SECOND * duration_s), 1)


def _merged(words: list[Word], spans: list[AlignedWord | None], job: Job, duration_s: float) -> list[Word]:
    result: list[Word] = []
    for found, group in groupby(range(len(words)), lambda index: spans[index] is not None):
        indices = list(group)
        if found:
            result += [Word(words[i].text, span.start_s, span.end_s) for i in indices if (span := spans[i])]
            continue
        following = spans[indices[-1] + 1] if indices[-1] + 1 < len(words) else None
        run = [words[index] for index in indices]
        fitted = _fit(run, result[-1].end_s if result else None, following.start_s if following else None, duration_s)
        job.drop("words that the audio does not hold", len(run) - len(fitted))
        result += fitted
    return in_order(result)


def _fit(run: list[Word], after_s: float | None, before_s: float | None, duration_s: float) -> list[Word]:
    """Place unheard words between heard ones, unless they have no time to be said in, or are too many to guess."""
    texts = [word.text for word in run]
    usual_s = usual_duration_s(texts)
    low_s, high_s = after_s or 0.0, duration_s if before_s is None else before_s
    if low_s < run[0].end_s and (before_s is None or run[-1].start_s < before_s):  # their cues' times still hold
        return [Word(word.text, max(word.start_s, low_s), word.end_s, True, word.shared_s) for word in run]
    if len(run) > (_LONGEST_SQUEEZED_RUN if high_s - low_s < usual_s / 4 else _LONGEST_GUESSED_RUN):
        return []
    if after_s is None:
        low_s = max(low_s, high_s - 2 * usual_s)
    if before_s is None:
        high_s = min(high_s, low_s + 2 * usual_s)
    return spread(texts, low_s, high_s)
