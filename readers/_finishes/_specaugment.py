"""SpecAugment: runs of frames and of bands that are hidden afresh in every epoch."""

from shardkit import UsageError, ops
from shardkit.readers._finishes._types import Tensor


def hidden(
    seed: Tensor,
    frames: Tensor,
    shape: tuple[int, int],
    time_masks: int,
    time_mask_frames: int,
    time_mask_share: float,
    band_masks: int,
    band_mask_share: float,
) -> Tensor:
    """bool [B, bands, width], for that `shape`. Nothing is hidden past an example's `frames` [B, 1].

    time_masks, band_masks: how many of each an example gets.
    time_mask_frames, time_mask_share: the widest time mask, in frames and as a share of the sound. Both hold.
    band_mask_share: the widest band mask, as a share of the bands.
    """
    _check_counts(time_masks=time_masks, time_mask_frames=time_mask_frames, band_masks=band_masks)
    check_shares(time_mask_share=time_mask_share, band_mask_share=band_mask_share)
    bands, width = shape
    longest = ops.clip(frames * round(1000 * time_mask_share) // 1000, high=min(time_mask_frames, width))
    in_time = _masks(seed, "time", time_masks, longest, frames, width)
    in_bands = _masks(seed, "band", band_masks, round(bands * band_mask_share), bands, bands)
    return in_time[:, None] | (in_bands[:, :, None] & (ops.arange(width, like=frames) < frames)[:, None])


def _masks(seed: Tensor, name: str, count: int, widest: Tensor, size: Tensor, places: int) -> Tensor:
    """bool [B, places]: `count` runs within the first `size` places, each 0 to `widest` long. None in evaluation."""
    if not count:
        return ops.full((seed.shape[0], places), False, "bool", like=seed)
    widths = ops.integers(seed, f"{name} mask width", widest + 1, (count,)) * (seed >= 0)[:, None]
    starts = ops.integers(seed, f"{name} mask start", size - widths + 1, (count,))
    offsets = ops.arange(places, like=seed) - starts[:, :, None]
    return ((offsets >= 0) & (offsets < widths[:, :, None])).any(1)


def _check_counts(**counts: int) -> None:
    for name, count in counts.items():
        if not isinstance(count, int) or count < 0:
            raise UsageError(f"finish's {name} is {count!r}, but must be a Python int from 0; under jit, use partial")


def check_shares(**shares: float) -> None:
    for name, share in shares.items():
        if not isinstance(share, (int, float)) or not 0 <= share <= 1:
            raise UsageError(f"finish's {name} is {share!r}, but must be a number from 0 to 1; under jit, use partial")
