"""Settings that hold an absolute path or a credential, for which a manifest has a *stand-in*.

A stand-in is "private-DIGEST:.../NAME". The digest tells paths apart, and names a file in the user's cache folder that
holds the path. No credential is part of a digest, or is kept in the cache.
"""

import os
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from shardkit._format.hashing import stable_hash
from shardkit._format.manifest import Manifest
from shardkit._privacy import is_secret, public, public_data, without_credentials
from shardkit._user_cache import user_cache

_STAND_IN = re.compile(r"private-([0-9a-f]{16}):(.*)", re.DOTALL)
_LIKE_A_KEY = re.compile(r"[\w.~+/=-]{8,}")  # and unlike a tokenizer's token, such as [SEP]
_NOTED_PLACE = re.compile(rb'(?:path|file|dir|url|name|source)s?"\s*:\s*(?:"[^"]*"|\[[^\]]*\])')


def is_stand_in(value: Any) -> bool:
    """Also for a list that holds one."""
    return any(isinstance(item, str) and _STAND_IN.fullmatch(item) for item in _items(value))


def hidden(setting: str, value: Any) -> Any:
    """A setting's value as a manifest holds it."""
    if isinstance(value, list):
        return value if setting == "classes" else [hidden(setting, item) for item in value]
    if not isinstance(value, str) or is_stand_in(value):
        return value
    is_key = is_secret(setting) or (setting == "token" and _LIKE_A_KEY.fullmatch(value))
    kept = "" if is_key else without_credentials(value)
    return value if public(kept) == value else f"private-{stable_hash(kept):016x}:{public(kept)}"


def without_folders(setting: str, value: Any) -> Any:
    """A setting's value in a form that is the same wherever its files lay."""
    if isinstance(value := hidden(setting, value), list):
        return [item.partition(":")[2] if is_stand_in(item) else item for item in value]
    return value.partition(":")[2] if is_stand_in(value) else value


def publishable(manifest: Manifest) -> Manifest:
    """The manifest to store. The paths that it loses are remembered on this machine."""

    def hide(setting: str, value: Any) -> Any:
        stored = hidden(setting, value)
        for path, stand_in in zip(_items(value), _items(stored), strict=True):
            if path != stand_in and stand_in == hidden("", path) and path == without_credentials(path):
                with suppress(OSError):
                    _cache_file(stand_in).parent.mkdir(0o700, parents=True, exist_ok=True)
                    _cache_file(stand_in).write_bytes(os.fsencode(path))
        return stored

    manifest = _with_settings(manifest, hide)
    summary = manifest.summary | {
        key: public_data(manifest.summary[key]) for key in manifest.summary.keys() & {"notes", "changes"}
    }
    return replace(manifest, finish=public_data(manifest.finish), summary=summary)


def public_assets(assets: Mapping[str, bytes]) -> dict[str, bytes]:
    """Some tools note in a tokenizer.json where it came from. Its tokens stay as they are."""

    def hide(found: re.Match[bytes]) -> bytes:
        return os.fsencode(public(os.fsdecode(found[0])))

    return {name: _NOTED_PLACE.sub(hide, data) if "tokenizer" in name else data for name, data in assets.items()}


def revealed(manifest: Manifest, given: Mapping[str, Any] | None = None) -> Manifest:
    """The manifest with the real value for each stand-in that is among the `given` settings, or is remembered.

    A given path of the same last name takes the place of one that is forgotten or gone.
    """

    def reveal(setting: str, stored: Any) -> Any:
        if isinstance(stored, list):
            return [reveal(setting, item) for item in stored]
        if not is_stand_in(stored):
            return stored
        offered = {hidden(setting, item): item for item in _items((given or {}).get(setting)) if not is_stand_in(item)}
        if stored in offered:
            return offered[stored]
        path = _remembered(stored)
        if path and os.path.exists(os.path.expanduser(path)):
            return path
        name = stored.partition(":")[2]
        moved = [item for key, item in offered.items() if key != item and key.partition(":")[2] == name]
        return moved[0] if len(moved) == 1 else path or stored

    return _with_settings(manifest, reveal)


def _with_settings(manifest: Manifest, change: Callable[[str, Any], Any]) -> Manifest:
    """Change each setting's value wherever the manifest has it: also in the request, and in the keys of its digests."""

    def changed(settings: Mapping[str, Any]) -> dict[str, Any]:
        return {setting: change(setting, value) for setting, value in settings.items()}

    summary = dict(manifest.summary)
    if "request" in summary:
        summary["request"] = request = dict(summary["request"])
        if "settings" in request:
            request["settings"] = changed(request["settings"])
        if "files" in request:
            request["files"] = {change("", path): digest for path, digest in request["files"].items()}
        if "contents" in request:
            named = ((*key.partition("="), digest) for key, digest in request["contents"].items())
            request["contents"] = {f"{setting}={change(setting, path)}": digest for setting, _, path, digest in named}
    return replace(manifest, settings=changed(manifest.settings), summary=summary)


def _items(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _cache_file(stand_in: str) -> Path:
    return user_cache("shardkit-paths", stand_in.partition(":")[0])


def _remembered(stand_in: str) -> str | None:
    with suppress(OSError):
        path = os.fsdecode(_cache_file(stand_in).read_bytes())
        return path if hidden("", path) == stand_in else None
    return None
