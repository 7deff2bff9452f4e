"""The settings of the whisper recipe."""

from dataclasses import dataclass
from typing import Literal

from shardkit import UsageError
from shardkit.builders import setting
from shardkit.builders._recipes._sync import SyncSettings
from shardkit.builders.text import TokenizerSettings


@dataclass(frozen=True)
class WhisperSettings(SyncSettings, TokenizerSettings):
    default_tokenizer = "the build stops. Give the model, such as openai/whisper-small"

    language: str | None = setting(None, "The spoken language, such as en. Unset: each row's, or its transcript's.")
    task: Literal["transcribe", "translate"] = setting("transcribe", "With translate, the texts are English.")
    timestamps: bool = setting(False, "Put time stamps around each phrase of the labels.")
    leading_space: bool = setting(False, "Start labels with a space, as Whisper does. Time stamps imply it.")
    text_column: str | None = setting(None, "The column of the text. Unset: text, or to translate, translation.")
    language_column: str | None = setting(None, "The column of the language. Unset: language, locale or lang.")
    n_mels: Literal[80, 128] | None = setting(None, "The bands of the log-mel. Unset: the model's.")
    mel_encoding: Literal["mel8", "mel4", "float16"] = setting("mel8", "8, 4 or 16 bits for a value of the log-mel.")

    _may_differ = frozenset({"text_column", "language_column"})

    def check(self) -> None:
        if self.task == "translate" and (self.align or self.transcribe):
            raise UsageError("--align and --transcribe follow the spoken words, so they cannot serve task=translate")
