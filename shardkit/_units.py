"""Sizes in bytes, as people write them."""

import re

from shardkit._errors import UsageError

_SIZE = re.compile(r"\s*(\d{1,18}(?:\.\d+)?)\s*(?:([kmgtp])(i?))?b?\s*", re.IGNORECASE)
_PREFIXES = "kmgtp"


def parse_size(size: int | str, what: str) -> int:
    """Read 256MB (powers of 1000), 1GiB (powers of 1024) or a plain number of bytes."""
    match = _SIZE.fullmatch(str(size))
    if match:
        number, prefix, binary = match.groups()
        power = _PREFIXES.index(prefix.lower()) + 1 if prefix else 0
        count = int(float(number) * (1024 if binary else 1000) ** power)
        if count > 0:
            return count
    raise UsageError(f"{what} is {size!r}; give a positive size such as 256MB or 2GiB")


def format_size(count: float) -> str:
    for unit in ("bytes", "kB", "MB", "GB", "TB"):
        if count < 999.5:
            text = f"{count:.3g} {unit}"
            return "1 byte" if text == "1 bytes" else text
        count /= 1000
    return f"{count:,.2f} PB"
