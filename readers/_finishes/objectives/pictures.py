"""The picture of an image objective."""

from shardkit import ops
from shardkit.readers._finishes._types import Tensor
from shardkit.readers._finishes.objectives.tokens import FinishSettings, Stored


def _centres(count: int, like: Tensor) -> Tensor:
    return ops.astype(ops.arange(count, like=like), "float32")[None] + 0.5


def _pixels(pixels: Tensor, settings: FinishSettings) -> Tensor:
    """float32 [B, 3, H, W] in [0, 1], at the stored size."""
    patch, (height, width) = settings["stored_patch"], settings["stored_size"]
    if settings.get("dense"):
        return ops.decode_dense_planes(pixels, (height, width))
    if patch is None:
        return ops.astype(ops.stack([pixels[..., channel] for channel in range(3)], 1), "float32") / 255
    padded = height + -height % patch, width + -width % patch
    return ops.decode_block_planes(pixels, patch, padded)[..., :height, :width]


def picture(stored: Stored, settings: FinishSettings, dtype: str) -> Tensor:
    """[B, 3, H, W], cropped, flipped and normalised."""
    image, flip = _pixels(stored["pixels"], settings), stored.get("flip")
    if "crop" in stored or settings["stored_size"] != settings["image_size"]:
        box = stored["crop"] if "crop" in stored else ops.asarray([[0, 0, 1, 1]], "float32", like=image)
        for side, size in enumerate(settings["image_size"]):
            shares = box[:, side, None] + box[:, 2 + side, None] * _centres(size, image) / size
            if side == 1 and flip is not None:  # here it costs no pass over the image
                shares, flip = ops.where(flip[:, None], ops.flip(shares, 1), shares), None
            image = ops.interpolate(image, shares * image.shape[2 + side] - 0.5, 2 + side)
    mean, spread = settings["normalize"] or ([0], [1])  # even that leaves an array with no margins between its rows
    mean, spread = (ops.asarray(values, "float32", like=image)[:, None, None] for values in (mean, spread))
    image = ops.astype((image - mean) / spread, dtype)
    return image if flip is None else ops.where(flip[:, None, None, None], ops.flip(image, 3), image)
