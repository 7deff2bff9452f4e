"""What an input says, and in which language."""

from collections.abc import Collection, Iterable
from dataclasses import replace
from functools import cached_property

from shardkit.builders import Input, InputError, Job
from shardkit.builders._recipes._sync import in_step
from shardkit.builders._recipes._types import Array
from shardkit.builders._recipes.whisper.languages import code_of, is_stated, language_in_name
from shardkit.builders._recipes.whisper.mel import RATE
from shardkit.builders._recipes.whisper.passages import Passage, passages_of
from shardkit.builders._recipes.whisper.settings import WhisperSettings
from shardkit.builders.text import Transcript, find_transcript, texts_in, timed_words

_LANGUAGE_COLUMNS = ("language", "locale", "lang")


class Said:
    """known: the codes of the model's languages.

    language: the code of the spoken one. It chooses among transcripts too, unless they are translations.
    moved: for the rows' origins, the offset by which `passages` moved the words, if it did.
    """

    def __init__(self, item: Input, settings: WhisperSettings, known: Collection[str], job: Job) -> None:
        self._known, self._job, self.moved = known, job, dict[str, float]()
        is_translated = settings.task == "translate"
        has_translation = is_translated and "translation" in item.columns
        self._column = settings.text_column or ("translation" if has_translation else "text")
        self._texts = _texts_in(item, self._column)
        self._item = replace(item, columns={"text": self._texts[0]} if len(self._texts) == 1 else {})
        stated = self._stated_language(item, settings)
        self._settings = replace(settings, language="en" if is_translated else stated)
        self.language = code_of(stated) if stated else self._transcript_language()

    @cached_property
    def transcript(self) -> Transcript | None:
        return find_transcript(self._item, self._settings)

    def _stated_language(self, item: Input, settings: WhisperSettings) -> str | None:
        names = [settings.language_column] if settings.language_column else _LANGUAGE_COLUMNS
        column = next((name for name in names if is_stated(item.columns.get(name))), None)
        if column is None:
            return settings.language
        tag = str(item.columns[column])
        if settings.language is None:
            return self._known_code(tag, f"the column {column}")
        if code_of(tag).isalpha() and code_of(tag) != code_of(settings.language):
            self._job.count(f"inputs with another language in the column {column}")
            self._job.warn(f"the column {column} names other languages than --language, which was used for all rows.")
        return settings.language

    def _transcript_language(self) -> str:
        item, transcript = self._item, self.transcript if self._settings.task == "transcribe" else None
        tag = (language_in_name(item, transcript.name) or transcript.language) if transcript else None
        if not is_stated(tag):
            if list(self._known) == ["en"]:
                return "en"
            advice = "give --language, or a table with a language column; set language_column if it has another name"
            raise InputError(item.name, "no language", advice)
        return self._known_code(str(tag), "transcripts")

    def _known_code(self, tag: str, source: str) -> str:
        if (code := code_of(tag)) not in self._known:
            advice = "use a code such as en, or give a related language in --language"
            raise InputError(self._item.name, "a language that the model lacks", f"{tag!r:.40}; {advice}")
        self._job.count(f"inputs in {code}, according to {source}")
        return code

    def untimed_texts(self) -> list[str]:
        """For a clip that needs no times. Where there are none, `passages` has the text, or says why not."""
        if self._texts:
            self._job.count(f"texts from the column {self._column}", len(self._texts))
            return self._texts
        if self.transcript is None or self.transcript.timed:
            return []
        self.transcript.report(self._job)
        self._job.count("texts from transcripts")
        return [self.transcript.text]

    @property
    def is_transcribed(self) -> bool:
        """Whether a model would write the text of `passages`."""
        settings, transcript = self._settings, self.transcript
        return bool(settings.transcribe) and not (transcript and (transcript.timed or settings.align))

    def passages(self, duration_s: float, may_align: bool, sound: Iterable[Array] | None = None) -> list[Passage]:
        """With the blocks of the `sound`, words that are out of step are moved to it."""
        settings = self._settings if may_align else replace(self._settings, align=None)
        if self.is_transcribed:
            settings = replace(settings, language=settings.language or self.language)
        try:
            words = timed_words(self._item, settings, self._job, duration_s)
        except InputError as error:
            raise InputError(error.name, error.reason, self._advice(error, duration_s)) from None
        if sound is not None:
            words, sync = in_step(self._item, settings, self._job, duration_s, words, sound, RATE)
            self.moved = sync.origin() if sync.is_applied(settings.fix_sync) else {}
        transcript = self.transcript
        return passages_of(words, transcript.text if transcript and (transcript.timed or settings.align) else "")

    def _advice(self, error: InputError, duration_s: float) -> str:
        if error.reason == "no transcript":
            return f"{error.detail}, or give a table with a text column"
        if error.reason == "transcript has no times":
            why = "time stamps need them" if self._settings.timestamps else f"{duration_s:.1f} s need several windows"
            return f"{why}; {'give subtitles or cuts' if self._settings.task == 'translate' else error.detail}"
        return error.detail


def _texts_in(item: Input, column: str) -> list[str]:
    texts = list(item.listed_texts if column == "text" else texts_in(item.columns.get(column), item.name))
    if not texts and column != "text":
        raise InputError(item.name, "no text", f"its column {column} is empty or missing")
    return texts
