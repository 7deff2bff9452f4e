"""Neural audio codecs."""

import numpy as np

from shardkit import UsageError
from shardkit.builders._recipes._types import Array
from shardkit.builders.models import inference, load_model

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
        import torch

        model, signal = self._model, np.pad(signal, (0, -len(signal) % self.hop_samples))
        with inference():
            x = torch.from_numpy(signal[None, None]).to(model.device, model.dtype)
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
