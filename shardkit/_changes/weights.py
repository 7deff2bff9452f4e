"""A digest of what a user's model has loaded, by which `shardkit add --model` notices that it has changed."""

import os
import sys
from collections.abc import Iterator, Mapping
from types import ModuleType
from typing import Any

import numpy as np
from xxhash import xxh3_128

_OBJECTS_DEEP = 2  # the model's attributes and theirs, such as the network in a pipeline
_Key = tuple[int, str]  # of a torch module's array: the module's id, and its name there


def is_module(model: Any) -> bool:
    return "torch" in sys.modules and isinstance(model, sys.modules["torch"].nn.Module)


class Weights:
    """The arrays and torch modules that a new model holds, and the files that its keywords name."""

    def __init__(self, model: Any, options: Mapping[str, Any]) -> None:
        self._model, self._digest, self._known = model, xxh3_128(), set[_Key | None]([None])
        for key, array in _arrays(model, _OBJECTS_DEEP, {}):
            self._digest.update(_bytes(array))
            self._known.add(key)
        for _, value in sorted(options.items()):
            for path in value if isinstance(value, list) else [value]:
                if isinstance(path, str) and os.path.isfile(path := os.path.expanduser(path)):
                    with open(path, "rb") as file:
                        while block := file.read(1 << 24):
                            self._digest.update(block)

    def digest(self) -> str:
        """With the torch modules that it has loaded since. Other new arrays may be its results, and do not count."""
        digest = self._digest.copy()
        for key, array in _arrays(self._model, _OBJECTS_DEEP, {}):
            digest.update(b"" if key in self._known else _bytes(array))
        return digest.hexdigest()


def _arrays(value: Any, depth: int, seen: dict[int, Any]) -> Iterator[tuple[_Key | None, Any]]:
    if isinstance(value, str | int | float | type | ModuleType) or id(value) in seen:
        return
    seen[id(value)], inner = value, list[Any]()
    if hasattr(type(value), "__array__"):
        yield None, value
    elif isinstance(value, Mapping | list | tuple):
        inner = list(value.values() if isinstance(value, Mapping) else value)
    else:
        own = dict(getattr(value, "__dict__", {})) if depth > 0 else {}
        if is_module(value):
            own = {name: own[name] for name in own if name not in ("_parameters", "_buffers", "_modules")}
            for name, state in value.state_dict().items():
                yield from ((((id(value), name), array)) for _, array in _arrays(state, 0, seen))
        inner, depth = list(own.values()), depth - 1
    for each in inner:
        yield from _arrays(each, depth, seen)


def _bytes(array: Any) -> bytes:
    try:
        if hasattr(array, "detach"):  # NumPy lacks some of torch's types
            array = array.detach().cpu().contiguous().reshape(-1).view(sys.modules["torch"].uint8)
        array = np.asarray(array)
    except (RuntimeError, TypeError, ValueError):  # quantised, sparse, or not yet initialised
        return repr(array).encode()
    return b"" if array.dtype.hasobject else bytes(array.tobytes())
