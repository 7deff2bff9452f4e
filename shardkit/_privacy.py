"""Takes passwords, tokens and absolute paths out of what a dataset stores, so that it can be published as it is."""

import json
import os
import re
from contextlib import suppress
from functools import cache, lru_cache
from typing import Any

# Columns and keys, by how their names end.
_TEXT_KEY = re.compile(
    r"(.*[\W_])?(text|txt|caption|sentence|transcription|translation|word|title|prompt|label|class|classe)s?[\W_]?\d*"
    r"|messages|tools",
    re.IGNORECASE,
)
_SECRET_KEY = re.compile(
    r"(.*[\W_])?(passw(or)?d|secret|authorization|cookies|credentials?|(api|access|secret|private)[_-]?key"
    r"|(access|api|auth|bearer|hf|hub|refresh|session)[_-]?token)",
    re.IGNORECASE,
)
# A password may hold a slash, but what follows the colon is then not a port.
_USER = re.compile(r"""://(?:[^\s"/?#]*|[^\s"/?#:@\[]*:(?!\d*[/?#])[^\s"@]{1,200})@""")
_SECRET_PARAMETER = (
    r"[\w.-]{0,40}(?:token|signature|secret|passw(?:or)?d|credentials?|apikey|accesskey(?:id)?|accessid|sessionid)_*"
    r"|(?:[\w.-]{0,40}[_.-])?(?:key|l?sig|auth|authorization|pass|pwd|jwt|hmac)|x-(?:amz|goog)-[\w-]+|policy|key-pair-id"
)
_PARAMETERS = re.compile(rf"""([?&#;])(?:(?:{_SECRET_PARAMETER})=[^\s"'<>&#]*&?)+""", re.IGNORECASE)
_WORD = r"""[^\s"'<>|,;:/\\]"""
_FOLDER = rf"{_WORD}+(?:(?<!\.\w\w\w) {_WORD}+){{0,4}}"  # its name may have spaces, but does not go on after "a.wav"
_PATH = re.compile(
    r"""://[^\s"<>]*"""  # any other address is passed over whole
    rf"|(?<![\w./\\~*)\]}}-])(?:(?P<sure>file:(?://{_WORD}*)?(?:/[A-Za-z]:)?/|~\w*/|[A-Za-z]:[/\\]+(?={_FOLDER}[/\\])"
    rf"|\\\\(?=[\w.-]{{2,}}\\\w))|/)(?P<folders>(?:{_FOLDER}[/\\]+)*)(?P<name>{_WORD}*)"
)
_HINT = re.compile(r"/(?<![\w.]/)|\\(?:\\|\w{0,5}/)|\?")
_HOMES = ("home", "Users")
_SUFFIX = re.compile(r".\.[A-Za-z]\w{1,9}$")


def public(text: str) -> str:
    """The text without credentials, and with each absolute path cut down to ".../" and its last name."""
    text = without_credentials(text)
    return _PATH.sub(_shortened, text) if "/" in text or "\\" in text else text


def without_credentials(text: str) -> str:
    """The text without the user, the password and the signing parameters of any address in it."""
    if "@" in text:
        text = _USER.sub("://", text)
    if "=" in text:
        text = _PARAMETERS.sub(lambda found: found[1] if found[0].endswith("&") else "", text)
    return text


def may_be_private(text: str) -> bool:
    """A quick test of JSON text. If it fails, the text holds no address and no absolute path."""
    return _HINT.search(text) is not None


@lru_cache(4096)
def is_secret(key: str) -> bool:
    return _SECRET_KEY.fullmatch(key) is not None


@lru_cache(4096)
def _is_text(key: str) -> bool:
    return _TEXT_KEY.fullmatch(key) is not None


def public_data(value: Any, key: str = "") -> Any:
    """`public` for each text in JSON data. `key` names its column: captions and labels stay, and passwords go."""
    if isinstance(value, str):
        if _is_text(key):
            return value
        if is_secret(key):
            return "..."
        if value.startswith(("{", '["', "[{", "[[")):
            with suppress(ValueError, RecursionError):
                shown = public_data(inner := json.loads(value))
                return value if shown == inner else json.dumps(shown, ensure_ascii=False)
        return public(value)
    if isinstance(value, list):
        return [public_data(item, key) for item in value]
    if isinstance(value, dict):
        return {public(name): public_data(item, name) for name, item in value.items()}
    return value


def _shortened(found: re.Match[str]) -> str:
    if found["name"] is None:
        return found[0]
    parts = [part for part in re.split(r"[/\\]", found["folders"] + found["name"]) if part]
    if not (parts and (found["sure"] or _is_path(parts))):
        return found[0]
    is_home = (len(parts) == 2 and parts[0] in _HOMES) or found[0].rstrip("/") == os.path.expanduser("~")
    return "~" if is_home else f".../{parts[-1]}"


def _is_path(parts: list[str]) -> bool:
    """Labels, such as /m/09x0r, and links, such as /wiki/Cat, also start with a slash."""
    if len(parts) < 2:
        return False
    if parts[0] in _top_folders() and (len(parts[0]) > 1 or os.path.isdir(f"/{parts[0]}/{parts[1]}")):
        return True
    return len(parts) > 2 and (parts[:2] == ["dev", "shm"] or _SUFFIX.search(parts[-1]) is not None)


@cache
def _top_folders() -> set[str]:
    """Where a user's files may lie: on most machines, or on this one."""
    folders = {*_HOMES, "root", "mnt", "tmp", "data", "scratch", "Volumes"}
    with suppress(OSError):
        folders.update(os.listdir("/"))
    return folders - {"bin", "dev", "etc", "proc", "sys"}
