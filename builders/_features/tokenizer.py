"""Tokenizers, kept as the bytes of a tokenizer.json."""

import json
import os
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardkit._errors import ShardkitError, UsageError
from shardkit._extras import require
from shardkit.builders._features import tokenizer_json
from shardkit.builders._features.tokenizer_coverage import Coverage
from shardkit.builders._features.tokenizer_files import read_tokenizer
from shardkit.builders._features.tokenizer_pieces import has_long, ids_in_pieces
from shardkit.builders._features.tokenizer_siglip import correct_published, is_siglip
from shardkit.builders._job import Job
from shardkit.builders._sources.machine import raise_if_not_the_input

MAX_TRAINING_CHARACTERS = 20_000_000
_BATCH_CHARACTERS = 100_000  # an encoding takes about 100 bytes a token until it is dropped
_PARALLELISM = "TOKENIZERS_PARALLELISM"
_PAD_TOKENS = ("[PAD]", "<pad>", "<|PAD|>", "<|pad|>", "<PAD>", "<|padding|>")
_LONG_WORD = re.compile(r"(\S{64}|\s{64})")
_BREAK = "\ufdd0"  # Unicode keeps this character for a program's own use


def make_tokenizer(
    name: str | os.PathLike[str] | None,
    texts: Iterable[str] = (),
    *,
    special_tokens: Sequence[str] = (),
    vocab_size: int = 32768,
) -> "Tokenizer":
    """Load the tokenizer `name` or, if that is None, train one on `texts`.

    Call it in `Recipe.prepare`, and return its `data` as the asset "tokenizer.json". Workers and training jobs then
    all have the same one.

    Args:
        name: a tokenizer.json, a vocab.txt or vocab.json, a SentencePiece model, a folder that holds one, or a name on
            the Hugging Face hub. With a name, the other arguments are not used.
        texts: what a lower-case, byte-level BPE is trained on. Only the first 20 million characters are read.
        special_tokens: they get the first ids of the trained tokenizer.
        vocab_size: the size of the trained vocabulary. It is smaller if the texts run out of pairs to merge.

    Example:
        >>> tokenizer = text.make_tokenizer(None, ["a cat", "a hat"], special_tokens=["[PAD]"], vocab_size=300)
        >>> assets = {"tokenizer.json": tokenizer.data}
    """
    if name is None:
        return Tokenizer(_train_bpe(texts, special_tokens, vocab_size))
    return Tokenizer(read_tokenizer(os.fspath(name)), os.fspath(name))


def _train_bpe(texts: Iterable[str], specials: Sequence[str], vocab_size: int) -> bytes:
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


class Tokenizer:
    """Turns text into token ids and back. Get one from `make_tokenizer`, or from a dataset's "tokenizer.json" asset.

    It never truncates, pads or applies BPE dropout. Text that spells a special token is encoded as plain text.

    Args:
        data: the bytes of a tokenizer.json, which stay available as `data`.
        name: the name to show in errors.

    It has two more attributes:

    special_ids: the set of the ids of its special tokens.
    pad_id: the id of its padding token, or None if it has none.

    Example:
        >>> tokenizer = text.Tokenizer(assets["tokenizer.json"])
        >>> tokenizer.pad_id, tokenizer.decode(tokenizer.encode(["a cat"])[0])
        (0, ' a cat')
    """

    def __init__(self, data: bytes, name: str = "tokenizer.json") -> None:
        self.data, self._stock = data, _parse(data, name)
        added = self._stock.get_added_tokens_decoder()
        self.special_ids: frozenset[int] = frozenset(index for index, token in added.items() if token.special)
        stated = [self._stock.padding["pad_token"]] if self._stock.padding else ["</s>"] * is_siglip(data)
        self.pad_id = next((i for i in map(self.token_id, [*stated, *_PAD_TOKENS]) if i is not None), None)

    @cached_property
    def vocab_size(self) -> int:
        """One more than the largest id, which is the number of rows that an embedding needs."""
        return int(max(self._stock.get_vocab().values(), default=-1)) + 1

    @cached_property
    def _encoder(self) -> Any:
        encoder = _for_text(self._stock)
        if not self._spells_specials(encoder):
            return encoder
        document = json.loads(self._stock.to_str())
        tokenizer_json.hide_specials(document)
        correct_published(document)
        return _for_text(_parse(json.dumps(document).encode()))

    def with_added_tokens(self, tokens: Sequence[str], *, special: bool = False) -> "Tokenizer":
        """A copy with these tokens added. They are never split, and those that it lacked take the next ids.

        With `special`, they are special tokens, which encoding a text never produces.
        """
        if not tokens:
            return self
        tokenizer, added_token = _parse(self.data), require("tokenizers", "build").AddedToken
        added = [added_token(_valid(token), normalized=False, special=special) for token in tokens]
        (tokenizer.add_special_tokens if special else tokenizer.add_tokens)(added)
        return Tokenizer(_dump(tokenizer))

    def with_specials_first(self, tokens: Sequence[str]) -> "Tokenizer":
        """A copy with these special tokens at ids 0 to n-1, and every other token after them in its old order."""
        if all(self.token_id(token) == index and index in self.special_ids for index, token in enumerate(tokens)):
            return self
        document = json.loads(_parse(self.data).to_str())
        tokenizer_json.put_first(document, tokens)
        return Tokenizer(_dump(_parse(json.dumps(document).encode())))

    def __reduce__(self) -> tuple[type["Tokenizer"], tuple[bytes]]:
        return Tokenizer, (self.data,)

    def token_id(self, token: str) -> int | None:
        """The id of a token, or None if it has none."""
        found: int | None = self._stock.token_to_id(_valid(token))
        return found

    def token(self, index: int) -> str | None:
        """The token with an id, or None if there is none."""
        found: str | None = self._stock.id_to_token(index)
        return found

    def encode(
        self, texts: Sequence[str], *, add_special_tokens: bool = False, job: Job | None = None
    ) -> list[list[int]]:
        """The token ids of each text. `add_special_tokens` adds the tokenizer's own marks, such as [CLS] and [SEP].

        With a `job`, unknown tokens and characters are counted, and the build warns if they make up 3% or more.
        """
        if not add_special_tokens and has_long(texts):
            encoded = [ids.tolist() for ids in self._arrays(texts)]
        else:
            encoded = [each.ids for each in _encodings(self._encoder, texts, "encode_batch_fast", add_special_tokens)]
        self._count(texts, chain.from_iterable(encoded), job)
        return encoded

    def encode_flat(
        self, texts: Sequence[str], *, job: Job | None = None
    ) -> tuple[NDArray[np.int32], NDArray[np.int64]]:
        """As `encode`, but as two arrays: the ids of all the texts joined, and the number of ids of each text."""
        if has_long(texts):
            arrays = list(self._arrays(texts))
            ids, lengths = np.concatenate(arrays), np.array(list(map(len, arrays)), np.int64)
        else:
            encoded = self.encode(texts)
            lengths = np.fromiter(map(len, encoded), np.int64, len(encoded))
            ids = np.fromiter(chain.from_iterable(encoded), np.int32, int(lengths.sum()))
        self._count(texts, ids, job)
        return ids, lengths

    def encode_offsets(
        self, texts: Sequence[str], *, job: Job | None = None
    ) -> list[tuple[list[int], list[tuple[int, int]]]]:
        """As `encode`, but each text gives a pair: its ids, and the (start, end) of the characters of each token."""
        encoded = [(each.ids, each.offsets) for each in _encodings(self._encoder, texts, "encode_batch", False)]
        self._count(texts, (token for ids, _ in encoded for token in ids), job)
        return encoded

    def escape(self, text: str, keep: Collection[str] = ()) -> str:
        """The text with a mark in each special token that it spells, so that `encode_rendered` reads that as text.

        A start of one at the text's end is marked too. The tokens in `keep` are left as they are.
        """
        spelled, starts = self._spellings
        text = spelled.sub(lambda found: found[0] if found[1] in keep else found[0] + _BREAK, text)
        return text + _BREAK if text.endswith(starts) else text

    def encode_rendered(
        self, text: str, *, add_special_tokens: bool = False
    ) -> tuple[list[int], list[tuple[int, int]]] | None:
        """As `encode_offsets`, for one text in which a template has written special tokens around escaped texts.

        Returns None if the tokenizer has no other ids for an escaped token than its special one.
        """
        found = next(_encodings(self._rendered_encoder, [text], "encode_batch", add_special_tokens))
        ids, offsets = found.ids, found.offsets
        specials = (span for token, span in zip(ids, offsets, strict=True) if token in self.special_ids)
        if _BREAK in text and any(_BREAK in text[start:end].strip(_BREAK) for start, end in specials):
            return None
        return ids, offsets

    @cached_property
    def _spellings(self) -> tuple[re.Pattern[str], tuple[str, ...]]:
        """What finds the first character of a special token, and the tokens' proper starts."""
        tokens = sorted((str(self.token(index)) for index in self.special_ids), key=len, reverse=True)
        starts = {token[:end] for token in tokens for end in range(1, len(token))}
        return re.compile(f"(?=({'|'.join(map(re.escape, tokens)) or '(?!)'})).", re.DOTALL), tuple(starts)

    @cached_property
    def _rendered_encoder(self) -> Any:
        """Special tokens are found before a text is normalised, and only then are the marks taken out."""
        encoder, steps = _for_text(_parse(self.data)), require("tokenizers", "build").normalizers
        encoder.encode_special_tokens = False
        own = [] if encoder.normalizer is None else [encoder.normalizer]
        encoder.normalizer = steps.Sequence([steps.Replace(_BREAK, ""), *own])
        return encoder

    @cached_property
    def _coverage(self) -> Coverage:
        return Coverage(json.loads(self.data), self._stock.normalizer)

    def _count(self, texts: Sequence[str], ids: Iterable[int], job: Job | None) -> None:
        if job:
            self._coverage.count(map(_valid, texts), ids, job)

    def decode(self, ids: Iterable[int]) -> str:
        """The text of some token ids, including any special tokens."""
        return str(self._stock.decode([int(index) for index in ids], skip_special_tokens=False))

    def _arrays(self, texts: Sequence[str]) -> Iterator[NDArray[np.int32]]:
        for text in texts:
            yield np.fromiter(chain.from_iterable(ids_in_pieces(text, self._ids)), np.int32)

    def _ids(self, text: str) -> list[int]:
        ids: list[int] = next(_encodings(self._encoder, [text], "encode_batch_fast", False)).ids
        return ids

    def _spells_specials(self, encoder: Any) -> bool:
        """Whether plain text can be encoded as a special token. Splitting at punctuation usually prevents that."""
        if type(self._stock.model).__name__ not in ("BPE", "WordPiece"):
            return True
        tokens = {index: str(self.token(index)) for index in self.special_ids}
        probes = [f"{token} .{token}1{token}\n{token}" for token in tokens.values()]
        try:
            encoded = [found.ids for found in _encodings(encoder, probes, "encode_batch_fast", False)]
        except ShardkitError as error:
            raise_if_not_the_input(error, "a tokenizer")
            return True
        return any(index in ids for index, ids in zip(tokens, encoded, strict=True))


def _encodings(encoder: Any, texts: Sequence[str], method: str, add_special_tokens: bool) -> Iterator[Any]:
    if isinstance(texts, str):
        raise UsageError("a Tokenizer encodes a list of texts; give [text] for one")
    for batch in _batches(texts):
        with _explained("the tokenizer cannot encode some text", "give another"), _one_thread():
            encodings = getattr(encoder, method)(batch, add_special_tokens=add_special_tokens)
        yield from encodings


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
    """Keep the library on one thread. Its thread pool would outlive the call and break a later fork."""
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
    """The text with "?" for each lone surrogate, which the library refuses."""
    return text if text.isascii() else text.encode(errors="replace").decode()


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
    """The text to train on. Long words are cut, since training time grows with the square of their length."""
    left = MAX_TRAINING_CHARACTERS
    for text in texts:
        for start in range(0, min(len(text), left), _BATCH_CHARACTERS):
            yield from filter(None, _LONG_WORD.split(_valid(text[start : min(start + _BATCH_CHARACTERS, left)])))
        left -= len(text) + 1
        if left <= 0:
            return
