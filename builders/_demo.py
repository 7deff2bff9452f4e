"""Small captioned videos made from nothing, in which sound, picture and words say the same thing.

The words are random. Each has its own pitch, and its own column of the picture, which rises when the word is near.
"""

import json
from pathlib import Path

import numpy as np

from shardkit._errors import ShardkitError
from shardkit._extras import require
from shardkit._format.fields import Array

# All of one length, so that the word times estimated from an SRT cue are the true ones.
WORDS = ("bear", "crab", "deer", "duck", "fish", "frog", "goat", "hawk",
         "lion", "moth", "mule", "seal", "swan", "toad", "wasp", "wolf")  # fmt: skip
PITCHES_HZ = np.geomspace(400, 6000, len(WORDS))
WORD_S = 0.4
_WORDS_PER_CUE = 5
_RATE, _FPS, _HEIGHT, _WIDTH = 16000, 5, 96, 160


def make_videos(folder: Path, count: int = 3, seconds: int = 60, seed: int = 0, shuffle_words: bool = False) -> None:
    """Write `count` videos, each with an .info.json and a transcript: WebVTT, SRT and Whisper JSON in turn.

    With `shuffle_words` the media stay the same and the transcripts' words are shuffled, as a control.
    """
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for index in range(count):
            rng = np.random.default_rng([seed, index])
            spoken = rng.integers(len(WORDS), size=int(seconds / WORD_S))
            name = f"animals-{index:02d}"
            _write_media(folder / f"{name}.mp4", spoken)
            words = [WORDS[word] for word in (rng.permutation(spoken) if shuffle_words else spoken)]
            suffix, transcript = (("vtt", _vtt), ("srt", _srt), ("json", _whisper))[index % 3]
            (folder / f"{name}.{suffix}").write_text(transcript(words))
            info = {
                "id": f"demo-{seed}-{index}",
                "title": f"Animal calls, part {index + 1}",
                "description": "Each animal has its own pitch and its own column.",
                "tags": ["animals", "tones"],
            }
            (folder / f"{name}.info.json").write_text(json.dumps(info))
    except OSError as error:
        raise ShardkitError(f"cannot write videos to {folder}: {error.strerror or error}") from None


def _write_media(path: Path, spoken: Array) -> None:
    av = require("av", "build")
    time_s = np.arange(round(WORD_S * _RATE)) / _RATE
    fade = np.clip(np.minimum(time_s, WORD_S - time_s) / 0.03, 0, 1)
    tones = (0.5 * fade * np.sin(2 * np.pi * PITCHES_HZ[:, None] * time_s)).astype(np.float32)
    with av.open(str(path), "w") as out:
        video = out.add_stream("libx264" if "libx264" in av.codecs_available else "mpeg4", rate=_FPS)
        codec = video.codec_context
        codec.width, codec.height, codec.gop_size, codec.thread_count = _WIDTH, _HEIGHT, 5 * _FPS, 1
        audio = out.add_stream("aac", rate=_RATE, layout="mono", options={"aac_coder": "fast"})
        for index, word in enumerate(spoken):
            sound = av.AudioFrame.from_ndarray(tones[word][None], "fltp", "mono")
            sound.sample_rate, sound.pts = _RATE, index * len(time_s)
            out.mux(audio.encode(sound))
            for frame in range(round(index * WORD_S * _FPS), round((index + 1) * WORD_S * _FPS)):
                out.mux(video.encode(av.VideoFrame.from_ndarray(_picture(spoken, frame / _FPS), format="rgb24")))
        out.mux(video.encode())
        out.mux(audio.encode())


def _picture(spoken: Array, time_s: float) -> Array:
    nearness = 1 - np.abs((np.arange(len(spoken)) + 0.5) * WORD_S - time_s) / 3
    heights = np.zeros(len(WORDS))
    np.maximum.at(heights, spoken, nearness)
    hues = 2 * np.pi * (np.arange(len(WORDS))[:, None] / len(WORDS) + np.arange(3) / 3)
    colours = (160 + 90 * np.cos(hues)).astype(np.uint8)
    lit = np.linspace(1, 0, _HEIGHT)[:, None] < heights
    return np.where(lit[..., None], colours, np.uint8(48)).repeat(_WIDTH // len(WORDS), axis=1)


def _cues(words: list[str]) -> list[range]:
    return [range(len(words))[first : first + _WORDS_PER_CUE] for first in range(0, len(words), _WORDS_PER_CUE)]


def _clock(word_index: int) -> str:
    ms = round(word_index * WORD_S * 1000)
    return f"{ms // 3_600_000:02d}:{ms // 60_000 % 60:02d}:{ms % 60_000 / 1000:06.3f}"


def _vtt(words: list[str]) -> str:
    return "WEBVTT\n\n" + "".join(
        f"{_clock(cue.start)} --> {_clock(cue.stop)}\n{words[cue.start]}"
        + "".join(f"<{_clock(i)}><c> {words[i]}</c>" for i in cue[1:])
        + "\n\n"
        for cue in _cues(words)
    )


def _srt(words: list[str]) -> str:
    return "".join(
        f"{number}\n{_clock(cue.start)} --> {_clock(cue.stop)}\n".replace(".", ",")
        + " ".join(words[i] for i in cue)
        + "\n\n"
        for number, cue in enumerate(_cues(words), 1)
    )


def _whisper(words: list[str]) -> str:
    def times(first: int, stop: int) -> dict[str, float]:
        return {"start": round(first * WORD_S, 3), "end": round(stop * WORD_S, 3)}

    segments = [
        {
            **times(cue.start, cue.stop),
            "text": "".join(f" {words[i]}" for i in cue),
            "words": [{"word": f" {words[i]}", **times(i, i + 1)} for i in cue],
        }
        for cue in _cues(words)
    ]
    return json.dumps({"text": " " + " ".join(words), "segments": segments, "language": "en"})
