"""The settings of `audio`, and what a model's feature extractor decides of them."""

from dataclasses import dataclass, replace
from typing import Any, Literal

from shardkit import UsageError
from shardkit.builders import Job, setting
from shardkit.builders._recipes._extractors import CONFIGS, extractor_config
from shardkit.builders.text import TokenizerSettings, TranscriptSettings

RATE, AST_FRAMES = 16000, 1024
_MAX_SAMPLES = 2**24  # of an example, so that a hundred times as many fit in int32
_FEATURES = {
    "Wav2Vec2FeatureExtractor": "waveform",
    "ASTFeatureExtractor": "ast",
    "Speech2TextFeatureExtractor": "fbank",
}


@dataclass(frozen=True)
class AudioSettings(TokenizerSettings):
    default_tokenizer = "the letters of wav2vec 2.0, and those that the texts add"

    target: Literal["auto", "text", "label", "nothing"] = setting(
        "auto", "what goes with each sound; auto takes what most inputs have"
    )
    classes: tuple[str, ...] = setting((), "the names of the classes, in order; by default those found, sorted")
    multi_label: bool | None = setting(None, "store a 0 or 1 for each class; by default if an input has several labels")
    processor: str | None = setting(
        None, "the model whose feature extractor gives the next seven settings; by default that of the tokenizer"
    )
    features: Literal["waveform", "ast", "fbank"] | None = setting(
        None, "what finish gives: the waveform (the default), or the filter banks of AST or of Kaldi"
    )
    sample_rate: int | None = setting(None, f"of the stored sound, in Hz; by default {RATE}", low=4000, high=192_000)
    normalize: bool | None = setting(None, "normalise the features; by default true")
    attention_mask: bool | None = setting(None, "whether batches have this key; by default only with fbank")
    bands: int | None = setting(None, "of the filter banks; by default 128 for ast, and 80 for fbank", low=4, high=512)
    frames: int | None = setting(None, f"that ast pads to; by default {AST_FRAMES}", low=1, high=65536)
    mean_std: tuple[float, float] | None = setting(None, "that ast normalises with; by default those of AudioSet")
    window_seconds: float | None = setting(
        None,
        "of an example without text; by default what ast takes, or the median sound, up to 10",
        low=0.25,
        view=True,
    )
    max_seconds: float = setting(40.0, "a longer utterance with text is dropped", low=0.25)
    row_seconds: float = setting(20.0, "a long sound without a target is cut into rows of this, up to twice it", low=1)
    ctc_stride: int | None = setting(
        None, "the samples for each output of the model; by default 320, or four frames of fbank", low=1, high=65536
    )
    audio_encoding: Literal["int16", "wave8"] = setting("int16", "16 or 8 bits for a sample")
    channel: int | Literal["mix", "loudest"] = setting("mix", "the channel to keep: from 0, mix or loudest", low=0)
    language: str | None = setting(None, "the language of the transcripts to use, such as en or pt-BR")
    encoding: str | None = setting(None, "the encoding of text files that are not Unicode, such as cp1252")

    _from_tokenizer = frozenset({"normalize", "attention_mask"})
    _may_differ = frozenset({"processor", "multi_label", "row_seconds", "channel", "language", "encoding"})

    @property
    def rate(self) -> int:
        return self.sample_rate or RATE

    @property
    def frame_samples(self) -> int:
        """The 25 ms of one frame of the filter banks. No model takes a shorter sound."""
        return self.rate // 40

    @property
    def window_samples(self) -> int | None:
        return None if self.target == "text" else round((self.window_seconds or 10) * self.rate)

    @property
    def ctc_samples(self) -> tuple[int, int]:
        """The samples that each output needs, and those that the model's convolutions lose at the ends."""
        if self.features == "waveform":
            return self.ctc_stride or 320, 80
        stride = self.ctc_stride or 4 * (self.rate // 100)
        return stride, stride + self.frame_samples

    @property
    def transcripts(self) -> TranscriptSettings:
        return TranscriptSettings(language=self.language, encoding=self.encoding)

    def check(self) -> None:
        self.transcripts  # noqa: B018  # which checks the language and the encoding
        for name in ("window_seconds", "max_seconds", "row_seconds"):
            if (getattr(self, name) or 0) * self.rate > _MAX_SAMPLES:
                raise UsageError(f"setting {name} must be at most {_MAX_SAMPLES // self.rate} at {self.rate} Hz")
        if self.mean_std and self.mean_std[1] <= 0:
            raise UsageError(f"setting mean_std is {self.mean_std}, but its second number must be above 0")
        if self.target == "text" and (self.features == "ast" or self.window_seconds):
            raise UsageError(
                "an example with text is the whole utterance, which window_seconds and features=ast would cut; leave "
                "them out, or --set target=label or target=nothing"
            )


def with_extractor(settings: AudioSettings, job: Job) -> AudioSettings:
    """The model fills in the settings that are unset. Its features and its rate cannot be contradicted."""
    name = settings.processor or settings.tokenizer
    config = extractor_config(name) if name else {}
    kind = config.get("feature_extractor_type", "Wav2Vec2FeatureExtractor" if config.get("feature_size") == 1 else None)
    features = _FEATURES.get(str(kind))
    if not settings.processor and settings.features not in (None, features):  # only its tokenizer is wanted
        return replace(settings, sample_rate=settings.rate)
    if features is None:
        if settings.processor or config:
            has = f"has a {kind!s:.60}" if kind else f"has no {CONFIGS[0]} that names its feature extractor"
            raise UsageError(
                f"{name} {has}, and the audio recipe follows only {', '.join(_FEATURES)}. Choose with --set features "
                "and no --processor, or for Whisper use --recipe whisper"
            )
        if settings.features is None:
            job.note("Batches are as for wav2vec2-base, with no attention_mask. For another, give its --processor.")
        return replace(settings, features=settings.features or "waveform", sample_rate=settings.rate)
    stated: dict[str, Any] = {"features": features, "sample_rate": config.get("sampling_rate", RATE)}
    for key, value in stated.items():
        if getattr(settings, key) not in (None, value):
            raise UsageError(
                f"setting {key} is {getattr(settings, key)}, but {name} takes {value!s:.40}; leave it unset"
            )
    stated |= {
        "normalize": config.get("do_ceptral_normalize" if features == "fbank" else "do_normalize"),
        "attention_mask": config.get("return_attention_mask"),
        "bands": config.get("num_mel_bins"),
    }
    if features == "ast":
        stated |= {
            "frames": config.get("max_length"),
            "mean_std": (config.get("mean"), config["std"]) if "std" in config else None,
        }
    return replace(settings, **{key: value for key, value in stated.items() if getattr(settings, key) is None})
