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
    """Declare one setting in a subclass of `Settings`, as in `side: int = setting(64, "a frame's side", low=16)`.

    Args:
        default: its value, unless the user gives another.
        meaning: the description that `shardkit recipes NAME` shows.
        low, high: the smallest and the largest number allowed. In a tuple, they apply to each item.
        view: True if it changes no stored row, so that `shardkit views` may change it without a new build.
    """
    return dataclasses.field(default=default, metadata={"meaning": meaning, "low": low, "high": high, "view": view})


@dataclasses.dataclass(frozen=True)
class Settings:
    """The base class of a recipe's settings. Subclass it as a frozen dataclass, and declare each field with `setting`.

    A field's type may be bool, int, float, str, a Literal, a tuple of these, or a union of these and None. Types and
    ranges are checked when the settings are made. Two class attributes help to read another program's config files:

    sections: the names under which a config file may group its settings.
    ignored: the keys and sections of a config file that are accepted and have no effect.
    """

    sections: ClassVar[frozenset[str]] = frozenset()
    ignored: ClassVar[frozenset[str]] = frozenset()
    # The settings and assets of a built-in recipe in which merged datasets may differ, besides those of its bases. They
    # only choose or read inputs, shape random draws, or lead to a field or an asset that is itself compared. List none
    # that the recipe's `check` uses, since that tests all rows against the first dataset's settings.
    _may_differ: ClassVar[frozenset[str]] = frozenset()
    # The settings that a built-in recipe takes from its tokenizer, if they are unset. They change when that does.
    _from_tokenizer: ClassVar[frozenset[str]] = frozenset()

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
        """Override this to raise a `UsageError` if settings contradict each other. Their types are already checked."""

    @classmethod
    def unused_sections(cls, values: Mapping[str, Any], sections: Set[str]) -> Set[str]:
        """Override this to name the sections of a config file that are to be skipped.

        Args:
            values: the settings that are given outside any section, or on the command line.
            sections: the sections that the file has.
        """
        return frozenset()

    @classmethod
    def config_warnings(cls, given: Set[str], sections: Set[str]) -> Iterable[str]:
        """Override this to warn about a config file, as when it omits a setting whose default differs elsewhere.

        Args:
            given: the names of the settings that the file or the command line sets.
            sections: the sections that the file has.
        """
        return ()

    @classmethod
    def from_values(cls, values: Mapping[str, Any]) -> Self:
        """Make the settings from a dict. An unknown name or a wrong value raises a `UsageError`.

        Args:
            values: settings by name. The others take their defaults.
        """
        names = [field.name for field in dataclasses.fields(cls)]
        for key in values:
            if key not in names:
                near = difflib.get_close_matches(str(key), names, 1)
                advice = f"did you mean {near[0]}?" if near else "`shardkit recipes NAME` lists a recipe's settings"
                raise UsageError(f"this recipe has no setting {key!r}; {advice}")
        return cls(**values)

    def to_values(self) -> dict[str, Any]:
        """Every setting by name, as JSON data. `from_values` reverses it."""
        values = {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}
        return {key: list(value) if isinstance(value, tuple) else value for key, value in values.items()}


@dataclasses.dataclass(frozen=True)
class TokenizerSettings(Settings):
    """A base for the settings of a recipe that tokenizes. Its one setting, `tokenizer`, is what `--tokenizer` sets.

    default_tokenizer: a class attribute that says what the recipe does without one. `shardkit recipes NAME` shows it.

    Example:
        >>> class MySettings(text.TokenizerSettings):
        ...     default_tokenizer = "one is trained on the inputs"
        >>> MySettings(tokenizer="gpt2").to_values()
        {'tokenizer': 'gpt2'}
    """

    default_tokenizer: ClassVar[str] = ""

    tokenizer: str | None = setting(None, "A tokenizer's file, folder or hub name.")

    _may_differ = frozenset({"tokenizer"})


def meaning_of(kind: type[Settings], field: dataclasses.Field[Any]) -> str:
    meaning: str = field.metadata.get("meaning", "")
    if field.name == "tokenizer" and issubclass(kind, TokenizerSettings) and kind.default_tokenizer:
        return f"{meaning} Unset: {kind.default_tokenizer}."
    return meaning


def free_to_differ(kind: type[Settings]) -> set[str]:
    return {name for base in kind.__mro__ for name in vars(base).get("_may_differ", ())}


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
