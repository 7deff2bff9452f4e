"""`audio`: each waveform is stored once, and `finish` augments it and makes a model's features of it."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from shardkit.builders import Accepts, Field, Input, InputError, Job, Recipe, Row, Seed, Window, narrowest
from shardkit.builders._recipes._clips import cut_origin
from shardkit.builders._recipes._labels import Labels, extended_classes
from shardkit.builders._recipes._texts import one_text
from shardkit.builders._recipes._types import Array, Faults
from shardkit.builders._recipes.audio.choosing import with_target, with_window
from shardkit.builders._recipes.audio.settings import AudioSettings, with_extractor
from shardkit.builders._recipes.audio.texts import Speller, letter_tokenizer, outputs_needed, said
from shardkit.builders._recipes.audio.waveform import Waveform
from shardkit.builders.media import AUDIO_SUFFIXES, VIDEO_SUFFIXES, TooLongError, open_media, read_audio
from shardkit.builders.text import TRANSCRIPT_SUFFIXES, Tokenizer, make_tokenizer

_TOKENIZER = "tokenizer.json"
_TOO_LONG, _TOO_SHORT = "utterances over max_seconds", "utterances too short for their CTC labels"
_NO_LABELS, _NO_FRAME = "utterances whose text has no letters", "sounds under 25 ms"


class Audio(Recipe[AudioSettings]):
    """Speech or sound with text, labels or nothing: for wav2vec 2.0, HuBERT, Conformers and AST."""

    name, settings_type = "audio", AudioSettings
    accepts = Accepts(
        media=AUDIO_SUFFIXES | VIDEO_SUFFIXES, sidecars=TRANSCRIPT_SUFFIXES | {".cls"}, join_rows=True, by_speaker=True
    )
    compact_settings: ClassVar[Mapping[str, Any]] = {"audio_encoding": "wave8"}

    @classmethod
    def class_folders(cls, settings: AudioSettings) -> bool | None:
        return None if settings.target == "auto" else settings.target == "label"

    @classmethod
    def prepare(
        cls, settings: AudioSettings, inputs: Iterable[Input], job: Job
    ) -> tuple[AudioSettings, dict[str, bytes]]:
        settings, characters = with_target(settings, inputs, job)
        settings = with_window(with_extractor(settings, job), inputs, job)
        if settings.target != "text":
            return settings, {}
        tokenizer = make_tokenizer(settings.tokenizer) if settings.tokenizer else letter_tokenizer(characters, job)
        return settings, {_TOKENIZER: tokenizer.data}

    def extend(self, inputs: Iterable[Input], job: Job) -> AudioSettings:
        if self.settings.target != "label":
            return self.settings
        return replace(self.settings, classes=extended_classes(self.settings.classes, inputs, job))

    @cached_property
    def _waveform(self) -> Waveform:
        return Waveform(self.settings)

    @cached_property
    def _speller(self) -> Speller:
        return Speller(Tokenizer(self.assets[_TOKENIZER]))

    @cached_property
    def _labels(self) -> Labels:
        return Labels(self.settings.classes, bool(self.settings.multi_label))

    def fields(self) -> list[Field | Window | Seed]:
        return [*self._waveform.fields(Seed()), *self._target_fields(), Seed()]

    def _target_fields(self) -> list[Field]:
        if self.settings.target == "text":
            return [Field("tokens", narrowest(0, self._speller.tokenizer.vocab_size - 1), (None,))]
        return self._labels.fields() if self.settings.target == "label" else []

    def load(self, item: Input, job: Job) -> Iterator[Row]:
        if self.settings.target == "text":
            return self._utterance(item, job)
        return self._labelled(item, job) if self.settings.target == "label" else self._stretches(item, job)

    def _text(self, item: Input, job: Job) -> str:
        if not (texts := said(item, self.settings, job)):
            raise InputError(item.name, "no text", "give a table with a text column, or a transcript of the same name")
        if len(texts) > 1:
            job.drop("texts after a sound's first", len(texts) - 1)
            job.warn("some sounds have several texts, and keep the first. If they are captions, use --recipe clap.")
        return texts[0]

    def _utterance(self, item: Input, job: Job) -> Iterator[Row]:
        settings, text = self.settings, self._text(item, job)
        try:
            audio = read_audio(
                item.file, settings.rate, channel=settings.channel, max_duration_s=settings.max_seconds, job=job
            )
        except TooLongError:
            job.drop(_TOO_LONG)
            return
        ids = self._speller.labels(text, job)
        if not len(ids) or len(audio.samples) < self._samples_needed(ids, len(ids)):
            job.drop(_TOO_SHORT if len(ids) else _NO_LABELS)
            return
        yield from self._row(
            item, audio.samples, 0, Row({"tokens": ids}, {"text": text, **cut_origin(audio.cut_s)}), job
        )

    def _samples_needed(self, ids: Array, counts: Array | int) -> Array:
        stride, margin = self.settings.ctc_samples
        return np.asarray(outputs_needed(ids, counts) * stride + margin)

    def _labelled(self, item: Input, job: Job) -> Iterator[Row]:
        """One row however long, so that a sound counts once in an epoch, and in a score."""
        value, label = self._labels.of(item, job)
        audio = read_audio(item.file, self.settings.rate, channel=self.settings.channel, job=job)
        return self._row(
            item, audio.samples, 0, Row({"label": value}, {"label": label, **cut_origin(audio.cut_s)}), job
        )

    def _stretches(self, item: Input, job: Job) -> Iterator[Row]:
        """A long recording is cut into rows, so that each second is as likely in an epoch, and memory does not grow."""
        settings, held, start = self.settings, np.zeros(0, np.float32), 0
        size = self._row_samples
        with open_media(item.file, job) as media:
            target = Row({}, cut_origin(media.cut_s))
            for block in media.audio(settings.rate, channel=settings.channel):
                held = np.concatenate([held, block])
                while len(held) >= 2 * size:
                    yield from self._row(item, held[:size], start, target, job)
                    held, start = held[size:], start + size
            yield from self._row(item, held, start, target, job)

    @property
    def _row_samples(self) -> int:
        """At least two windows, which can then start in many places."""
        return max(round(self.settings.row_seconds * self.settings.rate), 2 * (self.settings.window_samples or 0))

    def _row(self, item: Input, samples: Array, start: int, target: Row, job: Job) -> Iterator[Row]:
        settings = self.settings
        if len(samples) < settings.frame_samples:
            job.drop(_NO_FRAME)
            return
        job.count("rows shorter than the window, which are padded", len(samples) < (settings.window_samples or 0))
        start_s, end_s = (round(at / settings.rate, 6) for at in (start, start + len(samples)))
        origin = {"source": item.file.name, "start_s": start_s, "end_s": end_s, **target.origin}
        yield Row({**self._waveform.values(item.name, samples), **target.values}, origin)

    def updatable(self) -> dict[str, list[str]]:
        names = [field.name for field in self._target_fields()]
        return {self.settings.target: names} if names else {}

    def update(self, row: Row, cells: Mapping[str, Any], job: Job) -> Row:
        if self.settings.target == "label":
            return self._labels.updated(cells["label"], job)
        text = one_text(row, cells, job)
        ids, seconds = self._speller.labels(text, job), row.origin["end_s"]
        if not len(ids):
            raise InputError(job.name, "a text without letters", "to take the row out, use `shardkit remove`")
        if (needed := self._samples_needed(ids, len(ids))) > round(seconds * self.settings.rate):
            detail = f"its CTC labels need {needed / self.settings.rate:.2f} s, and the sound has {seconds:.2f} s"
            raise InputError(job.name, "too long a text", detail)
        return Row({"tokens": ids}, {"text": text})

    def with_tokenizer(self, name: str, job: Job) -> tuple[AudioSettings, dict[str, bytes]]:
        return self.prepare(replace(self.settings, tokenizer=name), (), job)

    def finish_settings(self) -> dict[str, Any]:
        settings, values = self.settings, self.settings.to_values()
        keys = ("features", "normalize", "attention_mask", "bands", "frames", "mean_std")
        extractor = {key: values[key] for key in keys if values[key] is not None}
        own = {"sample_rate": settings.rate, "window_samples": settings.window_samples, "extractor": extractor}
        if settings.target == "text":
            return own | {"ctc_samples": list(settings.ctc_samples)}
        return own | (self._labels.finish_settings() if settings.target == "label" else {})

    def finish_kinds(self) -> dict[str, Any]:
        settings = self.settings
        banks = {"name": "spectrogram", "time_axis": -2, "rate_hz": 100, "mask": "attention_mask"}
        waveform = {"name": "waveform", "rate_hz": settings.rate, "mask": "attention_mask"}
        labels = "tokens" if settings.target == "text" else {"name": "class", "classes": settings.classes}
        return {
            "input_values": banks if settings.features == "ast" else waveform,
            "input_features": banks,
            "labels": labels,
        }

    def check(self, stored: Mapping[str, Array]) -> Faults:
        settings, lengths = self.settings, self._waveform.lengths(stored)
        yield from self._waveform.check(stored)
        yield "audio", "under 25 ms", lengths < settings.frame_samples
        if settings.target == "label":
            yield from self._labels.check(stored)
        if settings.target == "text":
            ids, counts, tokenizer = stored["tokens"], stored["tokens/length"], self._speller.tokenizer
            is_blank = (ids == tokenizer.pad_id) & (np.arange(ids.shape[1]) < counts[:, None])
            yield "audio", "over max_seconds", lengths > round(settings.max_seconds * settings.rate)
            yield "audio", "too short for its CTC labels", lengths < self._samples_needed(ids, counts)
            yield "tokens", "none", counts < 1
            yield "tokens", "an id outside the vocabulary", ids.max(1) >= tokenizer.vocab_size
            yield "tokens", "the padding token, which is CTC's blank", is_blank.any(1)

    def survey(self, item: Input) -> tuple[float, str]:
        settings, job = self.settings, Job(item.name)
        with open_media(item.file) as media:
            if not media.has_audio:
                raise InputError(item.name, "no audio", "it has no audio stream")
            seconds = media.duration_s
        if settings.target == "text":
            text = self._text(item, job)
            return (1, repr(text[:60])) if seconds <= settings.max_seconds else (0, "over max_seconds")
        if settings.target == "label":
            return 1, f"label {self._labels.of(item, job)[1]}"
        return max(seconds * settings.rate // self._row_samples, 1), ""

    def advise(self, dropped: Mapping[str, int]) -> str:
        if _TOO_LONG in dropped:
            return "Give a table with the start and end of each utterance, raise max_seconds, or --set target=nothing."
        if _TOO_SHORT in dropped:
            return "Check that the texts belong to the sounds, and that ctc_stride is the model's."
        return "For sounds without texts or labels, --set target=nothing."


RECIPES = (Audio,)
