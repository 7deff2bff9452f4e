"""A clip's SNAC codes and Whisper states, given or computed."""

from collections.abc import Iterable
from contextlib import suppress

import numpy as np

from shardkit.builders import InputError, Job
from shardkit.builders._recipes._clips import NPY, Clip
from shardkit.builders._recipes._frame_cuts import cut_frames
from shardkit.builders._recipes._types import Array
from shardkit.builders._recipes.interleave import encoders
from shardkit.builders._recipes.interleave.settings import MAX_COUNT, MAX_ID, SLOTS, InterleaveSettings
from shardkit.builders.media import TooLongError, read_audio

CODE_COLUMNS = (NPY, "snac_tokens")
FRAME_RATE_HZ = encoders.SNAC_RATE / encoders.SNAC_FRAME_SAMPLES


def given_codes(
    clip: Clip, column: str, settings: InterleaveSettings, job: Job
) -> tuple[Array, tuple[float, float] | None]:
    """Whole frames of bare codes, and their cut. They come as flat codes or ids, [frames, 7], or SNAC's levels."""
    value = clip.numbers(column) if clip.file(column) else clip.cell(column)
    if isinstance(value, list) and len(value) == 3 and all(isinstance(level, list | np.ndarray) for level in value):
        levels = [clip.whole_numbers(level, "SNAC codes", MAX_ID) for level in value]
        if len(levels[1]) == 2 * len(levels[0]) and len(levels[2]) == 4 * len(levels[0]):
            value = encoders.flatten_snac(*levels)
    array = clip.as_numbers(value, "SNAC codes")
    ids = clip.whole_numbers(array.reshape(-1) if array.shape[1:] == (SLOTS,) else array, "SNAC codes", MAX_ID)
    job.drop("SNAC tokens of an incomplete last frame", len(ids) % SLOTS)
    frames = ids[: len(ids) - len(ids) % SLOTS].reshape(-1, SLOTS)
    offsets = settings.snac_base_offset + settings.snac_layer_offset * np.arange(SLOTS)
    codes = np.where(frames >= settings.snac_base_offset, frames - offsets, frames).reshape(-1)
    if (wrong := np.flatnonzero((codes < 0) | (codes >= encoders.SNAC_CODES))).size:
        detail = f"{ids[wrong[0]]} at place {wrong[0]}; see snac_base_offset and snac_layer_offset"
        clip.fail("a SNAC token that is neither a code nor an id of its slot", detail)
    frames, cut_s = cut_frames(clip, codes.reshape(-1, SLOTS), len(frames) / FRAME_RATE_HZ, job)
    if len(frames) > MAX_COUNT:
        clip.fail("too many frames", f"{len(frames):,}; the limit is {MAX_COUNT:,}")
    return frames.reshape(-1), cut_s


def whisper_shape(clips: Iterable[Clip], settings: InterleaveSettings) -> tuple[int, ...] | None:
    """That of the model's states, or else of the first clip that has some. None if no clip has."""
    if settings.whisper_model:
        return encoders.WHISPER_STATES, encoders.load_whisper(settings.whisper_model)[0].config.d_model
    for clip in clips:
        with suppress(InputError):
            return whisper_of(clip, settings, Job(clip.name)).shape
    return None


def whisper_of(clip: Clip, settings: InterleaveSettings, job: Job) -> Array:
    """Whisper states [time, ...], given or computed. A model encodes `question_audio`, or else the clip's own sound."""
    if not settings.whisper_model:
        if not clip.has("whisper"):
            clip.fail("no whisper features")
        given = clip.numbers("whisper")
        if given.ndim < 1 or not given.size:
            clip.fail("whisper features of no usable shape", f"it is {given.shape}")
        if given.ndim > 2 and len(given) == 1:
            job.warn('whisper lost its first axis, of size 1. batch["whisper"][:, None] has the original\'s shape.')
            given = given[0]
        return np.asarray(given)
    sound = clip.file("question_audio") if clip.has("question_audio") else clip.sound
    if sound is None:
        clip.fail("no audio for whisper_model", "give question_audio: a path in an input table, or bytes in a table")
    try:
        audio = read_audio(
            sound,
            encoders.WHISPER_RATE,
            channel=settings.channel,
            max_duration_s=encoders.WHISPER_SECONDS,
            job=job if clip.has("question_audio") or clip.first(*CODE_COLUMNS) else None,  # else SNAC heard it too
        )
    except TooLongError:
        clip.fail("more audio than Whisper takes", f"the limit is {encoders.WHISPER_SECONDS} s; cut it into clips")
    return encoders.whisper_states(settings.whisper_model, audio.samples, settings.whisper_trim)
