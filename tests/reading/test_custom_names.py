"""A custom recipe that has a built-in one's name."""

import shutil

import numpy as np
import pytest

import shardkit
from shardkit import ShardkitError
from shardkit._format.provenance import built_in_recipe
from tests.support.audio import audio, hiss, table_of
from tests.support.editing import edit_manifest
from tests.support.pinned import unpacked
from tests.support.preview import page
from tests.support.toy_recipes import Numbers, build_numbers, write_numbers

STORED = [
    *("reserve", "clap", "tts", "interleave", "video", "image", "whisper", "audio", "bert", "albert", "mlm", "lm"),
    *("bilm", "mt", "t5", "gsg", "bart", "cls", "prefixlm", "cls_mlm", "vit", "vilt", "clip", "beit", "dalle", "s2t"),
]


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    folder = tmp_path_factory.mktemp("released")
    audio(table_of(folder, [hiss(4000)], text=["a"]), "audio")  # newer than those releases
    return unpacked("format-2.tar.xz", unpacked("format-1.tar.xz", folder))


@pytest.mark.parametrize("name", ["tts", "clap", "interleave", "reserve", "mlm", "vit", "video", "image", "whisper"])
def test_the_name_alone_brings_nothing_of_the_built_in_recipe(tmp_path, name):
    build_numbers(write_numbers(tmp_path / "in", 1), tmp_path / "d", recipe=type("Own", (Numbers,), {"name": name}))
    ds = shardkit.open(tmp_path / "d")
    assert (ds.recipe, built_in_recipe(ds._manifest), ds.describe(0)["sources"]) == (name, None, ["000.num"])
    with pytest.raises(ShardkitError, match="not built in; pass its finish"):
        ds.finish(ds[0])
    assert "shown as stored" in page(tmp_path / "d")
    report = shardkit.verify(tmp_path / "d")
    assert report.ok and "custom recipe" in report.notes[0]


@pytest.mark.parametrize("name", STORED)
def test_a_subclass_that_stores_the_same_is_finished_and_described_the_same(released, tmp_path, name):
    edit_manifest(shutil.copytree(released / name, tmp_path / "d"), ("summary", "request", "code"), "0123456789abcdef")
    ours, theirs = shardkit.open(released / name), shardkit.open(tmp_path / "d")
    assert (built_in_recipe(ours._manifest), built_in_recipe(theirs._manifest)) == (name, None)
    np.testing.assert_equal(theirs.finish(theirs[0]), ours.finish(ours[0]))
    assert theirs.describe(0) == ours.describe(0)
