"""Typed, checked settings."""

import dataclasses
import difflib
import math
import types
import typing
from collections.abc import Iterable, Mapping, Set
from typing import Any, ClassVar, Literal, Self, TypeVar

from shardkit._errors import UsageError

T = TypeVar("T")

_TYPE_NAMES = {bool: "true or false", int: "a whole number", float: "a number", str: "text", type(None): "unset"}


def setting(default: T, meaning: str, *, low: float | None = None, high: float | None = None, view: bool = False) -> T:
    """Declare a setting. `low` and `high` are inclusive. `view` marks one that only the drawing of views depends on,
    which `shardkit views` may therefore change."""
    return dataclasses.field(default=default, metadata={"meaning": meaning, "low": low, "high": high, "view": view})


@dataclasses.dataclass(frozen=True)
class Settings:
    """The base of a recipe's settings: subclass it as a frozen dataclass whose defaults are `setting(...)`.

    Types may be bool, int, float, str, a Literal, a tuple of these, or any of them or None.
    """

    # A config file may group settings under these tables, and may hold these keys or tables to no effect.
    sections: ClassVar[frozenset[str]] = frozenset()
    ignored: ClassVar[frozenset[str]] = frozenset()

    def __post_init__(self) -> None:
        hints = typing.get_type_hints(type(self))
        for field in dataclasses.fields(self):
            given = getattr(self, field.name)
            try:
                value = _typed(given, hints[field.name])
            except (TypeError, OverflowError):
                wanted = describe_type(hints[field.name])
                raise UsageError(f"setting {field.name} is {given!r:.80}, but must be {wanted}") from None
            _check_range(field, value)
            object.__setattr__(self, field.name, value)
        self.check()

    def check(self) -> None:
        """Raise a ShardkitError if settings contradict each other."""

    @classmethod
    def unused_sections(cls, values: Mapping[str, Any], sections: Set[str]) -> Set[str]:
        """Those of a config file's `sections` that do not apply, given the settings outside any section."""
        return frozenset()

    @classmethod
    def config_warnings(cls, given: Set[str], sections: Set[str]) -> Iterable[str]:
        """What the summary says of a config file that has these sections, if only the `given` settings are set."""
        return ()

    @classmethod
    def from_values(cls, values: Mapping[str, Any]) -> Self:
        names = [field.name for field in dataclasses.fields(cls)]
        for key in values:
            if key not in names:
                near = difflib.get_close_matches(str(key), names, 1)
                advice = f"did you mean {near[0]}?" if near else "`shardkit recipes NAME` lists a recipe's settings"
                raise UsageError(f"this recipe has no setting {key!r}; {advice}")
        return cls(**values)

    def to_values(self) -> dict[str, Any]:
        """Every setting, as JSON data."""
        values = {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}
        return {key: list(value) if isinstance(value, tuple) else value for key, value in values.items()}


def describe_type(hint: Any) -> str:
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if origin is Literal:
        return "one of " + ", ".join(map(str, arguments))
    if origin in (typing.Union, types.UnionType):
        return " or ".join(map(describe_type, arguments))
    if origin is tuple:
        count = "" if arguments[-1] is ... else f" of {len(arguments)}"
        return f"a list{count}, each {describe_type(arguments[0])}"
    if hint not in _TYPE_NAMES:
        raise UsageError(
            f"the recipe has a setting of the type {hint.__name__ if isinstance(hint, type) else hint}; "
            "use bool, int, float, str, a Literal or a tuple, such as tuple[str, ...]"
        )
    return _TYPE_NAMES[hint]


def _typed(value: Any, hint: Any) -> Any:
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if origin is Literal:
        if any(type(value) is type(choice) and value == choice for choice in arguments):
            return value
    elif origin in (typing.Union, types.UnionType):
        for argument in arguments:
            try:
                return _typed(value, argument)
            except TypeError:
                continue
    elif origin is tuple:
        items = value if isinstance(value, list | tuple) else [value]
        hints = arguments[:1] * len(items) if arguments[-1] is ... else arguments
        if len(items) == len(hints):
            return tuple(map(_typed, items, hints))
    elif hint is float:
        if isinstance(value, int | float) and not isinstance(value, bool) and math.isfinite(value):
            return float(value)
    elif type(value) is hint:
        return value
    raise TypeError


def _check_range(field: dataclasses.Field[Any], value: Any) -> None:
    low, high = field.metadata.get("low"), field.metadata.get("high")
    for number in value if isinstance(value, tuple) else (value,):
        if isinstance(number, int | float):
            if low is not None and number < low:
                raise UsageError(f"setting {field.name} is {value!r}, but must be at least {low}")
            if high is not None and number > high:
                raise UsageError(f"setting {field.name} is {value!r}, but must be at most {high}")
