"""The picture of an image objective."""

from shardkit import ops
from shardkit.readers._finishes._pictures import pictures
from shardkit.readers._finishes._types import Tensor
from shardkit.readers._finishes.objectives.tokens import FinishSettings, Stored


def picture(stored: Stored, settings: FinishSettings, dtype: str) -> Tensor:
    """[B, 3, H, W], cropped, flipped and normalised."""
    x, block, (height, width) = stored["pixels"], settings["stored_patch"], settings["image_size"]
    pixels = "dense" if settings.get("dense") else "exact" if block is None else "block"
    if pixels == "exact":
        x = ops.stack([x[..., channel] for channel in range(3)], 1)
    box, flip = (stored[key][:, None] if key in stored else None for key in ("crop", "flip"))
    if box is None and settings["stored_size"] != settings["image_size"]:
        box = ops.broadcast_to(ops.asarray([0, 0, 1, 1], "float32", like=x), (x.shape[0], 1, 4))
    if box is not None and flip is None:
        flip = ops.full((x.shape[0], 1), False, "bool", like=x)
    # Block and exact pixels get no antialiasing, since that would change the batches of stored datasets.
    how = {"pixels": pixels, "block": block, "interpolation": "bilinear" if pixels == "dense" else "plain"}
    return pictures(x, [ops.Crops(box, flip, (height, width))], {**settings, **how}, dtype)[0][:, 0]
