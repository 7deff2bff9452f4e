"""The masks of VideoMAE and V-JEPA. Each hides the same patches at every step of time, and equally many in every
example, so that shapes are static."""

from typing import Any

from shardkit import UsageError, ops
from shardkit.readers._finishes._types import Tensor

BLOCK_MASKS = ("blocks", "both_blocks")
_BLOCKS = {"short": (8, 0.15), "long": (2, 0.7)}  # V-JEPA's two kinds: how many blocks, and each one's share of a frame
_BLOCK_SHAPES = [0.75 + 0.05 * step for step in range(16)]  # height over width
_TIES = 1 << 16


def masks(seed: Tensor, kind: str, ratio: float, steps: int, grid: tuple[int, int]) -> dict[str, Any]:
    """For `steps` tubelets in time, each with a grid of patches."""
    patches = grid[0] * grid[1]
    if not 0 < (hidden := int(ratio * patches)) < patches:
        raise UsageError(f"mask_ratio is {ratio!r}, which hides {hidden} of {patches} patches; hide some, and not all")
    if kind == "tube":
        is_hidden = _lowest(ops.integers(seed, "tube", 2**31 - 1, (patches,)), hidden)
        return {"bool_masked_pos": ops.concatenate([is_hidden] * steps, 1)}
    if kind not in BLOCK_MASKS:
        raise UsageError(f"mask is {kind!r}; use 'tube' for VideoMAE, 'blocks' or 'both_blocks' for V-JEPA, or None")
    scores = [
        _distances(seed, name, grid) * _TIES + ops.integers(seed, f"{name} ties", _TIES, (patches,)) for name in _BLOCKS
    ]
    if kind == "blocks":
        scores = [ops.where(ops.uniform(seed, "kind of blocks", (1,)) < 0.5, *scores)]

    def in_time(part: Tensor) -> Tensor:
        return ops.astype(ops.concatenate([part + step * patches for step in range(steps)], 1), "int64")

    shown_first = [ops.argsort(ops.astype(_lowest(each, hidden), "int32")) for each in scores]
    return {
        "context_mask": [in_time(order[:, :-hidden]) for order in shown_first],
        "target_mask": [in_time(order[:, -hidden:]) for order in shown_first],
    }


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
