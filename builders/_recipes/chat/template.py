"""Renders a chat template as transformers does, and finds the assistant's turns in the result."""

import json
import re
from collections.abc import Mapping, Sequence
from datetime import datetime
from itertools import takewhile
from typing import Any, NoReturn

from shardkit import UsageError
from shardkit.builders._recipes.chat.conversation import Message, Unusable

_GENERATION_TAG = re.compile(r"(\{%[-+]?\s*)(end)?generation(\s*[-+]?%\})")
_QUESTION, _ANSWER = "The question?", "The answer."
_UNSTEADY = "conversations whose turns cannot be found in the template's text"


class Template:
    """variables: what a template may use besides the messages, such as `bos_token`.
    takes_parts: a message's content is a list of parts, as for a processor, and not one text.
    end: the special token that ends an answer, or "" if there is none.
    """

    def __init__(self, source: str, variables: Mapping[str, Any], takes_parts: bool, specials: Sequence[str]) -> None:
        self._variables, self._takes_parts = variables, takes_parts
        question, answer = (
            {"role": role, "content": [{"type": "text", "text": text}]}
            for role, text in (("user", _QUESTION), ("assistant", _ANSWER))
        )
        try:
            self._template = _environment().from_string(_GENERATION_TAG.sub(_as_block, source))
            asked, prompt = self.render([question]), self.render([question], prompts=True)
            opening, ending = self.render([question, answer]).split(_ANSWER)
        except Exception as error:
            raise UsageError(
                f"the chat template cannot render a question and its answer ({error.__cause__ or error!s:.200}); "
                "give another with --set template_path=FILE"
            ) from None
        self.end = min((token for token in specials if token in ending), key=ending.index, default="")
        # A template may ignore add_generation_prompt. What it puts before an answer then takes that place.
        self._header = opening.removeprefix(asked).rstrip(" ") if prompt == asked and opening.startswith(asked) else ""
        self._after_question = len(prompt.rpartition(_QUESTION)[2] + self._header)

    def render(self, messages: Sequence[Message], tools: Any = None, prompts: bool = False) -> str:
        if not self._takes_parts:
            messages = [each | {"content": "".join(part["text"] for part in each["content"])} for each in messages]
        given = {"messages": messages, "tools": tools, "documents": None, "add_generation_prompt": prompts}
        try:
            return str(self._template.render(**self._variables, **given))
        except MemoryError:
            raise
        except Exception as error:  # a template is a program
            raise Unusable("conversations that the template refuses", f"It says: {error!s:.200}") from error

    def span(self, text: str, messages: Sequence[Message], tools: Any, turn: int) -> tuple[int, int]:
        """Where a turn of the assistant lies in the whole `text`: from the end of its prompt, through its end token.

        Some templates rewrite earlier turns, as Qwen3's drops their reasoning. So texts are compared only after the
        last end token of the prompt.
        """
        prompt = self.render(messages[:turn], tools, prompts=True) + self._header
        answered = self.render(messages[: turn + 1], tools).rstrip()
        ends = prompt.count(self.end) if self.end else 0
        prompt, rest = (each.split(self.end, ends)[-1] if ends else each for each in (prompt, text))
        shared = len(prompt) if rest.startswith(prompt) else sum(takewhile(bool, map(str.__eq__, prompt, rest)))
        start = len(text) - len(rest) + shared
        if len(prompt) - shared > self._after_question:
            raise Unusable(_UNSTEADY)
        if self.end and answered.count(self.end) > ends and self.end in rest[shared:]:
            return start, text.index(self.end, start) + len(self.end)
        if not text.startswith(answered):
            raise Unusable(_UNSTEADY)
        return start, len(answered)


def _as_block(tag: re.Match[str]) -> str:
    """Tags that mark answers mark other parts of them in each template, so one rule finds the answers in all."""
    return f"{tag[1]}{tag[2] or ''}with{tag[3]}"


def _environment() -> Any:
    from jinja2.sandbox import ImmutableSandboxedEnvironment

    def refuse(message: str) -> NoReturn:
        raise ValueError(message)

    def tojson(value: Any, ensure_ascii: bool = False, **options: Any) -> str:
        return json.dumps(value, ensure_ascii=ensure_ascii, **options)

    extensions = ["jinja2.ext.loopcontrols"]
    environment = ImmutableSandboxedEnvironment(trim_blocks=True, lstrip_blocks=True, extensions=extensions)
    environment.filters["tojson"] = tojson
    environment.globals |= {"raise_exception": refuse, "strftime_now": datetime.now().strftime}
    return environment
