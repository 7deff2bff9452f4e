"""The offset between a video's words and its sound."""

import json
from pathlib import Path

import av
import numpy as np
import pytest

from shardkit.builders import Input, Job, media, text
from shardkit.builders._recipes.reserve.sync import Loudness, Sync, moved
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


@pytest.mark.parametrize("fix_sync", [False, True])
def test_a_late_transcript_is_reported_and_can_be_fixed(late, tmp_path, fix_sync):
    summary, ds = built([late[0]], tmp_path / "out", SETTINGS | {"fix_sync": fix_sync})
    segments = [segment for row in range(len(ds)) for segment in ds.describe(row)["segments"]]
    assert all(abs(each["sync_offset_s"] - 1.5) <= 0.02 and each["sync_confidence"] > 0.3 for each in segments)
    errors_s = [word["start_s"] - late[1][int(word["text"][1:])] for each in segments for word in each["words"]]
    assert errors_s == pytest.approx([0 if fix_sync else 1.5] * len(errors_s), abs=0.021) and len(errors_s) > 20
    assert any("--set fix_sync=true" in note for note in summary.notes) != fix_sync
    assert "sync: offset +1.5" in Path(summary.report).read_text()
