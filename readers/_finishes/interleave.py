"""Speech and text interleaved at a ratio that is given with each batch. No shape depends on the ratio."""

from collections.abc import Mapping
from numbers import Real
from typing import Any, NamedTuple

from shardkit import UsageError, ops
from shardkit.readers._finishes._filler import unless_filler
from shardkit.readers._finishes._runs import locate, pick
from shardkit.readers._finishes._types import Tensor

SLOTS = 7  # tokens in a SNAC frame
PADDING = -100
# For each tenth of the ratio, the frames that follow one text token in a row without words. 0 means no text.
FRAMES_PER_TEXT_TOKEN = (0, 0, 0, 10, 10, 7, 7, 5, 5, 3, 3)


class _Plan(NamedTuple):
    """For each position [B, S], whether it is audio and its index in the audio or the text; and the length [B, 1]."""

    is_audio: Tensor
    source: Tensor
    length: Tensor


def finish(
    stored: Mapping[str, Tensor], settings: Mapping[str, Any], dtype: str, text_ratio: Any = 0.9
) -> dict[str, Any]:
    tenths = _tenths(text_ratio, stored["audio"])
    limit = settings["max_seq_len"]
    # Without pauses, overlapping words repeat their frames, so the stored widths are no bound.
    width = min(limit, stored["audio"].shape[1] + stored["text"].shape[1] + 1) if settings["keep_pauses"] else limit
    position = ops.arange(width, like=tenths)[None]
    plan = _positional(stored, tenths, position)
    if "words" in stored and stored["words"].shape[1]:
        aligned = _aligned(stored, tenths, width, settings["keep_pauses"])
        has_words = (stored["words/length"][:, None] > 0) & (tenths > 0)
        plan = _Plan(*(ops.where(has_words, a, b) for a, b in zip(aligned, plan, strict=True)))

    slot = plan.source % SLOTS
    real = position < plan.length
    is_audio = real & plan.is_audio & (position - slot + SLOTS <= limit)
    speech = pick(stored["audio"], plan.source) + settings["base_offset"] + settings["layer_offset"] * slot
    ids = ops.where(real & ~plan.is_audio, pick(stored["text"], plan.source), PADDING)
    ids = ops.where(position == plan.length, settings["eos_token"], ops.where(is_audio, speech, ids))
    ids, is_audio = unless_filler(ids, stored, PADDING), unless_filler(is_audio, stored, False)
    batch = {"interleaved": ops.astype(ids, "int64"), "is_audio_mask": is_audio}
    if "whisper" in stored:
        batch["whisper"] = ops.astype(stored["whisper"], dtype)
        batch["whisper_len"] = ops.astype(stored["whisper/length"], "int64")
    return batch


def _tenths(ratio: Any, like: Tensor) -> Tensor:
    """[1, 1]. An array may be traced or on a device, so it is clipped where a number is checked."""
    if not (0 <= float(ratio) <= 1 if isinstance(ratio, Real) else getattr(ratio, "shape", None) == ()):
        raise UsageError(f"text_ratio is {ratio!r}, but must be one number from 0 to 1")
    return ops.clip(ops.astype(ops.asarray(ratio, "float32", like=like).reshape(1, 1) * 10 + 0.5, "int32"), 0, 10)


def _positional(stored: Mapping[str, Tensor], tenths: Tensor, position: Tensor) -> _Plan:
    audio, text = (ops.astype(stored[f"{name}/length"], "int32")[:, None] for name in ("audio", "text"))
    frames = pick(ops.asarray([FRAMES_PER_TEXT_TOKEN], "int32", like=tenths), tenths)
    text = ops.where((frames > 0) | (audio == 0), text, 0)
    stretch = SLOTS * ops.clip(frames, 1)
    woven = ops.clip((audio + stretch - 1) // stretch, high=text)  # text tokens that have audio after them
    turn = position // (stretch + 1)
    leads = (position % (stretch + 1) == 0) & (turn < woven)
    trails = position >= audio + woven
    source = ops.where(leads, turn, position - ops.where(trails, audio, ops.clip(turn + 1, high=woven)))
    return _Plan(~(leads | trails), source, audio + text)


def _aligned(stored: Mapping[str, Tensor], tenths: Tensor, width: int, keep_pauses: bool) -> _Plan:
    """Each word is two runs, the pause before it and the word itself. A last run holds the remaining audio."""
    words = ops.astype(stored["words"], "int32")
    start, end, tokens = SLOTS * words[:, :, 0], SLOTS * words[:, :, 1], words[:, :, 2]
    count = ops.astype(stored["words/length"], "int32")[:, None]
    as_text = ops.pad_or_trim(ops.astype(stored["rank"], "int32"), words.shape[1], axis=1) < count * tenths // 10
    previous_end = ops.concatenate([end[:, :1] * 0, end[:, :-1]], 1)
    pause = ops.clip(start - previous_end, 0) * int(keep_pauses)
    last_end = ops.amax(end, 1)[:, None]

    def runs(pauses: Tensor, spoken: Tensor, rest: Tensor) -> Tensor:
        return ops.concatenate([ops.stack([pauses, spoken], 2).reshape(len(words), -1), rest], 1)

    lengths = runs(pause, ops.where(as_text, tokens, end - start), stored["audio/length"][:, None] - last_end)
    first_token = ops.astype(tokens.cumsum(1), "int32") - tokens
    sources = runs(previous_end, ops.where(as_text, first_token, start), last_end)
    run, place = locate(lengths, width)
    is_text = (run % 2 == 1) & (pick(as_text, run // 2) == 1)
    return _Plan(~is_text, pick(sources, run) + place, ops.astype(lengths.sum(1), "int32")[:, None])


def describe(origin: Mapping[str, Any], stored: Mapping[str, Any], settings: Mapping[str, Any]) -> dict[str, Any]:
    if not origin.get("words"):
        return dict(origin)
    ranked = zip(origin["words"], stored["rank"].tolist(), strict=False)
    return {**origin, "words": [{**word, "rank": rank} for word, rank in ranked]}


FINISHES = {"interleave": finish}
DESCRIBES = {"interleave": describe}
