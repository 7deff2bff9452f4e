"""An upright video is stored on its side. Every way to read it gives it upright, and none mixes the two layouts."""

from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context

import numpy as np
import pyarrow.parquet as pq
import pytest
import torch

import shardkit
from benchmarks.traffic import use_interpreter
from shardkit import ShardkitError
from shardkit.readers.video import VideoLoader
from tests.support import interpreted
from tests.support.changes import run
from tests.support.editing import read_manifest, write_manifest
from tests.support.fresh import built, first_batch, in_each_framework
from tests.support.media import Movie, steady

SMALL = {"stored_size": [32, 48], "size": 16, "frames": 2, "flip": False, "normalize": "half"}


def ramps(_, height, width):
    """Red grows downwards, and green to the right."""
    down, right = np.meshgrid(np.linspace(0, 255, height), np.linspace(0, 255, width), indexing="ij")
    return np.stack([down, right, 0 * down + 128], 2).astype(np.uint8)


def videos(folder, name="a", seconds=1):
    folder.mkdir()
    for kind, shape in {"upright": (48, 32), "wide": (32, 48)}.items():
        with Movie(folder / f"{name}-{kind}.mkv") as movie:
            movie.video(steady(0, seconds), "ffv1", shape, ramps, "bgr0")
    return folder


def assert_upright(pixels):
    pixels = np.asarray(pixels)
    down, right = pixels[..., -1, :] - pixels[..., 0, :], pixels[..., -1] - pixels[..., 0]
    for growing, level in ((down[..., 0, :], right[..., 0, :]), (right[..., 1, :], down[..., 1, :])):
        assert growing.mean(-1).min() > 0.3 and np.abs(level.mean(-1)).max() < 0.1


def assert_reads_upright(path):
    ds = shardkit.open(path)
    stored = first_batch(ds, 2 * len(ds))
    assert stored["aspect"].min() < 1 < stored["aspect"].max()
    assert_upright(ds.finish(stored)["pixel_values"])


@pytest.mark.parametrize("pixels", ["dense", "block", "exact"])
def test_every_loader_and_framework(tmp_path, pixels):
    ds = built("video", videos(tmp_path / "in"), tmp_path / "ds", **SMALL, pixels=pixels)
    stored = first_batch(ds, 4)
    for found in in_each_framework(partial(ds.finish, size=(16, 24)), stored):
        assert_upright(found["pixel_values"])
    if pixels == "exact":  # the others are slow to trace, and are turned by the same code
        compiled = torch.compile(ds.finish, fullgraph=True, backend="eager")
        assert_upright(compiled({key: torch.as_tensor(value) for key, value in stored.items()})["pixel_values"])
    bucketed = shardkit.Loader(ds, 1, epochs=1, aspect_buckets=[(16, 24), (24, 16)])
    found = [ds.finish(batch)["pixel_values"] for batch in (*bucketed, *VideoLoader(ds, 2, clips=2, crops=3))]
    assert {each.shape[-2:] for each in found} == {(16, 24), (24, 16), (16, 16)}
    for each in found:
        assert_upright(each)


def test_the_fused_path(tmp_path):
    ds = built("video", videos(tmp_path / "in"), tmp_path / "ds", **SMALL)
    with ProcessPoolExecutor(1, get_context("spawn"), use_interpreter) as pool:
        found, moved = pool.submit(interpreted.counted, ds.finish, first_batch(ds)).result()
    assert moved["out"] > 0
    assert_upright(found["pixel_values"])


@pytest.mark.parametrize("is_old", [False, True])
def test_changes_keep_the_layout_and_never_join_two(tmp_path, monkeypatch, is_old):
    monkeypatch.chdir(tmp_path)
    settings = SMALL | {"loop": False, "target": "label", "classes": ["x", "y"]}
    for name, seconds in (("a", 1), ("b", 1.2), ("c", 1.4)):
        videos(tmp_path / name, name, seconds)
        (tmp_path / f"{name}.csv").write_text(f"path,label\n{name}/{name}-upright.mkv,x\n{name}/{name}-wide.mkv,y")
    built("video", "a.csv", "ds", **settings, turn_frames=not is_old)
    other = built("video", "c.csv", "other", **settings, turn_frames=is_old)
    if is_old:  # as format 2 was written
        items = read_manifest(tmp_path / "ds")
        for each in (items["settings"], items["summary"]["request"]["settings"]):
            for name in ("sampling", "frames_per_video", "turn_frames", "loop", "clip_words"):
                del each[name]
        write_manifest(tmp_path / "ds", items)
    with pytest.raises(ShardkitError, match="turn_frames"):
        shardkit.Loader(shardkit.mix([shardkit.open("ds"), other]), 2)
    mix = shardkit.mix([shardkit.open("ds"), other], per="batch")
    for stored in shardkit.Loader(mix, 2, epochs=2):
        assert_upright(mix.finish(stored)["pixel_values"])
    for line in (
        "merge ds other -o both --ignore-setting turn_frames",
        f"build b.csv -o ds --append --set turn_frames={is_old}",
    ):
        assert "turn_frames" in run(line + " --workers 0", 2 if "append" in line else 1)
    (tmp_path / "fix.csv").write_text("source,label\na/a-upright.mkv,y")
    for line, out in (
        ("build b.csv -o ds --append", "ds"),
        ("update ds --table fix.csv --on source", "ds"),
        ("views ds -o longer --set frames=3", "longer"),
    ):
        run(f"{line} --workers 0")
        assert_reads_upright(out)
    run("export ds -o exported --workers 0")
    tables = [pq.read_table(file) for file in (tmp_path / "exported").rglob("*.parquet")]
    assert_upright(
        np.array([each for table in tables for each in table["pixel_values"].to_pylist()]).reshape(4, 2, 3, 16, 16)
    )
