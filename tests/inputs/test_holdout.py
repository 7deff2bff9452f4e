"""No built-in recipe lets material cross the splits of --holdout."""

import io
import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import soundfile
from PIL import Image

import shardkit
from shardkit.builders import Job, build, find_inputs
from shardkit.builders._registry import NAMES, built_in
from tests.fresh.test_whisper import toy_model
from tests.support import reserve
from tests.support.changes import run
from tests.support.clips import noise, write_records, write_wav
from tests.support.inputs import tar_bytes, write
from tests.support.media import make_video
from tests.support.objectives import FIRST_WORD, TOKENS, every_view

COUNT, HOLDOUT = 12, 0.4
WORDS = 100  # subject n has the words from w(100 n) on, so that a token tells whose it is
DOCUMENTS = ("mlm", "lm", "bilm", "t5")
SENTENCES = ("bert", "albert", "gsg", "bart")
PAIRS = ("mt", "prefixlm", "cls", "cls_mlm")
PICTURES = ("vit", "vilt", "clip", "beit", "dalle")
SOUNDS = ("clap", "tts", "interleave", "s2t")
FRESH = ("video", "image", "audio", "whisper")
GRID = {"image_height": 16, "image_width": 16}
SETTINGS = {
    **{name: {"full_sentences": True, "seq_length": 16} for name in ("mlm", "lm", "t5")},
    **dict.fromkeys(PICTURES, GRID),
    "clap": {"sample_rate": 16000, "clip_samples": 1600},
    "tts": {"min_dur": 0.01},
    **{name: {"stored_size": [32, 32], "size": 16} for name in ("video", "image")},
    "whisper": {"n_mels": 80, "language": "en"},
    "reserve": {**reserve.SMALL_FRAMES, "num_segments": 2, "num_segment_groups": 1},
}


def text(subject, first=0, count=4):
    return " ".join(f"w{WORDS * subject + first + n}" for n in range(count))


def splits(recipe, inputs, folder, options=None, **settings):
    (folder / "vocab.txt").write_text("\n".join(TOKENS))
    tokenizer = {} if recipe in ("vit", "beit") else {"tokenizer": str(folder / "vocab.txt")}
    if recipe == "whisper":
        tokenizer = {"tokenizer": toy_model(folder / "model")}
    settings = {**tokenizer, **SETTINGS.get(recipe, {}), **settings}
    options = {"views": 2, "workers": 0, "holdout": HOLDOUT, "strict": True, **(options or {})}
    build(inputs, folder / "out", recipe=recipe, settings=settings, **options)
    return [shardkit.open(folder / "out", split) for split in ("train", "validation")]


def described(ds):
    return [ds.describe(row) for row in range(len(ds))]


def assert_apart(train, validation, count=COUNT):
    assert train
    assert validation
    assert sorted([*train, *validation]) == list(range(count))


def subjects_of_tokens(ds):
    stored = every_view(ds)
    ids = np.concatenate([stored[key].ravel() for key in ("tokens", "target") if key in stored]).astype(int)
    return set(((ids[ids >= FIRST_WORD] - FIRST_WORD) // WORDS).tolist())


def text_record(recipe, subject, copy):
    if recipe in PAIRS:
        return {"source": text(subject), "target": text(subject, 10 * copy), "text": text(subject), "label": copy}
    return {"text": "\n".join(text(subject, 4 * n) for n in range(4))}


def test_every_recipe_is_tested():
    """chat's test is in tests/chat, beside its processors."""
    assert sorted([*DOCUMENTS, *SENTENCES, *PAIRS, *PICTURES, *SOUNDS, *FRESH, "reserve", "chat"]) == sorted(NAMES)


@pytest.mark.parametrize("recipe", DOCUMENTS + SENTENCES + PAIRS)
def test_records_about_one_text_in_several_files(recipe, tmp_path):
    files = [
        write_records(tmp_path / f"{copy}.jsonl", [text_record(recipe, n, copy) for n in range(COUNT)])
        for copy in range(3)
    ]
    assert_apart(*map(subjects_of_tokens, splits(recipe, files, tmp_path)))


@pytest.mark.parametrize("recipe", ["lm", "bert", "mt"])
def test_an_appended_text_joins_its_earlier_copy(recipe, tmp_path):
    records = [text_record(recipe, n, 0) for n in range(COUNT)]
    before = list(map(subjects_of_tokens, splits(recipe, write_records(tmp_path / "a.jsonl", records), tmp_path)))
    after = splits(recipe, write_records(tmp_path / "b.jsonl", records[::-1]), tmp_path, {"append": True})
    assert list(map(subjects_of_tokens, after)) == before
    assert_apart(*before)


def make_distinct(video, number):
    """An MP4 file may end in a box that means nothing."""
    video.write_bytes(video.read_bytes() + b"\0\0\0\x0cfree" + number.to_bytes(4))


def media_file(recipe, folder, subject):
    (folder / "media").mkdir(exist_ok=True)
    if recipe == "video":
        make_video(folder / f"media/{subject}.mp4", 1, audio=None)
        make_distinct(folder / f"media/{subject}.mp4", subject)
        return f"{subject}.mp4"
    if recipe in (*PICTURES, "image"):
        Image.new("RGB", (16, 16), (20 * subject, 0, 0)).save(folder / f"media/{subject}.png")
        return f"{subject}.png"
    write_wav(folder / f"media/{subject}.wav", noise(3200, subject), 16000)
    return f"{subject}.wav"


@pytest.mark.parametrize("recipe", PICTURES + SOUNDS + FRESH)
def test_manifest_rows_that_reach_one_file_by_several_paths(recipe, tmp_path):
    names = [media_file(recipe, tmp_path, n) for n in range(COUNT)]
    (tmp_path / "link").symlink_to(tmp_path / "media")
    rows = [
        {"path": f"{folder}/{name}", "text": text(n, copy), "label": copy, "codes": [n], "snac_tokens": [n] * 7}
        for copy, folder in enumerate(["media", "link", tmp_path / "media", "media/../media"])
        for n, name in enumerate(names)
    ]
    built = splits(recipe, write_records(tmp_path / "m.jsonl", rows), tmp_path)
    train, validation = ({names.index(d["source"].split("#")[0].split("/")[1]) for d in described(ds)} for ds in built)
    assert sum(map(len, built)) == (COUNT if recipe in ("video", "image", "audio") else len(rows))  # those join lines
    assert_apart(train, validation)
    files = find_inputs([tmp_path / "media" / name for name in names], built_in(recipe).accepts)
    assert train == {names.index(item.name) for item in files if Job("", holdout=HOLDOUT).split(item.group) == "train"}
    if recipe == "vilt":
        first, second = (set(every_view(ds)["shown_key"].tolist()) for ds in built)
        assert not first & second


@pytest.mark.parametrize("recipe", [*PICTURES, *SOUNDS, *FRESH, "reserve"])
def test_symbolic_and_hard_links_to_one_file(recipe, tmp_path):
    rows, count = [], 10
    for n in range(count):
        if recipe == "reserve":
            file = tmp_path / f"{n}.mp4"
            make_video(file, 7)
            make_distinct(file, n)
            (tmp_path / "words.srt").write_text(f"1\n00:00:00,000 --> 00:00:04,000\n{text(0, 0, 9)}\n")
        else:
            file = tmp_path / "media" / media_file(recipe, tmp_path, n)
        soft, hard = file.with_stem(f"soft{n}"), file.with_stem(f"hard{n}")
        soft.symlink_to(file)
        hard.hardlink_to(file)
        cells = {"text": text(n), "label": 0, "codes": [n], "snac_tokens": [n] * 7}
        cells = {"transcript": "words.srt"} if recipe == "reserve" else cells
        rows += [{"path": str(path), **cells} for path in (file, soft, hard)]
    built = splits(recipe, write_records(tmp_path / "m.jsonl", rows), tmp_path)
    names = (sources(ds) if recipe == "reserve" else [row["source"] for row in described(ds)] for ds in built)
    assert_apart(*({int(name[-5]) for name in each} for each in names), count=count)


def sound_record(recipe, known_by, subject, copy):
    value = subject if known_by == "frames" else copy  # frames that tell no sound from another
    frames = (
        {"audio_latent": np.full((9, 2), value + 0.5).tolist()} if recipe == "tts" else {"snac_tokens": [value] * 7}
    )
    record = {"text": text(subject, copy), **frames}
    if known_by == "bytes":
        stream = io.BytesIO()
        soundfile.write(stream, noise(800, subject), 16000, format="WAV")
        record["audio"] = {"bytes": stream.getvalue(), "path": "audio.wav"}
    return record | ({"path": f"elsewhere/{subject}.wav"} if known_by == "path" else {})


def subjects_of_texts(ds):
    return {int(row["text"].split()[0][1:]) // WORDS for row in described(ds)}


@pytest.mark.parametrize("known_by", ["bytes", "path", "frames"])
@pytest.mark.parametrize("recipe", ["tts", "interleave"])
def test_records_about_one_sound_in_several_tables(recipe, known_by, tmp_path):
    tables = [tmp_path / f"{copy}.parquet" for copy in range(3)]
    for copy, path in enumerate(tables):
        pq.write_table(pa.Table.from_pylist([sound_record(recipe, known_by, n, copy) for n in range(COUNT)]), path)
    assert_apart(*map(subjects_of_texts, splits(recipe, tables, tmp_path)))


def test_an_append_keeps_records_about_one_sound_together(tmp_path):
    first = write_records(tmp_path / "a.jsonl", [sound_record("tts", "frames", n, 0) for n in range(COUNT)])
    before = list(map(subjects_of_texts, splits("tts", first, tmp_path)))
    more = [sound_record("tts", "frames", n, copy) for n in range(20) for copy in range(4)]
    built = splits("tts", write_records(tmp_path / "b.jsonl", more), tmp_path, {"append": True})
    assert_apart(*map(subjects_of_texts, built), count=20)
    assert all(old < subjects_of_texts(ds) for old, ds in zip(before, built, strict=True))


@pytest.mark.parametrize("recipe", ["lm", "bert", "mt", "cls", "clip", "s2t"])
def test_a_trained_tokenizer_learns_nothing_from_validation(recipe, tmp_path):
    words = [f"{letter * 2}z{letter * 3}" for letter in "abcdefghijkl"]
    records = [{"source": word, "target": word, "text": word, "label": 0} for word in words]
    if recipe in ("clip", "s2t"):
        records = [{"path": f"media/{media_file(recipe, tmp_path, n)}", "text": word} for n, word in enumerate(words)]
    (tmp_path / "a.json").write_text(json.dumps(records))
    unpacked = {"full_sentences": False} if recipe == "lm" else {}
    train, validation = splits(recipe, tmp_path / "a.json", tmp_path, tokenizer=None, **unpacked)
    vocabulary = json.loads((tmp_path / "out/assets/tokenizer.json").read_text())["model"]["vocab"]
    trained = {words.index(row["text"]) if "text" in row else row["position"] for row in described(train)}
    assert len(validation)
    assert {n for n, word in enumerate(words) if f"Ġ{word}" in vocabulary} == trained


def sources(ds):
    return {segment["source"].split("#")[0] for row in described(ds) for segment in row["segments"]}


def test_videos_listed_twice_and_their_random_text(tmp_path):
    make_video(tmp_path / "video.mp4", 7)
    rows = []
    for n in range(6):
        (tmp_path / f"{n}.mp4").write_bytes((tmp_path / "video.mp4").read_bytes())
        make_distinct(tmp_path / f"{n}.mp4", n)
        for copy in range(2):
            (tmp_path / f"words-{n}-{copy}.srt").write_text(f"1\n00:00:00,000 --> 00:00:04,000\n{text(n, copy, 9)}\n")
            rows.append({"path": f"{n}.mp4", "transcript": f"words-{n}-{copy}.srt"})
    built = splits("reserve", write_records(tmp_path / "m.jsonl", rows), tmp_path)
    train, validation = ({int(name[0]) for name in sources(ds)} for ds in built)
    assert_apart(train, validation, count=6)
    vocabulary = json.loads((tmp_path / "out/assets/tokenizer.json").read_text())["model"]["vocab"]
    for ds, own in zip(built, (train, validation), strict=True):
        ids = np.concatenate([ds[row]["random_text"].ravel() for row in range(len(ds))]).astype(int)
        assert set(((ids[ids >= vocabulary["w0"]] - vocabulary["w0"]) // WORDS).tolist()) == own
    split, (first, second, *others) = max(("train", train), ("validation", validation), key=lambda each: len(each[1]))
    run(f"remove {tmp_path}/out --where \"source LIKE '{first}.mp4%'\"")
    run(f"select {tmp_path}/out --where \"source NOT LIKE '{second}.mp4%'\" -o {tmp_path}/some")
    for name, own in (("out", {second, *others}), ("some", set(others))):
        ids = np.concatenate(
            [each["random_text"].ravel() for each in shardkit.open(tmp_path / name, split).all_views()]
        )
        assert set(((ids[ids >= vocabulary["w0"]].astype(int) - vocabulary["w0"]) // WORDS).tolist()) == own


def test_a_split_that_only_a_tar_names_has_its_own_part_of_the_text(tmp_path):
    make_video(tmp_path / "video.mp4", 7)
    said = f"1\n00:00:00,000 --> 00:00:04,000\n{text(0, 0, 9)}\n".encode()
    files = {"a.mp4": (tmp_path / "video.mp4").read_bytes(), "a.srt": said}
    members = {f"{split}/{name}": data for split in ("train", "val") for name, data in files.items()}
    write(tmp_path, {"all.tar": tar_bytes(members), "text.txt": " ".join([text(1, 0, 5)] * 170 + [text(2, 0, 5)] * 30)})
    settings = {"num_segments": 1, "mask_rate": 0.34, "text": [str(tmp_path / "text.txt")]}
    built = splits("reserve", tmp_path / "all.tar", tmp_path, {"holdout": 0}, **settings)
    first = json.loads((tmp_path / "out/assets/tokenizer.json").read_text())["model"]["vocab"]["w0"]
    ids = np.concatenate([each["random_text"].ravel() for each in built[1].all_views()]).astype(int)
    assert set(((ids[ids >= first] - first) // WORDS).tolist()) == {2}


@pytest.mark.parametrize("has_ids", [True, False])
def test_tfrecords_of_one_video(has_ids, tmp_path):
    """With ids, each video is in every file. Without, each file is one video, and is listed twice."""
    for n in range(6):
        videos = [f"{video}.tfrecord" for video in range(6)] if has_ids else [""]
        reserve.write_records(
            tmp_path / f"{n}.tfrecord", [reserve.record_features([video] * 2, 20 * n) for video in videos]
        )
    rows = [{"path": f"{n}.tfrecord", "copy": copy} for n in range(6) for copy in range(2)]
    (tmp_path / "tokenizer.json").write_bytes(reserve.tokenizer_json())
    manifest = write_records(tmp_path / "m.jsonl", rows)
    built = splits("reserve", manifest, tmp_path, tokenizer=str(tmp_path / "tokenizer.json"))
    assert_apart(*({int(name[0]) for name in sources(ds)} for ds in built), count=6)
