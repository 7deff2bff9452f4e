"""The settings of `tts`. Names and defaults follow Lina's data module and its two collates."""

from collections.abc import Mapping, Set
from dataclasses import dataclass
from typing import Any, Literal

from shardkit import UsageError
from shardkit.builders import setting
from shardkit.builders._recipes._spoken import SpokenSettings
from shardkit.builders.text import TokenizerSettings

MAX_TOKENS = 16_384
MAX_FRAMES = 65_535
STYLE = "abs_style_intensity"
_KEYS = (
    *("text_token", "audio_token", "crossatt_mask", "encoder_mask", "x_mask", "y_mask", "stop_token"),
    *("text_stop_token", "x", "y", "x_len", "y_len", "text_rel_pos", "audio_rel_pos", "crossatt_rel_pos", "segments"),
    *("row", "view", "valid", "dataset"),
)


@dataclass(frozen=True)
class TtsSettings(SpokenSettings, TokenizerSettings):
    sections = frozenset({"collate_args", "segments_args"})
    default_tokenizer = "one token for each byte"

    add_text_tokens: tuple[str, ...] = setting(
        (), "Tokens to add to the tokenizer. Text that spells one becomes it, even if it is a special token."
    )
    add_columns: tuple[str, ...] = setting(
        (),
        "Columns to pass on: numbers in the batch, text in `describe`. All the clips decide each one's type, and a "
        "clip is dropped if int32 or float32 cannot hold its whole number exactly.",
    )
    abs_style_intensity: bool = setting(False, "Pass on the column of this name, with 0 where it is NaN or empty.")
    min_dur: float = setting(3.0, "Keep clips longer than this, in seconds.", low=0)
    max_dur: float = setting(20.1, "Keep clips shorter than this, in seconds.", low=0, high=3600)

    type: Literal["latent", "token"] | None = setting(
        None,
        "Vectors or codes. A codec's vectors are those that its decoder takes. Unset: as given, or a codec's codes.",
    )
    audio_column: str | None = setting(None, "The column of the frames. Unset: audio_latent or audio_token.")
    duration_column: str = setting("audio_duration", "The column of a clip's duration in seconds.")
    duration_path: str | None = setting(
        None,
        "A second dataset, whose columns, such as token_duration, join the inputs row for row. Both must be the tables "
        "of one folder, so it does not work with --limit or --append.",
    )
    framerate: float | None = setting(
        None,
        "Frames a second of given frames that have no duration. Cuts, word times, min_dur and max_dur need it.",
        low=0.001,
    )
    time_axis: Literal[0, 1] | None = setting(
        None, "0 if given frames are [frames, width], 1 if [width, frames]. Unset: 0, and for codes the longer axis."
    )
    quant_layer: tuple[int, ...] | None = setting(None, "The codebooks to keep, from 0. Unset: all.", low=0)
    codebook_size: int = setting(
        65536, "Codes are below this. Up to 256 they take one byte, and up to 65536 two.", low=1, high=2**31
    )
    latent_dtype: Literal["float32", "float16", "bfloat16"] = setting(
        "float32", "How vectors are stored. 16 bits halve their size."
    )

    codec: str | None = setting(
        None,
        "The hub name or folder of a mono EnCodec, DAC or Mimi model that encodes audio. Unset: mel frames as HiFi-GAN "
        "takes them, the natural logarithm of Slaney bands of magnitudes.",
    )
    sample_rate: int = setting(22050, "Samples a second of the audio for mel frames.", low=1000, high=192000)
    n_fft: int = setting(1024, "Their FFT size.", low=16, high=16384)
    hop_length: int = setting(256, "Samples between them.", low=16, high=16384)
    n_mels: int = setting(80, "Their number of bands.", low=1, high=1024)
    fmin: float = setting(0.0, "Their lowest frequency, in Hz.", low=0)
    fmax: float = setting(8000.0, "Their highest frequency, in Hz.", low=1)

    segments: bool = setting(False, "Use the segment collate, which needs token durations or word times.")
    bos: bool = setting(True, "Put [BOS] before the text, or before each segment.", view=True)
    eos: bool = setting(True, "Put [EOS] after the text, or after each segment.", view=True)
    random_text_segment: bool = setting(False, "Plain: limit `encoder_mask` to random pieces of the text.", view=True)
    num_stop_tokens: int = setting(1, "Plain: the stop token is drawn from 1 to this.", low=1, high=65535, view=True)
    piece_tokens: tuple[int, int] = setting(
        (32, 256),
        "Plain: the least and most tokens of a piece. Lengths are log-uniform, and the last piece takes the rest.",
        low=1,
        view=True,
    )
    segment_tokens: tuple[int, int] = setting(
        (8, 384),
        "Segments: their least and most tokens. Lengths are log-uniform, and the last segment takes the rest.",
        low=1,
        view=True,
    )
    merge_endpoints: bool = setting(
        True, "Segments: false counts the text's own [BOS] and [EOS] as tokens when it is cut.", view=True
    )
    block_crossatt_mask: bool = setting(True, "Segments: a frame attends only to its segment's text.", view=True)
    block_crossatt_past_tokens: int = setting(
        0, "Segments: and to this many tokens of the one before.", low=0, high=MAX_TOKENS, view=True
    )
    block_crossatt_future_tokens: int = setting(
        0, "Segments: and to this many tokens of the one after.", low=0, high=MAX_TOKENS, view=True
    )
    alternate_crossatt_pos: bool = setting(
        False,
        "Segments: give `crossatt_rel_pos`, which is `text_rel_pos` with a shift in the odd or the even segments.",
        view=True,
    )
    alternate_crossatt_shift: int = setting(1000, "Segments: the size of that shift.", low=0, high=2**30, view=True)

    _may_differ = frozenset({
        "add_text_tokens", "min_dur", "max_dur", "duration_column", "duration_path", "time_axis",
        "segment_tokens", "joined.json",
    })  # fmt: skip

    @classmethod
    def unused_sections(cls, values: Mapping[str, Any], sections: Set[str]) -> Set[str]:
        """Lina's data module takes the arguments of both collates, and uses those of one."""
        if sections != cls.sections:
            return set()
        return {"collate_args" if values.get("segments") else "segments_args"}

    def check(self) -> None:
        for low, high in (("min_dur", "max_dur"), ("fmin", "fmax")):
            if getattr(self, low) >= getattr(self, high):
                raise UsageError(f"setting {low} is {getattr(self, low)}, but must be below {high}")
        for name in ("piece_tokens", "segment_tokens"):
            if getattr(self, name)[0] > getattr(self, name)[1]:
                raise UsageError(f"setting {name} is {getattr(self, name)}, but the smaller number must come first")
        if self.fmax > self.sample_rate / 2 or self.hop_length > self.n_fft:
            raise UsageError("fmax must be at most half of sample_rate, and hop_length at most n_fft")
        if self.segments and (self.random_text_segment or self.num_stop_tokens > 1):
            raise UsageError("random_text_segment and num_stop_tokens belong to the plain collate: set segments=false")
        if self.alternate_crossatt_pos and not self.segments:
            raise UsageError("alternate_crossatt_pos belongs to the segment collate: set segments=true")
        if self.quant_layer == ():
            raise UsageError("quant_layer is empty; list the codebooks to keep, such as [0, 1]")
        for name in self.add_columns:
            if name in _KEYS or name.removesuffix("_len") in set(self.add_columns) - {name}:
                raise UsageError(f"add_columns has {name!r}, which clashes with a key of the batch; rename the column")

    def keeps(self, duration_s: float | None) -> bool:
        """A clip of unknown duration is kept, since codecs have from 12 to over 100 frames a second."""
        return duration_s is None or self.min_dur < duration_s < self.max_dur

    @property
    def columns(self) -> tuple[str, ...]:
        style = (STYLE,) if self.abs_style_intensity else ()
        return tuple(dict.fromkeys(self.add_columns + style))
