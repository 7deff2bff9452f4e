"""Neural audio codecs."""

from typing import Any

import numpy as np

from shardkit import UsageError
from shardkit.builders._recipes._types import Array
from shardkit.builders.models import batched, inference, load_model

_HINT = "codec takes a hub name or folder like facebook/encodec_24khz"


class Codec:
    """An EnCodec, DAC or Mimi model of `transformers`, with all its codebooks."""

    def __init__(self, name: str) -> None:
        import transformers

        config = load_model(transformers.AutoConfig, name, hint=_HINT)
        if config.model_type not in ("encodec", "dac", "mimi"):
            raise UsageError(f"{name} is a {config.model_type} model, not EnCodec, DAC or Mimi; {_HINT}")
        if getattr(config, "audio_channels", 1) != 1 or getattr(config, "chunk_length_s", None):
            raise UsageError(f"{name} works in stereo or in chunks; {_HINT}")
        self._model, self._kind = load_model(transformers.AutoModel, name, hint=_HINT), config.model_type
        self.sample_rate = int(config.sampling_rate)
        self.hop_samples = int(config.frame_size if self._kind == "mimi" else config.hop_length)

    def encode(self, signal: Array, latents: bool) -> Array:
        """Codes [frames, codebooks], or the vectors [frames, width] that they stand for, which the decoder takes."""
        padded = np.pad(signal, (0, -len(signal) % self.hop_samples))
        return np.asarray(batched(self._encode, padded, self._model, self._kind, latents))

    @staticmethod
    def _encode(signals: Array, model: Any, kind: str, latents: bool) -> Array:
        """Only clips of one length share a batch, since padding would change the last codes."""
        import torch

        with inference():
            x = torch.from_numpy(signals[:, None]).to(model.device, model.dtype)
            if kind == "encodec":
                codes = model.encode(x, bandwidth=max(model.config.target_bandwidths)).audio_codes[0]
            else:
                codes = model.encode(x).audio_codes
            if not latents:
                frames = codes
            elif kind == "dac":
                frames = model.quantizer.from_codes(codes)[0].float()
            else:
                frames = model.quantizer.decode(codes.transpose(0, 1) if kind == "encodec" else codes).float()
            return np.asarray(frames.transpose(1, 2).cpu())
