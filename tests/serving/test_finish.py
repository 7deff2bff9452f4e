"""Every recipe's finish, under today's idioms of JAX and torch, against its own result in NumPy."""

import re
import subprocess
from functools import partial

import jax
import numpy as np
import pytest
import torch
from jax.sharding import AxisType, NamedSharding, PartitionSpec

import shardkit
from benchmarks.every_recipe import CASES, Maker
from shardkit import ops
from shardkit._encodings import decoding
from shardkit.builders._registry import NAMES
from tests.support.platforms import as_on
from tests.support.xla import OPTIMISED

COLLECTIVES = re.compile(r"all-gather|all-reduce|all-to-all|collective-permute|reduce-scatter")
SINGLE_VALUE_GATHERS = re.compile(r"slice_sizes = array<i64: [1, ]*>")
pytestmark = pytest.mark.filterwarnings("ignore:.*torch.jit")


@pytest.fixture(scope="module")
def maker(tmp_path_factory):
    return Maker(tmp_path_factory.mktemp("every-recipe"), toy=True)


# Another case runs all the code of each of these, so they would add only time.
ALIKE = {"albert", "gsg", "t5", "clip", "vit", "vilt", "s2t", "reserve, exact", "image, one size", "whisper"}
ALIKE |= {"chat, text, packed", "chat, SmolVLM"}


@pytest.fixture(scope="module", params=[name for name in CASES if name not in ALIKE])
def case(request, maker):
    ds, stored = maker.stored(request.param, 4)
    return ds, stored, ds.finish(stored)


def assert_same(found, expected):
    assert jax.tree.structure(found) == jax.tree.structure(expected)
    for (key, values), wanted in zip(jax.tree.leaves_with_path(found), jax.tree.leaves(expected), strict=True):
        rtol = 2e-5 if "input_features" in str(key) else 0  # large filter bank values round differently on some CPUs
        np.testing.assert_allclose(np.asarray(values), wanted, rtol=rtol, atol=2e-4, err_msg=str(key))


def tensors_of(stored, device="cpu"):
    return {key: torch.from_numpy(values).to(device) for key, values in stored.items()}


def test_every_recipe_has_a_case():
    assert {case.recipe for case in CASES.values()} == set(NAMES)


@pytest.mark.parametrize(
    ("axis_type", "platform"), [(AxisType.Explicit, "cpu"), (AxisType.Auto, "cpu"), (AxisType.Auto, "tpu")]
)
def test_on_a_mesh_each_device_finishes_its_own_rows(case, axis_type, platform):
    ds, stored, expected = case
    mesh = jax.make_mesh((2, 2), ("data", "model"), (axis_type, axis_type))
    placed = jax.device_put(stored, NamedSharding(mesh, PartitionSpec("data")))
    with jax.set_mesh(mesh), as_on(platform):
        lowered = jax.jit(lambda batch: ds.finish(batch)).lower(placed)
    compiled = lowered.compile()
    assert not COLLECTIVES.findall(compiled.as_text())
    assert_same(compiled(placed), expected)
    if platform == "tpu":
        assert not SINGLE_VALUE_GATHERS.findall(lowered.as_text())
    if axis_type == AxisType.Explicit:
        for values in jax.tree.leaves(jax.eval_shape(ds.finish, placed)):  # with no mesh set
            assert values.sharding.spec[0] == "data"


def test_a_gather_of_single_values_would_be_seen():
    assert SINGLE_VALUE_GATHERS.findall(jax.jit(lambda x: x[x]).lower(np.arange(4)).as_text())


def test_torch_compiles_it_as_one_graph_and_autocast_changes_nothing(case, monkeypatch):
    ds, stored, expected = case
    monkeypatch.setattr(decoding, "_NUMPY_DEVICES", ())  # decode as on a GPU
    torch.compiler.reset()
    compiled, tensors = torch.compile(ds.finish, fullgraph=True, backend="eager"), tensors_of(stored)
    with torch.autocast("cpu", torch.bfloat16):
        assert_same(compiled(tensors), expected)
        assert_same(ds.finish(tensors), expected)
        halves = ds.finish(tensors, torch.float16)
    assert {values.dtype for values in jax.tree.leaves(halves)}.isdisjoint({torch.bfloat16, torch.float64})


class HostUses(torch.overrides.TorchFunctionMode):
    """Calls that would copy from the host. Those that read a device's values fail on "meta" anyway."""

    def __init__(self):
        super().__init__()
        self.found = []

    def __torch_function__(self, function, types, args=(), kwargs=None):
        given = [x for x in jax.tree.leaves(list(args)) if isinstance(x, torch.Tensor | np.ndarray)]
        if function in (torch.tensor, torch.asarray, torch.as_tensor) or any(str(x.device) == "cpu" for x in given):
            self.found.append(function.__name__)
        return function(*args, **kwargs or {})


def test_after_the_first_batch_nothing_comes_from_the_host(case):
    ds, stored, _ = case
    tensors = tensors_of(stored, "meta")
    ds.finish(tensors)
    with HostUses() as uses:
        ds.finish(tensors, **{"text_ratio": 0.3} if ds.recipe == "interleave" else {})
        torch.tensor([1], device="meta")
    assert uses.found == ["tensor"]


@pytest.mark.parametrize("name", ["reserve, compact", "clip, crops"])
def test_the_lowering_for_a_gpu_gives_the_same_values(maker, name):
    ds, stored = maker.stored(name, 2)
    with as_on("cuda"):
        assert_same(jax.jit(lambda batch: ds.finish(batch), compiler_options=OPTIMISED)(stored), ds.finish(stored))


@pytest.mark.parametrize("name", ["t5", "vilt, dense, crops"])
def test_a_graph_for_a_device_holds_no_tensor_of_the_host(maker, name):
    ds, stored = maker.stored(name, 2)
    devices = set()

    def backend(graph, inputs):
        values = [*inputs, *(node.meta.get("example_value") for node in graph.graph.nodes)]
        devices.update(x.device.type for x in values if isinstance(x, torch.Tensor))
        assert not [node for node in graph.graph.nodes if node.target in (torch.tensor, torch.asarray)]
        return graph

    torch.compiler.reset()
    twice = torch.compile(lambda a, b: (ds.finish(a), ds.finish(b)), fullgraph=True, backend=backend)
    twice(tensors_of(stored, "meta"), tensors_of(stored, "meta"))
    assert devices == {"meta"}


@pytest.mark.parametrize("name", ["reserve, compact", "tts, segments"])
def test_a_compiled_finish_takes_batches_of_other_shapes(maker, name):
    ds = maker.dataset(name)
    torch.compiler.reset()
    compiled = torch.compile(partial(ds.finish, dtype=torch.float32), fullgraph=True, backend="eager")
    for size, trim in ((2, 0), (3, 1)):
        stored = maker.stored(name, size)[1]
        stored |= {
            key: np.pad(stored[key], [(0, 0), (0, trim)] + [(0, 0)] * (stored[key].ndim - 2))
            for key in ("audio", "text")
            if f"{key}/length" in stored and key in stored
        }
        assert_same(compiled(tensors_of(stored)), ds.finish(stored))


def test_it_compiles_at_its_first_call_in_a_process(maker, warm):
    program = """
import sys, torch, shardkit
from shardkit.readers.torch import batches
ds = shardkit.open(sys.argv[1])
stored = next(batches(shardkit.Loader(ds, 2)))
found = torch.compile(ds.finish, fullgraph=True, backend="aot_eager")(stored, dtype="bfloat16")
torch.testing.assert_close(found, ds.finish(stored, dtype="bfloat16"))
"""
    path = maker.dataset("reserve, compact")._storage.where
    done = subprocess.run([warm / "python", "-c", program, path], capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr


def test_leading_axes_may_be_split_anywhere_and_options_traced(maker):
    ds, stored = maker.stored("interleave", 8)
    mesh = jax.make_mesh((2, 2), ("data", "fsdp"), (AxisType.Explicit,) * 2)
    steps = {key: values.reshape(2, 4, *values.shape[1:]) for key, values in stored.items()}
    placed = jax.device_put(steps, NamedSharding(mesh, PartitionSpec(None, ("data", "fsdp"))))
    assert_same(jax.jit(ds.finish)(placed, text_ratio=0.5), ds.finish(steps, text_ratio=0.5))


def own_finish(stored, dtype):
    pixels = ops.decode_dense(stored["pixels"], (35, 50), dtype)
    ids = ops.astype(stored["tokens"], "int32")
    first = ops.take_along_axis(ids, ops.arange(3, like=ids)[None], 1)
    return {
        "half": ops.interpolate(pixels, ops.asarray([[0.5, 2.5]], "float32", like=ids), 2),
        "runs": ops.take_slices(ids, first % 4, 2),
        "padded": ops.pad_or_trim(ops.concatenate([ops.full((len(ids), 1), 7, "int32", like=ids), first], 1), 9, 1),
        "centred": pixels - pixels.sum(0) / len(pixels),  # which needs all the rows
    }


def test_a_finish_of_ones_own_works_on_a_mesh_and_compiles(maker):
    built, stored = maker.stored("clip, dense", 4)
    ds = shardkit.open(built._storage.where, finish=own_finish)
    expected, mesh = ds.finish(stored), jax.make_mesh((4,), ("data",), (AxisType.Explicit,))
    placed = jax.device_put(stored, NamedSharding(mesh, PartitionSpec("data")))
    with jax.set_mesh(mesh):
        assert_same(jax.jit(ds.finish)(placed), expected)
    assert_same(jax.jit(lambda batch: ds.finish(batch))(placed), expected)
    torch.compiler.reset()
    assert_same(torch.compile(ds.finish, fullgraph=True, backend="eager")(tensors_of(stored)), expected)


@pytest.mark.parametrize("name", ["reserve, compact", "clip, crops"])
def test_it_works_inside_a_shard_map_of_ones_own_and_with_64_bits(maker, name):
    ds, stored = maker.stored(name, 2)
    mesh, rows = jax.make_mesh((2,), ("data",), (AxisType.Auto,)), PartitionSpec("data")
    with jax.enable_x64(True):
        found = jax.jit(jax.shard_map(ds.finish, mesh=mesh, in_specs=rows, out_specs=rows))(stored)
    assert_same(found, ds.finish(stored))


def test_outside_jit_it_works_on_a_mesh_too(maker):
    ds, stored = maker.stored("cls", 2)
    mesh = jax.make_mesh((2,), ("data",), (AxisType.Explicit,))
    assert_same(ds.finish(jax.device_put(stored, NamedSharding(mesh, PartitionSpec("data")))), ds.finish(stored))
