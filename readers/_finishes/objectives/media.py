"""The five image objectives and s2t."""

from shardkit._arrays import Ops, Tensor
from shardkit._format.pixels import decode_block
from shardkit.readers._finishes.objectives.tokens import Batch, Settings, Stored, Text, shifted, typed


def _along(x: Tensor, axis: int, axes: int) -> Tensor:
    """[B, n] shaped to broadcast against an array with that many axes, with n on `axis`."""
    return x.reshape(x.shape[0], *(x.shape[1] if each == axis else 1 for each in range(1, axes)))


def _sampled(ops: Ops, x: Tensor, places: Tensor, axis: int) -> Tensor:
    """Linear interpolation along an axis at the places [B, n]. Beyond its ends, the ends repeat."""
    last = x.shape[axis] - 1
    places = _along(ops.clip(places, 0, last), axis, x.ndim)
    below = ops.cast(places, "int32")
    low, high = ops.take_along(x, below, axis), ops.take_along(x, ops.clip(below + 1, high=last), axis)
    return low + (high - low) * (places - ops.cast(below, "float32"))


def _centres(ops: Ops, count: int) -> Tensor:
    return ops.cast(ops.arange(count), "float32")[None] + 0.5


def _pixels(ops: Ops, pixels: Tensor, settings: Settings) -> Tensor:
    """float32 [B, H, W, 3] in [0, 1], at the stored size."""
    patch, (height, width) = settings["stored_patch"], settings["stored_size"]
    if patch is None:
        return ops.cast(pixels, "float32") / 255
    count, rows, columns = pixels.shape[0], -(-height // patch), -(-width // patch)
    grid = decode_block(pixels, patch, "float32").reshape(count, rows, columns, patch, patch * 3)
    return ops.permute(grid, (0, 1, 3, 2, 4)).reshape(count, rows * patch, columns * patch, 3)[:, :height, :width]


def _image(stored: Stored, settings: Settings, dtype: str) -> Tensor:
    """[B, 3, H, W], cropped, flipped and normalised."""
    ops = Ops(stored["pixels"])
    image = _pixels(ops, stored["pixels"], settings)
    if "crop" in stored or settings["stored_size"] != settings["image_size"]:
        box = stored["crop"] if "crop" in stored else ops.constant([[0, 0, 1, 1]], "float32")
        for side, size in enumerate(settings["image_size"]):
            shares = box[:, side, None] + box[:, 2 + side, None] * _centres(ops, size) / size
            image = _sampled(ops, image, shares * image.shape[1 + side] - 0.5, 1 + side)
    if "flip" in stored:
        image = ops.where(stored["flip"][:, None, None, None], ops.xp.flip(image, (2,)), image)
    if settings["normalize"]:
        mean, spread = (ops.constant(values, "float32") for values in settings["normalize"])
        image = (image - mean) / spread
    # Stacking lays the channels out one after another in memory, where a permutation would only relabel the axes.
    return ops.stack([ops.cast(image[..., channel], dtype) for channel in range(3)], 1)


def _over_patches(stored: Stored, settings: Settings, value: int) -> Tensor:
    return Ops(stored["pixels"]).full((stored["pixels"].shape[0], settings["patches"] + 1), value, "int32")


def _codes(ops: Ops, stored: Stored) -> Tensor:
    codes = ops.cast(stored["codes"], "int32")
    return ops.where(stored["flip"][:, None], codes[:, 1], codes[:, 0]) if "flip" in stored else codes[:, 0]


def vit(stored: Stored, settings: Settings, dtype: str) -> Batch:
    batch = {"tgt": stored["label"], "seg": _over_patches(stored, settings, 1)}
    return typed(batch, src=_image(stored, settings, dtype))


def clip(stored: Stored, settings: Settings, dtype: str) -> Batch:
    text = Text(stored, settings)
    batch = {"src_text": text.ids, "seg_text": text.real, "seg_image": _over_patches(stored, settings, 1)}
    return typed(batch, src_image=_image(stored, settings, dtype))


def vilt(stored: Stored, settings: Settings, dtype: str) -> Batch:
    text = Text(stored, settings)
    ops, batch = text.ops, text.masked("tgt_mlm", "src_text")
    seg = ops.concat([ops.cast(text.real, "int32"), _over_patches(stored, settings, 2)], 1)
    batch |= {key: ops.fit(batch[key], seg.shape[1]) for key in ("tgt_mlm", "loss_mask")}
    return typed({**batch, "tgt_match": stored["matched"], "seg": seg}, src_image=_image(stored, settings, dtype))


def beit(stored: Stored, settings: Settings, dtype: str) -> Batch:
    ops, width = Ops(stored["codes"]), settings["patches"] + 1
    masked = ops.cast(stored["masked"], "int32")
    chosen = (masked[:, :, None] == ops.arange(width)).any(1)
    target = shifted(ops, ops.fit(_codes(ops, stored), width), 1, 0) * chosen
    batch = {"tgt": target, "seg": _over_patches(stored, settings, 1), "mask": masked, "loss_mask": chosen}
    return typed(batch, src=_image(stored, settings, dtype))


def dalle(stored: Stored, settings: Settings, dtype: str) -> Batch:
    text = Text(stored, settings)
    ops = text.ops
    codes = _codes(ops, stored) + settings["first_code_id"]
    count, width = codes.shape[1], text.width + codes.shape[1]
    place = ops.arange(width)[None] - text.length  # among the codes
    in_image = (place >= 0) & (place < count)
    coded = ops.take_along(codes, ops.clip(place, 0, count - 1), 1)
    source = ops.where(in_image, coded, ops.fit(text.ids, width, text.pad))
    last = place == count - 1
    closing = last if settings["sep_after_codes"] else ops.arange(width)[None] == width - 1
    target = ops.where(closing, text.sep, shifted(ops, source, -1, text.pad))
    seg = ops.where(in_image, 2, ops.cast(place < 0, "int32"))
    return typed({"src": source, "tgt": target, "seg": seg, "loss_mask": (place < count - 1) | (last & closing)})


def _warped(ops: Ops, features: Tensor, warp: Tensor, frames: Tensor) -> Tensor:
    """Resize the frames on each side of a pivot, so that it moves. A pivot of 0 that stays changes nothing."""
    warp, frames = ops.cast(warp, "float32"), ops.cast(frames, "float32")
    pivot, moved, centres = warp[:, :1], warp[:, 1:], _centres(ops, features.shape[1])
    before = ops.clip(centres * (pivot / ops.clip(moved, 1)) - 0.5, high=pivot - 1)
    after = ops.clip(pivot + (centres - moved) * ((frames - pivot) / (frames - moved)) - 0.5, pivot, frames - 1)
    return _sampled(ops, features, ops.where(centres < moved, before, after), 1)


def s2t(stored: Stored, settings: Settings, dtype: str, pad_audio: bool = True) -> Batch:
    """pad_audio: pad to max_audio_frames. Without it, a batch keeps the width of its bucket."""
    text = Text(stored, settings)
    ops, stride = text.ops, settings["stride"]
    features, frames = ops.cast(stored["features"], "float32"), ops.cast(stored["features/length"], "int32")[:, None]
    real = (ops.arange(features.shape[1]) < frames)[:, :, None]
    if "warp" in stored:
        features = ops.where(real, _warped(ops, features, stored["warp"], frames), 0)
    for axis, name in ((1, "frame_masks"), (2, "band_masks")):
        if name in stored:
            ranges, places = ops.cast(stored[name], "int32"), ops.arange(features.shape[axis])
            covered = _along(((places >= ranges[:, :, :1]) & (places < ranges[:, :, 1:])).any(1), axis, 3)
            fill = stored["features_mean"][:, None, None] if settings["mask_value"] is None else settings["mask_value"]
            features = ops.where(covered & real, fill, features)

    width = settings["max_audio_frames"] if pad_audio else features.shape[1]
    batch = text.decoder()
    batch["tgt_in"] = ops.where(batch["loss_mask"], batch["tgt_in"], text.pad)  # SEP is never an input
    batch["seg_audio"] = ops.arange(-(-width // stride))[None] < frames // stride
    return typed(batch, src_audio=ops.fit(ops.cast(features, dtype), width))
