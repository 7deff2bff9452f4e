"""Sound that is embedded in the page, up to a limit."""

import io

import numpy as np

from shardkit._extras import require
from shardkit._format.fields import Array
from shardkit._preview.markup import Markup, data_url, tag

MOST_SECONDS = 60  # of one sound
MOST_BYTES = 8_000_000  # of all the sounds of a page, before Base64
RATE_HZ, _BIT_RATE = 24000, 40000


class Player:
    def __init__(self) -> None:
        self._bytes = 0
        self.left_out = 0

    def refusal(self) -> Markup:
        """What stands in the place of a sound once the page is full, and nothing before that."""
        if self._bytes < MOST_BYTES:
            return Markup()
        self.left_out += 1
        return tag("span", "no room for more sound on this page", css="unheard")

    def button(self, samples: Array, rate_hz: float, speed: float = 1) -> Markup:
        """Plays mono samples. A line follows them across each `.track` in the nearest `.heard` around the button."""
        if refusal := self.refusal():
            return refusal
        seconds, kept = len(samples) / rate_hz, samples[: int(MOST_SECONDS * rate_hz)]
        if len(kept) < 2 or not 1000 <= rate_hz <= 10**6:
            return Markup()
        data = _mp3(kept, rate_hz)
        self._bytes += len(data)
        label = f"listen to the first {MOST_SECONDS} s" if len(kept) < len(samples) else "listen"
        sound = tag("audio", src=data_url("audio/mpeg", data), preload="none", data_speed=speed, data_seconds=seconds)
        return tag("span", tag("button", label), sound, css="player")


def _mp3(samples: Array, rate_hz: float) -> bytes:
    """The one compressed type that every browser plays."""
    av, file = require("av", "build"), io.BytesIO()
    samples = np.nan_to_num(samples).astype(np.float32)
    samples /= max(float(np.abs(samples).max()), 1)
    frame = av.AudioFrame.from_ndarray(samples[None], "fltp", "mono")
    frame.sample_rate, frame.pts = round(rate_hz), 0
    with av.open(file, "w", "mp3") as out:
        stream = out.add_stream("libmp3lame", rate=RATE_HZ, layout="mono")
        stream.bit_rate = _BIT_RATE
        out.mux(stream.encode(frame) + stream.encode(None))
    return file.getvalue()
