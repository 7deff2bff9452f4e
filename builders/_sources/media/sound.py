"""A file's sound in one piece, up to a limit."""

from dataclasses import dataclass
from itertools import accumulate

import numpy as np

from shardkit._failures import InputError
from shardkit.builders._job import Job
from shardkit.builders._sources.files import File
from shardkit.builders._sources.media.audio import Track
from shardkit.builders._sources.media.channels import Channel, Samples
from shardkit.builders._sources.media.header import STATED_SLACK_S
from shardkit.builders._sources.media.limits import MAX_WHOLE_SAMPLES, check_sample_rate
from shardkit.builders._sources.media.media import Media, open_media

_FREE_SAMPLES = 2**23  # 32 MiB. Before keeping more than this, check that the whole sound is within the limit.


class TooLongError(InputError):
    """Raised by `read_audio` for a sound over its limit. Catch it to count the sound as dropped, and not as failed.

    Example:
        >>> try:
        ...     media.read_audio(item.file, 16000, max_duration_s=1)
        ... except media.TooLongError:
        ...     job.drop("sounds over a second")
    """


@dataclass(frozen=True)
class Audio:
    """A decoded mono sound, as `read_audio` returns it.

    samples: float32, from -1 to 1 at full scale.
    sample_rate: the rate of `samples`, in Hz.
    source_sample_rate: the rate of the file, before resampling.
    cut_s: the (start, end) of the stretch that was read, in seconds. None if that was the whole file.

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
        """The length of the sound in seconds."""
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
        sample_rate: the rate to resample to, in Hz. None keeps the file's.
        channel: the number of the channel to keep, from 0; "mix"; or "loudest". If channel 0 is empty, or the mix
            cancels, the loudest is taken. The `audio_channel` column of an input table overrides all this.
        max_duration_s: a longer sound is a TooLongError, found in little time and memory. The default allows 2**28
            samples, which is 4.6 hours at 16 kHz.
        job: counts silent sounds, those for which another channel was taken, and stretches of damaged audio.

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
        track, samples = _whole(media, file.name, rate, channel, limit)
        if media._may_give_way(channel) and (other := media._stand_in(track)):
            del samples
            track, samples = _whole(media, file.name, rate, other, limit)
        media._tell(track, float(max(samples.max(), -samples.min())))
        return Audio(samples, rate, media.sample_rate, media.cut_s)


def _whole(media: Media, name: str, rate: int, channel: Channel, limit: float) -> tuple[Track, Samples]:
    track, blocks = media._sound(rate, channel)
    data = bytearray()  # it grows in place, where joining blocks would need the memory twice
    for block in blocks:
        before = len(data) // 4
        data += block.data
        count = len(data) // 4
        if count > limit or (before <= _FREE_SAMPLES < count and _is_over(media, rate, channel, limit)):
            raise _too_long(name, limit / rate)
    if not data:
        raise InputError(name, "no audio samples")
    return track, np.frombuffer(data, np.float32)


def _too_long(name: str, limit_s: float) -> TooLongError:
    return TooLongError(name, "too long", f"the limit is {limit_s:g} s; cut it into clips")


def _is_over(media: Media, rate: int, channel: Channel, limit: float) -> bool:
    """Whether the sound has over `limit` samples. If its duration leaves a doubt, they are counted and not kept."""
    if (media.duration_s + STATED_SLACK_S) * rate <= limit:
        return False
    return any(count > limit for count in accumulate(map(len, media._sound(rate, channel)[1])))
