"""`video`: one fresh crop for all the frames of a clip, and the masks of VideoMAE and V-JEPA."""

from collections.abc import Mapping
from typing import Any

from shardkit import UsageError, ops
from shardkit.readers._finishes._pictures import cropped, target, with_options
from shardkit.readers._finishes._types import Tensor

_BLOCKS = {"short": (8, 0.15), "long": (2, 0.7)}  # V-JEPA's two masks: how many blocks, and each one's share of a frame
_BLOCK_SHAPES = [0.75 + 0.05 * step for step in range(16)]  # height over width
_TIES = 1 << 16


def finish(
    stored: Mapping[str, Tensor],
    settings: Mapping[str, Any],
    dtype: str,
    mask: str | None = None,
    mask_ratio: float = 0.9,
    patch_size: int = 16,
    tubelet_size: int = 2,
    **crop: Any,
) -> dict[str, Any]:
    chosen, seed, count = with_options(settings, crop), stored["seed"], stored["clip"].shape[1]
    places = stored["clip/start"][:, None] + ops.arange(count, like=seed) * settings["stride"]
    is_real = places < stored["frames/length"][:, None]
    pixels = ops.where(is_real[:, :, None, None, None], cropped(stored["clip"], stored, chosen), 0)
    batch = {"pixel_values_videos" if mask == "blocks" else "pixel_values": ops.astype(pixels, dtype)}
    batch |= {"frame_mask": is_real, **target(stored)}
    if "clip_mel" in stored:
        (least, step), levels = settings["mel_levels"], ops.astype(stored["clip_mel"], "float32")
        mel = ((least + levels * step + 4) / 4).reshape(levels.shape[0], -1, levels.shape[-1])  # Whisper's scale
        batch |= {"input_values": ops.astype(mel, dtype), "has_audio": stored["has_audio"]}
    if mask is None:
        return batch
    height, width = chosen["size"]
    if min(patch_size, tubelet_size) < 1 or height % patch_size or width % patch_size or count % tubelet_size:
        raise UsageError(
            f"a mask needs whole tubelets, but {count} frames of {height}x{width} do not divide by tubelet_size "
            f"{tubelet_size} and patch_size {patch_size}"
        )
    return batch | _masks(seed, mask, mask_ratio, count // tubelet_size, (height // patch_size, width // patch_size))


def _masks(seed: Tensor, kind: str, ratio: float, steps: int, grid: tuple[int, int]) -> dict[str, Any]:
    """Each hides the same patches at every step of time, and equally many in every example."""
    patches = grid[0] * grid[1]
    if not 0 < (hidden := int(ratio * patches)) < patches:
        raise UsageError(f"mask_ratio is {ratio!r}, which hides {hidden} of {patches} patches; hide some, and not all")
    if kind == "tube":
        is_hidden = _lowest(ops.integers(seed, "tube", 2**31 - 1, (patches,)), hidden)
        return {"bool_masked_pos": ops.concatenate([is_hidden] * steps, 1)}
    if kind != "blocks":
        raise UsageError(f"mask is {kind!r}; use 'tube' for VideoMAE, 'blocks' for V-JEPA, or None")
    contexts, targets = [], []
    for name in _BLOCKS:
        scores = _distances(seed, name, grid) * _TIES + ops.integers(seed, f"{name} ties", _TIES, (patches,))
        shown_first = ops.astype(ops.argsort(ops.astype(_lowest(scores, hidden), "int32")), "int64")
        for masks, part in ((contexts, shown_first[:, :-hidden]), (targets, shown_first[:, -hidden:])):
            masks.append(ops.concatenate([part + step * patches for step in range(steps)], 1))
    return {"context_mask": contexts, "target_mask": targets}


def _lowest(scores: Tensor, count: int) -> Tensor:
    return ops.argsort(ops.argsort(scores)) < count


def _distances(seed: Tensor, name: str, grid: tuple[int, int]) -> Tensor:
    """[B, patches]: how far each patch lies outside the nearest block, below 1 within one.

    Hiding the nearest ones grows or shrinks the blocks until they cover a fixed number of patches.
    """
    count, share = _BLOCKS[name]
    area = int(share * grid[0] * grid[1])
    shape, outside = ops.integers(seed, f"{name} shape", len(_BLOCK_SHAPES), (1,)), []
    for axis, power in enumerate((1, -1)):
        sides = [max(min(round((area * each**power) ** 0.5), grid[axis]), 1) for each in _BLOCK_SHAPES]
        side = ops.take_along_axis(ops.asarray([sides], "int32", like=seed), shape, 1)
        first = ops.integers(seed, f"{name} corner {axis}", grid[axis] - side + 1, (count,))[:, :, None]
        places = ops.arange(grid[axis], like=seed)
        outside.append(ops.clip(first - places, places - (first + side[:, :, None] - 1)))
    distances = ops.clip(outside[0][:, :, :, None], outside[1][:, :, None, :])
    return -ops.amax(-distances, 1).reshape(seed.shape[0], -1)


FINISHES = {"video": finish}
