"""Recipes, and their finish functions, that installed packages register by name."""

from typing import Any

from shardkit._errors import UsageError
from shardkit._failures import describe_error

RECIPES, FINISHES = "shardkit.recipes", "shardkit.finishes"


def registered(group: str) -> dict[str, list[Any]]:
    """The entry points under each name. Nothing that they name is imported."""
    from importlib.metadata import entry_points  # only now, since it is slow to import and few datasets need it

    found: dict[str, list[Any]] = {}
    for entry in entry_points(group=group):
        found.setdefault(entry.name, []).append(entry)
    return found


def load_registered(group: str, name: str) -> Any:
    """What is registered under a name, or None."""
    entries = registered(group).get(name)
    if not entries:
        return None
    packages = " and ".join(sorted(entry.dist.name for entry in entries))
    if len({entry.value for entry in entries}) > 1:
        raise UsageError(f"the packages {packages} each register {name!r} in {group}; uninstall all but one")
    try:
        return entries[0].load()
    except Exception as error:
        raise UsageError(
            f"{packages} registers {name!r} as {entries[0].value}, which cannot be loaded ({describe_error(error)})"
        ) from error
