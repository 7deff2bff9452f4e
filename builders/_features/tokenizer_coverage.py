"""How much of a text a tokenizer has no tokens for."""

import json
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from shardkit._terminal import WARNING
from shardkit.builders._features.tokenizer_json import Document
from shardkit.builders._job import Job

_ENCODED, _UNKNOWN = "tokens encoded", "tokens that are the unknown token"
_LACKING = "characters that the tokenizer has no token for"
_HIGH_SHARE = 0.03  # a fitting vocabulary leaves well under 1%


class Coverage:
    """Counts unknown tokens, or the characters that a tokenizer without an unknown token leaves out.

    A byte-level tokenizer covers every text, so nothing is counted for it.
    """

    def __init__(self, document: Document, normalizer: Any) -> None:
        model, self._normalizer = document["model"], normalizer
        self._is_whole = model.get("byte_fallback") or '"ByteLevel"' in json.dumps(document.get("pre_tokenizer"))
        self._unknown: int | None = None
        self._alphabet: set[str] = set()
        if isinstance(model["vocab"], list):
            self._unknown = model.get("unk_id")
        elif (unknown := model.get("unk_token")) is not None:
            self._unknown = model["vocab"].get(unknown)
        elif not self._is_whole:
            self._alphabet = set(
                "".join([*model["vocab"], *(each["content"] for each in document.get("added_tokens", ()))])
            )

    def count(self, texts: Iterable[str], ids: Iterable[int], job: Job) -> None:
        if self._is_whole:
            return
        flat = ids if isinstance(ids, np.ndarray) else np.fromiter(ids, np.int64)
        job.count(_ENCODED, len(flat))
        if self._unknown is not None:
            job.count(_UNKNOWN, int(np.count_nonzero(flat == self._unknown)))
        for text in texts if self._alphabet else ():
            text = self._normalizer.normalize_str(text) if self._normalizer else text
            job.drop(_LACKING, sum(text.count(each) for each in set(text) - self._alphabet if not each.isspace()))


def coverage_warnings(dropped: Mapping[str, int], counts: Mapping[str, int]) -> list[str]:
    """A warning if a build's total counts show that the tokenizer does not fit the text."""
    lacking = dropped.get(_LACKING, 0)
    share = (counts.get(_UNKNOWN, 0) + lacking) / max(counts.get(_ENCODED, 0) + lacking, 1)
    if share < _HIGH_SHARE:
        return []
    advice = "Check that it is the model's own, and fits the language and the letter case"
    return [f"{WARNING}{share:.0%} of the tokens are unknown to the tokenizer. {advice}."]
