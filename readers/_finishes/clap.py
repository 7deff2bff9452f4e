"""LAION-CLAP's batch, from windows of 16-bit samples and of a mel spectrogram."""

from collections.abc import Mapping
from typing import Any

from shardkit import ops
from shardkit.readers._finishes._types import Tensor

SILENCE_DB = -100.0
_STRETCH = 4096  # samples that are copied together, since an index for each would be ruinous on a TPU


def finish(stored: Mapping[str, Tensor], settings: Mapping[str, Any], dtype: str) -> dict[str, Any]:
    length = ops.astype(stored["audio/length"], "int32")[:, None]
    samples = _fill(stored["waveform"], length, settings["data_filling"])
    batch = {
        "waveform": ops.astype(ops.astype(samples, "float32") / 32767.0, dtype),
        "longer": length >= settings["longer_from"],
        "text": _text(stored, settings["tmodel"]),
    }
    if "mel_fusion" in stored:
        mel = stored["mel_fusion"]
        frame = ops.astype(stored["mel_start"], "int32")[:, :, None] + ops.arange(mel.shape[2], like=length)
        # The silent frames at a spectrogram's end are not stored.
        heard = frame < stored["mel/length"][:, None, None]
        batch["mel_fusion"] = ops.astype(ops.where(heard[..., None], mel, SILENCE_DB), dtype)
    if "class_bits" in stored:
        bits = (ops.astype(stored["class_bits"], "int32")[:, :, None] >> ops.arange(8, like=length)) & 1
        batch["class_label"] = ops.astype(bits.reshape(len(bits), -1)[:, : settings["class_num"]], "float32")
    return batch


def _fill(window: Tensor, length: Tensor, filling: str) -> Tensor:
    """Fill the windows of short clips, which arrive padded with zeros."""
    if filling == "pad":
        return window
    width = window.shape[1]
    period = ops.clip(length, 1, width)
    # A stretch of the result is the clip from some sample on, and then its beginning, repeated if that is short too.
    stretch = min(_STRETCH, width)
    beginning = ops.take_along_axis(window[:, :stretch], ops.arange(stretch, like=window)[None] % period, 1)
    starts = ops.arange(-(-width // stretch), like=window)[None] * stretch % period
    rests = ops.take_slices(ops.pad_or_trim(window, width + stretch, 1), starts, stretch)
    delayed = ops.concatenate([beginning * 0, beginning], 1)
    tiled = rests + ops.take_slices(delayed, ops.clip(stretch - (period - starts), 0), stretch)
    tiled = tiled.reshape(window.shape[0], -1)[:, :width]
    if filling == "repeat":
        return tiled
    return ops.where(ops.arange(width, like=window) < width // period * period, tiled, 0)


def _text(stored: Mapping[str, Tensor], tmodel: str) -> Any:
    ids = ops.astype(stored["text"], "int64")
    if tmodel == "transformer":
        return ids
    real = ops.arange(ids.shape[1], like=ids) < ops.clip(ops.astype(stored["text_length"], "int32"), 1)[:, None]
    types = {"token_type_ids": ops.full(ids.shape, 0, "int64", like=ids)} if tmodel == "bert" else {}
    return {"input_ids": ids, **types, "attention_mask": ops.astype(real, "int64")}


def describe(origin: Mapping[str, Any], stored: Mapping[str, Any], settings: Mapping[str, Any]) -> dict[str, Any]:
    pool, index = stored["caption"].tolist()
    texts = origin["captions"][pool]
    start_s = int(stored["start"]) / settings["sample_rate"]
    rest = {key: value for key, value in origin.items() if key != "captions"}
    return {**rest, "start_s": start_s, "raw_text": texts[index], "full_text": texts}


FINISHES = {"clap": finish}
DESCRIBES = {"clap": describe}
