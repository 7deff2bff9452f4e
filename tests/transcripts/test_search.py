"""The alignment search, on made scores whose true path is known."""

import tracemalloc

import numpy as np
import pytest

from shardkit.builders._features.speech import viterbi
from shardkit.builders._features.speech.alignment import spell
from shardkit.builders._features.speech.loading import RATE
from shardkit.builders._features.speech.transcription import windows
from shardkit.builders._features.speech.viterbi import Search

LABELS, BLANK, SEPARATOR = 30, 0, 1


def random_words(rng, count):
    return [rng.integers(2, LABELS, rng.integers(2, 8)).tolist() for _ in range(count)]


def speak(words, rng, noise=1.0):
    """Logits with a spike for each letter, and each word's first frame and the one after its last."""
    path, frames = [], []
    for word in words:
        path += [BLANK] * int(rng.integers(1, 6))
        start = len(path)
        for letter in word:
            path += [letter] * int(rng.integers(1, 3)) + [BLANK]
        frames.append((start, len(path) - 1))
        path.append(SEPARATOR)
    logits = rng.normal(0, noise, (len(path), LABELS)).astype(np.float32)
    logits[np.arange(len(path)), path] += 10
    return logits, np.array(frames)


def search(words, logits, allowed=None):
    chunks = (logits[start : start + 1000] for start in range(0, len(logits), 1000))
    return Search(words, BLANK, SEPARATOR).word_frames(chunks, allowed)


def test_it_agrees_with_torchaudio():
    import torch
    from torchaudio.functional import forced_align, merge_tokens

    rng = np.random.default_rng(0)
    words = random_words(rng, 100)
    logits, _ = speak(words, rng, noise=1.5)
    targets = [label for word in words for label in (*word, SEPARATOR)]
    path, scores = forced_align(torch.from_numpy(logits)[None].log_softmax(-1), torch.tensor([targets]))
    spans, expected = iter(merge_tokens(path[0], scores[0])), []
    for word in words:
        *letters, _ = (next(spans) for _ in range(len(word) + 1))
        expected.append([letters[0].start, letters[-1].end])
    assert search(words, logits)[0].tolist() == expected


def test_text_and_speech_that_differ():
    rng = np.random.default_rng(1)
    intro, first, aside, second, unsaid, third, rest = (
        random_words(rng, n) for n in (200, 150, 100, 150, 100, 300, 30)
    )
    logits, frames = speak(intro + first + aside + second + third, rng)
    found, agreement = search(first + second + unsaid + third + rest, logits)
    absent = np.full((100, 2), -1)
    expected = np.concatenate([frames[200:350], frames[450:600], absent, frames[600:], absent[:30]])
    assert np.array_equal(found, expected)
    assert np.array_equal(agreement > 0.7, expected[:, 0] >= 0)


def test_rough_times_choose_among_repeats():
    rng = np.random.default_rng(2)
    words = random_words(rng, 40)
    logits, frames = speak(words * 3, rng)
    for said in np.split(frames, 3):
        assert np.array_equal(search(words, logits, said + np.array([-20, 20]))[0], said)


def test_memory_is_level_and_a_repeated_text_keeps_its_place(monkeypatch):
    for name, size in {"_BAND": 1024, "_BEHIND": 256, "_HELD_BLOCKS": 4}.items():
        monkeypatch.setattr(viterbi, name, size)
    rng = np.random.default_rng(3)
    sentence, peaks = random_words(rng, 20), []
    for repeats in (8, 20):
        logits, frames = speak(sentence * repeats, rng)
        tracemalloc.start()
        found, _ = search(sentence * repeats, logits)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
        assert np.array_equal(found, frames)
    assert peaks[1] < 1.05 * peaks[0]


@pytest.mark.parametrize(
    ("text", "letters"), [("“Café,”", "CAFE"), ("don’t", "DON'T"), ("a-b", "AB"), ("B2B", ""), ("漢", "")]
)
def test_spelling(text, letters):
    vocabulary = {letter: ord(letter) for letter in "ABCDEFNOT'"}
    assert spell(text, vocabulary) == list(map(ord, letters))


def test_transcription_windows_lose_nothing_and_end_in_pauses():
    samples = np.random.default_rng(4).uniform(0.5, 1, 70 * RATE).astype(np.float32)
    for pause_s in (27, 52):
        samples[pause_s * RATE - RATE // 10 : pause_s * RATE + RATE // 10] = 0
    starts, parts = zip(*windows(np.array_split(samples, 37)), strict=True)
    assert starts == (0, 27 * RATE, 52 * RATE)
    assert np.array_equal(np.concatenate(parts), samples)


@pytest.mark.parametrize(("before", "unspoken"), [(0, 300), (150, 300), (150, 500)])
def test_it_finds_its_place_after_a_long_unspoken_passage(before, unspoken):
    rng = np.random.default_rng(0)
    spoken = random_words(rng, before + 200)
    logits, frames = speak(spoken, rng)
    found, _ = search([*spoken[:before], *random_words(rng, unspoken), *spoken[before:]], logits)
    assert (found[before : before + unspoken] == -1).all()
    np.testing.assert_array_equal(np.delete(found, np.s_[before : before + unspoken], 0), frames)
