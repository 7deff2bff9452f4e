"""What a build is compared with: the least decoding that its frames and sound need, and the original's method."""

import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import av
import numpy as np

Segments = Sequence[Mapping[str, Any]]  # of one video, as `describe` gives them, by time

_RATE, _WINDOW, _HOP, _BANDS = 22050, 1536, 588, 64


def middle_s(segment: Mapping[str, Any]) -> float:
    return float(segment["start_s"] + segment["end_s"]) / 2


def decode_floor(path: Path, segments: Segments) -> None:
    """Seek to each frame, skip the non-reference frames before it, and decode all the audio, on one thread.

    Nothing is converted, resized or kept. The video must have a constant frame rate and start at 0.
    """
    with av.open(str(path)) as source:
        video = source.streams.video[0]
        video.thread_count = 1
        source.streams.audio[0].discard = av.stream.Discard.all
        rate, tick = video.base_rate, video.time_base
        assert rate and tick
        for segment in segments:
            pts = round(int(middle_s(segment) * rate + 1e-4) / rate / tick)
            source.seek(pts, stream=video)
            for packet in source.demux(video):
                video.codec_context.skip_frame = "DEFAULT" if packet.pts == pts else "NONREF"
                if any(frame.pts == pts for frame in packet.decode()):
                    break
            else:
                raise RuntimeError(f"{path} has no frame at {middle_s(segment)} s")
    with av.open(str(path)) as source:
        source.streams.video[0].discard = av.stream.Discard.all
        for _ in source.decode(audio=0):
            pass


def original_method(path: Path, segments: Segments) -> None:
    """An ffmpeg process for each frame, one for the sound, and librosa's mel. No resizing, JPEG, text or writing."""
    import librosa

    sound = _ffmpeg("-i", path, "-vn", "-ac", 1, "-ar", _RATE, "-f", "s16le")
    samples = np.frombuffer(sound, np.int16).astype(np.float32)
    samples /= max(np.abs(samples).max(), 1)
    for segment in segments:
        _ffmpeg("-ss", middle_s(segment), "-i", path, "-frames:v", 1, "-pix_fmt", "rgb24", "-f", "rawvideo")
        window, speed = samples[int(_RATE * segment["start_s"]) : int(_RATE * segment["end_s"])], segment["speed"]
        mel = librosa.feature.melspectrogram(
            y=window, sr=_RATE, n_fft=_WINDOW * speed, hop_length=_HOP * speed, n_mels=_BANDS, fmin=20
        )
        np.log1p(10 * mel)


def _ffmpeg(*arguments: object) -> bytes:
    command = ["ffmpeg", "-v", "error", "-nostdin", *map(str, arguments), "-"]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout
