"""Each command killed at each of its writes, and two commands at once."""

import os
import shlex
import subprocess
import warnings
from contextlib import nullcontext
from pathlib import Path

import pytest

import shardkit
from shardkit._storage.local import LocalStorage
from tests.support.changes import FINISH, PAIRED, build_tagged, numbers, run, write_inputs
from tests.support.killing import CHECKOUT, command, killed_folders
from tests.support.toy_recipes import tree

OPTIONS = f"--recipe {PAIRED} --workers 0"
COMMANDS = {
    "build": f"build HERE/inputs/list.csv -o {{}} {OPTIONS}",
    "append": f"build HERE/inputs/list.csv -o {{}} --append --replace {OPTIONS}",
    "overwrite": f"build HERE/inputs/list.csv -o {{}} --overwrite {OPTIONS}",
    "remove": f"remove {{}} --where 'row = 3' {OPTIONS}",
    "purge": f"remove {{}} --where 'row = 3' --purge {OPTIONS}",
    "model": f"add {{}} --model tests.support.changes:Square {FINISH} --workers 0 --replace",
    "table": "add {} --table HERE/tags.csv --on source",
    "update": "update {} --table HERE/scores.csv --on source --workers 0",
    "views": f"views HERE/out -o {{}} --seed 1 {OPTIONS}",
    "select": f"select HERE/out --where 'score > 0.15' -o {{}} {OPTIONS}",
    "merge": "merge HERE/out -o {}",
    "export": "export HERE/out -o {} --fields number",
}


def served(folder):
    if not any(folder.glob("manifests/0*")):
        return None
    ds = shardkit.open(folder)
    return [{key: value.tobytes() for key, value in example.items()} for example in ds.all_views()], ds.table()


@pytest.mark.parametrize("name", COMMANDS)
def test_a_command_may_be_killed_at_each_of_its_writes(tmp_path, name):
    build_tagged(write_inputs(tmp_path / "inputs", [1, 2]), "out", "--shard-size 1MB", PAIRED)
    (tmp_path / "inputs/2.num").write_text("250")
    (tmp_path / "tags.csv").write_text("source,tag\n1.num,0.5")
    (tmp_path / "scores.csv").write_text("source,score\n1.num,0.5")
    line, start = COMMANDS[name].replace("HERE", str(tmp_path)), tmp_path / "out"
    start = None if name == "build" or "HERE/out" in COMMANDS[name] else start
    (tmp_path / "runs").mkdir()
    folders = killed_folders(shlex.split(line), tmp_path / "runs", None, start)
    whole, states = tree(tmp_path / "runs/whole"), [start and served(start), served(tmp_path / "runs/whole")]
    assert not [path for path in whole if path.startswith(".") or path.endswith(".partial")]
    met = set()
    for folder in folders:
        met.add(states.index(state := served(folder)))
        assert state is None or shardkit.verify(folder, quick=True).ok, folder.name
        run(line.replace("{}", str(folder)))
        assert tree(folder) == whole, folder.name
    assert len(folders) >= 10 and (met == {0, 1} or name == "export")


@pytest.mark.parametrize("place", ["folder", "bucket"])
def test_two_commands_at_once_never_lose_a_commit(out, place, request):
    path = request.getfixturevalue("s3").upload(out, "out") if place == "bucket" else out
    Path("tags.csv").write_text("source,tag\n1.num,0.5")
    write_inputs(Path("inputs"), [7])
    lines = {
        "remove": f"remove {path} --where 'number = 200' --purge",
        "add": f"add {path} --table tags.csv --on source",
        "append": f"build inputs/list.csv -o {path} --append --recipe tests.support.changes:Tagged --workers 0",
    }
    environment = os.environ | {"PYTHONPATH": str(CHECKOUT)}
    running = {
        name: subprocess.Popen(command(*shlex.split(line)), stderr=subprocess.PIPE, text=True, env=environment)
        for name, line in lines.items()
    }
    refusals = {name: process.communicate()[1] for name, process in running.items()}
    for name, process in running.items():
        if process.returncode:
            assert "another command is writing" in refusals[name]
            run(lines[name])
    with warnings.catch_warnings(action="ignore"):  # the append may have come after the tags
        ds = shardkit.open(path, cache="cache")
    assert ds.version == 4 and 200 not in numbers(ds) and 700 in numbers(ds) and len(ds.table("tag = 0.5")) == 4
    assert shardkit.verify(path, workers=0).ok


def test_a_commit_that_is_overtaken_fails_and_deletes_nothing(out, monkeypatch):
    """As on a file system without locks."""
    commit = LocalStorage.commit

    def overtaken(storage, manifest):
        monkeypatch.setattr(LocalStorage, "commit", commit)
        run("remove out --where 'number = 300'")
        commit(storage, manifest)

    monkeypatch.setattr(LocalStorage, "_holding_locks", lambda *_: nullcontext())
    monkeypatch.setattr(LocalStorage, "commit", overtaken)
    assert "another command wrote it. Run this again" in run("remove out --where 'number = 200' --purge", 1)
    assert {200, 300} & {*numbers(out)} == {200} and shardkit.verify(out, workers=0).ok
    run("remove out --where 'number = 200' --purge")
    assert not {200, 300} & {*numbers(out)}
