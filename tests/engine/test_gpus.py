"""Placing a build's workers on GPUs, and batching its models. The GPUs are only names: the models run on the CPU."""

import os

import numpy as np
import pytest

import shardkit
from shardkit.builders import Row, build, models
from tests.support.changes import Tagged, log, numbers, write_inputs
from tests.support.toy_recipes import report_of, tree


def doubled(values, most):
    if len(values) > most:
        raise RuntimeError("CUDA out of memory")
    if (values == 300).any():
        raise ValueError("an unlucky number")
    log("batch", len(values), os.environ.get("CUDA_VISIBLE_DEVICES"))
    return 2 * values


class Doubling(Tagged):
    inputs_at_once, most = 4, 4

    def load(self, item, job):
        for row in super().load(item, job):
            number = models.batched(doubled, np.array(row.values["number"]), self.most)
            yield Row({**row.values, "number": number}, row.origin)


class Cramped(Doubling):
    most = 3


@pytest.fixture
def batches(tmp_path, monkeypatch):
    monkeypatch.setenv("TOY_LOG", str(tmp_path / "log"))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,7")
    return lambda: [(int(size), gpus) for _, size, gpus in map(str.split, (tmp_path / "log").read_text().splitlines())]


@pytest.mark.parametrize(("gpus", "seen"), [(None, {"4,7", "7,4"}), (2, {"4", "7"})])
def test_each_worker_has_its_own_gpu_and_batches_inputs(tmp_path, batches, gpus, seen):
    build(write_inputs(tmp_path / "in", range(11, 19)), tmp_path / "out", recipe=Doubling, workers=2, gpus=gpus)
    assert sorted(batches()) == sorted(4 * [(4, own) for own in seen])
    assert sorted(numbers(tmp_path / "out")) == [2 * (100 * i + n) for i in range(11, 19) for n in range(4)]


def test_batches_shrink_to_fit_and_a_bad_example_costs_only_its_input(tmp_path, batches, monkeypatch):
    inputs = write_inputs(tmp_path / "in", range(1, 9))
    build(inputs, tmp_path / "batched", recipe=Cramped, workers=0)
    assert max(size for size, _ in batches()) == 3 and sum(size for size, _ in batches()) == 28
    assert [name for name, entry in report_of(tmp_path / "batched").items() if "reason" in entry] == ["3.num"]
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "-1")
    build(inputs, tmp_path / "single", recipe=Cramped, workers=0)
    assert len(shardkit.open(tmp_path / "single")) == 28 and {size for size, _ in batches()[-28:]} == {1}
    assert tree(tmp_path / "single") == tree(tmp_path / "batched")
