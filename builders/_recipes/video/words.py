"""The words that are said during a clip.

Each stored frame has the text that starts with it, since a first word may have other tokens than it has within a text.
Each token has a *delay*: how many frames later the middle of its word lies. `finish` keeps those within the clip.
"""

from collections.abc import Iterator, Mapping, Sequence
from difflib import SequenceMatcher
from functools import cached_property
from typing import Any

import numpy as np

from shardkit.builders import Field, InputError, Job, Row, narrowest
from shardkit.builders._recipes._targets import Target
from shardkit.builders._recipes._types import Array
from shardkit.builders._recipes.video.settings import VideoSettings

_NEVER = 2**16 - 1  # the delay of padding, which no clip reaches
_WORDS_PER_TOKEN = 4  # more are not worth tokenizing, though some words give no token


class ClipWords(Target):
    _settings: VideoSettings

    @cached_property
    def _marks(self) -> tuple[list[int], list[int]]:
        """The tokens that the tokenizer puts before a text, and those after it."""
        marks, ids = self._tokenizer.encode(["", "a"], add_special_tokens=True)
        count = next((at for at, mark in enumerate(marks) if mark != ids[at]), len(marks))
        return marks[:count], marks[count:]

    def fields(self) -> list[Field]:
        dtype, shape = narrowest(0, max(self._tokenizer.vocab_size - 1, self._pad)), (None, self._width)
        return [Field("tokens", dtype, shape), Field("delays", np.uint16, shape)]

    def of_words(self, words: Sequence[Mapping[str, Any]], numbers: range, job: Job) -> Row:
        """For the row with these frames of its video. The words are in the order of their middles."""
        (before, after), settings, texts = self._marks, self._settings, [word["text"] for word in words]
        room, most = max(self._width - len(before) - len(after), 0), self._width * _WORDS_PER_TOKEN
        middles = np.array([(word["start_s"] + word["end_s"]) / 2 for word in words]) * settings.fps
        frames = np.clip(np.floor(middles + 1e-6).astype(np.int64) - numbers.start, 0, len(numbers) - 1)
        firsts = np.searchsorted(frames, np.arange(len(numbers))).tolist()
        encoded = self._tokenizer.encode_offsets([" ".join(texts[first : first + most]) for first in firsts])
        shape = len(numbers), self._width
        tokens, delays = np.full(shape, self._pad), np.full(shape, _NEVER)
        for frame, (first, (ids, spans)) in enumerate(zip(firsts, encoded, strict=True)):
            ends = np.cumsum([len(text) + 1 for text in texts[first : first + most]]) - 1
            own = frames[first + np.searchsorted(ends, [end for _, end in spans])].astype(np.int64) - frame
            kept = [*before, *ids[:room], *after][: self._width]
            tokens[frame, : len(kept)], delays[frame, : len(kept)] = kept, 0
            delays[frame, len(before) :][: min(len(ids), room)] = own[:room].clip(max=_NEVER)
            if frame <= max(len(numbers) - settings.clip_frames, 0):  # a clip can start here
                count = int((own < settings.clip_frames).sum())
                job.count("possible clips in which nothing is said, whose text is empty", count == 0)
                job.count("possible clips whose words are cut to fit text_length", count > room)
        self._tokenizer.encode([whole := " ".join(texts)], job=job)  # which counts unknown tokens
        return Row({"tokens": tokens, "delays": delays}, {"captions": [whole], "words": list(words)})

    def updated(self, row: Row, cells: Mapping[str, Any], job: Job) -> Row:
        words, (text, *others) = row.origin["words"], cells.get("text") or row.origin["captions"]
        if others:
            raise InputError(job.name, "several texts", "a row of a transcript takes one: all that is said in it")
        first = round(row.origin["start_s"] * self._settings.fps)
        words = words if [text] == row.origin["captions"] else _corrected(words, text.split())
        return self.of_words(words, range(first, first + len(row.values["tokens"])), job)

    def finish_settings(self) -> dict[str, Any]:
        return super().finish_settings() | {"pad_id": self._pad}

    def check(self, stored: Mapping[str, Array]) -> Iterator[tuple[str, str, Any]]:
        for name in ("tokens", "delays"):
            yield name, "not as long as the frames", stored[f"{name}/length"] != stored["frames/length"]
        ids, delays = stored["clip_tokens"][:, 0], stored["clip_delays"][:, 0]
        yield "tokens", "an id outside the vocabulary", (ids >= self._tokenizer.vocab_size).any(1)
        is_late = (delays >= (stored["frames/length"] - stored["clip/start"])[:, None]) & (delays != _NEVER)
        yield "delays", "a word after the row's last frame", is_late.any(1)


def _corrected(words: Sequence[Mapping[str, Any]], texts: Sequence[str]) -> list[dict[str, Any]]:
    """Each new word has the times of the one that it matches or replaces. An added word has those of the next."""
    matcher, corrected = SequenceMatcher(None, [word["text"] for word in words], texts, autojunk=False), []
    for _, first, stop, new_first, new_stop in matcher.get_opcodes():
        for at, text in enumerate(texts[new_first:new_stop]):
            old = words[min(first + at * (stop - first) // (new_stop - new_first), len(words) - 1)]
            corrected.append({**old, "text": text})
    return corrected
