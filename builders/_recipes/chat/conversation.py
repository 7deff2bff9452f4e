"""From a record in any of the usual forms to one: messages with typed parts, tools and pictures."""

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from shardkit.builders import InputError
from shardkit.builders.text import parse_json

Message = dict[str, Any]
TURNS = ("messages", "conversations", "conversation", "texts")
COLUMNS = (*TURNS, "images", "image", "system", "tools")
UNMATCHED = "conversations whose pictures do not match their placeholders"
_MALFORMED = "conversations of an unknown form"
_ROLES = {"human": "user", "gpt": "assistant", "function_call": "assistant", "observation": "tool"}
_KNOWN_ROLES = ("system", "developer", "user", "assistant", "tool", "function", "ipython")
_PLACEHOLDER = re.compile(r"\n?<image>\n?")  # LLaVA's line break only sets the picture apart
_SOURCES = ("image", "image_url", "url", "path", "base64")


class Unusable(Exception):
    """A conversation that is left out. Its text is the reason."""

    def __init__(self, reason: str, detail: str = "") -> None:
        super().__init__(reason)
        self.detail = detail


class Conversation(NamedTuple):
    """messages: the content of each is a list of {"type": "text", "text": ...} and {"type": "image"}.
    pictures: for each part of the second kind, what the record holds: a path, bytes, or a dict with either."""

    messages: list[Message]
    tools: list[Any] | None
    pictures: list[Any]

    def origin(self) -> dict[str, Any]:
        """As JSON texts, which the table can hold."""
        described = {"messages": self.messages, "tools": self.tools}
        return {key: own and json.dumps(own, ensure_ascii=False, default=str) for key, own in described.items()}


def conversation_in(record: Mapping[str, Any]) -> Conversation:
    record = {key: _plain(cell) for key, cell in record.items()}
    key = next((key for key in TURNS if record.get(key) is not None), None)
    if key is None:
        raise Unusable("records without messages or conversations")
    listed: Any = next((record[key] for key in ("images", "image") if record.get(key) not in (None, "", [])), [])
    listed = listed if isinstance(listed, list) else [listed]
    turns = _dicts(record[key])
    if key == "texts":
        turns = _of_questions(turns, len(listed))
    has_placeholders = key != "texts" and (bool(listed) or any("from" in turn for turn in turns))
    messages = [_message(turn, has_placeholders) for turn in turns]
    if record.get("system") and not any(message["role"] == "system" for message in messages):
        messages.insert(0, _message({"role": "system", "content": record["system"]}, False))
    sources = [part.pop("source", None) for each in messages for part in each["content"] if part["type"] == "image"]
    if sources and all(source is not None for source in sources):
        listed = sources if len(listed) in (0, len(sources)) else listed
    if len(listed) != len(sources):
        raise Unusable(UNMATCHED)
    return Conversation(messages, _dicts(record.get("tools") or []) or None, listed)


def without_nulls(value: Any) -> Any:
    """Parquet gives each dict of a column the keys of all the others, with null."""
    if isinstance(value, dict):
        return {key: without_nulls(inner) for key, inner in value.items() if inner is not None}
    return list(map(without_nulls, value)) if isinstance(value, list) else _plain(value)


def _plain(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else value


def _parsed(value: Any) -> Any:
    with suppress(InputError):
        return parse_json(value, "") if isinstance(value, str) else value
    return value


def _dicts(cell: Any) -> list[dict[str, Any]]:
    """A list of dicts. It, or each of them, may be written as JSON."""
    found = _parsed(cell)
    found = list(map(_parsed, found)) if isinstance(found, list) else [found]
    if not all(isinstance(each, dict) for each in found):
        raise Unusable(_MALFORMED)
    return found


def _of_questions(pairs: list[dict[str, Any]], pictures: int) -> list[Message]:
    """The Cauldron's form, whose pictures come before the first question."""
    turns = [{"role": role, "content": pair.get(role)} for pair in pairs for role in ("user", "assistant")]
    if turns:
        turns[0]["content"] = [*[{"type": "image"}] * pictures, {"type": "text", "text": turns[0]["content"]}]
    return turns


def _message(turn: Mapping[str, Any], has_placeholders: bool) -> Message:
    """Other keys, such as `reasoning_content`, are left for the template."""
    message = {key: value for key, value in turn.items() if value is not None}
    given = str(message.pop("from", message.get("role"))).strip().lower()
    role, content = _ROLES.get(given, given), message.pop("value", message.get("content"))
    if role not in _KNOWN_ROLES:
        raise Unusable("conversations with an unknown role", f"It is {given!r:.40}.")
    calls = _dicts(message.pop("tool_calls", None) or [])
    if given == "function_call":
        calls, content = [{"type": "function", "function": call} for call in _dicts(content)], None
    if calls:
        message["tool_calls"], content = list(map(_call, calls)), content or ""
    if isinstance(content, str):
        first, *others = _PLACEHOLDER.split(content) if has_placeholders and role != "assistant" else [content]
        parts = [first, *(part for text in others for part in ({"type": "image"}, text))]
        content = [part for part in parts if part != ""]
    if not isinstance(content, list):
        raise Unusable(_MALFORMED)
    return message | {"role": role, "content": list(map(_part, content or [""]))}


def _call(call: dict[str, Any]) -> dict[str, Any]:
    """Templates take the arguments as a dict, where OpenAI's form has JSON text."""
    function = call.get("function", call)
    if not isinstance(function, dict) or not isinstance(function.get("name"), str):
        raise Unusable(_MALFORMED)
    function = function | {"arguments": _parsed(function.get("arguments", {}))}
    return call | {"function": function} if "function" in call else function


def _part(part: Any) -> dict[str, Any]:
    part = {"type": "text", "text": part} if isinstance(part, str) else part
    kind = part.get("type") if isinstance(part, dict) else None
    if kind in ("image", "image_url"):
        key = next((key for key in _SOURCES if part.get(key)), "")
        return {"type": "image", "source": f"data:;base64,{part[key]}" if key == "base64" else part.get(key)}
    if kind not in ("text", None):
        raise Unusable("conversations with parts other than text and pictures")
    if kind is None or not isinstance(part.get("text"), str):
        raise Unusable(_MALFORMED)
    return {"type": "text", "text": part["text"]}
