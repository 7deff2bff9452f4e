"""From a tokenizer's file, folder or hub name to the bytes of a tokenizer.json."""

import json
import os
import re
import stat
import threading
from collections.abc import Callable
from functools import partial
from typing import Any

from shardkit._errors import InputError, ShardkitError, UsageError, require
from shardkit._storage import is_url
from shardkit._storage.objects import ObjectStore
from shardkit.builders._features.models import first_line, raise_if_hub_fault
from shardkit.builders._features.tokenizer_json import special_entry
from shardkit.builders._sources.decoding import decode_text, parse_json
from shardkit.builders._sources.input import File
from shardkit.builders._sources.machine import raise_if_not_the_input

MAX_BYTES = 200_000_000  # the largest in common use have about 35 MB
_HUB_NAME = re.compile(r"(\w[\w.-]*(?:/\w[\w.-]*)?)(?:@([\w./-]+))?")
_FILE_NAME = re.compile(r".*\.(json|txt|model|vocab)", re.IGNORECASE)
_BERT_SPECIAL = re.compile(r"\[(PAD|UNK|CLS|SEP|MASK)\]|<(pad|unk|/?s|mask|extra_id_\d+)>")
_GPT2_SPECIAL = re.compile(r"<\|endoftext\|>")
_CONVERT = "convert it with transformers: AutoTokenizer.from_pretrained(NAME).save_pretrained(FOLDER)"

Fetch = Callable[[str], bytes | None]  # the file of this name that belongs to the tokenizer, if there is one


def read_tokenizer(spec: str) -> bytes:
    path = os.path.expanduser(spec)
    if is_url(spec):
        return _from_file(spec, File(spec, spec, ObjectStore(spec).size("")).read(MAX_BYTES), lambda _: None)
    if stat.S_ISDIR(_mode(path)):
        return _from_files(spec, partial(_read, path))
    if (data := _read("", path)) is not None:
        return _from_file(spec, data, partial(_read, os.path.dirname(path)))
    hub_name = _HUB_NAME.fullmatch(spec)
    if hub_name is None or _FILE_NAME.fullmatch(spec):
        raise UsageError(f"there is no tokenizer file {spec!r}; check the path, or give a hub name such as gpt2")
    return _from_files(spec, partial(_download, *hub_name.groups()))


def _from_files(spec: str, fetch: Fetch) -> bytes:
    for filename in ("tokenizer.json", "vocab.txt", "vocab.json"):
        if (data := fetch(filename)) is not None:
            return _from_file(f"{spec}/{filename}", data, fetch)
    raise UsageError(f"{spec} has no tokenizer.json, vocab.txt or vocab.json; {_CONVERT}")


def _from_file(name: str, data: bytes, beside: Fetch) -> bytes:
    if name.lower().endswith(".model"):
        raise UsageError(f"{name} is a SentencePiece model; {_CONVERT}")
    if not name.lower().endswith(".json") and not re.match(rb'\s*\{\s*"', data):
        return _wordpiece(name, decode_text(data, name), beside("tokenizer_config.json"))
    if os.path.basename(name) == "vocab.json" and (merges := beside("merges.txt")) is not None:
        return _byte_level(name, parse_json(decode_text(data, name), name), decode_text(merges, "merges.txt"))
    return data if data.startswith(b"{") and data[1:2] != b"\0" else decode_text(data, name).encode()


def _wordpiece(name: str, text: str, config: bytes | None) -> bytes:
    """A token's id is its line number. Text is lower-cased, unless the vocabulary or its config shows otherwise."""
    tokens = [line.strip(" \t").partition("\t")[0] for line in text.rstrip("\n").split("\n")]
    last = {token: index for index, token in enumerate(tokens)}
    # Of two equal lines the later one counts, as in BERT. A stand-in keeps the other's id taken.
    vocabulary = {token if token and last[token] == i else f"[unused line {i}]": i for i, token in enumerate(tokens)}
    unknown = next((token for token in ("[UNK]", "<unk>") if token in vocabulary), None)
    if unknown is None:
        raise InputError(name, "not a BERT vocabulary", "it needs one token a line, with [UNK] among them")
    settings = parse_json(decode_text(config, "tokenizer_config.json"), "tokenizer_config.json") if config else {}
    lower = sum(token.istitle() and token.isalpha() for token in tokens) * 100 <= len(tokens)
    lower = bool(settings.get("do_lower_case", lower)) if isinstance(settings, dict) else lower
    normalizer = {"clean_text": True, "handle_chinese_chars": True, "strip_accents": None, "lowercase": lower}
    model = {"unk_token": unknown, "continuing_subword_prefix": "##", "max_input_chars_per_word": 100}
    marks = {key: [token, vocabulary.get(token)] for key, token in (("cls", "[CLS]"), ("sep", "[SEP]"))}
    return _document(
        {"type": "WordPiece", "vocab": vocabulary, **model},
        _BERT_SPECIAL,
        normalizer={"type": "BertNormalizer", **normalizer},
        pre_tokenizer={"type": "BertPreTokenizer"},
        post_processor={"type": "BertProcessing", **marks} if {"[CLS]", "[SEP]"} <= vocabulary.keys() else None,
        decoder={"type": "WordPiece", "prefix": "##", "cleanup": True},
    )


def _byte_level(name: str, vocabulary: Any, merges: str) -> bytes:
    """The two files of GPT-2, RoBERTa and BART."""
    if not isinstance(vocabulary, dict) or "Ġ" not in vocabulary or any(key.endswith("</w>") for key in vocabulary):
        raise UsageError(f"{name} is not a vocabulary like GPT-2's; {_CONVERT}")
    pairs = [line.split(" ") for line in merges.split("\n") if line and not line.startswith("#version")]
    level = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True}
    marks = {key: [token, vocabulary.get(token)] for key, token in (("cls", "<s>"), ("sep", "</s>"))}
    roberta = {**level, **marks, "type": "RobertaProcessing"} if {"<s>", "</s>"} <= vocabulary.keys() else None
    model = {"type": "BPE", "vocab": vocabulary, "merges": pairs}
    special = _BERT_SPECIAL if roberta else _GPT2_SPECIAL
    return _document(model, special, pre_tokenizer=level, post_processor=roberta, decoder=level)


def _document(model: dict[str, Any], special: re.Pattern[str], **steps: Any) -> bytes:
    added = [special_entry(index, token) for token, index in model["vocab"].items() if special.fullmatch(token)]
    return json.dumps({"version": "1.0", "added_tokens": added, **steps, "model": model}, ensure_ascii=False).encode()


def _read(folder: str, filename: str) -> bytes | None:
    path = os.path.join(folder, filename)
    return File(path, path, os.path.getsize(path)).read(MAX_BYTES) if stat.S_ISREG(_mode(path)) else None


def _mode(path: str) -> int:
    """0 if nothing is there. `os.path.isfile` says so of a lost mount too, and a config would be passed over."""
    try:
        return os.stat(path).st_mode
    except (OSError, ValueError) as error:
        raise_if_not_the_input(error, path)
        return 0


def _download(repository: str, revision: str | None, filename: str) -> bytes | None:
    hub, errors = require("huggingface_hub", "build"), require("huggingface_hub.errors", "build")
    threads = set(threading.enumerate())
    try:
        return _read("", hub.hf_hub_download(repository, filename, revision=revision))
    except Exception as error:  # the hub's client, and the HTTP library under it, change between versions
        if isinstance(error, errors.EntryNotFoundError) and not isinstance(error, errors.LocalEntryNotFoundError):
            return None
        raise_if_hub_fault(error, f"the tokenizer {repository}")
        cause = first_line(error)
        raise ShardkitError(
            f"the tokenizer {repository} is not a file or folder here, and the Hugging Face hub did not give it "
            f"({cause}). Check the name and the network, set HF_TOKEN if it is gated, or give a tokenizer.json"
        ) from None
    finally:
        for thread in set(threading.enumerate()) - threads:
            if thread.name == "tqdm_monitor":  # the progress bar's watcher would live on, and make a fork unsafe
                thread.exit()  # type: ignore[attr-defined]
