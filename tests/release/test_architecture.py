"""The import rules and the public names of docs/architecture.md."""

import ast
import importlib
import re
import subprocess
import sys
from graphlib import TopologicalSorter
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import shardkit
from shardkit.builders import build
from tests.support.pinned import unpacked

ROOT = Path(__file__).parents[2]
HEAVY = (
    "av",
    "torch",
    "torchaudio",
    "jax",
    "zarr",
    "tokenizers",
    "click",
    "transformers",
    "ray",
    "pyarrow",
    "PIL",
    "triton",
    "numba",
)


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
FOR_TYPES = [
    node for tree in SOURCES.values() for node in tree.body if ast.unparse(node).startswith("if TYPE_CHECKING")
]
WHEN_RUN = {
    name: set(imported(node for top in tree.body if top not in FOR_TYPES for node in ast.walk(top)))
    for name, tree in SOURCES.items()
}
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
        ([R], HEAVY, [f"{R}.jax", f"{R}.torch", f"{R}.transformers", f"{R}._trainer"]),
        ([f"{B}._recipes"], [f"{B}._engine", "shardkit._format.shard", "zarr", "subprocess", "multiprocessing"], []),
        ([f"{B}._sources", f"{B}._features"], [f"{B}._recipes", f"{B}._engine"], []),
        ([R], ["multiprocessing", "subprocess", "pickle"], []),
        (["shardkit"], ["tokenizers"], [f"{B}._features.tokenizer", f"{B}._features.tokenizer_sentencepiece"]),
        (["shardkit._verify", "shardkit._workers", "shardkit._changes", f"{B}._store"], [f"{B}._engine"], []),
        (["shardkit._workers", "shardkit._storage"], [B, R], []),
        ([R], [f"{R}._remote"], [f"{R}._remote", f"{R}._open"]),
        (["shardkit"], ["triton"], ["shardkit._encodings.dense_kernels"]),
        (["shardkit"], ["click"], ["shardkit._cli"]),
    ],
)
def test_who_may_import_what(importers, forbidden, exempt):
    assert offences(ANYWHERE, importers, forbidden, exempt) == []


def is_public(name):
    module, _, last = name.rpartition(".")
    if name in SOURCES:
        return "._" not in name
    return "._" not in module and last in importlib.import_module(module).__all__


@pytest.mark.parametrize(("package", "exempt"), [(f"{B}._recipes", None), (f"{R}._finishes", f"{R}._finishes")])
def test_built_in_recipes_use_only_public_names(package, exempt):
    """The one exempt module finds and calls a finish, and holds none."""
    modules = [name for name in SOURCES if within(name, [package]) and name != exempt]
    ours = {other for name in modules for other in ANYWHERE[name] if within(other, ["shardkit"])}
    outside = {name for name in ours if not within(name, [package])}
    assert outside and sorted(name for name in outside if not is_public(name)) == []
    attributes = (node for name in modules for node in ast.walk(SOURCES[name]) if isinstance(node, ast.Attribute))
    used = {ast.unparse(node) for node in attributes if re.match(r"_[a-z]", node.attr)}
    assert sorted(name for name in used if not re.fullmatch(r"(self|cls)\.\w+|.*\._replace", name)) == []
    of_ops = (node for name in modules for node in ast.walk(SOURCES[name]) if isinstance(node, ast.Attribute))
    assert all(is_public(f"shardkit.ops.{node.attr}") for node in of_ops if getattr(node.value, "id", "") == "ops")


def module_of(name):
    return name if name in SOURCES else name.rpartition(".")[0]


@pytest.mark.parametrize("level", ["modules", "packages"])
def test_no_imports_form_a_circle(level):
    """Imports within functions count too, but not those for annotations. `shardkit` loads its names on first use."""

    def group(name):
        return name if level == "modules" else re.match(r"shardkit(\.(builders|readers))?(\.\w+)?", name)[0]

    graph = {}
    for name in SOURCES.keys() - {"shardkit"}:
        needed = {group(module_of(other)) for other in WHEN_RUN[name] if within(other, ["shardkit"])}
        graph.setdefault(group(name), set()).update(needed - {group(name)})
    assert len(list(TopologicalSorter(graph).static_order())) > 30  # it raises a CycleError that shows the circle


def test_the_architecture_page_names_files_that_exist():
    page = (ROOT / "docs/architecture.md").read_text()
    for heading, folder in (("One video, to a shard", "builders"), ("One row, to the device", "readers")):
        files = re.findall(r"`([\w/]+\.py)`", page.split(f"## {heading}")[1].split("\n## ")[0])
        assert (
            files
            and [f for f in files if not (ROOT / f if f.startswith("shardkit/") else ROOT / folder / f).exists()] == []
        )


def test_the_readers_core_loads_no_optional_part():
    optional = [f"{R}.{name}" for name in ("_remote", "_mixing", "_buckets", "_aspects", "_shuffles", "_weights")]
    optional += [f"{R}.{name}" for name in ("_packing", "_lengths", "_turns")]
    remote = [f"shardkit._storage.{name}" for name in ("remote", "objects", "leases")]
    assert offences(AT_LOAD, [R], [*optional, *remote], [*optional, f"{R}._trainer", f"{R}.transformers"]) == []


_PLAIN_READ = """
import sys, shardkit
for path in sys.argv[1:]:
    next(iter(shardkit.Loader(shardkit.open(path), 2)))
files = [module.__file__ for name, module in sys.modules.items() if name.partition(".")[0] == "shardkit"]
print(len(files), sum(len(open(file, "rb").readlines()) for file in files))
"""


def test_a_plain_read_loads_at_most_25_modules_and_3000_lines(tmp_path):
    """Of datasets with views, windows, seeds, kinds and pictures of their own size."""
    with shardkit.Writer(tmp_path / "written", fields=[shardkit.Field("x", "int16", (None,), kind="tokens")]) as writer:
        writer.add({"x": [1, 2]})
    Image.fromarray(np.zeros((20, 30, 3), np.uint8)).save(tmp_path / "a.png")
    build(tmp_path / "a.png", tmp_path / "image", recipe="image", workers=0)
    stored = unpacked("format-2.tar.xz", tmp_path / "2") / "video", unpacked("format-1.tar.xz", tmp_path / "1") / "bart"
    command = [sys.executable, "-W", "ignore", "-c", _PLAIN_READ, tmp_path / "written", tmp_path / "image", *stored]
    modules, lines = map(int, subprocess.check_output(command).split())
    assert 10 < modules <= 25 and lines <= 3000


def test_the_public_names_are_the_documented_ones():
    page = (ROOT / "docs/architecture.md").read_text().split("## Public names")[1].split("\n## ")[0]
    rows = re.findall(r"^\| `(shardkit[\w.]*)` \|(.*)\|$", page, re.MULTILINE)
    documented = {module: set(re.findall(r"`(\w+)`", names)) for module, names in rows}
    public = [name for name in SOURCES if "._" not in name and name != R]
    assert documented == {name: set(importlib.import_module(name).__all__) for name in public}
