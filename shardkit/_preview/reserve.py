"""A `reserve` row: each segment's frame, sound and words on one time axis, then each view's streams."""

from collections.abc import Iterator, Mapping
from itertools import groupby
from typing import Any

import numpy as np

from shardkit import ops
from shardkit._format.fields import Array
from shardkit._preview.examples import Examples
from shardkit._preview.markup import Markup, heat_map, in_view, join, photo, tag

_MASK, _MASKAUDIO, _AUDIOSPAN, _LTOVPOOL, _FIRST_WORD = 3, 4, 5, 6, 10
_STREAMS = ("text2audio", "audio2text", "audio_text_matching", "random_text")
_WORD_LANES = 3


class _View:
    def __init__(self, examples: Examples, row: int, number: int) -> None:
        self.number, self._tokenizer = number, examples.tokenizer()
        self.stored = examples.dataset.get(row, number)
        self.batch = examples.finished(self.stored)
        shape = examples.manifest.finish.get("mel4")
        self.mels: Array = ops.decode_mel4(self.stored["mel"], shape) if shape else self.stored["mel"]
        del self.batch["images"]  # large, and the same in every view

    def _text(self, ids: Any) -> str:
        return self._tokenizer.decode(int(i) for i in ids if i) if self._tokenizer else ""

    def _target(self, pointer: int) -> str:
        return self._text(self.batch["text_spans"][pointer]).strip() or "(empty)"

    def masks_over(self, span: int) -> Iterator[Markup]:
        for key in _STREAMS[:2]:
            if key in self.batch:
                here = (self.batch[key] == _MASK) & (self.batch[f"{key}/audio_ptr"] == span)
                for pointer in self.batch[f"{key}/text_ptr"][here]:
                    yield tag("mark", self._target(pointer), kind=key, title=f"masked in {key}")

    def streams(self) -> Markup:
        parts = []
        for key in filter(self.batch.__contains__, _STREAMS):
            rows = zip(*(self.batch[key + suffix].tolist() for suffix in ("", "/audio_ptr", "/text_ptr")), strict=True)
            parts += [tag("h4", key), *(tag("p", *self._tokens(key, *row), kind="tokens", dir="auto") for row in rows)]
        return in_view(self.number, *parts)

    def _tokens(self, key: str, ids: list[int], audio: list[int], text: list[int]) -> Iterator[object]:
        # Words are decoded in runs, since one character may take several tokens.
        runs = groupby(range(len(ids)), lambda i: (ids[i], audio[i], text[i]) if ids[i] < _FIRST_WORD else None)
        for special, places in runs:
            if special is None:
                yield self._text(ids[i] for i in places)
            elif special[0] == _MASK:
                yield tag("mark", self._target(special[2]), kind=key, title=f"MASK, text span {special[2]}")
            elif special[0]:
                labels = {_MASKAUDIO: f"♪? {special[1]}", _AUDIOSPAN: f"♪ {special[1]}", _LTOVPOOL: "frame"}
                yield tag("span", labels.get(special[0]) or self._text(special[:1]), kind="special")


def row_section(examples: Examples, row: int) -> Markup:
    settings, origin = examples.manifest.settings, examples.dataset.describe(row)
    views = [_View(examples, row, number) for number in examples.views]
    patch, (down, across) = settings["vit_patch_size"], settings["output_grid"]
    images = examples.finished(views[0].stored)["images"]
    frames = images.reshape(-1, down, across, patch, patch, 3).swapaxes(2, 3)
    segments = [
        tag(
            "div",
            tag("div", photo(frames[index].reshape(down * patch, -1, 3), f"frame {index}"), kind="frame"),
            _timeline(settings, segment, index, views),
            kind="segment",
        )
        for index, segment in enumerate(origin["segments"])
    ]
    legend = tag(
        "p",
        "Boxes on the spectrogram are the view's audio spans. Beneath them are the targets that ",
        tag("mark", "text2audio", kind="text2audio"),
        " and ",
        tag("mark", "audio2text", kind="audio2text"),
        " mask there. Words in italics have estimated times. In the streams, ♪ is an audio span, and ♪? a masked one.",
    )
    return join([legend, tag("div", *segments, kind="segments"), *(view.streams() for view in views)])


def _timeline(settings: Mapping[str, Any], segment: Mapping[str, Any], index: int, views: list[_View]) -> Markup:
    mel: Array = views[0].mels[index]
    frame_s = settings["fft_hop_length"] / settings["sample_rate"] * segment["speed"]

    def placed(first: float, last: float) -> str:
        """CSS for a stretch given in mel frames, cut to the picture."""
        left, right = np.clip(np.array([first, last]) / len(mel), 0, 1)
        return f"left:{left:.2%};width:{right - left:.2%}"

    words = []
    for number, word in enumerate(segment["words"]):
        # A frame's time is at the middle of its column.
        first, last = ((word[key] - segment["start_s"]) / frame_s + 0.5 for key in ("start_s", "end_s"))
        style = f"{placed(first, last)};top:{number % _WORD_LANES * 1.35:.2f}em"
        kind = "word estimated" if word.get("estimated") else "word"
        words.append(tag("span", word["text"], kind=kind, style=style, title=f"{word['start_s']} to {word['end_s']} s"))
    cuts, masks = [], []
    for view in views:
        starts = view.stored["audio_start"][index].tolist()
        spans = {
            span: placed(start, start + settings["audio_seq_length"])
            for span, start in enumerate(starts, index * len(starts))
        }
        cuts.append(in_view(view.number, *(tag("span", span, kind="cut", style=css) for span, css in spans.items())))
        masks.append(in_view(view.number, *(tag("span", *view.masks_over(s), style=css) for s, css in spans.items())))
    times = f" {segment['start_s']:.2f} to {segment['end_s']:.2f} s"
    if segment["speed"] != 1:
        times += f", speed {segment['speed']}"
    return tag(
        "div",
        tag("div", tag("bdi", segment["source"], title=segment.get("title", "")), times, kind="source"),
        tag("div", heat_map(mel.T[::-1], f"spectrogram {index}"), *cuts, kind="mel"),
        tag("div", *words, kind="words"),
        tag("div", *masks, kind="masks"),
        kind="timeline",
    )
