"""An input's timed words, from whatever it comes with."""

from shardkit._failures import InputError
from shardkit.builders._features.speech.listening import aligned, transcribed
from shardkit.builders._job import Job
from shardkit.builders._sources.input import Input
from shardkit.builders._sources.transcripts.choosing import OTHER_LANGUAGE, Choice, choose
from shardkit.builders._sources.transcripts.model import NO_WORDS, NOT_A_TRANSCRIPT, Transcript, Word
from shardkit.builders._sources.transcripts.settings import TranscriptSettings
from shardkit.builders._sources.transcripts.timing import within


def timed_words(item: Input, settings: TranscriptSettings, job: Job, duration_s: float) -> list[Word]:
    """The words of a media file with their times: from its transcript, or from the models that the settings name.

    There is at least one word, or an InputError says why not. They are in order, and none overlaps the next or ends
    after `duration_s`.

    Args:
        item: an input of a recipe with `Accepts(sidecars=TRANSCRIPT_SUFFIXES)`.
        settings: a TranscriptSettings, usually the recipe's own settings.
        job: notes which transcript was used, and counts what was dropped or estimated.
        duration_s: how long the media lasts.

    Example:
        >>> words = text.timed_words(item, text.TranscriptSettings(), job, duration_s=2.0)
        >>> [word.text for word in words], words[0].start_s
        (['Hello', 'there.'], 0.5)
    """
    choice = choose(item, settings, need_times=not settings.align)
    transcript = choice.transcript
    if transcript and (transcript.timed or settings.align):
        _note_choice(choice, transcript, job)
        words = transcript.words
        if settings.align and not transcript.word_timed:
            words = aligned(item, transcript, settings.align, job, duration_s, settings.channel)
    elif choice.faults:
        raise choice.faults[0]
    elif settings.transcribe:
        transcript = transcribed(item, settings.transcribe, settings.language, job, settings.channel)
        words = (
            aligned(item, transcript, settings.align, job, duration_s, settings.channel)
            if settings.align
            else transcript.words
        )
    else:
        raise _why_none(item, choice)
    kept = within(words, 0.0, duration_s)
    if not kept:
        detail = f"its first word is at {words[0].start_s:.1f} s, and the media lasts {duration_s:.1f} s"
        raise InputError(transcript.name, "transcript starts after the media ends", detail)
    job.drop("words past the end of the media", len(words) - len(kept))
    job.count("words with estimated times", sum(word.estimated for word in kept))
    return kept


def _note_choice(choice: Choice, transcript: Transcript, job: Job) -> None:
    times = "word times" if transcript.word_timed else "cue times" if transcript.timed else "no times"
    others = f", preferred to {', '.join(choice.others)}" if choice.others else ""
    job.note(f"transcript: {transcript.name} ({transcript.format}, {times}){others}")
    transcript.report(job)


def _why_none(item: Input, choice: Choice) -> InputError:
    if choice.transcript:
        advice = "time it with --align facebook/wav2vec2-base-960h"
        return InputError(choice.transcript.name, "transcript has no times", advice)
    for reason in (NO_WORDS, OTHER_LANGUAGE):
        for error in choice.passed:
            if error.reason == reason:
                return error
    looked = "".join(f"{error}; " for error in choice.passed if error.reason == NOT_A_TRANSCRIPT)
    advice = "put one of the same name beside it, or use --transcribe openai/whisper-tiny"
    return InputError(item.name, "no transcript", looked + advice)
