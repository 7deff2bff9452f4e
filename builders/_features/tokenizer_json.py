"""Edits to a parsed tokenizer.json, in the form that `tokenizers` writes."""

from bisect import bisect_left
from collections.abc import Callable, Mapping, Sequence
from typing import Any

Document = dict[str, Any]

CHARACTERS = {"type": "Split", "pattern": {"Regex": r"[\s\S]"}, "behavior": "Isolated", "invert": False}


def replacement(pattern: str, content: str) -> Document:
    return {"type": "Replace", "pattern": {"Regex": pattern}, "content": content}


def configured_token(config: Mapping[str, Any], key: str) -> str | None:
    """A tokenizer_config.json gives a token as text, or with its flags."""
    token = config.get(key)
    token = token.get("content") if isinstance(token, dict) else token
    return token if isinstance(token, str) else None


def special_entry(index: int, token: str) -> Document:
    flags = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
    return {"id": index, "content": token, "special": True, **flags}


def put_first(document: Document, specials: Sequence[str]) -> None:
    """Give the specials ids 0 to n-1. The one with "unk" in its name, if any, stands for unknown text from now on."""
    model, places = document["model"], {token: index for index, token in enumerate(specials)}
    entries = [*_entries(model), *((added["content"], added["id"]) for added in document["added_tokens"])]
    moved = {old: places[token] for token, old in entries if token in places}
    gaps = sorted(moved)

    def renumber(old: int) -> int:
        return moved[old] if old in moved else len(specials) + old - bisect_left(gaps, old)

    unknown = next((token for token in specials if "unk" in token.lower()), None)
    if model["type"] == "Unigram":
        model["vocab"] = [[token, 0.0] for token in specials] + [e for e in model["vocab"] if e[0] not in places]
        old_unknown = None if model["unk_id"] is None else renumber(model["unk_id"])
        model["unk_id"] = places[unknown] if unknown else old_unknown
    else:
        model["vocab"] = places | {token: renumber(old) for token, old in model["vocab"].items()}
        model["unk_token"] = unknown or model["unk_token"]
    others = [added | {"id": renumber(added["id"])} for added in document["added_tokens"] if added["id"] not in moved]
    document["added_tokens"] = [special_entry(index, token) for token, index in places.items()] + others
    document["truncation"] = document["padding"] = None
    _renumber_marks(document["post_processor"], renumber)


def hide_specials(document: Document) -> None:
    """Rename the special tokens, keeping their ids, so that no text matches them."""
    model = document["model"]
    hidden = {}
    for added in document["added_tokens"]:
        if added["special"]:
            hidden[added["content"]] = added["content"] = f"\U0010fffd {added['id']} \U0010fffd"
    if model["type"] == "Unigram":
        model["vocab"] = [[hidden.get(token, token), score] for token, score in model["vocab"]]
        return
    model["vocab"] = {hidden.get(token, token): index for token, index in model["vocab"].items()}
    model["unk_token"] = hidden.get(model["unk_token"], model["unk_token"])
    if model["type"] == "BPE":
        prefix = len(model["continuing_subword_prefix"] or "")
        model["merges"] = [[a, b] for a, b in model["merges"] if hidden.keys().isdisjoint((a, b, a + b[prefix:]))]


def _entries(model: Document) -> list[tuple[str, int]]:
    if model["type"] == "Unigram":
        return [(token, index) for index, (token, _) in enumerate(model["vocab"])]
    return list(model["vocab"].items())


def _renumber_marks(processor: Document | None, renumber: Callable[[int], int]) -> None:
    """A post-processor holds the ids of the marks that it adds."""
    if processor is None:
        return
    for inner in processor.get("processors", ()):
        _renumber_marks(inner, renumber)
    for mark in processor.get("special_tokens", {}).values():
        mark["ids"] = [renumber(index) for index in mark["ids"]]
    for key in processor.keys() & {"cls", "sep"}:
        processor[key][1] = renumber(processor[key][1])
