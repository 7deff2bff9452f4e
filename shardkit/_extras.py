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
    cause = f"this needs the '{extra}' extra, but {module} cannot be imported ({error})"
    return MissingExtraError(f"{cause}. {how_to_install(extra)}")


def how_to_install(extra: str) -> str:
    """shardkit is not on PyPI, so its bare name could fetch a stranger's package."""
    return f"Run pip install 'CHECKOUT_OR_WHEEL[{extra}]' with its path, or pip install 'shardkit[{extra}] @ git+URL'"
