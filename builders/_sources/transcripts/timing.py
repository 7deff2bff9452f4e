"""From cues to words that all have times."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import accumulate, pairwise

from shardkit.builders._sources.transcripts.model import MAX_WORDS, Cue, Word, limited
from shardkit.builders._sources.transcripts.splitting import is_spoken, word_offsets

_LETTER_S = 0.07  # ordinary speech
_FASTEST_LETTER_S = 0.025
_WAIT_S = 1.0  # how far past its end a cue waits for an earlier one to finish
_LONGEST_OVERLAP_S = 10.0  # cues that share more time are signs or titles


def usual_duration_s(texts: Iterable[str]) -> float:
    return _LETTER_S * sum(map(_weight, texts))


def _longest_s(text: str) -> float:
    return max(1.0, 2 * usual_duration_s(text.split()))


def _weight(text: str) -> int:
    """About how many letters long a word sounds. A digit or a Chinese character takes as long as three."""
    if text.isascii() and text.isalpha():
        return len(text) + 1
    return 1 + sum(3 if c.isdigit() or (c >= "\u3040" and c.isalpha()) else c.isalpha() for c in text[:100])


def spread(texts: Sequence[str], start_s: float, end_s: float) -> list[Word]:
    """Share out a stretch of time by the words' lengths."""
    totals = list(accumulate(map(_weight, texts), initial=0))
    edges = [start_s + max(end_s - start_s, 0.0) * total / totals[-1] for total in totals]
    return [Word(text, a, b, True, (start_s, end_s)) for text, (a, b) in zip(texts, pairwise(edges), strict=True)]


def in_order(words: Iterable[Word]) -> list[Word]:
    """Sorted by start, each ending no later than the next one starts."""
    words = sorted(words, key=lambda word: word.start_s)
    for index, word in enumerate(words):
        end_s = max(word.end_s, word.start_s)
        if index + 1 < len(words):
            end_s = min(end_s, words[index + 1].start_s)
        if end_s != word.end_s:
            words[index] = Word(word.text, word.start_s, end_s, word.estimated, word.shared_s)
    return words


def within(words: Iterable[Word], start_s: float, end_s: float) -> list[Word]:
    """The words of a stretch, on a clock that starts with it."""
    return [
        word if not start_s and word.end_s <= end_s else _moved(word, start_s, end_s)
        for word in words
        if word.start_s < end_s and (word.start_s >= start_s or word.end_s > start_s)
    ]


def _moved(word: Word, start_s: float, end_s: float) -> Word:
    shared_s = word.shared_s and (word.shared_s[0] - start_s, word.shared_s[1] - start_s)
    return Word(word.text, max(word.start_s - start_s, 0.0), min(word.end_s, end_s) - start_s, word.estimated, shared_s)


def sort_cues(cues: list[Cue]) -> None:
    """Give each cue a start, by its words or by the cue before it, and sort by that."""
    last_s = 0.0
    for cue in cues:
        if cue.start_s is None:
            cue.start_s = cue.marks[0].start_s if cue.marks else last_s
        last_s = cue.end_s or (cue.marks and cue.marks[-1].end_s) or cue.start_s
    cues.sort(key=lambda cue: cue.start_s or 0.0)


def time_words(cues: list[Cue]) -> list[Word]:
    """The words of sorted cues."""
    cues = _merged([cue for cue in cues if is_spoken(cue.text.strip())])
    words: list[Word] = []
    turns_s, busy_s = list[float | None](), 0.0
    for cue, following in zip(cues, [*cues[1:], None], strict=False):
        cuts = [mark.first for mark in cue.marks]
        offsets = list(limited(word_offsets(cue.text, cuts), MAX_WORDS - len(words)))
        own = _cue_words(cue, offsets, words[-1].end_s if words else 0.0, following)
        words += own
        if own and not cue.marks and own[0].estimated:
            is_interjection = busy_s > own[-1].end_s + _WAIT_S
            free_s = min(own[-1].start_s if is_interjection else busy_s, own[0].start_s + _LONGEST_OVERLAP_S)
            turns_s += (max(word.start_s, free_s) for word in own)
            busy_s = max(busy_s, own[-1].start_s)
        else:
            turns_s += [None] * len(own)
    return in_order(_in_turn(words, turns_s))


def _in_turn(words: list[Word], turns_s: Sequence[float | None]) -> list[Word]:
    """Estimated times would shuffle the words of cues that overlap. So those words trade their times: the earlier
    cue's come first, and the later cue's wait for their turn. A word without a turn keeps its time."""
    turns = sorted((turn_s, index) for index, turn_s in enumerate(turns_s) if turn_s is not None)
    slots = sorted((words[index] for _, index in turns), key=lambda word: word.start_s)
    traded = [
        slot if slot is words[index] else replace(words[index], start_s=slot.start_s, end_s=slot.end_s)
        for (_, index), slot in zip(turns, slots, strict=True)
    ]
    return traded + [word for word, turn_s in zip(words, turns_s, strict=True) if turn_s is None]


def _merged(cues: list[Cue]) -> list[Cue]:
    """Join the cues that have the same times, so that their words follow each other and do not interleave."""
    groups: list[list[Cue]] = []
    for cue in cues:
        last = groups[-1][0] if groups else None
        if last and not (cue.marks or last.marks) and (cue.start_s, cue.end_s) == (last.start_s, last.end_s):
            groups[-1].append(cue)
        else:
            groups.append([cue])
    for group in groups:
        group[0].text = "\n".join(cue.text for cue in group)
    return [group[0] for group in groups]


def _cue_words(cue: Cue, offsets: list[tuple[int, int]], earlier_s: float, following: Cue | None) -> list[Word]:
    texts = [cue.text[first:stop] for first, stop in offsets]
    starts, ends = _stated_times(cue, offsets)
    words: list[Word] = []
    first = 0
    for last in range(len(texts)):
        next_start_s = starts[last + 1] if last + 1 < len(texts) else None
        start_s, end_s = starts[first], ends[last]
        if end_s is None and next_start_s is None and last + 1 < len(texts):
            continue
        run, first = texts[first : last + 1], last + 1
        if len(run) == 1 and start_s is not None and end_s is not None:
            words.append(Word(run[0], start_s, end_s))
            continue
        end_s = next_start_s if end_s is None else end_s
        if start_s is None:
            start_s = words[-1].end_s if words else cue.start_s or 0.0
            if end_s is not None and start_s >= end_s and not words:
                # WhisperX starts a segment at its first timed word, so a numeral before that lies outside it.
                start_s = min(max(earlier_s, end_s - usual_duration_s(run)), end_s)
        if end_s is None:
            end_s = _cue_end_s(cue, run, start_s, following)
        words += spread(run, start_s if end_s >= start_s else end_s, end_s)
    if len(words) == 1 and not cue.marks and cue.end_s is not None:
        # A cue of one word times that word, unless it plainly lingers on screen.
        word, longest_s = words[0], _longest_s(texts[0])
        lingers = word.end_s - word.start_s > 2 * longest_s
        return [Word(word.text, word.start_s, word.start_s + longest_s if lingers else word.end_s)]
    return words


def _stated_times(cue: Cue, offsets: list[tuple[int, int]]) -> tuple[list[float | None], list[float | None]]:
    """Each word's start and end as the file gives them, or None.

    A mark may cover a syllable, a word or a phrase. It starts the first word that it touches, and ends the last.
    """
    starts: list[float | None] = [None] * len(offsets)
    ends = starts.copy()
    firsts, stops = [first for first, _ in offsets], [stop for _, stop in offsets]
    for index, mark in enumerate(cue.marks):
        text = cue.text[mark.first : mark.stop].strip()
        first, last = bisect_right(stops, mark.first), bisect_left(firsts, mark.stop) - 1
        if first > last or not is_spoken(text):
            continue
        if starts[first] is None:
            starts[first] = mark.start_s
        ends[last] = mark.end_s
        if mark.end_s is None:
            # The next word may come after a long pause, which is no part of this one.
            next_s = cue.marks[index + 1].start_s if index + 1 < len(cue.marks) else cue.end_s
            longest_s = mark.start_s + _longest_s(text)
            ends[last] = longest_s if next_s is None or next_s < mark.start_s else min(next_s, longest_s)
    return starts, ends


def _cue_end_s(cue: Cue, run: list[str], start_s: float, following: Cue | None) -> float:
    """When the last words of a cue are over. A caption often stays on screen while the next one is spoken."""
    usual_s = usual_duration_s(run)
    next_s = following.start_s if following else None
    if cue.end_s is None or cue.end_s <= start_s:
        return start_s + usual_s if next_s is None else max(start_s, min(start_s + usual_s, next_s))
    if following and next_s is not None and start_s + usual_s * _FASTEST_LETTER_S / _LETTER_S <= next_s:
        interjection = following.end_s is not None and following.end_s < cue.end_s
        return cue.end_s if interjection else min(cue.end_s, next_s)
    return cue.end_s
