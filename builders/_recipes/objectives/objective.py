"""What every objective shares: a recipe made of components, and the tokenizer of those that read text."""

import contextlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property, partial
from itertools import islice, repeat
from typing import Any, ClassVar, TypeVar

from shardkit.builders import Field, Input, InputError, Job, Recipe, Row
from shardkit.builders._recipes._types import U64, Array
from shardkit.builders._recipes.objectives.components import Component, Faults
from shardkit.builders._recipes.objectives.components.tokens import Tokens
from shardkit.builders._recipes.objectives.components.vocabulary import (
    Vocabulary,
    parsed_tokenizer,
    tokenizer_with_roles,
)
from shardkit.builders._recipes.objectives.settings import ObjectiveSettings, TextSettings

S = TypeVar("S", bound=ObjectiveSettings)
T = TypeVar("T", bound=TextSettings)

TOKENIZER = "tokenizer.json"
ENCODER_DECODER = ("src", "tgt_out", "seg", "tgt_in", "tgt_seg")
_TOKEN_KEYS = {  # by the key that says which of their tokens count
    "seg": ("src",),
    "seg_text": ("src_text",),
    "tgt_seg": ("tgt_in",),
    "loss_mask": ("tgt", "tgt_mlm", "tgt_out", "tgt_forward", "tgt_backward"),
    "attention_mask": ("input_ids",),
    None: ("labels", "shift_labels", "decoder_input_ids"),
}
_SAMPLE_CHARACTERS = 16_000_000
_SAMPLE_INPUTS = 100_000


def each_row(columns: Mapping[str, Iterable[Any]]) -> Iterator[dict[str, Any]]:
    """A dict for each row. `map` runs no Python for each, which is measurable in a build of short texts."""
    rows = zip(*columns.values(), strict=True)
    named_values = map(zip, repeat(tuple(columns)), rows)
    return map(dict, named_values)


class Objective(Recipe[S]):
    order: ClassVar[tuple[str, ...]]  # the keys of a finished batch, as the original yields them

    def media_row(self, item: Input, values: Mapping[str, Any], **origin: Any) -> Row:
        return Row(values, {"source": item.file.name, **origin})

    def make_components(self) -> Sequence[Component]:
        raise NotImplementedError

    @cached_property
    def components(self) -> Sequence[Component]:
        return self.make_components()

    def fields(self) -> list[Field]:
        return [field for component in self.components for field in component.fields()]

    def views(self, rows: Sequence[Row], seeds: U64) -> dict[str, Any]:
        return {name: values for component in self.components for name, values in component.views(rows, seeds).items()}

    def finish_settings(self) -> dict[str, Any]:
        shared = {key: value for component in self.components for key, value in component.finish_settings().items()}
        return {"tuple": list(self.order), **shared}

    def check(self, stored: Mapping[str, Array]) -> Faults:
        for component in self.components:
            yield from component.check(stored)


class TextObjective(Objective[T]):
    roles: ClassVar[tuple[str, ...]] = ("pad", "cls", "sep")

    @classmethod
    def training_texts(cls, settings: T, item: Input, job: Job) -> Iterable[str]:
        """The text of an input that `job` puts in the training split, for training a tokenizer."""
        raise NotImplementedError

    @classmethod
    def sentinels_needed(cls, settings: T) -> int:
        return 0

    @classmethod
    def prepare(cls, settings: T, inputs: Iterable[Input], job: Job) -> tuple[T, dict[str, bytes]]:
        settings, assets = super().prepare(settings, inputs, job)
        sentinels, sample = cls.sentinels_needed(settings), partial(cls._sample, settings, inputs, job)
        json = tokenizer_with_roles(
            settings.tokenizer, settings, job, roles=cls.roles, sentinels=sentinels, sample=sample
        )
        return settings, {**assets, TOKENIZER: json}

    @classmethod
    def _sample(cls, settings: T, inputs: Iterable[Input], job: Job) -> Iterator[str]:
        """A bounded amount of text, from the beginnings of evenly spaced inputs."""
        count = sum(1 for _ in inputs)
        stride = max(1, -(-count // _SAMPLE_INPUTS))
        for item in islice(inputs, 0, None, stride):
            left = _SAMPLE_CHARACTERS * stride // count
            with contextlib.suppress(InputError):  # `load` will report it
                for text in cls.training_texts(settings, item, job):
                    yield text[:left]
                    if (left := left - len(text)) <= 0:
                        break

    def finish_kinds(self) -> dict[str, Any]:
        return {key: {"name": "tokens", "mask": mask} for mask, keys in _TOKEN_KEYS.items() for key in keys}

    @cached_property
    def vocabulary(self) -> Vocabulary:
        return Vocabulary(parsed_tokenizer(self.assets[TOKENIZER]), self.settings)

    @cached_property
    def tokens(self) -> Tokens:
        return Tokens(self.vocabulary, self.settings.seq_length)
