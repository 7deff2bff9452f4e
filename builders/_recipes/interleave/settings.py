"""The settings of `interleave`. The token ids are those of Orpheus, on Llama 3's vocabulary."""

from dataclasses import dataclass
from typing import Literal

from shardkit.builders import setting
from shardkit.builders._recipes._spoken import SpokenSettings
from shardkit.builders._recipes.interleave.encoders import SNAC_CODES
from shardkit.builders.text import TokenizerSettings

SLOTS = 7  # tokens in a SNAC frame
MAX_COUNT = 65_535  # of a clip's frames, words or text tokens
MAX_ID = 2**31 - 1


@dataclass(frozen=True)
class InterleaveSettings(SpokenSettings, TokenizerSettings):
    text_columns = ("normalized_text", "answer_text", "text")
    default_tokenizer = "the data must have ready tokens. Otherwise give the language model's"

    interleaving: Literal["auto", "aligned", "positional"] = setting(
        "auto", "aligned needs word times, positional ignores them, and auto uses them in each clip that has them."
    )
    keep_pauses: bool = setting(
        True,
        "False drops the audio before and between words, and repeats overlaps, as the original does. Batches are then "
        "max_seq_len wide.",
    )
    max_seq_len: int = setting(
        2048, "Longer sequences are cut between frames, and get no EOS.", low=1, high=2**20, view=True
    )
    eos_token: int = setting(
        128009,
        "The id that ends a sequence. The default is Llama 3's end of turn; Orpheus's end of speech is 128258.",
        low=0,
        high=MAX_ID,
        view=True,
    )
    snac_base_offset: int = setting(
        128266,
        "The id of code 0 in the first of a frame's seven slots. The default is Orpheus's.",
        low=SNAC_CODES,
        high=2**30,
    )
    snac_layer_offset: int = setting(4096, "What each later slot adds to the id.", low=SNAC_CODES, high=2**24)
    snac_model: str = setting("hubertsiuzdak/snac_24khz", "The hub name or folder of the model that encodes audio.")
    max_dur: float = setting(
        60.0, "Longer audio, in seconds, is dropped, since encoding takes memory in proportion.", low=0, high=3600
    )
    whisper_model: str | None = setting(
        None,
        "A model such as openai/whisper-small. Its encoder's last states for up to 30 s of `question_audio`, or else "
        "of the clip, become `whisper`. Unset: the column `whisper`, if there is one.",
    )
    whisper_trim: bool = setting(
        True, "Keep only the computed states that cover the audio (50 a second), not all 1500."
    )
    whisper_dtype: Literal["float32", "float16", "bfloat16"] = setting(
        "float32", "How `whisper` is stored. 16 bits halve its size."
    )

    _may_differ = frozenset({"max_dur", "layout.json"})
