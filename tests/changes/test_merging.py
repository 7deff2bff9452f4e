"""`shardkit merge` and `shardkit export`, and what other tools make of our files."""

import shutil
from pathlib import Path

import datasets
import numpy as np
import pytest
import xarray
from PIL import Image

import shardkit
from shardkit._storage.objects import ObjectStore
from shardkit.builders import build
from tests.support.changes import FINISH, assert_sound, build_tagged, files_holding, numbers, run, write_inputs
from tests.support.clips import write_records
from tests.support.datasets import every_kind
from tests.support.web import serve

SQUARE = f"--model tests.support.changes:Square {FINISH} --workers 0"


def loaded(folder):
    return datasets.load_dataset(str(folder), cache_dir=f"{folder}-cache")


def test_a_merge_links_shards_and_keeps_removals_columns_and_inputs(out, tmp_path):
    build_tagged(write_inputs(tmp_path / "later", [7, 8]), "other", "--seed 1")
    run("remove other --where \"source = '8.num'\"")
    run(f"add out {SQUARE}")
    assert "the added pair, square, word is pair int32[2], square int32[]" in run("merge out other -o both", 1)
    run(f"add other {SQUARE}")
    said = run("merge out other -o both")
    assert "28 rows from 2 datasets" in said and "the seed is 0 in out but 1 in other" in said
    assert all(path.stat().st_nlink == 2 for path in (tmp_path / "both").glob("shards/*/*/c/0/0"))
    assert (
        numbers("both") == numbers(out) + numbers("other") and run("merge out other -o both") == "both is up to date.\n"
    )
    assert shardkit.open("both").table("square = number * number AND score > 0").num_rows == 28
    build_tagged(write_inputs(tmp_path / "later", [9]), "both", "--append")
    assert "to 4 rows" in run(f"add both {SQUARE}")
    assert {number // 100 for number in numbers("both")} == {1, 2, 3, 4, 5, 6, 7, 9}
    assert "so rows may repeat" in run("merge out out -o twice") and numbers("twice") == 2 * numbers(out)
    assert_sound("both"), assert_sound("twice")


@pytest.mark.parametrize("purge", ["", "--purge"])
def test_a_row_that_one_dataset_lost_stays_out_when_both_lost_rows_of_its_file(out, purge):
    shutil.copytree(out, "copy")
    before = numbers(out)
    run(f"remove out --where 'number = 100' {purge}")
    run(f"remove copy --where 'number = 101' {purge}")
    run("merge out copy -o both")
    assert numbers("both") == 2 * [number for number in before if number not in (100, 101)]


def test_every_difference_is_named(tmp_path):
    for name, length, views in (("a", 16, 2), ("b", 32, 3)):
        (tmp_path / f"{name}.txt").write_text(f"some words of {name * 9}\n" * 5)
        build(f"{name}.txt", name, recipe="mlm", settings={"seq_length": length}, views=views, workers=0)
    said = run("merge a b -o both", 1)
    assert all(
        part in said for part in ("digest of tokenizer.json", "number of views is 2 in a but 3 in b", "16", "32")
    )
    assert not (tmp_path / "both").exists()


def test_in_a_bucket_the_server_copies(out, s3, monkeypatch):
    urls, moved = [s3.upload(out, name) for name in "ab"], []
    for method in ("download", "put"):
        real = getattr(ObjectStore, method)
        monkeypatch.setattr(
            ObjectStore, method, lambda s, name, *a, real=real, **k: moved.append(name) or real(s, name, *a, **k)
        )
    run(f"merge {urls[0]} {urls[1]} -o {s3.url}/both")
    assert moved and not [name for name in moved if "/c/" in name]
    run(f"remove {s3.url}/both --where 'number = 100' --purge")
    assert numbers(f"{s3.url}/both", cache="cache") == 2 * [number for number in numbers(out) if number != 100]
    assert_sound(f"{s3.url}/both")
    run(f"export {s3.url}/both -o {s3.url}/parquet --fields number")
    assert len([name for name, _ in ObjectStore(f"{s3.url}/parquet").list() if name.startswith("data/")]) == 8


def test_hugging_face_loads_an_export_of_finished_examples(tmp_path):
    for index in range(8):
        (tmp_path / f"images/{'ab'[index % 2]}").mkdir(parents=True, exist_ok=True)
        pixels = np.random.default_rng(index).integers(256, size=(32, 32, 3), dtype=np.uint8)
        Image.fromarray(pixels).save(tmp_path / f"images/{'ab'[index % 2]}/{index}.png")
    settings = {"image_height": 32, "image_width": 32, "image_preprocess": ["horizontal_flip"]}
    build("images", "vit", recipe="vit", settings=settings, holdout=0.4, compact=True, shard_size="1kB", workers=0)
    run("select vit --repeat 'row % 3' -o part")
    run("export part -o parquet --views 2")
    for split, examples in loaded(tmp_path / "parquet").with_format("numpy").items():
        ds = shardkit.open("part", split)
        assert len(examples) == 2 * len(ds)
        for example in examples:
            expected = ds.finish(ds.get(example["row"], example["view"]))
            np.testing.assert_allclose(example["src"], expected["src"], atol=1e-5)
            assert example["tgt"] == expected["tgt"] and example["source"] == ds.describe(example["row"])["source"]
    assert "holds other files" in run("export part -o parquet", 2)
    last = max((tmp_path / "parquet/data").iterdir())
    last.unlink()
    with pytest.raises(FileNotFoundError):  # an unfinished export is not a smaller dataset
        loaded(tmp_path / "parquet")
    run("export part -o parquet --views 2")
    assert last.exists()


def test_every_kind_of_stored_field_is_exported(tmp_path):
    ds = every_kind(tmp_path / "all", rows=4)
    run("export all -o parquet --stored")
    for row, example in enumerate(loaded(tmp_path / "parquet")["train"]):
        for key, value in ds[row].items():
            np.testing.assert_array_equal(example[key], value.astype(np.float64))


def test_an_export_and_a_model_get_the_seeds_of_the_datasets_own_rows(tmp_path):
    with shardkit.Writer(
        "fresh", fields=[shardkit.Field("x", "uint8", (500,)), shardkit.Seed()], shard_size="2kB"
    ) as w:
        for row in range(12):
            w.add({"x": np.full(500, row)})
    run("remove fresh --where 'row = 1'")
    ds = shardkit.open("fresh")
    seeds = [int(ds[row]["seed"]) for row in range(len(ds))]
    assert len(list(tmp_path.glob("fresh/shards/*-*"))) > 1 and len(set(seeds)) > 4
    run("export fresh -o parquet --stored")
    assert list(loaded(tmp_path / "parquet")["train"]["seed"]) == seeds
    (tmp_path / "seen_seed.py").write_text(
        "class Seen:\n    def __call__(self, b):\n        return {'seen': b['seed']}"
    )
    run("add fresh --model seen_seed:Seen --workers 0")
    assert shardkit.open("fresh").table()["seen"].to_pylist() == seeds


def test_xarray_opens_every_shard(out, tmp_path):
    every_kind(tmp_path / "all", compressor="zstd")
    for shard in [*out.glob("shards/*-*"), *tmp_path.glob("all/shards/*-*")]:
        assert xarray.open_zarr(shard, consolidated=False, chunks=None)["row-records"].dims[0] == "row"
    first = xarray.open_zarr(min(out.glob("shards/*-*")), consolidated=False, chunks=None, mask_and_scale=False)
    np.testing.assert_array_equal(first["payload"].isel(row=2), shardkit.open(out)[2]["payload"])


@pytest.mark.parametrize("pattern", ["tables/*.parquet", "tables/*.zst", "shards/added-*/row-records/c/0/0"])
def test_verify_finds_damage_in_all_that_changes_add(out, tmp_path, pattern):
    run("remove out --where 'number = 100'")
    run(f"add out {SQUARE}")
    for number, path in enumerate(sorted(out.glob(pattern))):
        copy = shutil.copytree(out, tmp_path / f"copy-{number}") / path.relative_to(out)
        copy.write_bytes(b"\xff" + path.read_bytes()[1:])
        assert not shardkit.verify(tmp_path / f"copy-{number}").ok
        copy.unlink()
        assert not shardkit.verify(tmp_path / f"copy-{number}", quick=True).ok


@pytest.mark.parametrize("command", ["select out --where true", "merge out"])
@pytest.mark.parametrize("folder", ["out/good", "out/shards/good"])
def test_a_new_dataset_is_not_made_inside_its_source(out, tmp_path, command, folder):
    assert "lies inside the dataset out" in run(f"{command} -o {folder}", 2)
    assert not (tmp_path / folder).exists()


@pytest.mark.parametrize("quick", [False, True])
def test_a_cut_table_is_found_on_a_server_that_serves_no_ranges(out, tmp_path, quick):
    with serve(tmp_path) as web:
        assert shardkit.verify(f"{web.url}/out", quick=quick, workers=0).ok
        table = min(out.glob("tables/*.parquet"))
        table.write_bytes(table.read_bytes()[:-1])
        (problem,) = shardkit.verify(f"{web.url}/out", quick=quick, workers=0).problems
    assert table.name in problem.fault
    assert web.headers and not any(headers.get("Range") for headers in web.headers)


def build_records(name):
    """Six records of one file, in two languages."""
    clips = [{"audio_latent": [[n]], "audio_duration": 4, "text": "a", "n": n, "de": n % 2} for n in range(6)]
    build(write_records(Path("a.jsonl"), clips), name, recipe="tts", workers=0)


@pytest.mark.parametrize("purge", ["", "--purge"])
def test_a_record_that_one_selection_lost_takes_no_other_with_it(purge):
    build_records("all")
    run("select all --where 'de = 0' -o en"), run("select all --where 'de = 1' -o de")
    run(f"remove en --where 'n = 2' {purge}")
    assert "Left out" not in run("merge en de -o both")
    assert sorted(shardkit.open("both").table()["n"].to_pylist()) == [0, 1, 3, 4, 5]
    assert "Left out 1 row of all" in run("merge both all -o again")
    assert sorted(shardkit.open("again").table()["n"].to_pylist()) == sorted(2 * [0, 1, 3, 4, 5])


def test_a_single_record_is_not_taken_for_its_whole_file():
    build_records("all")
    run("select all --where 'n < 2' -o part"), run("select all --where 'n = 5' -o last")
    run("merge part -o first"), run("merge last -o single")
    run("remove first --where 'n = 0' --purge")
    assert "a.jsonl" in run("merge first single -o both", 1)
    run("merge first single -o both --unmatched keep")
    assert shardkit.open("both").table()["n"].to_pylist() == [1, 5]


@pytest.mark.parametrize("own", ["", "number = 101"])
def test_merge_asks_if_it_cannot_tell_which_row_of_a_file_was_removed(out, own):
    build_tagged(write_inputs(Path("fewer"), [1, 7]), "other")
    run("remove out --where 'number = 100' --purge")
    if own:
        run(f"remove other --where '{own}' --purge")
    said = run("merge out other -o both", 1)
    assert "1.num" in said and "--unmatched drop" in said and not Path("both/manifests").exists()
    run("merge out other -o kept --unmatched keep")
    assert numbers("kept") == numbers(out) + numbers("other")
    run("merge out other -o dropped --unmatched drop")
    stay = [n for n in numbers(out) if not (own and n < 200)] + [n for n in numbers("other") if n >= 700]
    assert numbers("dropped") == stay


def test_a_picture_that_was_removed_stays_out_of_another_build():
    for name, shades in (("a", (0, 1)), ("b", (1, 2))):
        Path(name).mkdir()
        for shade in shades:
            Image.new("L", (32, 32), 100 * shade).save(f"{name}/{name}{shade}.png")
        build(name, f"{name}-out", recipe="image", settings={"size": 16, "stored_size": [32, 32]}, workers=0)
    run("remove a-out --where \"source = 'a1.png'\" --purge")
    run("merge a-out b-out -o both")
    assert shardkit.open("both").table()["source"].to_pylist() == ["a0.png", "b2.png"]
    assert not files_holding("both", "a1.png", "b1.png")


def test_only_inputs_that_several_datasets_serve_may_repeat(out):
    for name, where in (("low", "number < 300"), ("high", "number >= 300"), ("middle", "number BETWEEN 200 AND 303")):
        run(f"select out --where '{where}' -o {name}")
    assert "may repeat" not in run("merge low high -o apart")
    assert "rows may repeat: 2.num\n" in run("merge low middle -o overlapping")
