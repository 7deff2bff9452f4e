"""The settings and the shards of new views."""

import numpy as np
import pytest

import shardkit
from shardkit import UsageError
from shardkit._format.stored_shard import StoredShard, listings
from shardkit._storage import open_storage
from shardkit.builders import build
from shardkit.builders._engine import redraw as module
from shardkit.builders._engine.request.args import BuildArgs
from tests.support.fresh import cloud
from tests.support.toy_recipes import Everything, Numbers, build_numbers, numbers_of, tree, write_numbers


def new_views(old, new, recipe=Numbers, **choices):
    return module.redraw(old, new, BuildArgs(recipe=recipe, workers=0, **choices))


def shards_of(path):
    return open_storage(path).manifest().shards


def stored_values(path):
    manifest, found = open_storage(path).manifest(), []
    for listing in listings(manifest):
        shard = StoredShard(manifest, listing, path / "shards" / listing["name"])
        for level in manifest.schema.levels.values():
            records = shard.records(level, shard.indices(level))
            found += (value.tobytes() for column in level.columns.values() for value in shard.values(records, column))
    return found


def test_a_configs_value_counts_though_it_is_the_default(inputs, out, tmp_path):
    build_numbers(inputs, out, settings={"mask_rate": 0.5, "width": 4})
    config = tmp_path / "c.yaml"
    config.write_text("mask_rate: 0.25\nlargest: null\n")  # `prepare` sets largest
    new_views(out, tmp_path / "new", config=config)
    assert shardkit.open(tmp_path / "new").settings == {"width": 4, "mask_rate": 0.25, "picks": 2, "largest": 10**6}
    with pytest.raises(UsageError, match=r"but mask_rate was 0\.5 and is now 0\.25\. Leave"):
        build_numbers(inputs, out, append=True, config=config)
    assert build_numbers(write_numbers(inputs, 1, start=6), tmp_path / "new", append=True, config=config).added == 10
    config.write_text("width: 8\n")
    with pytest.raises(UsageError, match="width decides the stored rows"):
        new_views(out, tmp_path / "other", config=config)


@pytest.mark.parametrize("choices", [{"views": 200}, {"shard_size": 1500}, {"views": 200, "shard_size": 15_000}])
def test_split_shards_hold_what_a_new_build_gives(inputs, out, tmp_path, choices):
    options = {"shard_size": 10_000, "holdout": 0.3}
    build_numbers(inputs, out, **options)
    build_numbers(inputs, tmp_path / "built", **options | choices)
    summary = new_views(out, tmp_path / "new", **choices)
    assert summary.shards > len(shards_of(out)["name"])
    assert shards_of(tmp_path / "new")["rows"] == shards_of(tmp_path / "built")["rows"]
    assert stored_values(tmp_path / "new") == stored_values(tmp_path / "built")
    before = tree(tmp_path / "new")
    assert new_views(out, tmp_path / "new", **choices).added == 0
    assert tree(tmp_path / "new") == before
    assert build_numbers(write_numbers(inputs, 1, start=6), tmp_path / "new", append=True).added == 5
    assert shardkit.verify(tmp_path / "new", recipe=Numbers).ok


def test_split_shards_keep_row_numbers_and_point_within_themselves(tmp_path, out):
    build_numbers(write_numbers(tmp_path / "inputs", 1), out, recipe=Everything, compressor="zstd")
    new_views(out, tmp_path / "new", Everything, shard_size=100_000)
    assert max(shards_of(tmp_path / "new")["rows"]) <= 6
    old, new = shardkit.open(out), shardkit.open(tmp_path / "new")
    for name in ("number", "run", "picture"):
        assert [row[name].tolist() for row in new] == [row[name].tolist() for row in old]
    counts = shards_of(tmp_path / "new")["rows"]
    for row, first in zip(new, np.repeat(np.cumsum(counts) - counts, counts), strict=True):
        assert row["other"][0] == new[int(first + row["partner"])]["number"] % 100
    assert shardkit.verify(tmp_path / "new", recipe=Everything).ok


def test_rows_stay_shared_while_a_shard_stays_near_its_size(inputs, out, tmp_path):
    build_numbers(inputs, out, shard_size=3000)
    new_views(out, tmp_path / "new", views=6)
    paths = list(out.glob("shards/*/row-records/c/0/0"))
    assert len(paths) > 1
    assert all(path.samefile(tmp_path / "new" / path.relative_to(out)) for path in paths)


def test_the_number_of_tiny_views_in_a_shard_is_bounded(inputs, out, tmp_path, monkeypatch):
    monkeypatch.setattr(module, "_MIN_VIEW_LIMIT", 1)
    build_numbers(inputs, out, shard_size=128 * 500)
    new_views(out, tmp_path / "new", views=100)
    assert shards_of(tmp_path / "new")["rows"] == [5] * 6
    assert numbers_of(tmp_path / "new") == numbers_of(out)


@pytest.fixture
def photos(tmp_path):
    for number in range(4):
        (tmp_path / f"photos/{number % 2}").mkdir(parents=True, exist_ok=True)
        cloud(number).save(tmp_path / f"photos/{number % 2}/{number}.png")
    return tmp_path / "photos"


def test_fresh_draws_take_new_settings_but_no_new_views(photos, out, tmp_path):
    built = build(photos, out, recipe="image", settings={"stored_size": [32, 32], "pixels": "exact"}, workers=0)
    assert not any("--views" in note for note in built.notes)
    for choices, why in [
        ({}, "changes none of its settings. --set can change: size, "),
        ({"seed": 1, "settings": {"size": 224}}, "changes none of its settings"),
        ({"views": 10, "settings": {"size": 16}}, "--views has no effect"),
        ({"settings": {"stored_size": [16, 16], "pixels": "block"}}, "pixels decide the stored rows, so changing them"),
    ]:
        with pytest.raises(UsageError, match=why):
            new_views(out, tmp_path / "new", None, **choices)
        assert not (tmp_path / "new").exists()
    new_views(out, tmp_path / "new", None, settings={"size": 16})
    new = shardkit.open(tmp_path / "new")
    assert new.finish(new.get(0, seed=0))["pixel_values"].shape == (3, 16, 16)
    assert new_views(out, tmp_path / "split", None, shard_size=4000).shards == 4


@pytest.mark.parametrize(("recipe", "why"), [("image", "makes fresh draws"), ("vit", "draws nothing at random")])
def test_a_build_says_when_views_have_no_effect(photos, out, recipe, why):
    summary = build(photos, out, recipe=recipe, views=10, workers=0)  # the default, which counts too if it is given
    assert summary.views == 1
    assert sum(note.startswith(f"--views has no effect: {recipe} {why}") for note in summary.notes) == 1


def test_new_views_say_so_too(photos, out, tmp_path):
    build(photos, out, recipe="vit", workers=0)
    assert "--views has no effect" in new_views(out, tmp_path / "new", None, views=5).notes[-1]
