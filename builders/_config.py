"""Settings from a TOML, JSON or YAML file and from KEY=VALUE arguments."""

import dataclasses
import json
import os
import re
import tomllib
import typing
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, Literal, TypeVar

from shardkit._errors import UsageError
from shardkit._failures import InputError
from shardkit._units import format_size
from shardkit.builders._settings import Settings
from shardkit.builders._sources.decoding import decode_text, without_encoding_flag
from shardkit.builders._sources.json_text import parse_json
from shardkit.builders._yaml import MAX_NESTING, Bare, read_yaml

S = TypeVar("S", bound=Settings)

MAX_BYTES = 256_000
_FORMATS = {".toml": "TOML", ".json": "JSON", ".yaml": "YAML", ".yml": "YAML"}
_BOOLEANS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
_NUMBER = re.compile(r"[-+]?(\d[\d_]{0,40}\.?[\d_]{0,40}|\.\d{1,40})([eE][-+]?\d{1,3})?")
# tomllib takes time and memory that grow with the square of a dotted key's length.
_DEEP_KEY = re.compile(
    rf"""(?<![\w\\-])(?:(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')[ \t]*+\.[ \t]*+){{{MAX_NESTING}}}"""
)


def load_settings(
    settings_type: type[S], config: str | Path | None, overrides: Mapping[str, Any], base: Mapping[str, Any] = {}
) -> S:
    """The defaults, changed by `base`, by the file and then by the overrides. Every fault is a UsageError."""
    if config is None:
        return settings_type.from_values({**base, **overrides})
    values, _ = _config_values(settings_type, os.fspath(config), overrides, base)
    try:
        return settings_type.from_values({**base, **values, **overrides})
    except UsageError as error:
        if any(str(error).startswith(f"setting {key} ") for key in values.keys() - overrides.keys()):
            raise UsageError(f"{config}: {error}") from None
        raise


def warnings_for(
    settings_type: type[Settings], config: str | os.PathLike[str], overrides: Mapping[str, Any]
) -> list[str]:
    """Where a config file means something else here than in the program that it was written for."""
    values, sections = _config_values(settings_type, os.fspath(config), overrides, {})
    return list(settings_type.config_warnings(values.keys() | overrides.keys(), sections))


def _config_values(
    settings_type: type[Settings], path: str, overrides: Mapping[str, Any], base: Mapping[str, Any]
) -> tuple[dict[str, Any], set[str]]:
    """A file's settings, and the sections that it has."""
    has_encoding = any(field.name == "encoding" for field in dataclasses.fields(settings_type))
    values: dict[str, Any] = {}
    try:
        entries = []
        for section, written, value in _flatten(_read(path, {**base, **overrides}.get("encoding")), settings_type):
            key, hint = _setting(written, settings_type)
            entries.append((section, key, _resolve(value, hint)))
        sections = {section for section, _, _ in entries if section}
        outside = {key: value for section, key, value in entries if not section}
        unused = settings_type.unused_sections({**base, **outside, **overrides}, sections)
        for section, key, value in entries:
            if section in unused:
                continue
            if key in values and values[key] != value:
                raise UsageError(f"{key} is set twice, to {values[key]!r:.40} and to {value!r:.40}; keep one")
            values[key] = value
    except InputError as error:
        raise UsageError(str(error if has_encoding else without_encoding_flag(error))) from None
    except UsageError as error:
        raise UsageError(f"{path}: {error}") from None
    return values, sections


def parse_assignment(assignment: str, settings_type: type[Settings]) -> tuple[str, Any]:
    """Read KEY=VALUE. The value is TOML or else text, and the setting's type decides where it could be either."""
    written, equals, text = assignment.partition("=")
    if not equals or not written.strip():
        raise UsageError(f"cannot read {assignment!r:.80}; write KEY=VALUE, as in mask_rate=0.15")
    section, _, last = written.strip().rpartition(".")
    key, hint = _setting(last if section in settings_type.sections else written.strip(), settings_type)
    kinds, _, is_list = _kinds(hint)
    if text.lstrip().startswith(('"', "'", "[")):
        try:
            value = _read_toml(f"value = {text}")["value"]
        except UsageError:
            value = None
        as_written = kinds - {type(None)} != {str}  # else [1, 2] holds two texts
        if isinstance(value, str) or (
            is_list and isinstance(value, list) and (as_written or all(isinstance(item, str) for item in value))
        ):
            return key, value
    return key, _from_text(text, hint)


def _setting(written: str, settings_type: type[Settings]) -> tuple[str, Any]:
    """A setting's name and type."""
    key = written.replace("-", "_")
    if key not in {field.name for field in dataclasses.fields(settings_type)}:
        settings_type.from_values({written: None})  # raises, and suggests the nearest name
    return key, typing.get_type_hints(settings_type)[key]


def _kinds(hint: Any) -> tuple[set[type], set[Any], bool]:
    """The types of a setting or of its items, its fixed choices, and whether it takes a list."""
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if origin is None:
        return {hint}, set(), False
    if origin is Literal:
        return {type(choice) for choice in arguments} - {str}, set(arguments), False
    kinds, choices, lists = zip(*(_kinds(argument) for argument in arguments if argument is not ...), strict=True)
    return set().union(*kinds), set().union(*choices), origin is tuple or any(lists)


def _from_text(text: str, hint: Any, is_item: bool = False) -> Any:
    """What unquoted text means for a setting. If it fits none of its types it stays text, and the setting objects."""
    kinds, choices, is_list = _kinds(hint)
    word = text.strip()
    if word in choices:
        return word
    if type(None) in kinds and not is_item and word.lower() in ("", "~", "null", "none"):
        return None
    if is_list and not is_item:
        bracketed = word[:1] + word[-1:] in ("[]", "()")
        if str not in kinds or not word or (bracketed and ("," in word or word[1:-1].isdigit())):
            items = re.split(r"[,\s]+" if str not in kinds else r"\s*,\s*", word[1:-1].strip() if bracketed else word)
            return [_from_text(item, hint, is_item=True) for item in items if item]
    if bool in kinds and word.lower() in _BOOLEANS:
        return _BOOLEANS[word.lower()]
    if kinds & {int, float} and _NUMBER.fullmatch(word):
        digits = word.replace("_", "")
        if digits.lstrip("+-").isdigit():
            return int(digits)
        number = float(digits)
        # 1e6 and 16.0 are whole numbers, but 16.000 may be sixteen or sixteen thousand.
        return int(number) if float not in kinds and number.is_integer() and not word.endswith(".000") else number
    return text


def _resolve(value: Any, hint: Any, is_item: bool = False) -> Any:
    if isinstance(value, Bare):
        return _from_text(str(value), hint, is_item)
    if isinstance(value, str | float) and str not in _kinds(hint)[0]:  # "8" or 8.0, as other tools may write 8
        return _from_text(str(value), hint, is_item)
    if isinstance(value, list):
        return [_resolve(item, hint, is_item=True) for item in value]
    return value


def _flatten(
    values: Mapping[str, Any], settings_type: type[Settings], section: str = ""
) -> Iterator[tuple[str, str, Any]]:
    for key, value in values.items():
        if key in settings_type.sections and (isinstance(value, dict) or value in (None, "")):
            yield from _flatten(value if isinstance(value, dict) else {}, settings_type, key)
        elif key not in settings_type.ignored:
            yield section, key, value


def _read(path: str, encoding: Any) -> Mapping[str, Any]:
    try:
        with open(os.path.expanduser(path), "rb") as file:
            data = file.read(MAX_BYTES + 1)
    except (OSError, ValueError) as error:
        raise UsageError(f"cannot be read ({getattr(error, 'strerror', error)}); check the path") from None
    if len(data) > MAX_BYTES:
        raise UsageError(f"too large for a config file; the limit is {format_size(MAX_BYTES)}")
    try:
        text = decode_text(data, path, encoding if isinstance(encoding, str) else None)
    except UsageError:  # the settings refuse that name, unless a custom recipe means something else by it
        text = decode_text(data, path)
    kind = _FORMATS.get(os.path.splitext(path)[1].lower()) or _guess_format(text)
    document = _read_toml(text) if kind == "TOML" else _read_json(text, path) if kind == "JSON" else read_yaml(text)
    if not isinstance(document, dict):
        raise UsageError(f"holds no settings in {kind}; write each as a name and a value")
    return document


def _guess_format(text: str) -> str:
    if text.lstrip().startswith("{"):
        return "JSON"
    return "TOML" if re.search(r"^[ \t]*+[\w.-]++ *+=", text, re.MULTILINE) else "YAML"


def _read_toml(text: str) -> dict[str, Any]:
    try:
        document = None if _DEEP_KEY.search(text) else tomllib.loads(text)
    except RecursionError:
        document = None
    except ValueError as error:
        raise UsageError(f"not valid TOML: {str(error)[:200]}") from None
    if document is None or _is_deeper(document, MAX_NESTING):
        raise UsageError(f"nested too deeply; the limit is {MAX_NESTING} levels")
    return document


def _is_deeper(value: Any, levels: int) -> bool:
    if not isinstance(value, dict | list):
        return False
    inner = value.values() if isinstance(value, dict) else value
    return levels == 0 or any(_is_deeper(item, levels - 1) for item in inner)


def _read_json(text: str, path: str) -> Any:
    def refuse_repeats(pairs: list[tuple[str, Any]]) -> None:
        seen = set()
        for key, _ in pairs:
            if key in seen:
                raise UsageError(f"{key!r:.80} is set twice; keep one")
            seen.add(key)

    document = parse_json(text, path)
    json.loads(text, strict=False, object_pairs_hook=refuse_repeats)
    return document
