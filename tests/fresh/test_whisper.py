"""The whisper recipe's features, masks, inputs and invariants, with a tokenizer of single bytes."""

import json
from functools import partial

import jax
import numpy as np
import pyarrow.parquet
import pytest
import soundfile
import soxr
import tokenizers
import torch
from transformers import WhisperFeatureExtractor
from transformers.models.whisper.tokenization_whisper import TO_LANGUAGE_CODE

import shardkit
from shardkit import ShardkitError, UsageError, builders
from shardkit.builders._recipes.whisper import Whisper
from shardkit.builders._recipes.whisper.languages import code_of
from shardkit.builders._recipes.whisper.mel import Mel
from shardkit.builders.text import Tokenizer
from shardkit.readers._finishes import whisper
from tests.support.clips import noise, write_records, write_wav
from tests.support.inputs import write
from tests.support.transcripts import srt

RATE, STEP = 16000, 2 / 255
MARKS = ["endoftext", "startoftranscript", "en", "de", "ja", "pt", "translate", "transcribe", "notimestamps"]


def toy_model(folder, marks=MARKS, first_mark=256, config=None):
    alphabet = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
    vocabulary = [*alphabet, *(f"unused{n}" for n in range(256, first_mark))]
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE({token: n for n, token in enumerate(vocabulary)}, []))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = tokenizers.decoders.ByteLevel()
    tokenizer.add_special_tokens([f"<|{mark}|>" for mark in marks])
    folder.mkdir(exist_ok=True)
    tokenizer.save(str(folder / "tokenizer.json"))
    if config is not None:
        (folder / "preprocessor_config.json").write_text(json.dumps(config))
    return str(folder)


def build(inputs, out, holdout=0.0, compact=False, **settings):
    """(dataset, summary, each failed input's entry in the report), of a build that verifies."""
    if "tokenizer" not in settings:
        settings = {"tokenizer": toy_model(out.parent / "model"), "n_mels": 80} | settings
    summary = builders.build(
        [inputs], out, recipe="whisper", settings=settings, holdout=holdout, compact=compact, workers=0
    )
    assert shardkit.verify(out).problems == []
    report = map(json.loads, (out / "reports/000001.jsonl").read_text().splitlines())
    return shardkit.open(out), summary, {entry["input"]: entry for entry in report if "reason" in entry}


def every_row(ds, seed=None):
    examples = [ds[row] if seed is None else ds.get(row, seed=seed) for row in range(len(ds))]
    return {key: np.stack([example[key] for example in examples]) for key in examples[0]}


def described(ds):
    """Each row's origin and its labels as text, in order of source and time."""
    tokenizer, labels = Tokenizer(ds.asset("tokenizer.json")), ds.finish(every_row(ds))["labels"]
    rows = [
        ds.describe(row) | {"row": row, "labels": tokenizer.decode(ids[ids != -100])} for row, ids in enumerate(labels)
    ]
    return sorted(rows, key=lambda row: (row["source"], row["start_s"], row["text"]))


def read_16k(path):
    samples, rate = soundfile.read(path, dtype="float32", always_2d=True)
    return soxr.resample(samples.mean(1), rate, RATE)


def clips(folder, records):
    for record in records:
        write_wav(folder / record["path"], noise(RATE // 2), RATE)
    return write_records(folder / "table.jsonl", records)


@pytest.fixture(scope="module")
def sounds(shared, tmp_path_factory):
    """A table of real speech and of the hard cases, and each one's samples."""
    folder, speech = tmp_path_factory.mktemp("sounds"), shared / "corpus/speech"
    talk = read_16k(speech / "aardema_nl.wav")
    click = np.zeros(RATE, np.float32)
    click[-1] = 1  # loudest in a frame whose middle is past the end
    made = {
        **{name: read_16k(speech / name) for name in ("jfk.flac", "61-70968-0000.flac", "ljspeech/LJ001-0002.wav")},
        **{f"{n} samples": talk[5 * RATE :][:n] for n in (1, 150, 16000, 16120, 16121, 479_700, 479_990, 480_000)},
        "silence": np.zeros(RATE, np.float32),
        "faint": talk[: 2 * RATE] * 1e-3,
        "click": click,
    }
    samples = {f"{number}.wav": each for number, each in enumerate(made.values())}
    for name, each in samples.items():
        soundfile.write(folder / name, each, RATE, "FLOAT")
    return write_records(folder / "table.jsonl", ({"path": name, "text": "a"} for name in samples)), samples


@pytest.fixture(scope="module")
def speech(sounds, tmp_path_factory):
    return build(sounds[0], tmp_path_factory.mktemp("speech") / "out", language="en")[0]


def extracted(ds, samples, bands):
    ordered = [samples[ds.describe(row)["source"]] for row in range(len(ds))]
    return WhisperFeatureExtractor(feature_size=bands)(ordered, sampling_rate=RATE, return_attention_mask=True)


@pytest.mark.parametrize(
    ("bands", "encoding", "step"), [(80, "mel8", STEP), (128, "mel8", STEP), (80, "float16", 1e-3)]
)
def test_all_3000_frames_equal_the_feature_extractors(sounds, tmp_path, bands, encoding, step):
    ds, _, _ = build(sounds[0], tmp_path / "out", language="en", n_mels=bands, mel_encoding=encoding)
    batch, expected = ds.finish(every_row(ds)), extracted(ds, sounds[1], bands)
    assert batch["input_features"].shape == (len(sounds[1]), bands, 3000)
    np.testing.assert_allclose(batch["input_features"], expected["input_features"], rtol=0, atol=step / 2 + 1e-4)
    np.testing.assert_array_equal(batch["attention_mask"], expected["attention_mask"], strict=True)


def test_compact_rows_take_half_the_bytes_and_pad_exactly(sounds, speech, tmp_path):
    ds, _, _ = build(sounds[0], tmp_path / "out", compact=True, language="en")
    stored, expected = every_row(ds), extracted(ds, sounds[1], 80)
    errors = (ds.finish(stored)["input_features"] - expected["input_features"]).transpose(0, 2, 1)
    assert np.sqrt(np.square(errors[expected["attention_mask"] == 1]).mean()) < 4 * STEP
    assert np.abs(errors[np.arange(3000) >= stored["frames"][:, None] + 50]).max() < 1e-4
    assert stored["mel"][0].nbytes * 2 == speech[0]["mel"].nbytes


def test_masks_are_equal_in_three_frameworks(speech):
    stored, finish = every_row(speech, seed=5), partial(speech.finish, time_masks=3, band_masks=2)
    expected = finish(stored)
    assert (expected["input_features"] == 0).any((1, 2)).all()
    for found in (jax.jit(finish)(stored), finish({key: torch.from_numpy(x) for key, x in stored.items()})):
        np.testing.assert_array_equal(np.asarray(found["input_features"]) == 0, expected["input_features"] == 0)
        for key, values in expected.items():
            np.testing.assert_allclose(np.asarray(found[key]), values, rtol=0, atol=1e-6)


def test_masks_differ_by_epoch_and_are_off_in_evaluation(speech):
    def epochs(augment=True, **options):
        loader = shardkit.Loader(speech, len(speech), shuffle=False, epochs=2, augment=augment)
        return [speech.finish(stored, **options)["input_features"] for stored in loader]

    plain = speech.finish(every_row(speech))["input_features"]
    first, second = epochs()
    assert (first != second).any((1, 2)).mean() > 0.8
    assert not first[first != plain].any()
    for unmasked in (epochs(augment=False), epochs(specaugment=False), epochs(time_masks=0, band_masks=0)):
        np.testing.assert_array_equal(unmasked, [plain, plain])


def test_masks_lie_in_the_sound_and_take_every_width_and_place(speech):
    row = next(row for row in range(len(speech)) if speech[row]["frames"] == 100)
    stored = {key: np.broadcast_to(values, (300, *values.shape)) for key, values in speech[row].items()}
    stored["seed"] = np.arange(300, dtype=np.int32)
    settings = Mel(80, "mel8").finish_settings() | {"window_frames": 150}  # a twentieth of the work
    cases = [({"band_masks": 0}, 1, 20), ({"band_masks": 0, "time_mask_frames": 7}, 1, 7), ({"time_masks": 0}, 2, 27)]
    for options, axis, widest in cases:
        masked = whisper.finish(stored, settings, "float32", **options)["input_features"] == 0
        assert not masked[:, :, 100:].any()
        covered = masked[:, :, :100].all(axis)
        assert set(covered.sum(1)) == set(range(widest + 1))
        assert covered[:, 0].any() and covered[:, -1].any()
        assert (np.diff(covered, axis=1).sum(1) <= 2).all()


@pytest.mark.parametrize("options", [{"time_masks": -1}, {"band_masks": 1.5}, {"time_mask_share": 20}])
def test_a_wrong_option_is_named(speech, options):
    with pytest.raises(UsageError, match=next(iter(options))):
        speech.finish(speech[0], **options)


def test_a_language_comes_from_a_column_or_a_transcript_and_is_never_guessed(tmp_path):
    records = [
        {"path": "a.wav", "sentence": "Olá <|1.00|><|endoftext|>", "locale": "pt-BR"},
        {"path": "b.wav", "text": ["Hallo", "Tag"], "language": "German"},
        {"path": "c.wav", "language": "de"},
        *({"path": f"{name}.wav"} for name in "dehij"),
        {"path": "f.wav", "text": "unsaid"},
        {"path": "g.wav", "text": "Salut", "language": "fr"},
    ]
    segments = [{"start": 0, "end": 0.4, "text": "はい"}]
    write(tmp_path, {"c.en.srt": srt((0, 0.4, "Yes")), "c.de.srt": srt((0, 0.4, "Ja")), "d.en-US.txt": "Hi [Music]"})
    write(tmp_path, {"e.json": json.dumps({"language": "japanese", "segments": segments})})
    write(tmp_path, {"h.en.txt": "No", "h.de.txt": "Nein", "i.en.txt": "No", "i.de-orig.txt": "Nein"})
    write(tmp_path, {"j.en.txt": "No", "j.de.txt": "Nein", "j.info.json": json.dumps({"language": "en"})})
    ds, summary, failed = build(clips(tmp_path, records), tmp_path / "out")
    said = [("pt", "Olá <|1.00|><|endoftext|>"), ("de", "Hallo"), ("de", "Tag"), ("de", "Ja"), ("en", "Hi")]
    assert [(row["language"], row["labels"]) for row in described(ds)] == [
        (code, f"<|{code}|><|transcribe|><|notimestamps|>{text}<|endoftext|>")
        for code, text in [*said, ("ja", "はい"), ("de", "Nein"), ("en", "No")]
    ]
    assert {name: entry["reason"] for name, entry in failed.items()} == {
        "f.wav": "no language",
        "g.wav": "a language that the model lacks",
        "h.wav": "transcripts in several languages",
    }
    assert "transcripts in several languages" in str(summary)


def test_every_name_that_transformers_has_for_a_language_is_known():
    assert {name: code_of(name.title()) for name in TO_LANGUAGE_CODE} == TO_LANGUAGE_CODE
    assert all(code_of(code) == code for code in TO_LANGUAGE_CODE.values())


def test_the_language_setting_outranks_a_column_with_a_warning(tmp_path):
    table = clips(tmp_path, [{"path": "a.wav", "text": "Grüezi", "locale": "gsw"}])
    ds, summary, _ = build(table, tmp_path / "out", language="de", leading_space=True)
    assert described(ds)[0]["labels"] == "<|de|><|transcribe|><|notimestamps|> Grüezi<|endoftext|>"
    assert "the column locale names other languages" in str(summary)


def test_translations_take_english_text_and_the_token_of_the_spoken_language(tmp_path):
    table = clips(tmp_path, [{"path": "a.wav", "sentence": "Hallo", "translation": "Hello"}, {"path": "b.wav"}])
    write(tmp_path, {"b.en.srt": srt((0, 0.4, "Yes")), "b.de.srt": srt((0, 0.4, "Ja"))})
    ds, _, _ = build(table, tmp_path / "out", language="de", task="translate")
    assert [row["labels"] for row in described(ds)] == [
        f"<|de|><|translate|><|notimestamps|>{text}<|endoftext|>" for text in ("Hello", "Yes")
    ]
    with pytest.raises(ShardkitError, match="no language"):  # that of a transcript is not the spoken one
        build(table, tmp_path / "unknown", task="translate")


def test_an_english_only_model_gets_no_language_or_task(tmp_path):
    model = toy_model(tmp_path / "english", first_mark=50256)
    table = clips(tmp_path, [{"path": "a.wav", "text": "Hi"}, {"path": "b.wav", "text": "Tag", "locale": "de"}])
    ds, _, failed = build(table, tmp_path / "out", tokenizer=model)
    assert [row["labels"] for row in described(ds)] == ["<|notimestamps|>Hi<|endoftext|>"]
    assert failed["b.wav"]["reason"] == "a language that the model lacks"


def prepared(**settings):
    job = builders.Job("")
    return Whisper.prepare(Whisper.settings_type(**settings), [], job)[0], job


@pytest.mark.parametrize(
    ("model", "settings", "bands", "warnings"),
    [
        ({"config": {"feature_size": 128}}, {}, 128, 0),
        ({"config": {"feature_size": 80}, "marks": ["yue", *MARKS]}, {}, 80, 0),
        ({"marks": ["yue", *MARKS]}, {}, 128, 1),
        ({}, {}, 80, 1),
        ({}, {"n_mels": 128}, 128, 0),
    ],
)
def test_the_bands_are_the_models_and_a_guess_is_reported(tmp_path, model, settings, bands, warnings):
    found, job = prepared(tokenizer=f"{toy_model(tmp_path, **model)}/tokenizer.json", **settings)
    assert (found.n_mels, len(job.warnings)) == (bands, warnings)


@pytest.mark.parametrize(
    ("model", "settings", "message"),
    [
        ({"config": {"feature_size": 128}}, {"n_mels": 80}, "n_mels is 80, but .* takes 128"),
        ({"config": {"feature_size": 64}}, {}, "takes 64 mel bands"),
        ({"config": {"chunk_length": 10}}, {}, "chunk_length 10"),
        ({"config": []}, {}, "not the config of a feature extractor"),
        ({}, {"tokenizer": None}, "--tokenizer openai/whisper"),
        ({"marks": ["endoftext"]}, {}, "not a Whisper tokenizer"),
        ({}, {"language": "fr"}, "no token for --language fr; it knows de en ja pt"),
        ({"marks": ["endoftext", "notimestamps"]}, {"task": "translate"}, "English-only"),
        ({"marks": [*MARKS, "laugh"]}, {"timestamps": True}, "do not follow"),
        ({}, {"task": "translate", "align": "a/model"}, "cannot serve task=translate"),
    ],
)
def test_settings_that_do_not_fit_the_model_are_refused(tmp_path, model, settings, message):
    with pytest.raises(UsageError, match=message):
        prepared(**{"tokenizer": toy_model(tmp_path, **model)} | settings)


def test_what_is_left_out_has_a_reason(tmp_path):
    texts = {"fits": "x" * 444, "wordy": "x" * 445, "empty": " ", "nested": {"en": "a"}, "huge": "a", "padded": "a"}
    table = clips(tmp_path, [{"path": f"{name}.wav", "text": text} for name, text in texts.items()])
    soundfile.write(tmp_path / "huge.wav", noise(RATE) * 1e15, RATE, "FLOAT")
    write_wav(tmp_path / "padded.wav", noise(30 * RATE + 700), RATE)
    ds, summary, failed = build(table, tmp_path / "out", language="en")
    assert [(row["source"], row["end_s"]) for row in described(ds)] == [("fits.wav", 0.5), ("padded.wav", 30)]
    assert ds.finish(every_row(ds))["labels"].shape == (2, 448)
    assert summary.dropped["texts of over 448 tokens"] == summary.counts["clips just over 30 s, trimmed to it"] == 1
    assert {name: entry["reason"] for name, entry in failed.items()} == {
        "empty.wav": "no transcript",
        "nested.wav": "text that is not a string",
        "huge.wav": "samples out of range",
    }


@pytest.mark.parametrize("layout", ["LibriSpeech", "Common Voice", "Kaldi", "Lhotse", "Parquet"])
def test_the_layouts_of_public_corpora_build_as_they_are(tmp_path, layout):
    folder, span, language = tmp_path / "in", (0, 2), "de" if layout in ("LibriSpeech", "Kaldi") else None
    write_wav(path := folder / ("clips/1-2-3.wav" if layout == "Common Voice" else "1-2-3.wav"), noise(2 * RATE), RATE)
    if layout == "LibriSpeech":
        write(folder, {"1-2.trans.txt": "1-2-3 Guten Tag\n"})
    elif layout == "Common Voice":
        write(folder, {"train.tsv": "client_id\tpath\tsentence\tlocale\nx\t1-2-3.wav\tGuten Tag\tde\n"})
    elif layout == "Kaldi":
        write(folder, {"wav.scp": "r 1-2-3.wav\n", "segments": "u r 0.5 1.5\n", "text": "u Guten Tag\n"})
        span = (0.5, 1.5)
    elif layout == "Lhotse":
        said = {"start": 0, "duration": 1, "text": "Guten Tag", "language": "German"}
        recording = {"sources": [{"type": "file", "channels": [0], "source": str(path)}]}
        cut = {"type": "MonoCut", "start": 0.5, "duration": 1, "recording": recording, "supervisions": [said]}
        folder, span = write_records(folder / "cuts.jsonl", [cut]), (0.5, 1.5)
    else:
        record = {"audio": {"bytes": path.read_bytes(), "path": "a.wav"}, "sentence": "Guten Tag", "locale": "de"}
        pyarrow.parquet.write_table(pyarrow.Table.from_pylist([record]), folder := tmp_path / "train.parquet")
    ds, _, _ = build(folder, tmp_path / "out", language=language)
    (row,) = described(ds)
    assert row["labels"] == "<|de|><|transcribe|><|notimestamps|>Guten Tag<|endoftext|>"
    seconds = span[1] - span[0]
    assert (row["start_s"], row["end_s"], ds[0]["frames"]) == (0, seconds, 100 * seconds)
    assert tuple(row.get("cut_s", (0, seconds))) == span


@pytest.fixture(scope="module")
def checked(tmp_path_factory):
    """A recipe, and a stored batch whose labels are <|en|><|transcribe|><|0.10|> a b<|0.40|><|endoftext|>."""
    folder = tmp_path_factory.mktemp("checked")
    write(folder, {"a.srt": srt((0.1, 0.4, "a b"))})
    table = clips(folder, [{"path": "a.wav"}])
    ds, _, _ = build(table, folder / "out", language="en", timestamps=True, mel_encoding="float16")
    return Whisper(Whisper.settings_type(**ds.settings), {"tokenizer.json": ds.asset("tokenizer.json")}), every_row(ds)


FIRST_STAMP = 256 + len(MARKS)


@pytest.mark.parametrize(
    ("key", "index", "value", "fault"),
    [
        ("frames", (), 0, "not from 1 to 3000"),
        ("frames", (), 3001, "not from 1 to 3000"),
        ("frames", (), 49, "its length does not fit `frames`"),
        ("frames", (), 52, "its length does not fit `frames`"),
        ("mel_floor", (), -1.6, "under that of silence, or not finite"),
        ("mel_floor", (), np.inf, "under that of silence, or not finite"),
        ("mel", (3, 3), np.nan, "a level is not from 0 to 255"),
        ("mel", (), 200, "its peak is not 8 decades over its floor"),
        ("tokens", (0,), 5, "a wrong language or task token"),
        ("tokens", (1,), 256 + MARKS.index("translate"), "a wrong language or task token"),
        ("tokens", (8,), 5, "no <|endoftext|> at the end"),
        ("tokens", (4,), FIRST_STAMP + 1501, "an id outside the vocabulary"),
        ("tokens", (4,), 256, "a special token in the text"),
        ("tokens", (7,), 5, "text that is not between two time stamps"),
        ("tokens", ([4, 7],), [FIRST_STAMP + 9, 5], "text that is not between two time stamps"),
        ("tokens", (7,), FIRST_STAMP + 4, "time stamps out of order"),
        ("tokens", (7,), FIRST_STAMP + 26, "a time stamp after the sound's end"),
    ],
)
def test_each_invariant_can_fire(checked, key, index, value, fault):
    recipe, stored = checked
    changed = {key: np.concatenate([values, values]) for key, values in stored.items()}
    changed[key][(1, *index)] = value
    assert {found: wrong.tolist() for _, found, wrong in recipe.check(changed)}[fault] == [False, True]
