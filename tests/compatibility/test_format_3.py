"""Format 3, and all else that 0.2.0 began to store. Never make format-3.tar.xz or format-3.json again: fix the code.

The archive holds tiny datasets of made-up data. The JSON file holds what they read as, by "PATH@VERSION/SPLIT", and
loader states with their batches. `changed` was built (version 1), appended to (2), lost 1.png (3) and had the text of
2.png corrected (4). From there, `purged` lost 4.png, `retokenized` got another vocabulary, and `merged` more rows.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import shardkit
from shardkit import ops
from shardkit.builders.text import Tokenizer
from tests.support.changes import run
from tests.support.fresh import cloud
from tests.support.media import time_shown
from tests.support.pinned import contents_and_table, loader_of, nearly, steps_of, unpacked

PINNED = json.loads(Path(__file__).with_name("format-3.json").read_text())
NAMES = sorted({name.partition("@")[0] for name in PINNED["datasets"]})


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return unpacked("format-3.tar.xz", tmp_path_factory.mktemp("format-3"))


def column_by_source(path, column, **options):
    table = shardkit.open(path, **options).table().to_pydict()
    return dict(zip(table["source"], table[column], strict=True))


def texts_by_source(path, **options):
    """As the model gets them."""
    ds = shardkit.open(path, **options)
    tokenizer = Tokenizer(ds.asset("tokenizer.json"))
    ids = [set(ds.finish(example)["input_ids"].tolist()) - tokenizer.special_ids for example in ds]
    return {ds.describe(row)["source"]: set(map(tokenizer.token, own)) for row, own in enumerate(ids)}


@pytest.mark.parametrize("name", NAMES)
def test_a_dataset_is_sound(folder, name):
    assert shardkit.verify(folder / name, workers=0).problems == []


@pytest.mark.parametrize("name", PINNED["datasets"])
def test_a_dataset_has_the_same_values_and_ids(folder, name):
    pinned = PINNED["datasets"][name]
    assert contents_and_table(folder, name) == pinned | {"finished": nearly(pinned["finished"])}


@pytest.mark.parametrize("name", PINNED["states"])
def test_a_state_goes_on_with_the_same_batches(folder, name):
    case = PINNED["states"][name]
    loader = loader_of(folder, case)
    loader.load_state_dict(case["state"])
    assert steps_of(loader) == [step | {"finished": nearly(step["finished"])} for step in case["steps"]]


def test_the_pictures_are_those_that_were_stored(folder):
    ds = shardkit.open(folder / "image")
    for row, (height, width) in enumerate([(20, 30), (48, 21), (9, 40), (33, 33), (36, 48), (5, 7), (40, 24)]):
        pixels = ops.decode_dense(ds[row]["image"], (48, 48), own_size=True)
        assert ops.dense_size(ds[row]["image"]).tolist() == [height, width]
        assert np.abs(255 * pixels[:height, :width] - cloud(row, height, width)).mean() < 7


@pytest.mark.parametrize("name", ["audio", "audio-compact"])
def test_the_sounds_are_those_that_were_stored(folder, name):
    ds = shardkit.open(folder / name)
    for row in range(3):
        tone = np.sin(2 * np.pi * (200 + 100 * row) * np.arange(3200 + 1600 * row) / 16000) / 4
        assert np.abs(ds.finish(ds[row], normalize=False)["input_values"][: len(tone)] - tone).max() < 0.01


@pytest.mark.parametrize(("row", "seconds"), [(0, 3), (1, 1)], ids=["wide", "upright"])
def test_each_segment_shows_its_middle_frame(folder, row, seconds):
    ds = shardkit.open(folder / "video-segments")
    frames = ds.finish(ds[row], normalize=None, eval_crop="whole")["pixel_values"]
    shown = [time_shown(255 * frame.transpose(1, 2, 0)) for frame in frames]
    assert shown == pytest.approx((np.arange(4) + 0.5) * seconds / 4, abs=0.04)


def test_a_row_kept_its_id_through_every_change(folder):
    first = column_by_source(folder / "changed", "id", version=1)
    for name, gone in {"changed": [1], "purged": [1, 4], "retokenized": [1], "merged": [1]}.items():
        ids = column_by_source(folder / name, "id")
        assert first.items() - ids.items() == {(f"pictures/{n}.png", first[f"pictures/{n}.png"]) for n in gone}
        assert len(set(ids.values())) == len(ids)


def test_each_version_has_its_own_texts_and_tokenizer(folder):
    before, after = (texts_by_source(folder / "retokenized", version=version) for version in (3, 4))
    assert before["pictures/2.png"] == {"a", "blue", "runs"}
    assert after == before | {"pictures/2.png": {"one", "two", "three", "dog", "runs"}}
    assert texts_by_source(folder / "retokenized") == after
    with pytest.raises(shardkit.ShardkitError, match="purged"):
        shardkit.open(folder / "purged", version=4)


@pytest.mark.parametrize("name", NAMES)
def test_a_row_can_still_be_purged(folder, tmp_path, name):
    path = shutil.copytree(folder / name, tmp_path / name)
    first, *others = shardkit.open(path).table()["id"].to_pylist()
    run(f"remove {path} --where \"id = '{first}'\" --purge --yes --workers 0")
    assert shardkit.open(path).table()["id"].to_pylist() == others
    assert shardkit.verify(path, workers=0).problems == []


def test_a_purged_row_stays_out_of_a_merge(folder, tmp_path):
    assert "pictures/4.png" in column_by_source(folder / "merged", "id")
    run(f"merge {folder / 'purged'} {folder / 'merged'} -o {tmp_path / 'all'} --workers 0")
    assert set(column_by_source(tmp_path / "all", "id")) == {f"pictures/{n}.png" for n in range(12) if n not in (1, 4)}


def test_they_can_still_be_appended_to_and_corrected(folder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(folder / "purged", "d")
    before = texts_by_source("d")
    cloud(20).save("new.png")
    Path("new.csv").write_text("path,text,score\nnew.png,the cat,1.5\n")
    Path("fix.csv").write_text("source,text\npictures/0.png,two dog\n")
    run("build new.csv -o d --append --workers 0")
    run("update d --table fix.csv --on source --workers 0")
    assert texts_by_source("d") == before | {"new.png": {"the", "cat"}, "pictures/0.png": {"two", "dog"}}
    assert shardkit.verify("d", workers=0).problems == []


def test_a_conversation_can_still_be_corrected_and_a_clip_shortened(folder, tmp_path):
    path = shutil.copytree(folder / "chat-idefics3", tmp_path / "chat")
    (tmp_path / "fix.csv").write_text(f"id,text\n{shardkit.open(path).describe(0)['id']},A dog.\n")
    run(f"update {path} --table {tmp_path / 'fix.csv'} --on id --workers 0")
    ds = shardkit.open(path)
    labels = ds.finish(ds[0])["labels"]
    assert Tokenizer(ds.asset("tokenizer.json")).decode(labels[labels >= 0]).strip() == "A dog.<end_of_utterance>"
    run(f"views {folder / 'video-segments'} -o {tmp_path / 'shorter'} --set frames=2 --workers 0")
    assert shardkit.open(tmp_path / "shorter")[0]["clip/start"].tolist() == [3, 9]
