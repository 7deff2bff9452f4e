"""An image of several rows is stored once, and nothing that a reader sees changes."""

import json

import numpy as np
import pytest
import zarr
from PIL import Image

import shardkit
from shardkit import Field, Writer
from tests.support.clips import redraw
from tests.support.datasets import origin
from tests.support.inputs import tar_bytes, write
from tests.support.objectives import Built
from tests.support.resolved import content

GRID = {"image_height": 32, "image_width": 48}


def table(make, counts, as_lists=False, first=0):
    lines = []
    for number, count in enumerate(counts, first):
        Image.fromarray(np.random.default_rng(number).integers(0, 256, (40, 60, 3), np.uint8)).save(
            make.folder / f"{number}.png"
        )
        texts = [f"w{number} w{caption}" for caption in range(count)]
        record = {"path": f"{number}.png", "label": number % 2, "codes": [number] * 6}
        lines += [json.dumps(record | {"text": text}) for text in ([texts] if as_lists else texts)]
    return make.file(f"images{first}.jsonl", "\n".join(lines))


def stored_items(built, field):
    return [zarr.open_array(path).shape[0] for path in sorted(built.path.glob(f"shards/*/{field}"))]


def format_of(built):
    return json.loads((built.path / "manifests/000001.json").read_text())["format_version"]


def assert_same_batches(one, other):
    assert one.stored.keys() == other.stored.keys()
    assert all(np.array_equal(values, other.stored[key]) for key, values in one.stored.items())


@pytest.mark.parametrize(
    ("recipe", "field", "settings"),
    [
        ("clip", "pixels", {"pixels": "dense"}),
        ("vilt", "pixels", {"random_crop": True}),
        ("dalle", "codes", {}),
        ("vit", "pixels", {"pixels": "exact"}),
        ("beit", "pixels", {}),
    ],
)
def test_each_image_is_stored_once(make, recipe, field, settings):
    inputs = table(make, [5, 1, 3], as_lists=recipe in ("clip", "dalle"))
    shared, copies = (make(recipe, inputs, **GRID, **settings, share_images=value) for value in (None, False))
    assert len(shared.ds) == 9 and stored_items(shared, field) == [3] and shardkit.verify(shared.path).ok
    assert (format_of(shared), format_of(copies)) == (2, 1)
    assert_same_batches(shared, copies)
    assert [origin(shared.ds, row) for row in range(9)] == [origin(copies.ds, row) for row in range(9)]
    mixed = next(iter(shardkit.Loader(shardkit.mix([copies.ds, shared.ds]), 18, epochs=1)))
    assert set(mixed["dataset"]) == {0, 1}
    for slot, (row, view) in enumerate(zip(mixed["row"], mixed["view"], strict=True)):
        assert np.array_equal(mixed[field][slot], copies.ds.get(row, view)[field])


def test_captions_in_the_last_tar_count(make):
    for number, captions in enumerate(["w1", "w2", "w3\nw4"]):
        files = {"a.png": content(number, "a.png"), "a.txt": captions.encode()}
        write(make.folder / "tars", {f"{number}.tar": tar_bytes(files)})
    built = make("clip", make.folder / "tars", **GRID)
    assert len(built.ds) == 4 and stored_items(built, "pixels") == [3]


def test_without_a_repeated_image_the_format_stays_1_through_an_append(make):
    first = make("clip", table(make, [1, 1]), **GRID)
    shardkit.builders.build([table(make, [2], first=2)], first.path, append=True, workers=0)
    assert format_of(first) == 1 and len(shardkit.open(first.path)) == 4 and shardkit.verify(first.path).ok


def test_appends_and_new_views_keep_sharing(make):
    built = make("vilt", table(make, [4, 4]), **GRID)
    shardkit.builders.build([table(make, [3, 3, 3], first=2)], built.path, append=True, workers=0)
    assert stored_items(built, "pixels") == [2, 3]
    redraw(built.path, make.folder / "more", built.ds.views)
    assert_same_batches(Built(make.folder / "more", None), Built(built.path, None))


@pytest.mark.parametrize("compressor", ["none", "zstd"])
@pytest.mark.parametrize("size", [3, 70_000])
def test_a_writer_shares_too_and_damage_names_every_row_that_it_touches(tmp_path, compressor, size):
    values = np.random.default_rng(0).integers(0, 256, (3, size), np.uint8)[[0, 1, 0, 2, 1, 0]]
    with Writer(tmp_path / "out", fields=[Field("x", "uint8", (size,), shared=True)], compressor=compressor) as writer:
        for value in values:
            writer.add({"x": value})
    for io in ("map", "read"):
        batch = next(iter(shardkit.Loader(shardkit.open(tmp_path / "out", io=io), 6)))
        assert np.array_equal(batch["x"], values[batch["row"]])
    assert shardkit.verify(tmp_path / "out").ok
    if compressor == "none":
        [file] = tmp_path.glob("out/shards/*/x/c/0/0")
        data = bytearray(file.read_bytes())
        data[size] ^= 1
        file.write_bytes(data)
        assert [list(problem.rows) for problem in shardkit.verify(tmp_path / "out").problems] == [[1, 4]]


@pytest.mark.parametrize("arguments", [{"shape": (None,)}, {"per": "view"}, {"per": "basis"}])
def test_only_fixed_row_fields_can_be_shared(arguments):
    with pytest.raises(shardkit.ShardkitError, match="shared needs a row field of a fixed shape"):
        Field("x", "uint8", shared=True, **arguments)
