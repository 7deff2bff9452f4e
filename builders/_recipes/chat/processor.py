"""Takes what a build needs from a processor of transformers. Workers use only that, so they need no transformers."""

import json
import os
from dataclasses import asdict
from typing import Any

import numpy as np

from shardkit import UsageError
from shardkit.builders import File
from shardkit.builders._recipes.chat.families import all_families
from shardkit.builders._recipes.chat.settings import ChatSettings
from shardkit.builders.models import load_model
from shardkit.builders.text import Tokenizer, read_text

DESCRIPTION = "processor.json"
_FILTERS = ("nearest", "lanczos", "bilinear", "bicubic", "box")  # by Pillow's numbers
_USUAL_LENGTH, _NO_LIMIT = 8192, 10**9


def assets_of(settings: ChatSettings) -> dict[str, bytes]:
    from transformers import AutoProcessor, PreTrainedTokenizerBase

    if not (name := settings.processor):
        raise UsageError(
            "chat needs the model that you will train, as in --processor HuggingFaceTB/SmolVLM-256M-Instruct"
        )
    processor = load_model(
        AutoProcessor, os.path.expanduser(name), hint="give --processor a model's folder or hub name"
    )
    is_plain = isinstance(processor, PreTrainedTokenizerBase)
    pictures, own = (None, processor) if is_plain else (_pictures(processor, settings), processor.tokenizer)
    if not hasattr(own, "backend_tokenizer"):
        raise UsageError(f"{name} has a {type(own).__name__}, which has no tokenizer.json; chat needs one")
    # A tokenizer's class may split text otherwise than its file says, and it is the class that a model is used with.
    document = json.loads(own.backend_tokenizer.to_str()) | {"padding": None, "truncation": None}
    for token in document["added_tokens"]:
        token["special"] |= bool(pictures and token["content"] == pictures["placeholder"])
    tokenizer = Tokenizer(json.dumps(document, ensure_ascii=False).encode(), name)
    if pictures and tokenizer.token_id(pictures["placeholder"]) not in tokenizer.special_ids:
        raise UsageError(f"the tokenizer of {name} lacks {pictures['placeholder']}, which stands for a picture")
    if unknown := [token for token in settings.special_tokens if tokenizer.token_id(token) is None]:
        raise UsageError(f"setting special_tokens has {unknown[0]!r}, which is no token of {name}")
    limit = own.model_max_length if own.model_max_length < _NO_LIMIT else _USUAL_LENGTH
    description = {
        "template": _template(processor, own, settings),
        "variables": own.special_tokens_map,
        "pad_id": next((each for each in (own.pad_token_id, own.eos_token_id) if each is not None), 0),
        "max_length": settings.max_length or int(limit),
        "pictures": pictures,
    }
    return {"tokenizer.json": tokenizer.data, DESCRIPTION: json.dumps(description, sort_keys=True).encode()}


def _template(processor: Any, tokenizer: Any, settings: ChatSettings) -> dict[str, str]:
    """By name. A few models have another one, "tool_use", for conversations with tools."""
    if settings.template_path:
        if not os.path.isfile(path := os.path.expanduser(settings.template_path)):
            raise UsageError(f"setting template_path is {path!r}, but there is no such file")
        return {"default": read_text(File(path, path, os.path.getsize(path)))}
    found = processor.chat_template or tokenizer.chat_template
    found = found if isinstance(found, dict) else {"default": found}
    if not found.get("default"):
        raise UsageError(f"{settings.processor} has no chat template; give one with --set template_path=FILE")
    return {name: found[name] for name in ("default", "tool_use") if name in found}


def _pictures(processor: Any, settings: ChatSettings) -> dict[str, Any]:
    kind = type(processor).__name__
    known = {each: name for name, family in all_families().items() for each in family.processors}
    if kind not in known:
        raise UsageError(
            f"{settings.processor} has a {kind}, which chat does not know. It knows {', '.join(known)} and tokenizers"
        )
    family, images = all_families()[known[kind]], processor.image_processor
    colours = (images.image_mean, images.image_std) if images.do_normalize else (0, 1)
    try:
        if not (images.do_resize and images.do_rescale and abs(255 * images.rescale_factor - 1) < 1e-6):
            raise ValueError("no do_resize, or another rescale_factor than 1/255")
        if images.resample not in range(len(_FILTERS)):
            raise ValueError(f"the filter {images.resample}")
        numbers = family.numbers_of(processor, settings.longest_edge)
    except ValueError as error:
        raise UsageError(f"chat cannot follow the {kind} of {settings.processor}, which has {error}") from None
    normalize = [np.broadcast_to(np.array(each, float), 3).tolist() for each in colours]
    found = family(str(processor.image_token), _FILTERS[images.resample], normalize, **numbers)
    return {"family": known[kind], **asdict(found)}
