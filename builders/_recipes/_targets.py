"""What `video` and `image` store beside their pictures: a label, captions, or nothing."""

import dataclasses
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, Literal, TypeVar

import numpy as np

from shardkit import UsageError
from shardkit.builders import Field, Input, InputError, Job, Recipe, Row, census, narrowest, setting
from shardkit.builders._recipes._choosing import chosen_target, label_settings
from shardkit.builders._recipes._labels import Labels, extended_classes
from shardkit.builders._recipes._types import Array
from shardkit.builders.text import Tokenizer, TokenizerSettings, make_tokenizer, padding_of

S = TypeVar("S", bound="TargetSettings")

SIDECARS = frozenset({".cls", ".txt", ".json"})
_TOKENIZER = "tokenizer.json"
_DEFAULT_TOKENIZER = "google/siglip-base-patch16-224"
_DEFAULT_LENGTH = 64
_CHARACTERS_PER_TOKEN = 100  # more is not worth tokenizing


@dataclasses.dataclass(frozen=True)
class TargetSettings(TokenizerSettings):
    default_tokenizer = f"captions are tokenized as for {_DEFAULT_TOKENIZER}"

    target: Literal["auto", "label", "captions", "nothing"] = setting(
        "auto", "what goes with each example; auto takes what most inputs have"
    )
    classes: tuple[str, ...] = setting((), "the names of the classes, in order; by default those found, sorted")
    multi_label: bool | None = setting(None, "store a 0 or 1 for each class; by default if an input has several labels")
    text_length: int | None = setting(
        None, "the tokens of a caption, with its padding; by default the model's, or else 64", low=2, high=8192
    )
    pad_token: str | None = setting(None, "by default the one that the model's processor pads with")
    attention_mask: bool | None = setting(None, "whether batches have this key; by default as the model's processor")
    max_captions: int = setting(32, "the most captions that a row keeps", low=1, high=10_000)
    encoding: str | None = setting(None, "the encoding of text files that are not Unicode, such as cp1252")

    _from_tokenizer = frozenset({"text_length", "pad_token", "attention_mask"})
    _may_differ = frozenset({"encoding", "multi_label", *_from_tokenizer})


class Target:
    """Stores what `prepare` has chosen."""

    def __init__(self, settings: TargetSettings, assets: Mapping[str, bytes]) -> None:
        self._settings, self._assets, self._labels = (
            settings,
            assets,
            Labels(settings.classes, bool(settings.multi_label)),
        )
        self._has_label, self._has_text = settings.target == "label", _TOKENIZER in assets
        self._width = settings.text_length or _DEFAULT_LENGTH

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
        if token is None:  # as in a dataset of format 2
            return self._ending[0] if self._ending else self._tokenizer.pad_id or 0
        if (pad := self._tokenizer.token_id(token)) is None:
            raise UsageError(f"setting pad_token is {token!r:.60}, which the tokenizer does not have")
        return pad

    def fields(self) -> list[Field]:
        if not self._has_text:
            return self._labels.fields() if self._has_label else []
        width, most = self._width, self._settings.max_captions
        return [
            Field(
                "captions", narrowest(0, max(self._tokenizer.vocab_size - 1, self._pad)), (None, width), max_length=most
            ),
            Field("caption_lengths", np.uint16, (None,), max_length=most),
        ]

    def of(self, item: Input, job: Job) -> tuple[dict[str, Any], dict[str, Any]]:
        """An input's values, and what its origin says of them."""
        if self._has_label:
            value, label = self._labels.of(item, job)
            return {"label": value}, {"label": label}
        if self._settings.target != "captions":
            return {}, {}
        if not (texts := item.texts):
            raise InputError(
                item.name, "no caption", "give an input table with a text column, or a .txt file beside it"
            )
        job.count(f"captions from {item.text_source}", len(texts))
        return self.of_texts(texts, job)

    def of_texts(self, texts: Sequence[str], job: Job) -> tuple[dict[str, Any], dict[str, Any]]:
        width, kept = self._width, texts[: self._settings.max_captions]
        job.drop("captions over max_captions", len(texts) - len(kept))
        heads = [text[: width * _CHARACTERS_PER_TOKEN] for text in kept]
        tokens = self._tokenizer.encode(heads, add_special_tokens=True, job=job)
        job.count("captions cut to fit text_length", sum(len(ids) > width for ids in tokens))
        tokens = [ids if len(ids) <= width else ids[: width - len(self._ending)] + self._ending for ids in tokens]
        padded = [ids + [self._pad] * (width - len(ids)) for ids in tokens]
        return {"captions": padded, "caption_lengths": list(map(len, tokens))}, {"captions": list(kept)}

    def updatable(self) -> dict[str, list[str]]:
        names = [field.name for field in self.fields()]
        return {"text" if self._has_text else "label": names} if names else {}

    def updated(self, row: Row, cells: Mapping[str, Any], job: Job) -> Row:
        if self._has_label:
            return self._labels.updated(cells["label"], job)
        return Row(*self.of_texts(cells.get("text") or row.origin["captions"], job))

    def summary(self, item: Input) -> str:
        """For `--dry-run`."""
        origin = self.of(item, Job(item.name))[1]
        return f"label {origin['label']}" if self._has_label else repr(origin["captions"][0][:60]) if origin else ""

    def finish_settings(self) -> dict[str, Any]:
        if self._has_text and self._settings.attention_mask is False:
            return {"attention_mask": False, "pad_id": self._pad}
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
            is_other = ids != ids[..., -1:]  # merged datasets may have been padded with different tokens
            yield "captions", "text in the padding", (is_real[..., None] & is_padding & is_other).any((1, 2))


class TargetRecipe(Recipe[S]):
    """A recipe whose rows have a target."""

    @classmethod
    def class_folders(cls, settings: S) -> bool | None:
        return None if settings.target == "auto" else settings.target == "label"

    @classmethod
    def prepare(cls, settings: S, inputs: Iterable[Input], job: Job) -> tuple[S, dict[str, bytes]]:
        is_auto, is_label = settings.target == "auto", settings.target == "label"
        if is_auto or (is_label and (not settings.classes or settings.multi_label is None)):
            found = census(inputs, texts=is_auto)
            if is_auto:
                settings = dataclasses.replace(settings, target=chosen_target(found, "captions", job))
            if settings.target == "label":
                labels = label_settings(found, settings.classes, settings.multi_label, job)
                settings = dataclasses.replace(settings, **labels)
        if settings.target in ("label", "nothing"):
            return settings, {}
        if settings.tokenizer is None:
            job.note(f"Captions are tokenized as for {_DEFAULT_TOKENIZER}. For another model, give its --tokenizer.")
        tokenizer = make_tokenizer(name := settings.tokenizer or _DEFAULT_TOKENIZER)
        padding = padding_of(tokenizer, name)
        settings = dataclasses.replace(
            settings,
            text_length=settings.text_length or padding.length or _DEFAULT_LENGTH,
            pad_token=padding.token if settings.pad_token is None else settings.pad_token,
            attention_mask=padding.has_mask if settings.attention_mask is None else settings.attention_mask,
        )
        return settings, {_TOKENIZER: tokenizer.data}

    def extend(self, inputs: Iterable[Input], job: Job) -> S:
        classes = self.settings.classes if self.settings.target == "label" else ()
        return dataclasses.replace(
            self.settings, classes=extended_classes(classes, inputs, job) or self.settings.classes
        )

    def updatable(self) -> dict[str, list[str]]:
        return self._target.updatable()

    def update(self, row: Row, cells: Mapping[str, Any], job: Job) -> Row:
        return self._target.updated(row, cells, job)

    def with_tokenizer(self, name: str, job: Job) -> tuple[S, dict[str, bytes]]:
        return self.prepare(dataclasses.replace(self.settings, tokenizer=name), (), job)

    @cached_property
    def _target(self) -> Target:
        return Target(self.settings, self.assets)
