"""`shardkit add`, and reading only some fields."""

import csv
import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import jax
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

import shardkit
from shardkit import Loader, UsageError
from shardkit._workers.cluster import offline_environment
from shardkit.builders import build
from tests.support.changes import FINISH, PAIRED, assert_sound, build_tagged, epoch, finish, numbers, run, write_inputs
from tests.support.datasets import EVERY_KIND, every_kind
from tests.support.killing import CHECKOUT
from tests.support.toy_recipes import tree

SQUARE = f"--model tests.support.changes:Square {FINISH}"


@pytest.fixture
def logged(tmp_path, monkeypatch):
    """Gives the words of the model's log lines of one kind."""
    monkeypatch.setenv("TOY_LOG", str(tmp_path / "log"))
    return lambda kind: [
        line.split()[1:] for line in (tmp_path / "log").read_text().splitlines() if line.startswith(kind)
    ]


def assert_squared(path, **options):
    ds = shardkit.open(path, finish=finish, **options)
    for batch in Loader(ds, 5, epochs=1):
        done = ds.finish(batch)
        assert (done["square"] == batch["number"] ** 2).all() and (done["pair"][:, 1] == -batch["number"]).all()
    assert ds.table("square = number * number AND word = 'n' || number").num_rows == len(ds)


def test_a_model_runs_in_batches_and_only_its_bytes_are_written(out, logged):
    run("remove out --where 'number = 100'")
    before = tree(out)
    said = run(f"add out {SQUARE} --batch-size 4 --workers 0")
    assert "Added pair int32[2], square int32[], word text[] to 23 rows of out as version 3." in said
    assert len(logged("start")) == 1 and sorted(int(size) for (size,) in logged("batch")) == [1, 2, 2, 2, 4, 4, 4, 4]
    after = tree(out)
    assert all(after[name] == data for name, data in before.items())
    new = {name: len(data) for name, data in after.items() if data and name not in before}
    assert sum(size for name, size in new.items() if "/c/" in name) == 24 * (12 + 8) + 4 * 16
    assert_squared(out)
    assert "pair" not in shardkit.open(out, version=2)[0] and "is up to date" in run(f"add out {SQUARE}")
    assert "has a column 'pair' already" in run(f"add out {SQUARE} --set fail_at=1 --workers 0", 2)
    run(f"add out {SQUARE} --workers 0 --replace")
    assert_squared(out)
    assert_squared(out, version=3)
    assert "pair    int32[2]" in run("info out") and "word    only in the table" in run("info out")
    assert_sound(out)


def test_a_failed_run_goes_on_where_it_stopped(out, logged, monkeypatch):
    said = run(f"add out {SQUARE} --set fail_at=603 --workers 0", 1)
    assert "Square failed while working on rows 18 to 23: ValueError: an unlucky number, at changes.py" in said
    assert shardkit.open(out).version == 1 and len(logged("batch")) == 3
    run("remove out --where 'number = 100' --purge")  # which costs only that shard's work
    monkeypatch.setenv("TOY_MENDED", "1")
    run(f"add out {SQUARE} --set fail_at=603 --workers 0")
    assert len(logged("batch")) == 5 and not (out / ".changes").exists()
    assert_squared(out)


def test_parts_are_joined_by_finalize(out):
    run(f"add out {SQUARE} --workers 0 --part 1/2")
    assert "lacks 2 shards of 4" in run("finalize out", 1)
    run(f"add out {SQUARE} --workers 0 --part 2/2")
    assert "as version 2" in run("finalize out")
    assert_squared(out)


def test_appended_rows_lack_the_column_until_the_same_add_fills_it_in(out, tmp_path, logged):
    run(f"add out {SQUARE} --workers 0")
    assert "The new rows lack pair, square, word" in build_tagged(
        write_inputs(tmp_path / "inputs", [7]), "out", "--append"
    )
    with pytest.warns(UserWarning, match="leave out pair, square"):
        ds = shardkit.open(out)
    assert "square" not in ds[0] and ds.table("square IS NULL")["source"].unique().to_pylist() == ["7.num"]
    with pytest.raises(UsageError, match="run its `shardkit add` again"):
        shardkit.open(out, fields=["pair"])
    assert "to 4 rows" in run(f"add out {SQUARE} --workers 0") and len(logged("batch")) == 5
    assert_squared(out)


class Scaled:
    fields = ("number",)

    def __init__(self, file=None):
        self.layers = [{"scale": np.load("scale.npy")}] if file is None else float(Path(file).read_text())

    def __call__(self, batch):
        return {"scaled": batch["number"] * (self.layers if type(self.layers) is float else self.layers[0]["scale"])}


@pytest.mark.parametrize("more", ["", "--set file=scale.txt"])
def test_a_column_never_mixes_the_weights_of_two_models(out, tmp_path, more):
    def add(scale, options="", status=0, path="out"):
        np.save("scale.npy", scale)
        Path("scale.txt").write_text(str(scale))
        return run(f"add {path} --model {__name__}:Scaled --workers 0 {more} {options}", status)

    shutil.copytree(out, "other")
    add(2, "--part 1/2")
    add(3, "--part 2/2")
    assert "without --part" in run("finalize out", 1)
    add(3)
    assert len(shardkit.open(out).table("scaled = 3 * number")) == 24 and "up to date" in add(3)
    assert "add --replace" in add(4, status=2)
    add(4, path="other")
    assert "different weights" in run("merge out other -o both", 1)
    build_tagged(write_inputs(tmp_path / "inputs", [7]), "out", "--append")
    assert "add --replace" in add(4, status=2)
    add(4, "--replace")
    assert len(shardkit.open(out).table("scaled = 4 * number")) == 28


class Side:
    def __call__(self, batch):
        return {"side": np.full(len(batch["row"]), batch["pixel_values"].shape[-1])}


def test_a_model_gets_batches_as_the_options_of_finish_make_them():
    Image.new("RGB", (8, 8)).save("a.png")
    build("a.png", "out", recipe="image", settings={"size": 16}, workers=0)
    add = f"add out --model {__name__}:Side --workers 0 --finish-set"
    for wrong in ("sise=8", "size=0", "crop_position=left"):
        assert "--finish-set cannot be used" in run(f"{add} {wrong}", 2) and not Path("out/.changes").exists()
    run(f"{add} size=8,24")
    assert shardkit.open("out")[0]["side"] == 24 and "add --replace" in run(f"{add} size=8", 2)


def test_each_worker_has_its_own_gpu_and_loads_the_model_once(out, logged, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3,5,6")
    assert "this machine shows 3 GPUs" in run(f"add out {SQUARE} --gpus 4", 2)
    run(f"add out {SQUARE} --gpus 2")
    assert sorted(gpu for _, gpu in logged("start")) == ["3", "5"] and len(logged("batch")) == 4
    assert_squared(out)


ON_RAY = """
import sys, ray
from ray.cluster_utils import Cluster
from shardkit._workers import cluster as executor
from tests.support.changes import FINISH, run
executor._POLL_S, executor._JOINING_S = 0.2, 0
cluster = Cluster()
try:
    options = {"node_ip_address": "127.0.0.1", "object_store_memory": 80 << 20, "include_log_monitor": False}
    cluster.add_node(num_cpus=4, num_gpus=2, include_dashboard=False, no_monitor=True, **options)
    ray.init(cluster.address)
    add = f"add {sys.argv[1]} --model tests.support.changes:Square {FINISH} --executor ray"
    assert run(add + " --gpus 3", 2).rstrip().endswith("; use --gpus 2")
    run(add)
finally:
    ray.shutdown()
    cluster.shutdown()
"""


def test_ray_tasks_ask_for_a_gpu_and_keep_their_model(tmp_path, logged, monkeypatch):
    build_tagged(write_inputs(tmp_path / "inputs", range(1, 19)), "out")
    monkeypatch.delenv("RAY_ADDRESS", raising=False)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    with tempfile.TemporaryDirectory(dir="/tmp", ignore_cleanup_errors=True) as short:  # it holds Unix sockets
        for key, value in (offline_environment(short) | {"RAY_TMPDIR": short}).items():
            monkeypatch.setenv(key, value)
        subprocess.run([sys.executable, "-c", ON_RAY, tmp_path / "out"], cwd=CHECKOUT, check=True, timeout=600)
    gpus = [gpu for _, gpu in logged("start")]
    assert set(gpus) <= {"0", "1"} and len(gpus) <= 4 < len(logged("batch")) == 12
    assert_squared("out")


class Shown:
    fields = ("shown",)

    def __call__(self, batch):
        return {"own": batch["shown"], "place": batch["row"]}


class Wrong:
    fields = ("number",)

    def __init__(self, how):
        self._how = how

    def __call__(self, batch):
        size = len(batch["number"])
        return {
            "list": [1],
            "short": {"a": [1.0]},
            "uneven": {"a": np.zeros((size, size))},
            "objects": {"a": [{}] * size},
            "taken": {"number": batch["number"]},
            "nan": {"a": np.where(batch["number"] == 100, np.nan, 1)},
        }[self._how]


def test_a_model_sees_each_rows_own_data_and_number(tmp_path):
    build_tagged(write_inputs(tmp_path / "inputs", range(1, 4)), "out", recipe=PAIRED)
    run(f"remove out --where 'number = 100' --recipe {PAIRED}")
    run(f"add out --model {__name__}:Shown --workers 0")
    assert shardkit.open("out").table("own = number AND place = row").num_rows == 11


@pytest.mark.parametrize(
    ("how", "status", "message"),
    [
        ("list", 1, "must return a dict"),
        ("short", 1, "its first axis must be the 4 rows"),
        ("uneven", 1, "float64[4] for one batch, and a float64[2] for another"),
        ("objects", 1, "other than an array of numbers"),
        ("taken", 2, "has a field or key 'number' of its own"),
        ("nan", 0, "a holds NaN or infinity in 1 row"),
    ],
)
def test_what_a_model_returns_is_checked(out, how, status, message):
    assert message in run(f"add out --model {__name__}:Wrong --set how={how} --batch-size 4 --workers 0", status)


DINO = """
import torch, transformers
from shardkit.builders import models

class Embed(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.model = models.load_model(transformers.AutoModel, "facebook/dinov2-small")

    def forward(self, batch):
        states = self.model(batch["src"]).pooler_output
        return {"embedding": states, "norm": states.norm(dim=1), "rough": states[:, :2].bfloat16()}
"""


def test_dinov2_embeddings_equal_those_of_the_library(tmp_path):
    import torch
    import transformers

    for index in range(5):
        (tmp_path / f"images/{index % 2}").mkdir(parents=True, exist_ok=True)
        pixels = np.random.default_rng(index).integers(256, size=(56, 56, 3), dtype=np.uint8)
        Image.fromarray(pixels).save(tmp_path / f"images/{index % 2}/{index}.png")
    settings = {"image_height": 56, "image_width": 56, "patch_size": 14, "pixels": "exact"}
    build("images", "vit", recipe="vit", settings=settings, workers=0)
    (tmp_path / "dino_model.py").write_text(DINO)
    run("add vit --model dino_model:Embed --batch-size 3 --workers 0")
    ds = shardkit.open("vit")
    stored = next(iter(Loader(ds, 5, shuffle=False)))
    batch = ds.finish(stored)
    with torch.no_grad():
        model = transformers.AutoModel.from_pretrained("facebook/dinov2-small")
        expected = model(torch.from_numpy(batch["src"])).pooler_output.numpy()
    np.testing.assert_allclose(batch["embedding"], expected, atol=1e-3)
    np.testing.assert_allclose(ds.table()["norm"], np.linalg.norm(expected, axis=1), rtol=1e-4)
    np.testing.assert_array_equal(jax.jit(ds.finish)(stored)["embedding"], batch["embedding"])
    assert batch["rough"].dtype.name == "bfloat16" and shardkit.verify("vit").ok
    only = shardkit.open("vit", fields=["embedding", "label"])
    assert set(only.finish(next(iter(Loader(only, 2))))) == {"embedding", "label", "row", "view", "valid"}
    (tmp_path / "src.csv").write_text("row,src\n0,1")
    assert "field or key 'src'" in run("add vit --table src.csv --on row", 2)


def test_only_the_named_fields_are_read(tmp_path):
    whole = every_kind(tmp_path / "all")
    implied = {"Frames/mel": ["Frames/mel/length"], "mask": ["mask/length"], "crop": ["start", "wave/length"]}
    for name in (field.name for field in EVERY_KIND if field.name not in ("note", "wave")):
        shutil.copytree("all", "some")
        for unread in {"big", "wide"} - {name}:
            for path in Path("some").glob(f"shards/*/{unread}"):
                shutil.rmtree(path)
        for batch in Loader(shardkit.open("some", fields=[name]), 5, epochs=1):
            assert set(batch) == {name, *implied.get(name, ()), "row", "view", "valid"}
            assert batch[name][0].tobytes() == whole.get(batch["row"][0], batch["view"][0])[name].tobytes()
        shutil.rmtree("some")
    for wrong in (["note"], ["nothing"], "x", []):
        with pytest.raises(UsageError, match="field"):
            shardkit.open("all", fields=wrong)


def test_in_a_bucket_only_the_named_fields_are_fetched(out, s3, tmp_path):
    url = s3.upload(out, "out")
    run(f"add {url} {SQUARE} --workers 0")
    for fields in (["pair"], ["square", "run"]):
        ds = shardkit.open(url, fields=fields, cache="cache", cache_limit="400kB")
        assert len(epoch(ds, fields[0])) == 24 and not list((tmp_path / "cache").rglob("payload"))
    assert ds.describe(0) == shardkit.open(out).describe(0)
    assert_squared(url, cache="cache")


def test_a_mix_keeps_working_when_one_dataset_gains_a_column(out, tmp_path):
    shutil.copytree(out, "other")
    run(f"add out {SQUARE} --workers 0")
    with pytest.warns(UserWarning, match="the mix leaves out pair, square"):
        both = shardkit.mix([shardkit.open("out"), shardkit.open("other")])
    assert sorted(epoch(both)) == sorted(2 * numbers(out))
    run(f"add other {SQUARE} --workers 0")
    both = shardkit.mix([shardkit.open(path, fields=["square"]) for path in ("out", "other")])
    assert sorted(epoch(both, "square")) == sorted(2 * [number**2 for number in numbers(out)])
    with pytest.raises(shardkit.ShardkitError, match="the same `fields`"):
        shardkit.mix([shardkit.open("out", fields=["square"]), shardkit.open("other", fields=["square", "run"])])


LINES = [("1.num", 0.5, 3, "café"), ("2.num", 1.25, 4, "007"), ("9.num", 2.0, 5, "x")]


@pytest.mark.parametrize("form", ["csv", "spreadsheet", "tsv", "jsonl", "parquet"])
def test_a_table_is_joined_as_people_save_it(out, tmp_path, form):
    names, path = ("source", "quality", "stars", "note"), tmp_path / f"given.{form.replace('spreadsheet', 'CSV')}"
    records = [dict(zip(names, line, strict=True)) for line in LINES]
    if form == "spreadsheet":
        lines = [f"{s};{str(q).replace('.', ',')};{n};{t};" for s, q, n, t in LINES]
        path.write_bytes(
            "\r\n".join(["Ratings;;", "", "File Name;quality;stars;note;", *lines, ";;;"]).encode("utf-16")
        )
    elif form == "jsonl":
        path.write_text("\n".join(map(json.dumps, records)))
    elif form == "parquet":
        pq.write_table(pa.Table.from_pylist(records), path)
    else:
        path.write_text(
            "\n".join(("," if form == "csv" else "\t").join(map(str, line)) for line in [names, *LINES, LINES[0]])
        )
    said = run(f"add out --table {path.name} --on source")
    assert "8 of 24 rows found a line" in said and "Lines without a row: 1" in said
    assert (
        "stars is only in the table, since some rows have no value" in said and "NaN where a row has no quality" in said
    )
    ds, known = shardkit.open(out), {line[0]: line for line in LINES}
    for row, line in enumerate(ds.table(columns=names).to_pylist()):
        assert tuple(line.values()) == known.get(line["source"], (line["source"], None, None, None))
        np.testing.assert_equal(ds[row]["quality"], np.nan if line["quality"] is None else line["quality"])
    assert_sound(out)


def test_arrays_labels_and_corrections_from_a_table(out, tmp_path):
    ids = numbers(out)
    columns = {
        "id": ids,
        "vector": [[n, 0.5] for n in ids],
        "even": [n % 2 == 0 for n in ids],
        "big": [n << 40 for n in ids],
    }
    pq.write_table(pa.table(columns).take(list(range(23, -1, -1))), "given.parquet")
    assert "big is only in the table" in run("add out --table given.parquet --on number=id")
    batch = next(iter(Loader(shardkit.open(out), 24)))
    assert (batch["vector"][:, 0] == batch["number"]).all() and (batch["even"] == (batch["number"] % 2 == 0)).all()
    run("rows out --columns row,source,score -o scores.csv")
    (tmp_path / "scores.csv").write_text((tmp_path / "scores.csv").read_text().replace("0.1", "0.9"))
    assert "add --replace" in run("add out --table scores.csv --on row", 2)
    run("add out --table scores.csv --on row --replace")
    (tmp_path / "even.csv").write_text("\n".join(["row,even", *(f"{row},0.5" for row in range(24))]))
    run("add out --table even.csv --on row --replace")
    ds = shardkit.open(out)
    assert ds.table("score = 0.9")["source"].unique().to_pylist() == ["1.num"]
    assert ds[3]["even"] == 0.5 and ds[3]["vector"].tolist() == [ids[3], 0.5] and set(epoch(ds, "even")) == {0.5}


@pytest.mark.parametrize(
    ("text", "on", "message"),
    [
        ("source,a\n/data/1.num,1", "source", "it has '/data/1.num' where the dataset has values such as"),
        ("source,a\n1.num,1\n1.num,2", "source", "'1.num' has a '1' and '2'"),
        ("source,a\n1.num,1,2", "source", "line 2: it has more cells"),
        ("1.num,1", "source", "has no header with the column to join on"),
        ("source,a\n", "source", "has no rows"),
        ("name,a\n1.num,1", "name", "has no column 'name'"),
        ("source,Score\n1.num,1", "source", "has a column 'score' already"),
    ],
)
def test_a_table_that_cannot_be_joined_changes_nothing(out, tmp_path, text, on, message):
    (tmp_path / "given.csv").write_text(text)
    before = tree(out)
    assert message in run(
        f"add out --table given.csv --on {on}", 2 if "has no column" in message or "already" in message else 1
    )
    assert tree(out) == before


def test_rows_are_numbered_in_each_split(tmp_path):
    build_tagged(write_inputs(tmp_path / "inputs", range(1, 9)), "out", "--holdout 0.4")
    run("remove out --where 'number % 100 = 1'")
    (tmp_path / "a.csv").write_text("row,a\n0,1")
    assert "needs a column `split`" in run("add out --table a.csv --on row", 2)
    (tmp_path / "a.csv").write_text("split,row,a\nvalidation,1,1.5")
    assert "add --version 2" in run("add out --table a.csv --on row", 2)
    run("add out --table a.csv --on row --version 2")
    train, validation = (shardkit.open("out", split) for split in ("train", "validation"))
    assert not train.table("a > 0") and validation.table("a > 0")["number"].to_pylist() == [numbers(validation)[1]]
    assert sorted(numbers(train) + numbers(validation)) == [100 * i + n for i in range(1, 9) for n in (0, 2, 3)]


@pytest.mark.parametrize(
    ("cell", "cause"), [("n/a", "'n/a' is not"), ('"1,234"', "'1,234' is not"), ('"0,5"', "alike")]
)
def test_a_column_of_numbers_that_stays_text_is_explained(out, tmp_path, cell, cause):
    (tmp_path / "given.csv").write_text(f"source,a,b\n0.num,0.5,x\n1.num,{cell},y\n2.num,2,3")
    (note,) = [line for line in run("add out --table given.csv --on source").splitlines() if "is text" in line]
    assert note.startswith("a is text") and cause in note


def with_column(path, name, values):
    """Add a column to a file that `rows` wrote, as a user's script would."""
    if path.endswith(".parquet"):
        return pq.write_table(pq.read_table(path).append_column(name, pa.array(values)), path)
    with open(path, newline="", encoding="utf-8") as file:
        lines = list(csv.DictReader(file) if path.endswith(".csv") else map(json.loads, file))
    lines = [line | {name: value} for line, value in zip(lines, values, strict=True)]
    with open(path, "w", newline="", encoding="utf-8") as file:
        if path.endswith(".csv"):
            return csv.writer(file).writerows([lines[0], *(line.values() for line in lines)])
        return file.writelines(json.dumps(line) + "\n" for line in lines)


NAMES = [
    "a",
    " a",
    "a\t",
    "'=a",
    "=a",
    "a\rb",
    "a\r\nb",
    "a\n\nb",
    "a b",
    '"a"',
    '" a"',
    "\ufeffa",
    "a\udcff",
    "007",
    "7",
]


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "parquet"])
def test_every_file_that_rows_writes_joins_back(suffix):
    with shardkit.Writer("out") as writer:
        for n, name in enumerate(NAMES):
            parts = [{"source": name, "start_s": None if n % 2 else n}, {"source": "shared"}]
            origin = {"name": name, "=tags": [name], "odd": n % 2 == 1, "gap": n or None, "parts": parts}
            writer.add({"third": np.float32(n / 3)}, origin=origin)
    keys = ["id", "row", "name", "source", "third", "source --on start_s", "odd --on gap"]
    for index, key in enumerate(keys):
        run(f"rows out -o all.{suffix}" + (" --columns name" if key == "name" else ""))
        with_column(f"all.{suffix}", f"new{index}", list(range(len(NAMES))))
        assert f"Added new{index} to" in run(f"add out --table all.{suffix} --on {key}")
        assert shardkit.open("out").table()[f"new{index}"].to_pylist() == list(range(len(NAMES)))


def test_row_numbers_join_only_if_they_are_known_to_be_of_this_version(out):
    def add(columns, more="", status=0, version=1):
        run(f"rows out --version {version} --columns {columns} -o old.csv")
        with_column("old.csv", "new", numbers(out, version=version))
        return run(f"add out --table old.csv {more or '--on row'} --replace", status)

    run("remove out --where 'row = 5'")
    for columns in ("row", "row,id", "row,source", "row,license"):
        assert "--on id" in add(columns, status=2)
    assert "version 1 of out may number" in add("row", "--on row --version 1", 2)
    for columns, more, version in [("row,id", "--on id", 1), ("row,half", "", 2), ("row", "--on row --version 2", 2)]:
        add(columns, more, version=version)
        assert len(shardkit.open(out).table("new = number")) == 23
    Path("first.csv").write_text("row,first\n4,1")
    run("add out --table first.csv --on row")


def test_an_id_of_the_users_is_called_input_id(out):
    Path("own.csv").write_text("source,id\n1.num,abc")
    run("add out --table own.csv --on source")
    Path("more.csv").write_text("id,stars\nabc,5")
    advice = run("add out --table more.csv --on id", 1).rpartition("try ")[2].rstrip(")\n")
    run(f"add out --table more.csv {advice}")
    assert len(shardkit.open(out).table("input_id = 'abc' AND stars = 5")) == 4
    for where in ("id = 'abc'", "id != 'abc'", "id = 5"):
        assert "is called input_id" in run(f'remove out --where "{where}"', 2)
    run(f"export out -o parquet {FINISH} --workers 0")
    assert pq.read_table("parquet/data")["id"].to_pylist() == shardkit.open(out).table()["id"].to_pylist()


def test_rows_without_a_line_keep_their_values_and_appended_rows_are_filled_in(out, tmp_path):
    def add(files, factor, more="", status=0):
        lines = ({"source": f"{n}.num", "stars": n * factor, "pair": [n / 10, factor]} for n in files)
        Path("given.jsonl").write_text("\n".join(map(json.dumps, lines)))
        return run(f"add out --table given.jsonl --on source {more}", status)

    add(range(1, 8), 1)
    build_tagged(write_inputs(tmp_path / "inputs", [7]), "out", "--append")
    add(range(1, 8), 1)
    assert "add --replace" in add([2], 10, status=2) and "is up to date" in add([2], 1)
    assert "4 values of pair changed" in add([2], 10, "--replace")
    for batch in Loader(shardkit.open(out), 28, epochs=1):
        files = batch["number"] // 100
        factors = np.where(files == 2, 10, 1)
        np.testing.assert_array_equal(batch["stars"], files * factors)
        np.testing.assert_allclose(batch["pair"], np.stack([files / 10, factors], 1), rtol=1e-6)
    Path("fix.csv").write_text("source,license\n1.num,new")
    run("add out --table fix.csv --on source --replace")
    assert [len(shardkit.open(out).table(f"license = '{name}'")) for name in ("new", "cc", "own")] == [4, 12, 12]


@pytest.mark.parametrize(("given", "name"), [("text", "text"), ("text", "captions"), ("label", "label_name")])
def test_a_column_that_batches_are_made_from_is_left_to_update(given, name):
    Image.new("RGB", (8, 8)).save("a.png")
    Path("list.csv").write_text(f"path,{given}\na.png,cat")
    build("list.csv", "out", recipe="image", settings={"size": 16}, workers=0)
    Path("fix.csv").write_text(f"source,{name}\na.png,dog")
    assert "`shardkit update`" in run("add out --table fix.csv --on source --replace", 2)


def test_accents_match_in_either_form_and_a_point_beside_decimal_commas_is_not_guessed():
    with shardkit.Writer("out") as writer:
        for name in ("caf\xe9", "the\u0301"):
            writer.add({"x": 1}, origin={"source": name})
    Path("a.csv").write_text("source;score;views\ncafe\u0301;0,5;1.200\nth\xe9;1,5;7", "utf-8")
    assert "views is text" in run("add out --table a.csv --on source")
    assert shardkit.open("out").table()["score"].to_pylist() == [0.5, 1.5]
