"""From videos to finished batches."""

import gzip
import itertools
import json
import shutil
import subprocess
import sys

import av
import numpy as np
import pytest
import zstandard

import shardkit
from shardkit.builders import Input, Job
from shardkit.builders._demo import PITCHES_HZ, WORDS, make_videos
from shardkit.builders._recipes.reserve import texts
from shardkit.builders._recipes.reserve.settings import ReserveSettings
from shardkit.builders._recipes.reserve.vocabulary import END, MASK, SPECIALS, START, Vocabulary, vocabulary_assets
from shardkit.builders.text import Tokenizer, Word
from tests.support.clips import redraw
from tests.support.media import as_file, make_video, picture, time_shown
from tests.support.reserve import SMALL_FRAMES, built, recipe, run_checker, stack, unpatch

HOP_S = 588 / 22050
SMALL = {**SMALL_FRAMES, "num_segments": 2}


@pytest.fixture(scope="module")
def clips(tmp_path_factory):
    """Six videos of two segments each."""
    folder = tmp_path_factory.mktemp("clips")
    make_videos(folder, count=6, seconds=12)
    return folder


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    folder = tmp_path_factory.mktemp("demo")
    make_videos(folder / "videos")
    return folder, *built([folder / "videos"], folder / "out", views=10)


def bands_of_pitches():
    """The mel band of each word's tone, from the definition of the Slaney scale."""

    def mel(hz):
        return np.where(hz < 1000, 3 * hz / 200, 15 + 27 * np.log(hz / 1000) / np.log(6.4))

    return np.abs(mel(PITCHES_HZ)[:, None] - np.linspace(mel(20), mel(11025), 66)[1:-1]).argmin(1)


def write_clock(path, video_start_s, audio_start_s):
    """The picture spells the time, and each word is a beep of its own pitch. Talk is dense, then ever thinner."""
    times_s = np.concatenate([np.arange(3, 14, 0.5), np.arange(14, 40, 1.1), np.arange(40, 75, 3.5)])
    sound = np.zeros(78 * 16000, np.float32)
    for index, time_s in enumerate(times_s):
        sound[round(time_s * 16000) :][:3200] = np.sin(2 * np.pi * PITCHES_HZ[index % 16] * np.arange(3200) / 16000) / 2
    with av.open(str(path), "w") as out:
        video, audio = out.add_stream("libx264", rate=5), out.add_stream("pcm_s16le", rate=16000, layout="mono")
        video.height, video.width, video.thread_count = 64, 96, 1
        for tick in range(78 * 5):
            if tick >= video_start_s * 5:
                frame = av.VideoFrame.from_ndarray(picture(tick / 5), format="rgb24")
                frame.pts = tick
                out.mux(video.encode(frame))
            if tick >= audio_start_s * 5:
                frame = av.AudioFrame.from_ndarray(sound[None, tick * 3200 :][:, :3200], "flt", "mono")
                frame.sample_rate, frame.pts = 16000, tick * 3200
                out.mux(audio.encode(frame))
        out.mux(video.encode() + audio.encode())
    words = [{"word": " " + WORDS[i % 16], "start": t, "end": t + 0.2} for i, t in enumerate(times_s.tolist())]
    segment = {"start": 3, "end": 75, "text": "".join(word["word"] for word in words), "words": words}
    path.with_suffix(".json").write_text(json.dumps({"text": segment["text"], "segments": [segment]}))
    return times_s + 0.1


@pytest.mark.parametrize(("video_start_s", "audio_start_s"), [(0, 0), (0, 1.4), (1.4, 0)])
def test_frame_beep_and_word_coincide(tmp_path, video_start_s, audio_start_s):
    middles_s = write_clock(tmp_path / "clock.mkv", video_start_s, audio_start_s)
    settings = {**SMALL, "do_random_scale": False, "mask_rate": 0.5, "num_segment_groups": 1}
    _, dataset = built([tmp_path / "clock.mkv"], tmp_path / "out", settings, views=6)
    tokenizer, bands, speeds = Tokenizer(dataset.asset("tokenizer.json")), bands_of_pitches(), set()
    for row, view in np.ndindex(len(dataset), 6):
        stored, segments = dataset.get(row, view), dataset.describe(row)["segments"]
        batch = dataset.finish(stored)
        for segment, patches in zip(segments, batch["images"].reshape(2, 6, -1), strict=True):
            on_screen_s = (segment["start_s"] + segment["end_s"]) / 2 - time_shown(unpatch(patches, (2, 3)) * 255)
            assert -0.001 < on_screen_s < 0.201
        is_mask = batch["audio2text"] == MASK
        for span, pointer in zip(
            batch["audio2text/audio_ptr"][is_mask], batch["audio2text/text_ptr"][is_mask], strict=True
        ):
            segment, clip = segments[span // 3], batch["audio_clips"].reshape(6, 60, 65)[span]
            frames = (middles_s - segment["start_s"]) / segment["speed"] / HOP_S - stored["audio_start"].ravel()[span]
            said = set(tokenizer.decode(np.trim_zeros(batch["text_spans"][pointer]).tolist()).split())
            assert said <= {WORDS[i % 16] for i in np.flatnonzero((frames > -8) & (frames < 68))}
            assert (clip[:, 64] == segment["speed"]).all()
            for word in np.flatnonzero((frames >= 0) & (frames <= 59)):
                assert WORDS[word % 16] in said
                lit = np.flatnonzero(clip[:, bands[word % 16]] > 0.6 * clip[:, :64].max())
                lit = lit[np.abs(lit - frames[word]) < 9]
                assert abs(lit.mean() - frames[word]) < 1 or not 5 < frames[word] < 54
                speeds.add(segment["speed"])
    assert speeds == {1, 2, 3}


def test_demo_builds_at_the_defaults(demo):
    folder, summary, dataset = demo
    assert len(dataset) == 2 and summary.dropped["segments left over after the last whole row"] == 1
    assert shardkit.verify(folder / "out").ok
    assert any("from the transcripts" in note for note in summary.notes)
    assert any("repeated" in note for note in summary.notes)
    tokenizer, bands, estimated = Tokenizer(dataset.asset("tokenizer.json")), bands_of_pitches(), set()
    for row in range(2):
        origin, stored = dataset.describe(row), dataset[row]
        assert origin["title"].startswith("Animal calls") and origin["input_id"] == origin["segments"][0]["id"]
        header = tokenizer.decode(stored["audio_text_matching"][0].tolist())
        assert origin["title"].lower() in header and "tags: animals, tones" in header
        for segment, mel in zip(origin["segments"], stored["mel"], strict=True):
            for word in segment["words"]:
                frame = int(((word["start_s"] + word["end_s"]) / 2 - segment["start_s"]) / HOP_S)
                assert mel[frame, bands[WORDS.index(word["text"])]] > 0.7 * mel[frame].max() > 0
                estimated.add((segment["source"], word["estimated"]))
    assert {source for source, flag in estimated if flag} == {"animals-01.mp4"}


def test_shuffled_demo_words_keep_the_media(tmp_path):
    for name, shuffle in (("true", False), ("shuffled", True)):
        make_videos(tmp_path / name, 1, 6, shuffle_words=shuffle)
    same = {
        path.suffix
        for path in (tmp_path / "true").iterdir()
        if path.read_bytes() == (tmp_path / "shuffled" / path.name).read_bytes()
    }
    assert same == {".mp4", ".json"}


SHAPES = {"images": (3840, 768), "audio_clips": (2880, 65), "text_spans": (62, 15), "video_src_index": (16,)} | {
    key + part: shape
    for key, shape in {
        "text2audio": (2, 160), "audio2text": (2, 160), "audio_text_matching": (1, 640), "random_text": (1, 640)
    }.items()
    for part in ("", "/audio_ptr", "/text_ptr")
}  # fmt: skip


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_finish_is_the_same_in_numpy_jax_and_torch(demo, dtype):
    import jax
    import torch

    dataset = demo[2]
    stored = stack([dataset.get(0, 1), dataset.get(1, 3)])
    expected = dataset.finish(stored, dtype=dtype)
    assert {key: value.shape for key, value in expected.items()} == {key: (2, *shape) for key, shape in SHAPES.items()}
    start = stored["audio_start"][1, 5, 2]
    cut = (stored["mel"][1, 5, start:][:60] / stored["mel_scale"][1, 5]).astype(dtype)
    assert np.array_equal(expected["audio_clips"][1, 17 * 60 : 18 * 60, :64], cut)

    def finish(batch):
        return dataset.finish(batch, dtype=dtype)

    by_device = {key: value[:, None] for key, value in stored.items()}
    batches = [expected, jax.jit(finish)(stored), jax.pmap(finish)(by_device), finish(by_device)]
    batches.append(finish({key: torch.from_numpy(value) for key, value in stored.items()}))
    for batch, lead in zip(batches, [(2,), (2,), (2, 1), (2, 1), (2,)], strict=True):
        assert batch.keys() == SHAPES.keys()
        for key, value in batch.items():
            assert str(value.dtype).removeprefix("torch.") == (dtype if key in ("images", "audio_clips") else "int32")
            assert value.shape == (*lead, *SHAPES[key])
            value = value.float().numpy() if isinstance(value, torch.Tensor) else np.asarray(value, np.float32)
            error = np.abs(value.ravel() - expected[key].astype(np.float32).ravel()).max()
            assert error <= ({"float32": 2e-6, "bfloat16": 0.07}[dtype] if key == "audio_clips" else 0)


def test_exact_pixels_with_zstd_and_disabled_media(clips, tmp_path):
    def finished(name, **settings):
        compressor = "zstd" if "pixels" in settings else "auto"
        dataset = built(
            [clips / "animals-00.mp4"], tmp_path / name, {"num_segments": 2, **settings}, compressor=compressor
        )[1]
        assert shardkit.verify(tmp_path / name).ok
        return dataset[0], dataset.finish(dataset[0])

    (stored, exact), (_, block) = finished("exact", pixels="exact"), finished("block")
    assert np.array_equal((exact["images"] * 255).round(), stored["images"].reshape(-1, 768))
    assert exact["images"].max() <= 1 and 0 < np.abs(exact["images"] - block["images"]).mean() < 0.02
    blank = finished("blank", disable_imgs_dataloader=True, disable_audio_dataloader=True)[1]
    for key in ("images", "audio_clips"):
        assert blank[key].shape == block[key].shape and block[key].any() and not blank[key].any()


def test_holdout_shares_no_video_and_no_text(clips, tmp_path):
    folder = shutil.copytree(clips, tmp_path / "videos")
    for path in clips.glob("animals-*"):
        shutil.copy(path, folder / f"copy of {path.name}")
    _, train = built([folder], tmp_path / "out", {**SMALL, "num_segments": 4, "num_segment_groups": 1}, holdout=0.5)
    splits = [train, shardkit.open(tmp_path / "out", "validation")]
    ids = [{s["id"] for i in range(len(d)) for s in d.describe(i)["segments"]} for d in splits]
    assert ids[0] and ids[1] and not ids[0] & ids[1]
    assert not (tmp_path / "out/assets/random_text.bin").exists()


@pytest.mark.parametrize("holdout", [0, 0.5])
def test_no_passage_of_the_text_serves_two_splits(clips, tmp_path, holdout):
    numbers = [f"n{number}" for number in range(300)]
    (tmp_path / "text.txt").write_text(" ".join(numbers))
    (tmp_path / "vocab.txt").write_text("\n".join([*numbers, *WORDS, "[UNK]"]))
    settings = {**SMALL, "text": str(tmp_path / "text.txt"), "tokenizer": str(tmp_path / "vocab.txt")}
    built([clips], tmp_path / "out", settings | {"num_segments": 3, "num_segment_groups": 1}, holdout=holdout)
    expected = {"train": numbers[:271], "validation": numbers[271:]} if holdout else {"train": numbers}
    redraw(tmp_path / "out", tmp_path / "again", 3)
    for folder, split in itertools.product(("out", "again"), expected):
        ds = shardkit.open(tmp_path / folder, split)
        tokenizer, ids = Tokenizer(ds.asset("tokenizer.json")), stack(ds[row] for row in range(len(ds)))["random_text"]
        assert {tokenizer.token(index) for index in ids[ids >= len(SPECIALS)].tolist()} == set(expected[split])


def test_no_row_gives_advice_that_works(clips, tmp_path):
    with pytest.raises(shardkit.ShardkitError, match=r"gave 12\. Add videos, or try --set num_segments=6"):
        built([clips], tmp_path / "none", SMALL_FRAMES)
    assert len(built([clips], tmp_path / "out", {**SMALL_FRAMES, "num_segments": 6})[1]) == 2


def test_short_clips_get_advice_that_works(tmp_path):
    make_videos(tmp_path / "videos", 2, 4)
    advice = {"segment_seconds": 2, "spec_size": 76, "audio_seq_length": 25}
    with pytest.raises(shardkit.ShardkitError, match=" ".join(f"--set {key}={value}" for key, value in advice.items())):
        built([tmp_path / "videos"], tmp_path / "none", SMALL)
    _, dataset = built([tmp_path / "videos"], tmp_path / "out", SMALL | advice)
    assert dataset.finish(dataset[0])["audio_clips"].shape == (2 * 3 * 25, 65)


def test_other_media_settings_and_frame_tolerance(tmp_path):
    write_clock(tmp_path / "clock.mkv", 0, 0)
    settings = {
        "num_segments": 4, "output_grid": [4, 6], "vit_patch_size": 8, "do_random_scale": False, "frame_tolerance": 100,
        "max_playback_speed": 1, "sample_rate": 16000, "fft_window_size": 400, "fft_hop_length": 320, "spec_size": 251,
        "num_mels": 32, "num_audio_subsegments": 2, "audio_seq_length": 120,
    }  # fmt: skip
    _, dataset = built([tmp_path / "clock.mkv"], tmp_path / "out", settings)
    assert shardkit.verify(tmp_path / "out").ok
    batch = dataset.finish(stack(dataset[row] for row in range(len(dataset))))
    assert batch["audio_clips"].shape == (3, 4 * 2 * 120, 33) and (batch["audio_clips"][..., 32] == 1).all()
    with av.open(str(tmp_path / "clock.mkv")) as source:
        keys_s = {round(frame.time, 2) for frame in source.decode(video=0) if frame.key_frame}
    shown_s = {time_shown(unpatch(patches, (4, 6), 8) * 255) for patches in batch["images"].reshape(12, 24, -1)}
    assert shown_s <= keys_s


def test_unusable_videos_are_named_and_surveyed(clips, tmp_path):
    cues = [(0, 1, "hello there")]
    bad = {
        "no audio": make_video(tmp_path / "mute.mkv", 1, audio=None, cues=cues),
        "no video": make_video(tmp_path / "blind.mkv", 1, video=None, cues=cues),
        "no transcript": make_video(tmp_path / "bare.mkv", 1),
        "too short for a segment": make_video(tmp_path / "brief.mkv", 2, cues=cues),
    }
    made = recipe(**SMALL)
    for reason, file in bad.items():
        for attempt in (made.survey, lambda item: list(made.load(item, Job("")))):
            with pytest.raises(shardkit.ShardkitError, match=f"{file.name}: {reason}"):
                attempt(Input(file.name, file))
    item = Input("a", as_file(clips / "animals-01.mp4"), (as_file(clips / "animals-01.srt"),))
    assert made.survey(item) == (1.0, "animals-01.srt")


@pytest.mark.parametrize("lacking", [{}, {"audio": None}], ids=["transcript", "sound"])
def test_videos_that_it_cannot_use_are_pointed_to_the_video_recipe(tmp_path, lacking):
    make_video(tmp_path / "bare.mkv", 1, **lacking)
    with pytest.raises(shardkit.ShardkitError, match="For other videos, try --recipe video"):
        built([tmp_path / "bare.mkv"], tmp_path / "out", SMALL)


def prepared(inputs=(), **settings):
    job = Job("prepare")
    assets = texts.prepare_assets(ReserveSettings(**settings), inputs, job)
    vocabulary = Vocabulary(assets)
    return vocabulary, np.frombuffer(assets.get("random_text.bin", b""), vocabulary.dtype).tolist(), job


def test_text_files_of_each_kind_feed_the_pool(tmp_path):
    (tmp_path / "a.txt").write_bytes("First line\r\nwraps.\r\n\r\nCafé <|MASK|>\r\n".encode("utf-16"))
    (tmp_path / "b.jsonl.gz").write_bytes(
        gzip.compress(b'{"text": "Second\\ndocument"}\n{"id": 1}\n{"text": "Third"}\n')
    )
    (tmp_path / "c.txt.zst").write_bytes(zstandard.compress(b"Fourth"))
    vocabulary, pool, job = prepared(text=[str(path) for path in sorted(tmp_path.iterdir())])
    documents = ["first line wraps. café <|mask|>", "second document", "third", "fourth"]
    assert pool == [token for ids in vocabulary.tokenizer.encode(documents) for token in (START, *ids, END)]
    assert job.dropped == {'text records without a "text" string': 1}


def test_the_pool_is_bounded_and_the_rest_counted(tmp_path):
    (tmp_path / "a.txt").write_text("word " * 100_000)
    _, pool, job = prepared(text=str(tmp_path / "a.txt"), text_pool_tokens=1000)
    left = job.dropped["tokens of random text past text_pool_tokens"]
    left += job.dropped["characters of --text past text_pool_tokens"] // 5
    assert len(pool) == 1000 and left == 100_002 - 1000


@pytest.mark.parametrize(
    ("name", "content", "message"), [("a.txt", " \n", "no text"), ("a.jsonl", '{"body": "x"}', "rename")]
)
def test_text_without_text_is_refused(tmp_path, name, content, message):
    (tmp_path / name).write_text(content)
    with pytest.raises(shardkit.ShardkitError, match=message):
        prepared(text=str(tmp_path / name))


@pytest.mark.parametrize("vocab_size", [266, 1000])  # single bytes, and whole words
def test_spans_of_random_text_keep_the_words_of_any_script(clips, tmp_path, vocab_size):
    (tmp_path / "a.txt").write_text("привет, мир! " * 500, encoding="utf-8")
    _, dataset = built([clips], tmp_path / "out", {**SMALL, "text": str(tmp_path / "a.txt"), "vocab_size": vocab_size})
    tokenizer, row = Tokenizer(dataset.asset("tokenizer.json")), dataset[0]
    pointers = row["random_text/text_ptr"]
    spans = [tokenizer.decode(span[span > 0].tolist()) for span in row["text_spans"][pointers[pointers >= 0]]]
    assert set("".join(spans)) - {"\ufffd"} == set("привет мир")


def test_the_originals_tokenizer_keeps_only_ascii_in_spans_and_says_so(shared, tmp_path):
    (tmp_path / "a.txt").write_text("привет мир " * 50, encoding="utf-8")
    job = prepared(text=str(tmp_path / "a.txt"), tokenizer=str(shared / "reference/lowercase_encoder.json"))[2]
    assert any("filter_span_tokens=false" in note for note in job.notes)


def test_media_without_transcripts_are_transcribed_to_train_the_tokenizer(clips, monkeypatch):
    monkeypatch.setattr(texts, "timed_words", lambda *_: [Word("aardvark", 0, 1, False)] * 3)
    vocabulary, _, _ = prepared([Input("a", as_file(clips / "animals-00.mp4"))], transcribe="model")
    assert len(vocabulary.encode_words(["Aardvark"], Job("a"))[0]) == 1


def test_preparing_reads_a_bounded_number_of_inputs(clips, monkeypatch):
    video, asked = as_file(clips / "animals-01.mp4"), []
    inputs = [Input("bare", video)] * 5 + [Input("captioned", video, (as_file(clips / "animals-01.srt"),))] * 5
    find = texts.find_transcript
    monkeypatch.setattr(texts, "find_transcript", lambda item, s: asked.append(item.name) or find(item, s))
    monkeypatch.setattr(texts, "_MAX_WORDLESS", 2)
    monkeypatch.setattr(texts, "_MAX_TRANSCRIPTS", 3)
    _, _, job = prepared(inputs)
    assert asked == ["bare"] * 2 + ["captioned"] * 3
    assert any("first 3 transcripts" in note for note in job.notes)


def test_another_tokenizer_is_remapped(clips, tmp_path):
    (tmp_path / "vocab.txt").write_text("\n".join([*WORDS, "[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "##s", ":"]))
    _, dataset = built([clips], tmp_path / "out", {**SMALL, "tokenizer": str(tmp_path / "vocab.txt")})
    tokenizer = Tokenizer(dataset.asset("tokenizer.json"))
    assert tuple(map(tokenizer.token, range(10))) == SPECIALS and shardkit.verify(tmp_path / "out").ok
    assert {tokenizer.token(i) for i in dataset[0]["text_spans"].ravel().tolist() if i} <= set(WORDS)
    assert dataset[0]["text_spans"][-38:].any(1).all()


def test_bad_tokens_apply_to_the_original_tokenizer_alone(shared):
    described = json.loads((shared / "reference/lowercase_encoder.json").read_bytes())
    vocabulary = Vocabulary(vocabulary_assets(Tokenizer(json.dumps(described, indent=1).encode())))
    assert vocabulary.header([], [], []).tolist() == [1, 3388, 35, 1, 2026, 35, 1, 10884, 35, 2]
    assert not vocabulary.span_tokens(True)[[149, 4858, 32156, 35]].any() and vocabulary.span_tokens(True)[3388]
    described["model"]["vocab"]["extra"] = 32768
    assert Vocabulary(vocabulary_assets(Tokenizer(json.dumps(described).encode()))).span_tokens(True)[149]


def test_defaults_are_the_originals_base_config(shared):
    import yaml

    config = yaml.safe_load((shared / "reference/reserve-base.yaml").read_text())
    given = {
        key: value for key, value in (config["data"] | config["model"]).items() if key not in ReserveSettings.ignored
    }
    assert ReserveSettings.from_values(given | {"train_fns": ""}) == ReserveSettings()


def test_real_videos_and_talks_pass_the_checker(shared, tmp_path):
    subprocess.run([sys.executable, "-c", SHORT_TALKS, shared / "tools", tmp_path / "talks"], check=True, timeout=900)
    settings = {"text": str(shared / "corpus/text/frankenstein.txt")}
    summary, dataset = built([shared / "corpus/video", tmp_path / "talks"], tmp_path / "out", settings, views=10)
    assert len(dataset) >= 2 and shardkit.verify(tmp_path / "out").ok
    assert run_checker(shared, dataset, tmp_path / "batch.npz") == f"{10 * len(dataset)} examples hold"
    assert summary.bytes / len(dataset) < 1.25e6


# Encoding the tool's whole loop of footage would take most of the suite's time.
SHORT_TALKS = """
import sys
sys.dont_write_bytecode = True
sys.path.insert(0, sys.argv[1])
import make_talks
make_talks.LOOP_FRAMES = 125
sys.argv[1:] = [sys.argv[2], "--count", "2", "--minutes", "1"]
make_talks.main()
"""
