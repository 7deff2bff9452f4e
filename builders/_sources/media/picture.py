"""From a decoded frame to the RGB picture that a player shows."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from shardkit._errors import require
from shardkit.builders._sources.media.limits import MAX_FRAME_PIXELS, check_picture

if TYPE_CHECKING:
    from av import VideoFrame

Fit = Callable[[int, int], tuple[int, int]]
Pixels = NDArray[np.uint8]

_UNSPECIFIED = 2  # of FFmpeg's colour matrices
_HDR_TRANSFERS = {16, 18}  # PQ and HLG


class Screen:
    """A window of the stream's own displayed size, or of `fit` of that. Frames of another shape get black bars."""

    def __init__(self, name: str, stream: Any, fit: Fit | None) -> None:
        self._name, self._fit = name, fit
        self._decoder = stream.codec_context
        self._coded = (self._decoder.height, self._decoder.width)
        self._pixel_aspect = float(stream.sample_aspect_ratio or 1)
        self._size: tuple[int, int] | None = None
        self._converter = require("av.video.reformatter", "build").VideoReformatter()

    def show(self, frame: VideoFrame) -> Pixels:
        """A new uint8 [H, W, 3] array."""
        is_turned, row_step, column_step = _orientation(frame)
        if self._size is None:
            if not all(self._coded):
                self._coded = (frame.height, frame.width)
            whole = self._displayed(*self._coded, is_turned)
            self._size = self._fit(*whole) if self._fit else whole
            self._whole = whole
        height, width = self._inside(self._displayed(frame.height, frame.width, is_turned), self._size)
        pixels = self._rgb(frame, width, height).swapaxes(0, 1) if is_turned else self._rgb(frame, height, width)
        pixels = pixels[::row_step, ::column_step]
        if (height, width) == self._size:
            return np.ascontiguousarray(pixels)
        window = np.zeros((*self._size, 3), np.uint8)
        top, left = (self._size[0] - height) // 2, (self._size[1] - width) // 2
        window[top : top + height, left : left + width] = pixels
        return window

    def _displayed(self, height: int, width: int, is_turned: bool) -> tuple[int, int]:
        aspect = self._pixel_aspect
        if (height, width) != self._coded:  # the container's word was about the first size
            aspect = float(self._decoder.sample_aspect_ratio or aspect)
        width = max(round(width * aspect), 1)
        check_picture(self._name, width, height, MAX_FRAME_PIXELS)
        return (width, height) if is_turned else (height, width)

    def _inside(self, displayed: tuple[int, int], window: tuple[int, int]) -> tuple[int, int]:
        """The size at which a frame fills as much of the window as it can."""
        wider = displayed[1] / displayed[0] / (self._whole[1] / self._whole[0])
        if abs(wider - 1) < 0.01:  # 854x480 and 1280x720 are one shape
            return window
        return max(round(window[0] / max(wider, 1)), 1), max(round(window[1] * min(wider, 1)), 1)

    def _rgb(self, frame: VideoFrame, height: int, width: int) -> Pixels:
        colours: dict[str, str] = {}
        if frame.colorspace == _UNSPECIFIED and (frame.width >= 1280 or frame.height > 576):
            colours["src_colorspace"] = "ITU709"  # what players assume of HD; FFmpeg assumes BT.601 of everything
        if frame.color_trc in _HDR_TRANSFERS:
            colours.update(dst_color_trc="BT709", dst_color_primaries="BT709")
        rgb = self._converter.reformat(frame, width, height, "rgb24", interpolation="BICUBIC", threads=1, **colours)
        pixels: Pixels = rgb.to_ndarray()
        return pixels.copy() if rgb is frame else pixels  # the decoder may still need its own frame


def _orientation(frame: VideoFrame) -> tuple[bool, int, int]:
    """Whether to swap the axes, and then the step along rows and along columns."""
    # `frame.side_data` would tie the frame into a cycle, and keep its pixels until a garbage collection.
    matrix = require("av.sidedata.sidedata", "build").SideDataContainer(frame).get("DISPLAYMATRIX")
    if matrix is None:
        return False, 1, 1
    a, b, _, c, d = np.frombuffer(matrix, np.int32)[:5].tolist()  # (x, y) goes to (a x + c y, b x + d y)
    is_turned = abs(b) > abs(a)
    down, across = (b, c) if is_turned else (d, a)
    return is_turned, -1 if down < 0 else 1, -1 if across < 0 else 1
