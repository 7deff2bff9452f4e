"""How many frames each token lasts, and the random cuts that make pieces and segments of the tokens."""

import math
from collections.abc import Sequence
from difflib import SequenceMatcher

import numpy as np

from shardkit.builders._recipes._clips import Clip
from shardkit.builders._recipes._spoken import TimedWord
from shardkit.builders._recipes._types import Array
from shardkit.builders._recipes.tts.settings import MAX_FRAMES, TtsSettings

_MAX_LETTERS_TO_MATCH = 5000  # about six minutes of speech; matching is quadratic
_LEAST_SHARE_MATCHED = 0.5


def given_durations(clip: Clip, tokens: int, settings: TtsSettings) -> Array:
    """The column token_duration, with a place for [BOS] and one for [EOS] whether or not it has them."""
    durations = clip.whole_numbers(clip.cell("token_duration"), "token_duration", MAX_FRAMES)
    for bos, eos in ((True, True), (False, False), (settings.bos, settings.eos)):
        if len(durations) == tokens + bos + eos:
            return np.pad(durations, (int(not bos), int(not eos)))
    detail = f"{len(durations)} for {tokens} tokens, [BOS] and [EOS]; pass the --tokenizer that they were made for"
    clip.fail("the wrong number of token durations", detail)


def token_starts_s(clip: Clip, text: str, offsets: Sequence[int], words: Sequence[TimedWord]) -> Array:
    """When each token starts, given its offset in the text, and then when the last word ends.

    Letters share their word's time equally. They are matched one by one, because an aligner's words differ from the
    text in case, punctuation, spacing and numerals. What lies between matched letters shares the time between them.
    """
    places, written = _letters(text)
    spoken, edges_s = "", []
    for word in sorted(words, key=lambda word: word.start_s):
        letters = _letters(word.text)[1]
        step_s = (word.end_s - word.start_s) / max(1, len(letters))
        edges_s += [(word.start_s + i * step_s, word.start_s + (i + 1) * step_s) for i in range(len(letters))]
        spoken += letters
    if written == spoken:
        pairs = [(i, i) for i in range(len(written))]
    elif max(len(written), len(spoken)) > _MAX_LETTERS_TO_MATCH:
        clip.fail("a long text that differs from its timed words", "cut the clip, or give token_duration")
    else:
        blocks = SequenceMatcher(None, written, spoken, autojunk=False).get_matching_blocks()
        pairs = [(a + i, b + i) for a, b, size in blocks for i in range(size)]
    if len(pairs) <= _LEAST_SHARE_MATCHED * len(written):
        clip.fail("timed words that do not match the text", f"{len(pairs)} of {len(written)} letters match")
    # A letter ends just short of the next, so that a token which starts at a letter gets that letter's start.
    anchors = [places[a] + side for a, _ in pairs for side in (0, 0.999)]
    times_s = np.maximum.accumulate([edge for _, b in pairs for edge in edges_s[b]])
    first_s, last_s = min(word.start_s for word in words), max(word.end_s for word in words)
    starts_s = np.interp([*offsets, len(text)], [-0.001, *anchors, len(text)], [first_s, *times_s, last_s])
    return np.maximum.accumulate(starts_s)


def _letters(text: str) -> tuple[list[int], str]:
    places = [place for place, character in enumerate(text) if character.isalnum()]
    return places, "".join(text[place].lower()[0] for place in places)


def random_lengths(total: int, bounds: tuple[int, int], rng: np.random.Generator) -> list[int]:
    """Lengths that sum to `total`, each log-uniform within the bounds but for the last, which takes what is left."""
    low, high = bounds
    lengths = []
    while total > 0:
        gap = min(high, max(low, math.floor(low * (high / low) ** rng.random() + 0.5)))
        lengths.append(min(gap, total))
        total -= gap
    return lengths


def random_segments(
    durations: Array, frames: int, settings: TtsSettings, rng: np.random.Generator
) -> list[tuple[int, int]]:
    """(tokens without [BOS] and [EOS], frames) of each segment. Each has a frame, and together they have all."""
    tokens, ends = len(durations) - 2, durations.cumsum().tolist()
    # Unless they are merged, the text's own [BOS] and [EOS] are cut along with it.
    bos, eos = (int(mark and not settings.merge_endpoints) for mark in (settings.bos, settings.eos))
    segments, cut, token, frame = [], -bos, 0, 0
    for length in random_lengths(bos + tokens + eos, settings.segment_tokens, rng)[:-1]:
        cut += length
        if frame < ends[cut] < frames:
            segments.append((cut - token, ends[cut] - frame))
            token, frame = cut, ends[cut]
    return [*segments, (tokens - token, frames - frame)]
