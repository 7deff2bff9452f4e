"""What SigLIP's processor does to a text in Python, before SentencePiece sees it, as steps of a tokenizer.json."""

import json
import re
import string

from shardkit.builders._features.tokenizer_json import Document, replacement

_PUNCTUATION = f"[{re.escape(string.punctuation)}]"
_PUBLISHED = {"Regex": re.sub("[/<>]", "", _PUNCTUATION)}  # the published tokenizer.json keeps these three
_SIGN = json.dumps(_PUNCTUATION.partition("/")[0])[1:-1].encode()  # how both patterns begin
_FINAL_SIGMA = r"\p{Cased}\p{Case_Ignorable}*\KΣ(?!\p{Case_Ignorable}*\p{Cased})"
_LOWER = {"type": "Lowercase"}
# `tokenizers` applies SentencePiece's NFKC wrongly to some letters with marks, so it is done beforehand. It keeps "～".
_NFKC = [replacement("～", "\U0010fffd"), {"type": "NFKC"}, replacement("\U0010fffd", "～")]


def is_siglip(data: bytes) -> bool:
    """Whether a tokenizer.json is that of the first SigLIP."""
    return _SIGN in data


def correct_published(document: Document) -> None:
    """transformers never reads the tokenizer.json that is published with SigLIP, which gives other ids for some texts.

    A dataset keeps that file as it is, so that all datasets with this tokenizer can be mixed.
    """
    steps = (document.get("normalizer") or {}).get("normalizers", [])
    if any(step.get("pattern") == _PUBLISHED for step in steps):
        own = [step for step in steps if step["type"] == "Precompiled"]
        steps[:] = [*_cleaning(_LOWER in steps), *own, replacement(r"\A +| +\z", ""), replacement(" {2,}", " ")]


def complete(document: Document, lower: bool) -> None:
    """Add the cleaning and the end token to SigLIP's converted SentencePiece model."""
    document["normalizer"]["normalizers"][:0] = _cleaning(lower)
    ids = [added["id"] for added in document["added_tokens"] if added["content"] == "</s>"]
    first, second = ({"Sequence": {"id": name, "type_id": 0}} for name in "AB")
    end = {"SpecialToken": {"id": "</s>", "type_id": 0}}
    document["post_processor"] = {
        "type": "TemplateProcessing",
        "single": [first, end],
        "pair": [first, end, second, end],
        "special_tokens": {"</s>": {"id": "</s>", "ids": ids, "tokens": ["</s>"] * len(ids)}},
    }


def _cleaning(lower: bool) -> list[Document]:
    case = [replacement(_FINAL_SIGMA, "ς"), _LOWER] if lower else []
    return [*case, replacement(_PUNCTUATION, ""), replacement(r"[\s\x1c-\x1f▁]+", " "), *_NFKC]
