"""The most that a media file may ask of a worker."""

from shardkit._failures import InputError

MAX_FRAME_PIXELS = 8192 * 4608  # above 8K
MAX_IMAGE_PIXELS = 110_000_000  # above a phone's 108-megapixel photo
MAX_IMAGE_BYTES = 512 * 2**20
MAX_DURATION_S = 48 * 3600
MAX_SILENCE_S = 30 * 60  # all the gaps of one audio stream together
MAX_WHOLE_SAMPLES = 2**28  # 1 GiB, for audio that is read in one piece
MAX_SUBTITLE_BYTES = 64 * 2**20
MIN_SAMPLE_RATE, MAX_SAMPLE_RATE = 1000, 768_000


def check_picture(name: str, width: int, height: int, limit: int) -> None:
    if width * height > limit:
        detail = f"{width}x{height}; the limit is {limit / 1e6:.0f} million pixels, so scale it down"
        raise InputError(name, "picture too large", detail)


def check_duration(name: str, duration_s: float) -> None:
    if duration_s > MAX_DURATION_S:
        detail = f"{duration_s / 3600:,.1f} hours; the limit is {MAX_DURATION_S // 3600}, so split it"
        raise InputError(name, "too long", detail)


def check_sample_rate(name: str, rate: int) -> None:
    if not MIN_SAMPLE_RATE <= rate <= MAX_SAMPLE_RATE:
        detail = f"{rate} Hz; resample it to between {MIN_SAMPLE_RATE} and {MAX_SAMPLE_RATE}"
        raise InputError(name, "unsupported sample rate", detail)
