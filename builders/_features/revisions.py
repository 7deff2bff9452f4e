"""Keeps a build to one revision, a commit, of each model that it takes from the Hugging Face hub."""

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from shardkit._extras import require

HUB_WAIT_S = 10.0
_HUB_NAME = re.compile(r"(\w[\w.-]*/)?\w[\w.-]*")
_COMMIT = re.compile(r"[0-9a-f]{40}")
_blocks: list[dict[str, str]] = []  # not one for each thread, since a batch of inputs runs in another than theirs


@contextmanager
def pinned(revisions: Mapping[str, str]) -> Iterator[dict[str, str]]:
    """In this block, `load_model` takes these revisions, by name. Yields a copy, which gains the models that load."""
    _blocks.append(dict(revisions))
    try:
        yield _blocks[-1]
    finally:
        _blocks.pop()


def pins() -> dict[str, str]:
    return _blocks[-1] if _blocks else {}


def hub_revision(name: str) -> str | None:
    """The revision that a name stands for on the hub. None for a folder, or if the hub does not tell."""
    if not _is_hub_name(name):
        return None
    hub = require("huggingface_hub", "build")
    try:
        return _commit(hub.get_hf_file_metadata(hub.hf_hub_url(name, "config.json"), timeout=HUB_WAIT_S).commit_hash)
    except Exception as error:  # a repository without that file still tells. Any other fault is for the load to report
        return _commit(getattr(getattr(error, "response", None), "headers", {}).get("X-Repo-Commit"))


def cached_revision(name: str, cache_dir: str | None = None) -> str | None:
    """The revision that this machine last took for a name, which is also the one that it takes offline."""
    if not _is_hub_name(name):
        return None
    cache = os.path.expanduser(cache_dir or require("huggingface_hub.constants", "build").HF_HUB_CACHE)
    try:
        return _commit(Path(cache, "models--" + name.replace("/", "--"), "refs", "main").read_text().strip())
    except OSError:
        return None


def _is_hub_name(name: str) -> bool:
    return bool(_HUB_NAME.fullmatch(str(name))) and not os.path.exists(name)


def _commit(text: str | None) -> str | None:
    return text if _COMMIT.fullmatch(text or "") else None
