"""Where the words of a text are, also in scripts without spaces."""

import re
import unicodedata
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator
from itertools import pairwise

from shardkit.builders._sources.transcripts.model import Cue, Span

_KANA = "\u3041-\u3096\u309d-\u309f\u30a1-\u30fa\u30fc-\u30ff\uff66-\uff9d"
_CJK = f"{_KANA}\u3005-\u3007\u3400-\u4dbf\u4e00-\u9fff\uf900-\ufaff\U00020000-\U000323af"
_UNSPACED = re.compile(f"[{_CJK}\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff]")  # with Thai, Lao, Burmese and Khmer
_OPENING = "「『（〈《“‘(\"'"
_SMALL_KANA = "ぁぃぅぇぉっゃゅょゎァィゥェォッャュョヮー々"
_SYLLABLE = re.compile(rf"[^\w]*+(?:[{_CJK}][{_SMALL_KANA}]*+[^\w{_OPENING}]*+|[^{_CJK}{_OPENING[:5]}]++)|\W++")
_TOKEN = re.compile(r"\S+")
# Signs that are read aloud: of currency, of units and other letterlike ones, and of arithmetic.
_SIGNS = "$¢-¥\u20a0-\u20cf฿＄￠￡￥￦°‰§©®\u2100-\u214f\u3380-\u33df%％&＆+＋=＝±×÷√∞≈≠≤≥@"
_SPOKEN = re.compile(rf"[^\W_]|^[(\"“]?[{_SIGNS}]{{1,2}}[.,;:!?)\"”、。，]{{0,2}}$")
_CJK_EDGE = f"[{_CJK}、。，！？：；「」『』]"
_CJK_BREAK = re.compile(rf"(?<={_CJK_EDGE})[^\S\n]*+\n\s*+(?={_CJK_EDGE})")
_JOINED = re.compile(f"(?:{_CJK_EDGE}|{_UNSPACED.pattern}){{2}}")
_LONGEST_TIMED_WORD = 8


def is_spoken(text: str) -> bool:
    return _SPOKEN.search(text) is not None


def unspoken_symbols(cues: Iterable[Cue]) -> int:
    """How many symbols stand alone and are no words, such as emoji and arrows. Punctuation does not count."""
    alone = (token for cue in cues if not cue.text.isascii() for token in cue.text.split() if not is_spoken(token))
    return sum(unicodedata.category(character)[0] == "S" for token in alone for character in token)


def word_offsets(text: str, cuts: list[int]) -> Iterator[tuple[int, int]]:
    """Each word's start and stop. Chinese and Japanese part at the `cuts` that a file's word times make, or else
    after each character."""
    unspaced = _UNSPACED.search(text)
    for token in _TOKEN.finditer(text):
        if unspaced and _UNSPACED.search(token[0]):
            yield from _unspaced_offsets(text, *token.span(), cuts)
        elif _SPOKEN.search(token[0]):
            yield token.span()


def _unspaced_offsets(text: str, first: int, stop: int, cuts: list[int]) -> Iterator[tuple[int, int]]:
    inner = cuts[bisect_right(cuts, first) : bisect_left(cuts, stop)]
    edges = [first, *(cut for cut in inner if text[cut].isalnum() and not text[cut - 1 : cut + 1].isascii()), stop]
    for start, end in pairwise(edges):
        whole = cuts and end - start <= _LONGEST_TIMED_WORD
        for a, b in [(start, end)] if whole else (match.span() for match in _SYLLABLE.finditer(text, start, end)):
            if _SPOKEN.search(text[a:b]):
                yield a, b


def spaced(words: Iterable[Span]) -> Iterator[Span]:
    """A list of words as running text."""
    last = ""
    for word in words:
        if text := word.text.strip():
            joined = not last or (not last.isascii() and _JOINED.fullmatch(last + text[0]))
            yield Span(text if joined else " " + text, word.start_s, word.end_s)
            last = text[-1]


def one_line(texts: Iterable[str]) -> str:
    return " ".join(_CJK_BREAK.sub("", "\n".join(texts)).split())
