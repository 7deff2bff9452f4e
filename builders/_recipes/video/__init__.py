"""`video`: frames at a set rate, from which each epoch takes another clip and another crop.

Each stored frame is the picture in the middle of its interval of time.
"""

from bisect import bisect_left
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import cached_property
from itertools import groupby, islice, pairwise
from typing import Any

import numpy as np

from shardkit.builders import Accepts, Field, Input, InputError, Job, Row, Seed, Window
from shardkit.builders._recipes._clips import cut_origin
from shardkit.builders._recipes._pictures import (
    encoded,
    picture_faults,
    picture_fields,
    picture_finish_settings,
    picture_kind,
)
from shardkit.builders._recipes._spool import Spool
from shardkit.builders._recipes._sync import in_step
from shardkit.builders._recipes._targets import SIDECARS, Target, TargetRecipe
from shardkit.builders._recipes._types import Array
from shardkit.builders._recipes.video import sound
from shardkit.builders._recipes.video.settings import VideoSettings
from shardkit.builders._recipes.video.words import ClipWords
from shardkit.builders.media import AUDIO_SUFFIXES, VIDEO_SUFFIXES, Media, open_media
from shardkit.builders.text import TRANSCRIPT_SUFFIXES, Word, timed_words

_MAX_FRAMES = 20_000_000  # of one video: two months at 4 a second
_LEAST_S = 0.001  # a video of one frame may have no duration


class Video(TargetRecipe[VideoSettings]):
    """Clips with fresh frames and a fresh crop in every epoch: for VideoMAE, V-JEPA and video-text models."""

    name, settings_type = "video", VideoSettings
    accepts = Accepts(
        media=VIDEO_SUFFIXES,
        sidecars=SIDECARS | TRANSCRIPT_SUFFIXES | AUDIO_SUFFIXES,
        columns=("path", "label"),
        join_rows=True,
    )

    @classmethod
    def prepare(
        cls, settings: VideoSettings, inputs: Iterable[Input], job: Job
    ) -> tuple[VideoSettings, dict[str, bytes]]:
        settings = replace(settings, turn_frames=settings.turn_frames is not False)
        if not settings.has_segments:
            clip_words = settings.target == "transcript" and settings.clip_words is not False
            settings = replace(settings, loop=settings.loop is not False, clip_words=clip_words)
        return super().prepare(settings, inputs, job)

    def with_tokenizer(self, name: str, job: Job) -> tuple[VideoSettings, dict[str, bytes]]:
        settings, assets = super().with_tokenizer(name, job)
        kept = {name: getattr(self.settings, name) for name in ("turn_frames", "loop", "clip_words")}
        return replace(settings, **kept), assets

    @cached_property
    def _target(self) -> Target:
        return (ClipWords if self.settings.clip_words else Target)(self.settings, self.assets)

    def fields(self) -> list[Field | Window | Seed]:
        settings, seed = self.settings, Seed()
        fields: list[Field | Window | Seed] = [
            *picture_fields("frames", (None,), settings),
            *self._target.fields(),
            seed,
        ]
        if settings.has_segments:
            return [*fields, Window("clip", "frames", seed.name, 1, segments=settings.frames)]
        fields.append(Window("clip", "frames", seed.name, settings.frames, settings.stride))
        for name in ("tokens", "delays") if settings.clip_words else ():  # those of the clip's first frame
            fields.append(Window(f"clip_{name}", name, seed.name, 1, settings.clip_frames))
        if settings.mel:
            fields.append(Field("mel", np.uint8, (None, sound.steps_a_frame(settings), settings.mel_bands)))
            fields += [Window("clip_mel", "mel", seed.name, settings.clip_frames), Field("has_audio", bool)]
        return fields

    def load(self, item: Input, job: Job) -> Iterator[Row]:
        settings, (values, origin) = self.settings, self._target.of(item, job)
        with ExitStack() as closing:
            video = closing.enter_context(open_media(item.file, job))
            about = {"source": item.file.name, **cut_origin(video.cut_s), **origin}
            words = timed_words(item, settings, job, video.duration_s) if settings.target == "transcript" else None
            audio = _with_audio(item, video, closing, job) if settings.mel else None
            blocks: Iterable[Array] = audio.audio(sound.SAMPLE_RATE, channel=settings.channel) if audio else ()
            if words:
                heard, blocks = closing.enter_context(Spool()).tee(blocks) if settings.mel else (self._heard(item), ())
                words, sync = in_step(item, settings, job, video.duration_s, words, heard, sound.SAMPLE_RATE)
                words.sort(key=lambda word: word.start_s + word.end_s)
                about |= sync.origin() if sync.is_applied(settings.fix_sync) else {}
            middles_s = [(word.start_s + word.end_s) / 2 for word in words or ()]
            mels, fps = None, self._fps(video)
            if settings.mel:
                mels, values = sound.FrameMels(blocks, settings), values | {"has_audio": audio is not None}
            for numbers, frames, (height, width) in self._runs(item, video, job):
                start_s, end_s = numbers.start / fps, numbers.stop / fps
                row = values | {"frames": frames, "aspect": width / height}
                place = {"start_s": round(start_s, 6), "end_s": round(end_s, 6), "height": height, "width": width}
                if words is not None:
                    said = words[bisect_left(middles_s, start_s) : bisect_left(middles_s, end_s)]
                    if not said:
                        job.drop("rows in which nothing is said")
                        continue
                    text = self._text(said, numbers, job)
                    row, place = {**row, **text.values}, {**place, **text.origin}
                if mels:
                    row["mel"] = np.stack([mels.of(number) for number in numbers])
                if len(numbers) < settings.clip_frames and not settings.has_segments:
                    job.count(f"rows shorter than a clip, which {'loop' if settings.loop else 'are padded'}")
                yield Row(row, about | place)
            if mels:
                mels.close()

    def _text(self, said: list[Word], numbers: range, job: Job) -> Row:
        if not isinstance(self._target, ClipWords):
            return Row(*self._target.of_texts([" ".join(word.text for word in said)], job))
        words = [{"text": each.text, "start_s": round(each.start_s, 6), "end_s": round(each.end_s, 6)} for each in said]
        return self._target.of_words(words, numbers, job)

    def _fps(self, video: Media) -> float:
        settings = self.settings
        return settings.frames_per_video / max(video.duration_s, _LEAST_S) if settings.has_segments else settings.fps

    def _heard(self, item: Input) -> Iterator[Array]:
        """Sound that only the words are measured against. It is not stored, so its faults are not the input's."""
        with suppress(InputError), ExitStack() as closing:
            if audio := _with_audio(item, closing.enter_context(open_media(item.file)), closing, Job(item.name)):
                yield from audio.audio(sound.SAMPLE_RATE, channel=self.settings.channel)

    def _edges(self, item: Input, video: Media) -> list[int]:
        """The first frame of each row, and the count of all. The rows are equally long, so nothing is left over."""
        if not video.has_video:
            raise InputError(item.name, "no video", "it has no video stream")
        count = max(round(max(video.duration_s, _LEAST_S) * self._fps(video)), 1)
        if count > _MAX_FRAMES:
            raise InputError(item.name, "too long", f"it would have {count:,} frames; the limit is {_MAX_FRAMES:,}")
        rows = max(count // self.settings.row_frames, 1)
        return [row * count // rows for row in range(rows + 1)]

    def _runs(self, item: Input, video: Media, job: Job) -> Iterator[tuple[range, Array, tuple[int, int]]]:
        """Each row's frames: their numbers, their bytes and their true size. A clip must not jump, so of a row with
        damage only the longest sound stretch is kept."""
        settings, edges, shown, is_empty = self.settings, self._edges(item, video), (1, 1), True

        def fit(height: int, width: int) -> tuple[int, int]:
            nonlocal shown
            shown = height, width
            return settings.stored_size[::-1] if settings.is_turned(*shown) else settings.stored_size

        def encode(frame: Array) -> Array:
            return encoded(
                np.ascontiguousarray(frame.swapaxes(0, 1)) if settings.is_turned(*shown) else frame, settings
            )

        pictures = video.frames_or_none(((np.arange(edges[-1]) + 0.5) / self._fps(video)).tolist(), fit)
        for first, stop in pairwise(edges):
            frames = [None if each is None else encode(each) for each in islice(pictures, stop - first)]
            runs = groupby(enumerate(frames, first), lambda frame: frame[1] is not None)
            kept = max((list(run) for is_sound, run in runs if is_sound), key=len, default=[])
            job.drop("frames that are damaged, or cut off by damage", len(frames) - len(kept))
            if kept:
                numbers, stored = zip(*kept, strict=True)
                is_empty = False
                yield range(numbers[0], numbers[-1] + 1), np.stack(stored), shown
        if is_empty:
            raise InputError(item.name, "damaged", "none of its frames can be decoded; fetch or export it again")

    def finish_settings(self) -> dict[str, Any]:
        settings = self.settings
        own = {"fps": settings.fps, "stride": settings.stride}
        own |= {name: True for name in ("turn_frames", "loop") if getattr(settings, name)}
        mel = {"mel_levels": [sound.LEAST_LOG, sound.LOG_STEP]} if settings.mel else {}
        return picture_finish_settings(settings) | self._target.finish_settings() | own | mel

    def finish_kinds(self) -> dict[str, Any]:
        settings = self.settings
        clip = picture_kind("clip", settings) | {"mask": "frame_mask", "patch_mask": "bool_masked_pos"}
        mel = {"name": "spectrogram", "time_axis": -2, "rate_hz": settings.fps * sound.steps_a_frame(settings)}
        clips = {"pixel_values": clip, "pixel_values_videos": clip | {"patch_mask": "target_mask/0"}}
        return {**clips, "input_values": mel, **self._target.finish_kinds()}

    def check(self, stored: Mapping[str, Array]) -> Iterator[tuple[str, str, Array]]:
        yield from picture_faults(stored)
        yield from self._target.check(stored)
        count = stored["frames/length"]
        yield "frames", "none, or more than a row may have", (count < 1) | (count >= 2 * self.settings.row_frames)
        if self.settings.mel:
            yield "mel", "not as long as the frames", stored["mel/length"] != count
            yield "mel", "sound in a row without audio", stored["clip_mel"].any((1, 2, 3)) & ~stored["has_audio"]

    def survey(self, item: Input) -> tuple[float, str]:
        with open_media(item.file) as video:
            return len(self._edges(item, video)) - 1, self._target.summary(item)

    def advise(self, dropped: Mapping[str, int]) -> str:
        return "For videos without labels or captions, --set target=nothing."


def _with_audio(item: Input, video: Media, closing: ExitStack, job: Job) -> Media | None:
    """The video, or the sound file beside it, as video2dataset and yt-dlp leave them."""
    if video.has_audio:
        return video
    if file := next((file for file in item.sidecars if file.suffix in AUDIO_SUFFIXES), None):
        return closing.enter_context(open_media(replace(file, cut=item.file.cut), job))
    job.count("videos without sound, whose log-mel is silence")
    return None


RECIPES = (Video,)
