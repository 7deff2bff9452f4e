"""From the bytes of a user's text file to text, and from text to JSON data."""

import codecs
import json
import re
from typing import Any

import numpy as np

from shardkit._errors import InputError, UsageError
from shardkit.builders._sources.code_pages import plausible_code_pages
from shardkit.builders._sources.input import File

MAX_NESTING = 100
MAX_CONTAINERS = 2_000_000  # an empty JSON object takes 25 times as much memory as text
_SNIFF_BYTES = 1 << 16
# UTF-32 comes first, because its little-endian mark begins with UTF-16's.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8-sig"),
)
_NON_ASCII = re.compile(rb"[\x80-\xff]")
_SURROGATE = re.compile(r"\\u[dD][89a-fA-F]")
_LONE_SURROGATE = re.compile(r"(\\\\|\\ud[89ab]\w\w\\ud[c-f]\w\w)|\\ud[89a-f]\w\w", re.IGNORECASE)


def check_encoding(encoding: str) -> str:
    """The codec's own name for an encoding that a user named."""
    try:
        codec = codecs.lookup(encoding).name
        if "a".encode(codec).decode(codec) == "a" and not re.search("escape|idna|punycode|utf-7", codec):
            return codec
    except (LookupError, ValueError):
        pass
    raise UsageError(f"--encoding {encoding!r} is not a text encoding; give one such as cp1252, gb18030 or shift_jis")


def without_encoding_flag(error: InputError) -> InputError:
    """The error without its advice to use --encoding, for a file to which that flag does not apply."""
    detail = re.sub(r"name (its|the right) encoding.*", "save it as UTF-8", error.detail)
    return error if detail == error.detail else InputError(error.name, error.reason, detail)


def detect_encoding(sample: bytes, name: str, encoding: str | None = None) -> str:
    """The codec of a file that starts with `sample`, which may end in mid-character.

    A byte-order mark or valid UTF-8 outranks `encoding`, so that one setting serves a folder of old and new files.
    """
    return _detect(sample, name, encoding, whole=False)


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
    codec = _detect(data, name, encoding, whole=True)
    try:
        text = data.decode(codec)
    except UnicodeError as error:
        where = f"byte {error.start}" if isinstance(error, UnicodeDecodeError) else "it"
        advice = "name the right encoding with --encoding, or save the file as UTF-8"
        raise InputError(name, "not in its stated encoding", f"{where} is not {codec}; {advice}") from None
    text = text.lstrip("\ufeff").rstrip("\0\x1a")  # padding, and DOS's end-of-file mark
    if "\0" in text:
        raise InputError(name, "not a text file", "it holds zero bytes")
    return text.replace("\r\r\n", "\n").replace("\r\n", "\n")


def _detect(data: bytes, name: str, encoding: str | None, whole: bool) -> str:
    given = check_encoding(encoding) if encoding else None
    for mark, codec in _MARKS:
        if data.startswith(mark):
            return codec
    if wide := _unmarked_utf16(data[:_SNIFF_BYTES]):
        return wide
    if data.isascii():
        if given and given.startswith(("utf-16", "utf-32")) and b"\0" not in data:
            return "utf-8"
        return given or ("iso2022_jp" if b"\x1b$B" in data else "utf-8")
    try:
        codecs.utf_8_decode(data, "strict", whole)
    except UnicodeDecodeError as error:
        return given or _legacy(data, name, error.start)
    return "utf-8"


def _unmarked_utf16(sample: bytes) -> str | None:
    """Spaces, digits and line ends give UTF-16 zero bytes, nearly all on one side of their pairs."""
    even, odd = sample[0::2].count(0), sample[1::2].count(0)
    zeros = max(even, odd)
    enough = zeros * 2 == len(sample) or (zeros >= 3 and zeros * 50 > len(sample))  # one or two may be strays
    if enough and min(even, odd) * 4 < zeros:
        return "utf-16-be" if even > odd else "utf-16-le"
    return None


def _legacy(data: bytes, name: str, bad_offset: int) -> str:
    if b"\0" in data[:_SNIFF_BYTES].rstrip(b"\0"):
        raise InputError(name, "not a text file", "it holds zero bytes")
    first = _NON_ASCII.search(data)
    start = max(0, first.start() - 100) if first else 0
    found = plausible_code_pages(data[start : start + 4 * _SNIFF_BYTES])
    if len(found) == 1:
        return found[0]
    line = data.count(b"\n", 0, bad_offset) + 1
    guess = f", and could be {' or '.join(found)}" if found else ""
    advice = f"name its encoding, as in --encoding {found[0] if found else 'cp1252'}, or save it as UTF-8"
    raise InputError(name, "unknown text encoding", f"line {line} is not UTF-8{guess}; {advice}")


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
