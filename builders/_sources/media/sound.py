"""A file's sound in one piece, up to a limit."""

from itertools import accumulate

import numpy as np

from shardkit._errors import InputError
from shardkit.builders._sources.input import File
from shardkit.builders._sources.media.audio import Samples
from shardkit.builders._sources.media.header import STATED_SLACK_S
from shardkit.builders._sources.media.limits import MAX_WHOLE_SAMPLES, check_sample_rate
from shardkit.builders._sources.media.media import Media, open_media

_FREE_SAMPLES = 2**23  # 32 MiB. More is kept only of a sound that has been found to fit.


class TooLongError(InputError):
    """A sound is over the caller's limit."""


def read_audio(
    file: File, rate: int | None, channel: int | None = None, max_samples: float | None = None
) -> tuple[Samples, int]:
    """All of a file's audio as mono float32 at `rate`, or at its own if that is None, and its own rate.

    A sound of more than `max_samples` is a TooLongError: from its header if that tells, and in little memory if not.
    """
    limit = MAX_WHOLE_SAMPLES if max_samples is None else max_samples
    with open_media(file) as media:
        rate = rate or media.sample_rate
        if media.has_audio:
            check_sample_rate(file.name, media.sample_rate)
        if media.least_audio_s * rate > limit:
            raise too_long(file.name, limit / rate)
        data = bytearray()  # it grows in place, where joining blocks would need the memory twice
        for block in media.audio(rate, channel):
            before = len(data) // 4
            data += np.nan_to_num(block, posinf=1, neginf=-1).data  # resampling can overflow
            count = len(data) // 4
            if count > limit or (before <= _FREE_SAMPLES < count and _is_over(media, rate, channel, limit)):
                raise too_long(file.name, limit / rate)
        if not data:
            raise InputError(file.name, "no audio samples")
        return np.frombuffer(data, np.float32), media.sample_rate


def too_long(name: str, limit_s: float) -> TooLongError:
    return TooLongError(name, "too long", f"the limit is {limit_s:g} s; cut it into clips")


def _is_over(media: Media, rate: int, channel: int | None, limit: float) -> bool:
    """Where the timestamps leave a doubt, the samples are counted in a pass that keeps none."""
    if (media.duration_s + STATED_SLACK_S) * rate <= limit:
        return False
    return any(count > limit for count in accumulate(map(len, media.audio(rate, channel))))
