"""Tokenizers, kept as the bytes of a tokenizer.json. This is the only module that imports `tokenizers`."""

import json
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardkit._errors import ShardkitError, UsageError, require
from shardkit.builders._features import tokenizer_json
from shardkit.builders._features.tokenizer_files import read_tokenizer
from shardkit.builders._sources.machine import raise_if_not_the_input

MAX_TRAINING_CHARACTERS = 20_000_000
_BATCH_CHARACTERS = 100_000  # an encoding takes about 100 bytes a token until it is dropped
_PIECE_CHARACTERS = 250_000  # a longer text is encoded in pieces
_CONTEXT_CHARACTERS = 500  # on each side of a cut
_CUTS_TRIED = 64
_PARALLELISM = "TOKENIZERS_PARALLELISM"
_PAD_TOKENS = ("[PAD]", "<pad>", "<|PAD|>", "<|pad|>", "<PAD>", "<|padding|>")
_LONG_WORD = re.compile(r"(\S{64}|\s{64})")


def load_tokenizer(spec: str) -> bytes:
    """A tokenizer.json, a BERT vocab.txt, a folder that holds either, or a name on the Hugging Face hub."""
    data = read_tokenizer(spec)
    _parse(data, spec)
    return data


def train_bpe(texts: Iterable[str], specials: Sequence[str], vocab_size: int) -> bytes:
    """A lower-case, byte-level BPE with the specials first, from the first MAX_TRAINING_CHARACTERS of the texts.

    It is smaller than `vocab_size` if the texts run out of pairs to merge.
    """
    if vocab_size < 256 + len(specials):
        raise UsageError(f"vocab_size is {vocab_size}, but must be at least {256 + len(specials)}, to hold every byte")
    library = require("tokenizers", "build")
    tokenizer = library.Tokenizer(library.models.BPE())
    tokenizer.normalizer = library.normalizers.Sequence([library.normalizers.NFC(), library.normalizers.Lowercase()])
    tokenizer.pre_tokenizer = library.pre_tokenizers.ByteLevel(add_prefix_space=True)
    tokenizer.decoder = library.decoders.ByteLevel()
    trainer = library.trainers.BpeTrainer(
        vocab_size=vocab_size,
        special_tokens=list(specials),
        initial_alphabet=library.pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    sample = list(_sample(texts))  # read first, so that an error in reading is raised as itself
    with _one_thread():
        tokenizer.train_from_iterator(sample, trainer)
    return _dump(tokenizer)


def with_specials_first(data: bytes, specials: Sequence[str]) -> bytes:
    """The same tokenizer with the specials at ids 0 to n-1, and every other token after them in its old order."""
    tokenizer = _parse(data)
    marked = {token.content for token in tokenizer.get_added_tokens_decoder().values() if token.special}
    if all(token in marked and tokenizer.token_to_id(token) == index for index, token in enumerate(specials)):
        return data
    document = json.loads(tokenizer.to_str())
    tokenizer_json.put_first(document, specials)
    return _dump(_parse(json.dumps(document).encode()))


def with_added_tokens(data: bytes, tokens: Sequence[str], special: bool) -> bytes:
    """The same tokenizer with these tokens, each kept whole. New ones take the next ids."""
    if not tokens:
        return data
    tokenizer, added_token = _parse(data), require("tokenizers", "build").AddedToken
    added = [added_token(_valid(token), normalized=False, special=special) for token in tokens]
    (tokenizer.add_special_tokens if special else tokenizer.add_tokens)(added)
    return _dump(tokenizer)


class Tokenizer:
    """Never truncates, pads or drops merges at random. Text that spells a special token stays text.

    size: one more than the largest id. pad_id: None if it has no padding token.
    """

    def __init__(self, data: bytes) -> None:
        self._data, self._stock = data, _parse(data)
        added = self._stock.get_added_tokens_decoder()
        self.special_ids: frozenset[int] = frozenset(index for index, token in added.items() if token.special)
        self.size: int = max(self._stock.get_vocab().values(), default=-1) + 1
        stated = [self._stock.padding["pad_token"]] if self._stock.padding else []
        self.pad_id = next((i for i in map(self.token_id, [*stated, *_PAD_TOKENS]) if i is not None), None)
        self._encoder = _for_text(self._stock)
        if self._spells_specials():
            document = json.loads(self._stock.to_str())
            tokenizer_json.hide_specials(document)
            self._encoder = _for_text(_parse(json.dumps(document).encode()))

    def __reduce__(self) -> tuple[type["Tokenizer"], tuple[bytes]]:
        return Tokenizer, (self._data,)

    def token_id(self, token: str) -> int | None:
        found: int | None = self._stock.token_to_id(_valid(token))
        return found

    def token(self, index: int) -> str | None:
        found: str | None = self._stock.id_to_token(index)
        return found

    def encode(self, texts: Sequence[str], wrap: bool = False) -> list[list[int]]:
        """With `wrap`, each gets the tokenizer's own marks, such as [CLS] and [SEP]."""
        if not wrap and _has_long(texts):
            return [ids.tolist() for ids in self._arrays(texts)]
        return [encoding.ids for encoding in self._encodings(texts, "encode_batch_fast", wrap)]

    def encode_flat(self, texts: Sequence[str]) -> tuple[NDArray[np.int32], NDArray[np.int64]]:
        """All the ids, joined, and how many each text has."""
        if _has_long(texts):
            arrays = list(self._arrays(texts))
            return np.concatenate(arrays), np.array(list(map(len, arrays)), np.int64)
        encoded = self.encode(texts)
        lengths = np.fromiter(map(len, encoded), np.int64, len(encoded))
        return np.fromiter(chain.from_iterable(encoded), np.int32, int(lengths.sum())), lengths

    def encode_offsets(self, texts: Sequence[str]) -> list[tuple[list[int], list[tuple[int, int]]]]:
        """For each text, its ids and the range of characters that each came from."""
        return [(encoding.ids, encoding.offsets) for encoding in self._encodings(texts, "encode_batch", False)]

    def decode(self, ids: Iterable[int]) -> str:
        """Special tokens are shown."""
        return str(self._stock.decode([int(index) for index in ids], skip_special_tokens=False))

    def _arrays(self, texts: Sequence[str]) -> Iterator[NDArray[np.int32]]:
        for text in texts:
            yield np.fromiter(chain.from_iterable(self._pieces(text)), np.int32)

    def _pieces(self, text: str) -> Iterator[list[int]]:
        """The ids of a text, a bounded number at a time.

        Each piece is encoded after some context, whose ids are then left out. So it gets none of what a tokenizer adds
        at the start of a text, such as a space.
        """
        start, context = 0, ""
        while start < len(text):
            end = len(text) if len(text) - start <= _PIECE_CHARACTERS else self._cut(text, start + _PIECE_CHARACTERS)
            ids = self._ids_after(context, text[start:end])
            yield self._ids(text[start:end]) if ids is None else ids
            start, context = end, text[end - _CONTEXT_CHARACTERS : end]

    def _cut(self, text: str, end: int) -> int:
        """A place shortly before `end` that no token spans, if possible at the end of a word."""
        near = range(end, end - _CONTEXT_CHARACTERS, -1)
        word_ends = [place for place in near if text[place].isspace() and not text[place - 1].isspace()]
        for cut in [*word_ends[: _CUTS_TRIED // 2], *near][:_CUTS_TRIED]:
            context, following = text[cut - _CONTEXT_CHARACTERS : cut], text[cut : cut + _CONTEXT_CHARACTERS]
            if self._ids_after(context, following) is not None:
                return cut
        return end

    def _ids_after(self, context: str, text: str) -> list[int] | None:
        """The ids that a text adds to those of its context, or None if it changes those."""
        before, ids = self._ids(context) if context else [], self._ids(context + text)
        return ids[len(before) :] if ids[: len(before)] == before else None

    def _ids(self, text: str) -> list[int]:
        ids: list[int] = next(self._encodings([text], "encode_batch_fast", False)).ids
        return ids

    def _encodings(self, texts: Sequence[str], method: str, wrap: bool) -> Iterator[Any]:
        for batch in _batches(texts):
            with _explained("the tokenizer cannot encode some text", "give another"), _one_thread():
                encodings = getattr(self._encoder, method)(batch, add_special_tokens=wrap)
            yield from encodings

    def _spells_specials(self) -> bool:
        """Whether text can match a special token's entry in the model. Mostly, cuts at punctuation prevent it."""
        if type(self._stock.model).__name__ not in ("BPE", "WordPiece"):
            return True
        tokens = {index: str(self.token(index)) for index in self.special_ids}
        try:
            encoded = self.encode([f"{token} .{token}1{token}\n{token}" for token in tokens.values()])
        except ShardkitError as error:
            raise_if_not_the_input(error, "a tokenizer")
            return True
        return any(index in ids for index, ids in zip(tokens, encoded, strict=True))


def _parse(data: bytes, name: str = "tokenizer.json") -> Any:
    library = require("tokenizers", "build")
    advice = "give a tokenizer.json as `save_pretrained` writes it, a vocab.txt or a hub name"
    with _explained(f"{name} is not a valid tokenizer", advice):
        return library.Tokenizer.from_buffer(data)


@contextmanager
def _explained(fault: str, advice: str) -> Iterator[None]:
    try:
        yield
    except BaseException as error:  # the library raises plain Exceptions, and a panic in Rust is not even one
        if not isinstance(error, Exception) and type(error).__name__ != "PanicException":
            raise
        raise_if_not_the_input(error, "a tokenizer or its text")
        raise ShardkitError(f"{fault} ({str(error)[:200]}); {advice}") from None


def _dump(tokenizer: Any) -> bytes:
    return str(tokenizer.to_str()).encode()


def _for_text(tokenizer: Any) -> Any:
    tokenizer.no_truncation()
    tokenizer.no_padding()
    tokenizer.encode_special_tokens = True
    if getattr(tokenizer.model, "dropout", None):
        tokenizer.model.dropout = None
    return tokenizer


@contextmanager
def _one_thread() -> Iterator[None]:
    """The library reads this variable at each call. Its pool of threads would outlive the call and break a fork."""
    before = os.environ.get(_PARALLELISM)
    os.environ[_PARALLELISM] = "false"
    try:
        yield
    finally:
        if before is None:
            os.environ.pop(_PARALLELISM, None)
        else:
            os.environ[_PARALLELISM] = before


def _valid(text: str) -> str:
    """Half a surrogate pair becomes "?"."""
    return text if text.isascii() else text.encode(errors="replace").decode()


def _has_long(texts: Sequence[str]) -> bool:
    return max(map(len, texts), default=0) > _PIECE_CHARACTERS


def _batches(texts: Iterable[str]) -> Iterator[list[str]]:
    batch, characters = [], 0
    for text in texts:
        batch.append(_valid(text))
        characters += len(text)
        if characters >= _BATCH_CHARACTERS:
            yield batch
            batch, characters = [], 0
    if batch:
        yield batch


def _sample(texts: Iterable[str]) -> Iterator[str]:
    """Training takes time that grows with the square of a word's length, so long ones are cut."""
    left = MAX_TRAINING_CHARACTERS
    for text in texts:
        for start in range(0, min(len(text), left), _BATCH_CHARACTERS):
            yield from filter(None, _LONG_WORD.split(_valid(text[start : min(start + _BATCH_CHARACTERS, left)])))
        left -= len(text) + 1
        if left <= 0:
            return
