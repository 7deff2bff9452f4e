"""Imports optional dependencies."""

import importlib
from types import ModuleType

from shardkit._errors import ShardkitError


class MissingExtraError(ShardkitError):
    """An optional dependency is absent. It stops a build, since no input is at fault."""


def require(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise missing_extra(module, extra, error) from error


def missing_extra(module: str, extra: str, error: ImportError) -> MissingExtraError:
    return MissingExtraError(
        f"this needs the '{extra}' extra, but {module} cannot be imported ({error}). "
        f"In shardkit's checkout, run: pip install '.[{extra}]'"
    )
