"""Digests of the files, folders and patterns that settings name."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from itertools import islice
from typing import Any

from xxhash import xxh3_64

from shardkit._errors import MachineError, ShardkitError
from shardkit._failures import InputError
from shardkit._storage import is_url
from shardkit._storage.objects import ObjectStore
from shardkit.builders._features.tokenizer_files import MAIN_FILES, merges_files, split_spec
from shardkit.builders._sources.files import File
from shardkit.builders._sources.finding.names import is_hidden
from shardkit.builders._sources.finding.patterns import expand, is_dataset
from shardkit.builders._sources.finding.tree import Folder, Tree

# The built-in recipes' settings that name files. Every worker loads a model; the rest is read once, by `prepare`.
_MODEL = re.compile(r"align|transcribe|codec|\w+_model")
_READ_ONCE = re.compile(r"(\w+_)?tokenizer|processor|text|\w+_path")
_TOKENIZER_FILES = ("tokenizer.json", "vocab.txt", "vocab.json", "merges.txt", "tokenizer_config.json")
_WRITTEN_TO = re.compile(r"(^|_)(cache|tmp|temp|scratch|logs?|debug|out|output)(dir)?(_|$)")
_PATTERN = re.compile(r"[^\n]{0,4096}(/[^\n/]{0,255}|\.[\w{},]{1,20})")

_BLOCK_BYTES = 1 << 15
_MAX_LISTED = 100_000  # files of one setting; it may name the root of a whole collection
_LOCAL_LIMITS = 10_000, 4 << 30, 8192  # files that are opened, bytes read of whole files, blocks read of the others
_REMOTE_LIMITS = 64, 64 << 20, 64


def is_model(setting: str) -> bool:
    return bool(_MODEL.fullmatch(setting))


def content_digests(settings: Mapping[str, Any], is_custom: bool) -> dict[str, str]:
    """A digest for each "setting=value" that names something which exists. No location or time counts."""
    digests: dict[str, str] = {}
    for setting, value in _texts(settings):
        if not (_may_be_path(setting, value) if is_custom else is_model(setting) or _READ_ONCE.fullmatch(setting)):
            continue
        is_tokenizer = setting.endswith("tokenizer") and not (is_custom or is_url(value))
        try:
            if files := list(islice(_tokenizer_files(value) if is_tokenizer else _files(value), _MAX_LISTED)):
                digests[f"{setting}={value}"] = _digest(files)
        except MachineError:
            raise
        except ShardkitError:  # a hub's name, plain text, or a fault that the recipe reports
            continue
        except OSError as error:
            raise MachineError(f"{error.filename or value}, in {setting}, cannot be read: {error.strerror}") from None
    return digests


def _texts(settings: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    for setting, value in settings.items():
        yield from ((setting, v) for v in (value if isinstance(value, list) else [value]) if v and isinstance(v, str))


def _may_be_path(setting: str, value: str) -> bool:
    """Whether a custom recipe's setting names input files, and not a separator, a service or a cache folder."""
    if is_url(value) or "\0" in value or not re.search(r"\w", value):
        return False
    path = os.path.expanduser(value)
    if os.path.isfile(path):
        return True
    return not _WRITTEN_TO.search(setting) and (os.path.isdir(path) or bool(_PATTERN.fullmatch(value)))


def _tokenizer_files(value: str) -> Iterator[File]:
    """The files of a tokenizer, without the model's weights that may lie beside them."""
    path = os.path.expanduser(split_spec(value)[1])
    paths = [os.path.join(path, name) for name in _TOKENIZER_FILES]
    if not any(map(os.path.isfile, paths[:3])):  # only then is a SentencePiece model read
        paths += [os.path.join(path, name) for name in MAIN_FILES[3:]]
    if os.path.isfile(path):
        beside = {"vocab.json": ["merges.txt"]}.get(os.path.basename(path), [])
        if not path.lower().endswith(".json"):
            beside += ["tokenizer_config.json", *merges_files(path)]
        paths = [path, *(os.path.join(os.path.dirname(path), name) for name in beside)]
    return (File(os.path.basename(p), p, os.path.getsize(p)) for p in paths if os.path.isfile(p))


def _files(value: str) -> Iterator[File]:
    seen: set[Folder] = set()
    for folder, filename, name in expand(value, Tree(), []):
        yield from _existing(folder, [(filename, name)]) if filename else _walk(folder, name, seen)


def _walk(root: Folder, root_prefix: str, seen: set[Folder]) -> Iterator[File]:
    """The files below a folder. Hidden files are skipped, and so are datasets, since one may be this build's own."""
    waiting = [(root, root_prefix)]
    while waiting:
        folder, prefix = waiting.pop()
        with suppress(InputError):  # a folder that may not be listed
            if folder not in seen and not is_dataset(folder):
                seen.add(folder)
                files, folders = folder.listing()
                yield from _existing(folder, ((name, prefix + name) for name in files if not is_hidden(name)))
                waiting += ((folder.descend(name), f"{prefix}{name}/") for name in folders if not is_hidden(name))


def _existing(folder: Folder, names: Iterable[tuple[str, str]]) -> Iterator[File]:
    for filename, name in names:
        if (size := folder.size(filename)) is not None:
            yield File(name, folder.location + filename, size)


def _digest(files: list[File]) -> str:
    """Hashes all names and sizes, the smallest files whole, and evenly spaced blocks of the others."""
    most_files, bytes_left, blocks = _REMOTE_LIMITS if is_url(files[0].location) else _LOCAL_LIMITS
    files = sorted(files, key=lambda file: (file.size, file.name))
    digest = xxh3_64(ascii([(file.name, file.size) for file in files]).encode())
    opened = files[:most_files]
    for file in opened:
        bytes_left -= file.size
        with suppress(PermissionError):
            for block in _blocks(file, None if bytes_left >= 0 else max(2, blocks // len(opened))):
                digest.update(block)
    return digest.hexdigest()


def _blocks(file: File, count: int | None) -> Iterator[bytes]:
    """All of a file, or `count` blocks from its start to its end."""
    if count is None or file.size <= count * _BLOCK_BYTES:
        size, starts = 1 << 22, list(range(0, file.size, 1 << 22))
    else:
        size, starts = _BLOCK_BYTES, [i * (file.size - _BLOCK_BYTES) // (count - 1) for i in range(count)]
    if is_url(file.location):
        store = ObjectStore(file.location)
        yield from (store.read("", (start, min(start + size, file.size))) for start in starts)
        return
    with open(file.location, "rb") as stream:
        for start in starts:
            stream.seek(start)
            yield stream.read(size)
