"""From a tokenizer's file, folder or hub name to the bytes of a tokenizer.json."""

import json
import os
import re
import stat
import threading
from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import Any

from shardkit._errors import ShardkitError, UsageError
from shardkit._extras import require
from shardkit._failures import InputError
from shardkit._storage import is_url
from shardkit._storage.objects import ObjectStore
from shardkit.builders._features.models import first_line, raise_if_hub_fault
from shardkit.builders._features.tokenizer_ctc import from_letters
from shardkit.builders._features.tokenizer_json import CHARACTERS, Document, replacement, special_entry
from shardkit.builders._features.tokenizer_sentencepiece import from_sentencepiece
from shardkit.builders._sources.decoding import decode_text, without_encoding_flag
from shardkit.builders._sources.files import File
from shardkit.builders._sources.json_text import parse_json
from shardkit.builders._sources.machine import raise_if_not_the_input

MAX_BYTES = 200_000_000  # the largest in common use have about 35 MB
_HUB_NAME = re.compile(r"(\w[\w.-]*(?:/\w[\w.-]*)?)(?:@([\w./-]+))?")
_FILE_NAME = re.compile(r".*\.(json|txt|model|vocab)", re.IGNORECASE)
_BERT_SPECIAL = re.compile(r"\[(PAD|UNK|CLS|SEP|MASK)\]|<(pad|unk|/?s|mask|extra_id_\d+)>")
_GPT2_SPECIAL = re.compile(r"<\|endoftext\|>")
_CLIP_MARKS = {"cls": "<|startoftext|>", "sep": "<|endoftext|>"}
_CLIP_SPECIAL = re.compile(r"<\|(start|end)oftext\|>")
_CLIP_WORDS = _CLIP_SPECIAL.pattern + r"|'s|'t|'re|'ve|'m|'ll|'d|\p{L}+|\p{N}|[^\s\p{L}\p{N}]+"
_WORD_MARK = re.compile(r"^(?:##|Ġ|▁)|(?:@@|</w>)$")
_SPLITTERS = {  # TencentPretrain's two plain tokenizers
    "char": CHARACTERS,
    "space": {"type": "Split", "pattern": {"String": " "}, "behavior": "Removed", "invert": False},
}
MAIN_FILES = ("tokenizer.json", "vocab.txt", "vocab.json", "spiece.model", "tokenizer.model")  # in a folder, best first
_CONFIG = "tokenizer_config.json"
_CONVERT = "convert it with transformers: AutoTokenizer.from_pretrained(NAME).save_pretrained(FOLDER)"

Fetch = Callable[[str], bytes | None]  # the file of this name that belongs to the tokenizer, if there is one


def split_spec(spec: str) -> tuple[str | None, str]:
    """ "char:vocab.txt" as ("char", "vocab.txt"). Any other tokenizer has None for its kind."""
    kind, colon, rest = spec.partition(":")
    return (kind, rest) if colon and kind in _SPLITTERS and not os.path.exists(spec) else (None, spec)


def read_tokenizer(spec: str) -> bytes:
    kind, spec = split_spec(spec)
    try:
        file, fetch = _locate(spec)
        return _from_files(kind, spec, fetch) if file is None else _from_file(kind, spec, file.read(MAX_BYTES), fetch)
    except InputError as error:
        raise without_encoding_flag(error) from None


def read_config(spec: str) -> Document:
    """A tokenizer's tokenizer_config.json, or an empty one. Beside a file of an unusual name, it may be another's."""
    file, fetch = _locate(split_spec(spec)[1])
    try:
        return _config(fetch) if file is None or os.path.basename(file.name) in MAIN_FILES else {}
    except InputError as error:
        raise without_encoding_flag(error) from None


def _config(fetch: Fetch) -> Document:
    config = parse_json(decode_text(data, _CONFIG), _CONFIG) if (data := fetch(_CONFIG)) else {}
    return config if isinstance(config, dict) else {}


def _locate(spec: str) -> tuple[File | None, Fetch]:
    """The file that is named, or None for a folder or a hub name, and the way to the files that belong with it."""
    path = os.path.expanduser(spec)
    if is_url(spec):
        return File(spec, spec, ObjectStore(spec).size("")), lambda _: None
    if stat.S_ISDIR(mode := _mode(path)):
        return None, partial(_read, path)
    if stat.S_ISREG(mode):
        return File(path, path, os.path.getsize(path)), partial(_read, os.path.dirname(path))
    if spec in _SPLITTERS:
        raise UsageError(f"the {spec} tokenizer needs a vocabulary, with a token a line; write {spec}:vocab.txt")
    hub_name = _HUB_NAME.fullmatch(spec)
    if hub_name is None or _FILE_NAME.fullmatch(spec):
        raise UsageError(f"there is no tokenizer file {spec!r}; check the path, or give a hub name such as gpt2")
    return None, partial(_download, *hub_name.groups())


def _from_files(kind: str | None, spec: str, fetch: Fetch) -> bytes:
    for filename in ("vocab.txt",) if kind else MAIN_FILES:
        if (data := fetch(filename)) is not None:
            return _from_file(kind, f"{spec}/{filename}", data, fetch)
    raise UsageError(f"{spec} has no tokenizer.json, vocab.txt, vocab.json or SentencePiece model; {_CONVERT}")


def merges_files(vocabulary: str) -> list[str]:
    """The names that the merges of a BPE vocabulary may have."""
    own = os.path.splitext(os.path.basename(vocabulary))[0]
    return list(dict.fromkeys([own.replace("vocab", "merges") + ".txt"] * ("vocab" in own) + ["merges.txt"]))


def _from_file(kind: str | None, name: str, data: bytes, beside: Fetch) -> bytes:
    is_model = name.lower().endswith((".model", ".spm"))
    is_json = name.lower().endswith(".json") or re.match(rb'\s*\{\s*"', data)
    if kind and (is_model or is_json):
        raise UsageError(f"the {kind} tokenizer takes a vocabulary with a token a line, and {name} is none")
    if is_model:
        return from_sentencepiece(name, data, _config(beside))
    if not is_json:
        return _from_lines(kind, name, decode_text(data, name), beside)
    if os.path.basename(name) == "vocab.json":
        vocabulary = parse_json(decode_text(data, name), name)
        if (merges := beside("merges.txt")) is not None:
            return _byte_level(name, vocabulary, decode_text(merges, "merges.txt"))
        if isinstance(vocabulary, dict) and not isinstance(vocabulary.get("model"), dict):
            return from_letters(name, vocabulary, _config(beside))
    return data if data.startswith(b"{") and data[1:2] != b"\0" else decode_text(data, name).encode()


def _from_lines(kind: str | None, name: str, text: str, beside: Fetch) -> bytes:
    """A token's id is its line number."""
    tokens = [line.strip(" \t").partition("\t")[0] for line in text.rstrip("\n").split("\n")]
    if kind:  # such a vocabulary may have a count after each token
        tokens = [token.partition(" ")[0] for token in tokens]
    last = {token: index for index, token in enumerate(tokens)}
    # Of two equal lines the later one counts, as in BERT. A stand-in keeps the other's id taken.
    vocabulary = {token if token and last[token] == i else f"[unused line {i}]": i for i, token in enumerate(tokens)}
    if not kind and (mark := _other_word_mark(tokens)):
        merges = next(filter(None, map(beside, merges_files(name))), None) if mark == "Ġ" else None
        if merges is None:
            advice = (
                f"put its {merges_files(name)[0]} beside it" if mark == "Ġ" else "give its tokenizer.json or .model"
            )
            raise InputError(name, "not a BERT vocabulary", f"its tokens mark words with {mark}, as in BPE; {advice}")
        return _byte_level(name, vocabulary, decode_text(merges, "the merges of " + name))
    unknown = next((token for token in ("[UNK]", "<unk>") if token in vocabulary), None)
    if unknown is None:
        raise InputError(name, "not a BERT vocabulary", "it needs one token a line, with [UNK] among them")
    if kind:
        strip = {"type": "Strip", "strip_left": True, "strip_right": True}
        model = {"type": "WordLevel", "vocab": vocabulary, "unk_token": unknown}
        decoder = {"type": "Fuse"} if kind == "char" else None
        steps = {"normalizer": strip, "pre_tokenizer": _SPLITTERS[kind], "post_processor": _bert_marks(vocabulary)}
        return _document(model, _BERT_SPECIAL, **steps, decoder=decoder)
    return _wordpiece(vocabulary, unknown, _config(beside))


def _other_word_mark(tokens: list[str]) -> str | None:
    """What a tenth of the tokens begin or end with, if that is not WordPiece's ##."""
    marks = Counter(found[0] for token in tokens if (found := _WORD_MARK.search(token)))
    mark, count = marks.most_common(1)[0] if marks else ("##", 0)
    return mark if mark != "##" and 10 * count >= len(tokens) else None


def _bert_marks(vocabulary: dict[str, int]) -> dict[str, Any] | None:
    marks = {key: [token, vocabulary.get(token)] for key, token in (("cls", "[CLS]"), ("sep", "[SEP]"))}
    return {"type": "BertProcessing", **marks} if {"[CLS]", "[SEP]"} <= vocabulary.keys() else None


def _wordpiece(vocabulary: dict[str, int], unknown: str, config: Document) -> bytes:
    """Text is lower-cased, unless the vocabulary or its config shows otherwise."""
    lower = sum(token.istitle() and token.isalpha() for token in vocabulary) * 100 <= len(vocabulary)
    lower = bool(config.get("do_lower_case", lower))
    normalizer = {"clean_text": True, "handle_chinese_chars": True, "strip_accents": None, "lowercase": lower}
    model = {"unk_token": unknown, "continuing_subword_prefix": "##", "max_input_chars_per_word": 100}
    return _document(
        {"type": "WordPiece", "vocab": vocabulary, **model},
        _BERT_SPECIAL,
        normalizer={"type": "BertNormalizer", **normalizer},
        pre_tokenizer={"type": "BertPreTokenizer"},
        post_processor=_bert_marks(vocabulary),
        decoder={"type": "WordPiece", "prefix": "##", "cleanup": True},
    )


def _byte_level(name: str, vocabulary: Any, merges: str) -> bytes:
    """The two files of GPT-2, RoBERTa, BART and CLIP."""
    pairs = [line.split(" ") for line in merges.split("\n") if line and not line.startswith("#version")]
    if isinstance(vocabulary, dict) and {"Ġ</w>", *_CLIP_MARKS.values()} <= vocabulary.keys():
        return _clip(vocabulary, pairs)
    if not isinstance(vocabulary, dict) or "Ġ" not in vocabulary or any(key.endswith("</w>") for key in vocabulary):
        raise UsageError(f"{name} is not a vocabulary like GPT-2's or CLIP's; {_CONVERT}")
    level = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True}
    marks = {key: [token, vocabulary.get(token)] for key, token in (("cls", "<s>"), ("sep", "</s>"))}
    roberta = {**level, **marks, "type": "RobertaProcessing"} if {"<s>", "</s>"} <= vocabulary.keys() else None
    model = {"type": "BPE", "vocab": vocabulary, "merges": pairs}
    special = _BERT_SPECIAL if roberta else _GPT2_SPECIAL
    return _document(model, special, pre_tokenizer=level, post_processor=roberta, decoder=level)


def _clip(vocabulary: dict[str, int], merges: list[list[str]]) -> bytes:
    level = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False}
    words = {"type": "Split", "pattern": {"Regex": _CLIP_WORDS}, "behavior": "Removed", "invert": True}
    marks = {key: [token, vocabulary[token]] for key, token in _CLIP_MARKS.items()}
    return _document(
        {"type": "BPE", "vocab": vocabulary, "merges": merges, "end_of_word_suffix": "</w>"},
        _CLIP_SPECIAL,
        normalizer={"type": "Sequence", "normalizers": [{"type": "NFC"}, {"type": "Lowercase"}]},
        pre_tokenizer={"type": "Sequence", "pretokenizers": [words, level]},
        post_processor={**level, **marks, "type": "RobertaProcessing"},
        decoder={"type": "Sequence", "decoders": [level, replacement("</w>", " ")]},
    )


def _document(model: dict[str, Any], special: re.Pattern[str], **steps: Any) -> bytes:
    added = [special_entry(index, token) for token, index in model["vocab"].items() if special.fullmatch(token)]
    return json.dumps({"version": "1.0", "added_tokens": added, **steps, "model": model}, ensure_ascii=False).encode()


def _read(folder: str, filename: str) -> bytes | None:
    path = os.path.join(folder, filename)
    return File(path, path, os.path.getsize(path)).read(MAX_BYTES) if stat.S_ISREG(_mode(path)) else None


def _mode(path: str) -> int:
    """A path's file mode, or 0 if nothing is there.

    `os.path.isfile` would take a lost mount for a missing file, and a config would then be ignored without a word.
    """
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
        if isinstance(error, errors.LocalEntryNotFoundError):  # a mirror's 404 may lack the header that says why
            if getattr(getattr(error.__cause__, "response", None), "status_code", None) == 404:
                return None
        elif isinstance(error, errors.EntryNotFoundError):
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
