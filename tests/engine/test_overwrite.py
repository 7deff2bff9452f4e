"""--overwrite replaces a finished dataset, and nothing else."""

import pytest

import shardkit
from shardkit import ShardkitError, UsageError
from tests.support.inputs import write
from tests.support.toy_recipes import build_numbers, tree, write_numbers


def examples(folder):
    return [{key: value.tobytes() for key, value in each.items()} for each in shardkit.open(folder).all_views()]


def test_it_gives_what_a_new_folder_would(inputs, out, tmp_path):
    build_numbers(inputs, out, overwrite=True, shard_size=500, limit=5)
    build_numbers(inputs, out, append=True)
    with shardkit.Writer(tmp_path / "written", assets={"a.txt": b""}) as writer:
        writer.add({"x": 1})
    build_numbers(inputs, tmp_path / "fresh", seed=1)
    for folder in (out, tmp_path / "written"):
        last = build_numbers(inputs, folder, seed=1, overwrite=True).version
        assert examples(folder) == examples(tmp_path / "fresh") and shardkit.verify(folder).ok
        files = [[name for name in tree(each) if "manifests/" not in name] for each in (folder, tmp_path / "fresh")]
        assert len(files[0]) == len(files[1]) and tree(folder / "assets") == tree(tmp_path / "fresh/assets")
        with pytest.raises(ShardkitError, match="--overwrite has replaced"):
            shardkit.open(folder, version=last - 1)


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
    assert build_numbers(inputs, out, overwrite=True, restart=True).version == 2


def test_a_failed_overwrite_keeps_the_old_dataset(inputs, out, tmp_path):
    build_numbers(inputs, out)
    before, bad = tree(out), write(tmp_path / "bad", {"a.num": "not a number"})
    with pytest.raises(ShardkitError, match="gave no row"):
        build_numbers(bad, out, overwrite=True)
    assert {name: data for name, data in tree(out).items() if name != "reports/000002.jsonl"} == before
    with pytest.raises(ShardkitError, match="more than half"):
        build_numbers(write(bad, {"b.num": "nor this", "c.num": "1 2 3 4 5 6 7 8"}), out, overwrite=True)
    assert before.items() <= tree(out).items() and shardkit.verify(out).ok
    with pytest.raises(UsageError, match="unfinished overwrite; add --restart"):
        build_numbers(inputs, out, append=True)
    assert build_numbers(bad, out, overwrite=True, max_failed="100%").rows == 1
