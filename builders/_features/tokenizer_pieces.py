"""Encodes a very long text in pieces, to bound memory, with the same ids as if it were encoded whole.

Only a word that is longer than the context may be split differently, where a piece ends in it.
"""

from collections.abc import Callable, Iterator, Sequence

_PIECE_CHARACTERS = 250_000  # a longer text is encoded in pieces
_CONTEXT_CHARACTERS = 500  # on each side of a cut
_CUTS_TRIED = 64

Encode = Callable[[str], list[int]]


def has_long(texts: Sequence[str]) -> bool:
    return max(map(len, texts), default=0) > _PIECE_CHARACTERS


def ids_in_pieces(text: str, encode: Encode) -> Iterator[list[int]]:
    """The ids of a text, a bounded number at a time.

    Each piece is encoded after some context, whose ids are then left out. So it gets none of what a tokenizer adds
    at the start of a text, such as a space.
    """
    start, context = 0, ""
    while start < len(text):
        end = len(text) if len(text) - start <= _PIECE_CHARACTERS else _cut(text, start + _PIECE_CHARACTERS, encode)
        ids = _ids_after(context, text[start:end], encode)
        yield encode(text[start:end]) if ids is None else ids
        start, context = end, text[end - _CONTEXT_CHARACTERS : end]


def _cut(text: str, end: int, encode: Encode) -> int:
    """A place shortly before `end` that no token spans, if possible at the end of a word."""
    near = range(end, end - _CONTEXT_CHARACTERS, -1)
    word_ends = [place for place in near if text[place].isspace() and not text[place - 1].isspace()]
    for cut in [*word_ends[: _CUTS_TRIED // 2], *near][:_CUTS_TRIED]:
        context, following = text[cut - _CONTEXT_CHARACTERS : cut], text[cut : cut + _CONTEXT_CHARACTERS]
        if _ids_after(context, following, encode) is not None:
            return cut
    return end


def _ids_after(context: str, text: str, encode: Encode) -> list[int] | None:
    """The ids that a text adds to those of its context, or None if it changes those."""
    before, ids = encode(context) if context else [], encode(context + text)
    return ids[len(before) :] if ids[: len(before)] == before else None
