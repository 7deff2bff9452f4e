"""The names of inputs, which are valid text and the same on every system."""

import unicodedata
from urllib.parse import unquote

WEB = ("http://", "https://")


def clean(name: str) -> str:
    """Undecodable bytes become \\xNN, and accents take one form, because macOS and Linux store them differently."""
    if name.isascii():
        return name
    try:
        encoded = name.encode(errors="surrogateescape")
    except UnicodeError:
        encoded = name.encode(errors="backslashreplace")
    return unicodedata.normalize("NFC", encoded.decode(errors="backslashreplace"))


def loose(name: str) -> str:
    """What two names share if they differ only in letter case or in the form of accents."""
    return name.lower() if name.isascii() else unicodedata.normalize("NFC", name).casefold()


def suffix_of(name: str) -> str:
    return name[name.rfind(".") :].lower()


def readable(location: str) -> str:
    """A location as a path. A web address loses its host, password and signature."""
    if not location.startswith(WEB):
        return location
    return unquote(location.partition("?")[0].split("/", 3)[-1])


def is_hidden(name: str) -> bool:
    """Dot files, AppleDouble files, and what archivers and file servers leave behind."""
    return name.startswith(".") or name in ("__MACOSX", "@eaDir", "$RECYCLE.BIN", "__pycache__")


def distinct(name: str, location: str, used: set[str]) -> str:
    """A name that is not in `used`, made by putting its parent folders in front or else by adding a number."""
    folders = clean(readable(location)).split("/")[: -name.count("/") - 1]
    for folder in filter(None, reversed(folders)):
        name = f"{folder}/{name}"
        if name not in used:
            return name
    stem, dot, ending = name.rpartition(".")
    return next(new for n in range(2, len(used) + 3) if (new := f"{stem}~{n}{dot}{ending}") not in used)
