"""--overwrite replaces a finished dataset, and nothing else."""

import pytest

import shardkit
from shardkit import ShardkitError, UsageError
from tests.support.inputs import write
from tests.support.killing import killed_folders
from tests.support.toy_recipes import RECIPE, build_numbers, tree, write_numbers


def test_it_gives_what_a_new_folder_would(inputs, out, tmp_path):
    build_numbers(inputs, out, overwrite=True, shard_size=500, limit=5)
    build_numbers(inputs, out, append=True)
    with shardkit.Writer(tmp_path / "written", assets={"a.txt": b""}) as writer:
        writer.add({"x": 1})
    build_numbers(inputs, tmp_path / "fresh", seed=1)
    for folder in (out, tmp_path / "written"):
        assert build_numbers(inputs, folder, seed=1, overwrite=True).version == 1
        assert tree(folder) == tree(tmp_path / "fresh")


@pytest.mark.parametrize(
    "name",
    ["notes.txt", "clips/a.num", "assets/mine", "inputs/a.num", "reports/plot.png", "manifests/a.csv", "shards/a.tar",
     "shards/train-1-000000-000/notes.txt"],
)  # fmt: skip
def test_a_folder_with_any_other_file_is_refused(inputs, out, name):
    build_numbers(inputs, out)
    before = tree(write(out, {name: "mine"}))
    with pytest.raises(UsageError, match=f"also holds {name.removesuffix('/a.num')}"):
        build_numbers(inputs, out, overwrite=True)
    assert tree(out) == before


def test_a_folder_that_is_no_dataset_is_refused(inputs, out):
    before = tree(write(out, {"shards/a.tar": "mine", "zarr.json": "{}"}))
    with pytest.raises(UsageError, match="holds other files"):
        build_numbers(inputs, out, overwrite=True)
    assert tree(out) == before
    before = tree(write(out, {"manifests/000001.json": "{}"}))
    with pytest.raises(ShardkitError, match="damaged"):
        build_numbers(inputs, out, overwrite=True)
    assert tree(out) == before


def test_a_wrong_command_removes_nothing(inputs, out, tmp_path):
    build_numbers(inputs, out)
    before = tree(out)
    unpreparable = {"recipe": "mlm", "settings": {"tokenizer": "./absent.json"}}
    corpus = write(tmp_path, {"a.txt": "words"}) / "a.txt"
    cases = [(inputs, {"settings": {"widht": 4}}), (tmp_path / "absent", {}), (corpus, unpreparable), (out, {})]
    for given, options in [*cases, (inputs, {"append": True}), (inputs, {"part": "0/2"})]:
        with pytest.raises(ShardkitError):
            build_numbers(given, out, overwrite=True, **options)
        assert tree(out) == before


def test_an_unfinished_append_needs_restart(inputs, out):
    build_numbers(inputs, out)
    build_numbers(write_numbers(inputs, 4, start=6), out, append=True, unit_size=200, part="0/2")
    with pytest.raises(UsageError, match="unfinished append; add --restart"):
        build_numbers(inputs, out, overwrite=True)
    assert build_numbers(inputs, out, overwrite=True, restart=True).version == 1


def test_after_a_kill_the_folder_holds_a_whole_dataset_or_none(inputs, out, tmp_path):
    build_numbers(inputs, out, limit=3)
    build_numbers(inputs, out, append=True)
    build_numbers(inputs, tmp_path / "fresh", seed=1)
    arguments = ["build", inputs, "--recipe", RECIPE, "--workers", 0, "--seed", 1, "--overwrite"]
    opened = set()
    for folder in killed_folders(arguments, tmp_path / "runs", 16, start_from=out):
        opens = any(folder.glob("manifests/*.json"))
        opened.add(opens)
        assert not opens or shardkit.verify(folder, quick=True).ok
        build_numbers(inputs, folder, seed=1, overwrite=True)
        assert tree(folder) == tree(tmp_path / "fresh"), folder.name
    assert opened == {True, False}
