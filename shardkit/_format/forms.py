"""Checks the types in JSON data that comes from a dataset."""

from collections.abc import Iterable
from typing import Any, get_args

MAX_DEPTH = 100
# What Python and NumPy raise when they are handed values of the wrong type, shape or size.
DATA_ERRORS = (ValueError, TypeError, LookupError, AttributeError, ArithmeticError, RecursionError, MemoryError)


def check_form(value: Any, form: Any, name: str) -> None:
    """Raise a ValueError that names the first part of `value` that does not have the form, which is one of:

    a type, or a union of types: exactly that, so a bool is no int
    [form]: a list of those
    {str: form}: an object with any keys
    {"key": form, "other?": form}: an object with these keys and any more. One with "?" may be absent.
    """
    if type(value) not in ((type(form),) if isinstance(form, list | dict) else get_args(form) or (form,)):
        raise ValueError(f"{name} is {value!r:.40}, which has the wrong type")
    if isinstance(form, list):
        _check_each(value, enumerate(value), form[0], name)
    elif isinstance(form, dict) and str in form:
        _check_each(value.values(), value.items(), form[str], name)
    elif isinstance(form, dict):
        for written, inner in form.items():
            key = written.removesuffix("?")
            if key in value:
                check_form(value[key], inner, f"{name}.{key}".lstrip("."))
            elif key == written:
                raise ValueError(f"{name}.{key} is missing".lstrip("."))


def _check_each(values: Iterable[Any], items: Iterable[tuple[Any, Any]], form: Any, name: str) -> None:
    if not (isinstance(form, type) and set(map(type, values)) <= {form}):  # long lists pass here, without a loop
        for key, value in items:
            check_form(value, form, f"{name}[{key!r:.40}]")


def check_depth(value: Any, name: str) -> None:
    """Copying, pickling and printing all recurse."""
    level = [value]
    for _ in range(MAX_DEPTH + 1):
        nested = (item.values() if isinstance(item, dict) else item for item in level if isinstance(item, dict | list))
        if not (level := [inner for items in nested for inner in items]):
            return
    raise ValueError(f"{name} is nested more than {MAX_DEPTH} deep")
