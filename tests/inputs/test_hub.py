"""hf:// addresses, against a hub on loopback."""

import io

import numpy as np
import pyarrow.parquet
import pytest
from PIL import Image

import shardkit
from shardkit import ShardkitError, UsageError
from shardkit.builders import File, build
from shardkit.builders._sources.columnar import column_values, schema_of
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


def put_file(hub, name, data):
    (path := hub.folder / "own/big/main" / name).parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data)
    return File(name, f"hf://datasets/own/big/{name}", len(data))


def test_a_file_is_read_in_few_requests_and_resolved_again_only_once_its_location_has_expired(hub):
    data = np.random.default_rng(0).bytes(15 << 20)
    with put_file(hub, "a b+ü%.bin", data).open() as stream:
        assert b"".join(iter(lambda: stream.read(50_000), b"")) == data
        assert hub.asked == ["resolve"] and [size >> 20 for _, size in hub.files.sent] == [1, 2, 4, 8]
        hub.files.fault = lambda name: 403 if len(hub.asked) == 1 else None
        stream.seek(5)
        assert stream.read() == data[5:]
    assert hub.asked == ["resolve"] * 2 and not any("Authorization" in headers for headers in hub.files.headers)


def test_a_small_file_takes_one_request(hub):
    assert put_file(hub, "a.bin", b"small").read(100) == b"small"
    assert hub.asked == ["resolve"]


def test_a_schema_and_a_small_column_cost_little(hub):
    rng, data = np.random.default_rng(0), io.BytesIO()
    table = pyarrow.table({"image": [rng.bytes(10_000) for _ in range(600)], "label": range(600)})
    pyarrow.parquet.write_table(table, data, row_group_size=100)
    file = put_file(hub, "a.parquet", data.getvalue())
    assert schema_of(file) == table.schema and list(column_values(file, "label")) == list(range(600))
    assert sum(size for _, size in hub.files.sent) < file.size / 20 and hub.asked == ["resolve"]


def test_rate_limits_are_waited_out_and_a_listing_goes_on_from_its_page(hub, capsys):
    write(hub.folder / "own/books/main", [f"{number}.txt" for number in range(7)])
    search("hf://datasets/own/books", TEXT)
    pages, hub.asked = hub.asked.count("api"), []
    hub.limit = lambda kind: 1 if hub.asked.count(kind) == {"api": 2, "resolve": 1}[kind] else None
    inputs, _ = search("hf://datasets/own/books", TEXT)
    assert len(inputs) == 7 and inputs["3.txt"].file.read(100) == b"3.txt"
    assert hub.asked.count("api") == pages + 1 and 1 <= hub.refused.count("resolve") <= 4
    assert "rate limit is reached. Waiting 1 s" in capsys.readouterr().err


@pytest.mark.parametrize("path", ["", "/a.txt"])
def test_a_rate_limit_of_a_day_is_an_error(hub, path):
    write(hub.folder / "own/books/main", ["a.txt"])
    hub.limit = lambda kind: 86_400
    with pytest.raises(ShardkitError, match="rate limit lasts 86400 s more"):
        search(f"hf://datasets/own/books{path}", TEXT)
