"""From the bytes of a user's text file to text. chardet tells the encoding of one that is not UTF-8."""

import codecs
import re
from collections.abc import Iterable
from itertools import islice

from shardkit._errors import UsageError
from shardkit._extras import require
from shardkit._failures import InputError
from shardkit.builders._sources.files import File

MIN_CONFIDENCE = 0.05
# chardet knows many more, but the rare ones take short texts from the usual ones.
_USUAL = (
    "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be",
    "cp1250", "cp1251", "cp1252", "cp1253", "cp1254", "cp1255", "cp1256", "cp1257", "cp850", "cp866", "cp874",
    "iso8859-2", "iso8859-5", "iso8859-7", "iso8859-15", "koi8-r", "koi8-u", "mac-roman",
    "gb18030", "big5hkscs", "cp932", "euc_jis_2004", "iso2022_jp_2", "cp949",
)  # fmt: skip
# UTF-32 comes first, because its little-endian mark begins with UTF-16's.
_MARKS = {"\ufeff".encode(codec): codec for codec in ("utf-32-le", "utf-32-be", "utf-16-le", "utf-16-be", "utf-8")}
_BEYOND_ASCII = re.compile(rb"\x1b\$[^\n]*|[\x80-\xff](?:.{0,25}[\x80-\xff])*+.{0,25}", re.DOTALL)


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
    codec = marked(data) or ("utf-8" if is_utf8(data) else encoding_of([data], given))
    try:
        text = data.decode(codec or "utf-8")
    except UnicodeDecodeError as error:
        line = data[: error.start].decode(codec or "utf-8", "replace").count("\n") + 1
        raise bad_encoding(data, name, f"line {line}", codec) from None
    text = text.lstrip("\ufeff").rstrip("\0\x1a")  # padding, and DOS's end-of-file mark
    if "\0" in text:
        raise InputError(name, "not a text file", "it holds zero bytes")
    return text.replace("\r\r\n", "\n").replace("\r\n", "\n")


def marked(data: bytes) -> str | None:
    """The codec that a byte-order mark states."""
    return next((codec for mark, codec in _MARKS.items() if data.startswith(mark)), None)


def is_utf8(data: bytes) -> bool:
    """True even with some damage. UTF-16 and ISO-2022-JP can be valid UTF-8 too, and are not taken for it."""
    if b"\0" in data.rstrip(b"\0") or data.isascii():
        return b"\0" not in data.rstrip(b"\0") and b"\x1b$" not in data
    text = data.decode(errors="replace")
    bad = text.count("\ufffd") - data.count("\ufffd".encode())
    return len(text) - len(text.encode("ascii", "ignore")) >= 2 * bad


def encoding_of(blocks: Iterable[bytes], given: str | None) -> str | None:
    """The codec of a file's blocks that are not UTF-8, or None if chardet is unsure. Unicode outranks `given`.

    chardet looks only at the start of what it gets, so it gets the bytes beyond ASCII with the words around them.
    """
    found = (match for block in blocks for match in _telling(block))
    guess = require("chardet", "build").detect(
        b"".join(islice(found, 1000)), include_encodings=_USUAL, compat_names=False, no_match_encoding=None,
        empty_input_encoding=None,
    )  # fmt: skip
    codec = guess["encoding"] if guess["confidence"] >= MIN_CONFIDENCE else None
    return str(codec) if codec and (codec.startswith("utf") or not given) else given


def _telling(block: bytes) -> Iterable[bytes]:
    if b"\0" in block.rstrip(b"\0"):
        return [block]
    return (block[max(0, match.start() - 25) : match.end()] for match in _BEYOND_ASCII.finditer(block.rstrip(b"\0")))


def bad_encoding(data: bytes, name: str, where: str, codec: str | None) -> InputError:
    if not codec and b"\0" in data.rstrip(b"\0"):
        return InputError(name, "not a text file", "it holds zero bytes")
    if not (codec and (codec != "utf-8" or marked(data))):
        advice = "name its encoding, as in --encoding cp1252, or save it as UTF-8"
        return InputError(name, "unknown text encoding", f"{where} is not UTF-8; {advice}")
    advice = "name the right encoding with --encoding, or save the file as UTF-8"
    return InputError(name, "not in its stated encoding", f"{where} is not {codec}; {advice}")
