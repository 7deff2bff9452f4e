"""The original's settings under its names, and the shapes that follow from them."""

from collections.abc import Iterator, Set
from dataclasses import dataclass
from typing import ClassVar, Literal

from shardkit import UsageError
from shardkit.builders import setting
from shardkit.builders._recipes._pixels import DEFAULT_RATIO, PixelEncoding, check_pixel_ratio
from shardkit.builders._recipes._sync import SyncSettings
from shardkit.builders.media import dense_bytes
from shardkit.builders.text import TokenizerSettings

_MAX_ROW_BYTES = 2**30
_ORIGINAL_DEFAULTS = {"use_audio_token_prob": 1.0, "text_span_budget": "auto"}  # ours are those of its base config


@dataclass(frozen=True)
class ReserveSettings(SyncSettings, TokenizerSettings):
    sections: ClassVar[frozenset[str]] = frozenset({"data", "model"})
    ignored: ClassVar[frozenset[str]] = frozenset({
        "device", "optimizer", "num_train_files", "hidden_size", "joint_num_layers", "audio_num_layers",
        "audio_patch_size", "vit_num_layers", "span_num_layers", "use_bfloat16", "size_per_head", "do_rotary",
        "no_vision", "_augment_video_src_idx_prob",
    })  # fmt: skip
    default_tokenizer = "one is trained on the inputs"

    vocab_size: int = setting(32768, "the most ids in a trained tokenizer", low=266, high=2**20)
    text: tuple[str, ...] = setting(
        (), "plain text, or records with a `text` field, for random_text; without them the transcripts serve"
    )
    text_pool_tokens: int = setting(16_000_000, "how many of their first tokens are kept", low=1, high=250_000_000)

    num_segments: int = setting(16, "segments in a row", low=1, high=1024)
    segment_seconds: float = setting(5.0, "a segment's length at speed 1", low=0.1, high=600)
    max_playback_speed: int = setting(3, "the most that a segment with few words is sped up", low=1, high=16)

    output_grid: tuple[int, int] = setting(
        (12, 20),
        "patches down and across a frame; raise frame_short_side and frame_long_side with it, or frames blur",
        low=1,
        high=512,
    )
    vit_patch_size: int = setting(16, "pixels along a patch's side", low=1, high=256)
    pixels: PixelEncoding = setting("block", "block and dense are lossy, and smaller than exact")
    pixel_ratio: float = setting(DEFAULT_RATIO, "how many times smaller dense pixels are than exact", low=4, high=24)
    frame_tolerance: float = setting(
        0.0, "take a key frame if one is within this many seconds of a segment's middle", low=0
    )
    frame_short_side: int = setting(288, "the short side of a frame before its random scale", low=16, high=2160)
    frame_long_side: int = setting(512, "the limit on its long side", low=16, high=4096)
    do_random_scale: bool = setting(True, "scale and crop at random; false fits the frame and pads it")
    random_scale_min: float = setting(1.05, "the least random scale", low=0.01, high=16)
    random_scale_max: float = setting(1.1, "the greatest random scale", low=0.01, high=16)
    shrink_both_sides: bool = setting(True, "false caps the random scale at what makes the frame cover the grid")
    do_flip_if_vertical: bool = setting(True, "rotate frames whose height is at least 4/3 of their width")

    sample_rate: int = setting(22050, "audio samples a second", low=1000, high=192_000)
    fft_window_size: int = setting(1536, "samples in a mel frame at speed 1", low=4, high=65536)
    fft_hop_length: int = setting(588, "samples between mel frames at speed 1", low=1, high=65536)
    num_mels: int = setting(64, "mel bands", low=1, high=1024)
    mel_encoding: Literal["mel8", "mel4"] = setting("mel8", "mel4 takes half the bytes, with a small loss")
    spec_size: int = setting(188, "mel frames in a segment", low=1, high=30000)

    num_audio_subsegments: int = setting(3, "audio spans cut from a segment", low=1, high=64, view=True)
    audio_seq_length: int = setting(60, "mel frames in an audio span", low=1, view=True)
    audio_token_length: int = setting(6, "AUDIOSPAN tokens that stand for an audio span", low=1, high=1024, view=True)
    num_segment_groups: int = setting(2, "rows that a text2audio or audio2text sequence is cut into", low=1, view=True)
    mask_rate: float = setting(0.25, "the share of audio spans that one sequence masks", low=0, high=1, view=True)
    num_text2audio_seqs: int = setting(1, "text2audio sequences in a view", low=0, high=64, view=True)
    num_audio2text_seqs: int = setting(1, "audio2text sequences in a view", low=0, high=64, view=True)
    num_text_seqs: int = setting(1, "random_text sequences in a view", low=0, high=64, view=True)
    num_text_seqs_in_record: int = setting(
        1, "pieces of random text to keep from a TFRecord, or num_text_seqs if that is more", low=0, high=1024
    )
    convert_extra_span_to_text_prob: float = setting(
        0.8, "the chance that audio2text shows a mask's neighbour as text", low=0, high=1, view=True
    )
    use_audio_token_prob: float = setting(
        0.5, "the chance that audio_text_matching holds audio and not words", low=0, high=1, view=True
    )
    lang_seq_len: int = setting(160, "tokens in a text2audio or audio2text row", low=1, high=65536, view=True)
    seq_len: int = setting(640, "tokens in an audio_text_matching or random_text row", low=1, high=65536, view=True)
    max_text_seq_len: int | None = setting(
        None, "how many tokens of such a row metadata and random text may fill; unset is seq_len", low=1, view=True
    )
    text_span_length: int = setting(15, "tokens in a row of text_spans", low=1, high=1024, view=True)
    text_span_budget: int | Literal["auto"] = setting(
        38, "the most masks in a random_text sequence; auto follows mask_rate", low=0, view=True
    )
    use_v1_stats: bool = setting(False, "draw random_text's span lengths as for YT-Temporal-180M", view=True)
    train_fns: str = setting("", "names no input; as in the original, ytt180m in it sets use_v1_stats", view=True)
    filter_span_tokens: bool = setting(
        True,
        "keep only letters, digits and apostrophes in random_text's spans; the original's tokenizer, only ASCII",
        view=True,
    )

    slim_views: bool = setting(False, "store no pointer that finish can work out; batches stay the same", view=True)
    disable_imgs_dataloader: bool = setting(False, "finish gives zeros for images", view=True)
    disable_audio_dataloader: bool = setting(False, "finish gives zeros for audio_clips", view=True)
    encode_meta: bool = setting(False, "batches also hold the first video's youtube_id [11] and meta [256], as bytes")
    vit_pooling_ratio: int = setting(
        2, "a setting of the model, used only to warn of shapes that it cannot take", low=1, view=True
    )
    num_text_spans_to_include: int = setting(48, "a setting of the model, used in the same way", low=0, view=True)

    _may_differ = frozenset({
        "vocab_size", "text", "text_pool_tokens", "random_text.bin", "random_text.json", "frame_tolerance",
        "do_random_scale", "random_scale_min", "random_scale_max", "shrink_both_sides", "num_text_seqs_in_record",
        "convert_extra_span_to_text_prob", "use_audio_token_prob", "use_v1_stats", "train_fns", "filter_span_tokens",
        "vit_pooling_ratio", "num_text_spans_to_include", "vocabulary.json",
    })  # fmt: skip

    @classmethod
    def config_warnings(cls, given: Set[str], sections: Set[str]) -> Iterator[str]:
        for name, original in _ORIGINAL_DEFAULTS.items() if sections else ():
            if name not in given:
                yield (
                    f"the config omits {name}, so it is {getattr(cls, name)} here and {original} in the original. "
                    f"For that, add --set {name}={original}."
                )

    @property
    def frame_size(self) -> tuple[int, int]:
        return self.output_grid[0] * self.vit_patch_size, self.output_grid[1] * self.vit_patch_size

    @property
    def segment_samples(self) -> int:
        return round(self.sample_rate * self.segment_seconds)

    @property
    def audio_spans(self) -> int:
        return self.num_segments * self.num_audio_subsegments

    @property
    def audio_masks(self) -> int:
        """Masked spans in one text2audio or audio2text sequence."""
        return int(self.audio_spans * self.mask_rate)

    @property
    def text_fill(self) -> int:
        return self.max_text_seq_len or self.seq_len

    @property
    def text_masks(self) -> int:
        """Masked spans in one random_text sequence."""
        if self.text_span_budget != "auto":
            return self.text_span_budget
        span = 5.5  # the mean length that the original assumes here
        return int(self.text_fill / (span / self.mask_rate - span + 1)) if self.mask_rate else 0

    @property
    def span_rows(self) -> dict[str, range]:
        """The rows of text_spans that each masked stream points at."""
        first = self.audio_masks * self.num_text2audio_seqs
        second = first + self.audio_masks * self.num_audio2text_seqs
        third = second + self.text_masks * self.num_text_seqs
        return {"text2audio": range(first), "audio2text": range(first, second), "random_text": range(second, third)}

    @property
    def text_spans(self) -> int:
        return self.span_rows["random_text"].stop

    @property
    def streams(self) -> dict[str, tuple[int, int]]:
        """The shape of each stream of tokens that is not switched off."""
        shapes = {
            "text2audio": (self.num_text2audio_seqs * self.num_segment_groups, self.lang_seq_len),
            "audio2text": (self.num_audio2text_seqs * self.num_segment_groups, self.lang_seq_len),
            "audio_text_matching": (1, self.seq_len),
            "random_text": (self.num_text_seqs, self.seq_len),
        }
        return {name: shape for name, shape in shapes.items() if shape[0]}

    def check(self) -> None:
        super().check()
        self._check_media()
        self._check_streams()

    def _check_media(self) -> None:
        _need(
            self.random_scale_min <= self.random_scale_max,
            f"random_scale_min ({self.random_scale_min}) is over random_scale_max ({self.random_scale_max})",
        )
        _need(
            self.pixels != "block" or self.vit_patch_size % 8 == 0,
            f"block pixels need a vit_patch_size that 8 divides, not {self.vit_patch_size}; or set pixels=exact",
        )
        if self.pixels == "dense":
            dense_bytes(self.frame_size, self.pixel_ratio)  # refuses too large a frame
        check_pixel_ratio(self.pixels, self.pixel_ratio)
        _need(
            self.num_segments * (3 * self.frame_size[0] * self.frame_size[1] + self.spec_size * self.num_mels)
            <= _MAX_ROW_BYTES,
            "a row would be over 1 GiB; lower num_segments, output_grid or vit_patch_size",
        )
        _need(
            self.fft_window_size % 2 == 0 and self.fft_window_size <= self.segment_samples,
            f"fft_window_size is {self.fft_window_size}, but must be even and at most a segment's "
            f"{self.segment_samples} samples",
        )
        frames = self.segment_samples // self.fft_hop_length + 1
        _need(
            self.spec_size == frames,
            f"spec_size is {self.spec_size}, but sample_rate, segment_seconds and fft_hop_length give {frames} "
            f"mel frames; set spec_size={frames}",
        )
        _need(
            self.num_audio_subsegments * self.audio_seq_length <= self.spec_size,
            f"num_audio_subsegments ({self.num_audio_subsegments}) x audio_seq_length ({self.audio_seq_length}) is "
            f"over spec_size ({self.spec_size}); lower one of the two",
        )

    def _check_streams(self) -> None:
        _need(
            self.num_segments % self.num_segment_groups == 0,
            f"num_segment_groups ({self.num_segment_groups}) must divide num_segments ({self.num_segments}); "
            "1 always does",
        )
        sequences = self.num_text2audio_seqs + self.num_audio2text_seqs
        _need(
            sequences * self.audio_masks <= self.audio_spans,
            f"mask_rate {self.mask_rate} is too high: {sequences} sequences cannot each mask {self.audio_masks} "
            f"different spans of {self.audio_spans}; lower it, num_text2audio_seqs or num_audio2text_seqs",
        )
        tokens_a_mask = 2 if self.num_text2audio_seqs else min(sequences, 1)
        masks = tokens_a_mask * min(self.audio_masks, self.audio_spans // self.num_segment_groups)
        _need(
            masks <= self.lang_seq_len,
            f"lang_seq_len is {self.lang_seq_len}, but a row may hold {masks} masks; raise it or lower mask_rate",
        )
        matching = self.num_segments + (self.audio_spans * self.audio_token_length if self.use_audio_token_prob else 0)
        _need(
            matching <= self.seq_len,
            f"seq_len is {self.seq_len}, but audio_text_matching needs {matching} tokens for these segments; raise it",
        )
        _need(self.text_fill <= self.seq_len, f"max_text_seq_len ({self.text_fill}) is over seq_len ({self.seq_len})")
        _need(
            self.text_masks <= self.text_fill or not self.num_text_seqs,
            f"text_span_budget ({self.text_masks}) is over the {self.text_fill} tokens of a random_text row",
        )
        _need(
            self.text_spans > 0, "these settings mask nothing; raise mask_rate, or num_text_seqs and text_span_budget"
        )

    def model_conflicts(self) -> list[str]:
        """Why the original model would refuse these batches. Another model may well take them."""
        patches = self.output_grid[0] * self.output_grid[1] // self.vit_pooling_ratio**2
        joint = self.lang_seq_len + patches * self.num_segments // self.num_segment_groups
        needs = {
            f"a seq_len of {joint} or more, for lang_seq_len and a group's frames": self.seq_len >= joint,
            "a text_span_length under 16": self.text_span_length < 16,
            f"num_text_spans_to_include of at most the {self.text_spans} rows of text_spans": (
                self.num_text_spans_to_include <= self.text_spans
            ),
            "all four streams of tokens": len(self.streams) == 4,
        }
        return [f"The original model would need {need}." for need, met in needs.items() if not met]


def _need(condition: bool, otherwise: str) -> None:
    if not condition:
        raise UsageError(otherwise)
