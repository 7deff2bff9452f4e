"""s2t: speech to text."""

from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any

from shardkit.builders import Accepts, Input, Job, Row
from shardkit.builders._recipes._clips import cut_origin
from shardkit.builders._recipes.objectives.captions import Captioned
from shardkit.builders._recipes.objectives.components import Component
from shardkit.builders._recipes.objectives.components.fbank import RATE_HZ, Fbank, SpecAugment
from shardkit.builders._recipes.objectives.settings import S2tSettings
from shardkit.builders.media import AUDIO_SUFFIXES, TooLongError, open_media, read_audio
from shardkit.builders.text import TRANSCRIPT_SUFFIXES, TranscriptSettings, find_transcript

_TOO_LONG = "clips longer than max_audio_frames"


class S2t(Captioned[S2tSettings]):
    """Speech recognition or translation from Kaldi filter banks."""

    name, settings_type = "s2t", S2tSettings
    order = ("src_audio", "tgt_out", "seg_audio", "tgt_in", "tgt_seg")
    accepts = Accepts(media=AUDIO_SUFFIXES, sidecars=TRANSCRIPT_SUFFIXES, columns=("text", "path"), by_speaker=True)

    @classmethod
    def said(cls, settings: S2tSettings, item: Input, job: Job) -> Sequence[str]:
        if item.listed_texts:
            return item.listed_texts
        transcript = find_transcript(item, TranscriptSettings(language=settings.language, encoding=settings.encoding))
        if transcript is None:
            return ()
        transcript.report(job)
        return [transcript.text] if transcript.text.strip() else []

    @classmethod
    def prepare(cls, settings: S2tSettings, inputs: Iterable[Input], job: Job) -> tuple[S2tSettings, dict[str, bytes]]:
        if settings.specaugment and not settings.augments:
            job.note("SpecAugment does nothing, because freq_mask_F is more than audio_feature_size.")
        return super().prepare(settings, inputs, job)

    @cached_property
    def fbank(self) -> Fbank:
        return Fbank(self.settings)

    def make_components(self) -> list[Component]:
        return [self.fbank, self.tokens, *([SpecAugment(self.settings)] if self.settings.augments else [])]

    def finish_kinds(self) -> dict[str, Any]:
        banks = {"name": "spectrogram", "time_axis": -2, "rate_hz": RATE_HZ}
        return super().finish_kinds() | {"src_audio": banks, "input_features": banks | {"mask": "attention_mask"}}

    def media(self, item: Input, job: Job) -> Row | None:
        rate, channel = self.settings.sampling_rate, self.settings.channel
        try:
            audio = read_audio(item.file, rate, channel=channel, max_duration_s=self.fbank.max_samples / rate, job=job)
        except TooLongError:
            job.drop(_TOO_LONG)
            return None
        if self.fbank.frames(len(audio.samples)) < self.fbank.stride:
            job.drop("clips too short for one position of the model")
            return None
        values = self.fbank.values(item.name, audio.samples)
        return self.media_row(item, values, duration_s=audio.duration_s, **cut_origin(audio.cut_s))

    def survey(self, item: Input) -> tuple[float, str]:
        rows, text = super().survey(item)
        with open_media(item.file) as media:
            frames = self.fbank.frames(int(media.duration_s * self.settings.sampling_rate))
        return (rows, text) if frames <= self.settings.max_audio_frames else (0.0, "longer than max_audio_frames")

    def advise(self, dropped: Mapping[str, int]) -> str:
        if _TOO_LONG in dropped:
            return "Raise max_audio_frames (100 a second), or cut the clips into utterances."
        return super().advise(dropped)
