"""The five image objectives and s2t."""

from shardkit import ops
from shardkit.readers._finishes._types import Tensor
from shardkit.readers._finishes.objectives import transformers_keys as hf
from shardkit.readers._finishes.objectives.pictures import picture
from shardkit.readers._finishes.objectives.tokens import Batch, FinishSettings, Stored, Text, shifted, typed


def _along(x: Tensor, axis: int, axes: int) -> Tensor:
    """[B, n] shaped to broadcast against an array with that many axes, with n on `axis`."""
    return x.reshape(x.shape[0], *(x.shape[1] if each == axis else 1 for each in range(1, axes)))


def _over_patches(stored: Stored, settings: FinishSettings, value: int) -> Tensor:
    return ops.full((stored["pixels"].shape[0], settings["patches"] + 1), value, "int32", like=stored["pixels"])


def _codes(stored: Stored) -> Tensor:
    codes = ops.astype(stored["codes"], "int32")
    return ops.where(stored["flip"][:, None], codes[:, 1], codes[:, 0]) if "flip" in stored else codes[:, 0]


def vit(stored: Stored, settings: FinishSettings, dtype: str, keys: str = "original") -> Batch:
    if hf.wanted(keys):
        return typed({"labels": stored["label"]}, pixel_values=picture(stored, settings, dtype))
    batch = {"tgt": stored["label"], "seg": _over_patches(stored, settings, 1)}
    return typed(batch, src=picture(stored, settings, dtype))


def clip(stored: Stored, settings: FinishSettings, dtype: str, keys: str = "original") -> Batch:
    text = Text(stored, settings)
    if hf.wanted(keys):
        return typed(
            {"input_ids": text.ids, "attention_mask": text.real}, pixel_values=picture(stored, settings, dtype)
        )
    batch = {"src_text": text.ids, "seg_text": text.real, "seg_image": _over_patches(stored, settings, 1)}
    return typed(batch, src_image=picture(stored, settings, dtype))


def vilt(stored: Stored, settings: FinishSettings, dtype: str, keys: str = "original") -> Batch:
    hf.refuse(keys, "vilt", "--recipe image")
    text = Text(stored, settings)
    batch = text.masked("tgt_mlm", "src_text")
    seg = ops.concatenate([ops.astype(text.real, "int32"), _over_patches(stored, settings, 2)], 1)
    batch |= {key: ops.pad_or_trim(batch[key], seg.shape[1], axis=1) for key in ("tgt_mlm", "loss_mask")}
    return typed({**batch, "tgt_match": stored["matched"], "seg": seg}, src_image=picture(stored, settings, dtype))


def beit(stored: Stored, settings: FinishSettings, dtype: str, keys: str = "original") -> Batch:
    hf.refuse(keys, "beit", "--recipe image")
    width = settings["patches"] + 1
    masked = ops.astype(stored["masked"], "int32")
    chosen = (masked[:, :, None] == ops.arange(width, like=masked)).any(1)
    target = shifted(ops.pad_or_trim(_codes(stored), width, axis=1), 1, 0) * chosen
    batch = {"tgt": target, "seg": _over_patches(stored, settings, 1), "mask": masked, "loss_mask": chosen}
    return typed(batch, src=picture(stored, settings, dtype))


def dalle(stored: Stored, settings: FinishSettings, dtype: str, keys: str = "original") -> Batch:
    hf.refuse(keys, "dalle", "--recipe image")
    text = Text(stored, settings)
    codes = _codes(stored) + settings["first_code_id"]
    count, width = codes.shape[1], text.width + codes.shape[1]
    place = ops.arange(width, like=codes)[None] - text.length  # among the codes
    in_image = (place >= 0) & (place < count)
    coded = ops.take_along_axis(codes, ops.clip(place, 0, count - 1), 1)
    source = ops.where(in_image, coded, ops.pad_or_trim(text.ids, width, axis=1, fill=text.pad))
    last = place == count - 1
    closing = last if settings["sep_after_codes"] else ops.arange(width, like=codes)[None] == width - 1
    target = ops.where(closing, text.sep, shifted(source, -1, text.pad))
    seg = ops.where(in_image, 2, ops.astype(place < 0, "int32"))
    return typed({"src": source, "tgt": target, "seg": seg, "loss_mask": (place < count - 1) | (last & closing)})


def _warped(features: Tensor, warp: Tensor, frames: Tensor) -> Tensor:
    """Resize the frames on each side of a pivot, so that it moves. A pivot of 0 that stays changes nothing."""
    warp, frames = ops.astype(warp, "float32"), ops.astype(frames, "float32")
    pivot, moved = warp[:, :1], warp[:, 1:]
    centres = ops.astype(ops.arange(features.shape[1], like=warp), "float32")[None] + 0.5
    before = ops.clip(centres * (pivot / ops.clip(moved, 1)) - 0.5, high=pivot - 1)
    after = ops.clip(pivot + (centres - moved) * ((frames - pivot) / (frames - moved)) - 0.5, pivot, frames - 1)
    return ops.interpolate(features, ops.where(centres < moved, before, after), 1)


def s2t(
    stored: Stored,
    settings: FinishSettings,
    dtype: str,
    pad_audio: bool = True,
    keys: str = "original",
    decoder_start_token_id: int | None = None,
) -> Batch:
    """pad_audio: pad to max_audio_frames. Without it, a batch keeps the width of its bucket."""
    text = Text(stored, settings)
    stride = settings["stride"]
    features = ops.astype(stored["features"], "float32")
    frames = ops.astype(stored["features/length"], "int32")[:, None]
    real = (ops.arange(features.shape[1], like=frames) < frames)[:, :, None]
    if "warp" in stored:
        features = ops.where(real, _warped(features, stored["warp"], frames), 0)
    for axis, name in ((1, "frame_masks"), (2, "band_masks")):
        if name in stored:
            ranges, places = ops.astype(stored[name], "int32"), ops.arange(features.shape[axis], like=frames)
            covered = _along(((places >= ranges[:, :, :1]) & (places < ranges[:, :, 1:])).any(1), axis, 3)
            fill = stored["features_mean"][:, None, None] if settings["mask_value"] is None else settings["mask_value"]
            features = ops.where(covered & real, fill, features)

    width = settings["max_audio_frames"] if pad_audio else features.shape[1]
    batch = text.decoder()
    batch["tgt_in"] = ops.where(batch["loss_mask"], batch["tgt_in"], text.pad)  # SEP is never an input
    audio = ops.pad_or_trim(ops.astype(features, dtype), width, axis=1)
    if hf.wanted(keys, decoder_start_token_id=decoder_start_token_id):
        heard = ops.arange(width, like=frames)[None] < frames
        return typed({"attention_mask": heard, **hf.decoder(batch, decoder_start_token_id)}, input_features=audio)
    batch["seg_audio"] = ops.arange(-(-width // stride), like=frames)[None] < frames // stride
    return typed(batch, src_audio=audio)
