import json
import shutil
from dataclasses import replace

import numpy as np
import pytest

import shardkit
from shardkit import ShardkitError
from shardkit._format.manifest import Manifest
from shardkit._format.versions import manifest_bytes
from tests.support.datasets import assert_every_kind, every_kind, numbered


def read_all(path):
    """Read everything, and check whatever is served."""
    ds = shardkit.open(path)
    for batch in shardkit.Loader(ds, 4, epochs=ds.views, prefetch=0):
        for slot, view in enumerate(batch["view"] if "big" in batch else ()):
            assert_every_kind({key: value[slot] for key, value in batch.items()}, view)


@pytest.fixture(params=["none", "lz4", "zstd"])
def dataset(request, tmp_path):
    every_kind(tmp_path / "d", 6, request.param)
    return tmp_path / "d"


def hot_files(dataset):
    arrays = (dataset / "shards/train-000000").iterdir()
    files = [f for array in arrays for f in array.glob("c/**/0") if array.name not in ("note", "basis-records")]
    return sorted(file for file in files if file.is_file())


def test_a_flipped_bit_is_never_served(dataset):
    rng = np.random.default_rng(0)
    assert len(hot_files(dataset)) == 8
    for file in hot_files(dataset):
        whole, noticed = file.read_bytes(), 0
        for at in [0, len(whole) - 16, len(whole) - 2, *rng.integers(len(whole), size=8)]:
            file.write_bytes(whole[:at] + bytes([whole[at] ^ 1 << rng.integers(8)]) + whole[at + 1 :])
            try:
                read_all(dataset)  # padding, or a block that no window touches, may be hit to no effect
            except ShardkitError as error:
                assert "train-000000, field" in str(error)
                noticed += 1
        file.write_bytes(whole)
        assert noticed >= 3, file


@pytest.mark.parametrize("keep", [None, 0, 0.5, -1, -16])
def test_a_cut_or_missing_file_is_an_error(dataset, keep):
    for file in hot_files(dataset):
        whole = file.read_bytes()
        file.unlink()
        if keep is not None:
            file.write_bytes(whole[: len(whole) // 2 if keep == 0.5 else keep])
        with pytest.raises(ShardkitError, match="train-000000, field"):
            read_all(dataset)
        file.write_bytes(whole)


def swap(a, b):
    a.rename(a.with_name("between"))
    b.rename(a)
    a.with_name("between").rename(b)


def test_swapped_shards_are_an_error(tmp_path):
    numbered(tmp_path / "d", 20, 10)
    swap(tmp_path / "d/shards/train-000000", tmp_path / "d/shards/train-000001")
    with pytest.raises(ShardkitError, match=r"field x.*misplaced"):
        read_all(tmp_path / "d")


def test_another_datasets_shard_of_the_same_name_is_an_error(tmp_path):
    numbered(tmp_path / "a", 20, 10), numbered(tmp_path / "b", 20, 10, base=1)
    swap(tmp_path / "a/shards/train-000001", tmp_path / "b/shards/train-000001")
    with pytest.raises(ShardkitError, match=r"train-000001.*misplaced"):
        read_all(tmp_path / "a")


def test_check_off_serves_what_is_there(tmp_path):
    ds = numbered(tmp_path / "d", 4)
    file = tmp_path / "d/shards/train-000000/row-records/c/0/0"
    file.write_bytes(b"\x09" + file.read_bytes()[1:])
    assert next(iter(shardkit.Loader(ds, 4, shuffle=False, check=False)))["x"].tolist() == [9, 1, 2, 3]


def test_any_changed_byte_of_a_manifest_is_an_error(tmp_path):
    numbered(tmp_path / "d", 4)
    file = tmp_path / "d/manifests/000001.json"
    whole = file.read_bytes()
    for at in range(len(whole)):
        with pytest.raises(ShardkitError, match="here"):
            Manifest.from_bytes(whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :], "here")


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda data: json.dumps(json.loads(data) | {"format_version": 4}).encode(), "format 4.*upgrade"),
        (lambda data: b"[" * 200_000, "damaged"),
        (lambda data: b"", "damaged"),
        (lambda data: manifest_bytes(replace(Manifest.from_bytes(data, ""), assets={"../x": ""})), "outside"),
        (lambda data: manifest_bytes(replace(Manifest.from_bytes(data, ""), version=4)), "holds version 4"),
    ],
)
def test_a_manifest_that_cannot_be_trusted_is_refused(tmp_path, edit, message):
    numbered(tmp_path / "d", 4)
    file = tmp_path / "d/manifests/000001.json"
    file.write_bytes(edit(file.read_bytes()))
    with pytest.raises(ShardkitError, match=message):
        shardkit.open(tmp_path / "d")


def test_an_unfinished_dataset_does_not_open(tmp_path):
    numbered(tmp_path / "d", 4)
    shutil.rmtree(tmp_path / "d/manifests")
    with pytest.raises(ShardkitError, match="unfinished"):
        shardkit.open(tmp_path / "d")
