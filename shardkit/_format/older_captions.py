"""Older datasets do not say that SigLIP takes no attention mask, and pad for SigLIP 2 with its end token."""

import re
from typing import Any

# The tokens that a model's captions may be padded with, and their ids. Its processor uses the first.
_SIGLIP, _SIGLIP2 = {"</s>": 1, "<pad>": 0}, {"<pad>": 0, "<eos>": 1}
_BY_DIGEST = {
    "26b2ca2cc00a71a9a48b4ef568734193": _SIGLIP,
    "0b6fa35e6281d10c14c02c931baf5da2": _SIGLIP2,
    "6ef06a8537dee07453b36079968944c1": _SIGLIP2,  # as transformers 5 saves it
}
_HUB_NAME = re.compile(r"google/siglip(2?)-[\w.@-]+")


def state_padding(items: dict[str, Any]) -> None:
    """Put into a parsed manifest what a build would write now, if its tokenizer is known to be one of these."""
    settings = items["settings"]
    name = _HUB_NAME.fullmatch(str(settings.get("tokenizer")))
    pads = _BY_DIGEST.get(items["assets"].get("tokenizer.json"), name and (_SIGLIP2 if name[1] else _SIGLIP))
    if items["recipe"] not in ("image", "video"):
        return
    if pads and (token := str(settings.get("pad_token") or next(iter(pads)))) in pads:
        settings |= {"pad_token": token, "attention_mask": False}
        items["finish"] |= {"attention_mask": False, "pad_id": pads[token]}
