"""A recipe whose rows are known from their numbers, models for `add`, and the command line in this process."""

import os
import shlex
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from click.testing import CliRunner
from numcodecs import zstd

import shardkit
from shardkit._cli import main
from shardkit._storage.objects import ObjectStore
from shardkit.builders import Accepts, Field, InputError, Recipe, Row
from tests.support.toy_recipes import tree

TAGGED, PAIRED = "tests.support.changes:Tagged", "tests.support.changes:Paired"
FINISH = "--finish tests.support.changes:finish"


def mark(number):
    """Sixteen bytes that only this row's payload holds."""
    return np.random.default_rng(number).bytes(16)


class Tagged(Recipe):
    """A row for each number in a file."""

    name = "tagged"
    accepts = Accepts(media=frozenset({".num"}))
    default_views = 2

    def fields(self):
        return [
            Field("number", "int32"),
            Field("run", "int32", (None,)),
            Field("payload", "uint8", (16384,)),
            Field("draw", "int32", per="view"),
        ]

    def load(self, item, job):
        if not (words := item.file.read(10**6).split()):
            raise InputError(item.name, "is empty")
        for number in map(int, words):
            values = {"number": number, "run": [number] * (1 + number % 9)}
            payload = np.frombuffer(mark(number) * 1024, np.uint8)
            yield Row(values | {"payload": payload}, {"source": item.name, "half": number / 2})

    def view(self, row, rng):
        return {"draw": row.values["number"] * 1000 + rng.integers(1000)}


class Paired(Tagged):
    """Each view also shows the number of some row of its shard."""

    name = "paired"

    def fields(self):
        return [*super().fields(), Field("shown", "int32", via="partner"), Field("partner", "int32", per="view")]

    def load(self, item, job):
        for row in super().load(item, job):
            yield Row({**row.values, "shown": row.values["number"]}, row.origin)

    def views(self, rows, seeds):
        return {**super().views(rows, seeds), "partner": seeds % np.uint64(len(rows))}


def finish(stored):
    return {"tenth": stored["number"] / 10}


def log(*words):
    if path := os.environ.get("TOY_LOG"):
        with open(path, "a") as file:
            print(*words, file=file)


class Square:
    """Logs each start with its GPU, and each batch's size."""

    def __init__(self, fail_at=None):
        self._fail_at = fail_at
        log("start", os.getpid(), os.environ.get("CUDA_VISIBLE_DEVICES", "unset") or "none")

    def __call__(self, batch):
        numbers = np.rint(batch["tenth"] * 10).astype(np.int32)
        if self._fail_at in numbers.tolist() and not os.environ.get("TOY_MENDED"):
            raise ValueError("an unlucky number")
        log("batch", len(numbers))
        return {"pair": np.stack([numbers, -numbers], 1), "square": numbers**2, "word": [f"n{n}" for n in numbers]}


def run(line, status=0, **options):
    result = CliRunner().invoke(main, shlex.split(line), catch_exceptions=False, prog_name="shardkit", **options)
    assert result.exit_code == status, result.output
    return result.output


def write_inputs(folder, files):
    """File i holds 100 i and the next three numbers. A table gives it the score i / 10, and a licence."""
    folder.mkdir(exist_ok=True)
    for index in files:
        (folder / f"{index}.num").write_text(" ".join(str(100 * index + n) for n in range(4)))
    known = sorted(int(path.stem) for path in folder.glob("*.num"))
    lines = (f"{index}.num,{index / 10},{'cc' if index % 2 else 'own'}" for index in known)
    (folder / "list.csv").write_text("\n".join(["path,score,license", *lines]))
    return folder / "list.csv"


def build_tagged(inputs, out, more="", recipe=TAGGED, status=0):
    return run(f"build {inputs} -o {out} --recipe {recipe} --workers 0 --shard-size 100kB {more}", status)


def numbers(dataset, **options):
    dataset = dataset if isinstance(dataset, shardkit.Dataset) else shardkit.open(dataset, **options)
    return [int(dataset[row]["number"]) for row in range(len(dataset))]


def epoch(dataset, key="number", **options):
    loader = shardkit.Loader(dataset, **{"batch_size": 4, "epochs": 1} | options)
    return [value for batch in loader for value in batch[key][batch["valid"]].tolist()]


def files_holding(dataset, *secrets):
    """The files in a folder or a bucket that hold any of these bytes or texts, as they are or compressed."""
    if "://" in str(dataset):
        store = ObjectStore(dataset)
        files = {name: store.read(name) for name, _ in store.list()}
    else:
        files = {name: data for name, data in tree(Path(dataset)).items() if data}
    for name, data in files.items():
        if name.endswith(".parquet"):
            files[name] += str(pq.ParquetFile(pa.BufferReader(data)).read().to_pydict()).encode()
        elif name.endswith(".zst"):
            files[name] += zstd.decompress(data)
        elif data.startswith(b"\x28\xb5\x2f\xfd"):  # an array's Zstd chunks, and then their offsets and sizes
            index = np.frombuffer(data[int(np.frombuffer(data[-16:], "<u8").sum()) :], "<u8").reshape(-1, 2).tolist()
            files[name] += b"".join(zstd.decompress(data[start : start + size]) for start, size in index)
    wanted = [secret if isinstance(secret, bytes) else secret.encode() for secret in secrets]
    return sorted(name for name, data in files.items() if any(secret in data for secret in wanted))


def assert_sound(path, recipe=TAGGED):
    report = shardkit.verify(path, recipe=recipe)
    assert report.ok, report.problems
