import json
import shutil
import subprocess
from itertools import islice
from pathlib import Path

import accelerate
import numpy as np
import pytest
import torch
import transformers

import shardkit
from shardkit import Field, Loader, ShardkitError, UsageError
from shardkit.builders import build
from shardkit.readers._prefetch import Prefetcher
from shardkit.readers.torch import batches
from shardkit.readers.transformers import Seq2SeqTrainer, Trainer
from tests.support.leaks import Leaks
from tests.support.objectives import numbered
from tests.trainer.models import tiny, video_folder, whisper_rows
from tests.trainer.runs import SAVING, Run, arguments

TWO_EPOCHS = {"num_train_epochs": 2, "gradient_accumulation_steps": 2}  # of three steps, with 8 rows in each


def finished(loader, steps):
    stored = islice(batches(loader), steps)
    return [loader.dataset.finish(each, keys="transformers") for each in stored]


def rows(calls):
    return [row for call in calls for row in call]


def rows_of(loader, steps):
    return rows(batch["input_ids"].tolist() for batch in finished(loader, steps))


@pytest.fixture(scope="module")
def whole(ds, tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs") / "one"
    return Run(ds, folder, **TWO_EPOCHS, **SAVING), folder


def test_it_ends_with_the_weights_of_a_plain_loop(ds, whole):
    model = tiny("LlamaForCausalLM")
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    for step, batch in enumerate(finished(Loader(ds, 8, seed=5), 6)):
        optimizer.param_groups[0]["lr"] = 0.1 * (1 - step / 6)
        model(input_ids=batch["input_ids"], labels=batch["labels"]).loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    run, _ = whole
    torch.testing.assert_close(run.weights, torch.nn.utils.parameters_to_vector(model.parameters()))
    assert [len(call) for call in run.seen] == 12 * [4] and run.trainer.state.epoch == 2
    assert len(set(map(tuple, rows(run.seen)[:23]))) == 23


def test_a_resumed_run_is_the_unbroken_one_and_reads_no_earlier_batch(ds, tmp_path, monkeypatch):
    options = {**TWO_EPOCHS, "dropout": 0.3, "optim": "adamw_torch"}
    unbroken, read, original = Run(ds, tmp_path, **options, **SAVING), [], Prefetcher._read
    monkeypatch.setattr(Prefetcher, "_read", lambda *given: read.append(given[-1].step) or original(*given))
    for step in (1, 2, 3, 4):
        read.clear()
        resumed = Run(ds, tmp_path, tmp_path / f"checkpoint-{step}", **options)
        assert resumed.seen == unbroken.seen[2 * step :] and min(read) == step
        assert torch.equal(resumed.weights, unbroken.weights) and resumed.trainer.state.epoch == 2


def test_the_last_checkpoint_resumes_with_a_step_divided_otherwise(ds, whole, tmp_path):
    shutil.copytree(whole[1] / "checkpoint-2", tmp_path / "checkpoint-2")
    resumed = Run(ds, tmp_path, True, num_train_epochs=2, per_device_train_batch_size=8)
    assert rows(resumed.seen) == rows(whole[0].seen[4:])
    torch.testing.assert_close(resumed.weights, whole[0].weights)


def test_two_processes_train_resume_and_predict_as_one_does(built, whole, warm):
    run, folder = whole[0], whole[1].parent
    command = [warm / "python", "-m", "tests.trainer.runs", built.path, folder]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True, timeout=900)
    assert done.returncode == 0, done.stderr
    reports = [torch.load(folder / f"{rank}.pt", weights_only=False) for rank in range(2)]
    steps = np.reshape(run.seen, (6, 2, 4, -1))  # as each rank has its half of each step
    batch = built.ds.finish({key: torch.from_numpy(x) for key, x in built.stored.items()}, keys="transformers")
    with torch.no_grad():
        expected = tiny("LlamaForCausalLM")(input_ids=batch["input_ids"], labels=batch["labels"])
    for rank, report in enumerate(reports):
        for name, first in [("two", 0), ("again", 2), ("wider", 4)]:
            assert rows(report[name]["seen"]) == rows(steps[first:, rank].tolist())
            torch.testing.assert_close(report[name]["weights"], run.weights)
        assert torch.equal(report["again"]["weights"], report["two"]["weights"])
        for logits, labels, loss in (report[size] for size in (4, 5, 7)):
            np.testing.assert_array_equal(labels, batch["labels"])
            np.testing.assert_allclose(logits[:, :9], expected.logits[:, :9], atol=1e-4)
            assert loss == pytest.approx(expected.loss.item(), rel=1e-5)
    narrower = Run(built.ds, folder / "narrower", folder / "two/checkpoint-1", **TWO_EPOCHS)
    assert narrower.seen == run.seen[2:]
    torch.testing.assert_close(narrower.weights, run.weights)


def test_other_data_or_another_order_is_refused(ds, make, whole, tmp_path):
    other, checkpoint = make("lm", "\n".join(numbered([7] * 23, 500)), seq_length=10).ds, whole[1] / "checkpoint-2"
    for data, changes, message in [
        (other, {}, "has dataset"),
        (ds.select(range(20)), {}, "another selection"),
        (ds, {"per_device_train_batch_size": 2}, "batch_size 8, but this loader has 4"),
        (ds, {"gradient_accumulation_steps": 1}, "batch_size 8, but this loader has 4"),
        (ds, {"data_seed": 6}, "seed 5"),
    ]:
        with pytest.raises(ShardkitError, match=f"checkpoint-2: .*{message}.*ignore_data_skip"):
            Run(data, tmp_path, checkpoint, **TWO_EPOCHS | changes)

    # The way out that the error gives. Its own checkpoints resume as well.
    moved = Run(Loader(other, 8, start_step=9), tmp_path, checkpoint, ignore_data_skip=True, **TWO_EPOCHS, **SAVING)
    assert rows(moved.seen) == rows_of(Loader(other, 8, start_step=9), 4)
    assert Run(Loader(other, 8), tmp_path, tmp_path / "checkpoint-4", **TWO_EPOCHS).seen == moved.seen[4:]
    (tmp_path / "checkpoint-4/shardkit_loader.json").unlink()
    with pytest.raises(ShardkitError, match=r"shardkit_loader\.json cannot be read"):
        Run(Loader(other, 8), tmp_path, tmp_path / "checkpoint-4", **TWO_EPOCHS)


def test_a_dataset_that_grew_resumes_at_its_old_version(make, tmp_path):
    old = make("lm", "\n".join(numbered([7] * 10)), seq_length=10)
    unbroken = Run(old.ds, tmp_path, num_train_epochs=2, **SAVING)
    build([str(make.file("more.txt", "\n".join(numbered([7] * 9, 900))))], old.path, append=True, workers=0)
    assert len(shardkit.open(old.path)) == 19
    assert (
        Run(shardkit.open(old.path), tmp_path, tmp_path / "checkpoint-2", num_train_epochs=2).seen == unbroken.seen[2:]
    )


def test_a_mix_a_loader_and_max_steps(ds, make, tmp_path):
    other = make("lm", "\n".join(numbered([7] * 5, 500)), seq_length=10)
    leaks = Leaks(other.path)
    mixed = shardkit.mix([ds, other.ds], {0: [1, 1], 3: [1, 0]})
    run = Run(mixed, tmp_path, max_steps=9, **SAVING)
    assert rows(run.seen) == rows_of(Loader(mixed, 4, seed=5), 9)
    assert Run(mixed, tmp_path, tmp_path / "checkpoint-2", max_steps=9).seen == run.seen[2:]
    loader = Loader(other.ds, 4, seed=1, threads=2)
    for given in (loader, batches(loader)):
        assert rows(Run(given, tmp_path, num_train_epochs=1.5).seen) == rows_of(Loader(other.ds, 4, seed=1), 3)
    leaks.wait_for_none()


def test_a_callback_may_evaluate_and_look_at_batches(ds, whole, tmp_path):
    class Looks(transformers.TrainerCallback):
        def on_step_end(self, *_, train_dataloader, **__):
            next(iter(train_dataloader))

    model = tiny("LlamaForCausalLM")
    args = arguments(tmp_path, eval_strategy="steps", eval_steps=2, **TWO_EPOCHS, **SAVING)
    trainer = Trainer(model, args, train_dataset=ds, eval_dataset=ds, callbacks=[Looks()])
    trainer.train()
    assert torch.equal(torch.nn.utils.parameters_to_vector(model.parameters()), whole[0].weights)
    assert [entry["step"] for entry in trainer.state.log_history if "eval_loss" in entry] == [2, 4, 6]
    assert json.loads((tmp_path / "checkpoint-2/shardkit_loader.json").read_text())["step"] == 2


def test_buckets(tmp_path):
    with shardkit.Writer(tmp_path / "data", fields=[Field("input_ids", "int64", (None,))]) as writer:
        for n in range(40):
            writer.add({"input_ids": np.full(3 + n, 10 + n)})
    ds = shardkit.open(tmp_path / "data", finish=lambda stored: {**stored, "labels": stored["input_ids"]})
    options = {"tokens_per_batch": 200, "buckets": 3}
    loader = Loader(ds, **options, batch_multiple=2)
    run = Run(loader, tmp_path, **TWO_EPOCHS, **SAVING)
    assert len({len(call) for call in run.seen}) == 3 and len({row[0] for row in rows(run.seen)}) == 40
    assert Run(loader, tmp_path, tmp_path / "checkpoint-3", **TWO_EPOCHS).seen == run.seen[6:]
    assert rows(run.seen) == rows(batch["input_ids"].tolist() for batch in islice(loader, len(run.seen) // 2))
    with pytest.raises(UsageError, match="batch_multiple that is a multiple of 3"):
        Run(Loader(ds, **options), tmp_path, gradient_accumulation_steps=3)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"batch_size": 4, "epochs": 1}, "without `epochs`"),
        ({"batch_size": 8}, "batch_size is 8, but an optimizer step takes 4"),
        ({"batch_size": 4, "rank": 1, "world_size": 2}, "process 0 of 1"),
    ],
)
def test_a_loader_that_contradicts_the_arguments_is_refused(ds, tmp_path, options, message):
    with pytest.raises(UsageError, match=message):
        Run(Loader(ds, **options), tmp_path)


@pytest.mark.parametrize("epochs", [None, 1])
@pytest.mark.parametrize("wrap", [batches, lambda loader: loader], ids=["batches", "Loader"])
def test_the_stock_trainer_names_the_right_way(ds, tmp_path, epochs, wrap):
    feed = wrap(Loader(ds, 4, epochs=epochs))
    args = arguments(tmp_path, max_steps=2)  # which it demands first, of an endless Loader
    trainer = transformers.Trainer(tiny("LlamaForCausalLM"), args, train_dataset=feed, eval_dataset=feed)
    for call in (trainer.train, trainer.evaluate):
        with pytest.raises((UsageError, RuntimeError)) as caught:
            call()
        cause = "use shardkit.readers.transformers.Trainer"
        if epochs is None and wrap is not batches:  # a sampler first asks for the length
            cause = "set epochs"
        elif epochs is None and call == trainer.train:  # and a random one lists that many indices
            cause = "allocate memory"
        assert cause in str(caught.value)


def test_other_datasets_work_as_ever(ds, tmp_path):
    examples = [{"input_ids": row, "labels": row} for row in rows_of(Loader(ds, 8), 1)]
    model = tiny("LlamaForCausalLM")
    stock = transformers.Trainer(model, arguments(tmp_path), train_dataset=examples)
    stock.train()
    run = Run(examples, tmp_path, **SAVING)
    assert torch.equal(run.weights, torch.nn.utils.parameters_to_vector(model.parameters()))
    assert run.trainer.evaluate(examples)["eval_loss"] == stock.predict(examples).metrics["test_loss"]


def test_a_clip_has_the_name_that_the_model_gives_it(make, tmp_path):
    ds = make("video", video_folder(make), frames=4, size=[32], stored_size=[32, 32], pixels="exact").ds
    model, batch = tiny("VJEPA2ForVideoClassification"), ds.finish(next(batches(Loader(ds, 4, seed=5))))
    expected = model(batch["pixel_values"], batch["labels"]).loss.item()
    result = Trainer(model, arguments(tmp_path, max_steps=1), train_dataset=ds).train()
    assert result.training_loss == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("kind", [Trainer, Seq2SeqTrainer])
def test_whisper_with_smoothed_labels(make, tmp_path, kind):
    ds, model = whisper_rows(make), tiny("WhisperForConditionalGeneration")
    batch = ds.finish(next(batches(Loader(ds, 2, seed=5))))
    logits = model(batch["input_features"], labels=batch["labels"]).logits
    expected = torch.nn.functional.cross_entropy(logits.mT, batch["labels"], label_smoothing=0.2).item()
    smoothing = {"max_steps": 1, "label_smoothing_factor": 0.2, "per_device_train_batch_size": 2}
    args = arguments(tmp_path, transformers.Seq2SeqTrainingArguments, **smoothing)
    assert kind(model, args, train_dataset=ds).train().training_loss == pytest.approx(expected, rel=1e-5)


def test_a_step_is_divided_by_its_shifted_labels(make, tmp_path):
    built, model = make("lm", "\n".join(numbered([7] * 4)), seq_length=8), tiny("LlamaForCausalLM")
    logits = model(torch.from_numpy(built["src"])).logits
    expected = torch.nn.functional.cross_entropy(logits.mT, torch.from_numpy(built["tgt"])).item()
    trainer = Trainer(model, arguments(tmp_path, max_steps=1), None, built.ds, finish_options={"shift_labels": True})
    assert trainer.train().training_loss == pytest.approx(expected, rel=1e-5)


def test_context_parallelism_is_refused_in_training_and_in_evaluation(ds, tmp_path, monkeypatch):
    trainer = Trainer(tiny("LlamaForCausalLM"), arguments(tmp_path), train_dataset=ds, eval_dataset=ds)
    monkeypatch.setattr(type(trainer.accelerator), "parallelism_config", accelerate.ParallelismConfig(cp_size=2))
    for call in (trainer.get_train_dataloader, trainer.get_eval_dataloader):
        with pytest.raises(UsageError, match="context and sequence parallelism"):
            call()


def test_a_trainer_that_resumes_through_accelerate_gets_the_same_batches(ds, whole, tmp_path, monkeypatch):
    """As transformers 4 does."""
    monkeypatch.setattr(Trainer, "get_resumed_dataloader", staticmethod(accelerate.skip_first_batches))
    assert Run(ds, tmp_path, whole[1] / "checkpoint-1", **TWO_EPOCHS).seen == whole[0].seen[2:]
