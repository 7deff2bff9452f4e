"""The settings of `video`."""

from dataclasses import dataclass
from math import prod
from typing import Literal

from shardkit import UsageError
from shardkit.builders import setting
from shardkit.builders._recipes._pictures import PictureSettings, stored_shape
from shardkit.builders._recipes._sync import SyncSettings
from shardkit.builders._recipes._targets import TargetSettings

_MAX_ROW_BYTES = 2**30
_ONLY_DENSE = ("fps", "row_seconds", "stride", "loop", "clip_words", "mel")


@dataclass(frozen=True)
class VideoSettings(SyncSettings, TargetSettings, PictureSettings):
    target: Literal["auto", "label", "captions", "transcript", "nothing"] = setting(  # type: ignore[assignment]
        "auto", "what goes with each example; auto takes the label or captions that most inputs have"
    )
    stored_size: tuple[int, int] = setting(
        (256, 448), "the height and width at which frames of any shape are stored", low=16, high=4096
    )
    crop_scale: tuple[float, float] = setting(
        (0.3, 1.0), "the least and the most of a frame's area in a crop", low=0.001, high=1, view=True
    )
    eval_crop: float | Literal["whole"] = setting(
        1.0,
        "the sides of the centre crop, over the largest that fit; or the whole frame, stretched",
        low=0.01,
        high=1,
        view=True,
    )
    sampling: Literal["dense", "segments"] = setting(
        "dense", "dense takes a run of frames; segments takes one from each equal part of the whole video"
    )
    frames_per_video: int = setting(64, "with segments, the frames that are stored of each video", low=1, high=65535)
    fps: float = setting(4.0, "the frames that are stored of each second", low=0.01, high=240)
    row_seconds: float = setting(16.0, "a long video is cut into rows of this length, up to twice it", low=0.01)
    frames: int = setting(16, "the frames of an example", low=1, high=4096, view=True)
    stride: int = setting(1, "an example takes every so many of the stored frames", low=1, high=4096, view=True)
    # A build settles the next three. They are unset only in datasets of format 2, where that means false.
    turn_frames: bool | None = setting(
        None, "store a frame on its side if that fits stored_size better, as upright ones do; by default true"
    )
    loop: bool | None = setting(None, "repeat a short video, rather than pad it; by default true", view=True)
    clip_words: bool | None = setting(
        None, "with a transcript, an example has the words of its clip, not of its whole row; by default true"
    )
    mel: bool = setting(False, "also store the sound, as a log-mel spectrogram")
    mel_bands: int = setting(128, "the bands of the log-mel", low=1, high=128)

    _may_differ = frozenset({"turn_frames", "loop", "clip_words"})

    @property
    def has_segments(self) -> bool:
        return self.sampling == "segments"

    @property
    def row_frames(self) -> int:
        return self.frames_per_video if self.has_segments else max(round(self.row_seconds * self.fps), 1)

    @property
    def clip_frames(self) -> int:
        """The stored frames that an example spans."""
        return self.frames * self.stride

    def is_turned(self, height: int, width: int) -> bool:
        """Whether frames of this size are stored with their rows as columns."""
        return bool(self.turn_frames) and (width - height) * (self.stored_size[1] - self.stored_size[0]) < 0

    def check(self) -> None:
        super().check()
        for name in _ONLY_DENSE if self.has_segments else ("frames_per_video",):
            if (value := getattr(self, name)) not in (getattr(VideoSettings, name), False):
                raise UsageError(f"setting {name} is {value}, but does not apply with sampling={self.sampling}")
        if self.has_segments and self.frames > self.frames_per_video:
            raise UsageError(f"frames is {self.frames}, but frames_per_video is only {self.frames_per_video}")
        if self.clip_frames > self.row_frames:
            raise UsageError(
                f"{self.frames} frames at a stride of {self.stride} and {self.fps:g} frames a second last "
                f"{self.clip_frames / self.fps:g} s, but row_seconds is {self.row_seconds:g}. Build with a larger one"
            )
        if 2 * self.row_frames * prod(stored_shape(self)) > _MAX_ROW_BYTES:
            length = "frames_per_video" if self.has_segments else "row_seconds, fps"
            raise UsageError(f"a row could take over 1 GiB; lower {length} or stored_size")
        if self.clip_words and self.target != "transcript":
            raise UsageError("clip_words is for the words of a transcript; add --set target=transcript")
        if (self.align or self.transcribe) and self.target != "transcript":
            raise UsageError("--align and --transcribe time the words of a transcript; add --set target=transcript")
