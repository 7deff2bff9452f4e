"""A tokenizer's own tags, such as [laugh]: the special tokens that a text holds on purpose."""

import json
import re
from collections.abc import Callable

from shardkit.builders.text import Tokenizer

# The names of tokens that give a sequence its structure, in lower case and without brackets or separators.
_STRUCTURAL = re.compile(
    r"s|[bse]os|eo[dmt](id)?|pad(ding)?|unk(nown)?|cls|sep|g?mask|inst|system|user|assistant"
    r"|(im)?(start|end)|stop|(begin|start|end)(of\w+|headerid)|\w*padid|(extraid|unused|reserved\D*)\d+"
)


def with_whole_tags(data: bytes, is_reserved: Callable[[int], bool] = lambda _: False) -> Tokenizer:
    """The tokenizer of a tokenizer.json, for which text that spells a tag is that tag.

    Every special token is a tag, unless it is structural by its name or by its role, or its id `is_reserved`.
    """
    document = json.loads(data)
    roles = [document["model"].get("unk_token"), (document.get("padding") or {}).get("pad_token")]
    stock = Tokenizer(data)
    marks = {*stock.encode([""], add_special_tokens=True)[0], document["model"].get("unk_id")}
    tags = [
        added
        for added in document["added_tokens"]
        if added["special"]
        and not (added["content"] in roles or added["id"] in marks or is_reserved(added["id"]))
        and not _STRUCTURAL.fullmatch(re.sub(r"[\W_]", "", added["content"].lower()))
    ]
    for added in tags:
        added["special"] = False
    return Tokenizer(json.dumps(document).encode()) if tags else stock
