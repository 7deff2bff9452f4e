"""A custom recipe's code is the text of the files that define its class, its settings and their bases."""

import inspect
import linecache
import re
import sys
from pathlib import Path

from xxhash import xxh3_128

from shardkit.builders._registry import RecipeType

_NOT_THE_USERS = {"shardkit", "builtins", "typing", "abc"}
_MAIN_GUARD = re.compile(rb"^if __name__ == ['\"]__main__['\"]:", re.MULTILINE)


def code_digest(recipe: RecipeType) -> str:
    """Where the files lie, and what they are called, does not count."""
    digest = xxh3_128()
    for kind in (*recipe.__mro__, *recipe.settings_type.__mro__):
        if kind.__module__.partition(".")[0] not in _NOT_THE_USERS:
            digest.update(kind.__name__.encode() + _source(kind))
    return digest.hexdigest()


def is_other_code(old: str | None, new: str | None) -> bool:
    """Older datasets have a shorter digest of something else, which cannot be compared."""
    return old != new and len(old or "") == len(new or "")


def _source(kind: type) -> bytes:
    """A class's file without the part that runs it as a script. In a notebook, the cells that define its methods."""
    try:
        text = Path(getattr(sys.modules.get(kind.__module__), "__file__", None) or "").read_bytes()
    except OSError:
        functions = (inspect.unwrap(member) for member in vars(kind).values())
        cells = dict.fromkeys(each.__code__.co_filename for each in functions if inspect.isfunction(each))
        return "".join(line for cell in cells for line in linecache.getlines(cell)).encode()
    head = _MAIN_GUARD.split(text)[0]
    return head if re.search(rb"\bclass %b\b" % re.escape(kind.__name__.encode()), head) else text
