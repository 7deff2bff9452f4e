"""Switches off the augmentation that built-in recipes store in their views. Masks to predict are none, and stay."""

from typing import Any

_PICTURES = {"crop": (0, 0, 1, 1), "flip": False}  # the whole picture, as without random_crop
_NEUTRAL: dict[str | None, dict[str, Any]] = {
    **dict.fromkeys(("vit", "clip", "vilt", "beit", "dalle"), _PICTURES),
    "s2t": {"warp": 0, "frame_masks": 0, "band_masks": 0},
}


def neutral_views(recipe: str | None) -> dict[str, Any]:
    """For each view field that may augment an example, the value with which `finish` changes nothing."""
    return _NEUTRAL.get(recipe, {})
