import json
import os
import subprocess
from itertools import chain

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader, DistributedSampler, IterableDataset, random_split

import shardkit
from shardkit import Loader, ShardkitError
from shardkit.readers.torch import batches
from tests.support.datasets import assert_every_kind, column, every_kind, numbered, take
from tests.support.leaks import Leaks


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    return numbered(tmp_path_factory.mktemp("torch") / "data", 203, rows_a_shard=30, views=3)


def test_every_type_arrives_and_kept_batches_stay_as_they_were(tmp_path):
    kept = list(batches(Loader(every_kind(tmp_path / "data", 24), 4, epochs=2), "cpu"))
    types = {key: kept[0][key].dtype for key in ("half", "mask", "row", "valid")}
    assert types == {"half": torch.bfloat16, "mask": torch.uint16, "row": torch.int64, "valid": torch.bool}
    for batch in kept:
        for slot in range(4):
            example = {key: value[slot].double().numpy() for key, value in batch.items()}
            assert_every_kind(example, int(batch["view"][slot]))


def test_devices(dataset):
    assert next(batches(Loader(dataset, 8), "meta"))["x"].is_meta
    for device, message in [("cuda:99", "torch sees"), ("gpu", "such as 'cpu'")]:
        with pytest.raises(ShardkitError, match=message):
            batches(Loader(dataset, 8), device)
    with pytest.raises(ShardkitError, match=r"takes a shardkit\.Loader"):
        batches(dataset, "cpu")


def test_prefetched_batches_do_not_count(dataset):
    loader, expected = Loader(dataset, 8, prefetch=16), take(Loader(dataset, 8), 9)
    feed = batches(loader, "cpu")
    seen = [next(feed), *take(feed, 2), *take(feed, 2)]
    resumed = batches(Loader(dataset, 8), "cpu")
    resumed.load_state_dict(json.loads(json.dumps(loader.state_dict())))
    np.testing.assert_array_equal(column(seen + take(resumed, 4), "y"), column(expected, "y"))


def test_one_epoch_starts_over_unless_it_was_placed(dataset):
    loader = Loader(dataset, 8, epochs=1, start_step=20)
    feed = batches(loader, "cpu")
    assert [len(list(feed)), len(take(feed, 2)), len(list(feed)), len(take(feed, 2))] == [6, 2, 26, 2]
    loader.load_state_dict(loader.state_dict())
    assert len(list(feed)) == 24


def test_an_error_in_a_thread_reaches_the_caller(tmp_path):
    dataset = numbered(tmp_path / "data", 300)
    next((tmp_path / "data").rglob("row-records/c/0/0")).unlink()
    leaks = Leaks(tmp_path)
    with pytest.raises(ShardkitError, match="cannot be read"):
        list(batches(Loader(dataset, 8, epochs=1), "cpu"))
    leaks.wait_for_none()


def test_abandoned_iterators_leave_nothing_behind(tmp_path):
    dataset = numbered(tmp_path / "data", 300)
    leaks = Leaks(tmp_path)
    for number in range(500):
        feed = batches(Loader(dataset, 8, epochs=1, fraction=0.1), "cpu")
        next(feed if number % 2 else iter(feed))
    del feed
    leaks.wait_for_none()


@pytest.mark.parametrize("start", ["fork", "spawn"])
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_data_loader_over_a_local_and_a_remote_dataset(web, tmp_path, start):
    local = numbered(web.folder / "data", 40, rows_a_shard=10, views=2)
    remote = shardkit.open(f"{web.url}/data", cache=tmp_path / "cache", cache_limit="150kB")
    assert local[0]["x"] == remote[0]["x"] == 0  # so that a fork inherits maps, and a client that is in use
    both = torch.utils.data.ConcatDataset([local.all_views(), remote.all_views()])
    found = list(DataLoader(both, 16, num_workers=2, multiprocessing_context=start, timeout=300))
    assert column(found, "y").tolist() == 2 * [1000 * x + view for x in range(40) for view in range(2)]
    assert remote[0]["x"] == 0


@pytest.mark.filterwarnings("ignore:.*fork")
def test_workers_that_would_repeat_each_other_are_refused(dataset):
    class Wrapped(IterableDataset):
        def __iter__(self):
            return iter(Loader(dataset, 8))

    with pytest.raises(ShardkitError, match="same batches"):
        next(iter(DataLoader(Wrapped(), None, num_workers=2, multiprocessing_context="fork", timeout=300)))


@pytest.mark.parametrize(
    "misuse",
    [
        lambda feed: DataLoader(feed),
        lambda feed: DataLoader(feed, shuffle=True),
        lambda feed: DataLoader(feed, sampler=[0]),
        lambda feed: DataLoader(feed, sampler=DistributedSampler(feed, 2, 0)),
        lambda feed: random_split(feed, [0.5, 0.5])[0],
    ],
)
def test_batches_are_refused_as_a_dataset(dataset, misuse):
    feed, endless = (batches(Loader(dataset, 8, epochs=epochs), "cpu") for epochs in (1, None))
    with pytest.raises(ShardkitError, match=r"Loop over them directly, or use shardkit\.readers\.transformers"):
        next(iter(misuse(feed)))
    with pytest.raises((ShardkitError, RuntimeError), match=r"Loop over them directly|can't allocate memory"):
        next(iter(misuse(endless)))
    assert (len(feed), len(endless)) == (26, 2**50)


def test_no_float64_goes_to_a_device(tmp_path):
    with shardkit.Writer(tmp_path) as writer:
        for score in (0.1, 1e300):
            writer.add({"score": np.float64(score)})
    ds = shardkit.open(tmp_path)
    on_cpu, on_device = (next(batches(Loader(ds.select([0]), 1), device))["score"] for device in ("cpu", "meta"))
    assert (on_cpu.item(), on_device.dtype) == (0.1, torch.float32)
    with pytest.raises(ShardkitError, match=r"'score' holds the float64 value 1e\+300"):
        next(batches(Loader(ds, 2), "meta"))


def fit(train, validation=None, checkpoint=None, save=None, hooks=False, feed=batches, **options):
    """Train with Lightning. Returns what the steps saw, and the valid rows of each validation."""
    import lightning
    from lightning.pytorch.plugins.environments import LightningEnvironment

    seen, validations = [], []

    class Model(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.weight = torch.nn.Parameter(torch.ones(()))

        def training_step(self, batch):
            seen.append(batch["y"].tolist())
            return (self.weight * batch["x"]).mean()

        def on_validation_start(self):
            validations.append([])

        def validation_step(self, batch):
            validations[-1] += batch["x"][batch["valid"]].tolist()

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.1)

    class Data(lightning.LightningDataModule):
        def train_dataloader(self):
            return feed(train, self.trainer.strategy.root_device)

        def state_dict(self):
            return train.state_dict() if hooks else {}

        def load_state_dict(self, state):
            train.load_state_dict(state)

    trainer = lightning.Trainer(
        accelerator="cpu",
        plugins=[LightningEnvironment()],
        logger=False,
        enable_progress_bar=False,
        enable_model_summary=False,
        enable_checkpointing=bool(save),
        callbacks=[lightning.pytorch.callbacks.ModelCheckpoint(save_top_k=-1, filename="{step}", **save)]
        if save
        else [],
        **options,
    )
    if validation:
        trainer.fit(Model(), batches(train, "cpu"), batches(validation, "cpu"))
    else:
        trainer.fit(Model(), Data(), ckpt_path=checkpoint)
    return seen, validations


@pytest.mark.parametrize(
    ("loader_options", "trainer_options", "save", "steps"),
    [
        ({}, {"max_steps": 9}, {"every_n_train_steps": 4}, [4]),
        ({"epochs": 3}, {"max_epochs": 1}, {"every_n_train_steps": 4}, [8]),
        # From a checkpoint written at an epoch's end, Lightning does not hand a loader its state by itself.
        ({}, {"max_epochs": 3, "limit_train_batches": 3, "hooks": True}, {"every_n_epochs": 1}, [3]),
        ({}, {"max_steps": 9, "hooks": True}, {"every_n_train_steps": 4}, [4]),
        ({}, {"max_epochs": 3, "limit_train_batches": 3}, {"every_n_train_steps": 1}, [2, 3, 4]),
        ({"epochs": 1}, {"max_epochs": 3}, {"every_n_epochs": 1}, [4]),
        ({"epochs": 1}, {"max_epochs": 3}, {"every_n_train_steps": 1}, [4, 6]),
        ({"epochs": 1, "shuffle": False}, {"max_epochs": 3, "hooks": True}, {"every_n_epochs": 1}, [4, 8]),
    ],
    ids=str,
)
@pytest.mark.filterwarnings("ignore")
def test_lightning_resumes_exactly(dataset, tmp_path, loader_options, trainer_options, save, steps):
    whole, _ = fit(Loader(dataset, 64, **loader_options), save=save | {"dirpath": tmp_path}, **trainer_options)
    loader = Loader(dataset, 64, **loader_options)
    assert whole == [batch["y"].tolist() for batch in take(chain(loader, loader, loader), len(whole))]
    for step in steps:
        checkpoint = tmp_path / f"step={step}.ckpt"
        assert fit(Loader(dataset, 64, **loader_options), checkpoint=checkpoint, **trainer_options)[0] == whole[step:]


@pytest.mark.filterwarnings("ignore")
def test_lightning_is_refused_where_it_would_resume_at_the_wrong_batch(dataset, tmp_path):
    with pytest.raises(ShardkitError, match=r"In Lightning, use shardkit\.readers\.torch\.batches"):
        fit(Loader(dataset, 64), feed=lambda loader, _: loader, max_steps=2)
    options, checkpoint = {"max_epochs": 2, "limit_train_batches": 3}, tmp_path / "step=3.ckpt"
    whole, _ = fit(Loader(dataset, 64), save={"every_n_epochs": 1, "dirpath": tmp_path}, **options)
    with pytest.raises(ShardkitError, match="at epoch 1, but the loader is at step 0"):
        fit(Loader(dataset, 64), checkpoint=checkpoint, **options)
    assert fit(Loader(dataset, 64, start_step=3), checkpoint=checkpoint, **options)[0] == whole[3:]


@pytest.mark.filterwarnings("ignore")
def test_lightning_validates_on_every_row_each_time(dataset):
    seen, validations = fit(Loader(dataset, 8), Loader(dataset, 32, epochs=1), max_steps=6, val_check_interval=2)
    assert seen == [batch["y"].tolist() for batch in take(Loader(dataset, 8), 6)]
    assert len(validations[0]) == 64  # the sanity check
    assert [sorted(rows) for rows in validations[1:]] == 3 * [list(range(203))]


_RANK = """
import datetime, json, sys
import torch, torch.distributed as group
import shardkit
from shardkit.readers.torch import batches

path, meeting, rank = sys.argv[1], sys.argv[2], int(sys.argv[3])
dataset = shardkit.open(path)
loader = shardkit.Loader(dataset, 64, epochs=1)  # made before the group is
wrong = shardkit.Loader(dataset, 64, rank=1 - rank, world_size=2)
group.init_process_group("gloo", f"file://{meeting}", datetime.timedelta(seconds=280), 2, rank)
report = {"y": [], "valid": 0}
for batch in batches(loader, "cpu"):
    parts, valid = [torch.empty_like(batch["y"]) for _ in range(2)], batch["valid"].sum()
    group.all_gather(parts, batch["y"])
    group.all_reduce(valid)
    report["y"] += torch.cat(parts).tolist()
    report["valid"] += int(valid)
try:
    batches(wrong, "cpu")
except shardkit.ShardkitError as error:
    report["refused"] = f"says {rank} of 2" in str(error)
print(json.dumps(report | {"state": loader.state_dict()}))
group.destroy_process_group()
"""


def test_two_gloo_processes_share_each_batch(dataset, tmp_path, warm):
    command = [warm / "python", "-c", _RANK, dataset._storage.where, str(tmp_path / "meeting")]
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo"}
    ranks = [subprocess.Popen([*command, str(n)], env=environment, stdout=subprocess.PIPE) for n in range(2)]
    try:
        reports = [json.loads(rank.communicate(timeout=300)[0].splitlines()[-1]) for rank in ranks]
    finally:
        for rank in ranks:
            rank.kill()
    loader = Loader(dataset, 64, epochs=1)
    expected = {"y": column(list(loader), "y").tolist(), "valid": 203, "refused": True, "state": loader.state_dict()}
    assert reports == [expected, expected]
