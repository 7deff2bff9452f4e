import json
import shutil

import numpy as np
import pytest
import tensorstore
import zarr

import shardkit
from shardkit._format import zarr_array
from shardkit.builders import build
from tests.support.toy_recipes import Everything, Numbers, build_numbers, write_numbers

FIRST, SECOND = "train-1-000000-000", "train-1-000001-000"


@pytest.fixture(scope="module", params=["none", "zstd", "lz4"])
def sound(request, tmp_path_factory):
    """Two shards of five rows."""
    folder = tmp_path_factory.mktemp("sound")
    inputs = write_numbers(folder / "inputs", 2, 5)
    build(inputs, folder / "out", recipe=Everything, workers=0, unit_size=1, compressor=request.param)
    return folder / "out"


@pytest.fixture
def dataset(sound, out):
    return shutil.copytree(sound, out)


def flip(path, offset):
    data = bytearray(path.read_bytes())
    data[offset] ^= 0x10
    path.write_bytes(data)


def checked_files(root):
    return [p for p in sorted(root.rglob("*")) if p.is_file() and "reports" not in p.parts and FIRST not in p.parts]


def test_a_sound_dataset_passes(sound):
    report = shardkit.verify(sound, recipe=Everything)
    assert (report.ok, report.problems, report.notes, report.rows, report.shards) == (True, [], [], 10, 2)


def test_every_array_opens_in_zarr_and_tensorstore(sound):
    shard = zarr.open_group(sound, mode="r")["shards"][FIRST]
    arrays = dict(shard.arrays())
    assert len(arrays) == 10
    for name, array in arrays.items():
        store = {"driver": "file", "path": str(sound / "shards" / FIRST / name)}
        other = tensorstore.open({"driver": "zarr3", "kvstore": store}, read=True).result()
        np.testing.assert_array_equal(other.read().result(), array[:])
    np.testing.assert_array_equal(arrays["picture"][3], shardkit.open(sound)[3]["picture"])


def test_a_flipped_byte_in_any_file_is_found(dataset, monkeypatch):
    monkeypatch.setattr("shardkit._verify.find_spec", lambda _: None)  # only to be quick about the sound shard
    files = checked_files(dataset)
    assert len(files) == 27
    owners = {digest: shard for shard, digest in shardkit.open(dataset)._manifest.tables.items()}
    for path in files:
        for offset in (0, path.stat().st_size // 2, -1):
            flip(path, offset)
            problems = shardkit.verify(dataset).problems
            flip(path, offset)
            assert problems, (path, offset)
            assert {problem.shard for problem in problems} == {
                SECOND if SECOND in path.parts else owners.get(path.stem)
            }


@pytest.mark.parametrize("quick", [False, True])
def test_a_cut_or_missing_file_is_found(dataset, quick, monkeypatch):
    monkeypatch.setattr("shardkit._verify.find_spec", lambda _: None)
    for path in checked_files(dataset):
        data = path.read_bytes()
        path.write_bytes(data[:-1])
        assert not shardkit.verify(dataset, quick=quick).ok, path
        path.unlink()
        assert not shardkit.verify(dataset, quick=quick).ok, path
        path.write_bytes(data)


def test_swapped_shards_or_arrays_are_found(dataset):
    def swap(name):
        first, second = (dataset / "shards" / shard / name for shard in (FIRST, SECOND))
        first.rename(dataset / "aside")
        second.rename(first)
        (dataset / "aside").rename(second)

    for name in ("", "picture", "view-records"):
        swap(name)
        assert {problem.shard for problem in shardkit.verify(dataset).problems} == {FIRST, SECOND}
        assert name or not shardkit.verify(dataset, quick=True).ok
        swap(name)


def test_damage_is_named_by_shard_field_and_rows(tmp_path, out):
    build(write_numbers(tmp_path / "inputs", 2, 5), out, recipe=Everything, workers=0, unit_size=1)
    for row in (1, 2, 4):
        flip(out / "shards" / SECOND / "picture/c/0/0/0", row * 128 * 130 + 99)
    flip(out / "shards" / FIRST / "view-records/c/0/0", 7 * 40)
    assert shardkit.verify(out, quick=True).ok
    report = shardkit.verify(out)
    assert [str(problem).partition(":")[0] for problem in report.problems] == [
        f"shard {FIRST}, field partner, start, tail, row 3",
        f"shard {SECOND}, field picture, rows 1-2, 4 (train rows 6-7, 9)",
    ]
    assert shardkit.verify(out, workers=2) == report


def test_assets_and_older_manifests_are_checked(inputs, out):
    build_numbers(inputs, out)
    build_numbers(write_numbers(inputs, 1, start=6), out, append=True)
    for name in ("assets/first.txt", "manifests/000001.json", "manifests/000002.json", "inputs/000001.json.zst"):
        flip(out / name, -3)
        (problem,) = shardkit.verify(out, quick=True).problems
        assert name in str(problem)
        flip(out / name, -3)
    (out / "manifests/000001.json").unlink()
    assert "no version 1" in str(shardkit.verify(out).problems[0])


def test_metadata_that_misleads_zarr_is_found_even_with_the_right_digest(inputs, out, monkeypatch):
    monkeypatch.setitem(zarr_array._BYTES, "configuration", {"endian": "big"})
    build(inputs / "000.num", out, recipe=Everything, workers=0)
    assert "zarr-python" in str(shardkit.verify(out).problems[0])


def test_a_custom_recipes_invariants_are_checked_on_every_view_only_when_it_is_named(inputs, out):
    class LastViewWrong(Numbers):
        def views(self, rows, seeds):
            views = super().views(rows, seeds)
            views["picks"][7][-1] = [0, 200]
            return views

    (inputs / "002.num").write_text("666 " * 40)
    build_numbers(inputs, out, recipe=LastViewWrong)
    unnamed = shardkit.verify(out)
    assert unnamed.ok and "--recipe" in unnamed.notes[0]
    assert [(p.field, p.rows, p.fault) for p in shardkit.verify(out, recipe=Numbers).problems] == [
        ("numbers", [10, 11, 12, 13, 14], "holds the number 666"),
        ("picks", [7], "picks a place past the end"),
    ]
    with pytest.raises(shardkit.ShardkitError, match="was built with the recipe numbers"):
        shardkit.verify(out, recipe=Everything)


def test_a_dataset_never_chooses_code_to_run(inputs, out, tmp_path, monkeypatch):
    (tmp_path / "trap.py").write_text("open('sprung', 'w')")
    monkeypatch.chdir(tmp_path)
    build_numbers(inputs, out, recipe=type("Named", (Numbers,), {"name": "trap:Recipe"}))
    assert json.loads((out / "manifests/000001.json").read_text())["recipe"] == "trap:Recipe"
    assert shardkit.verify(out).ok
    assert not (tmp_path / "sprung").exists()


def test_a_writers_dataset_passes_and_an_empty_folder_does_not(out):
    assert "no manifest" in str(shardkit.verify(out).problems[0])
    with shardkit.Writer(
        out, fields=[shardkit.Field("x", "bool", (None,)), shardkit.Field("y", "bfloat16", (9000,))]
    ) as writer:
        writer.add({"x": [], "y": np.arange(9000.0)})
    report = shardkit.verify(out)
    assert (report.problems, report.notes) == ([], [])
