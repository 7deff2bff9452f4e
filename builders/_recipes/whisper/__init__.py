"""Whisper: its log-mel is stored at true length beside the labels, and `finish` pads and masks it."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, ClassVar

from shardkit import UsageError
from shardkit.builders import Accepts, Field, Input, InputError, Job, Recipe, Row, Seed
from shardkit.builders._recipes._clips import cut_origin
from shardkit.builders._recipes._spool import Spool
from shardkit.builders._recipes._texts import one_text
from shardkit.builders._recipes._types import Array, Faults
from shardkit.builders._recipes.whisper.labels import MAX_TOKENS, Labels
from shardkit.builders._recipes.whisper.languages import code_of
from shardkit.builders._recipes.whisper.mel import HOP, RATE, WINDOW_S, WINDOW_SAMPLES, Mel
from shardkit.builders._recipes.whisper.model import bands_of, tokenizer_of
from shardkit.builders._recipes.whisper.passages import Passage
from shardkit.builders._recipes.whisper.phrases import Phrase, with_text
from shardkit.builders._recipes.whisper.said import Said
from shardkit.builders._recipes.whisper.settings import WhisperSettings
from shardkit.builders._recipes.whisper.windows import LONG_CUE, Cutter, Window, with_sound
from shardkit.builders.media import AUDIO_SUFFIXES, VIDEO_SUFFIXES, Audio, TooLongError, open_media, read_audio
from shardkit.builders.text import TRANSCRIPT_SUFFIXES, Tokenizer

_LONG_TEXT = f"texts of over {MAX_TOKENS} tokens"
_LONGEST_CLIP_S = WINDOW_S + 0.1  # MP3 and AAC pad a clip of 30 s a little
_USUAL_WINDOW_S = 26


class Whisper(Recipe[WhisperSettings]):
    """Speech with its text, in windows of up to 30 s, as Whisper trains on them."""

    name = "whisper"
    settings_type = WhisperSettings
    accepts = Accepts(
        media=AUDIO_SUFFIXES | VIDEO_SUFFIXES, sidecars=TRANSCRIPT_SUFFIXES, columns=("text", "path"), by_speaker=True
    )
    compact_settings: ClassVar[Mapping[str, Any]] = {"mel_encoding": "mel4"}

    @classmethod
    def prepare(
        cls, settings: WhisperSettings, inputs: Iterable[Input], job: Job
    ) -> tuple[WhisperSettings, dict[str, bytes]]:
        tokenizer = tokenizer_of(settings)
        known = Labels(tokenizer, settings).languages
        if settings.language and code_of(settings.language) not in known:
            raise UsageError(
                f"{settings.tokenizer} has no token for --language {settings.language}; "
                f"it knows {' '.join(sorted(known))}"
            )
        settings = replace(settings, n_mels=bands_of(settings, tokenizer, job))
        return settings, {"tokenizer.json": tokenizer.data}

    @cached_property
    def _mel(self) -> Mel:
        return Mel(self.settings.n_mels or 80, self.settings.mel_encoding)

    @cached_property
    def _labels(self) -> Labels:
        return Labels(Tokenizer(self.assets["tokenizer.json"]), self.settings)

    @property
    def inputs_at_once(self) -> int:
        return 16 if self.settings.align or self.settings.transcribe else 1

    def fields(self) -> Sequence[Field | Seed]:
        return [*self._mel.fields(), self._labels.field(), Seed()]

    def finish_settings(self) -> Mapping[str, Any]:
        return self._mel.finish_settings()

    def finish_kinds(self) -> Mapping[str, Any]:
        mel = {"name": "spectrogram", "time_axis": -1, "rate_hz": RATE / HOP, "mask": "attention_mask"}
        return {"input_features": mel, "labels": "tokens"}

    def check(self, stored: Mapping[str, Array]) -> Faults:
        yield from self._mel.check(stored)
        yield from self._labels.check(stored)

    def load(self, item: Input, job: Job) -> Iterator[Row]:
        said = Said(item, self.settings, self._labels.languages, job)
        try:
            clip = read_audio(item.file, RATE, channel=self.settings.channel, max_duration_s=_LONGEST_CLIP_S, job=job)
        except TooLongError:
            return self._recording_rows(item, said, job)
        return self._clip_rows(item, clip, said, job)

    def _clip_rows(self, item: Input, clip: Audio, said: Said, job: Job) -> Iterator[Row]:
        """A clip is one row, with all its sound, unless its labels are too many."""
        timestamps, language, length = self.settings.timestamps, said.language, min(len(clip.samples), WINDOW_SAMPLES)
        job.count(f"clips just over {WINDOW_S} s, trimmed to it", length < len(clip.samples))
        texts = [] if timestamps else said.untimed_texts()
        windows = [Window(0, length, [Passage(text, 0, length, 1)]) for text in texts]
        if not texts:
            windows = [Window(0, length, said.passages(length / RATE, may_align=timestamps, sound=[clip.samples]))]
            if not self._has_room(language, windows[0]):
                windows = list(self._windows(windows[0].passages, length, language, job))
        for window in windows:
            if self._has_room(language, window):
                yield self._row(item, window, clip.samples[window.start : window.end], clip.cut_s, said, job)
            else:
                job.drop(_LONG_TEXT)

    def _recording_rows(self, item: Input, said: Said, job: Job) -> Iterator[Row]:
        with open_media(item.file, job) as media, Spool() as spool:
            length = unused = round(media.duration_s * RATE)
            heard, sound = spool.tee(media.audio(RATE, channel=self.settings.channel))
            passages = said.passages(media.duration_s, may_align=True, sound=heard)
            windows = self._windows(passages, length, said.language, job)
            job.count(f"recordings of over {WINDOW_S} s, cut into windows")
            for planned, samples in with_sound(windows, sound):
                end = planned.start + len(samples)  # a video's sound may end before its picture
                window = Window(planned.start, end, [passage for passage in planned.passages if passage.start <= end])
                job.drop("words past the end of the sound", planned.words - window.words * bool(len(samples)))
                if len(samples) and window.passages:
                    unused -= len(samples)
                    yield self._row(item, window, samples, media.cut_s, said, job)
            job.drop("seconds of sound outside every window", round(unused / RATE))

    def _windows(self, passages: Sequence[Passage], length: int, language: str, job: Job) -> Iterator[Window]:
        return Cutter(passages, length, partial(self._has_room, language)).windows(job)

    def _phrases_of(self, window: Window) -> list[Phrase]:
        return window.phrases() if self.settings.timestamps else [Phrase(window.text)]

    def _phrases_origin(self, phrases: Sequence[Phrase]) -> dict[str, Any]:
        return {"phrases": [phrase.to_json() for phrase in phrases]} if self.settings.timestamps else {}

    def _has_room(self, language: str, window: Window) -> bool:
        return len(self._labels.encode(self._phrases_of(window), language)) <= MAX_TOKENS

    def _row(
        self, item: Input, window: Window, samples: Array, cut_s: tuple[float, float] | None, said: Said, job: Job
    ) -> Row:
        phrases = self._phrases_of(window)
        values = self._mel.values(item.name, samples) | {"tokens": self._labels.encode(phrases, said.language, job)}
        start_s, end_s = (round(at / RATE, 6) for at in (window.start, window.end))
        origin = {"source": item.file.name, "start_s": start_s, "end_s": end_s, "text": window.text}
        origin |= {"language": said.language, **cut_origin(cut_s), **said.moved, **self._phrases_origin(phrases)}
        return Row(values, origin)

    def updatable(self) -> dict[str, list[str]]:
        return {"text": ["tokens"], "language": ["tokens"]}

    def update(self, row: Row, cells: Mapping[str, Any], job: Job) -> Row:
        text, language = one_text(row, cells, job), code_of(str(cells.get("language", row.origin["language"])))
        if language not in self._labels.languages:
            raise InputError(job.name, "a language that the model lacks", f"{language!r:.40}")
        phrases = self._corrected(row, text, language, job) if self.settings.timestamps else [Phrase(text)]
        tokens = self._labels.encode(phrases, language, job)
        if len(tokens) > MAX_TOKENS:
            raise InputError(job.name, "too long a text", f"{len(tokens):,} tokens; the limit is {MAX_TOKENS}")
        return Row({"tokens": tokens}, {"text": text, "language": language, **self._phrases_origin(phrases)})

    def _corrected(self, row: Row, text: str, language: str, job: Job) -> list[Phrase]:
        if "phrases" not in row.origin:
            advice = "for its text, use --append --replace; for a tokenizer, build the dataset again"
            raise InputError(job.name, "is from a release that did not keep the phrases between time stamps", advice)
        phrases, is_spaced = list(map(Phrase.from_json, row.origin["phrases"])), self._labels.is_spaced(language)
        return phrases if text == row.origin["text"] else with_text(phrases, text, is_spaced, job)

    def with_tokenizer(self, name: str, job: Job) -> tuple[WhisperSettings, dict[str, bytes]]:
        settings, assets = self.prepare(replace(self.settings, tokenizer=name, n_mels=None), (), Job(job.name))
        if settings.n_mels == self.settings.n_mels:
            return settings, assets
        try:  # only a config that states other bands is refused, and not a guess
            return self.prepare(replace(self.settings, tokenizer=name), (), job)
        except UsageError:
            raise UsageError(f"{name} takes {settings.n_mels} mel bands, unlike the dataset; build it again") from None

    def survey(self, item: Input) -> tuple[float, str]:
        settings, job = self.settings, Job(item.name)
        said = Said(item, settings, self._labels.languages, job)
        language = said.language
        with open_media(item.file) as media:
            if not media.has_audio:
                raise InputError(item.name, "no audio", "it has no audio stream")
            duration_s = media.duration_s
        is_long = duration_s > _LONGEST_CLIP_S
        if not (is_long or settings.timestamps) and (texts := said.untimed_texts()):
            return len(texts), f"{language}, {texts[0][:60]!r}"
        source = said.transcript.name if said.transcript and not said.is_transcribed else "to be transcribed"
        if said.is_transcribed or (said.transcript and settings.align):  # no model is run here
            return duration_s / _USUAL_WINDOW_S if is_long else 1, f"{language}, {source}"
        windows = self._windows(said.passages(duration_s, may_align=False), round(duration_s * RATE), language, job)
        return sum(1 for _ in windows), f"{language}, {source}"

    def advise(self, dropped: Mapping[str, int]) -> str:
        if LONG_CUE in dropped:
            return "Time the words of long cues with --align facebook/wav2vec2-base-960h."
        if _LONG_TEXT in dropped:
            return "Cut the clips into shorter ones, or give transcripts with times in place of the texts."
        return "whisper reads sound or video with a text column or a transcript of the same name, and --language."


RECIPES = (Whisper,)
