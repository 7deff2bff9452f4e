"""hf:// addresses, against a hub on loopback."""

import io

import numpy as np
import pyarrow.parquet
import pytest
from PIL import Image

import shardkit
from shardkit import ShardkitError, UsageError
from shardkit.builders import build
from tests.support.hub import serve_hub
from tests.support.inputs import TEXT, search, write

SMALL = {"image_height": 16, "image_width": 16}


@pytest.fixture
def hub(tmp_path, monkeypatch):
    with serve_hub(tmp_path / "hub", "dummy") as server:
        monkeypatch.setenv("HF_ENDPOINT", server.url)
        monkeypatch.setenv("HF_TOKEN", "dummy")
        yield server


def test_folders_patterns_files_and_revisions(hub):
    write(hub.folder / "own/books/main", [f"data/{name}.txt" for name in ("a", "b b", "c", "d", "e")] + ["README.md"])
    write(hub.folder / "own/books/refs/convert/parquet", ["old.txt"])
    root = "hf://datasets/own/books"
    inputs, _ = search(root, TEXT)
    assert {name: item.file.read(100).decode() for name, item in inputs.items()} == {name: name for name in inputs}
    assert len(inputs) == 5
    assert list(search(f"{root}/data/[ab]*.txt", TEXT)[0]) == ["a.txt", "b b.txt"]
    assert list(search(f"{root}/data/c.txt", TEXT)[0]) == ["c.txt"]
    for revision in ("~parquet", "refs/convert/parquet", "refs%2Fconvert%2Fparquet"):
        assert search(f"{root}@{revision}/", TEXT)[0]["old.txt"].file.read(100) == b"old.txt"
    assert hub.files.headers and not any("Authorization" in headers for headers in hub.files.headers)


def test_a_build_from_the_hub_is_read_back_from_it(hub, tmp_path):
    picture = io.BytesIO()
    Image.new("RGB", (16, 16), "red").save(picture, "PNG")
    (source := hub.folder / "own/pictures/main/data").mkdir(parents=True)
    cells = [{"bytes": picture.getvalue(), "path": None}] * 3
    pyarrow.parquet.write_table(pyarrow.table({"image": cells, "label": [2, 0, 1]}), source / "train-0.parquet")
    built = hub.folder / "own/built/main/vit"
    build("hf://datasets/own/pictures", built, recipe="vit", settings=SMALL, workers=1, strict=True)

    ds = shardkit.open("hf://datasets/own/built/vit", cache=tmp_path / "cache")
    stored = next(iter(shardkit.Loader(ds, batch_size=3, shuffle=False)))
    assert stored["label"].tolist() == [2, 0, 1] and ds.describe(1)["source"] == "data/train-0.parquet/000001"
    np.testing.assert_equal(ds[0], shardkit.open(built)[0])
    assert shardkit.verify("hf://datasets/own/built/vit").problems == []
    with pytest.raises(UsageError, match="can only be read"):
        build(source, "hf://datasets/own/built/new", recipe="vit", workers=0)


@pytest.mark.parametrize(
    ("address", "token", "message"),
    [
        ("hf://datasets/own", "dummy", "give hf://datasets/OWNER/NAME"),
        ("hf://datasets/own/other", "dummy", "Check the name and the revision"),
        ("hf://datasets/own/books@v9", "dummy", "Check the name and the revision"),
        ("hf://datasets/own/books", "wrong", "HF_TOKEN"),
        ("hf://datasets/own/books/a.txt", "wrong", "credentials .* were refused"),
        ("hf://datasets/own/books/b.txt", "dummy", "there is no file or folder"),
    ],
)
def test_what_goes_wrong_is_said(hub, monkeypatch, address, token, message):
    write(hub.folder / "own/books/main", ["a.txt"])
    monkeypatch.setenv("HF_TOKEN", token)
    with pytest.raises(ShardkitError, match=message):
        search(address, TEXT)
