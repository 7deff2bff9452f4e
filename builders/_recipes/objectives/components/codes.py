"""An image's discrete codes, precomputed or from a VQ model, and beit's choice among them."""

import dataclasses
import re
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from shardkit import UsageError
from shardkit.builders import Field, Input, InputError, Row, narrowest
from shardkit.builders._recipes._types import U64, Array
from shardkit.builders._recipes.objectives.components import Component, Faults, draws
from shardkit.builders._recipes.objectives.components.pictures import MEAN, STD
from shardkit.builders._recipes.objectives.components.vq import VQ
from shardkit.builders._recipes.objectives.settings import BeitSettings, CodeSettings
from shardkit.builders.media import read_array, resize
from shardkit.builders.models import batched
from shardkit.builders.text import is_null

if TYPE_CHECKING:
    from PIL.Image import Image

S = TypeVar("S", bound=CodeSettings)
_KEYS_AT_ONCE = 2**16


def fitted_to_model(settings: S) -> S:
    """The settings with the codebook's size and the number of codes that the VQ model has, if one is named."""
    if settings.vq_model is None:
        return settings
    model = VQ(settings.vq_model, settings.vq_subfolder)
    height, width = settings.image_height, settings.image_width
    if height % model.factor or width % model.factor:
        raise UsageError(
            f"{settings.vq_model} shrinks each side by {model.factor}, which does not divide {height}x{width}; "
            "set image_height and image_width to multiples of it"
        )
    count = height * width // model.factor**2
    return dataclasses.replace(settings, codebook_size=model.codebook_size, codes_per_image=count)


class Codes(Component):
    """`codes` is [1, N] or, with flips, [2, N]: the image's codes and then its mirror image's."""

    def __init__(self, settings: CodeSettings) -> None:
        self._settings = settings

    def fields(self) -> list[Field]:
        settings = self._settings
        dtype, shape = narrowest(0, settings.codebook_size - 1), (1 + settings.flips, settings.code_count)
        return [Field("codes", dtype, shape, shared=bool(settings.share_images))]

    def values(self, item: Input, picture: Callable[[], "Image"]) -> dict[str, Any]:
        """Precomputed codes spare decoding the picture."""
        settings = self._settings
        if settings.vq_model is None:
            return {"codes": self.precomputed(item)[None]}
        pixels = resize(picture(), (settings.image_height, settings.image_width)) / np.float32(255)
        if settings.vq_normalize:
            pixels = (pixels - np.array(MEAN, np.float32)) / np.array(STD, np.float32)
        images = np.stack([pixels, pixels[:, ::-1]][: 1 + settings.flips])
        return {"codes": batched(_encode, 2 * images - 1, settings.vq_model, settings.vq_subfolder)}

    def precomputed(self, item: Input) -> Array:
        settings, codes = self._settings, _given(item).ravel()
        if len(codes) != settings.code_count:
            advice = "set image_height, image_width, patch_size or codes_per_image to match"
            raise InputError(item.name, "wrong number of codes", f"{len(codes)}, not {settings.code_count}; {advice}")
        if not ((codes >= 0) & (codes < settings.codebook_size) & (codes == np.rint(codes))).all():
            advice = f"each must be a whole number under codebook_size, which is {settings.codebook_size}"
            raise InputError(item.name, "codes outside the codebook", advice)
        return codes.astype(np.int32)

    def finish_settings(self) -> dict[str, Any]:
        return {"codebook_size": self._settings.codebook_size}

    def check(self, stored: Mapping[str, Array]) -> Faults:
        yield "codes", "one is outside the codebook", (stored["codes"] >= self._settings.codebook_size).any((1, 2))


def _encode(images: Array, model: str, subfolder: str | None) -> Array:
    """[inputs, an image and perhaps its mirror image, H, W, 3] to codes."""
    return VQ(model, subfolder).encode(images.reshape(-1, *images.shape[2:])).reshape(*images.shape[:2], -1)


def _given(item: Input) -> Array:
    cell = item.columns.get("codes")
    if is_null(cell) or (isinstance(cell, str) and not cell.strip()):
        if sidecar := item.sidecar(".npy"):
            return read_array(sidecar)
        raise InputError(item.name, "no codes", "set vq_model, or give a codes column or an .npy file of the same name")
    try:
        return np.array(re.findall(r"[^\s,;\[\]]+", cell) if isinstance(cell, str) else cell, np.float64)
    except (ValueError, TypeError, OverflowError):
        raise InputError(item.name, "codes that are not numbers", "the codes column holds a list of numbers") from None


class MaskedPatches(Component):
    """`masked` holds distinct positions in 1..patches, in no order. Position 0 is the class token's."""

    def __init__(self, settings: BeitSettings) -> None:
        self._patches, self._count = settings.patches, settings.chosen_count

    def fields(self) -> list[Field]:
        return [Field("masked", narrowest(0, self._patches), (self._count,), per="view")]

    def views(self, rows: Sequence[Row], seeds: U64) -> dict[str, Any]:
        masked = np.empty((*seeds.shape, self._count), narrowest(0, self._patches))
        step = max(1, _KEYS_AT_ONCE // (self._patches * seeds.shape[1]))
        for start in range(0, len(seeds), step):
            keys = draws.keys(seeds[start : start + step], "patches", self._patches)
            masked[start : start + step] = 1 + keys.argsort()[..., : self._count]
        return {"masked": masked}

    def check(self, stored: Mapping[str, Array]) -> Faults:
        masked = np.sort(stored["masked"])
        yield "masked", "a position is not a patch's", (masked[:, 0] < 1) | (masked[:, -1] > self._patches)
        yield "masked", "a position is there twice", (masked[:, 1:] == masked[:, :-1]).any(1)
