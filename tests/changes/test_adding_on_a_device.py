"""What `shardkit add --model` does for a torch module."""

from functools import partial

import numpy as np
import torch

import shardkit
from tests.support.changes import run
from tests.support.objectives import Builder, numbered


class Sums(torch.nn.Module):
    def forward(self, batch):
        return {"total": batch["src"].sum(1)}


class Linear(torch.nn.Module):
    def forward(self, batch):
        return {"total": batch["x"] @ torch.ones(2)}


def test_on_a_gpu_finish_is_compiled_once_for_all_full_batches(tmp_path, monkeypatch):
    built, graphs = Builder(tmp_path)("lm", "\n".join(numbered([5] * 11)), seq_length=8), []
    torch.compiler.reset()
    counting = partial(torch.compile, fullgraph=True, backend=lambda graph, _: graphs.append(graph) or graph)
    monkeypatch.setattr(torch, "compile", counting)
    monkeypatch.setattr("shardkit.readers._compiling.GPU", "cpu")
    run(f"add {built.path} --model {__name__}:Sums --batch-size 4 --workers 0")
    assert shardkit.open(built.path).table()["total"].to_pylist() == built["src"].sum(1).tolist() and len(graphs) == 1


def test_a_field_of_float64_reaches_the_module_as_float32(tmp_path):
    with shardkit.Writer(tmp_path / "data", fields=[shardkit.Field("x", "float64", (2,))]) as writer:
        writer.add({"x": np.array([0.5, 2.0])})
    run(f"add {tmp_path / 'data'} --model {__name__}:Linear --workers 0")
    assert shardkit.open(tmp_path / "data")[0]["total"] == 2.5


def test_a_value_that_float32_cannot_hold_is_refused(tmp_path):
    with shardkit.Writer(tmp_path / "data") as writer:
        writer.add({"x": np.array([0.5, 1e300])})
    said = run(f"add {tmp_path / 'data'} --model {__name__}:Linear --workers 0", status=1)
    assert "'x' holds the float64 value 1e+300" in said and "total" not in shardkit.open(tmp_path / "data")[0]
