"""The two models that encode speech: SNAC, and Whisper's encoder."""

from typing import Any

import numpy as np

from shardkit import UsageError
from shardkit.builders._recipes._types import Array
from shardkit.builders.models import batched, inference, load_model

# Where each of a frame's seven tokens comes from, in its one coarse, two middle and four fine codes side by side.
_SNAC_ORDER = (0, 1, 3, 4, 2, 5, 6)
SNAC_RATE = 24000
SNAC_FRAME_SAMPLES = 2048
SNAC_CODES = 4096
WHISPER_RATE = 16000
WHISPER_SECONDS = 30
WHISPER_STATES = 1500


def load_snac(name: str) -> Any:
    import snac

    hint = "snac_model takes a hub name or folder like hubertsiuzdak/snac_24khz"
    model = load_model(snac.SNAC, name, hint=hint)
    found = (model.sampling_rate, 4 * model.hop_length, list(model.vq_strides))
    if found != (SNAC_RATE, SNAC_FRAME_SAMPLES, [4, 2, 1]) or model.codebook_size > SNAC_CODES:
        raise UsageError(
            f"{name} does not make 7 codes below {SNAC_CODES} of {SNAC_FRAME_SAMPLES} samples at 24 kHz; {hint}"
        )
    return model


def snac_tokens(name: str, signal: Array) -> Array:
    """Seven codes for each frame that the 24 kHz signal reaches into."""
    # The model pads to whole frames itself. Doing it here lets clips of nearly one length share a batch.
    tokens: Array = batched(_snac_tokens, np.pad(signal, (0, -len(signal) % SNAC_FRAME_SAMPLES)), name)
    return tokens[: len(_SNAC_ORDER) * -(-len(signal) // SNAC_FRAME_SAMPLES)]


def _snac_tokens(signals: Array, name: str) -> list[Array]:
    model = load_snac(name)
    with inference():
        levels = [np.asarray(level.cpu()) for level in model.encode(_as_input(signals[:, None], model))]
    return [flatten_snac(*own) for own in zip(*levels, strict=True)]


def flatten_snac(coarse: Array, middle: Array, fine: Array) -> Array:
    frames = np.concatenate([coarse.reshape(-1, 1), middle.reshape(-1, 2), fine.reshape(-1, 4)], 1)
    return frames[:, _SNAC_ORDER].reshape(-1)


def load_whisper(name: str) -> tuple[Any, Any]:
    """The model and its feature extractor."""
    import transformers

    hint = "whisper_model takes a hub name or folder like openai/whisper-small"
    extractor = load_model(transformers.AutoFeatureExtractor, name, hint=hint)
    if getattr(extractor, "sampling_rate", None) != WHISPER_RATE:
        raise UsageError(f"{name} does not take audio at {WHISPER_RATE} Hz; {hint}")
    return load_model(transformers.WhisperModel, name, hint=hint), extractor


def whisper_states(name: str, signal: Array, trim: bool) -> Array:
    """The encoder's last states [time, width] for up to 30 s at 16 kHz. `trim` drops those of the padding."""
    mel = load_whisper(name)[1](signal, sampling_rate=WHISPER_RATE, return_tensors="np").input_features[0]
    states: Array = batched(_whisper_states, mel, name)
    return states[: -(-len(signal) * WHISPER_STATES // (WHISPER_SECONDS * WHISPER_RATE))] if trim else states


def _whisper_states(mels: Array, name: str) -> Array:
    model = load_whisper(name)[0]
    with inference():
        return np.asarray(model.encoder(_as_input(mels, model)).last_hidden_state.float().cpu())


def _as_input(values: Array, model: Any) -> Any:
    import torch

    weight = next(model.parameters())
    return torch.from_numpy(values).to(weight.device, weight.dtype)
