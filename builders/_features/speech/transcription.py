"""Transcription with Whisper, with word times from its attention to the audio."""

import warnings
import zlib
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from shardkit._errors import UsageError
from shardkit._format.fields import Array
from shardkit.builders._features.batching import batched
from shardkit.builders._features.models import inference, load_torch
from shardkit.builders._features.speech.loading import RATE, load_speech_model
from shardkit.builders._sources.languages import primary_language
from shardkit.builders._sources.media.channels import SILENT_PEAK, Samples

_EXAMPLE = "openai/whisper-tiny"
_WINDOW = 30 * RATE
_CUT_WITHIN = 6 * RATE
_HOP = RATE // 10
_LONGEST_TOKEN_S = 3.0
# Whisper's own tests for a window without speech, and for text that goes round in circles.
_NO_SPEECH = 0.6
_UNSURE_LOG_PROBABILITY = -1.0
_LOOP_COMPRESSION = 2.4

TimedText = tuple[str, float, float]


def transcribe(name: str, audio: Iterable[Samples], language: str | None = None) -> Iterator[list[TimedText] | None]:
    """For each window, pieces of text that bring their own spaces, with start and end; None if the model looped."""
    model, processor = load_speech_model(name, "AutoModelForSpeechSeq2Seq", "--transcribe", _EXAMPLE)
    options = _options(name, model.generation_config, language)
    for start, samples in windows(audio):
        if np.abs(samples).max() < SILENT_PEAK or len(samples) < _HOP:
            continue
        pieces = _listen(model, processor, samples, options)
        text = "".join(text for text, _, _ in pieces).encode()
        if len(text) > _LOOP_COMPRESSION * len(zlib.compress(text)):
            yield None
        else:
            yield [(text, round(start / RATE + a, 3), round(start / RATE + b, 3)) for text, a, b in pieces]


def _options(name: str, config: Any, language: str | None) -> dict[str, Any]:
    if not getattr(config, "alignment_heads", None):
        raise UsageError(f"--transcribe {name} is not a Whisper model that can time words, such as {_EXAMPLE}")
    code = primary_language(language) if language else None
    multilingual = getattr(config, "is_multilingual", False)
    if code and not (f"<|{code}|>" in config.lang_to_id if multilingual else code == "en"):
        raise UsageError(f"--transcribe {name} does not know --language {language}")
    return {"task": "transcribe", "language": code} if multilingual else {}


def windows(audio: Iterable[Samples]) -> Iterator[tuple[int, Samples]]:
    """(index of the first sample, samples) of each window for the model. Cuts fall where it is quietest."""
    held, start = np.zeros(0, np.float32), 0
    for block in audio:
        held = np.concatenate([held, block])
        while len(held) > _WINDOW:
            energy = np.square(held[_WINDOW - _CUT_WITHIN : _WINDOW]).reshape(-1, _HOP).sum(1)
            cut = _WINDOW - _CUT_WITHIN + _HOP * (1 + int((energy[:-1] + energy[1:]).argmin()))
            yield start, held[:cut]
            held, start = held[cut:], start + cut
    if len(held):
        yield start, held


def _listen(model: Any, processor: Any, samples: Samples, options: dict[str, Any]) -> list[TimedText]:
    features = processor.feature_extractor(samples, sampling_rate=RATE, return_tensors="np", return_attention_mask=True)
    mel, mask = features.input_features[0], features.attention_mask[0]
    segments = batched(_segments, mel, mask, model, processor.tokenizer, tuple(options.items()))
    return [piece for pieces in segments if not _is_invented(pieces) for piece in pieces]


def _segments(
    mels: Array, masks: Array, model: Any, tokenizer: Any, options: tuple[tuple[str, Any], ...]
) -> list[list[list[TimedText]]]:
    """For each window, the pieces of each of its segments."""
    torch = load_torch()
    # Timing a last segment of one token warns that it has no variance.
    with inference(), warnings.catch_warnings(action="ignore", category=UserWarning):
        result = model.generate(
            input_features=torch.from_numpy(mels).to(model.device, model.dtype),
            attention_mask=torch.from_numpy(masks).to(model.device),
            **dict(options),
            return_timestamps=True,
            return_token_timestamps=True,
            return_segments=True,
            temperature=0.0,
            no_speech_threshold=_NO_SPEECH,
            logprob_threshold=_UNSURE_LOG_PROBABILITY,
        )
        return [[list(_pieces(segment, tokenizer)) for segment in own] for own in result["segments"]]


def _is_invented(pieces: list[TimedText]) -> bool:
    """Whether Whisper made these words up, as it does for noise or music. They then last 0 s, or far too long."""
    durations_s = [end_s - start_s for text, start_s, end_s in pieces if any(map(str.isalnum, text))]
    return 2 * sum(0 < duration_s < _LONGEST_TOKEN_S for duration_s in durations_s) <= len(durations_s)


def _pieces(segment: dict[str, Any], tokenizer: Any) -> Iterator[TimedText]:
    """The timed pieces of a segment. A token's time is that of its end, and a character may take several tokens."""
    tokens: list[int] = []
    start_s = float(segment["start"])
    for token, end_s in zip(segment["tokens"].tolist(), segment["token_timestamps"].tolist(), strict=False):
        if token >= tokenizer.eos_token_id:
            start_s = max(start_s, end_s)
            continue
        tokens.append(token)
        text = tokenizer.decode(tokens, clean_up_tokenization_spaces=False)
        if not text.endswith("\ufffd"):
            yield text.replace("\ufffd", ""), min(start_s, end_s), end_s
            tokens, start_s = [], end_s
