"""A file's sound in one piece, up to a limit."""

from dataclasses import dataclass
from itertools import accumulate

import numpy as np

from shardkit._errors import InputError
from shardkit.builders._job import Job
from shardkit.builders._sources.input import File
from shardkit.builders._sources.media.channels import Channel, Samples
from shardkit.builders._sources.media.header import STATED_SLACK_S
from shardkit.builders._sources.media.limits import MAX_WHOLE_SAMPLES, check_sample_rate
from shardkit.builders._sources.media.media import Media, open_media

_FREE_SAMPLES = 2**23  # 32 MiB. More is kept only of a sound that has been found to fit.


class TooLongError(InputError):
    """A sound is longer than `read_audio` was allowed. Catch it to count the sound as dropped, and not as failed.

    Example:
        >>> try:
        ...     media.read_audio(item.file, 16000, max_duration_s=1)
        ... except media.TooLongError:
        ...     job.drop("sounds over a second")
    """


@dataclass(frozen=True)
class Audio:
    """What `read_audio` returns.

    samples: mono float32, from -1 to 1 at full scale. sample_rate: theirs, in Hz. source_sample_rate: the file's.
    cut_s: as in `Media`.

    Example:
        >>> audio = media.read_audio(item.file, 8000)
        >>> audio.sample_rate, audio.source_sample_rate, round(audio.duration_s)
        (8000, 16000, 2)
    """

    samples: Samples
    sample_rate: int
    source_sample_rate: int
    cut_s: tuple[float, float] | None = None

    @property
    def duration_s(self) -> float:
        return len(self.samples) / self.sample_rate


def read_audio(
    file: File,
    sample_rate: int | None = None,
    *,
    channel: Channel = "mix",
    max_duration_s: float | None = None,
    job: Job | None = None,
) -> Audio:
    """All the sound of an audio or video file, or of its `cut`.

    Args:
        file: `item.file` or a sidecar.
        sample_rate: in Hz. Another rate is resampled. None keeps the file's.
        channel: the one to keep, from 0; "mix"; or "loudest".
        max_duration_s: a longer sound is a TooLongError, found in little time and memory. The default allows 2**28
            samples, which is 4.6 hours at 16 kHz.
        job: is told if the sound is silent, and why.

    Example:
        >>> media.read_audio(item.file, 16000, max_duration_s=30).samples.dtype
        dtype('float32')
    """
    with open_media(file, job) as media:
        rate = sample_rate or media.sample_rate
        limit = MAX_WHOLE_SAMPLES if max_duration_s is None else round(max_duration_s * rate, 3)
        if media.has_audio:
            check_sample_rate(file.name, media.sample_rate)
        if media._least_audio_s * rate > limit:
            raise _too_long(file.name, limit / rate)
        data = bytearray()  # it grows in place, where joining blocks would need the memory twice
        for block in media.audio(rate, channel=channel):
            before = len(data) // 4
            data += np.nan_to_num(block, posinf=1, neginf=-1).data  # resampling can overflow
            count = len(data) // 4
            if count > limit or (before <= _FREE_SAMPLES < count and _is_over(media, rate, channel, limit)):
                raise _too_long(file.name, limit / rate)
        if not data:
            raise InputError(file.name, "no audio samples")
        return Audio(np.frombuffer(data, np.float32), rate, media.sample_rate, media.cut_s)


def _too_long(name: str, limit_s: float) -> TooLongError:
    return TooLongError(name, "too long", f"the limit is {limit_s:g} s; cut it into clips")


def _is_over(media: Media, rate: int, channel: Channel, limit: float) -> bool:
    """Where the timestamps leave a doubt, the samples are counted in a pass that keeps none."""
    if (media.duration_s + STATED_SLACK_S) * rate <= limit:
        return False
    return any(count > limit for count in accumulate(map(len, media._sound(rate, channel)[1])))
