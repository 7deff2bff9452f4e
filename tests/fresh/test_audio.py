"""The audio recipe: what it stores, for which inputs, and the tools on it."""

import json
import random
import shutil
from pathlib import Path, PurePosixPath

import numpy as np
import pytest
import soundfile
from transformers import ASTFeatureExtractor, Wav2Vec2FeatureExtractor, WhisperFeatureExtractor

import shardkit
from shardkit import ShardkitError, UsageError, ops
from shardkit.builders import build, media
from shardkit.builders.text import Tokenizer
from tests.release.test_preview_sound import pitches, sounds
from tests.support.audio import PLAIN, RATE, audio, hiss, rows_by_source, table_of, tone
from tests.support.changes import run
from tests.support.clips import write_records
from tests.support.editing import edit_record
from tests.support.fresh import first_batch, origins
from tests.support.layouts import CORPORA
from tests.support.transcripts import srt


def spelt(ds):
    tokenizer = Tokenizer(ds.asset("tokenizer.json"))
    labels = (ds.finish(ds[row])["labels"] for row in rows_by_source(ds))
    return [tokenizer.decode(ids[ids != -100]) for ids in labels]


def test_sixteen_bits_come_back_exactly_and_other_sound_is_neither_clipped_nor_coarse(tmp_path):
    exact = [
        np.array([-1, 32767 / 32768, 1 / 32768] * 200, np.float32),
        np.rint(hiss(999) * 300) / 32768,
        0 * hiss(500),
    ]
    floats = [3 * hiss(700), 1e-4 * hiss(800)]
    ds = audio(table_of(tmp_path, [*exact, *floats], subtype="FLOAT", text="AAAAA"))
    for number, (row, samples) in enumerate(zip(rows_by_source(ds), [*exact, *floats], strict=True)):
        assert ds[row]["audio"].dtype == np.int16 and ds[row]["audio/length"] == len(samples)
        values = ds.finish(ds[row], **PLAIN)["input_values"]
        assert np.abs(values[: len(samples)] - samples).max() <= (number > 2) * np.abs(samples).max() / 32767
        assert not values[len(samples) :].any()
    with pytest.raises(ShardkitError, match="far over full scale"):
        audio(table_of(tmp_path / "unscaled", [32768 * hiss(999)], subtype="FLOAT"))


def test_wave8_keeps_a_weak_band_beside_a_strong_one_and_decodes_as_documented():
    samples = tone(300, 4001) + tone(6000, 4001) / 1000
    blocks = media.encode_wave8(samples)
    decoded = ops.decode_wave8(blocks[None])[0]
    assert blocks.shape == (64, 64) and np.std(decoded[:4001] - samples) < np.std(samples) / 90
    errors = np.abs(np.fft.rfft((decoded[:4000] - samples[:4000]) * np.hanning(4000)))
    assert errors[1400:1600].max() < np.abs(np.fft.rfft(samples[:4000] * np.hanning(4000)))[1500] / 50
    np.testing.assert_allclose(ops.decode_wave8(blocks[None, 7:12])[0], decoded[7 * 64 : 11 * 64], atol=1e-6)

    data, slow = np.random.default_rng(0).integers(0, 256, (3, 64), np.uint8), np.zeros(256)
    kaiser = np.kaiser(65, 3 * np.pi)
    half = [np.sqrt(kaiser[: t + 1].sum() / kaiser.sum()) for t in range(64)]
    for block, k in np.ndindex(3, 64):
        level = sum((int(data[block, k // 8 * 8 + bit]) & 1) << bit for bit in range(8))
        value = (int(data.view(np.int8)[block, k]) >> 1) * 2 ** ((level - 248) / 8)
        wave = np.cos(np.pi * (k + 0.5) * (np.arange(128) + 32.5) / 64)
        slow[64 * block :][:128] += value * wave * [*half, *half[::-1]] / 32**0.5
    np.testing.assert_allclose(ops.decode_wave8(data[None])[0], slow[64:192], atol=1e-5 * np.abs(slow).max())


@pytest.mark.parametrize("name", [
    "librispeech", "kaldi", "lhotse", "ljspeech", "common-voice", "fairseq", "fairseq-s2t",
    "audiocaps", "audioset", "clotho", "esc50", "urbansound8k",
])  # fmt: skip
def test_every_layout_of_speech_and_sound_builds_without_options(name, tmp_path):
    corpus = CORPORA[name](tmp_path / "in", random.Random(0))
    build(corpus.arguments[0], tmp_path / "out", recipe="audio", workers=0, strict=True)
    found = {}
    for split in {each.split for each in corpus.expected.values()}:
        ds = shardkit.open(tmp_path / "out", split=split)
        for row in range(len(ds)):
            origin, labels = ds.describe(row), ds.finish(ds[row])["labels"]
            numbers = np.flatnonzero(labels) if labels.ndim else [labels]
            target = origin.get("text") or {corpus.classes[number] for number in numbers}
            found[PurePosixPath(origin["source"]).stem] = split, target
    assert found == {s: (e.split, e.texts[0] if e.texts else set(e.labels)) for s, e in corpus.expected.items()}
    assert shardkit.verify(tmp_path / "out", workers=0).problems == []


def test_a_text_is_written_in_the_letters_that_the_vocabulary_has(tmp_path):
    texts = ["It’s a well-known “café”, [noise] no?", "in 1 <unk> day", "..."]
    ds = audio(table_of(tmp_path, [hiss(RATE)] * 3, text=texts))
    assert spelt(ds) == ["IT'S A WELL KNOWN CAFÉ NO", "IN 1 DAY"] and "vocab_size=34" in str(ds.summary)
    assert ds.summary.dropped == {"notes such as [Music]": 2, "utterances whose text has no letters": 1}
    (tmp_path / "vocab.json").write_text(
        json.dumps({x: i for i, x in enumerate(["[PAD]", "[UNK]", *"|?acdefiklnostwy"])})
    )
    own = audio(tmp_path / "table.jsonl", "own", tokenizer=str(tmp_path / "vocab.json"))
    assert spelt(own) == ["its a well known cafe no?", "in [UNK] day"]
    assert own.summary.counts["tokens that are the unknown token"] == 1


def test_a_stray_letter_does_not_outgrow_the_english_vocabulary(tmp_path):
    ds = audio(table_of(tmp_path, [hiss(12 * RATE)], text=["the cat " * 70 + "Zoë"]))
    assert Tokenizer(ds.asset("tokenizer.json")).vocab_size == 32 and spelt(ds)[0].endswith("CAT ZOE")


def test_what_is_too_short_or_too_long_is_dropped_and_counted(tmp_path):
    needed = 320 * 6 + 80  # five letters, and a blank between the two Ls
    ds = audio(table_of(tmp_path, [hiss(needed - 1), hiss(needed), hiss(RATE + 1)], text=["hello"] * 3), max_seconds=1)
    assert [origin["source"] for origin in origins(ds)] == ["1.wav"]
    assert ds.summary.dropped == {"utterances too short for their CTC labels": 1, "utterances over max_seconds": 1}
    tagged = audio(table_of(tmp_path / "tagged", [hiss(399), hiss(400)], label="ab"))
    assert len(tagged) == 1 and tagged.summary.dropped == {"sounds under 25 ms": 1}


def test_the_target_is_what_most_inputs_have(tmp_path):
    for number, name in enumerate(["cat/a", "cat/b", "dog/c"]):
        (tmp_path / "in" / name).parent.mkdir(parents=True, exist_ok=True)
        soundfile.write(tmp_path / "in" / f"{name}.wav", hiss(RATE, number), RATE)
    (tmp_path / "in/cat/a.srt").write_text(srt((0, 0.5, "<i>Me</i>"), (0.5, 1, "ow.")))
    labelled = audio(tmp_path / "in")
    assert [int(labelled.finish(labelled[row])["labels"]) for row in rows_by_source(labelled)] == [0, 0, 1]
    assert labelled.finish(labelled[0])["input_values"].shape == (RATE,)  # the window is as long as the sounds
    (tmp_path / "in/cat/b.txt").write_text("Purr\npurr")
    assert spelt(audio(tmp_path / "in", "said", strict=False)) == ["ME OW", "PURR PURR"]
    with pytest.raises(UsageError, match="a text for only 1 of the 3 inputs"):
        audio(table_of(tmp_path / "few", [hiss(RATE)] * 3, text=["a", None, None]))


@pytest.mark.parametrize("encoding", ["int16", "wave8"])
def test_a_long_recording_is_cut_into_rows_and_an_example_reads_only_a_fresh_window(encoding, tmp_path):
    ramp = np.linspace(0.1, 0.9, 7 * RATE, dtype=np.float32)
    settings = {"window_seconds": 0.5, "row_seconds": 2, "audio_encoding": encoding}
    ds = audio(table_of(tmp_path, [ramp]), **settings)
    assert [(origin["start_s"], origin["end_s"]) for origin in origins(ds)] == [(0, 2), (2, 4), (4, 7)]
    last = ds.select([row for row in range(3) if ds.describe(row)["start_s"] == 4])

    def starts_s(stored):
        assert "audio" not in stored and stored["clip"][0].size < 1.12 * RATE / 2
        values = last.finish(stored, **PLAIN)["input_values"]
        assert values.shape[1] == RATE // 2 and values.min() > 0.1
        return (values.mean(1) - 0.1) / 0.8 * 7 - 0.25

    drawn = np.sort(starts_s(first_batch(last, 400)))
    assert np.abs(drawn - np.linspace(4, 6.5, 400)).max() < 0.2 and drawn[0] < 4.03 and drawn[-1] > 6.47
    for position, start_s in ((0, 4), (None, 5.25), (1, 6.5)):
        found = starts_s(first_batch(last, augment=False, window_position=position))
        assert found == pytest.approx(start_s, abs=1e-3 if encoding == "int16" else 0.02)


def test_a_models_extractor_decides_the_features_and_cannot_be_contradicted(tmp_path):
    table = table_of(tmp_path, [hiss(4000), hiss(8000)], label="ab")
    Wav2Vec2FeatureExtractor(sampling_rate=8000, return_attention_mask=True).save_pretrained(tmp_path / "layer")
    ds = audio(table, processor=str(tmp_path / "layer"))
    assert sorted(ds.finish(first_batch(ds, augment=False))["attention_mask"].sum(1)) == [2000, 4000]
    ASTFeatureExtractor(max_length=30).save_pretrained(tmp_path / "ast")
    WhisperFeatureExtractor().save_pretrained(tmp_path / "whisper")
    for settings, message in [
        ({"processor": "layer", "sample_rate": 16000}, "takes 8000"),
        ({"processor": "ast", "features": "fbank"}, "takes ast"),
        ({"processor": "whisper"}, "has a WhisperFeatureExtractor"),
        ({"processor": "."}, "has no preprocessor_config.json"),
        ({"processor": "ast", "target": "text"}, "whole utterance"),
    ]:
        with pytest.raises(UsageError, match=message):
            audio(table, "refused", **settings | {"processor": str(tmp_path / settings["processor"])})


def test_update_gives_new_texts_labels_and_vocabularies_without_the_media(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    audio(table_of(Path("said"), [hiss(4000), hiss(5000)], text=["one", "two"]))
    audio(table_of(Path("tagged"), [hiss(4000), hiss(5000)], label=[["a"], ["a", "b"]]))
    for path in Path().rglob("*.wav"):
        path.unlink()

    def update(folder, status=0, **cells):
        table = write_records(Path("new.jsonl"), [{"source": "0.wav", **cells}])
        return run(f"update {folder}/out --table {table} --on source --workers 0", status)

    update("said", text="Three, two!")
    assert spelt(shardkit.open("said/out")) == ["THREE TWO", "TWO"]
    assert "its CTC labels need 0.39 s, and the sound has 0.25 s" in str(update("said", 1, text="a" * 10))
    Path("model").mkdir()
    Path("model/vocab.json").write_text(json.dumps({x: i for i, x in enumerate(["<pad>", "<unk>", *"|ehortw"])}))
    Wav2Vec2FeatureExtractor(return_attention_mask=True).save_pretrained("model")
    run("update said/out --tokenizer model --workers 0")
    ds = shardkit.open("said/out")
    assert spelt(ds) == ["three two", "two"] and "attention_mask" in ds.finish(ds[0])
    update("tagged", label=["b"])
    ds = shardkit.open("tagged/out")
    assert [ds.finish(ds[row])["labels"].tolist() for row in rows_by_source(ds)] == [[0, 1], [1, 1]]
    assert shardkit.verify("said/out", workers=0).problems == shardkit.verify("tagged/out", workers=0).problems == []


@pytest.mark.parametrize(
    ("settings", "field", "value", "fault"),
    [
        ({}, "scale", np.float32(0.3), "not a power of two"),
        ({}, "scale", np.float32("nan"), "not a power of two"),
        ({"target": "label"}, "label", np.uint8(2), "not among the classes"),
        ({"audio_encoding": "wave8"}, "samples", np.int32(4100), "not as many as the sound has"),
        ({"audio_encoding": "wave8"}, "samples", np.int32(3900), "too short for its CTC labels"),
    ],
)
def test_verify_finds_rows_that_break_the_recipes_rules(settings, field, value, fault, tmp_path):
    audio(table_of(tmp_path, [hiss(4000)] * 2, text=["abcdefghijkl"] * 2, label="ab"), **settings)
    assert shardkit.verify(tmp_path / "out", workers=0).problems == []
    edit_record(tmp_path / "out", "row", 0, field, value)
    assert fault in str(shardkit.verify(tmp_path / "out", workers=0).problems)


@pytest.mark.parametrize("features", ["waveform", "ast"])
def test_the_preview_plays_each_draw_with_its_speed_and_noise(features, tmp_path):
    audio(table_of(tmp_path, [tone(1000, 2 * RATE)]), features=features, window_seconds=1)
    audio(table_of(tmp_path / "noise", [tone(2000, RATE)]))

    def heard(options=""):
        run(f"preview {tmp_path}/out -o {tmp_path}/page.html {options}")
        return [pitches(*sound, 1)[0] for sound in sounds((tmp_path / "page.html").read_text())]

    plain = heard()
    assert plain[0] == 1000 and len(plain) == 5 and len(set(plain)) > 1 and set(plain) <= {900, 1000, 1100}
    loud = f"--set noise={tmp_path}/noise/out --set noise_share=1 --set snr_db=[-10,-10] --set features=fbank"
    assert heard(loud) == [1000, 2000, 2000, 2000, 2000]


def test_a_bad_file_fails_alone_and_a_dry_run_tells_the_rows(tmp_path):
    table = table_of(tmp_path, [hiss(5 * RATE), hiss(RATE)])
    shutil.copy(table, tmp_path / "1.wav")
    assert len(audio(table, strict=False, row_seconds=1, window_seconds=0.5)) == 5
    with pytest.raises(ShardkitError, match=r"1\.wav"):
        audio(table, "strict")
    assert "5 rows" in str(
        run(f"build {tmp_path}/0.wav --recipe audio --dry-run --set row_seconds=1 --set window_seconds=0.5")
    )
