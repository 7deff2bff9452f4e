"""vit, clip, vilt, beit and dalle: one row for each image, or for each of its captions."""

import dataclasses
import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import cached_property
from typing import Any, TypeVar

from shardkit.builders import Accepts, Input, InputError, Job, Row, all_inputs, census
from shardkit.builders._recipes._labels import classes_of, extended_classes
from shardkit.builders._recipes.objectives.captions import Captioned
from shardkit.builders._recipes.objectives.components import Component
from shardkit.builders._recipes.objectives.components.codes import Codes, MaskedPatches, fitted_to_model
from shardkit.builders._recipes.objectives.components.labels import Labels
from shardkit.builders._recipes.objectives.components.masking import Masking
from shardkit.builders._recipes.objectives.components.pictures import Crops, Flips, MatchedCrops, Pixels
from shardkit.builders._recipes.objectives.objective import Objective
from shardkit.builders._recipes.objectives.settings import (
    BeitSettings,
    ClipSettings,
    CodeSettings,
    CropSettings,
    DalleSettings,
    GridSettings,
    ViltSettings,
    VitSettings,
)
from shardkit.builders.media import IMAGE_SUFFIXES, read_image

G = TypeVar("G", bound=GridSettings)
P = TypeVar("P", bound=CropSettings)
T = TypeVar("T", bound=ClipSettings)
C = TypeVar("C", bound=CodeSettings)
_DENSE = {"pixels": "dense"}
_TEXT_AND_CODES = ("multimodal", "text_image")  # what the original's configs call a vocabulary followed by a codebook


def _repeats_an_image(inputs: Iterable[Input], has_captions: bool) -> bool:
    seen = set()
    for item in all_inputs(inputs):
        with suppress(InputError):  # `load` will report it
            if item.file.name in seen or (has_captions and len(item.texts) > 1):
                return True
        seen.add(item.file.name)
    return False


class ImageObjective(Objective[G]):
    @classmethod
    def prepare(cls, settings: G, inputs: Iterable[Input], job: Job) -> tuple[G, dict[str, bytes]]:
        if settings.share_images is None:  # only where it saves something, since a shared field takes a read of its own
            settings = dataclasses.replace(settings, share_images=_repeats_an_image(inputs, issubclass(cls, Captioned)))
        return super().prepare(settings, inputs, job)

    def finish_kinds(self) -> dict[str, Any]:
        picture = {"name": "picture", "normalize": self.finish_settings().get("normalize")}
        return {"src": picture, "src_image": picture, "pixel_values": picture, **super().finish_kinds()}


class Pictured(ImageObjective[P]):
    compact_settings = _DENSE

    @cached_property
    def pixels(self) -> Pixels:
        return Pixels(self.settings, self.settings.stored_scale)

    @cached_property
    def crops(self) -> Crops:
        return Crops(self.settings)

    def make_components(self) -> list[Component]:
        return [self.pixels, self.crops, Flips(self.settings)]

    def image_values(self, item: Input, job: Job) -> dict[str, Any]:
        image = read_image(item.file, job=job)
        return self.pixels.values(image) | self.crops.values(image)


class Vit(Pictured[VitSettings]):
    """Image classification."""

    name, settings_type, order = "vit", VitSettings, ("src", "tgt", "seg")
    accepts = Accepts(media=IMAGE_SUFFIXES, sidecars=frozenset({".cls"}), columns=("label", "path"))

    @classmethod
    def class_folders(cls, settings: VitSettings) -> bool:
        return True

    @classmethod
    def prepare(cls, settings: VitSettings, inputs: Iterable[Input], job: Job) -> tuple[VitSettings, dict[str, bytes]]:
        classes = settings.classes or classes_of(census(inputs, texts=False), job)
        return super().prepare(dataclasses.replace(settings, classes=classes), inputs, job)

    def extend(self, inputs: Iterable[Input], job: Job) -> VitSettings:
        return dataclasses.replace(self.settings, classes=extended_classes(self.settings.classes, inputs, job))

    @cached_property
    def labels(self) -> Labels:
        return Labels(self.settings.classes)

    def make_components(self) -> list[Component]:
        return [*super().make_components(), self.labels]

    def finish_kinds(self) -> dict[str, Any]:
        label = {"name": "class", "classes": self.settings.classes}
        return super().finish_kinds() | {"tgt": label, "labels": label}

    def load(self, item: Input, job: Job) -> list[Row]:
        number, label = self.labels.of(item, job)
        return [self.media_row(item, {**self.image_values(item, job), "label": number}, label=label)]

    def updatable(self) -> dict[str, list[str]]:
        return {"label": ["label"]}

    def update(self, row: Row, cells: Mapping[str, Any], job: Job) -> Row:
        return self.labels.updated(cells["label"], job)

    def survey(self, item: Input) -> tuple[float, str]:
        return 1.0, f"label {self.labels.of(item, Job(item.name))[1]}"

    def advise(self, dropped: Mapping[str, int]) -> str:
        return (
            "vit reads an input table with label, tab, path on each line, or a folder with a subfolder for each class."
        )


class ImageText(Pictured[T], Captioned[T]):
    accepts = Accepts(media=IMAGE_SUFFIXES, sidecars=frozenset({".txt"}), columns=("text", "path"))

    def make_components(self) -> list[Component]:
        return [*super().make_components(), self.tokens]

    def media(self, item: Input, job: Job) -> Row:
        return self.media_row(item, self.image_values(item, job))


class ClipObjective(ImageText[ClipSettings]):
    """Contrastive learning on images and captions. The negatives are the rest of the batch."""

    name, settings_type, order = "clip", ClipSettings, ("src_text", "src_image", "seg_text", "seg_image")


class Vilt(ImageText[ViltSettings]):
    """Masked language modelling beside an image, and image-text matching. Label 1 means that they match."""

    name, settings_type, order = "vilt", ViltSettings, ("src_text", "src_image", "tgt_mlm", "tgt_match", "seg")
    roles = ("pad", "cls", "sep", "mask")

    @cached_property
    def pixels(self) -> Pixels:
        return Pixels(self.settings, self.settings.stored_scale, via="shown_row")

    @cached_property
    def crops(self) -> Crops:
        return MatchedCrops(self.settings)

    def make_components(self) -> list[Component]:
        return [*super().make_components(), Masking(self.vocabulary, self.settings)]

    def updatable(self) -> dict[str, list[str]]:
        return {"text": [*super().updatable()["text"], *(f.name for f in self.fields() if f.per == "view")]}


class Coded(ImageObjective[C]):
    @classmethod
    def prepare(cls, settings: C, inputs: Iterable[Input], job: Job) -> tuple[C, dict[str, bytes]]:
        return super().prepare(fitted_to_model(settings), inputs, job)

    @property
    def inputs_at_once(self) -> int:
        return 32 if self.settings.vq_model else 1

    @cached_property
    def codes(self) -> Codes:
        return Codes(self.settings)

    def survey(self, item: Input) -> tuple[float, str]:
        if self.settings.vq_model is None:
            self.codes.precomputed(item)
        return super().survey(item)

    def advise(self, dropped: Mapping[str, int]) -> str:
        codes = "Codes come from --set vq_model=NAME, a codes column, or an .npy file beside each image."
        return f"{super().advise(dropped)} {codes}".strip()


class Beit(Coded[BeitSettings]):
    """Masked image modelling: predict the codes of chosen patches."""

    name, settings_type, order = "beit", BeitSettings, ("src", "tgt", "seg", "mask")
    accepts = Accepts(media=IMAGE_SUFFIXES, sidecars=frozenset({".npy"}))
    compact_settings = _DENSE

    @classmethod
    def prepare(
        cls, settings: BeitSettings, inputs: Iterable[Input], job: Job
    ) -> tuple[BeitSettings, dict[str, bytes]]:
        job.note("A target of 0 is both code 0 and no target, so select the loss by loss_mask, not by target > 0.")
        return super().prepare(settings, inputs, job)

    @cached_property
    def pixels(self) -> Pixels:
        return Pixels(self.settings)

    def make_components(self) -> list[Component]:
        return [self.pixels, Flips(self.settings), self.codes, MaskedPatches(self.settings)]

    def finish_kinds(self) -> dict[str, Any]:
        return {"src": super().finish_kinds()["src"] | {"patch_mask": "loss_mask"}}

    def load(self, item: Input, job: Job) -> list[Row]:
        image = read_image(item.file, job=job)
        return [self.media_row(item, self.codes.values(item, lambda: image) | self.pixels.values(image))]


class Dalle(Coded[DalleSettings], Captioned[DalleSettings]):
    """Next-token prediction on a caption followed by its image's codes. No pixels are stored."""

    name, settings_type, order = "dalle", DalleSettings, ("src", "tgt", "seg")
    accepts = Accepts(media=IMAGE_SUFFIXES, sidecars=frozenset({".txt", ".npy"}), columns=("text", "path"))

    @classmethod
    def prepare(
        cls, settings: DalleSettings, inputs: Iterable[Input], job: Job
    ) -> tuple[DalleSettings, dict[str, bytes]]:
        if settings.tokenizer in _TEXT_AND_CODES and not os.path.exists(settings.tokenizer):
            job.note(
                f"The config's tokenizer, {settings.tokenizer}, names no vocabulary; --tokenizer gives the text's."
            )
            settings = dataclasses.replace(settings, tokenizer=None)
        return super().prepare(settings, inputs, job)

    def make_components(self) -> list[Component]:
        return [self.tokens, Flips(self.settings), self.codes]

    def media(self, item: Input, job: Job) -> Row:
        return self.media_row(item, self.codes.values(item, lambda: read_image(item.file, job=job)))

    def finish_settings(self) -> dict[str, Any]:
        extra = {"first_code_id": self.vocabulary.size, "sep_after_codes": self.settings.sep_after_codes}
        return super().finish_settings() | extra
