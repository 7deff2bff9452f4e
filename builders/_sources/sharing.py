"""Lets the cuts of one recording share the work that each would repeat: fetching, decoding and parsing."""

from collections.abc import Callable, Hashable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import Any, TypeVar, cast

from shardkit._failures import InputError
from shardkit.builders._sources.files import File

T = TypeVar("T")


@dataclass
class _Scope:
    closing: ExitStack
    made: dict[Hashable, Any] = field(default_factory=dict)


_scopes: dict[str, _Scope] = {}


@contextmanager
def sharing(file: File) -> Iterator[None]:
    """Wrap the reading of a file's cuts, so that `shared` keeps its results until the block ends."""
    if file.location in _scopes:
        yield
        return
    with ExitStack() as closing:
        _scopes[file.location] = _Scope(closing)
        closing.callback(_scopes.pop, file.location)
        yield


def shared(file: File, what: Hashable, make: Callable[[ExitStack], T]) -> T | None:
    """Call `make` once for each file and `what`, and reuse its result or its InputError. None outside `sharing`.

    `make` is given a stack for what must be closed after the last cut.
    """
    scope = None if file.in_tar else _scopes.get(file.location)
    if scope is None:
        return None
    if what not in scope.made:
        try:
            scope.made[what] = make(scope.closing)
        except InputError as error:
            scope.made[what] = error
    if isinstance(made := scope.made[what], InputError):
        raise InputError(made.name, made.reason, made.detail)
    return cast(T, made)
