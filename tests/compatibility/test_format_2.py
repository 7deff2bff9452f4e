"""Format 2 and fresh draws. Never make format-2.tar.xz or format-2.json again: fix the code instead.

The archive holds tiny datasets of made-up data: the recipes that draw afresh, in each encoding, and a dataset after
every kind of change. The JSON file holds what they read as, and loader states with their batches.
"""

import json
import shutil
from pathlib import Path

import pytest

import shardkit
from tests.support.changes import run
from tests.support.pinned import batches_of, contents, loader_of, nearly, pinned_form, unpacked

PINNED = json.loads(Path(__file__).with_name("format-2.json").read_text())


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return unpacked("format-2.tar.xz", tmp_path_factory.mktemp("format-2"))


@pytest.mark.parametrize("name", PINNED["datasets"])
def test_a_dataset_opens_whole_with_the_same_values(folder, name):
    (path, version), pinned = name.split("@"), PINNED["datasets"][name]
    assert shardkit.verify(folder / path, workers=0).problems == []
    ds = shardkit.open(folder / path, version=int(version))
    table = ds.table().to_pydict()
    assert len(table.pop("id")) == len(ds)
    if "label_name" in table:  # the pinned tables have a class's name as `label`
        assert table["label"] == [ds[row]["label"] for row in range(len(ds))]
        table["label"] = table.pop("label_name")
    found = contents(ds) | {"table": table}
    assert found == pinned | {"finished": nearly(pinned["finished"])}


@pytest.mark.parametrize("name", PINNED["draws"])
def test_a_seed_draws_the_same_clips_crops_and_masks(folder, name):
    case = PINNED["draws"][name]
    ds = shardkit.open(folder / case["dataset"])
    batch = ds.finish(next(iter(shardkit.Loader(ds, 8, seed=1, start_step=5))), **case["options"])
    assert pinned_form(batch, exact=False) == nearly(case["finished"])


@pytest.mark.filterwarnings("ignore:the epochs outnumber")
@pytest.mark.parametrize("name", PINNED["states"])
def test_a_state_goes_on_with_the_same_batches(folder, name):
    case = PINNED["states"][name]
    loader = loader_of(folder, case)
    if "rows" in case:
        loader = shardkit.Loader(loader.dataset.select(case["rows"]), **case["options"])
    if name == "from before the changes":  # rows have been removed since, and only that version still shows them
        past = shardkit.Loader(shardkit.open(folder / "changed", version=1), **case["options"])
        loader.load_state_dict(case["state"])
        ids, kept = past.dataset.table()["id"].to_pylist(), shardkit.open(folder / "changed").table()["id"].to_pylist()
        now, then = (" ".join(b["row"] for b in each).split() for each in (batches_of(loader), case["batches"]))
        assert now != then and all(ids[int(row)] in kept for row in now)
        assert all(new == old for new, old in zip(now, then, strict=True) if ids[int(old)] in kept)
        loader = past
    loader.load_state_dict(case["state"])
    assert batches_of(loader) == case["batches"]


def test_a_purged_version_stays_ended(folder):
    with pytest.raises(shardkit.ShardkitError, match="purged"):
        shardkit.open(folder / "purged", version=1)


def test_they_can_still_be_changed(folder, tmp_path):
    changed = shutil.copytree(folder / "changed", tmp_path / "changed")
    before = len(shardkit.open(changed))
    run(f"remove {changed} --where 'row = 0' --purge --yes")
    run(f"views {folder / 'video'} -o {tmp_path / 'shorter'} --set frames=2 --workers 0")
    assert (len(shardkit.open(changed)), len(shardkit.open(tmp_path / "shorter")[0]["clip"])) == (before - 1, 2)
    assert shardkit.verify(changed, workers=0).ok and shardkit.verify(tmp_path / "shorter", workers=0).ok
