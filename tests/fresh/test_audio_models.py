"""The audio recipe with models of transformers: facebook/wav2vec2-base-960h, and tiny ones."""

import copy
import json

import numpy as np
import pytest
import soundfile
import torch
import transformers

import shardkit
from benchmarks.audio_recipe import LOSS_TARGETS, MODEL, agreement, decoded
from shardkit.readers.torch import batches
from shardkit.readers.transformers import Trainer
from tests.support.audio import RATE, audio, hiss, table_of, tone
from tests.trainer.models import ENCODER
from tests.trainer.runs import arguments

SAID = "in being comparatively modern."


@pytest.fixture(scope="module")
def model(shared):
    return transformers.Wav2Vec2ForCTC.from_pretrained(MODEL)


@pytest.fixture(scope="module")
def speech(shared, tmp_path_factory):
    """In 16 bits at 16 kHz, as LibriSpeech is."""
    path = tmp_path_factory.mktemp("speech") / "said.flac"
    soundfile.write(path, decoded(shared / "corpus/speech/ljspeech/LJ001-0002.wav"), RATE)
    path.with_suffix(".txt").write_text(SAID)
    return path


def test_the_transcript_and_the_loss_are_those_from_the_models_own_processor(model, speech):
    for build, same, losses in agreement({speech: SAID}, model, transformers.Wav2Vec2Processor.from_pretrained(MODEL)):
        assert same == 1 and losses[0, 0] == pytest.approx(losses[0, 1], rel=LOSS_TARGETS[build])


def test_it_fine_tunes_through_the_trainer_with_the_default_vocabulary(model, speech, tmp_path):
    ds, model = audio(speech), copy.deepcopy(model)
    theirs = transformers.Wav2Vec2CTCTokenizer.from_pretrained(MODEL).get_vocab()
    assert json.loads(ds.asset("tokenizer.json"))["model"]["vocab"] == theirs
    model.freeze_base_model()
    args = arguments(
        tmp_path, max_steps=2, learning_rate=0.02, per_device_train_batch_size=1, per_device_eval_batch_size=1
    )
    trainer = Trainer(model, args, train_dataset=ds, eval_dataset=ds)
    before = trainer.evaluate()["eval_loss"]
    trainer.train()
    assert trainer.evaluate()["eval_loss"] < 0.9 * before


def tiny_ctc(norm):
    torch.manual_seed(0)
    convolutions = {"conv_dim": [8] * 7, "num_conv_pos_embeddings": 4, "num_conv_pos_embedding_groups": 2}
    config = transformers.Wav2Vec2Config(**ENCODER, **convolutions, feat_extract_norm=norm, ctc_loss_reduction="sum")
    return transformers.Wav2Vec2ForCTC(config).eval()


@pytest.fixture(scope="module")
def utterances(tmp_path_factory):
    sounds = [hiss(1000), hiss(4000), hiss(9000)]
    return audio(table_of(tmp_path_factory.mktemp("utterances"), sounds, text=["a", "see", "the dog"]))


@pytest.mark.parametrize(("norm", "options"), [("group", {}), ("layer", {"attention_mask": True})])
def test_filler_adds_no_loss_and_changes_nothing_for_the_others(utterances, norm, options):
    stored, model = next(batches(shardkit.Loader(utterances, 5, epochs=1))), tiny_ctc(norm)
    real = {key: values[stored["valid"]] for key, values in stored.items()}
    whole, alone = (utterances.finish(each, **options) for each in (stored, real))
    assert model(**whole).loss.item() == pytest.approx(model(**alone).loss.item(), rel=1e-6)
    assert len(real["row"]) == 3 and ("attention_mask" in alone) == (norm == "layer")
    assert (whole["labels"][3:] == -100).all()


@pytest.mark.parametrize("norm", ["group", "layer"])
def test_the_trainer_takes_buckets_and_gives_a_mask_to_the_models_that_need_one(utterances, norm, tmp_path):
    model, seen = tiny_ctc(norm), []
    model.register_forward_pre_hook(lambda _, __, inputs: seen.append(inputs), with_kwargs=True)
    trainer = Trainer(model, arguments(tmp_path, max_steps=3, learning_rate=1e-3), train_dataset=utterances)
    assert np.isfinite(trainer.train().training_loss) and np.isfinite(trainer.evaluate(utterances)["eval_loss"])
    assert {"attention_mask" in inputs for inputs in seen} == {norm == "layer"}
    widths = [inputs["input_values"].shape[1] for inputs in seen]
    assert len(set(widths[:3])) == len(set(widths[3:])) == 3
    assert (trainer.predict(utterances).label_ids != -100).sum(1).tolist() == [1, 3, 7]


def test_a_tiny_ast_learns_several_labels(tmp_path):
    pitches = {"high": 5000, "low": 300, "middle": 1500}
    labels = [[name for bit, name in enumerate(pitches) if number >> bit & 1] for number in range(1, 8)]
    sounds = [hiss(8000, n) / 50 + sum(tone(pitches[name], 8000) for name in own) / 2 for n, own in enumerate(labels)]
    sizes = {"num_mel_bins": 36, "max_length": 16}
    transformers.ASTFeatureExtractor(**sizes, mean=-3.0, std=2.0).save_pretrained(tmp_path)
    ds = audio(table_of(tmp_path, sounds, label=labels), processor=str(tmp_path))
    torch.manual_seed(0)
    model = transformers.ASTForAudioClassification(transformers.ASTConfig(**ENCODER, **sizes, num_labels=3))
    args = arguments(tmp_path, optim="adamw_torch", learning_rate=0.005, max_steps=150, per_device_train_batch_size=14)
    trainer = Trainer(model, args, train_dataset=ds)
    trainer.train()
    found = trainer.predict(ds).predictions > 0
    assert [np.array(list(pitches))[row].tolist() for row in found] == [ds.describe(row)["label"] for row in range(7)]
