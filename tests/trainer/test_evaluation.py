"""Evaluation, prediction, and which keys reach the model."""

from functools import partial

import numpy as np
import pytest
import torch
import transformers

import shardkit
from shardkit import Loader, UsageError
from shardkit.readers.torch import batches
from shardkit.readers.transformers import Seq2SeqTrainer, Trainer
from tests.support.objectives import MASK, numbered
from tests.trainer.models import image_table, tiny
from tests.trainer.runs import arguments


@pytest.fixture(scope="module")
def classes(make):
    return make("cls", "\n".join(f"{n % 3}\t{a}\ta b" for n, a in enumerate(numbered([2, 5, 3] * 5))), seq_length=12)


def every_row(built, **options):
    stored = {key: torch.from_numpy(value) for key, value in built.stored.items()}
    batch = built.ds.finish(stored, keys="transformers", **options)
    return {key: value for key, value in batch.items() if key not in ("row", "view", "valid")}


def first_inputs(model, ds, folder, **options):
    changes = options.pop("changes", {})
    return next(iter(Trainer(model, arguments(folder, **changes), **options).get_test_dataloader(ds)))


def test_each_row_counts_once(classes, tmp_path):
    model, ds, batch = tiny("BertForSequenceClassification", num_labels=3), classes.ds, every_row(classes)
    expected = model(**batch)
    sets = {
        "plain": ds,
        "shuffled": Loader(ds, 7, epochs=1),
        "windowed": Loader(ds, 6, epochs=1, shuffle="windowed", lanes=3),
        "mixed": shardkit.mix([ds.select(range(4)), ds.select(range(4, 15))]),
    }

    def count(result):
        return {"rows": len(result.predictions), "sum": result.label_ids.sum()}

    trainer = Trainer(model, arguments(tmp_path), eval_dataset=sets, compute_metrics=count)
    for metrics in (trainer.evaluate(), trainer.evaluate()):
        for name in sets:
            assert (metrics[f"eval_{name}_rows"], metrics[f"eval_{name}_sum"]) == (15, 15)
            assert metrics[f"eval_{name}_loss"] == pytest.approx(expected.loss.item(), rel=1e-5)
    result = trainer.predict(ds)
    np.testing.assert_allclose(result.predictions, expected.logits.detach(), atol=1e-5)
    np.testing.assert_array_equal(result.label_ids, batch["labels"])
    with pytest.raises(UsageError, match="in the order of the rows"):
        trainer.predict(sets["shuffled"])
    with pytest.raises(UsageError, match="with epochs=1"):
        trainer.evaluate(Loader(ds, 4))


def test_metrics_batch_by_batch(classes, tmp_path):
    calls = []

    def note(result, compute_result):
        calls.append((len(result.label_ids), compute_result))
        return {}

    model, args = tiny("BertForSequenceClassification", num_labels=3), arguments(tmp_path, batch_eval_metrics=True)
    Trainer(model, args, compute_metrics=note).evaluate(classes.ds)
    assert calls == [(4, False), (4, False), (4, False), (3, True)]


def test_a_seq2seq_model_generates_what_it_learnt(make, tmp_path):
    built = make("mt", "a\tx y\nb\ty z\nc\tz", seq_length=5, tgt_seq_length=4)
    model = tiny("BartForConditionalGeneration", decoder_start_token_id=MASK, dropout=0, init_std=0.1)
    learning = {"optim": "adamw_torch", "learning_rate": 0.03, "max_steps": 70, "label_smoothing_factor": 0.01}
    generating = {"predict_with_generate": True, "generation_max_length": 5, "per_device_eval_batch_size": 2}
    args = arguments(tmp_path, transformers.Seq2SeqTrainingArguments, **learning, **generating)
    trainer = Seq2SeqTrainer(model, args, train_dataset=built.ds)
    assert (next(iter(trainer.get_train_dataloader()))["decoder_input_ids"][:, 0] == MASK).all()
    trainer.train()
    counted = built["loss_mask"]
    np.testing.assert_array_equal(trainer.predict(built.ds).predictions[:, 1:5][counted], built["tgt_out"][counted])


def test_the_model_gets_only_what_it_takes(classes, make, tmp_path):
    plain = {"input_ids", "attention_mask", "labels"}
    for name, more in [("Bert", {"token_type_ids"}), ("Roberta", set()), ("GPT2", set())]:
        assert first_inputs(tiny(f"{name}ForSequenceClassification"), classes.ds, tmp_path).keys() == plain | more
    model, ds = tiny("BertForMaskedLM"), make("cls_mlm", "0\ta b c", seq_length=8).ds
    with pytest.warns(UserWarning, match="does not take class_labels"):
        assert first_inputs(model, ds, tmp_path).keys() == plain | {"token_type_ids"}
    kept = first_inputs(model, ds, tmp_path, changes={"remove_unused_columns": False})
    assert kept.keys() == plain | {"token_type_ids", "class_labels"}
    with pytest.raises(UsageError, match=r"names none of the keys of .*: src, "):
        first_inputs(model, ds, tmp_path, finish_options={"keys": "original"})
    with pytest.warns(UserWarning, match="data_collator is not used"):
        first_inputs(model, classes.ds, tmp_path, data_collator=list)


def test_rows_that_fill_the_models_positions_need_shift_labels(make, tmp_path):
    built, model = make("lm", "a b c d e f g", seq_length=8), tiny("GPT2LMHeadModel", n_positions=8)
    with pytest.raises(UsageError, match=r"one more than the model has positions.*seq_length=7"):
        first_inputs(model, built.ds, tmp_path)
    logits = model(torch.from_numpy(built["src"])).logits[0]
    expected = torch.nn.functional.cross_entropy(logits, torch.from_numpy(built["tgt"][0])).item()
    trainer = Trainer(model, arguments(tmp_path), finish_options={"shift_labels": True})
    assert trainer.evaluate(built.ds)["eval_loss"] == pytest.approx(expected, rel=1e-5)


def test_finish_is_compiled_once(ds, tmp_path, monkeypatch):
    graphs = []
    torch.compiler.reset()
    counting = partial(torch.compile, fullgraph=True, backend=lambda graph, _: graphs.append(graph) or graph)
    monkeypatch.setattr(torch, "compile", counting)
    args = arguments(tmp_path, gradient_accumulation_steps=2, num_train_epochs=1)
    trainer = Trainer(tiny("LlamaForCausalLM"), args, train_dataset=ds, compile_finish=True)
    trainer.train()
    trainer.evaluate(ds)
    assert len(graphs) == 1


@pytest.mark.parametrize("target", ["label", "captions"])
def test_fresh_crops_in_training_and_the_centre_in_evaluation(make, tmp_path, target):
    settings = {"size": [32], "stored_size": [48, 48], "pixels": "exact", "target": target, "text_length": 8}
    ds = make("image", image_table(make, "label" if target == "label" else "text"), **settings).ds
    model = tiny("ViTForImageClassification", num_labels=3) if target == "label" else tiny("CLIPModel")
    trainer = Trainer(model, arguments(tmp_path, per_device_train_batch_size=3, max_steps=2), train_dataset=ds)
    fresh = ds.finish(next(batches(Loader(ds, 3, seed=5))))
    assert torch.equal(next(iter(trainer.get_train_dataloader()))["pixel_values"], fresh["pixel_values"])
    trainer.train()
    centred = ds.finish(next(batches(Loader(ds, 3, shuffle=False, augment=False))))
    inputs = {key: centred[key] for key in ("pixel_values", "labels", "input_ids", "attention_mask") if key in centred}
    expected = model.eval()(**inputs, **({"return_loss": True} if target == "captions" else {})).loss.item()
    assert trainer.evaluate(ds)["eval_loss"] == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("works", [True, False])
def test_on_a_gpu_finish_is_compiled_unasked_and_a_failure_only_warns(ds, tmp_path, monkeypatch, recwarn, works):
    graphs, model = [], tiny("LlamaForCausalLM")

    def backend(graph, _):
        graphs.append(graph)
        return graph if works else 1 / 0

    torch.compiler.reset()
    monkeypatch.setattr(torch, "compile", partial(torch.compile, fullgraph=True, backend=backend))
    expected = Trainer(model, arguments(tmp_path)).evaluate(ds)["eval_loss"]
    monkeypatch.setattr("shardkit.readers._compiling.GPU", "cpu")
    Trainer(model, arguments(tmp_path), compile_finish=False).evaluate(ds)
    assert not graphs
    assert Trainer(model, arguments(tmp_path)).evaluate(ds)["eval_loss"] == expected and len(graphs) == 1
    assert sum("finish cannot be compiled" in str(each.message) for each in recwarn) == (not works)
