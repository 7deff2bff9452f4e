"""`image` at its default, which keeps each picture's size, and beside datasets of one size."""

import json
import re
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageFont, ImageOps

import shardkit
from benchmarks.hard_pictures import PROSE, hard_pictures
from shardkit import UsageError, ops
from shardkit.builders import build
from shardkit.builders._registry import built_in
from tests.media.test_dense import psnr
from tests.support.changes import run
from tests.support.fresh import built, cloud, first_batch, image_bytes, write_tar
from tests.support.media import make_video
from tests.support.pinned import unpacked

STORED = {
    "alpha.png": (40, 50),
    "black.png": (20, 33),
    "dot.png": (1, 1),
    "grey.jpg": (48, 64),
    "huge.jpg": (43, 64),
    "noise.png": (64, 64),
    "thin.png": (1, 64),
    "turned.jpg": (64, 32),
}


@pytest.fixture(scope="module")
def odd(tmp_path_factory):
    folder, exif = tmp_path_factory.mktemp("odd"), Image.Exif()
    exif[0x0112] = 6
    (alpha := cloud(0, 40, 50)).putalpha(cloud(1, 40, 50).convert("L"))
    alpha.save(folder / "alpha.png")
    Image.new("RGB", (33, 20)).save(folder / "black.png")
    Image.new("RGB", (1, 1), (9, 200, 77)).save(folder / "dot.png")
    cloud(2).convert("L").save(folder / "grey.jpg")
    cloud(3, 2001, 3003).save(folder / "huge.jpg")
    Image.fromarray(hard_pictures((64, 64))["uniform noise"][0]).save(folder / "noise.png")
    cloud(4, 2, 9000).save(folder / "thin.png")
    cloud(5, 50, 100).save(folder / "turned.jpg", exif=exif)
    ds = built("image", folder, tmp_path_factory.mktemp("built") / "ds", max_side=64, size=16)
    ds.sources, ds.path = folder, ds._storage.where
    return ds


def shown(path):
    image = ImageOps.exif_transpose(Image.open(path)).convert("RGBA")
    return Image.alpha_composite(Image.new("RGBA", image.size, "white"), image).convert("RGB")


def test_each_picture_keeps_its_shape_and_is_only_shrunk_to_fit(odd):
    stored = first_batch(odd, augment=False)
    assert stored["image"].shape == (8, 64 * 64 * 3 // 4) and shardkit.verify(odd.path, workers=0).ok
    assert odd.summary.counts == {"pictures shrunk to max_side=64": 3}
    crops = 255 * odd.finish(stored, normalize=None, eval_crop="whole")["pixel_values"].transpose(0, 2, 3, 1)
    for row, (name, size) in enumerate(STORED.items()):
        source, origin = shown(odd.sources / name), odd.describe(row)
        assert (origin["source"], tuple(ops.dense_size(stored["image"][row]))) == (name, size)
        assert stored["original_size"][row].tolist() == [origin["height"], origin["width"]] == [*source.size[::-1]]
        assert stored["aspect"][row] == np.float32(source.width / source.height)
        source = source.resize(size[::-1], Image.Resampling.BICUBIC)
        error = np.abs(crops[row] - np.asarray(source.resize((16, 16), Image.Resampling.BILINEAR))).mean()
        assert error < (5 if name == "noise.png" else 2), name


def test_the_default_keeps_small_text_and_sends_at_most_200_kb(tmp_path):
    page = Image.new("RGB", (512, 768), "white")
    for top in range(2, 760, 12):
        ImageDraw.Draw(page).text((2, top), (2 * PROSE)[top % 97 :], "black", ImageFont.load_default(10))
    page.save(tmp_path / "a.png")
    Image.fromarray(hard_pictures((512, 512))["uniform noise"][0]).save(tmp_path / "b.png")
    ds = built("image", [tmp_path / "a.png", tmp_path / "b.png"], tmp_path / "ds")
    stored = first_batch(ds, augment=False)
    assert 190_000 < sum(value.nbytes for value in stored.values()) / 2 <= 200_000
    wanted = page.resize((256, 384), Image.Resampling.BILINEAR).crop((16, 80, 240, 304))
    assert psnr(255 * ds.finish(stored, normalize=None)["pixel_values"][0].transpose(1, 2, 0), np.asarray(wanted)) > 30


@pytest.mark.parametrize(
    ("settings", "shape"),
    [
        ({"stored_size": [32, 48]}, (384,)),
        ({"pixel_ratio": 12}, (16384,)),
        ({"pixel_ratio": 8}, (24576,)),
        ({"pixels": "exact"}, (3, 256, 256)),
        ({"pixels": "block"}, (1024, 60)),
    ],
    ids=str,
)
def test_a_size_a_ratio_or_other_pixels_give_one_size(odd, tmp_path, settings, shape):
    ds = built("image", odd.sources / "grey.jpg", tmp_path / "ds", **settings)
    assert ds[0]["image"].shape == shape and not {"original_size", "image/length"} & ds[0].keys()
    assert "max_side" not in ds.settings and ds.settings["pixel_ratio"] == settings.get("pixel_ratio", 12)
    with pytest.raises(UsageError, match="max_side is for dense pictures at their own size"):
        built("image", odd.sources / "grey.jpg", tmp_path / "other", max_side=64, **settings)


def test_an_append_needs_no_options_and_changes_no_kind_of_storage(odd, tmp_path):
    ds = built("image", odd.sources / "grey.jpg", tmp_path / "ds", max_side=32)
    with pytest.raises(UsageError, match="max_side"):
        build(odd.sources, tmp_path / "ds", append=True, settings={"stored_size": [32, 32]}, workers=0)
    build(odd.sources, tmp_path / "ds", append=True, workers=0)
    grown = shardkit.open(tmp_path / "ds")
    assert (len(grown), grown.settings) == (8, ds.settings)
    assert ops.dense_size(first_batch(grown)["image"]).max() == 32


@pytest.mark.parametrize("name", ["image", "image-block"])
def test_a_dataset_of_an_earlier_release_grows_as_it_did(tmp_path, name):
    def manifest(version):
        return json.loads((old / f"manifests/{version:06d}.json").read_text())

    old = unpacked("format-2.tar.xz", tmp_path) / name
    before = shardkit.open(old)
    cloud(0).save(tmp_path / "new.png")
    caption = "a cat" if "captions" in before[0] else None
    (tmp_path / "t.csv").write_text(
        "path,text\nnew.png,a cat" if caption else f"path,label\nnew.png,{before.settings['classes'][0]}"
    )
    build(tmp_path / "t.csv", old, append=True, workers=0, strict=True)
    first, grown = manifest(before.version), manifest(before.version + 1)
    assert grown["summary"]["request"]["settings"] == first["summary"]["request"]["settings"]
    assert [grown[key] for key in ("format_version", "settings", "finish", "schema")] == [
        first[key] for key in ("format_version", "settings", "finish", "schema")
    ]
    assert len(shardkit.open(old)) == len(before) + 1 and shardkit.verify(old, workers=0).ok


@pytest.mark.parametrize(
    ("key", "value", "faults"),
    [
        ("image", 0, ["its size is not from 1 to max_side"]),
        ("image", 65, ["its size is not from 1 to max_side", "smaller than the stored picture"]),
        ("original_size", 39, ["smaller than the stored picture"]),
    ],
)
def test_each_invariant_can_fail(odd, key, value, faults):
    kind, stored = built_in("image"), first_batch(odd)
    stored[key][0, 0] = value
    found = kind(kind.settings_type.from_values(odd.settings), {}).check(stored)
    assert [(fault, np.flatnonzero(wrong).tolist()) for _, fault, wrong in found if wrong.any()] == [
        (fault, [0]) for fault in faults
    ]


def test_the_tools_take_it(odd, tmp_path):
    import pyarrow.parquet

    run(f"export {odd.path} -o {tmp_path / 'stored'} --stored --workers 0")
    table = pyarrow.parquet.read_table(tmp_path / "stored/data").to_pydict()
    assert table["image"] == first_batch(odd)["image"].tolist()
    run(f"export {odd.path} -o {tmp_path / 'finished'} --workers 0")
    assert np.shape(pyarrow.parquet.read_table(tmp_path / "finished/data")["pixel_values"].to_pylist()) == (
        8,
        3,
        16,
        16,
    )
    run(f"preview {odd.path} -o {tmp_path / 'page.html'}")
    assert "<img" in (tmp_path / "page.html").read_text()
    assert json.loads(run(f"bench {odd.path} --steps 2 --batch-size 4 --json"))["floor_cpu_s"] > 0


def test_a_dry_run_weighs_many_pictures(tmp_path):
    """The first picture of the tar is far smaller than the others."""
    members = {f"{seed}.png": image_bytes(seed, "png") for seed in range(1, 30)}
    Image.new("RGB", (1, 1)).save(tmp_path / "0.png")
    write_tar(tmp_path / "a.tar", {"0.png": (tmp_path / "0.png").read_bytes(), **members})
    told = run(f"build {tmp_path / 'a.tar'} -o {tmp_path / 'ds'} --recipe image --dry-run --workers 0")
    stored = first_batch(built("image", tmp_path / "a.tar", tmp_path / "ds"))["image/length"].sum()
    assert float(re.search(r"([\d.]+) kB", told.splitlines()[-1])[1]) * 1000 == pytest.approx(stored, rel=0.3)


_BUILD = """
import sys
from shardkit.builders import build
build("a.jpg", "own", recipe="image", workers=0)
build("a.jpg", "fixed", recipe="image", settings={"stored_size": [32, 32]}, workers=0)
build("a.mp4", "clips", recipe="video", settings={"stored_size": [32, 32], "mel": True}, workers=0)
assert "torch" not in sys.modules
"""


def test_pictures_and_clips_are_built_without_torch(tmp_path):
    cloud(0, 600, 700).save(tmp_path / "a.jpg")
    make_video(tmp_path / "a.mp4", 1.2)
    subprocess.run([sys.executable, "-c", _BUILD], cwd=tmp_path, check=True)
