"""The settings of the objectives, under the original's names."""

from dataclasses import dataclass
from typing import ClassVar, Literal

from shardkit import UsageError
from shardkit.builders import Settings, setting
from shardkit.builders._recipes._pixels import DEFAULT_RATIO, PixelEncoding, check_pixel_ratio
from shardkit.builders.text import TokenizerSettings

MAX_TOKENS = 2**20
MAX_SIDE_PIXELS = 4096

# The original keeps model and data settings in one file. These keys are the model's.
_MODEL_KEYS = """attention_head_size block_size conv_channels conv_kernel_sizes data_processor decoder
    decoder_layers_num dropout emb_size embedding encoder factorized_embedding_parameterization feature_size
    feed_forward feedforward_size has_lmtarget_bias heads_num hidden_act hidden_size ignore_index image_tokenizer
    kernel_size label_smoothing layernorm layernorm_positioning layers_num mask max_seq_length optimizer
    parameter_sharing pooling projection relative_position_embedding remove_attention_scale remove_embedding_layernorm
    remove_transformer_bias scheduler share_embedding stream_0 stream_1 target tgt_embedding tie_weights"""


@dataclass(frozen=True)
class ObjectiveSettings(Settings):
    ignored: ClassVar[frozenset[str]] = frozenset(_MODEL_KEYS.split())

    encoding: str | None = setting(None, "the encoding of text files, if it cannot be detected")

    _may_differ = frozenset({"encoding"})


@dataclass(frozen=True)
class TextSettings(ObjectiveSettings, TokenizerSettings):
    default_tokenizer = "one is trained on the inputs. For a plain vocabulary, give char:FILE or space:FILE"

    seq_length: int = setting(128, "tokens in a row", low=5, high=MAX_TOKENS)
    vocab_size: int = setting(32768, "the most ids that a trained tokenizer gets", low=512, high=2**20)
    pad_token: str | None = setting(None, "the padding token, if it has an unusual name")
    cls_token: str | None = setting(None, "the token that opens a text, if it has an unusual name")
    sep_token: str | None = setting(None, "the token that closes a text, if it has an unusual name")
    mask_token: str | None = setting(None, "the mask token, if it has an unusual name")
    add_special_tokens: bool = setting(False, "add the special tokens and sentinels that the tokenizer lacks")

    _may_differ = frozenset({"vocab_size", "add_special_tokens"})


@dataclass(frozen=True)
class CorpusSettings(TextSettings):
    columns: tuple[str, ...] = setting(
        (), "the columns to read from records, in the order of the plain format; translation.en looks inside a cell"
    )

    _may_differ = frozenset({"columns"})


@dataclass(frozen=True)
class ProseSettings(CorpusSettings):
    paragraphs: bool | None = setting(None, "join the lines between blank lines; unset does so in wrapped prose")

    _may_differ = frozenset({"paragraphs"})


@dataclass(frozen=True)
class MaskSettings(TextSettings):
    mask_rate: float = setting(
        0.15, "a row of n ids has up to max(1, round(rate x n)) of them chosen", low=0, high=1, view=True
    )
    whole_word_masking: bool = setting(False, "choose whole words; wins over span_masking", view=True)
    span_masking: bool = setting(False, "choose spans of geometric length", view=True)
    span_geo_prob: float = setting(0.2, "p of the span lengths' geometric distribution", low=0, high=1, view=True)
    span_max_length: int = setting(10, "tokens in the longest span", low=1, high=MAX_TOKENS, view=True)

    _may_differ = frozenset({"whole_word_masking", "span_masking", "span_geo_prob", "span_max_length"})


@dataclass(frozen=True)
class PackSettings(ProseSettings):
    full_sentences: bool = setting(
        False, "join documents end to end before cutting them into rows, which avoids padding"
    )


@dataclass(frozen=True)
class MlmSettings(MaskSettings, PackSettings):
    pass


@dataclass(frozen=True)
class BartSettings(MaskSettings, ProseSettings):
    pass


@dataclass(frozen=True)
class AlbertSettings(MaskSettings, ProseSettings):
    dup_factor: int = setting(5, "passes over each document, each with its own pairs", low=1, high=1000)
    short_seq_prob: float = setting(0.1, "the chance that a pass over a document makes shorter rows", low=0, high=1)

    _may_differ = frozenset({"dup_factor", "short_seq_prob"})


@dataclass(frozen=True)
class BertSettings(AlbertSettings):
    docs_buffer_size: int = setting(100_000, "documents gathered to draw random second halves from", low=2)

    _may_differ = frozenset({"docs_buffer_size"})


@dataclass(frozen=True)
class GsgSettings(ProseSettings):
    tgt_seq_length: int = setting(128, "tokens in a target", low=5, high=MAX_TOKENS)
    sentence_selection_strategy: Literal["lead", "random"] = setting(
        "lead", "which sentences become gaps: the first, or any but the last"
    )
    dup_factor: int = setting(5, "passes over each document when the gaps are random", low=1, high=1000)

    _may_differ = frozenset({"sentence_selection_strategy", "dup_factor"})


@dataclass(frozen=True)
class MtSettings(CorpusSettings):
    tgt_seq_length: int = setting(128, "positions of the decoder", low=2, high=MAX_TOKENS)
    tgt_tokenizer: str | None = setting(
        None, "the target's tokenizer, kept as tgt_tokenizer.json; unset shares the source's"
    )

    _may_differ = frozenset({"tgt_tokenizer"})


@dataclass(frozen=True)
class LabelSettings(ObjectiveSettings):
    classes: tuple[str, ...] = setting((), "class names in label order; found in the inputs if labels are names")

    def check(self) -> None:
        super().check()
        if len(set(self.classes)) < len(self.classes):
            raise UsageError("setting classes names a class twice; list each once")


@dataclass(frozen=True)
class ClsSettings(LabelSettings, CorpusSettings):
    pass


@dataclass(frozen=True)
class ClsMlmSettings(MaskSettings, ClsSettings):
    pass


Step = Literal["crop", "horizontal_flip", "normalize"]
_STEPS = (
    "steps on pixels from 0 to 1: normalize uses CLIP's mean and deviation, horizontal_flip mirrors half of the views, "
    "and crop does nothing, as in the original"
)


@dataclass(frozen=True)
class GridSettings(ObjectiveSettings):
    image_height: int = setting(
        256, "the height that images are resized to, whatever their shape", low=1, high=MAX_SIDE_PIXELS
    )
    image_width: int = setting(256, "the width that images are resized to", low=1, high=MAX_SIDE_PIXELS)
    patch_size: int = setting(16, "the side of the model's patches, in pixels", low=1)
    image_preprocess: tuple[Step, ...] = setting(("crop", "normalize"), _STEPS, view=True)
    share_images: bool | None = setting(
        None,
        "store an image of several rows once in each shard; unset does so if the first build has such an image, and "
        "appends keep that choice",
    )

    _may_differ = frozenset({"share_images"})

    @property
    def patches(self) -> int:
        return (self.image_height // self.patch_size) * (self.image_width // self.patch_size)

    @property
    def flips(self) -> bool:
        return "horizontal_flip" in self.image_preprocess

    def check(self) -> None:
        super().check()
        if not self.patches:
            size = f"{self.image_height}x{self.image_width}"
            raise UsageError(f"patch_size is {self.patch_size}, more than a side of the {size} image; lower it")


@dataclass(frozen=True)
class PixelSettings(GridSettings):
    pixels: PixelEncoding = setting("block", "block and dense are lossy, and smaller than exact")
    pixel_ratio: float = setting(DEFAULT_RATIO, "how many times smaller dense pixels are than exact", low=4, high=24)

    def check(self) -> None:
        super().check()
        check_pixel_ratio(self.pixels, self.pixel_ratio)


@dataclass(frozen=True)
class CropSettings(PixelSettings):
    random_crop: bool = setting(
        False,
        "show a random part of the image in each view, resized bilinearly; only dense pixels are antialiased",
        view=True,
    )
    crop_min_area: float = setting(0.08, "the smallest share of the image in a crop", low=0.001, high=1, view=True)
    stored_scale: float = setting(1.0, "store each side this many times larger, for sharper crops", low=1, high=2)

    _may_differ = frozenset({"crop_min_area"})


@dataclass(frozen=True)
class VitSettings(LabelSettings, CropSettings):
    pass


@dataclass(frozen=True)
class ClipSettings(CropSettings, TextSettings):
    pass


@dataclass(frozen=True)
class ViltSettings(MaskSettings, ClipSettings):
    pass


@dataclass(frozen=True)
class CodeSettings(GridSettings):
    # Not for views to change: a mirrored image has codes of its own.
    image_preprocess: tuple[Step, ...] = setting(("crop", "normalize"), _STEPS)
    vq_model: str | None = setting(None, "a diffusers VQModel's folder or hub name; unset reads precomputed codes")
    vq_subfolder: str | None = setting(None, "the VQModel's folder within a pipeline, such as vqvae")
    vq_normalize: bool = setting(
        False, "normalise the image before the VQ model gets it as 2x - 1, as the original's dalle does"
    )
    codebook_size: int = setting(16384, "entries in the codebook; a vq_model sets it", low=1, high=2**24)
    codes_per_image: int | None = setting(
        None, "codes in an image; a vq_model sets it, and unset is one for each patch", low=1, high=2**20
    )

    @property
    def code_count(self) -> int:
        return self.codes_per_image or self.patches

    def check(self) -> None:
        super().check()
        if self.flips and self.vq_model is None:
            raise UsageError("horizontal_flip needs the mirrored image's codes; set vq_model, or leave the step out")


@dataclass(frozen=True)
class BeitSettings(CodeSettings, PixelSettings):
    ignored: ClassVar[frozenset[str]] = ObjectiveSettings.ignored | {"tokenizer"}

    mask_rate: float = setting(
        0.15, "the share of positions to choose, rounded down, but at least one", low=0, high=1, view=True
    )

    @property
    def chosen_count(self) -> int:
        return min(max(1, int((self.patches + 1) * self.mask_rate)), self.patches)

    def check(self) -> None:
        super().check()
        if self.code_count != self.patches:
            raise UsageError(
                f"beit needs a code for each patch, but an image has {self.code_count} codes and {self.patches} "
                "patches; set patch_size to the factor by which the VQ model shrinks a side"
            )


@dataclass(frozen=True)
class DalleSettings(CodeSettings, TextSettings):
    codebook_size: int = setting(1024, "entries in the codebook; a vq_model sets it", low=1, high=2**24)
    sep_after_codes: bool = setting(
        False, "make SEP the last code's target; the original puts it in the last column", view=True
    )


AudioStep = Literal["normalize_means", "normalize_vars", "ceptral_normalize"]


@dataclass(frozen=True)
class S2tSettings(TextSettings):
    sections: ClassVar[frozenset[str]] = frozenset({"specaugment"})
    ignored: ClassVar[frozenset[str]] = ObjectiveSettings.ignored | {"time_wrap_W"}  # so misspelt in some configs

    language: str | None = setting(None, "the language of the transcript to prefer, when there are several")
    channel: int | Literal["mix", "loudest"] = setting(
        0, "the channel to keep: from 0, mix or loudest; if channel 0 is empty, the loudest is taken", low=0
    )
    sampling_rate: int = setting(16000, "the rate that audio is resampled to, in Hz", low=4000, high=192_000)
    audio_feature_size: int = setting(80, "mel bands", low=4, high=512)
    max_audio_frames: int = setting(6000, "10 ms frames in a row; longer clips are dropped", low=1, high=360_000)
    conv_layers_num: int = setting(2, "the model's convolutions, each of which halves the frames", low=0, high=10)
    audio_preprocess: tuple[AudioStep, ...] = setting(
        ("normalize_means", "normalize_vars", "ceptral_normalize"),
        "steps on each band over a clip; the first two apply only if ceptral_normalize is listed",
    )
    feature_dtype: Literal["float16", "float32"] = setting("float16", "how the features are stored")
    specaugment: bool = setting(False, "draw SpecAugment's warp and masks for each view", view=True)
    time_warp_W: int = setting(0, "frames that the warp stays under; 0 is no warp", low=0, high=360_000, view=True)
    freq_mask_N: int = setting(2, "frequency masks", low=0, high=64, view=True)
    freq_mask_F: int = setting(27, "bands that a frequency mask stays under", low=1, high=512, view=True)
    time_mask_N: int = setting(2, "time masks", low=0, high=64, view=True)
    time_mask_T: int = setting(100, "frames that a time mask stays under", low=1, high=360_000, view=True)
    time_mask_p: float = setting(1.0, "the share of a clip that a time mask stays under", low=0, high=1, view=True)
    mask_value: float | None = setting(None, "what masks are filled with; unset is the clip's mean", view=True)

    _may_differ = frozenset({"language", "channel", "freq_mask_F", "time_mask_T", "time_mask_p"})

    @property
    def augments(self) -> bool:
        return self.specaugment and self.freq_mask_F <= self.audio_feature_size
