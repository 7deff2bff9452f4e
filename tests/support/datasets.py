"""Small datasets whose every value can be worked out from its row and view."""

from itertools import islice

import numpy as np

import shardkit
from shardkit import Field, Window


def origin(ds, row):
    """What `describe` gives, without the id."""
    return {key: value for key, value in ds.describe(row).items() if key != "id"}


def numbered(path, rows, rows_a_shard=100, views=0, base=0, **writer_options):
    """Row i holds x = base + i, and its view v holds y = 1000 * x + v."""
    with shardkit.Writer(path, shard_size=rows_a_shard * 12 * (1 + views), **writer_options) as writer:
        for x in range(base, base + rows):
            writer.add({"x": np.int32(x)}, views=[{"y": np.int32(1000 * x + v)} for v in range(views)])
    return shardkit.open(path)


def ragged(path, lengths, base=0, shard_size=20_000):
    """Row "x" holds `tokens`, x + 1 repeated to its length, and `text` of a third of that."""
    fields = [Field("x", "int32"), Field("tokens", "int32", (None,)), Field("text", "uint8", (None,))]
    with shardkit.Writer(path, shard_size, fields=fields) as writer:
        for x, length in enumerate(lengths, base):
            writer.add({"x": x, "tokens": np.full(length, x + 1), "text": np.ones(length // 3, np.uint8)})
    return shardkit.open(path)


EVERY_KIND = [
    Field("x", "int32"),
    Field("flag", "bool", (3,)),
    Field("half", "bfloat16", (2,)),
    Field("big", "uint8", (128, 128)),
    Field("Frames/mel", "float32", (None, 4), max_length=40),
    Field("wave", "int16", (None,)),
    Field("note", "uint8", (None,), per="basis"),
    Field("start", "int32", (2,), per="view"),
    Field("mask", "uint16", (None,), per="view"),
    Field("wide", "float16", (8192,), per="view"),
    Window("crop", "wave", "start", 5000),
]


def every_kind_row(x, views=2):
    """Row x of EVERY_KIND and its views, by arithmetic alone, so that they are the same under any NumPy."""

    def pattern(size, step):
        return (np.arange(size) * step + x) % 97

    wave = pattern([0, 3000, 40_000, 70_001][x % 4], 7) - 48
    row = {
        "x": x,
        "flag": pattern(3, 1) % 2 == 0,
        "half": pattern(2, 1) / 2,
        "big": pattern(128 * 128, 3).reshape(128, 128) * (x != 1),
        "Frames/mel": pattern(4 * (x * 7 % 41), 5).reshape(-1, 4) / 8,
        "wave": wave,
        "note": pattern(x, 2),
    }
    return row, [
        {"start": [v * 1000, 30_000 + x], "mask": pattern((x + v) % 5, 11), "wide": pattern(8192, v + 1)}
        for v in range(views)
    ]


def every_kind(path, rows=12, compressor="none"):
    with shardkit.Writer(path, "450kB", fields=EVERY_KIND, compressor=compressor) as writer:
        for x in range(rows):
            writer.add(*every_kind_row(x))
    return shardkit.open(path)


def assert_every_kind(example, view):
    """Compare one stored example with what was written, padded and cut the slow way."""
    row, views = every_kind_row(int(example["x"]))
    expected = {key: np.asarray(value) for key, value in (row | views[view]).items() if key != "note"}
    wave = np.concatenate([expected["wave"], np.zeros(50_000)])
    expected["crop"] = np.stack([wave[start : start + 5000] for start in expected["start"]])
    expected["wave/length"] = len(expected.pop("wave"))
    for key in ("Frames/mel", "mask"):
        value = expected[key]
        expected[f"{key}/length"] = len(value)
        expected[key] = np.concatenate([value, np.zeros((len(example[key]) - len(value), *value.shape[1:]))])
    assert set(example) - {"row", "view", "valid", "dataset"} == set(expected)
    for key, value in expected.items():
        np.testing.assert_array_equal(example[key].astype(np.float64), value, err_msg=key)


def take(batches, count):
    return list(islice(batches, count))


def column(batches, key):
    return np.concatenate([batch[key] for batch in batches])
