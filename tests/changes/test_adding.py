"""`shardkit add --model`, and reading only some fields."""

import shutil
import subprocess
import sys
import tempfile
from functools import cached_property
from pathlib import Path

import jax
import numpy as np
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


class Lazy:
    """Loads its network in its first call, and keeps its last result."""

    @cached_property
    def network(self):
        import torch

        network = torch.nn.Module()
        network.register_buffer("scale", torch.from_numpy(np.load("scale.npy")))
        return network

    def __call__(self, batch):
        self.last = batch["number"] * self.network.scale.item()
        return {"scaled": self.last}

    fields = ("number",)


@pytest.mark.parametrize("model", ["Scaled", "Scaled --set file=scale.txt", "Lazy"])
def test_a_column_never_mixes_the_weights_of_two_models(out, tmp_path, model):
    def add(scale, options="", status=0, path="out"):
        np.save("scale.npy", scale)
        Path("scale.txt").write_text(str(scale))
        return run(f"add {path} --model {__name__}:{model} --workers 0 {options}", status)

    shutil.copytree(out, "other")
    add(2, "--part 1/2")
    add(3, "--part 2/2")
    assert "without --part" in run("finalize out", 1)
    add(3)
    assert len(shardkit.open(out).table("scaled = 3 * number")) == 24 and "up to date" in add(3)
    assert "add --replace" in add(4, status=2)
    add(4, path="other")
    assert "different weights" in run("merge out other -o both", 1)
    with pytest.raises(shardkit.ShardkitError, match=r"cannot mix: .*weights that made the column scaled"):
        shardkit.mix([shardkit.open(out), shardkit.open("other")])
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
