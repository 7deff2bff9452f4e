"""How a row stores its sound, and how much of it an example reads."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from shardkit.builders import Field, InputError, Seed, Window
from shardkit.builders._recipes._types import Array, Faults
from shardkit.builders._recipes.audio.settings import AudioSettings
from shardkit.builders.media import encode_wave8

_BLOCK = 64  # of wave8
_LOUDEST = 8  # that wave8 holds. A lossy file may pass 1 a little
_FASTEST = 1.1  # of the default speeds, which a window has enough sound for


class Waveform:
    def __init__(self, settings: AudioSettings) -> None:
        self._window, self._is_compact = settings.window_samples, settings.audio_encoding == "wave8"
        # `finish` tells the rate of a batch of noise by this key. Under jit, it could not read a value.
        self._rate_key = f"at_{settings.rate}_hz"

    def fields(self, seed: Seed) -> list[Field | Window]:
        """A window must start with a block. An utterance is plain bytes, so that `tokens_per_batch` counts samples."""
        if self._is_compact:
            shape = (None, _BLOCK) if self._window else (None,)
            fields = [Field("audio", np.uint8, shape, encoding="wave8"), Field("samples", np.int32)]
        else:
            fields = [Field("audio", np.int16, (None,)), Field("scale", np.float32)]
        fields.append(Field(self._rate_key, bool))
        if not self._window:
            return [*fields]
        blocks = math.ceil(self._window * _FASTEST / _BLOCK)
        return [*fields, Window("clip", "audio", seed.name, blocks + 1 if self._is_compact else blocks * _BLOCK)]

    def values(self, name: str, samples: Array) -> dict[str, Any]:
        peak = max(float(samples.max()) * 32768 / 32767, -float(samples.min()), 2**-30)
        if peak > _LOUDEST:
            raise InputError(name, "samples far over full scale", f"they reach {peak:.3g}; save them from -1 to 1")
        if self._is_compact:
            blocks = encode_wave8(samples)
            return {"audio": blocks if self._window else blocks.ravel(), "samples": len(samples), self._rate_key: True}
        # A power of two keeps 16-bit sound exact. It gives a quiet sound all the bits, and clips no loud one.
        scale = 2.0 ** (math.ceil(math.log2(peak)) - 15)
        levels = samples * np.float32(1 / scale)
        return {"audio": np.rint(levels, out=levels).astype(np.int16), "scale": scale, self._rate_key: True}

    def lengths(self, stored: Mapping[str, Array]) -> Array:
        return stored["samples" if self._is_compact else "audio/length"].astype(np.int64)

    def check(self, stored: Mapping[str, Array]) -> Faults:
        if self._is_compact:
            blocks = -(-self.lengths(stored) // _BLOCK) + 1
            is_wrong = stored["audio/length"] != (blocks if self._window else blocks * _BLOCK)
            yield "samples", "not as many as the sound has", is_wrong
        else:
            yield "scale", "not a power of two", np.frexp(stored["scale"])[0] != 0.5
