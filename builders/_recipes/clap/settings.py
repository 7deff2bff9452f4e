"""The settings of `clap`. Names and defaults follow LAION-CLAP's training scripts and its HTSAT configs."""

from dataclasses import dataclass
from typing import Literal

from shardkit import UsageError
from shardkit.builders import setting
from shardkit.builders.text import TokenizerSettings

TextModel = Literal["roberta", "bert", "bart", "transformer"]


@dataclass(frozen=True)
class ClapSettings(TokenizerSettings):
    # With these, one of the original's model configs is a config file.
    sections = frozenset({"audio_cfg"})
    ignored = frozenset({"embed_dim", "text_cfg", "audio_length", "class_num", "model_type", "model_name"})
    default_tokenizer = "FacebookAI/roberta-base or, with another tmodel, the base tokenizer of that model"

    sample_rate: int = setting(48000, "Samples a second. Other rates are resampled.", low=1000, high=192000)
    clip_samples: int = setting(480000, "The length of `waveform`.", low=1, high=2**25)
    channel: int | Literal["mix", "loudest"] = setting(
        0, "The channel to keep: from 0, mix or loudest. If channel 0 is empty, the loudest is taken.", low=0
    )
    data_truncating: Literal["rand_trunc", "fusion"] = setting(
        "rand_trunc", "Long clips are cropped at random. fusion also gives `mel_fusion`."
    )
    data_filling: Literal["repeatpad", "repeat", "pad"] = setting(
        "repeatpad",
        "Short clips get whole copies and then zeros (repeatpad), copies to the end (repeat), or zeros (pad).",
    )
    window_size: int = setting(1024, "The FFT size of `mel_fusion`.", low=16, high=16384)
    hop_size: int = setting(480, "Samples between its frames.", low=16, high=16384)
    mel_bins: int = setting(64, "Its number of bands.", low=1, high=1024)
    fmin: float = setting(50.0, "Its lowest frequency, in Hz.", low=0)
    fmax: float = setting(14000.0, "Its highest frequency, in Hz.", low=1)
    tmodel: TextModel | None = setting(
        None, "The text model; transformer is CLIP's. Unset: as the tokenizer suggests, else roberta."
    )
    context_length: int = setting(77, "The length of `text`.", low=2, high=8192)
    text_augment_selection: Literal["none", "all", "augment_only"] = setting(
        "none",
        "Draw captions from `text` (none), `text_augment_all` (all) or `text_augment_t5` (augment_only). A clip "
        "without that list uses `text`.",
        view=True,
    )
    caption_template: str = setting("This is a sound of {}.", "The caption of a clip that has only labels.")
    class_label_path: str | None = setting(
        None,
        "The classes of `class_label`: a JSON mapping from name to position, a JSON list, one name a line, or a CSV "
        "file with a column `index` and names in the others. Unset: the inputs' labels.",
    )
    label_from_folder: bool = setting(False, "Label a clip that has no other label with the name of its folder.")
    encoding: str | None = setting(None, "The encoding of text files. Unset: detected.")

    _may_differ = frozenset({
        "channel", "text_augment_selection", "class_label_path", "label_from_folder", "encoding",
    })  # fmt: skip

    def check(self) -> None:
        if "{}" not in self.caption_template:
            raise UsageError("setting caption_template must hold {}, which stands for a clip's labels")
        if self.fusion and not self.fmin < self.fmax <= self.sample_rate / 2:
            raise UsageError(f"fmax is {self.fmax}, but must be above fmin and at most half of sample_rate")
        if self.fusion and self.clip_samples < self.window_size:
            raise UsageError(f"clip_samples is {self.clip_samples}, but fusion needs at least window_size")

    @property
    def fusion(self) -> bool:
        return self.data_truncating == "fusion"

    def frames(self, samples: int) -> int:
        """The frames in the centred spectrogram of a signal."""
        return (samples - self.window_size % 2) // self.hop_size + 1

    @property
    def chunk_frames(self) -> int:
        return self.frames(self.clip_samples)

    @property
    def longer_from(self) -> int:
        """The fewest samples for which `longer` is true. In fusion, a clip must have a frame more than a chunk."""
        return self.chunk_frames * self.hop_size + self.window_size % 2 if self.fusion else self.clip_samples + 1
