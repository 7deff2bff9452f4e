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


@dataclass(frozen=True)
class VideoSettings(SyncSettings, TargetSettings, PictureSettings):
    target: Literal["auto", "label", "captions", "transcript", "nothing"] = setting(  # type: ignore[assignment]
        "auto", "what goes with each example; auto takes the label or captions that most inputs have"
    )
    stored_size: tuple[int, int] = setting(
        (256, 320), "the height and width at which frames of any shape are stored", low=16, high=4096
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
    fps: float = setting(4.0, "the frames that are stored of each second", low=0.01, high=240)
    row_seconds: float = setting(16.0, "a long video is cut into rows of this length, up to twice it", low=0.01)
    frames: int = setting(16, "the frames of an example", low=1, high=4096, view=True)
    stride: int = setting(1, "an example takes every so many of the stored frames", low=1, high=4096, view=True)
    mel: bool = setting(False, "also store the sound, as a log-mel spectrogram")
    mel_bands: int = setting(128, "the bands of the log-mel", low=1, high=128)

    @property
    def row_frames(self) -> int:
        return max(round(self.row_seconds * self.fps), 1)

    @property
    def clip_frames(self) -> int:
        """The stored frames that an example spans."""
        return self.frames * self.stride

    def check(self) -> None:
        super().check()
        if self.clip_frames > self.row_frames:
            raise UsageError(
                f"{self.frames} frames at a stride of {self.stride} and {self.fps:g} frames a second last "
                f"{self.clip_frames / self.fps:g} s, but row_seconds is {self.row_seconds:g}. Build with a larger one"
            )
        if 2 * self.row_frames * prod(stored_shape(self)) > _MAX_ROW_BYTES:
            raise UsageError("a row could take over 1 GiB; lower row_seconds, fps or stored_size")
        if (self.align or self.transcribe) and self.target != "transcript":
            raise UsageError("--align and --transcribe time the words of a transcript; add --set target=transcript")
