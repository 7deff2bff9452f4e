"""Neural audio codecs and Whisper's encoder, from the Hugging Face hub or a folder, on a GPU if there is one."""

import functools
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from shardkit._errors import require
from shardkit._format.fields import Array
from shardkit.builders._features.models import loading, placed, running
from shardkit.builders._features.speech import RATE
from shardkit.builders._features.speech.loading import load_model

# Where each of a frame's seven tokens comes from, in its one coarse, two middle and four fine codes side by side.
_SNAC_ORDER = (0, 1, 3, 4, 2, 5, 6)
SNAC_RATE = 24000
SNAC_FRAME_SAMPLES = 2048
SNAC_CODES = 4096
WHISPER_SECONDS = 30
WHISPER_STATES = 1500


class Codec:
    """An EnCodec, DAC or Mimi model of `transformers`, with all its codebooks."""

    def __init__(self, name: str) -> None:
        transformers = require("transformers", "models")
        transformers.logging.disable_progress_bar()
        with loading(f"codec {name}", "give a hub name or folder like facebook/encodec_24khz"):
            config = transformers.AutoConfig.from_pretrained(name, trust_remote_code=False)
            if config.model_type not in ("encodec", "dac", "mimi"):
                raise ValueError(f"it is a {config.model_type} model, not EnCodec, DAC or Mimi")
            if getattr(config, "audio_channels", 1) != 1 or getattr(config, "chunk_length_s", None):
                raise ValueError("it works in stereo or in chunks")
            model, report = transformers.AutoModel.from_pretrained(name, config=config, output_loading_info=True)
            if report["missing_keys"]:
                raise ValueError(f"it has no weights for {min(report['missing_keys'])}")
            self._model, self._kind = placed(model), config.model_type
        self.sample_rate = int(config.sampling_rate)
        self.hop_samples = int(config.frame_size if self._kind == "mimi" else config.hop_length)

    def encode(self, signal: Array, latents: bool) -> Array:
        """Codes [frames, codebooks], or the vectors [frames, width] that they stand for, which the decoder takes."""
        model, signal = self._model, np.pad(signal, (0, -len(signal) % self.hop_samples))
        with _running(model, signal[None, None]) as x:
            if self._kind == "encodec":
                codes = model.encode(x, bandwidth=max(model.config.target_bandwidths)).audio_codes[0]
            else:
                codes = model.encode(x).audio_codes
            if not latents:
                frames = codes
            elif self._kind == "dac":
                frames = model.quantizer.from_codes(codes)[0].float()
            else:
                frames = model.quantizer.decode(codes.transpose(0, 1) if self._kind == "encodec" else codes).float()
            return np.asarray(frames[0].T.cpu())


@functools.cache
def load_codec(name: str) -> Codec:
    return Codec(name)


@functools.cache
def load_snac(name: str) -> Any:
    snac = require("snac", "models")
    with loading(f"snac_model {name}", "give a hub name or folder like hubertsiuzdak/snac_24khz"):
        model = snac.SNAC.from_pretrained(name)
        found = (model.sampling_rate, 4 * model.hop_length, list(model.vq_strides))
        if found != (SNAC_RATE, SNAC_FRAME_SAMPLES, [4, 2, 1]) or model.codebook_size > SNAC_CODES:
            raise ValueError(f"it does not make 7 codes below {SNAC_CODES} of {SNAC_FRAME_SAMPLES} samples at 24 kHz")
        return placed(model)


def snac_tokens(name: str, signal: Array) -> Array:
    """Seven codes for each frame that the 24 kHz signal reaches into."""
    model = load_snac(name)
    with _running(model, signal[None, None]) as x:
        tokens = flatten_snac(*(np.asarray(level[0].cpu()) for level in model.encode(x)))
    return tokens[: len(_SNAC_ORDER) * -(-len(signal) // SNAC_FRAME_SAMPLES)]


def flatten_snac(coarse: Array, middle: Array, fine: Array) -> Array:
    frames = np.concatenate([coarse.reshape(-1, 1), middle.reshape(-1, 2), fine.reshape(-1, 4)], 1)
    return frames[:, _SNAC_ORDER].reshape(-1)


def load_whisper(name: str) -> tuple[Any, Any]:
    return load_model(name, "WhisperModel", "whisper_model", "openai/whisper-small")


def whisper_states(name: str, signal: Array, trim: bool) -> Array:
    """The encoder's last states [time, width] for up to 30 s at 16 kHz. `trim` drops those of the padding."""
    model, processor = load_whisper(name)
    mel = processor.feature_extractor(signal, sampling_rate=RATE, return_tensors="np").input_features
    with _running(model, mel) as x:
        states = np.asarray(model.encoder(x).last_hidden_state[0].float().cpu())
    return states[: -(-len(signal) * WHISPER_STATES // (WHISPER_SECONDS * RATE))] if trim else states


@contextmanager
def _running(model: Any, values: Array) -> Iterator[Any]:
    """The values as the model's input, with gradients off."""
    torch, weight = require("torch", "models"), next(model.parameters())
    with running():
        yield torch.from_numpy(values).to(weight.device, weight.dtype)
