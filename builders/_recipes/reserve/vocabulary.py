"""The special tokens, and what the recipe needs to know of the dataset's tokenizer."""

import json
import unicodedata
from collections.abc import Mapping, Sequence
from functools import cached_property

import numpy as np

from shardkit.builders import Job, narrowest, stable_hash
from shardkit.builders._recipes._types import Array
from shardkit.builders.text import Tokenizer

SPECIALS = tuple(
    f"<|{name}|>"
    for name in ("PAD", "START", "END", "MASK", "MASKAUDIO", "AUDIOSPAN", "LTOVPOOL", "unused0", "UNK", "RESETCTX")
)
PAD, START, END, MASK, MASKAUDIO, AUDIOSPAN, LTOVPOOL = range(7)
HEADINGS = ("title:", "description:", "tags:")

_ORIGINAL_TOKENS_HASH = 0x69BBC9E6B7F4EF39
_ORIGINAL_BAD_TOKENS = (149, 4858, 9504, 15162, 22312, 22433, 32156)  # runs of spaces
_MAX_HEADER_TOKENS = 8192


def vocabulary_assets(given: Tokenizer) -> dict[str, bytes]:
    """The tokenizer with the special ids in place, and facts about it that are too slow to find in every worker."""
    tokenizer = given.with_specials_first(SPECIALS)
    tokens = [tokenizer.token(i) for i in range(tokenizer.vocab_size)]
    special = {*tokenizer.special_ids, *range(len(SPECIALS))}
    texts = [tokenizer.decode([i]) for i in range(tokenizer.vocab_size)]
    unspoken = {i for i, text in enumerate(texts) if not _is_spoken(text)}
    if stable_hash(*tokens) == _ORIGINAL_TOKENS_HASH:  # as its trained models saw them
        unspoken.update(_ORIGINAL_BAD_TOKENS, (i for i, text in enumerate(texts) if not text.isascii()))
    one, two, both = tokenizer.encode(["one", "two", "one two"])
    facts = {
        "size": tokenizer.vocab_size,
        "special": sorted(special),
        "unspoken": sorted(unspoken - special),
        "word_prefix": "" if one + two == both else " ",  # a word alone must give the ids that it has in a sentence
        "renumbered": tokens != [given.token(i) for i in range(given.vocab_size)],
    }
    return {"tokenizer.json": tokenizer.data, "vocabulary.json": json.dumps(facts).encode()}


def _is_spoken(text: str) -> bool:
    """Letters of any script with their marks, digits and apostrophes. A part of a character decodes to U+FFFD, and
    may belong to a letter. WordPiece marks the inside of a word with ##."""
    return all(c in " '\ufffd" or unicodedata.category(c)[0] in "LMN" for c in text.removeprefix("##"))


class Vocabulary:
    def __init__(self, assets: Mapping[str, bytes]) -> None:
        self._assets = assets
        self._facts = json.loads(assets["vocabulary.json"])
        self.size: int = self._facts["size"]
        self.renumbered: bool = self._facts["renumbered"]
        self.dtype = narrowest(0, self.size - 1)

    @cached_property
    def tokenizer(self) -> Tokenizer:
        return Tokenizer(self._assets["tokenizer.json"])

    def span_tokens(self, spoken_only: bool) -> Array:
        """For each id, whether a span of random text keeps it."""
        kept = np.ones(self.size, bool)
        kept[self._facts["special"] + (self._facts["unspoken"] if spoken_only else [])] = False
        return kept

    def encode_words(self, words: Sequence[str], job: Job) -> list[list[int]]:
        return self.tokenizer.encode([self._facts["word_prefix"] + word for word in words], job=job)

    def header(self, title: Sequence[int], description: Sequence[int], tags: Sequence[int]) -> Array:
        """The tokens that open an audio_text_matching row."""
        parts = zip(self.tokenizer.encode(HEADINGS), (title, description, tags), strict=True)
        ids = [token for heading, body in parts for token in (START, *heading, *body)]
        return np.array([*ids, END][:_MAX_HEADER_TOKENS], self.dtype)
