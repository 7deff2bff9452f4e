"""From a decoded frame to the RGB picture that a player shows."""

from __future__ import annotations

import errno
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from shardkit._extras import require
from shardkit._failures import InputError
from shardkit.builders._sources.media.colour import MATRIX_NAMES, needs_conversion, to_bt709
from shardkit.builders._sources.media.limits import MAX_FRAME_PIXELS, check_picture

if TYPE_CHECKING:
    from av import VideoFrame

Fit = Callable[[int, int], tuple[int, int]]
Pixels = NDArray[np.uint8]

_UNSPECIFIED = 2  # of FFmpeg's colour matrices


class FrameConverter:
    """Gives frames the stream's displayed size, or `fit` of that. Frames of another shape get black bars."""

    def __init__(self, name: str, stream: Any, fit: Fit | None) -> None:
        self._name, self._fit = name, fit
        self._decoder = stream.codec_context
        self._coded = (self._decoder.height, self._decoder.width)
        self._pixel_aspect = float(stream.sample_aspect_ratio or 1)
        self._shape = 0.0  # the canvas's width over its height
        self._size = (0, 0)
        swscale = require("av.video.reformatter", "build")
        self._converter, self._packer = swscale.VideoReformatter(), swscale.VideoReformatter()
        flags = swscale.Interpolation
        # Without the last two, FFmpeg's pictures are a level and a half too dark.
        self._method = flags.BICUBIC | flags.ACCURATE_RND | flags.FULL_CHR_H_INT

    def convert(self, frame: VideoFrame) -> Pixels:
        """A new uint8 [H, W, 3] array."""
        is_turned, row_step, column_step = _orientation(frame)
        if not self._shape:
            if not all(self._coded):
                self._coded = (frame.height, frame.width)
            height, width = self._displayed(*self._coded, is_turned)
            self._shape = width / height
            self._size = self._fit(height, width) if self._fit else (height, width)
        height, width = self._inside(*self._displayed(frame.height, frame.width, is_turned))
        pixels = self._rgb(frame, width, height).swapaxes(0, 1) if is_turned else self._rgb(frame, height, width)
        pixels = pixels[::row_step, ::column_step]
        if (height, width) == self._size:
            return np.ascontiguousarray(pixels)
        canvas = np.zeros((*self._size, 3), np.uint8)
        top, left = (self._size[0] - height) // 2, (self._size[1] - width) // 2
        canvas[top : top + height, left : left + width] = pixels
        return canvas

    def _displayed(self, height: int, width: int, is_turned: bool) -> tuple[int, int]:
        aspect = self._pixel_aspect
        if (height, width) != self._coded:  # the container's aspect ratio holds only for the first size
            aspect = float(self._decoder.sample_aspect_ratio or aspect)
        width = max(round(width * aspect), 1)
        check_picture(self._name, width, height, MAX_FRAME_PIXELS)
        return (width, height) if is_turned else (height, width)

    def _inside(self, height: int, width: int) -> tuple[int, int]:
        """The size at which a frame fills as much of the canvas as it can."""
        wider = width / height / self._shape
        if abs(wider - 1) < 0.01:  # 854x480 and 1280x720 are one shape
            return self._size
        return max(round(self._size[0] / max(wider, 1)), 1), max(round(self._size[1] * min(wider, 1)), 1)

    def _rgb(self, frame: VideoFrame, height: int, width: int) -> Pixels:
        # Players take unmarked HD for BT.709, where FFmpeg takes everything for BT.601.
        is_unmarked_hd = frame.colorspace == _UNSPECIFIED and (frame.width >= 1280 or frame.height > 576)
        is_wide = needs_conversion(frame.color_trc, frame.color_primaries)
        try:
            # By way of planes, for which FFmpeg has SIMD code, the same pixels take half the time.
            planes = self._converter.reformat(
                frame,
                width,
                height,
                "gbrp16le" if is_wide else "gbrp",
                src_colorspace="ITU709" if is_unmarked_hd else None,
                interpolation=self._method,
                threads=1,
            )
        except OSError as error:
            if error.errno != errno.ENOTSUP:
                raise
            name = MATRIX_NAMES.get(frame.colorspace, f"{frame.format.name} with colour matrix {frame.colorspace}")
            raise InputError(self._name, "unsupported colour space", f"it is {name}; convert it to BT.709") from None
        packed = self._packer.reformat(planes, format="rgb48le" if is_wide else "rgb24", threads=1)
        pixels: Pixels = packed.to_ndarray()
        return to_bt709(pixels, frame.color_trc, frame.color_primaries) if is_wide else pixels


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
