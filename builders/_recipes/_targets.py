"""What `video` and `image` store beside their pictures: a label, captions, or nothing."""

import contextlib
import dataclasses
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import islice
from pathlib import PurePosixPath
from typing import Any, Literal, TypeVar

import numpy as np

from shardkit import UsageError
from shardkit.builders import Field, Input, InputError, Job, Recipe, Settings, narrowest, setting
from shardkit.builders._recipes._cells import items_in, texts_in
from shardkit.builders._recipes._labels import Labels, classes_among, folder_name, label_text, stated_classes
from shardkit.builders._recipes._repeats import Repeats, before_tars, find_links
from shardkit.builders._recipes._types import Array
from shardkit.builders.text import Tokenizer, make_tokenizer, parse_json, read_text

S = TypeVar("S", bound="TargetSettings")

SIDECARS = frozenset({".cls", ".txt", ".json"})
_TOKENIZER = "tokenizer.json"
_DEFAULT_TOKENIZER = "google/siglip-base-patch16-224"
_SAMPLE = 200  # inputs that decide the target
_MAX_SIDECAR_BYTES = 16_000_000
_CHARACTERS_PER_TOKEN = 100  # more is not worth tokenizing


@dataclasses.dataclass(frozen=True)
class TargetSettings(Settings):
    target: Literal["auto", "label", "captions", "nothing"] = setting(
        "auto", "what goes with each example; auto takes what the first inputs have"
    )
    classes: tuple[str, ...] = setting((), "the names of the classes, in order; by default those found, sorted")
    tokenizer: str | None = setting(None, f"for captions; by default {_DEFAULT_TOKENIZER}")
    text_length: int = setting(64, "the tokens of a caption, with its padding", low=2, high=8192)
    pad_token: str | None = setting(None, "by default the token that ends a text, as for CLIP and SigLIP")
    max_captions: int = setting(32, "the most captions that a row keeps", low=1, high=10_000)
    encoding: str | None = setting(None, "the encoding of text files that are not Unicode, such as cp1252")


def _prepare_target(settings: S, inputs: Iterable[Input], job: Job) -> tuple[S, dict[str, bytes]]:
    if settings.target == "auto":
        settings = dataclasses.replace(settings, target=_guessed_target(settings, inputs, job))
    if settings.target == "nothing":
        return settings, {}
    if settings.target != "label":
        if settings.tokenizer is None:
            job.note(f"Captions are tokenized as for {_DEFAULT_TOKENIZER}. For another model, give its --tokenizer.")
        return settings, {_TOKENIZER: make_tokenizer(settings.tokenizer or _DEFAULT_TOKENIZER).data}

    def labels() -> Iterator[str]:
        for item in inputs:
            with contextlib.suppress(InputError):  # `load` will report it
                yield _label(item, settings)[0]

    classes = settings.classes or stated_classes(inputs) or classes_among(labels, job)
    return dataclasses.replace(settings, classes=classes), {}


def _guessed_target(settings: TargetSettings, inputs: Iterable[Input], job: Job) -> Any:
    has_captions = has_labels = False
    for item in islice(inputs, _SAMPLE):
        with contextlib.suppress(InputError):
            has_captions = has_captions or bool(_captions(item, settings)[0])
            has_labels = has_labels or bool(_stated_label(item, settings)[0])
    if has_captions:
        if has_labels:
            job.note("The inputs have captions and labels. Captions are stored; for labels, --set target=label.")
        return "captions"
    if has_labels:
        return "label"
    first = None
    for item in before_tars(inputs):
        if (first := first or folder_name(item.file)) != folder_name(item.file):
            job.note("The inputs' folders are taken for their classes. If they are not, --set target=nothing.")
            return "label"
    job.note("The first inputs have no labels or captions, so none are stored. --set target=label or captions insists.")
    return "nothing"


def _sidecar_text(item: Input, suffix: str, settings: TargetSettings) -> str:
    """Not of a file such as `a.info.json` or `a.en.txt`, which says other things."""
    path = PurePosixPath(item.file.name.lower())
    names = (path.stem + suffix, path.name + suffix)
    file = next((file for file in item.sidecars if PurePosixPath(file.name.lower()).name in names), None)
    return read_text(file, settings.encoding, max_bytes=_MAX_SIDECAR_BYTES) if file else ""


def _from_json(item: Input, keys: Sequence[str], settings: TargetSettings) -> Any:
    text = _sidecar_text(item, ".json", settings)
    record = parse_json(text, f"{item.name}'s .json") if text.strip() else None
    return next((record[key] for key in keys if key in record), None) if isinstance(record, dict) else None


def _captions(item: Input, settings: TargetSettings) -> tuple[list[str], str]:
    """And where they are from. JSON goes before text, in which a caption's line break would start another."""

    def listed(cell: Any) -> list[str]:
        return list(dict.fromkeys(texts_in(cell, item.name)))

    if texts := listed(item.columns.get("text")):
        return texts, "a table"
    texts = listed(_from_json(item, ("captions", "caption"), settings))
    return texts or listed(_sidecar_text(item, ".txt", settings).split("\n")), "sidecar files"


def _stated_label(item: Input, settings: TargetSettings) -> tuple[str, str]:
    if "label" in item.columns:
        cell, source = item.columns["label"], "a table"
    else:
        cell, source = _sidecar_text(item, ".cls", settings) or _from_json(item, ("label",), settings), "sidecar files"
    stated = items_in(cell)  # a table's lines about one file are joined, and some may leave the label empty
    labels = set(map(label_text, stated)) - {""}
    if len(labels) > 1 or any(isinstance(each, list | dict) for each in stated):
        raise InputError(item.name, "several labels", f"it has {cell!r:.60}, and a row takes one class")
    return labels.pop() if labels else "", source


def _label(item: Input, settings: TargetSettings) -> tuple[str, str]:
    label, source = _stated_label(item, settings)
    if not label and source != "a table":
        label, source = folder_name(item.file).removesuffix(".tar"), "folder names"
    if not label:
        raise InputError(item.name, "no label", "give an input table with a label column, or a folder for each class")
    return label, source


class Target:
    """Stores what `prepare` has chosen."""

    def __init__(self, settings: TargetSettings, assets: Mapping[str, bytes]) -> None:
        self._settings, self._assets, self._labels = settings, assets, Labels(settings.classes)
        self._has_label, self._has_text = settings.target == "label", _TOKENIZER in assets

    @cached_property
    def _tokenizer(self) -> Tokenizer:
        return Tokenizer(self._assets[_TOKENIZER])

    @cached_property
    def _ending(self) -> list[int]:
        """The tokens that the tokenizer puts after a text."""
        marks, ids = self._tokenizer.encode(["", "a"], add_special_tokens=True)
        return marks[-1:] if marks[-1:] == ids[-1:] else []

    @cached_property
    def _pad(self) -> int:
        token = self._settings.pad_token
        if token is None:
            return self._ending[0] if self._ending else self._tokenizer.pad_id or 0
        if (pad := self._tokenizer.token_id(token)) is None:
            raise UsageError(f"setting pad_token is {token!r:.60}, which the tokenizer does not have")
        return pad

    def fields(self) -> list[Field]:
        if not self._has_text:
            return self._labels.fields() if self._has_label else []
        width, most = self._settings.text_length, self._settings.max_captions
        return [
            Field(
                "captions", narrowest(0, max(self._tokenizer.vocab_size - 1, self._pad)), (None, width), max_length=most
            ),
            Field("caption_lengths", np.uint16, (None,), max_length=most),
        ]

    def of(self, item: Input, job: Job) -> tuple[dict[str, Any], dict[str, Any]]:
        """An input's values, and what its origin says of them."""
        if self._has_label:
            label, source = _label(item, self._settings)
            if (number := self._labels.number(label)) is None:
                raise InputError(
                    item.name, f"label {self._labels.fault}", f"it is {label[:60]!r}; see the setting classes"
                )
            job.count(f"labels from {source}")
            return {"label": number}, {"label": label}
        if self._settings.target != "captions":
            return {}, {}
        texts, source = _captions(item, self._settings)
        if not texts:
            raise InputError(
                item.name, "no caption", "give an input table with a text column, or a .txt file beside it"
            )
        job.count(f"captions from {source}", len(texts))
        return self.of_texts(texts, job)

    def of_texts(self, texts: Sequence[str], job: Job) -> tuple[dict[str, Any], dict[str, Any]]:
        width, kept = self._settings.text_length, texts[: self._settings.max_captions]
        job.drop("captions over max_captions", len(texts) - len(kept))
        heads = [text[: width * _CHARACTERS_PER_TOKEN] for text in kept]
        tokens = self._tokenizer.encode(heads, add_special_tokens=True, job=job)
        job.count("captions cut to fit text_length", sum(len(ids) > width for ids in tokens))
        tokens = [ids if len(ids) <= width else ids[: width - len(self._ending)] + self._ending for ids in tokens]
        padded = [ids + [self._pad] * (width - len(ids)) for ids in tokens]
        return {"captions": padded, "caption_lengths": list(map(len, tokens))}, {"captions": list(kept)}

    def summary(self, item: Input) -> str:
        """For `--dry-run`."""
        origin = self.of(item, Job(item.name))[1]
        return f"label {origin['label']}" if self._has_label else repr(origin["captions"][0][:60]) if origin else ""

    def finish_settings(self) -> dict[str, Any]:
        return self._labels.finish_settings() if self._has_label else {}

    def finish_kinds(self) -> dict[str, Any]:
        return {
            "input_ids": {"name": "tokens", "mask": "attention_mask"},
            "labels": {"name": "class", "classes": self._settings.classes},
        }

    def check(self, stored: Mapping[str, Array]) -> Iterator[tuple[str, str, Any]]:
        if self._has_label:
            yield from self._labels.check(stored)
        if self._has_text:
            ids, lengths, count = stored["captions"], stored["caption_lengths"], stored["captions/length"]
            yield "captions", "none, or not one length each", (count < 1) | (count != stored["caption_lengths/length"])
            yield "captions", "an id outside the vocabulary", (ids >= self._tokenizer.vocab_size).any((1, 2))
            yield "caption_lengths", "over text_length", (lengths > ids.shape[2]).any(1)
            is_real, is_padding = (
                np.arange(ids.shape[1]) < count[:, None],
                np.arange(ids.shape[2]) >= lengths[..., None],
            )
            yield "captions", "text in the padding", (is_real[..., None] & is_padding & (ids != self._pad)).any((1, 2))


class TargetRecipe(Recipe[S]):
    """A recipe whose rows have a target, and go to the split of their file."""

    @classmethod
    def prepare(cls, settings: S, inputs: Iterable[Input], job: Job) -> tuple[S, dict[str, bytes]]:
        settings, assets = _prepare_target(settings, inputs, job)
        return settings, assets | find_links(inputs, job)

    @cached_property
    def _target(self) -> Target:
        return Target(self.settings, self.assets)

    @cached_property
    def _repeats(self) -> Repeats:
        return Repeats(self.assets)
