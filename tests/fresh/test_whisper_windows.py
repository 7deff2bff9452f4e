"""Long recordings in the whisper recipe: where they are cut, and their time stamps."""

import json
import re
import tracemalloc
from itertools import pairwise

import numpy as np
import pytest
import soundfile
from click.testing import CliRunner
from praatio import textgrid
from pysubs2 import SSAFile
from transformers import WhisperFeatureExtractor

import shardkit
from shardkit import ShardkitError
from shardkit._cli import main
from shardkit.builders import Job, find_inputs
from shardkit.builders._features.speech import AlignedWord, listening
from shardkit.builders._recipes.whisper import Whisper
from shardkit.builders._recipes.whisper.passages import passages_of
from shardkit.builders.text import Word
from tests.fresh.test_whisper import RATE, STEP, build, described, read_16k, toy_model
from tests.support.clips import noise, write_records, write_wav
from tests.support.inputs import write
from tests.support.media import Movie, steady
from tests.support.transcripts import read, srt

PHRASE = re.compile(r"<\|([\d.]+)\|>([^<]+)<\|([\d.]+)\|>")


def words_json(words):
    return json.dumps({"words": [{"word": f" {text}", "start": a, "end": b} for text, a, b in words]})


def recording(folder, seconds, files, name="a.wav"):
    write_wav(folder / name, noise(round(seconds * RATE)), RATE)
    write(folder, files)
    return folder


def spans(ds):
    return [(row["start_s"], row["end_s"], row["text"]) for row in described(ds)]


@pytest.fixture(scope="module")
def talk(shared, tmp_path_factory):
    """Three minutes of LJSpeech with pauses, and the words as the Montreal Forced Aligner timed them."""
    folder, rng = tmp_path_factory.mktemp("talk"), np.random.default_rng(0)
    paths = sorted((shared / "corpus/speech/ljspeech").glob("*.wav"))
    grids = [textgrid.openTextgrid(path.with_suffix(".TextGrid"), False).getTier("words") for path in paths]
    sounds, parts, words = list(map(read_16k, paths)), [], []
    for number, pause_s in enumerate([1, *rng.choice([0, 0.3, 0.8], 9), 45, *rng.choice([0, 0.3, 4], 9)]):
        parts += [np.zeros(round(pause_s * RATE), np.float32)]
        at_s = sum(map(len, parts)) / RATE
        words += [(text, round(at_s + a, 3), round(at_s + b, 3)) for a, b, text in grids[number % len(paths)].entries]
        parts += [sounds[number % len(paths)]]
    soundfile.write(folder / "talk.wav", samples := np.concatenate(parts), RATE, "FLOAT")
    write(folder, {"talk.json": words_json(words)})
    return folder, samples, words


def test_the_windows_of_a_talk_lose_no_word_and_cut_none(talk, tmp_path):
    folder, samples, words = talk
    ds, summary, _ = build(folder, tmp_path / "out", language="en")
    rows = described(ds)
    assert " ".join(row["text"] for row in rows) == " ".join(text for text, _, _ in words)
    assert all(before["end_s"] <= row["start_s"] for before, row in pairwise(rows))
    for row in rows:
        start_s, end_s = row["start_s"], row["end_s"]
        heard = [(text, a, b) for text, a, b in words if a < end_s and b > start_s]
        assert end_s - start_s <= 30 and start_s <= heard[0][1] and heard[-1][2] <= end_s
        assert row["labels"] == f"<|en|><|transcribe|><|notimestamps|>{' '.join(w[0] for w in heard)}<|endoftext|>"
        expected = WhisperFeatureExtractor()(samples[round(start_s * RATE) : round(end_s * RATE)], sampling_rate=RATE)
        assert np.abs(ds.finish(ds[row["row"]])["input_features"] - expected["input_features"][0]).max() < 0.52 * STEP
    kept_s = [row["end_s"] - row["start_s"] for row in rows]
    assert np.median(kept_s) > 22
    assert summary.dropped == {"seconds of sound outside every window": round(len(samples) / RATE - sum(kept_s))}


def test_time_stamps_decode_to_the_times_of_the_words(talk, tmp_path):
    folder, _, words = talk
    ds, _, _ = build(folder, tmp_path / "out", language="en", timestamps=True)
    left = list(words)
    for row in described(ds):
        assert PHRASE.sub("", row["labels"]) == "<|en|><|transcribe|><|endoftext|>"
        for start, text, end in PHRASE.findall(row["labels"]):
            own, left = left[: len(text.split())], left[len(text.split()) :]
            assert text == "".join(f" {word}" for word, _, _ in own)
            times_s = row["start_s"] + np.array([float(start), float(end)])
            np.testing.assert_allclose(times_s, [own[0][1], own[-1][2]], rtol=0, atol=0.0101)
            assert own[-1][2] - own[0][1] <= 10 and all(b[1] - a[2] < 0.5 for a, b in pairwise(own))
    assert left == []


def test_sound_without_text_is_transcribed_in_its_rows_language(tmp_path, monkeypatch):
    monkeypatch.setattr(listening, "transcribe", lambda _model, _audio, language: [[(f" in {language}", 0.2, 0.8)]])
    table = write_records(recording(tmp_path, 1, {}) / "table.jsonl", [{"path": "a.wav", "locale": "pt-BR"}])
    (row,) = described(build(table, tmp_path / "out", transcribe="a/model")[0])
    assert row["labels"] == "<|pt|><|transcribe|><|notimestamps|>in pt<|endoftext|>"


def test_aligned_text_keeps_its_punctuation_across_windows(tmp_path, monkeypatch):
    def align(model, audio, words, near_s):
        return [AlignedWord(n, n + 0.75, True) for n in range(len(words))]

    monkeypatch.setattr(listening, "align", align)
    text = " ".join(f"« Voici {n} » — bien ?" for n in range(15))
    table = write_records(recording(tmp_path, 45, {}) / "table.jsonl", [{"path": "a.wav", "said": text}])
    ds, _, _ = build(table, tmp_path / "out", language="de", align="a/model", text_column="said")
    first, second = spans(ds)
    assert (first[:2], second[:2]) == ((0, 29.875), (29.875, 45))
    assert f"{first[2]} {second[2]}" == text and second[2].startswith("« Voici 10")


@pytest.mark.parametrize(
    "name",
    [
        "video/manifesto.srt",
        "transcripts/manual_wwa_captions_ja.vtt",
        "transcripts/manual_itaccess_subtitles_zh-cn.vtt",
    ],
)
def test_the_cues_of_real_subtitles_are_its_passages(shared, name):
    path = shared / "corpus" / name
    transcript = read(path.read_bytes(), path.name)
    passages = passages_of(transcript.words, transcript.text)
    spoken = [event for event in SSAFile.load(path) if not event.text.startswith("[")]  # not [Music]
    assert [passage.start for passage in passages] == [event.start * RATE // 1000 for event in spoken]
    assert "".join(passage.text for passage in passages) == transcript.text


def test_words_with_estimated_times_are_cut_only_where_a_cue_ends(tmp_path):
    cues = [(7 * n, 7 * n + 7, f"In {9**n} we said « oui » — and{' more' * n} ?") for n in range(10)]
    ds, _, _ = build(recording(tmp_path / "in", 70, {"a.en.srt": srt(*cues)}), tmp_path / "out", timestamps=True)
    assert [span[:2] for span in spans(ds)] == [(0, 28), (28, 56), (56, 70)]
    found = [(row["start_s"], *phrase) for row in described(ds) for phrase in PHRASE.findall(row["labels"])]
    assert [(at + float(a), at + float(b), text) for at, a, text, b in found] == [(a, b, f" {t}") for a, b, t in cues]


def test_cues_that_are_all_alike_are_told_apart(tmp_path):
    folder = recording(tmp_path / "in", 40, {"a.en.srt": srt(*((at, at + 4, "la la") for at in range(0, 40, 4)))})
    assert [span[:2] for span in spans(build(folder, tmp_path / "out")[0])] == [(0, 28), (28, 40)]


@pytest.mark.parametrize(
    "interjection", [(20.5, 21, "hm"), (27, 29, "I see it"), (23, 23.5, "oh"), (24.1, 28, "is that what you say")]
)
def test_cues_that_overlap_stay_whole_and_in_one_window(tmp_path, interjection):
    cues = [(0, 20, "one two three"), (20, 36, "a long line that goes on for a while"), interjection]
    folder = recording(tmp_path / "in", 40, {"a.en.srt": srt(*cues)})
    (_, first_end_s, first), (*second_s, second) = spans(build(folder, tmp_path / "out")[0])
    assert (first_end_s, first, second_s) == (20, "one two three", [20, 36.5])
    assert second == f"{cues[1][2]} {cues[2][2]}"


def test_a_pause_is_preferred_to_words_that_overlap(tmp_path):
    words = [(f"w{n}", n + (n == 25) / 2, n + 1.2 - (n == 24) / 5) for n in range(40)]
    ds, _, _ = build(recording(tmp_path / "in", 41, {"a.json": words_json(words)}), tmp_path / "out", language="en")
    assert [span[:2] for span in spans(ds)] == [(0, 25.25), (25.25, 40.7)]


def test_a_language_without_spaces_gains_none(shared, tmp_path):
    transcript = (shared / "corpus/transcripts/whisper_timestamped_ja.json").read_text()
    folder = recording(tmp_path / "in", 41, {"a.json": transcript})
    rows = described(build(folder, tmp_path / "out", timestamps=True)[0])
    texts = [text for row in rows for _, text, _ in PHRASE.findall(row["labels"])]
    assert len(rows) > 1 and all(row["labels"].startswith("<|ja|>") and "|> " not in row["labels"] for row in rows)
    assert "".join(texts).replace(" ", "") == json.loads(transcript)["text"].replace(" ", "")
    assert sum(text.count(" ") for text in texts) <= json.loads(transcript)["text"].count(" ")


@pytest.mark.parametrize(
    ("words", "written", "expected"),
    [
        ("彼 は はい」 と", "彼は「はい」と", ["彼", "は", "「はい」", "と"]),
        ("彼 は OK 한 국", "", ["彼", "は", " OK", " 한", " 국"]),
        ("a b c d", "« a » unheard words b — c d !", ["« a", " b —", " c", " d !"]),
        ("a x b y c d e", "a b c d ; e x y", ["a", " x", " b", " y", " c", " d ;", " e"]),
    ],
)
def test_words_are_joined_as_they_were_written(words, written, expected):
    timed = [Word(text, n, n + 1) for n, text in enumerate(words.split())]
    assert [passage.text for passage in passages_of(timed, written)] == expected


@pytest.mark.parametrize(("seconds", "timestamps"), [(20, False), (50, True)])
def test_a_window_ends_early_for_its_tokens(tmp_path, seconds, timestamps):
    words = [(f"word{n}.", n / 10, (n + 1) / 10) for n in range(10 * seconds)]
    folder = recording(tmp_path / "in", seconds, {"a.json": words_json(words)})
    ds, summary, _ = build(folder, tmp_path / "out", language="en", timestamps=timestamps)
    assert " ".join(text for _, _, text in spans(ds)) == " ".join(text for text, _, _ in words)
    lengths = [ds[row["row"]]["tokens/length"] for row in described(ds)]
    assert summary.dropped == {} and 435 < min(lengths[:-1]) <= max(lengths) <= 448


def test_a_cue_of_30_s_fits_and_a_longer_one_is_left_out_with_its_sound(tmp_path):
    cues = [(1, 31, "just short enough"), (33, 64, "this one is too long"), (64, 66, "the end")]
    ds, summary, _ = build(recording(tmp_path / "in", 67, {"a.en.srt": srt(*cues)}), tmp_path / "out")
    assert spans(ds) == [cues[0], (64, 66.5, "the end")]
    assert summary.dropped["words in cues of over 30 s or 448 tokens"] == 5
    with pytest.raises(ShardkitError, match="Time the words of long cues with --align"):
        build(recording(tmp_path / "long", 67, {"a.en.srt": srt(cues[1])}), tmp_path / "none")


def test_a_video_whose_sound_ends_early_gives_no_words_without_sound(tmp_path):
    write(tmp_path / "in", {"a.en.srt": srt((1, 20, "in time"), (31, 32, "too late"), (61, 62, "far too late"))})
    with Movie(tmp_path / "in/a.mkv", 0) as movie:
        movie.video(steady(0, 63)[::25], "libx264")
        movie.audio(0, 30.5, "flac", RATE, "mono")
    ds, summary, _ = build(tmp_path / "in", tmp_path / "out")
    assert spans(ds) == [(0.5, 20.5, "in time")]
    assert summary.dropped["words past the end of the sound"] == 5


def test_the_windows_of_a_long_cut_count_from_its_start(tmp_path):
    cues = [(10 * n + 1, 10 * n + 9, f"cue {10**n}") for n in range(7)]
    folder = recording(tmp_path / "in", 70, {"a.en.srt": srt(*cues), "cuts.csv": "path,start,end\na.wav,20,60\n"})
    ds, _, _ = build(folder / "cuts.csv", tmp_path / "out")
    assert spans(ds) == [(0.5, 29.5, "cue 100 cue 1000 cue 10000"), (30.5, 39.5, "cue 100000")]
    assert [row["cut_s"] for row in described(ds)] == [[20, 60]] * 2


@pytest.fixture(scope="module")
def mixed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("mixed")
    for n, name in enumerate("abcd"):  # of different lengths, since copies would share a split
        cues = srt((0, 20, "the first"), (20, 40, "and the second"))
        recording(folder, 40 + n / 50, {f"{name}.srt": cues}, f"{name}.wav")
    recording(folder, 31, {"untimed.txt": "a long talk"}, "untimed.wav")
    return recording(folder, 1, {"short.txt": "a clip"}, "short.wav")


def test_untimed_text_of_a_long_recording_fails_and_a_holdout_keeps_windows_together(mixed, tmp_path):
    ds, summary, failed = build(mixed, tmp_path / "out", holdout=0.5, language="en")
    assert list(failed) == ["untimed.wav"] and summary.dropped == {"inputs: transcript has no times": 1}
    assert "31.0 s need several windows; time it with --align" in json.dumps(failed)
    splits = ds, shardkit.open(tmp_path / "out", split="validation")
    train, validation = ([row["source"] for row in described(split)] for split in splits)
    assert len(train + validation) == 9 and not set(train) & set(validation)


def test_a_dry_run_counts_the_windows_and_foresees_the_failure(mixed, tmp_path):
    arguments = ["--recipe", "whisper", "--tokenizer", toy_model(tmp_path), "--language", "en", "--workers", "0"]
    output = CliRunner().invoke(main, ["build", str(mixed), "--dry-run", *arguments]).output
    assert re.search(r"\b9 rows", output) and "en, a.srt" in output and "en, 'a clip'" in output
    assert "transcript has no times" in output


def test_memory_does_not_grow_with_a_recordings_length(tmp_path):
    settings = Whisper.settings_type(tokenizer=toy_model(tmp_path), language="en")
    recipe, peaks = Whisper(*Whisper.prepare(settings, [], Job(""))), []
    for seconds in (60, 60, 600):  # the first run loads the libraries
        cues = [(at, at + 25, f"cue {at}") for at in range(0, seconds // 3, 30)] + [(seconds - 2, seconds, "the end")]
        (item,) = find_inputs(recording(tmp_path / str(seconds), seconds, {"a.srt": srt(*cues)}), Whisper.accepts)
        tracemalloc.start()
        assert sum(1 for _ in recipe.load(item, Job(""))) == len(cues)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < 1.5 * peaks[1] < 600 * RATE * 4
