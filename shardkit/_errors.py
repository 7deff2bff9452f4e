"""The errors that users see."""

import importlib
from types import ModuleType


class ShardkitError(Exception):
    """Something that a user can cause and mend. The message says what, where, and what to do."""


class UsageError(ShardkitError):
    """A wrong argument or setting, as opposed to bad data. The command line exits with status 2."""


class MissingExtraError(ShardkitError):
    """An optional dependency is absent. It stops a build, since no input is at fault."""


class MachineError(ShardkitError):
    """The machine, a mount, the network or a service failed. It stops a build, which can be resumed."""


class InputError(ShardkitError):
    """One input cannot be used.

    `reason` is a short fixed phrase, the same for every input with this fault, so that a build can count them.
    """

    def __init__(self, name: str, reason: str, detail: str = "") -> None:
        super().__init__(name, reason, detail)
        self.name, self.reason, self.detail = name, reason, detail

    def __str__(self) -> str:
        return f"{self.name}: {self.reason}" + (f" ({self.detail})" if self.detail else "")


def require(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise MissingExtraError(
            f"this needs the '{extra}' extra, but {module} cannot be imported ({error}). "
            f"In shardkit's checkout, run: pip install '.[{extra}]'"
        ) from error
