"""Where words begin, worked out from token ids alone, so that stored rows can be masked by word at any later time."""

import json
import re
import unicodedata
from collections.abc import Callable
from itertools import accumulate

import numpy as np

from shardkit.builders._recipes._types import Array
from shardkit.builders._recipes.objectives.components.vocabulary import Vocabulary

_HAN = r"\u3400-\u4dbf\u4e00-\u9fff\uf900-\ufaff\U00020000-\U000323af"
_HAN_OR_STRAY_BYTE = re.compile(rf"[{_HAN}\udc80-\udcff]")
_HAN_RUN_OR_SIGN = re.compile(rf"([{_HAN}]+)|[^\w\s\x00-\x7f]")
_BYTE_TOKEN = re.compile(r"<0x([0-9A-F]{2})>")
# Byte-level tokenizers write each byte that is not a visible Latin-1 character as the next code point from 256.
_HIDDEN_BYTES = {256 + n: byte for n, byte in enumerate([*range(33), *range(127, 161), 173])}


class Words:
    """Spaces and punctuation separate words, as in BERT. Chinese has no spaces, so jieba segments it."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        description = json.loads(vocabulary.tokenizer.data)
        model, tokenizer = description["model"], vocabulary.tokenizer
        prefix, suffix = model.get("continuing_subword_prefix") or "", model.get("end_of_word_suffix") or ""
        byte_level = '"ByteLevel"' in json.dumps([description.get("pre_tokenizer"), description.get("decoder")])
        spell: Callable[[str], bytes] = _byte_level if byte_level else _plain
        specials = set(tokenizer.special_ids)

        self._spelling: list[bytes] = []
        self._opens, self._closes, self._needs_context = np.zeros((3, vocabulary.size), bool)
        for number in range(vocabulary.size):
            token = tokenizer.token(number) or ""
            whole = number in specials or model.get("type") == "WordLevel"
            spelling = b" " if whole else spell(token.removeprefix(prefix).removesuffix(suffix)) or b" "
            text = spelling.decode(errors="surrogateescape")
            marked = not token.startswith(prefix) if prefix else text[0].isspace() or _is_mark(text[0])
            self._opens[number] = whole or marked
            self._closes[number] = whole or (token.endswith(suffix) if suffix else not prefix and _ends_word(text))
            self._needs_context[number] = _HAN_OR_STRAY_BYTE.search(text) is not None
            self._spelling.append(spelling)
        self._sizes = np.array([len(spelling) for spelling in self._spelling])

    def starts(self, ids: Array) -> Array:
        """For [rows, width] ids, True at each token that begins a word."""
        starts: Array = self._opens[ids]
        starts[:, 1:] |= self._closes[ids[:, :-1]]
        for row in np.flatnonzero(self._needs_context[ids].any(1)):
            self._segment(ids[row], starts[row])
        return starts

    def _segment(self, ids: Array, starts: Array) -> None:
        """Correct `starts` within and beside runs of Chinese, and punctuation whose bytes lie in several tokens."""
        import rjieba

        data = b"".join([self._spelling[number] for number in ids.tolist()])
        text = data.decode(errors="surrogateescape")
        inside, edge = np.zeros((2, len(data) + 1), bool)
        done = at = 0
        for run in _HAN_RUN_OR_SIGN.finditer(text):
            if not run[1] and not _is_mark(run[0]):
                continue
            at += len(text[done : run.start()].encode(errors="surrogateescape"))
            words = rjieba.cut(run[1]) if run[1] else [run[0]]
            edges = list(accumulate((len(word.encode()) for word in words), initial=at))
            inside[at : edges[-1]], edge[edges] = True, True
            done, at = run.end(), edges[-1]
        sizes = self._sizes[ids]
        offsets = sizes.cumsum() - sizes
        starts[:] = edge[offsets] | (starts & ~inside[offsets])


def _byte_level(token: str) -> bytes:
    return token.translate(_HIDDEN_BYTES).encode("latin-1", "replace")


def _plain(token: str) -> bytes:
    byte = _BYTE_TOKEN.fullmatch(token)
    return bytes.fromhex(byte[1]) if byte else token.replace("▁", " ").encode()


def _is_mark(character: str) -> bool:
    return unicodedata.category(character)[0] in "PS"


def _ends_word(text: str) -> bool:
    # A lone space is the beginning of the word that follows it.
    return _is_mark(text[-1]) or (text[-1].isspace() and text[-1] != " ")
