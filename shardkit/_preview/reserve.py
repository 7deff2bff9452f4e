"""A `reserve` row: each segment's frame, sound and words on one time axis, then each view's streams."""

from collections.abc import Iterator, Mapping
from itertools import groupby
from typing import Any

from shardkit import ops
from shardkit._format.fields import Array
from shardkit._preview.charts import axis, stretch, timed_words
from shardkit._preview.examples import Examples
from shardkit._preview.images import heat_map, photo
from shardkit._preview.markup import Markup, in_views, join, tag
from shardkit._preview.originals import Originals
from shardkit.builders._recipes._sync import TOLERATED_S, Sync

MASK, _MASKAUDIO, _AUDIOSPAN, _LTOVPOOL, _FIRST_WORD = 3, 4, 5, 6, 10
STREAMS = ("text2audio", "audio2text", "audio_text_matching", "random_text")
_LEGEND = tag(
    "p",
    "Each word lies under a bar as long as it lasts; dotted bars are estimated times. The white boxes are the view's "
    "numbered audio spans, and beneath the words are those that ",
    tag("mark", "text2audio", css="text2audio"),
    " and ",
    tag("mark", "audio2text", css="audio2text"),
    " mask there. In the streams, ♪ 4 is audio span 4, and ♪? 4 is that span masked.",
    css="remark",
)


class _View:
    def __init__(self, examples: Examples, row: int, number: int) -> None:
        self.number, self._tokenizer = number, examples.tokenizer()
        self.stored = examples.stored(row, number)
        self.batch = examples.finished(self.stored)
        shape = examples.manifest.finish.get("mel4")
        self.mels: Array = ops.decode_mel4(self.stored["mel"], shape) if shape else self.stored["mel"]
        del self.batch["images"]  # large, and the same in every view

    def _text(self, ids: Any) -> str:
        return self._tokenizer.decode(int(i) for i in ids if i) if self._tokenizer else ""

    def _target(self, pointer: int) -> str:
        return self._text(self.batch["text_spans"][pointer]).strip() or "(empty)"

    def masks_over(self, span: int) -> Iterator[Markup]:
        for key in STREAMS[:2]:
            if key in self.batch:
                here = (self.batch[key] == MASK) & (self.batch[f"{key}/audio_ptr"] == span)
                for pointer in self.batch[f"{key}/text_ptr"][here]:
                    yield tag("mark", self._target(pointer), css=key, title=f"{self._target(pointer)}: masked in {key}")

    def streams(self) -> Markup:
        parts = []
        for key in filter(self.batch.__contains__, STREAMS):
            rows = zip(*(self.batch[key + suffix].tolist() for suffix in ("", "/audio_ptr", "/text_ptr")), strict=True)
            parts += [tag("h4", key), *(tag("p", *self._tokens(key, *row), css="tokens", dir="auto") for row in rows)]
        return in_views([self.number], *parts)

    def _tokens(self, key: str, ids: list[int], audio: list[int], text: list[int]) -> Iterator[object]:
        # Words are decoded in runs, since one character may take several tokens.
        runs = groupby(range(len(ids)), lambda i: (ids[i], audio[i], text[i]) if ids[i] < _FIRST_WORD else None)
        for special, places in runs:
            if special is None:
                yield self._text(ids[i] for i in places)
            elif special[0] == MASK:
                yield tag("mark", self._target(special[2]), css=key, title=f"MASK, text span {special[2]}")
            elif special[0]:
                labels = {_MASKAUDIO: f"♪? {special[1]}", _AUDIOSPAN: f"♪ {special[1]}", _LTOVPOOL: "frame"}
                yield tag("span", labels.get(special[0]) or self._text(special[:1]), css="special")


def sync_of(segment: Mapping[str, Any]) -> Sync | None:
    """None for a segment of a TFRecord, or of a release that measured nothing."""
    return Sync(segment["sync_offset_s"], segment["sync_confidence"]) if "sync_offset_s" in segment else None


def row_section(examples: Examples, row: int, originals: Originals) -> Markup:
    settings, origin = examples.manifest.settings, examples.dataset.describe(row)
    views = [_View(examples, row, number) for number in range(len(examples.views))]
    patch, (down, across) = settings["vit_patch_size"], settings["output_grid"]
    images = examples.finished(views[0].stored)["images"]
    frames = images.reshape(-1, down, across, patch, patch, 3).swapaxes(2, 3)
    parts = []
    for _, run in groupby(enumerate(origin["segments"]), lambda pair: pair[1]["source"]):
        own = dict(run)
        segments = (
            tag(
                "div",
                tag("div", photo(frames[index].reshape(down * patch, -1, 3), f"frame {index}"), css="frame"),
                _timeline(settings, segment, index, views, originals),
                css="segment",
            )
            for index, segment in own.items()
        )
        parts += [_video(own[min(own)], settings), tag("div", *segments, css="segments")]
    return join([_LEGEND, *parts, *(view.streams() for view in views)])


def _video(segment: Mapping[str, Any], settings: Mapping[str, Any]) -> Markup:
    parts: list[object] = [tag("bdi", segment["source"], css="key")]
    if segment.get("title"):
        parts.append(tag("bdi", segment["title"]))
    if cut_s := segment.get("cut_s"):
        parts.append(tag("span", f"cut from {cut_s[0]:g} to {cut_s[1]:g} s; times count from its start"))
    return tag("h3", *parts, _offset(sync_of(segment), settings.get("fix_sync", False)), css="video")


def _offset(sync: Sync | None, fix_sync: bool | None) -> Markup:
    if sync is None:
        return Markup()
    if not sync.is_sure:
        return tag("span", f"the words' offset could not be measured (confidence {sync.confidence:.2f})", css="offset")
    is_fixed = sync.is_applied(fix_sync)
    side = "after" if sync.offset_s > 0 else "before"
    found = f"{abs(sync.offset_s):.2f} s {side}" if sync.offset_s else "in step with"
    text = f"the words {'were' if is_fixed else 'are'} {found} their sound"
    is_off = abs(sync.offset_s) > TOLERATED_S and not is_fixed
    more = ", and were moved to it" if is_fixed else "; --set fix_sync=true moves them" * is_off
    return tag("span", f"{text}{more} (confidence {sync.confidence:.2f})", css="offset doubt" if is_off else "offset")


def _timeline(
    settings: Mapping[str, Any], segment: Mapping[str, Any], index: int, views: list[_View], originals: Originals
) -> Markup:
    mel, speed = views[0].mels[index], segment["speed"]
    frame_s = settings["fft_hop_length"] / settings["sample_rate"] * speed
    left_s = segment["start_s"] - frame_s / 2  # a frame's time is at the middle of its column
    right_s = left_s + len(mel) * frame_s
    cuts, masks = [], []
    for view in views:
        starts = view.stored["audio_start"][index].tolist()
        spans = {
            span: stretch(start / len(mel), (start + settings["audio_seq_length"]) / len(mel))
            for span, start in enumerate(starts, index * len(starts))
        }
        cuts.append(in_views([view.number], *(tag("span", span, css="cut", style=at) for span, at in spans.items())))
        masks.append(in_views([view.number], *(tag("span", *view.masks_over(s), style=at) for s, at in spans.items())))
    times = f"{segment['start_s']:.2f} to {segment['end_s']:.2f} s" + f", at {speed} times the speed" * (speed != 1)
    button = originals.button(segment, segment["start_s"], segment["start_s"] + len(mel) * frame_s, speed)
    return tag(
        "div",
        tag("div", tag("span", times), button, css="times"),
        tag("div", heat_map(mel.T[::-1], f"spectrogram {index}"), *cuts, css="mel track"),
        axis(left_s, right_s, "s"),
        timed_words(segment["words"], left_s, right_s),
        tag("div", *masks, css="masks"),
        css="timeline heard",
    )
