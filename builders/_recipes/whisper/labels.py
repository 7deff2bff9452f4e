"""Labels in Whisper's format. They lack <|startoftranscript|>, which the model puts first when it shifts them."""

from collections.abc import Mapping, Sequence
from functools import cached_property

import numpy as np

from shardkit import UsageError
from shardkit.builders import Field, Job, narrowest
from shardkit.builders._recipes._types import Array, Faults
from shardkit.builders._recipes.whisper.languages import WITHOUT_SPACES
from shardkit.builders._recipes.whisper.mel import HOP, RATE, WINDOW_SAMPLES
from shardkit.builders._recipes.whisper.phrases import Phrase
from shardkit.builders._recipes.whisper.settings import WhisperSettings
from shardkit.builders.text import Tokenizer

MAX_TOKENS = 448
_STAMP_SAMPLES = RATE // 50
STAMPS = [f"<|{at / RATE:.2f}|>" for at in range(0, WINDOW_SAMPLES + 1, _STAMP_SAMPLES)]
_ENGLISH_ONLY_END = 50256  # the .en models have the language tokens too, unused, so only their ids tell them apart


class Labels:
    def __init__(self, tokenizer: Tokenizer, settings: WhisperSettings) -> None:
        self._tokenizer, self._settings = tokenizer, settings
        self._end = self._id("<|endoftext|>")
        self._no_stamps, self._first_stamp = self._id("<|notimestamps|>"), self._id(STAMPS[0])
        self._is_english_only = self._end == _ENGLISH_ONLY_END or tokenizer.token_id("<|en|>") is None
        self._task = [] if self._is_english_only else [self._id(f"<|{settings.task}|>")]
        if self._is_english_only and settings.task == "translate":
            raise UsageError(f"{settings.tokenizer} is an English-only model, which cannot translate")
        stamp_ids = self._first_stamp, self._id(STAMPS[-1])
        if settings.timestamps and stamp_ids != (self._no_stamps + 1, self._no_stamps + len(STAMPS)):
            raise UsageError(f"in {settings.tokenizer}, the time stamps do not follow <|notimestamps|> as Whisper's do")

    def _id(self, token: str) -> int:
        found = self._tokenizer.token_id(token)
        if found is None:
            raise UsageError(f"{self._settings.tokenizer} is not a Whisper tokenizer: it lacks {token}")
        return found

    @cached_property
    def languages(self) -> dict[str, list[int]]:
        """For each language that the model knows, the tokens that name it."""
        if self._is_english_only:
            return {"en": []}
        tokens = {index: str(self._tokenizer.token(index)) for index in self._tokenizer.special_ids}
        codes = {index: token[2:-2] for index, token in tokens.items() if token.startswith("<|") and len(token) <= 7}
        return {code: [index] for index, code in codes.items() if code.isalpha()}

    def field(self) -> Field:
        return Field("tokens", narrowest(0, self._tokenizer.vocab_size - 1), (None,), max_length=MAX_TOKENS)

    def is_spaced(self, language: str) -> bool:
        """Whether the text of speech in a language has spaces between its words."""
        return self._settings.task == "translate" or language not in WITHOUT_SPACES

    def encode(self, phrases: Sequence[Phrase], language: str, job: Job | None = None) -> list[int]:
        """Of any length. Without time stamps, there is one phrase."""
        settings = self._settings
        space = " " if self.is_spaced(language) and (settings.timestamps or settings.leading_space) else ""
        tokens = [*self.languages[language], *self._task, *([] if settings.timestamps else [self._no_stamps])]
        encoded = self._tokenizer.encode([space + phrase.text for phrase in phrases], job=job)
        for phrase, ids in zip(phrases, encoded, strict=True):
            tokens += [self._stamp(phrase.start), *ids, self._stamp(phrase.end)] if settings.timestamps else ids
        return [*tokens, self._end]

    def _stamp(self, sample: int) -> int:
        return self._first_stamp + round(sample / _STAMP_SAMPLES)

    def check(self, stored: Mapping[str, Array]) -> Faults:
        timestamps = self._settings.timestamps
        marks = [*self._task, *([] if timestamps else [self._no_stamps])]
        openings = {(*language, *marks) for language in self.languages.values()}
        first = len(next(iter(openings)))
        tokens, length = stored["tokens"].astype(np.int64), stored["tokens/length"][:, None]
        places = np.arange(tokens.shape[1])
        is_opened = np.array([tuple(row) in openings for row in tokens[:, :first].tolist()], bool)
        yield "tokens", "a wrong language or task token", ~is_opened
        yield "tokens", "no <|endoftext|> at the end", ~((tokens == self._end) & (places == length - 1)).any(1)
        yield "tokens", "an id outside the vocabulary", (tokens >= self._tokenizer.vocab_size).any(1)
        in_text = (places >= first) & (places < length - 1)
        stamps = tokens - self._first_stamp
        is_stamp = in_text & (stamps >= 0) & (stamps < len(STAMPS)) & timestamps
        is_special = np.isin(tokens, list(self._tokenizer.special_ids))
        yield "tokens", "a special token in the text", (in_text & is_special & ~is_stamp).any(1)
        if timestamps:
            is_outside = (in_text & ~is_stamp & (is_stamp.cumsum(1) % 2 == 0)).any(1)
            yield "tokens", "text that is not between two time stamps", is_outside | (is_stamp.sum(1) % 2 == 1)
            latest = np.maximum.accumulate(stamps * is_stamp, axis=1)
            yield "tokens", "time stamps out of order", (is_stamp & (stamps < latest)).any(1)
            last_possible = -(-stored["frames"] * HOP // _STAMP_SAMPLES)
            yield "tokens", "a time stamp after the sound's end", latest[:, -1] > last_possible
