"""Forced alignment with a CTC model of letters, such as wav2vec 2.0."""

import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from shardkit._errors import UsageError
from shardkit.builders._features.batching import batched
from shardkit.builders._features.models import inference
from shardkit.builders._features.speech.loading import RATE, load_speech_model
from shardkit.builders._features.speech.viterbi import Scores, Search
from shardkit.builders._sources.media.channels import Samples

_EXAMPLE = "facebook/wav2vec2-base-960h"
_WINDOW_FRAMES = 1000
_CONTEXT_FRAMES = 75
_CUE_SLACK_S = 15.0  # an estimate within a segment of Whisper's, which lasts up to 30 s, can be this far off
_LONGEST_WORD = 100
# A CTC model marks a letter with a brief spike, somewhat after the sound begins and well before it fades.
_LEAD_S = 0.04
_TAIL_S = 0.08
_PAUSE_S = 0.2
_CLEAR_SHARE = 0.7


class AlignedWord(NamedTuple):
    """When a word is heard.

    clear: the model would have spelled the word much like this by itself. Any text can be forced onto any audio, so
        this is what shows that the text fits.
    """

    start_s: float
    end_s: float
    clear: bool


def align(
    name: str, audio: Iterable[Samples], texts: Sequence[str], near_s: Sequence[tuple[float, float]] | None = None
) -> list[AlignedWord | None]:
    """The start and end of each word; None if it is not heard, or cannot be spelled in the model's letters.

    near_s: each word's rough times, in order.
    """
    model, processor = load_speech_model(name, "AutoModelForCTC", "--align", _EXAMPLE)
    tokenizer = processor.tokenizer
    if not hasattr(model.config, "inputs_to_logits_ratio") or not hasattr(tokenizer, "word_delimiter_token"):
        raise UsageError(f"--align {name} is not a model of letters of the wav2vec 2.0 family, such as {_EXAMPLE}")
    frame_s = model.config.inputs_to_logits_ratio / RATE
    vocabulary = dict(tokenizer.get_vocab())
    separator = vocabulary.pop(tokenizer.word_delimiter_token, None)
    spellings = {index: letters for index, text in enumerate(texts) if (letters := spell(text, vocabulary))}
    spans: list[AlignedWord | None] = [None] * len(texts)
    if spellings:
        indices, allowed = np.array(list(spellings)), None
        if near_s is not None:
            allowed = ((np.array(near_s)[indices] + (-_CUE_SLACK_S, _CUE_SLACK_S)) / frame_s).astype(np.int64)
        search = Search(list(spellings.values()), tokenizer.pad_token_id, separator)
        frames, agreement = search.word_frames(_logits(model, processor, audio), allowed)
        heard = frames[:, 0] >= 0
        edges_s = _widened(frames[heard] * frame_s).tolist()
        for index, (start_s, end_s), share in zip(indices[heard], edges_s, agreement[heard].tolist(), strict=True):
            spans[index] = AlignedWord(start_s, end_s, share >= _CLEAR_SHARE)
    return spans


def spell(text: str, vocabulary: Mapping[str, int]) -> list[int]:
    """A word in the model's letters, in either case and if need be without accents. Numerals have no spelling."""
    letters = []
    for character in text.replace("’", "'").strip("'\".,!?"):
        bare = unicodedata.normalize("NFKD", character)[0]
        forms = (character, character.upper(), character.lower(), bare.upper(), bare.lower())
        label = next((vocabulary[form] for form in forms if form in vocabulary), None)
        if label is not None and (character.isalnum() or character == "'" or unicodedata.category(character)[0] == "M"):
            letters.append(label)
        elif character.isdigit():
            return []
    return letters if len(letters) <= _LONGEST_WORD else []


def _logits(model: Any, processor: Any, audio: Iterable[Samples]) -> Iterator[Scores]:
    stride = model.config.inputs_to_logits_ratio
    for samples, skipped, last in _windows(audio, _WINDOW_FRAMES * stride, _CONTEXT_FRAMES * stride):
        padded = np.pad(samples, (0, max(0, 2 * stride - len(samples))))
        logits = batched(_window_logits, padded, model, processor.feature_extractor)[skipped // stride :]
        yield np.nan_to_num(logits[: None if last else _WINDOW_FRAMES])


def _window_logits(windows: Samples, model: Any, extractor: Any) -> Scores:
    features = extractor(list(windows), sampling_rate=RATE, return_tensors="pt")
    with inference():
        return np.asarray(model(**features.to(model.device, dtype=model.dtype)).logits.float().cpu())


def _windows(audio: Iterable[Samples], size: int, context: int) -> Iterator[tuple[Samples, int, bool]]:
    """(a window with context on both sides, the length of the context before it, whether it is the last)."""
    held, before = np.zeros(0, np.float32), 0
    for block in audio:
        held = np.concatenate([held, block])
        while len(held) > before + size + context:
            yield held[: before + size + context], before, False
            held, before = held[before + size - context :], context
    if len(held):
        yield held, before, True


def _widened(spikes_s: NDArray[np.float64]) -> NDArray[np.float64]:
    """From the first and last spike of each word to its edges. Words meet unless there is a pause between them."""
    starts, ends = np.maximum(spikes_s[:, 0] - _LEAD_S, 0), spikes_s[:, 1] + _TAIL_S
    meet = spikes_s[1:, 0] - spikes_s[:-1, 1] < _PAUSE_S
    starts[1:] = np.maximum(starts[1:], spikes_s[:-1, 1])
    ends[:-1] = np.where(meet, starts[1:], ends[:-1])
    return np.column_stack([starts, ends]).round(3)
