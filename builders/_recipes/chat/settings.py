"""The settings of the chat recipe."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

from shardkit import UsageError
from shardkit.builders import Settings, setting


@dataclass(frozen=True)
class ChatSettings(Settings):
    processor: str | None = setting(None, "The folder or hub name of the model that you will train. Required.")
    max_length: int | None = setting(
        None, "The most tokens of a conversation, with its pictures'. Unset: the tokenizer's, or 8192.", low=2
    )
    longest_edge: int | None = setting(
        None, "In place of the processor's: a picture's longest side or, for Qwen2-VL, its most pixels.", low=1
    )
    image_folder: str | None = setting(None, "Where the paths of pictures start. Unset: beside the conversations.")
    template_path: str | None = setting(None, "A file with a chat template, in place of the processor's.")
    special_tokens: tuple[str, ...] = setting((), "Special tokens that texts may spell, such as <|box_start|>.")
    pixel_step: float = setting(
        1.0, "How coarsely pictures are stored. `image` takes 5, which moves SmolVLM's loss.", low=1, high=20
    )
    encoding: str | None = setting(None, "The encoding of files that are not Unicode, such as cp1252.")

    _may_differ = frozenset({"processor", "image_folder", "template_path", "pixel_step", "encoding"})

    @classmethod
    def from_values(cls, values: Mapping[str, Any]) -> Self:
        if "tokenizer" in values:
            raise UsageError("chat takes the model as --processor, also where that is a plain tokenizer")
        return super().from_values(values)
