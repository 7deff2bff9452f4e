"""From the vocab.json of wav2vec 2.0, or of another model with CTC, to a tokenizer.json."""

import json
from collections.abc import Mapping
from typing import Any

from shardkit._failures import InputError
from shardkit.builders._features.tokenizer_json import CHARACTERS, configured_token, replacement, special_entry

_CLASSES = ("Wav2Vec2CTCTokenizer", "Wav2Vec2Tokenizer")
_ROLES = {
    "pad_token": ("<pad>", "[PAD]"),
    "bos_token": ("<s>",),
    "eos_token": ("</s>",),
    "unk_token": ("<unk>", "[UNK]"),
}
_NOT_LETTERS = "not a vocabulary of letters"


def from_letters(name: str, vocabulary: Mapping[str, Any], config: Mapping[str, Any]) -> bytes:
    """Each character is a token, and a space is the word delimiter. No marks are added."""
    ids = _ids(name, vocabulary, config)
    roles = {
        role: next((token for token in (configured_token(config, role), *usual) if token in ids), None)
        for role, usual in _ROLES.items()
    }
    if roles["unk_token"] is None:
        raise InputError(name, _NOT_LETTERS, "it needs <unk> or [UNK] among its tokens")
    delimiter = configured_token(config, "word_delimiter_token") or "|"
    whole = [
        special_entry(index, token) | {"special": token in roles.values(), "lstrip": True, "rstrip": True}
        for token, index in ids.items()
        if len(token) > 1
    ]
    steps = [replacement(" ", delimiter)]
    if config.get("do_lower_case"):  # which means that lower case is accepted, and made upper case
        small = (letter for letter in map(chr, range(0x10000)) if letter.upper() != letter)
        steps += [replacement(letter, letter.upper()) for letter in small if ids.keys() >= set(letter.upper())]
    spaces = {"type": "Replace", "pattern": {"String": delimiter}, "content": " "}
    document = {
        "version": "1.0",
        "added_tokens": whole,
        "normalizer": {"type": "Sequence", "normalizers": steps},
        "pre_tokenizer": CHARACTERS,
        "decoder": {"type": "Sequence", "decoders": [spaces, {"type": "Fuse"}]},
        "model": {"type": "WordLevel", "vocab": ids, "unk_token": roles["unk_token"]},
    }
    return json.dumps(document, ensure_ascii=False).encode()


def _ids(name: str, vocabulary: Mapping[str, Any], config: Mapping[str, Any]) -> dict[str, int]:
    kind = config.get("tokenizer_class")
    if kind is not None and kind not in _CLASSES:
        raise InputError(name, _NOT_LETTERS, f"it is of a {kind!s:.60}, and has no merges.txt; give a tokenizer.json")
    if vocabulary and all(isinstance(each, dict) for each in vocabulary.values()):  # MMS has one for each language
        if (language := str(config.get("target_lang"))) not in vocabulary:
            raise InputError(name, "several vocabularies", "save the tokenizer with the target_lang that you need")
        vocabulary = vocabulary[language]
    if not all(type(index) is int for index in vocabulary.values()):
        raise InputError(name, _NOT_LETTERS, "it must give each token's id")
    if kind is None and 2 * sum(len(token) == 1 for token in vocabulary) < len(vocabulary):
        raise InputError(name, _NOT_LETTERS, "put its merges.txt beside it")
    ids, added = dict(vocabulary), config.get("added_tokens_decoder", {})
    taken = set(ids.values())
    for index in added if isinstance(added, dict) else ():
        if index.isdecimal() and int(index) not in taken and (content := configured_token(added, index)):
            ids.setdefault(content, int(index))
    return ids
