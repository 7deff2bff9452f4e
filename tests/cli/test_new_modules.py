"""A recipe or a command is added by adding modules, and editing none."""

import os
import shutil
import subprocess
import sys

import pytest

from tests.support.killing import CHECKOUT

RECIPE = """
from shardkit.builders import Accepts, Field, Recipe, Row

class Sizes(Recipe):
    "The size of each file."
    name, accepts = "sizes", Accepts(frozenset({".num"}))

    def fields(self):
        return [Field("size", "int32", ())]

    def load(self, item, job):
        yield Row({"size": len(item.file.read(100))})

RECIPES = (Sizes,)
"""
FINISH = """
FINISHES = {"sizes": lambda stored, settings, dtype: {"bits": stored["size"] * 8}}
"""
COMMAND = """
import click, shardkit

@click.command()
def bits():
    "Print the first row."
    dataset = shardkit.open("out")
    print(dataset.finish(dataset[0])["bits"])
"""


@pytest.fixture
def run(tmp_path):
    for folder in ("shardkit", "builders", "readers"):
        shutil.copytree(CHECKOUT / folder, tmp_path / folder, symlinks=True)

    def run(line, *flags):
        command = [sys.executable, *flags, "-m", "shardkit._cli", *line.split()]
        environment = os.environ | {"PYTHONPATH": str(tmp_path)}
        return subprocess.run(command, cwd=tmp_path, env=environment, text=True, capture_output=True, check=True)

    return run


def test_a_new_recipe_and_a_new_command_are_found(run, tmp_path):
    (tmp_path / "builders/_recipes/sizes.py").write_text(RECIPE)
    (tmp_path / "readers/_finishes/sizes.py").write_text(FINISH)
    (tmp_path / "shardkit/_cli/bits.py").write_text(COMMAND)
    (tmp_path / "a.num").write_text("12345")
    listed = run("recipes", "-X", "importtime")
    assert "The size of each file." in listed.stdout.split("\n\n")[0]
    assert "numpy" in listed.stderr.split() and not {"torch", "jax"} & {*listed.stderr.split()}
    run("build a.num -o out --recipe sizes --workers 0")
    assert run("bits").stdout == "40\n"
    assert "Print the first row." in run("--help").stdout.split("Change a dataset")[1]
