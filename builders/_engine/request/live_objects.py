"""Digests of a class that has no source file, as in a notebook, and of the global values that it uses."""

import dataclasses
import dis
import re
from collections.abc import Iterator
from contextlib import suppress
from enum import Enum
from functools import cached_property, partial
from pathlib import PurePath
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np
from xxhash import xxh3_64_hexdigest

from shardkit._format.hashing import stable_hash

_MAX_DEPTH = 50
_HOLDERS: dict[type, tuple[str, ...]] = {  # the attributes that hold such an object's content
    classmethod: ("__func__",),
    property: ("fget",),
    cached_property: ("func",),
    partial: ("func", "args", "keywords"),
    re.Pattern: ("pattern", "flags"),
    Enum: ("value",),
    PurePath: ("name",),
    CellType: ("cell_contents",),
}


class LiveObjects:
    """digests: by global name. imports: the modules that these values come from, or that their code imports."""

    def __init__(self, root: type) -> None:
        self.imports: list[str] = []
        self._module = root.__module__
        self._waiting: list[tuple[str, Any]] = [(root.__name__, root)]
        self._assigned: set[str] = set()
        self._open: list[int] = []
        digests: dict[str, str] = {}
        while self._waiting:
            name, value = self._waiting.pop()
            if name not in digests:
                digests[name] = self._digest(value)
        # What the recipe itself assigns is its state, such as a model that it loads on first use.
        self.digests = {name: digest for name, digest in digests.items() if name not in self._assigned}

    def _digest(self, value: Any) -> str:
        if value is None or isinstance(value, bool | int | float | complex | str | bytes | range | np.generic):
            return f"{stable_hash(repr(value)):016x}"
        if id(value) in self._open or len(self._open) > _MAX_DEPTH:
            return ""
        self._open.append(id(value))
        parts = [self._digest(part) for part in self._parts(value)]
        self._open.pop()
        return f"{stable_hash(type(value).__name__, *parts):016x}"

    def _parts(self, value: Any) -> Iterator[Any]:
        """What a value consists of. Of other libraries' objects, only the type counts."""
        if isinstance(value, ModuleType):
            self.imports.append(value.__name__)
            yield value.__name__
        elif isinstance(value, FunctionType) and value.__globals__.get("__name__", "builtins") == self._module:
            yield from (value.__defaults__, value.__kwdefaults__, value.__closure__)
            yield from self._instructions(value.__code__, value.__globals__)
        elif isinstance(value, type) and value.__module__ == self._module:
            yield from (value.__bases__, [(f.name, f.default) for f in _fields(value)])
            for name, member in sorted(vars(value).items()):
                if not name.startswith(("__", "_abc_")) or isinstance(member, FunctionType):
                    yield name, member
        elif isinstance(value, list | tuple):
            yield from value
        elif isinstance(value, dict):
            yield from sorted(map(self._digest, value.items()))
        elif isinstance(value, set | frozenset):
            yield from sorted(map(self._digest, value))
        elif isinstance(value, np.ndarray):
            yield value.tolist() if value.dtype.hasobject else xxh3_64_hexdigest(value.tobytes())
            yield value.shape, value.dtype.str
        else:
            yield from self._held_by(value)

    def _held_by(self, value: Any) -> Iterator[Any]:
        if isinstance(value, type) or (callable(value) and hasattr(value, "__qualname__")):
            self.imports.append(str(getattr(value, "__module__", "builtins")))
            yield value.__qualname__, getattr(value, "__wrapped__", None), getattr(value, "__func__", None)
            return
        yield type(value)
        for kind, names in _HOLDERS.items():
            if isinstance(value, kind):
                with suppress(ValueError):  # an empty cell
                    yield [getattr(value, name) for name in names]
                return
        if _fields(type(value)):
            yield [getattr(value, field.name, None) for field in _fields(type(value))]
        elif type(value).__module__ in (self._module, "types", "argparse"):
            yield getattr(value, "__dict__", None)

    def _instructions(self, code: CodeType, namespace: dict[str, Any]) -> Iterator[Any]:
        module = ""
        for instruction in dis.get_instructions(code):
            operation, argument = instruction.opname, instruction.argval
            if isinstance(argument, CodeType):
                yield from self._instructions(argument, namespace)
                continue
            yield operation, argument
            if operation in ("LOAD_GLOBAL", "LOAD_NAME") and argument in namespace:
                self._waiting.append((argument, namespace[argument]))
            elif operation == "STORE_GLOBAL":
                self._assigned.add(argument)
            elif operation == "IMPORT_NAME":
                self.imports.append(module := argument)
            elif operation == "IMPORT_FROM":
                self.imports.append(f"{module}.{argument}")
            elif operation in ("LOAD_ATTR", "LOAD_METHOD") and module:
                self.imports.append(module := f"{module}.{argument}")  # it may be a package's module
            if operation == "LOAD_GLOBAL":
                module = namespace[argument].__name__ if isinstance(namespace.get(argument), ModuleType) else ""


def _fields(kind: type) -> tuple[dataclasses.Field[Any], ...]:
    return dataclasses.fields(kind) if dataclasses.is_dataclass(kind) else ()
