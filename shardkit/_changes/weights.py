"""A digest of what a user's model has loaded, by which `shardkit add --model` notices that it has changed."""

import os
import sys
from collections.abc import Iterator, Mapping
from types import ModuleType
from typing import Any

import numpy as np
from xxhash import xxh3_128

_OBJECTS_DEEP = 2  # the model's attributes and theirs, such as the network in a pipeline


def is_module(model: Any) -> bool:
    return "torch" in sys.modules and isinstance(model, sys.modules["torch"].nn.Module)


def weights_digest(model: Any, options: Mapping[str, Any]) -> str:
    """Of the arrays and torch modules that a new model holds, and of the files that its keywords name."""
    digest = xxh3_128()
    for data in _arrays(model, _OBJECTS_DEEP, {}):
        digest.update(data)
    for _, value in sorted(options.items()):
        for path in value if isinstance(value, list) else [value]:
            if isinstance(path, str) and os.path.isfile(path := os.path.expanduser(path)):
                with open(path, "rb") as file:
                    while block := file.read(1 << 24):
                        digest.update(block)
    return digest.hexdigest()


def _arrays(value: Any, depth: int, seen: dict[int, Any]) -> Iterator[bytes]:
    if isinstance(value, str | int | float | type | ModuleType) or id(value) in seen:
        return
    seen[id(value)], inner = value, list[Any]()
    if hasattr(type(value), "__array__"):
        yield _bytes(value)
    elif isinstance(value, Mapping | list | tuple):
        inner = list(value.values() if isinstance(value, Mapping) else value)
    else:
        own = dict(getattr(value, "__dict__", {})) if depth > 0 else {}
        if is_module(value):
            own = {name: own[name] for name in own if name not in ("_parameters", "_buffers", "_modules")}
            inner.append(value.state_dict())
        inner, depth = [*inner, *own.values()], depth - 1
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
