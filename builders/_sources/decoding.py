"""From the bytes of a user's text file to text, and from text to JSON data."""

import codecs
import json
import re
from collections.abc import Iterable
from typing import Any

import numpy as np

from shardkit._errors import InputError, UsageError, require
from shardkit.builders._sources.files import File

MAX_NESTING = 100
MAX_CONTAINERS = 2_000_000  # an empty JSON object takes 25 times as much memory as text
MIN_CONFIDENCE = 0.05
_SAMPLE_BYTES = 1 << 16
# UTF-32 comes first, because its little-endian mark begins with UTF-16's.
_MARKED = {"\ufeff".encode(codec): codec for codec in ("utf-32-le", "utf-32-be", "utf-16-le", "utf-16-be", "utf-8")}
_MARKS = tuple(_MARKED)
_WIDE = ("utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be")
# chardet knows many more, but the rare ones take short texts from the usual ones.
_USUAL = (
    "cp1250", "cp1251", "cp1252", "cp1253", "cp1254", "cp1255", "cp1256", "cp1257", "cp850", "cp866", "cp874",
    "iso8859-2", "iso8859-5", "iso8859-7", "iso8859-15", "koi8-r", "koi8-u", "mac-roman",
    "gb18030", "big5hkscs", "cp932", "euc_jis_2004", "iso2022_jp_2", "cp949",
)  # fmt: skip
_CONTEXT_BYTES = 25  # with more, the English around a foreign sentence decides its encoding
_TELLING = re.compile(rb"\x1b\$[^\n]*|[\x80-\xff](?:.{0,%d}[\x80-\xff])*+.{0,%d}" % ((_CONTEXT_BYTES,) * 2), re.DOTALL)
_SURROGATE = re.compile(r"\\u[dD][89a-fA-F]")
_LONE_SURROGATE = re.compile(r"(\\\\|\\ud[89ab]\w\w\\ud[c-f]\w\w)|\\ud[89a-f]\w\w", re.IGNORECASE)


def check_encoding(encoding: str) -> str:
    """The codec's own name for an encoding that a user named."""
    try:
        codec = codecs.lookup(encoding).name
        if "a".encode(codec).decode(codec) == "a" and not re.search("escape|idna|punycode|utf-7|hz", codec):
            return codec
    except (LookupError, ValueError):
        pass
    raise UsageError(f"--encoding {encoding!r} is not a text encoding; give one such as cp1252, gb18030 or shift_jis")


def without_encoding_flag(error: InputError) -> InputError:
    """The error without its advice to use --encoding, for a file to which that flag does not apply."""
    detail = re.sub(r"name (its|the right) encoding.*", "save it as UTF-8", error.detail)
    return error if detail == error.detail else InputError(error.name, error.reason, detail)


def read_text(file: File, encoding: str | None = None, *, max_bytes: int = 32_000_000) -> str:
    """Read a whole text file in any encoding. The byte-order mark is removed, and every line end becomes LF.

    Args:
        file: `item.file` or a sidecar.
        encoding: for a file that is not Unicode, such as "cp1252". Without it, an ambiguous file is an InputError.
        max_bytes: a larger file is an InputError. Read a corpus with `read_lines` instead.

    Example:
        >>> text.read_text(item.sidecar(".txt"))
        'A café.'
    """
    text = _whole_text(file.read(max_bytes), file.name, encoding)
    return text.replace("\r", "\n" if cr_ends_line(text) else " ")


def cr_ends_line(text: str) -> bool:
    """Whether a lone CR ends a line. In text with mostly LF line ends, such as scraped text, it does not."""
    return text.count("\r") - text.count("\r\n") - text.count("\r\r\n") >= text.count("\n")


def decode_text(data: bytes, name: str, encoding: str | None = None) -> str:
    """A whole file as text, without a byte-order mark and with "\\n" for every LF, CR LF and CR."""
    return _whole_text(data, name, encoding).replace("\r", "\n")


def _whole_text(data: bytes, name: str, encoding: str | None) -> str:
    given = check_encoding(encoding) if encoding else None
    codec = unicode_form(data, given)
    text = decoded(data, codec or "utf-8")
    if not codec and (text is None or is_jis(data)):
        if not (codec := given or legacy_encoding([data.rstrip(b"\0\x1a")])):
            raise unknown_encoding(data, name, f"line {_bad_line(data, 'utf-8')}")
        text = decoded(data, codec)
    if text is None:
        advice = "name the right encoding with --encoding, or save the file as UTF-8"
        detail = f"line {_bad_line(data, str(codec))} is not {codec}; {advice}"
        raise InputError(name, "not in its stated encoding", detail)
    text = text.lstrip("\ufeff").rstrip("\0\x1a")  # padding, and DOS's end-of-file mark
    if "\0" in text:
        raise InputError(name, "not a text file", "it holds zero bytes")
    return text.replace("\r\r\n", "\n").replace("\r\n", "\n")


def _bad_line(data: bytes, codec: str) -> int:
    return data.decode(codec, "replace").partition("\ufffd")[0].count("\n") + 1


def decoded(data: bytes, codec: str) -> str | None:
    try:
        return data.decode(codec)
    except UnicodeError:
        return None


def unicode_form(head: bytes, given: str | None) -> str | None:
    """The codec of a file that starts with a byte-order mark, or that is in UTF-16 or UTF-32 without one."""
    if head.startswith(_MARKS):
        return next(codec for mark, codec in _MARKED.items() if head.startswith(mark))
    if b"\0" not in head.rstrip(b"\0"):
        return None
    return given if given in _WIDE else _ask_chardet(head, _WIDE)


def is_jis(data: bytes) -> bool:
    """ISO-2022-JP writes Japanese with an escape and ASCII bytes, so it passes for UTF-8."""
    return b"\x1b" in data and b"\x1b$" in data and data.isascii()


def is_legacy(data: bytes) -> bool:
    """False for UTF-8, even with some damage, which chardet would take for another encoding."""
    text = data.decode(errors="replace")
    bad = text.count("\ufffd") - data.count("\ufffd".encode())
    return (bad > 0 and len(text) - len(text.encode("ascii", "ignore")) < 2 * bad) or is_jis(data)


def legacy_encoding(blocks: Iterable[bytes]) -> str | None:
    """The encoding of those blocks of a file that are not UTF-8, or None if it is in doubt.

    chardet looks only at the start of what it is given. So it gets the bytes beyond ASCII, with the words around them.
    """
    sample = bytearray()
    for match in (match for block in filter(is_legacy, blocks) for match in _TELLING.finditer(block)):
        sample += match.string[max(0, match.start() - _CONTEXT_BYTES) : match.end()]
        if len(sample) > _SAMPLE_BYTES:
            break
    return _ask_chardet(bytes(sample), _USUAL)


def unknown_encoding(data: bytes, name: str, where: str) -> InputError:
    if b"\0" in data.rstrip(b"\0"):
        return InputError(name, "not a text file", "it holds zero bytes")
    advice = "name its encoding, as in --encoding cp1252, or save it as UTF-8"
    return InputError(name, "unknown text encoding", f"{where} is not UTF-8; {advice}")


def _ask_chardet(data: bytes, choices: tuple[str, ...]) -> str | None:
    found = require("chardet", "build").detect(
        data, include_encodings=choices, compat_names=False, no_match_encoding=None, empty_input_encoding=None
    )
    return found["encoding"] if found["confidence"] >= MIN_CONFIDENCE else None


def parse_json(text: str, name: str) -> Any:
    """Parse JSON, or raise an InputError that says where it is wrong. The limit of nesting is 100 levels.

    Half a surrogate pair, which UTF-8 cannot hold, becomes "?".

    Args:
        text: the JSON.
        name: the name to show in errors.

    Example:
        >>> file = item.sidecar(".info.json")
        >>> text.parse_json(text.read_text(file), file.name)["title"]
        'A talk'
    """
    if text.count("[") + text.count("{") > MAX_NESTING:
        _check_brackets(text, name)
    if _SURROGATE.search(text):
        text = _LONE_SURROGATE.sub(lambda match: match[1] or "?", text)
    try:
        return json.loads(text, strict=False)
    except json.JSONDecodeError as error:
        raise InputError(name, "not valid JSON", f"line {error.lineno}, column {error.colno}: {error.msg}") from None
    except ValueError:
        raise InputError(name, "not valid JSON", "it holds a number of thousands of digits") from None


_STEPS = np.zeros(256, np.int8)
_STEPS[list(b"[{")], _STEPS[list(b"]}")] = 1, -1
_NOT_STRUCTURE = bytes(set(range(256)) - set(b'[]{}"'))


def _check_brackets(text: str, name: str) -> None:
    """Refuse JSON that is too deep or too large. Python's own depth limit varies with its version and the stack."""
    unescaped = text.encode(errors="replace").replace(b"\\\\", b"").replace(b'\\"', b"")
    marks = np.frombuffer(unescaped.translate(None, _NOT_STRUCTURE), np.uint8)
    steps = _STEPS[marks] * ~np.logical_xor.accumulate(marks == ord('"'))
    if np.cumsum(steps, dtype=np.int32).max(initial=0) > MAX_NESTING:
        raise InputError(name, "nested too deeply", f"the limit is {MAX_NESTING} levels")
    if np.count_nonzero(steps > 0) > MAX_CONTAINERS:
        raise InputError(name, "too large", f"the limit is {MAX_CONTAINERS:,} JSON objects and lists")
