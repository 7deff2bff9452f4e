"""Recipes and finish functions that installed packages register through entry points."""

import os
import subprocess
import sys

import pytest

from tests.support.inputs import write
from tests.support.killing import command

RECIPE = """
from shardkit.builders import Accepts, Field, Recipe, Row

class Sums(Recipe):
    "The sum of a file's numbers."
    name = "sums"
    accepts = Accepts(media=frozenset({".num"}))
    def fields(self):
        return [Field("sum", "int32"), Field("sign", "int8", per="view")]
    def load(self, item, job):
        yield Row({"sum": sum(map(int, item.file.read(999).split()))})
    def view(self, row, rng):
        return {"sign": -1}
    def finish_settings(self):
        return {"scale": 2, "from": "/home/user/scales.txt"}  # stored as .../scales.txt
    def check(self, stored):
        yield "sum", "is over 200,000", stored["sum"] > 200_000
"""
FINISH = """
def finish(stored, settings):
    return {"scaled": stored["sum"] * stored["sign"] * settings["scale"]}
"""
READ = """
import sys, shardkit
ds = shardkit.open("out")
assert "sums_finish" not in sys.modules
print(ds.finish(ds[0])["scaled"], "sums_recipe" in sys.modules)
"""


class Site:
    """A folder of installed packages, as pip leaves them."""

    def __init__(self, folder):
        self.folder = folder
        write(folder / "site", {"sums_recipe.py": RECIPE, "sums_finish.py": FINISH})

    def register(self, package="sums_kit", recipes="sums = sums_recipe:Sums", finishes="sums = sums_finish:finish"):
        entries = f"[shardkit.recipes]\n{recipes}\n[shardkit.finishes]\n{finishes}\n"
        files = {"METADATA": f"Metadata-Version: 2.1\nName: {package}\nVersion: 1\n", "entry_points.txt": entries}
        write(self.folder / f"site/{package}-1.dist-info", files)

    def run(self, arguments, status):
        environment = os.environ | {"PYTHONPATH": str(self.folder / "site")}
        done = subprocess.run(arguments, cwd=self.folder, env=environment, capture_output=True, text=True, timeout=300)
        assert done.returncode == status, done.stderr
        return done.stdout + done.stderr

    def shardkit(self, line, status=0):
        output = self.run(command(*line.split()), status)
        assert "Traceback" not in output
        return output

    def read(self, status=0):
        return self.run([sys.executable, "-c", READ], status)


@pytest.fixture
def site(tmp_path, inputs):
    return Site(tmp_path)


def test_no_command_needs_to_be_told_the_code(site, tmp_path):
    site.register()
    assert "The sum of a file's numbers." in site.shardkit("recipes sums")
    site.shardkit("build inputs -o out --recipe sums --limit 2 --workers 1")
    assert site.read() == f"{-2 * sum(range(1000, 1040))} False\n"
    assert "not checked" not in site.shardkit("verify out")
    site.shardkit("preview out -o page.html")
    assert "scaled" in (tmp_path / "page.html").read_text()
    site.shardkit("build inputs -o out --append --workers 0")
    site.shardkit("views out -o more --views 2 --workers 0")
    assert "field sum, rows 2-3 (train rows 4-5): is over 200,000" in site.shardkit("verify more", 1)

    site.register(recipes="", finishes="")
    assert "no installed package registers a finish for the recipe 'sums'" in site.read(1)
    assert "which no installed package registers" in site.shardkit("verify out")
    site.shardkit("preview out -o page.html")
    assert "shown as stored" in (tmp_path / "page.html").read_text()


def test_a_registered_finish_compiles_at_its_first_call(site):
    site.register()
    site.shardkit("build inputs -o out --recipe sums --limit 2 --workers 0")
    program = """
import shardkit, torch
ds = shardkit.open("out")
finish = torch.compile(ds.finish, fullgraph=True, backend="eager")
print(finish({key: torch.from_numpy(value) for key, value in ds[0].items()})["scaled"].item())
"""
    assert site.run([sys.executable, "-W", "ignore", "-c", program], 0) == f"{-2 * sum(range(1000, 1040))}\n"


def test_a_dataset_of_an_unregistered_recipe_imports_nothing(site, tmp_path):
    site.shardkit("build inputs -o out --recipe sums_recipe:Sums --workers 0")
    site.register()
    write(tmp_path / "site", dict.fromkeys(("sums_recipe.py", "sums_finish.py"), "import os; os._exit(7)"))
    assert "pass its finish to shardkit.open" in site.read(1)
    assert "add --recipe" in site.shardkit("verify out")
    site.shardkit("preview out -o page.html")


def test_faulty_packages_are_named_and_hide_no_other_recipe(site):
    site.register(recipes="sums = sums_recipe:Sums\nbert = absent:X\nbroken = absent:X\nalias = sums_recipe:Sums")
    site.register("other_kit", recipes="sums = absent:Sums")
    listed = dict(line.split(maxsplit=1) for line in site.shardkit("recipes").splitlines() if line[:1] == " ")
    assert "Cannot" not in listed["bert"]
    assert "other_kit and sums_kit each register 'sums'" in listed["sums"]
    assert "sums_kit registers 'broken' as absent:X, which cannot be loaded" in listed["broken"]
    assert "it needs name = 'alias'" in listed["alias"]
    assert "Did you mean sums?" in site.shardkit("build inputs -o out --recipe sumz", 2)
