"""A second reader, written from docs/format.md alone, agrees with ours."""

import json
import re
import struct
from pathlib import Path

import ml_dtypes  # noqa: F401 (gives NumPy the name bfloat16)
import numcodecs
import numpy as np
import pytest
from xxhash import xxh3_64_intdigest, xxh3_128_hexdigest

import shardkit
from shardkit import ops
from tests.support.datasets import every_kind, every_kind_row
from tests.support.pinned import unpacked


def array_bytes(folder, name, axes, compressor):
    data = (folder / name / "c").joinpath(*["0"] * axes).read_bytes()
    index = np.frombuffer(data[sum(struct.unpack("<QQ", data[-16:])) :], "<u8").reshape(-1, 2).tolist()
    decode = {"zstd": numcodecs.Zstd().decode, "lz4": numcodecs.Blosc().decode}.get(compressor, bytes)
    return b"".join(decode(data[offset : offset + size]) for offset, size in index)


def read_record(folder, schema, table, salt, index):
    compressor = "zstd" if table == "basis" else schema["compressor"]
    fields = [field for field in schema["fields"] if field["per"] == table]
    sources = {window["source"] for window in schema["windows"]}
    item_bytes = [int(np.prod([n for n in f["shape"] if n])) * np.dtype(f["dtype"]).itemsize for f in fields]
    fixed = [16 if "shared" in f else 8 if size >= 16384 else size for f, size in zip(fields, item_bytes, strict=True)]
    sizes = [
        32 if field["name"] in sources else 24 if None in field["shape"] else size
        for field, size in zip(fields, fixed, strict=True)
    ]
    width = sum(sizes) + 8
    record = array_bytes(folder, f"{table}-records", 2, compressor)[index * width :][:width]
    assert xxh3_64_intdigest(record[:-8]) ^ (salt + index) % 2**64 == int.from_bytes(record[-8:], "little")
    values = {}
    for number, (field, size, item) in enumerate(zip(fields, sizes, item_bytes, strict=True)):
        value, record = record[:size], record[size:]
        ragged = None in field["shape"]
        if ragged or item >= 16384 or "shared" in field:
            name = field["name"] if re.fullmatch("[a-z][a-z0-9_]{0,63}", field["name"]) else f"{table}-field-{number}"
            checksum, *place = np.frombuffer(value, "<u8").tolist()
            start, length = place[:2] if ragged else (place[0] if place else index, 1)
            value = array_bytes(folder, name, len(field["shape"]) + (not ragged), compressor)
            value = value[start * item : (start + length) * item]
            assert xxh3_64_intdigest(value) == checksum
            seeded = any((w["source"], w["start"]) == (field["name"], schema.get("seed")) for w in schema["windows"])
            block = -(-4096 // item) * item if seeded else 65536
            for at in range(0, len(value), block) if field["name"] in sources else ():
                sums = np.frombuffer(array_bytes(folder, f"{name}-sums", 1, None), "<u8").tolist()
                assert sums[place[2] + at // block] == xxh3_64_intdigest(value[at : at + block]) ^ checksum ^ at
        values[field["name"]] = np.frombuffer(value, field["dtype"]).reshape([n or -1 for n in field["shape"]])
    return values


@pytest.mark.parametrize("compressor", ["none", "lz4", "zstd"])
def test_the_page_is_enough_to_read_a_dataset(tmp_path, compressor):
    ours = every_kind(tmp_path / "d", 8, compressor)
    data = (tmp_path / "d/manifests/000001.json").read_bytes()
    manifest = json.loads(data)
    assert manifest["checksum"] == xxh3_128_hexdigest(data.split(b"\n", 1)[1])
    schema, shards, found = manifest["schema"], manifest["shards"], []
    tops = [*range(33), *range(34, 65, 2)]
    for entry in (dict(zip(shards, values, strict=True)) for values in zip(*shards.values(), strict=True)):
        folder = tmp_path / "d/shards" / entry["name"]
        assert xxh3_128_hexdigest((folder / "zarr.json").read_bytes()) == entry["digest"]
        row_salt, view_salt, basis_salt = (int(entry["salts"][at : at + 16], 16) for at in (0, 16, 32))
        first, *counts = map(int, entry["lengths"].split())
        for index, length_bin in enumerate(np.repeat(first + np.arange(len(counts)), counts).tolist()):
            row = read_record(folder, schema, "row", row_salt, index)
            row |= read_record(folder, schema, "basis", basis_salt, index)
            views = [read_record(folder, schema, "view", view_salt, index * 2 + view) for view in range(2)]
            np.testing.assert_equal((row | {"half": row["half"].astype(float)}, views), every_kind_row(int(row["x"])))
            assert length_bin == next(n for n, top in enumerate(tops) if top >= len(row["Frames/mel"]))
            found.append(row["x"])
    assert found == [row["x"] for row in ours]


def test_the_page_is_enough_to_read_a_shared_field(tmp_path):
    values = [[1, 2], [3, 4], [1, 2], [5, 6]]
    with shardkit.Writer(tmp_path / "d", fields=[shardkit.Field("x", "int16", (2,), shared=True)]) as writer:
        for value in values:
            writer.add({"x": value})
    manifest = json.loads((tmp_path / "d/manifests/000001.json").read_bytes())
    folder, salt = tmp_path / "d/shards" / manifest["shards"]["name"][0], int(manifest["shards"]["salts"][0][:16], 16)
    assert [read_record(folder, manifest["schema"], "row", salt, index)["x"].tolist() for index in range(4)] == values


@pytest.fixture(scope="module")
def pinned(tmp_path_factory):
    return unpacked("format-3.tar.xz", tmp_path_factory.mktemp("documented"))


def served_rows(path):
    """The id and the row fields of each row that the newest version serves."""
    manifest = json.loads(max(path.glob("manifests/*.json")).read_bytes())

    def table(digest):
        return bytes(numcodecs.Zstd().decode((path / f"tables/{digest}.zst").read_bytes()))

    counts, rows, shards = np.ones(sum(manifest["shards"]["rows"]), int), [], manifest["shards"]
    if "selection" in manifest:
        n = len(data := table(manifest["selection"]["digest"])) // 12
        counts[np.frombuffer(data, "<i8", n).cumsum()] = np.frombuffer(data, "<i4", offset=8 * n)
    for name, size, salts in zip(shards["name"], shards["rows"], shards["salts"], strict=True):
        own_key = f"{xxh3_64_intdigest((salts[:16] + salts[32:]).encode()):016x}"
        key, digest = manifest.get("born", {}).get(name, (own_key, ""))
        for index, place in enumerate(np.frombuffer(table(digest), "<i4").cumsum() if digest else range(size)):
            values = read_record(path / "shards" / name, manifest["schema"], "row", int(salts[:16], 16), index)
            rows.append(values | {"id": f"{key}:{place}"})
    return [row for row, count in zip(rows, counts, strict=True) for _ in range(count)]


@pytest.mark.parametrize("name", ["image", "changed", "purged", "merged"])
def test_the_page_is_enough_to_find_the_served_rows_and_their_ids(pinned, name):
    ds, rows = shardkit.open(pinned / name), served_rows(pinned / name)
    assert [row["id"] for row in rows] == ds.table()["id"].to_pylist()
    assert [row["image"].tolist() for row in rows] == [each["image"][: each["image/length"]].tolist() for each in ds]


def test_a_picture_at_its_own_size_ends_with_its_stream(pinned):
    lines = (Path(shardkit.__file__).parent / "_encodings/dense_profiles.txt").read_text().splitlines()[2:]
    bits = np.array([sum(int(digit, 36) for digit in line.split()[0]) for line in lines])
    pictures = [row["image"] for row in served_rows(pinned / "image")]
    for row in served_rows(pinned / "chat-qwen2_vl"):
        pictures += np.split(row["pictures"], row["piece_bytes"].cumsum())[:-1]
    assert len(pictures) > 7
    for x in pictures:
        n = int(np.ceil(x[:4].view("<u2") / 16).prod())
        total = bits[:256][x[18:][: 4 * n]].sum() + bits[256:][x[18 + 4 * n :][: 2 * n]].sum()
        assert len(x) == 18 + 6 * n + -(-total // 8)


def splitmix64(x):
    x = (x + 0x9E3779B97F4A7C15) % 2**64
    for shift, factor in (30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB):
        x = (x ^ x >> shift) * factor % 2**64
    return x ^ x >> 31


@pytest.mark.parametrize("seed", [None, 5, 2**31 - 1])
def test_the_page_is_enough_to_place_segments(pinned, seed):
    example, frames = shardkit.open(pinned / "video-segments").get(0, seed=seed), served_rows(pinned / "video-segments")
    f, starts = int(example["seed"]) % 2**31, []
    for i in range(4):
        own = f if seed is None else splitmix64(splitmix64(f) + i) >> 33
        starts.append(3 * i + own * 3 // 2**31)  # each segment has 3 of the 12 frames
    assert example["clip/start"].tolist() == starts
    assert np.array_equal(example["clip"][:, 0], frames[0]["frames"][starts])


def test_the_page_is_enough_to_scale_stored_sound(pinned):
    for row, compact in zip(served_rows(pinned / "audio"), served_rows(pinned / "audio-compact"), strict=True):
        sound = row["audio"] * row["scale"]
        decoded = ops.decode_wave8(compact["audio"].reshape(1, -1, 64))[0, : compact["samples"]]
        assert sound.max() == pytest.approx(0.25, abs=1e-3) and np.abs(decoded - sound).max() < 0.01
