"""The settings of any recipe that reads transcripts."""

import re
from dataclasses import dataclass
from typing import Literal

from shardkit._errors import UsageError
from shardkit.builders._settings import Settings, setting
from shardkit.builders._sources.decoding import check_encoding
from shardkit.builders._sources.languages import is_language


@dataclass(frozen=True)
class TranscriptSettings(Settings):
    """Subclass this instead of Settings, and a recipe takes --language, --encoding, --align and --transcribe.

    Example:
        >>> text.find_transcript(item, text.TranscriptSettings(language="en")).name
        'talk.srt'
    """

    language: str | None = setting(None, "the language of the transcripts to use, such as en or pt-BR")
    encoding: str | None = setting(None, "the encoding of text files that are not Unicode, such as cp1252")
    channel: int | Literal["mix", "loudest"] = setting(
        "mix", "the audio channel to keep: from 0, mix or loudest", low=0
    )
    align: str | None = setting(None, "a CTC model that times words, such as facebook/wav2vec2-base-960h")
    transcribe: str | None = setting(None, "a model for media without text, such as openai/whisper-tiny")

    _may_differ = frozenset({"language", "encoding", "channel", "align", "transcribe"})

    def __post_init__(self) -> None:
        # Not in check(), which subclasses override.
        super().__post_init__()
        if self.encoding is not None:
            check_encoding(self.encoding)
        language = self.language
        if language is not None and not (is_language(language) or re.fullmatch(r"[A-Za-z]{3}(-\w+)*", language)):
            raise UsageError(f"setting language is {language!r:.80}, but must be one tag, such as en or pt-BR")
