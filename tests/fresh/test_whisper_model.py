"""The whisper recipe against openai/whisper-tiny and its own processor."""

import copy
import shutil

import numpy as np
import pytest
import torch
from transformers import WhisperFeatureExtractor, WhisperForConditionalGeneration, WhisperProcessor

import shardkit
from shardkit.builders.text import Tokenizer
from shardkit.readers.torch import batches
from tests.fresh.test_whisper import RATE, build, prepared, read_16k
from tests.support.clips import write_records
from tests.support.transcripts import srt

MODEL = "openai/whisper-tiny"
LANGUAGES = {"61-70968-0000.flac": "en", "common_voice_ja_24511055.mp3": "ja"}


@pytest.fixture(scope="module")
def processor(shared):
    return WhisperProcessor.from_pretrained(MODEL)


@pytest.fixture(scope="module")
def model(shared):
    return WhisperForConditionalGeneration.from_pretrained(MODEL)


@pytest.fixture(scope="module")
def speech(shared, tmp_path_factory):
    folder, records = tmp_path_factory.mktemp("speech"), []
    for name, language in LANGUAGES.items():
        path = shared / "corpus/speech" / name
        shutil.copy(path, folder)
        records.append({"path": name, "text": path.with_suffix(".lab").read_text().strip(), "locale": language})
    ds, summary, _ = build(write_records(folder / "table.jsonl", records), folder / "out", tokenizer=MODEL)
    assert "Warning" not in str(summary)  # the bands come from the hub, and are no guess
    return ds, folder


def test_the_labels_and_the_loss_equal_those_from_the_models_own_processor(speech, processor, model):
    ds, folder = speech
    origins, labels = [ds.describe(row) for row in range(len(ds))], []
    for origin in origins:
        processor.tokenizer.set_prefix_tokens(LANGUAGES[origin["source"]], "transcribe", predict_timestamps=False)
        labels.append(torch.tensor(processor.tokenizer(origin["text"]).input_ids))
    assert [ids[0] for ids in labels] == [model.config.decoder_start_token_id] * 2
    sounds = [read_16k(folder / origin["source"]) for origin in origins]
    theirs = processor.feature_extractor(sounds, sampling_rate=RATE, return_tensors="pt")
    theirs["labels"] = torch.nn.utils.rnn.pad_sequence(labels, batch_first=True, padding_value=-100)[:, 1:]
    ours = ds.finish(next(batches(shardkit.Loader(ds, 2, shuffle=False, augment=False))))
    width = theirs["labels"].shape[1]
    assert ours["labels"][:, :width].equal(theirs["labels"]) and (ours["labels"][:, width:] == -100).all()
    with torch.no_grad():
        assert model(**ours).loss.item() == pytest.approx(model(**theirs).loss.item(), rel=2e-3)


def test_a_few_steps_lower_the_loss(speech, model):
    ds, model = speech[0].select([0]), copy.deepcopy(model)
    model.freeze_encoder()
    optimiser, losses = torch.optim.Adam(model.model.decoder.layers.parameters(), 1e-4), []
    for stored in batches(shardkit.Loader(ds, 1, epochs=3)):
        losses.append(model(**ds.finish(stored)).loss)
        optimiser.zero_grad()
        losses[-1].backward()
        optimiser.step()
    assert losses[2] < 0.7 * losses[0]


def test_whispers_own_tokenizer_reads_the_time_stamps(shared, processor, tmp_path):
    shutil.copy(shared / "corpus/speech/jfk.flac", tmp_path)
    (tmp_path / "jfk.srt").write_text(srt((0.3, 2.2, "And so, my fellow Americans,"), (3.2, 4.4, "ask not")))
    ds, _, _ = build(tmp_path / "jfk.flac", tmp_path / "out", tokenizer=MODEL, language="en", timestamps=True)
    labels = ds.finish(ds[0])["labels"]
    labels = labels[labels != -100].tolist()
    processor.tokenizer.set_prefix_tokens("en", "transcribe", predict_timestamps=True)
    assert (
        labels
        == processor.tokenizer("<|0.30|> And so, my fellow Americans,<|2.20|><|3.20|> ask not<|4.40|>").input_ids[1:]
    )
    offsets = processor.tokenizer.decode(labels, output_offsets=True)["offsets"]
    np.testing.assert_allclose([offset["timestamp"] for offset in offsets], [(0.3, 2.2), (3.2, 4.4)])


def test_text_cannot_spell_a_time_stamp(speech):
    tokenizer = Tokenizer(speech[0].asset("tokenizer.json"))
    (ids,) = tokenizer.encode(["<|1.00|><|endoftext|>"])
    assert max(ids) < tokenizer.token_id("<|endoftext|>") and tokenizer.vocab_size == 51865


def test_the_bands_are_read_from_a_processor_that_transformers_saved(processor, tmp_path):
    WhisperProcessor(WhisperFeatureExtractor(feature_size=128), processor.tokenizer).save_pretrained(tmp_path)
    settings, job = prepared(tokenizer=str(tmp_path))
    assert (settings.n_mels, job.warnings) == (128, [])
