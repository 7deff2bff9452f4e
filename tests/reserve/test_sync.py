"""The offset between a video's words and its sound."""

import json
from pathlib import Path

import av
import numpy as np
import pytest

import shardkit
from shardkit.builders import Input, Job, build, media, text
from shardkit.builders._recipes._sync import Loudness, Sync, moved
from tests.fresh.test_whisper import toy_model
from tests.support.clips import word_tokenizer
from tests.support.media import as_file
from tests.support.reserve import SMALL_FRAMES, built

SETTINGS = {"num_segments": 2, "max_playback_speed": 1, "sample_rate": 22050, **SMALL_FRAMES}


def test_shifts_of_real_speech_are_found_and_the_corpus_raises_no_alarm(shared):
    sure = []
    for name in ("manifesto.json", "manifesto.srt", "manifesto.vtt", "ai_explainer.srt", "friday.vtt"):
        path = shared / "corpus/video" / name
        video = as_file(next(each for each in path.parent.glob(f"{path.stem}.*") if each.suffix in (".mp4", ".webm")))
        loudness = Loudness(16000)
        with media.open_media(video) as opened:
            duration_s, _ = opened.duration_s, list(loudness.listen(opened.audio(16000)))
        words = text.timed_words(Input(name, video, (as_file(path),)), text.TranscriptSettings(), Job(""), duration_s)
        for shift_s in (0, 0.5, -1.5, 5, -5):
            sync = loudness.sync_of(moved(words, -shift_s, duration_s))
            assert not sync.is_sure or abs(sync.offset_s - shift_s) <= 0.2
            sure += [name] * sync.is_sure
    assert sure == ["manifesto.json"] * 5  # the others have only the times of their cues


def test_no_short_stretch_of_real_subtitles_is_moved_by_chance(shared):
    path = shared / "corpus/video/manifesto.srt"
    video = as_file(next(each for each in path.parent.glob("manifesto.*") if each.suffix in (".mp4", ".webm")))
    audio = media.read_audio(video, 16000)
    words = text.timed_words(Input("a", video, (as_file(path),)), text.TranscriptSettings(), Job(""), audio.duration_s)
    for start_s in range(70):
        loudness = Loudness(16000)
        list(loudness.listen([audio.samples[start_s * 16000 :][: 15 * 16000]]))
        assert not loudness.sync_of(moved(words, start_s, 15)).is_applied(None)


def test_silence_and_a_few_words_tell_nothing():
    words = [text.Word("a", at, at + 0.7) for at in range(30)]
    for samples, some in ((np.zeros(480_000, np.float32), words), (np.ones(480_000, np.float32), words[:5])):
        loudness = Loudness(16000)
        list(loudness.listen([samples]))
        assert loudness.sync_of(some) == Sync()


@pytest.fixture(scope="module")
def late(tmp_path_factory):
    """A video with a burst of noise for each word, whose transcript is 1.5 s late. Also the words' true starts."""
    path, rng = tmp_path_factory.mktemp("late") / "a.mkv", np.random.default_rng(0)
    times_s = (1 + rng.uniform(0.1, 0.6, 100).cumsum()).reshape(-1, 2).round(2)
    samples = np.zeros(round(times_s.max() + 1) * 16000, np.float32)
    for first, stop in (times_s * 16000).astype(int):
        samples[first:stop] = rng.normal(0, 0.1, stop - first)
    with av.open(str(path), "w") as file:
        video, audio = file.add_stream("libx264", 1, width=96, height=64), file.add_stream("flac", 16000, layout="mono")
        for _ in range(len(samples) // 16000):
            file.mux(video.encode(av.VideoFrame.from_ndarray(np.full((64, 96, 3), 128, np.uint8), "rgb24")))
        frame = av.AudioFrame.from_ndarray(samples[None], "flt", "mono")
        frame.sample_rate, frame.pts = 16000, 0
        file.mux([*video.encode(), *audio.encode(frame), *audio.encode()])
    words = [{"word": f"w{i}", "start": a + 1.5, "end": b + 1.5} for i, (a, b) in enumerate(times_s.tolist())]
    path.with_suffix(".json").write_text(json.dumps({"words": words}))
    return path, times_s[:, 0]


@pytest.mark.parametrize("fix_sync", [False, True, None])
def test_a_late_transcript_is_moved_or_else_reported(late, tmp_path, fix_sync):
    summary, ds = built([late[0]], tmp_path / "out", SETTINGS | {"fix_sync": fix_sync})
    segments = [segment for row in range(len(ds)) for segment in ds.describe(row)["segments"]]
    assert all(abs(each["sync_offset_s"] - 1.5) <= 0.02 and each["sync_confidence"] > 0.3 for each in segments)
    errors_s = [word["start_s"] - late[1][int(word["text"][1:])] for each in segments for word in each["words"]]
    assert (
        errors_s == pytest.approx([1.5 if fix_sync is False else 0] * len(errors_s), abs=0.021) and len(errors_s) > 20
    )
    assert any("--set fix_sync=true" in note for note in summary.notes) == (fix_sync is False)
    assert "sync: offset +1.5" in Path(summary.report).read_text()


@pytest.mark.parametrize(
    ("recipe", "settings", "cut"),
    [
        ("reserve", SETTINGS, {}),
        ("whisper", {"timestamps": True}, {}),
        ("whisper", {"timestamps": True}, {"start": 0, "end": 29}),
        ("video", {}, {}),
        ("video", {"mel": True}, {}),
    ],
)
def test_shifted_words_give_the_rows_of_true_ones_from_one_decoding(late, tmp_path, monkeypatch, recipe, settings, cut):
    if recipe == "whisper":
        settings = settings | {"tokenizer": toy_model(tmp_path / "model"), "n_mels": 80, "language": "en"}
    if recipe == "video":
        settings = settings | {"target": "transcript", "stored_size": [32, 32], "size": 16, "row_seconds": 4}
        settings |= {"fps": 0.5, "frames": 2, "pixels": "exact", "mel_bands": 8}
        settings["tokenizer"] = word_tokenizer(tmp_path / "t.json", ["w0"], first=["[PAD]"])
    audio, decoded = media.Media._sound, []

    def counted(*args):
        track, blocks = audio(*args)
        return track, (decoded.append(len(block) / args[1]) or block for block in blocks)

    monkeypatch.setattr(media.Media, "_sound", counted)
    words = json.loads(late[0].with_suffix(".json").read_text())["words"][: 34 if cut else None]

    def rows(late_s, **more):
        folder, by_s = tmp_path / f"{late_s} {len(more)}", late_s - 1.5
        folder.mkdir()
        (folder / "a.mkv").write_bytes(late[0].read_bytes())
        shifted = [word | {"start": word["start"] + by_s, "end": word["end"] + by_s} for word in words]
        (folder / "a.json").write_text(json.dumps({"words": shifted}))
        (folder / "list.jsonl").write_text(json.dumps({"path": "a.mkv", **cut}))
        decoded.clear()
        summary = build([folder / "list.jsonl"], folder / "out", recipe=recipe, settings=settings | more, workers=0)
        tried_s = 33 * (recipe == "whisper" and not cut)  # its start is first tried as a clip
        assert 28 < sum(decoded) - tried_s < cut.get("end", late[1][-1]) + 2
        assert more or "words past the end of the media" not in summary.dropped
        ds = shardkit.open(folder / "out")
        origins = [part for row in range(len(ds)) for part in ds.describe(row).get("segments", [ds.describe(row)])]
        said = [each.get("text") or each.get("captions") or len(each["words"]) for each in origins]
        stamps = [ds[row]["tokens"].tolist() for row in range(len(ds)) if recipe == "whisper"]
        times = sorted(each["start_s"] * 50 for each in origins) + [token for row in sorted(stamps) for token in row]
        return sorted(said), times

    said, times = rows(0)
    true = said, pytest.approx(times, abs=1)  # in steps of 20 ms, as time stamps are
    assert rows(3) == true and rows(-1) == true and rows(3, fix_sync=False) != true
    assert rows(0.3) == rows(0.3, fix_sync=False)
