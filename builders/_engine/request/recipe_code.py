"""Digests of the code that a custom recipe uses: its own definitions, and the modules that it imports."""

import ast
import re
import sys
import sysconfig
import warnings
from collections.abc import Iterable, Iterator
from contextlib import suppress
from importlib import metadata
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import find_spec, resolve_name
from pathlib import Path
from typing import Any

from xxhash import xxh3_64_hexdigest

from shardkit.builders._engine.request.definitions import is_main_guard, syntax_digest, used_statements
from shardkit.builders._engine.request.live_objects import LiveObjects
from shardkit.builders._recipe import Recipe

_INSTALL_FOLDERS = {"site-packages", "dist-packages"}


def code_parts(recipe: type[Recipe[Any]]) -> tuple[dict[str, str], dict[str, str]]:
    """A digest for each definition and each of the user's modules, and the version of each installed distribution.

    Imports are read from the source and never run, so it does not matter which have been run already.
    """
    module = sys.modules.get(recipe.__module__)
    path, package = Path(getattr(module, "__file__", None) or ""), getattr(module, "__package__", None)
    tree = _parse(path)
    used = used_statements(tree, recipe.__qualname__) if tree else {}
    digests = {name: syntax_digest(statements) for name, statements in used.items()}
    imports = [cls.__module__ for cls in (*recipe.__mro__, *recipe.settings_type.__mro__)]
    if tree and recipe.__module__ != "__main__":
        digests[path.name] = syntax_digest(_run_on_import(tree))
        imports += _imports(_run_on_import(tree), package)
    elif used:  # the rest of a script is not the recipe's
        imports += _imports([statement for statements in used.values() for statement in statements], package)
    else:
        live = LiveObjects(recipe)
        digests, imports = live.digests, [*imports, *live.imports]
    modules, versions = _follow(imports, recipe.__module__)
    return dict(sorted((digests | modules).items())), dict(sorted(versions.items()))


def _follow(imports: list[str], own: str) -> tuple[dict[str, str], dict[str, str]]:
    digests, versions, seen = dict[str, str](), dict[str, str](), {own, "__main__"}
    while imports:
        wanted = imports.pop()
        if wanted in seen:
            continue
        for name, spec in _specs(wanted):
            if not (spec.has_location and spec.origin):
                continue
            path, is_package = Path(spec.origin), spec.submodule_search_locations is not None
            # The recipe's own package is often installed again with the same version.
            if name.partition(".")[0] != own.partition(".")[0] and (found := _installed(name, path, is_package)):
                versions |= found
                break
            if name not in seen:
                seen.add(name)
                key = name.replace(".", "/") + ("/__init__" if is_package else "") + path.suffix
                if tree := _parse(path):
                    digests[key] = syntax_digest(_run_on_import(tree))
                    imports += _imports(_run_on_import(tree), name if is_package else name.rpartition(".")[0])
                else:
                    with suppress(OSError):
                        digests[key] = xxh3_64_hexdigest(path.read_bytes())
        seen.add(wanted)
    return digests, versions


def _specs(name: str) -> Iterator[tuple[str, ModuleSpec]]:
    """The modules that importing a name runs, outermost first. None for shardkit and the standard library."""
    found, *rest = name.split(".")
    try:
        spec = None if found in ("shardkit", "__main__") else find_spec(found)
    except (ImportError, ValueError):
        return
    if spec and found in sys.stdlib_module_names and str(spec.origin).startswith(sysconfig.get_path("stdlib")):
        return
    while spec:
        yield found, spec
        if not (rest and spec.submodule_search_locations):
            return
        found, spec = f"{found}.{rest[0]}", PathFinder.find_spec(rest.pop(0), list(spec.submodule_search_locations))


def _installed(name: str, path: Path, is_package: bool) -> dict[str, str]:
    """The name and version of the distribution that installed a module's file, if one did."""
    root, top = path.parents[min(name.count(".") + is_package, len(path.parents) - 1)], name.partition(".")[0]
    entry = f"\n{path.relative_to(root).as_posix()},".encode(errors="replace")
    for folder in sorted(root.glob("*.dist-info"), key=lambda f: (not f.name.lower().startswith(top.lower()), f)):
        with suppress(OSError):
            if entry in b"\n" + (folder / "RECORD").read_bytes():
                found = metadata.PathDistribution(folder)
                return {re.sub(r"[-_.]+", "-", found.name).lower(): found.version}
    if root.name in _INSTALL_FOLDERS:  # a system's package manager may leave no list of files
        return {owner.lower(): metadata.version(owner) for owner in metadata.packages_distributions().get(top, ())}
    return {}


def _parse(path: Path) -> ast.Module | None:
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(path.read_bytes()) if path.suffix in (".py", "") else None
    except (OSError, SyntaxError, ValueError, RecursionError):
        return None


def _run_on_import(tree: ast.Module) -> list[ast.stmt]:
    return [s for top in tree.body for s in (top.orelse if isinstance(top, ast.If) and is_main_guard(top) else [top])]


def _imports(statements: Iterable[ast.stmt], package: str | None) -> Iterator[str]:
    """The dotted names that statements import, at any depth. A name's last part may be no module."""
    for node in (node for statement in statements for node in ast.walk(statement)):
        match node:
            case ast.Import():
                yield from (alias.name for alias in node.names)
            case ast.ImportFrom():
                with suppress(ImportError):
                    base = resolve_name("." * node.level + (node.module or ""), package)
                    yield from (f"{base}.{alias.name}" for alias in node.names)
            case ast.Call(
                func=ast.Name(id="import_module" | "__import__") | ast.Attribute(attr="import_module"),
                args=[ast.Constant(value=str(name)), *_],
            ):
                with suppress(ImportError):
                    yield resolve_name(name, package)
