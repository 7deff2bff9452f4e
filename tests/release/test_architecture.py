"""The import rules and the public names of docs/architecture.md."""

import ast
import importlib
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
HEAVY = ("av", "torch", "torchaudio", "jax", "zarr", "tokenizers", "click", "transformers", "ray", "pyarrow", "PIL")


def sources():
    for folder, package in (("shardkit", ""), ("builders", "shardkit."), ("readers", "shardkit.")):
        for path in (ROOT / folder).rglob("*.py"):
            name = package + ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")
            yield name, ast.parse(path.read_text())


def imported(nodes):
    for node in nodes:
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Call) and getattr(node.func, "id", "") == "require":
            yield getattr(node.args[0], "value", "")


SOURCES = dict(sources())
ANYWHERE = {name: set(imported(ast.walk(tree))) for name, tree in SOURCES.items()}
AT_LOAD = {name: set(imported(tree.body)) for name, tree in SOURCES.items()}


def within(name, packages):
    return any(name == package or name.startswith(f"{package}.") for package in packages)


def offences(imports, importers, forbidden, exempt=()):
    found = [name for name in imports if within(name, importers) and not within(name, exempt)]
    assert found, "the rule is about modules that do not exist"
    return sorted((name, other) for name in found for other in imports[name] if within(other, forbidden))


B, R = "shardkit.builders", "shardkit.readers"


@pytest.mark.parametrize(
    ("importers", "forbidden", "exempt"),
    [
        ([B], [R], []),
        ([R], [B], []),
        (["shardkit._format"], [B, R, *HEAVY], []),
        ([R], HEAVY, [f"{R}.jax", f"{R}.torch"]),
        ([f"{B}._recipes"], [f"{B}._engine", "shardkit._format.shard", "zarr", "subprocess", "multiprocessing"], []),
        ([f"{B}._sources", f"{B}._features"], [f"{B}._recipes", f"{B}._engine"], []),
        ([R], ["multiprocessing", "subprocess", "pickle"], []),
        (["shardkit"], ["tokenizers"], [f"{B}._features.tokenizer"]),
        (["shardkit"], ["click"], ["shardkit._cli"]),
    ],
)
def test_who_may_import_what(importers, forbidden, exempt):
    assert offences(ANYWHERE, importers, forbidden, exempt) == []


def test_the_readers_core_loads_no_optional_part():
    optional = [f"{R}.{name}" for name in ("_remote", "_mixing", "_buckets", "_windowed", "_weights")]
    remote = [f"shardkit._storage.{name}" for name in ("remote", "objects", "leases")]
    assert offences(AT_LOAD, [R], [*optional, *remote], optional) == []


def test_the_public_names_are_the_documented_ones():
    page = (ROOT / "docs/architecture.md").read_text().split("## Public names")[1].split("\n## ")[0]
    rows = re.findall(r"^\| `(shardkit[\w.]*)` \|(.*)\|$", page, re.MULTILINE)
    documented = {module: set(re.findall(r"`(\w+)`", names)) for module, names in rows}
    public = [name for name in SOURCES if "._" not in name and name != R]
    assert documented == {name: set(importlib.import_module(name).__all__) for name in public}
