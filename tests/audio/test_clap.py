import io
import json
import tarfile

import numpy as np
import pytest

import shardkit
from shardkit import builders
from shardkit._preview import page
from tests.support.clips import (
    FRAMEWORKS,
    build,
    every_view,
    faults,
    finish_in,
    noise,
    redraw,
    word_tokenizer,
    write_wav,
)

WORDS = ["a", "dog", "cat", "barks", "loudly", "&", "it's"]
SMALL = {"clip_samples": 9600, "context_length": 6}
LENGTHS = [1, 2900, 4800, 9600, 9601, 10079, 10080, 10560, 24000]


@pytest.fixture(scope="module")
def roberta(tmp_path_factory):
    path = tmp_path_factory.mktemp("roberta") / "tokenizer.json"
    return word_tokenizer(path, WORDS, ("<s>", "</s>"), first=("<s>", "<pad>", "</s>"))


def clips(folder, lengths=(4800,), **cells):
    for length in lengths:
        write_wav(folder / f"{length}.wav", noise(length), 48000)
        (folder / f"{length}.json").write_text(json.dumps({"text": ["a dog"]} | cells))
    return folder


def plain_filled(samples, width, filling):
    audio = np.trunc(np.clip(samples.astype(np.float32) / 32768, -1, 1) * 32767) / 32767
    if len(audio) >= width:
        return audio
    copies = {"pad": 1, "repeatpad": width // len(audio), "repeat": width // len(audio) + 1}[filling]
    return np.concatenate([np.tile(audio, copies), np.zeros(width)])[:width]


def plain_mel(audio):
    edges = 700 * (10 ** (np.linspace(*(2595 * np.log10(1 + hz / 700) for hz in (50, 14000)), 66) / 2595) - 1)
    bands = np.stack([np.interp(np.arange(513) * 48000 / 1024, edges[i : i + 3], [0, 1, 0]) for i in range(64)], 1)
    padded, window = np.pad(audio.astype(float), 512, "reflect"), np.hanning(1025)[:-1]
    frames = np.stack([padded[start : start + 1024] for start in range(0, len(audio) + 1, 480)])
    return 10 * np.log10(np.maximum(np.abs(np.fft.rfft(frames * window)) ** 2 @ bands, 1e-10))


def plain_fusion(audio, chunk, starts):
    mel = plain_mel(audio)
    if len(mel) == chunk:
        return np.stack([mel] * 4)
    for start, run in zip(starts, np.array_split(np.arange(len(mel) - chunk + 1), 3), strict=True):
        assert start in (run if len(run) else [0])
    centres = (np.arange(chunk) + 0.5) * len(mel) / chunk - 0.5
    shrunk = np.stack([np.interp(centres, np.arange(len(mel)), band) for band in mel.T], 1)
    return np.stack([shrunk, *(mel[start : start + chunk] for start in starts)])


@pytest.mark.parametrize("filling", ["pad", "repeat", "repeatpad"])
@pytest.mark.parametrize("truncating", ["rand_trunc", "fusion"])
def test_finish_equals_the_plain_version(tmp_path, roberta, filling, truncating):
    settings = SMALL | {"data_filling": filling, "data_truncating": truncating, "tokenizer": roberta}
    lengths = LENGTHS[1:] if truncating == "fusion" else LENGTHS  # a constant signal's mel is rounding noise
    ds, _ = build("clap", clips(tmp_path / "in", lengths), tmp_path / "out", **settings)
    stored, described = every_view(ds)
    assert len(ds) == len(lengths)
    for framework in FRAMEWORKS:
        batch = finish_in(framework, ds, stored)
        assert batch.keys() - {"mel_fusion"} == {"waveform", "longer", "text"}
        assert (batch["waveform"].dtype, batch["longer"].dtype) == (np.float32, bool)
        for i, about in enumerate(described):
            length, start = int(about["__key__"]), round(about["start_s"] * 48000)
            audio = plain_filled(noise(length), 9600, filling)
            np.testing.assert_allclose(batch["waveform"][i], audio[start : start + 9600], rtol=2e-7)
            assert batch["longer"][i].tolist() == [length >= (10080 if truncating == "fusion" else 9601)]
            if truncating == "fusion":
                want = plain_fusion(audio, 21, stored["mel_start"][i, 1:] - 21)
                np.testing.assert_allclose(batch["mel_fusion"][i], want, atol=2e-3)


def test_views_reach_every_offset_and_caption(tmp_path, roberta):
    folder = clips(tmp_path / "in", [9603, 12480], text=WORDS[:5])
    ds, _ = build("clap", folder, tmp_path / "out", 60, tokenizer=roberta, data_truncating="fusion", **SMALL)
    stored, described = every_view(ds)
    short = stored["audio/length"] == 9603
    assert set(stored["start"][short]) == {0, 1, 2, 3}
    assert [set(starts) for starts in stored["mel_start"][~short].T[1:] - 21] == [{0, 1, 2}, {3, 4}, {5, 6}]
    assert sorted(about["raw_text"] for about in described[:5]) == sorted(WORDS[:5])
    ids = ds.finish(stored)["text"]["input_ids"]
    assert ids[:, 1].tolist() == [4 + WORDS.index(about["raw_text"]) for about in described]


def test_a_clip_is_stored_once_at_its_true_length(tmp_path, roberta):
    folder = clips(tmp_path / "in", [48000])
    _, summary = build(
        "clap", folder, tmp_path / "out", 10, tokenizer=roberta, data_truncating="fusion", data_filling="pad"
    )
    assert summary.bytes < 2 * 48000 + 103 * 64 * 4 + 15000


@pytest.mark.parametrize(
    ("selection", "cells", "want"),
    [
        ("none", {"text": "a dog", "text_augment_all": ["cat"]}, ["a dog"]),
        ("all", {"text_augment_all": ["cat", "dog"]}, ["cat", "dog"]),
        ("all", {}, ["a dog"]),
        ("augment_only", {"text_augment_t5": ["barks"]}, ["barks"]),
        ("augment_only", {"text_augment_all": ["cat"]}, ["a dog"]),
        ("augment_only", {"text_augment_all": ["cat"], "text_augment_t5": None}, ["a dog"]),
    ],
)
def test_augmented_text(tmp_path, roberta, selection, cells, want):
    settings = SMALL | {"text_augment_selection": selection, "tokenizer": roberta}
    ds, _ = build("clap", clips(tmp_path / "in", **cells), tmp_path / "out", **settings)
    described = every_view(ds)[1]
    assert {about["raw_text"] for about in described} == set(want)
    assert described[0]["full_text"] == want


def test_clip_tokens_are_bare_repaired_and_cut_without_an_end_mark(tmp_path):
    tokenizer = word_tokenizer(tmp_path / "clip.json", WORDS, ("<|startoftext|>", "<|endoftext|>"))
    folder = clips(tmp_path / "in", text=["It’s &amp;amp;  DOG", "a dog barks loudly a cat"])
    ds, summary = build("clap", folder, tmp_path / "out", 2, tokenizer=tokenizer, **SMALL)
    assert ds.settings["tmodel"] == "transformer"
    assert sorted(ds.finish(every_view(ds)[0])["text"].tolist()) == [[8, 1, 2, 4, 5, 1], [8, 7, 6, 2, 9, 0]]
    assert summary.counts["captions cut to context_length"] == 1


@pytest.mark.parametrize(
    ("settings", "name"),
    [
        ({}, "FacebookAI/roberta-base"),
        ({"tmodel": "bert"}, "google-bert/bert-base-uncased"),
        ({"tmodel": "bart", "tokenizer": "facebook/bart-large-cnn"}, "facebook/bart-large-cnn"),
    ],
)
def test_tokens_equal_those_of_transformers(shared, tmp_path, settings, name):
    from transformers import AutoTokenizer

    folder = clips(tmp_path / "in", text=["A café's dog barks, twice.", "Rain on a tin roof. " * 30])
    ds, _ = build("clap", folder, tmp_path / "out", 2, clip_samples=9600, **settings)
    stored, described = every_view(ds)
    texts = [about["raw_text"] for about in described]
    want = AutoTokenizer.from_pretrained(name)(texts, padding="max_length", truncation=True, max_length=77)
    for framework in FRAMEWORKS:
        assert {key: ids.tolist() for key, ids in finish_in(framework, ds, stored)["text"].items()} == dict(want)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("classes.json", '{"Ráin": 9, "Cat": 0.0, "Dog, big": "2"}'),
        ("classes.txt", "Cat\r\nb\r\nDog, big\r\nd\ne\nf\ng\nh\ni\nRáin\n\n"),
        ("classes.csv", 'index,mid,display_name\n0,/m/0,Cat\n2,/m/2,"Dog, big"\n9,Ráin,Wet\n'),
        ("classes.csv", "My classes;;\n\nIndex;mid;display_name\n0;/m/0;Cat\n;;\n2;/m/2;Dog, big\n9;Ráin;Wet\n"),
    ],
)
def test_class_label_follows_the_given_positions(tmp_path, roberta, name, content):
    (tmp_path / name).write_text(content, encoding="utf-8")
    folder = clips(tmp_path / "in", tag=["Ra\u0301in", "Dog, big", "Owl"])
    ds, summary = build(
        "clap", folder, tmp_path / "out", class_label_path=str(tmp_path / name), tokenizer=roberta, **SMALL
    )
    for framework in FRAMEWORKS:
        label = finish_in(framework, ds, every_view(ds)[0])["class_label"]
        assert (label.dtype, label[0].tolist()) == (np.float32, [0, 0, 1, 0, 0, 0, 0, 0, 0, 1])
    assert summary.dropped["labels that are not among the classes"] == 1


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.json", '// saved today\n{"Cat": 0}', "not valid JSON"),
        ("a.json", '{"Cat": null}', "'Cat' is at None"),
        ("a.csv", "Cat,0\n", "column `index`"),
        ("a.txt", "", "names none"),
        ("a.pkl", "", "JSON, CSV or text"),
    ],
)
def test_wrong_class_files(tmp_path, roberta, name, content, message):
    (tmp_path / name).write_text(content)
    with pytest.raises(shardkit.ShardkitError, match=message):
        build(
            "clap", clips(tmp_path / "in"), tmp_path / "out", class_label_path=str(tmp_path / name), tokenizer=roberta
        )


def test_labels_from_folders_and_captions_from_text_files(tmp_path, roberta):
    for name in ("dog/a", "cat/b"):
        write_wav(tmp_path / "in" / f"{name}.wav", noise(100), 48000)
    (tmp_path / "in/dog/a.txt").write_text("barks\n\nloudly\n")
    ds, _ = build("clap", tmp_path / "in", tmp_path / "out", label_from_folder=True, tokenizer=roberta, **SMALL)
    found = {tuple(ds.describe(i)["full_text"]): ds.finish(ds[i])["class_label"].tolist() for i in range(2)}
    assert found == {("This is a sound of cat.",): [1, 0], ("barks", "loudly"): [0, 1]}


def test_webdataset_tar_of_stereo_flac_at_another_rate(tmp_path, roberta):
    import soundfile

    tone = np.sin(2 * np.pi * 440 * np.arange(3200) / 16000) / 2
    flac = io.BytesIO()
    soundfile.write(flac, np.stack([tone, -tone], 1), 16000, format="FLAC")
    with tarfile.open(tmp_path / "0.tar", "w") as tar:
        for name, data in (("train/7.flac", flac.getvalue()), ("train/7.json", b'{"text": ["a dog"], "tag": ["x"]}')):
            member = tarfile.TarInfo(name)
            member.size = len(data)
            tar.addfile(member, io.BytesIO(data))
    ds, _ = build("clap", tmp_path / "0.tar", tmp_path / "out", tokenizer=roberta, **SMALL)
    want = np.sin(2 * np.pi * 440 * np.arange(9600) / 48000) / 2
    np.testing.assert_allclose(ds.finish(ds[0])["waveform"][200:-200], want[200:-200], atol=2e-3)
    names = {"__url__": "0.tar", "__key__": "train/7", "audio_name": "7.flac", "text_name": "7.json"}
    assert ds.describe(0).items() >= (names | {"audio_orig_sr": 16000, "raw_text": "a dog"}).items()
    mixed, _ = build("clap", tmp_path / "0.tar", tmp_path / "mixed", tokenizer=roberta, channel="mix", **SMALL)
    # The channels cancel, so one of them stands in for the mix.
    np.testing.assert_allclose(mixed.finish(mixed[0])["waveform"][200:-200], want[200:-200], atol=2e-3)


def test_unusable_clips_fail_by_name(tmp_path, roberta):
    folder = clips(tmp_path / "in", [0, 10, 20, 30])
    (folder / "10.json").write_text('{"text": [" "]}')
    (folder / "20.json").write_text('{"text": {"en": "a dog"}}')
    ds, summary = build("clap", folder, tmp_path / "out", tokenizer=roberta, **SMALL)
    assert len(ds) == 1
    assert {"no caption or label", "text that is not a string"} < {e.reason for e in summary.failed}


def test_invariants_catch_wrong_values(tmp_path, roberta):
    folder, out = clips(tmp_path / "in", [24000]), tmp_path / "out"
    stored, _ = every_view(build("clap", folder, out, tokenizer=roberta, data_truncating="fusion", **SMALL)[0])
    assert faults(out, stored, "start", 0, 14401) == {"start"}
    assert faults(out, stored, "mel_start", (0, 3), 21) == {"mel_start"}
    assert faults(out, stored, "text", (0, 0), 99) == {"text"}
    assert faults(out, stored, "mel_fusion", (0, 0, 0, 0), np.nan) == {"mel_fusion"}


def test_the_corpus(shared, tmp_path, roberta):
    manifest = shared / "corpus/sounds/labels.csv"
    ds, _ = build("clap", manifest, tmp_path / "out", tokenizer=roberta, data_truncating="fusion")
    classes = json.loads(ds.asset("classes.json"))
    stored = next(iter(shardkit.Loader(ds, batch_size=4)))
    batch = ds.finish(stored)
    assert (len(ds), len(classes)) == (12, 10)
    assert (batch["waveform"].shape, batch["mel_fusion"].shape) == ((4, 480000), (4, 4, 1001, 64))
    assert batch["text"]["attention_mask"].shape == (4, 77)
    for row, label in zip(stored["row"], batch["class_label"], strict=True):
        assert np.flatnonzero(label).tolist() == [classes[name] for name in ds.describe(row)["labels"]]
    assert all(word in page(ds, "title", [0]) for word in ("mel_fusion", ds.describe(0)["labels"][0]))
    with pytest.raises(shardkit.ShardkitError, match="use batch_size alone"):
        shardkit.Loader(ds, tokens_per_batch=10**6)
    with pytest.raises(shardkit.ShardkitError, match="input table with a text or label column"):
        builders.build(
            [str(manifest.parent / "*.ogg")],
            tmp_path / "bare",
            recipe="clap",
            settings={"tokenizer": roberta},
            workers=0,
        )


def test_new_views_may_choose_other_captions(tmp_path, roberta):
    folder, out = clips(tmp_path / "in", [24000], text_augment_all=["cat"]), tmp_path / "out"
    build("clap", folder, out, tokenizer=roberta, data_truncating="fusion", **SMALL)
    ds = redraw(out, tmp_path / "new", 5, text_augment_selection="all")
    assert [ds.describe(0, view)["raw_text"] for view in range(ds.views)] == ["cat"] * 5
