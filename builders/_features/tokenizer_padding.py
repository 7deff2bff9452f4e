"""How a model's processor pads its texts."""

import os
from typing import NamedTuple

from shardkit.builders._features.tokenizer import Tokenizer
from shardkit.builders._features.tokenizer_files import read_config
from shardkit.builders._features.tokenizer_json import configured_token
from shardkit.builders._features.tokenizer_siglip import is_siglip

_LONGEST = 128  # a greater model_max_length is a language model's limit, and no length to pad to


class Padding(NamedTuple):
    """How a model's processor pads a text, as `padding_of` gives it.

    token: the padding token. A tokenizer without one pads with the token that ends a text, or else with id 0.
    length: the length that the model was trained at, such as 77 for CLIP, or None if it has no such length.
    has_mask: whether the processor gives an `attention_mask`. Those of SigLIP and SigLIP 2 do not.

    Example:
        >>> text.Padding("</s>", 64, has_mask=False).length
        64
    """

    token: str | None
    length: int | None
    has_mask: bool


def padding_of(tokenizer: Tokenizer, name: str | os.PathLike[str] | None = None) -> Padding:
    """How the processor of a tokenizer's model pads. Call it in `Recipe.prepare`, and keep the result in the settings.

    Args:
        tokenizer: from `make_tokenizer`. Those of SigLIP, SigLIP 2 and CLIP are known by their content.
        name: what it was made from. If a tokenizer_config.json is there, that decides.

    Example:
        >>> text.padding_of(text.Tokenizer(assets["tokenizer.json"]))
        Padding(token='[PAD]', length=None, has_mask=True)
    """
    config = {} if name is None else read_config(os.fspath(name))
    marks = [tokenizer.token(index) for index in tokenizer.encode([""], add_special_tokens=True)[0]]
    # SigLIP 2 has Gemma's vocabulary, but marks the end of a text and not its start.
    is_unmasked = is_siglip(tokenizer.data) or (marks == ["<eos>"] and tokenizer.token_id("<2mass>") is not None)
    usual_length = 64 if is_unmasked else 77 if marks == ["<|startoftext|>", "<|endoftext|>"] else None
    own = None if tokenizer.pad_id is None else tokenizer.token(tokenizer.pad_id)
    tokens = (configured_token(config, "pad_token"), own, *marks[-1:], tokenizer.token(0))
    length, keys = config.get("model_max_length"), config.get("model_input_names")
    return Padding(
        next((token for token in tokens if token and tokenizer.token_id(token) is not None), None),
        length if type(length) is int and 2 <= length <= _LONGEST else usual_length,
        "attention_mask" in keys if isinstance(keys, list) else not is_unmasked,
    )
