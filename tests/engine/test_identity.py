"""What a rerun, a resume and an append notice: a recipe's code, the files that settings name, and libraries."""

import dataclasses
import importlib
import json
import linecache
import runpy
import shutil
import sys
import types
from importlib import metadata

import pytest

import shardkit
from shardkit import UsageError
from shardkit._libraries import libraries
from shardkit._storage import open_storage
from shardkit.builders import build, setting
from shardkit.builders._engine.request import named_files
from shardkit.builders._engine.request.args import BuildArgs
from shardkit.builders._engine.request.request import append_notes, appending_request, new_request
from shardkit.builders._registry import recipe_of
from tests.support.editing import edit_manifest
from tests.support.toy_recipes import Numbers, NumbersSettings, build_numbers, tree, write_numbers

OWN = """
import os
from my_tools.base import Base
from shardkit.builders import Row

SCALE = 2

class Mine(Base):
    def load(self, item, job):
        if item.name == os.environ.get("STOP_AT"):
            raise KeyboardInterrupt
        yield Row({"n": item.file.size * SCALE})
"""
BASE = """
from my_tools.chosen import Chosen
from shardkit.builders import Accepts, Field, Recipe

class Base(Recipe):
    settings_type = Chosen
    accepts = Accepts(media=frozenset({".num"}))
    def fields(self):
        return [Field("n", "int32")]

if __name__ == "__main__":
    workers = 4
"""
CHOSEN = """
from dataclasses import dataclass
from shardkit.builders import Settings, setting

@dataclass(frozen=True)
class Chosen(Settings):
    least: int = setting(0, "")
    def floor(self):
        return self.least + 10
"""
FILES = {"my_recipe.py": OWN, "my_tools/__init__.py": "", "my_tools/base.py": BASE, "my_tools/chosen.py": CHOSEN}
KINDS = ["module", "script", "notebook"]


class Project:
    """A user's code. Each `recipe()` is that of a new process."""

    def __init__(self, folder, kind, monkeypatch):
        self.folder, self._kind, self._patch = folder, kind, monkeypatch
        for name, text in FILES.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text(text)
        monkeypatch.setattr(sys, "dont_write_bytecode", True)
        monkeypatch.syspath_prepend(folder)

    def edit(self, name, old, new):
        text = (self.folder / name).read_text()
        assert old in text
        (self.folder / name).write_text(text.replace(old, new))

    def recipe(self):
        forget_modules()
        if self._kind == "module":
            return importlib.import_module("my_recipe").Mine
        path, main = self.folder / "my_recipe.py", types.ModuleType("__main__")
        if self._kind == "script":
            main.__file__ = str(path)
        else:  # as IPython keeps a cell
            self._patch.setitem(linecache.cache, "<cell>", (0, None, path.read_text().splitlines(True), "<cell>"))
        self._patch.setitem(sys.modules, "__main__", main)
        exec(compile(path.read_text(), getattr(main, "__file__", "<cell>"), "exec"), vars(main))
        return main.Mine


def forget_modules():
    importlib.invalidate_caches()
    for name in [name for name in sys.modules if name.startswith("my_")]:
        del sys.modules[name]


@pytest.fixture(params=KINDS)
def project(request, tmp_path, monkeypatch):
    yield Project(tmp_path / "code", request.param, monkeypatch)
    forget_modules()


def request_for(recipe, **settings):
    return new_request(BuildArgs(recipe=recipe, settings=settings))[1]


def notes_of(out, recipe=None):
    manifest = open_storage(out).manifest()
    return append_notes(manifest, appending_request(BuildArgs(recipe=recipe), manifest, str(out))[1])


@pytest.mark.parametrize(
    ("file", "old", "new", "counts"),
    [
        ("my_recipe.py", "SCALE = 2", "SCALE = 3", True),
        ("my_recipe.py", "size * SCALE", "size + SCALE", True),
        ("my_tools/base.py", "int32", "int64", True),
        ("my_tools/chosen.py", "least + 10", "least + 11", True),
        ("my_tools/base.py", "workers = 4", "workers = 8", False),
        ("my_tools/__init__.py", "", "DPI = 100", False),
    ],
)
def test_the_files_that_define_a_recipes_classes_are_its_code(project, file, old, new, counts):
    before = request_for(project.recipe())
    project.edit(file, old, new)
    assert request_for(project.recipe()).changes_from(before) == ["the recipe's code has changed"] * counts


def test_edited_code_stops_a_resume_and_a_rerun_and_is_noted_by_an_append(project, inputs, out, tmp_path, monkeypatch):
    def refused():
        project.edit("my_recipe.py", "SCALE = 2", "SCALE = 3")
        with pytest.raises(UsageError, match="the recipe's code has changed"):
            build(inputs, out, recipe=project.recipe(), workers=0)
        project.edit("my_recipe.py", "SCALE = 3", "SCALE = 2")

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setenv("STOP_AT", "003.num")
        build(inputs, out, recipe=project.recipe(), workers=0)
    refused()
    recipe = project.recipe()
    assert build(inputs, out, recipe=recipe, workers=0).rows == 6
    build(inputs, tmp_path / "after_imports", recipe=recipe, workers=0)
    project.folder = project.folder.rename(tmp_path / "moved")
    monkeypatch.syspath_prepend(project.folder)
    build(inputs, tmp_path / "elsewhere", recipe=project.recipe(), workers=0)
    assert tree(out) == tree(tmp_path / "after_imports") == tree(tmp_path / "elsewhere")
    refused()
    assert notes_of(out, project.recipe()) == []
    project.edit("my_tools/chosen.py", "10", "11")
    assert "code has changed" in notes_of(out, project.recipe())[0]
    assert build(write_numbers(inputs, 1, start=6), out, recipe=project.recipe(), workers=0, append=True).added == 1


@pytest.mark.parametrize(
    ("body", "is_noted"),
    [("{mine}\n{guard}\n    {call}", False), ("{mine}\n{call}", True), ("{guard}\n    {mine}\n    {call}", True)],
)
def test_a_script_appends_once_its_call_says_so(inputs, out, tmp_path, body, is_noted):
    def run(options):
        text = "from shardkit.builders import build\nfrom tests.support.toy_recipes import Numbers\n" + body.format(
            mine="class Mine(Numbers): pass",
            guard="if __name__ == '__main__':",
            call=f"summary = build({str(inputs)!r}, {str(out)!r}, recipe=Mine, workers=0, {options})",
        )
        (tmp_path / "run.py").write_text(text)
        return runpy.run_path(str(tmp_path / "run.py"), run_name="__main__")["summary"]

    run("")
    write_numbers(inputs, 1, start=6)
    summary = run("append=True")
    assert summary.added and any("code has changed" in note for note in summary.notes) == is_noted


@dataclasses.dataclass(frozen=True)
class PathSettings(NumbersSettings):
    table: str = setting("", "")
    cache_dir: str = setting("", "")


class WithPaths(Numbers):
    settings_type = PathSettings

    @classmethod
    def prepare(cls, settings, inputs, job):
        return dataclasses.replace(settings, largest=10**6), {}


@pytest.mark.parametrize(
    ("recipe", "key", "value", "file"),
    [
        ("mlm", "tokenizer", "kept", "tokenizer.json"),
        ("mlm", "tokenizer", "~/kept", "merges.txt"),
        ("mlm", "tokenizer", "kept/vocab.txt", "tokenizer_config.json"),
        ("mt", "tgt_tokenizer", "kept", "vocab.txt"),
        ("reserve", "text", "kept", "sub/a.txt"),
        ("reserve", "text", "kept/*/*.txt", "sub/a.txt"),
        ("reserve", "align", "kept", "weights.bin"),
        ("tts", "codec", "kept", "weights.bin"),
        ("dalle", "vq_model", "kept", "sub/weights.bin"),
        ("clap", "class_label_path", "kept/labels.txt", "labels.txt"),
        (WithPaths, "table", "kept", "sub/a.bin"),
        (WithPaths, "table", "kept/*.bin", "a.bin"),
        (WithPaths, "table", "kept/a.bin", "a.bin"),
    ],
)
def test_one_byte_in_what_a_setting_names_is_noticed(tmp_path, monkeypatch, recipe, key, value, file):
    requests, data = [], bytearray(3 << 20)
    for place, byte in (("here", 0), ("moved", 0), ("edited", 1)):
        (tmp_path / place / "kept/sub").mkdir(parents=True)
        (tmp_path / place / "kept/vocab.txt").touch()
        (tmp_path / place / "kept/.lock").write_text(place)
        data[1_234_567] = byte
        (tmp_path / place / "kept" / file).write_bytes(data)
        monkeypatch.chdir(tmp_path / place)
        monkeypatch.setenv("HOME", str(tmp_path / place))
        requests.append(request_for(recipe, **{key: value}))
    assert requests[1] == requests[0]
    assert requests[2].changes_from(requests[0]) == [f"{value} has changed"]


def test_text_caches_and_datasets_are_not_taken_for_a_settings_files(inputs, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(inputs, "en")
    assert not request_for("reserve", language="en").contents
    assert not request_for(WithPaths, table="/", cache_dir="en").contents
    before = request_for(WithPaths, table="en")
    build_numbers(inputs, tmp_path / "en/dataset")
    assert before.contents and request_for(WithPaths, table="en") == before


def test_past_the_limit_blocks_are_compared(tmp_path, monkeypatch):
    monkeypatch.setattr(named_files, "_LOCAL_LIMITS", (10, 1000, 3))
    digests = []
    for changed in (0, 1 << 18, 1 << 19, (1 << 20) - 1):
        (tmp_path / "weights").write_bytes(bytes(changed) + bytes([changed > 0]) + bytes((1 << 20) - changed - 1))
        digests += request_for("tts", codec=str(tmp_path)).contents.values()
    assert [digest == digests[0] for digest in digests] == [True, True, False, False]


def test_an_append_refuses_a_changed_model_and_notes_a_changed_tokenizer(inputs, out, tmp_path):
    for name in ("codec", "tokenizer"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "vocab.txt").write_text("a")
    build_numbers(inputs, out)
    request = request_for("tts", codec=str(tmp_path / "codec"), tokenizer=str(tmp_path / "tokenizer"))
    stored = {"recipe": "tts", "settings": request.settings, "summary": {"request": dataclasses.asdict(request)}}
    manifest = dataclasses.replace(open_storage(out).manifest(), **stored)
    (tmp_path / "tokenizer/vocab.txt").write_text("b")
    assert appending_request(BuildArgs(), manifest, "d")[1] == request
    assert append_notes(manifest, request) == [
        f"{tmp_path}/tokenizer has changed; the dataset keeps what it first read from it"
    ]
    (tmp_path / "codec/vocab.txt").write_text("b")
    with pytest.raises(UsageError, match=r"needs the models that d was built with, but .*codec has changed"):
        appending_request(BuildArgs(), manifest, "d")


@pytest.mark.parametrize("name", ["soxr", "ftfy", "rjieba", "pyarrow", "chardet", "diffusers", "snac"])
def test_a_rerun_and_an_append_note_another_library(inputs, out, monkeypatch, name):
    build_numbers(inputs, out)
    version, was = metadata.version, libraries()[name]
    monkeypatch.setattr(metadata, "version", lambda asked: "99" if asked == name else version(asked))
    summaries = [build_numbers(inputs, out), build_numbers(inputs, out, append=True)]
    summaries.append(build_numbers(write_numbers(inputs, 1, start=6), out, append=True))
    for summary in summaries:
        assert summary.notes[-1].endswith(f": {name} was {was!r} and is now '99'")


def test_the_digests_of_earlier_releases_are_not_taken_for_changes(inputs, out, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "table").write_text("a")
    options = {"recipe": WithPaths, "settings": {"table": "table"}}
    build_numbers(inputs, out, **options)
    request = open_storage(out).manifest().summary["request"]
    assert request["files"] == {} and request.pop("contents")  # earlier readers require `files`
    older = {"code": "0123456789abcdef", "files": {"table": "0" * 16}, "code_parts": {"WithPaths": "0" * 16}}
    edit_manifest(out, ("summary", "request"), request | older)
    assert not build_numbers(inputs, out, **options).added
    summary = build_numbers(write_numbers(inputs, 1, start=6), out, **options, append=True)
    assert summary.added and not any("has changed" in note for note in summary.notes)


@pytest.mark.parametrize("module", [__name__, "shardkit_extras.recipes", "shardkit.plugin"])
def test_a_custom_recipe_and_a_built_in_one_of_one_name_are_told_apart(inputs, out, module):
    namesake = type("Namesake", (Numbers,), {"name": "tts", "__module__": module})
    assert request_for(namesake).code and request_for("tts").code is None
    build_numbers(inputs, out, recipe=namesake)
    assert json.loads((out / "manifests/000001.json").read_text())["summary"]["request"]["code"]
    assert shardkit.verify(out, recipe=namesake).ok
    with pytest.raises(UsageError, match="custom recipe named tts, not the built-in one"):
        shardkit.verify(out, recipe="tts")
    with pytest.raises(UsageError, match="custom recipe named tts, not the built-in one"):
        build_numbers(inputs, out, recipe="tts", append=True)
    of_built_in = dataclasses.replace(open_storage(out).manifest(), summary={"request": request_for("tts").to_json()})
    with pytest.raises(UsageError, match="built-in recipe tts, not a custom one"):
        recipe_of("d", of_built_in, namesake)
    assert request_for("tts").changes_from(request_for(namesake)) == [
        "the recipe was a custom tts and is now the built-in one"
    ]
