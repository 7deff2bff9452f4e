"""Lina's two collates, from frames, bare text tokens and the lengths of pieces or segments."""

from collections.abc import Mapping
from typing import Any

from shardkit import ops
from shardkit.readers._finishes._filler import unless_filler
from shardkit.readers._finishes._runs import locate, pick
from shardkit.readers._finishes._types import Tensor


def finish(stored: Mapping[str, Tensor], settings: Mapping[str, Any], dtype: str) -> dict[str, Any]:
    y_len = unless_filler(ops.astype(stored["audio/length"], "int32"), stored, 0)
    y_mask = ops.arange(stored["audio"].shape[1], like=y_len) < y_len[:, None]
    batch = {
        "audio_token": ops.astype(stored["audio"], "int64" if settings["type"] == "token" else dtype),
        "y_mask": y_mask,
        "y_len": ops.astype(y_len, "int64"),
        **(_segments if settings["segments"] else _plain)(stored, settings, y_mask),
    }
    batch |= {key: _never_empty(batch[key]) for key in ("crossatt_mask", "encoder_mask")}
    for name, column_dtype in settings["columns"].items():
        batch[name] = ops.astype(stored[f"column:{name}"], column_dtype)
        if f"column:{name}/length" in stored:
            batch[f"{name}_len"] = ops.astype(stored[f"column:{name}/length"], "int64")
    return batch


def _never_empty(mask: Tensor) -> Tensor:
    """A row that sees nothing, as padding does, sees the first token. Its softmax would be NaN, and so the gradient."""
    return mask | (~mask.any(2)[:, :, None] & (ops.arange(mask.shape[2], like=mask) == 0))


def _plain(stored: Mapping[str, Tensor], settings: Mapping[str, Any], y_mask: Tensor) -> dict[str, Any]:
    x_len = ops.astype(stored["text/length"], "int32")[:, None] + _marks(settings)
    x = ops.arange(stored["text"].shape[1] + _marks(settings), like=y_mask)[None]
    x_mask, x_last = x < x_len, x == x_len - 1
    y_last = y_mask & (ops.arange(y_mask.shape[1], like=y_mask) == stored["audio/length"][:, None] - 1)
    stop = ops.astype(stored["stop"], "int64")[:, None] if "stop" in stored else 1
    tokens = _wrap(pick(stored["text"], x - int(settings["bos"] is not None)), x == 0, x_last, settings)
    batch = {
        "text_token": ops.astype(tokens * x_mask, "int64"),
        "crossatt_mask": y_mask[:, :, None] & x_mask[:, None],
        "encoder_mask": x_mask[:, :, None] & x_mask[:, None],
        "stop_token": ops.astype(y_last, "int64") * stop,
        "text_stop_token": ops.astype(x_last, "int64") * stop,
        "x_len": ops.astype(x_len[:, 0], "int64"),
    }
    if "pieces" in stored:
        piece, place = locate(ops.astype(stored["pieces"], "int32"), x.shape[1])
        batch["encoder_mask"] = batch["encoder_mask"] & (piece[:, :, None] == piece[:, None])
        batch["text_rel_pos"] = ops.astype(place * x_mask, "int64")
    return batch


def _segments(stored: Mapping[str, Tensor], settings: Mapping[str, Any], y_mask: Tensor) -> dict[str, Any]:
    sizes, marks = ops.astype(stored["segments"], "int32"), _marks(settings)
    frames = sizes[:, :, 1]
    real = frames > 0
    tokens = (sizes[:, :, 0] + marks) * real
    x_len = tokens.sum(1)
    x = ops.arange(stored["text"].shape[1] + marks * sizes.shape[1], like=y_mask)[None]
    x_mask = x < x_len[:, None]
    x_segment, x_place = locate(tokens, x.shape[1])
    y_segment, y_place = locate(frames, y_mask.shape[1])
    x_last = x_mask & (x_place == pick(tokens, x_segment) - 1)
    y_last = y_mask & (y_place == pick(frames, y_segment) - 1)
    bare = pick(stored["text"], x - marks * x_segment - int(settings["bos"] is not None))
    ends = frames.cumsum(1)
    batch = {
        "text_token": ops.astype(_wrap(bare, x_place == 0, x_last, settings) * x_mask, "int64"),
        "crossatt_mask": y_mask[:, :, None] & x_mask[:, None],
        "encoder_mask": x_mask[:, :, None] & x_mask[:, None],
        "x_mask": x_mask,
        "stop_token": ops.astype(y_last, "int32"),
        "text_stop_token": ops.astype(x_last, "int32"),
        "x_len": ops.astype(x_len, "int64"),
        "text_rel_pos": ops.astype(x_place * x_mask, "int64"),
        "audio_rel_pos": ops.astype(y_place * y_mask, "int64"),
        "segments": ops.astype(ops.stack([ends - frames, ends], 2) * real[:, :, None], "int64"),
    }
    if settings["margins"] is not None:
        low, high = (pick(edge, y_segment)[:, :, None] for edge in _blocks(tokens, *settings["margins"]))
        batch["crossatt_mask"] = y_mask[:, :, None] & (x[None] >= low) & (x[None] < high)
    if "parity" in stored:
        shifted = (x_segment + ops.astype(stored["parity"], "int32")[:, None]) % 2
        batch["crossatt_rel_pos"] = ops.astype((x_place + shifted * settings["shift"]) * x_mask, "int64")
    return batch


def _blocks(tokens: Tensor, past: int, future: int) -> tuple[Tensor, Tensor]:
    """The range of text that each segment's frames see. A margin reaches no further than the neighbouring segment."""
    none = tokens[:, :1] * 0
    before, after = ops.concatenate([none, tokens[:, :-1]], 1), ops.concatenate([tokens[:, 1:], none], 1)
    ends = tokens.cumsum(1)
    return ends - tokens - ops.clip(before, high=past), ends + ops.clip(after, high=future)


def _marks(settings: Mapping[str, Any]) -> int:
    return sum(settings[mark] is not None for mark in ("bos", "eos"))


def _wrap(tokens: Tensor, first: Tensor, last: Tensor, settings: Mapping[str, Any]) -> Tensor:
    tokens = tokens if settings["bos"] is None else ops.where(first, settings["bos"], tokens)
    return tokens if settings["eos"] is None else ops.where(last, settings["eos"], tokens)


def describe(origin: Mapping[str, Any], stored: Mapping[str, Any], settings: Mapping[str, Any]) -> dict[str, Any]:
    if not settings["segments"]:
        return dict(origin)
    segments, token, frame = [], 0, 0
    for tokens, frames in stored["segments"].tolist():
        if frames:
            ids = stored["text"][token : token + tokens].tolist()
            segments.append({"start": frame, "end": frame + frames, "text_token": ids})
            token, frame = token + tokens, frame + frames
    return {**origin, "segments": segments}


FINISHES = {"tts": finish}
DESCRIBES = {"tts": describe}
