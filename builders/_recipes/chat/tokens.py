"""From a conversation to its ids, and to which of them have labels."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from shardkit.builders import Job
from shardkit.builders._recipes._types import Array
from shardkit.builders._recipes.chat.conversation import UNMATCHED, Conversation, Message, Unusable
from shardkit.builders._recipes.chat.families._family import Family, Grid
from shardkit.builders._recipes.chat.template import Template
from shardkit.builders.text import Tokenizer

TOO_LONG = "conversations of over max_length tokens"
_SPELLED = "conversations that spell a special token, which this tokenizer cannot keep as text"
_MOST_CHARACTERS = 200  # for each token that a row may have. A longer text is not even encoded.


class Encoder:
    """description: the asset of that name. keep: the special tokens that texts may spell."""

    def __init__(
        self, tokenizer: Tokenizer, description: Mapping[str, Any], family: Family | None, keep: Sequence[str]
    ) -> None:
        self._tokenizer, self._family, self._max_length = tokenizer, family, description["max_length"]
        self._keep, self._first = set(keep), description["variables"].get("bos_token")
        self._placeholder = tokenizer.token_id(family.placeholder) if family else -1
        self._picture_ids = lru_cache(1024)(self._ids_of)
        specials = [str(tokenizer.token(index)) for index in sorted(tokenizer.special_ids)]
        self.templates = {
            name: Template(source, description["variables"], family is not None, specials)
            for name, source in description["template"].items()
        }

    def encode(self, conversation: Conversation, grids: Sequence[Grid], job: Job) -> dict[str, Array]:
        messages, tools = self._escaped(conversation.messages), self._escaped(conversation.tools)
        template = self.templates.get("tool_use" if tools else "", self.templates["default"])
        text = template.render(messages, tools)
        if len(text) > _MOST_CHARACTERS * self._max_length:
            raise Unusable(TOO_LONG)
        # A processor adds the tokenizer's own marks unless the template has, and a plain tokenizer never does.
        adds = self._family is not None and not (self._first and text.startswith(self._first))
        if (encoded := self._tokenizer.encode_rendered(text, add_special_tokens=adds)) is None:
            raise Unusable(_SPELLED)
        ids, (starts, ends) = np.array(encoded[0], np.int64), np.reshape(encoded[1], (-1, 2)).T
        places, pictures = np.flatnonzero(ids == self._placeholder), list(map(self._picture_ids, grids))
        if len(places) != len(pictures):
            raise Unusable(UNMATCHED)
        repeats = np.ones(len(ids), np.intp)
        repeats[places] = list(map(len, pictures))
        if repeats.sum() > self._max_length:
            raise Unusable(TOO_LONG)
        has_label = np.zeros(len(ids), bool)
        for turn, message in enumerate(messages):
            if turn and message["role"] == "assistant" and message.get("weight") != 0:
                start, end = template.span(text, messages, tools, turn)
                if _has_its_calls(text[start:end], message, job):
                    has_label |= (ends > start) & (starts < end)
        has_label[places] = False
        if not has_label[1:].any():
            raise Unusable("conversations without an answer to learn")
        ids = ids.repeat(repeats)
        ids[ids == self._placeholder] = np.concatenate([np.zeros(0, np.int64), *pictures])
        job.count("conversations that spell special tokens, kept as text", self._spells(conversation))
        return {"tokens": ids, "has_label": has_label.repeat(repeats)}

    def _ids_of(self, grid: Grid) -> Array:
        """A picture's text starts and ends with a special token, so its ids do not depend on what is around it."""
        assert self._family
        encoded = self._tokenizer.encode_rendered(self._family.text(grid))
        assert encoded
        return np.array(encoded[0], np.int32)

    def _escaped(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {self._escaped(key): self._escaped(inner) for key, inner in value.items()}
        if isinstance(value, list):
            return list(map(self._escaped, value))
        return self._tokenizer.escape(value, self._keep) if isinstance(value, str) else value

    def _spells(self, conversation: Conversation) -> bool:
        text = str(conversation.messages)
        return self._tokenizer.escape(text, self._keep) != text


def _has_its_calls(turn: str, message: Message, job: Job) -> bool:
    """With labels, a turn whose calls the template leaves out would teach the model to say nothing."""
    if all(call.get("function", call)["name"] in turn for call in message.get("tool_calls", ())):
        return True
    job.count("turns without labels, since the template leaves out their tool calls")
    job.warn("the chat template leaves out tool calls. Give one that has them with --set template_path=FILE.")
    return False
