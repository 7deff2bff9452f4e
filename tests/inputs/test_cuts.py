"""A row that names a stretch of a recording gets that stretch, in every recipe."""

import json

import numpy as np
import pytest

import shardkit
from shardkit.builders import InputError, Job, build, media, text
from shardkit.builders._sources.cuts import Cut, cut_of
from shardkit.builders._sources.media import audio, video
from shardkit.builders._sources.sharing import sharing
from tests.support.clips import word_tokenizer, write_records, write_wav
from tests.support.media import Movie, as_file, make_video, sound, time_heard, time_shown
from tests.support.reserve import SMALL_FRAMES
from tests.support.transcripts import input_of, srt

RATE = 16000
CUTS = {"first": (0.0, 3.5), "second": (3.5, 8.0), "third": (6.25, 12.0)}


@pytest.fixture
def recording(tmp_path):
    write_wav(tmp_path / "long.wav", sound(0, 12, RATE) * 32767, RATE)
    return as_file(tmp_path / "long.wav")


@pytest.fixture
def table(recording, tmp_path):
    rows = [{"audio_filepath": "long.wav", "offset": a, "duration": b - a, "text": t} for t, (a, b) in CUTS.items()]
    return write_records(tmp_path / "cuts.jsonl", rows)


def origins(path, **options):
    ds = shardkit.open(path, **options)
    return [ds.describe(row) for row in range(len(ds))]


@pytest.mark.parametrize(
    ("cells", "cut"),
    [
        ({"offset": 1.5, "duration": 2}, Cut(1.5, 3.5)),
        ({"Start": "1,5", "End": " 1:02.5"}, Cut(1.5, 62.5)),
        ({"start time [ms]": "1500", "end_ms": 2000}, Cut(1.5, 2.0)),
        ({"time_start": 3, "time_end": "01:00:00,500"}, Cut(3, 3600.5)),
        ({"begin_time": 2, "end_time": float("nan")}, Cut(2)),
        ({"end": 4}, Cut(0, 4)),
        ({"audio_channel": "1"}, Cut(channel=1)),
        ({"duration": 4, "duration[ms]": 9}, None),
        ({"start": "", "end": "", "duration": 3}, None),
        ({"start_frame": 4, "end_frame": 9, "channel": "BBC"}, None),
    ],
)
def test_the_columns_of_a_cut(cells, cut):
    assert cut_of(cells) == cut


@pytest.mark.parametrize(
    ("cells", "reason"),
    [
        ({"start": "2024-01-05"}, "bad cut .*not a time"),
        ({"start": None, "end": 2}, "its start is empty"),
        ({"start": -1, "end": 2}, "bad cut"),
        ({"start": "1,500", "end": 9}, "decimals or thousands"),
        ({"start": 5, "end": 5}, "starts at 5 s and ends at 5 s"),
        ({"start": 4000, "end": 9000}, "cut outside the media .*_ms"),
        ({"start": 11, "end": 13}, "cut outside the media"),
    ],
)
def test_a_bad_cut_is_refused(recording, cells, reason):
    with pytest.raises(InputError, match=f"long.wav: .*{reason}"):
        media.read_audio(recording.cut_by(cells))


@pytest.mark.parametrize("rate", [RATE, 22050])
def test_a_cut_is_a_slice_of_the_whole_sound_shared_or_not(recording, rate):
    whole = media.read_audio(recording, rate).samples
    spans = [(6.25, 12.3), (0.0, 3.5), (3.5, 8.0)]

    def read():
        return [media.read_audio(recording.cut_by({"start": a, "end": b}), rate).samples for a, b in spans]

    with sharing(recording):
        together = read()
    for (start_s, end_s), alone, shared in zip(spans, read(), together, strict=True):
        np.testing.assert_array_equal(alone, whole[round(start_s * rate) : round(end_s * rate)])
        np.testing.assert_array_equal(shared, alone)


@pytest.mark.parametrize("start_s", [0.3, 30])
def test_a_file_that_is_its_cut_already_is_taken_whole(recording, start_s):
    job = Job("a")
    clip = media.read_audio(recording.cut_by({"start": start_s, "end": start_s + 12}), job=job)
    assert (clip.duration_s, clip.cut_s) == (12, None)
    assert job.counts == {"files taken whole, since they last as long as their cut": 1}


def test_damage_costs_only_the_cuts_that_reach_it(tmp_path):
    import soundfile

    samples = sound(0, 30, RATE)
    samples[25 * RATE] = np.nan
    soundfile.write(tmp_path / "a.wav", samples, RATE, "FLOAT")
    file = as_file(tmp_path / "a.wav")
    with sharing(file):
        for start_s in (24, 27):
            with pytest.raises(InputError, match="damaged"):
                media.read_audio(file.cut_by({"start": start_s, "duration": 2}))
        assert media.read_audio(file.cut_by({"start": 1, "duration": 2})).duration_s == 2


@pytest.mark.parametrize("recipe", ["s2t", "tts", "clap"])
def test_a_recording_is_decoded_once_for_all_its_cuts(table, tmp_path, monkeypatch, recipe):
    passes, blocks = [], audio.Track.blocks
    monkeypatch.setattr(audio.Track, "blocks", lambda *arguments: passes.append(1) or blocks(*arguments))
    settings = {"tokenizer": word_tokenizer(tmp_path / "t.json", CUTS), "sample_rate": RATE} if recipe == "clap" else {}
    build(table, tmp_path / "out", recipe=recipe, settings=settings, workers=0, unit_size=1000, strict=True)
    assert len(passes) == 1 + (recipe == "tts")  # it looks at its first clip beforehand
    found = origins(tmp_path / "out")
    assert [tuple(each["cut_s"]) for each in found] == list(CUTS.values())
    assert [each.get("duration_s") or each["audio_duration"] for each in found] == pytest.approx([3.5, 4.5, 5.75], 1e-4)
    if recipe == "clap":
        ds, heard = shardkit.open(tmp_path / "out"), media.read_audio(as_file(tmp_path / "long.wav")).samples
        np.testing.assert_allclose(ds[1]["waveform"][: 4 * RATE] / 32767, heard[56_000:120_000], atol=1e-4)


def test_workers_give_the_same_rows_and_a_bad_cut_costs_only_itself(table, tmp_path):
    table.write_text(table.read_text() + json.dumps({"audio_filepath": "long.wav", "offset": 99, "text": "late"}))
    summaries = [build(table, tmp_path / str(n), recipe="s2t", workers=n) for n in (0, 2)]
    assert [[(error.name, error.reason) for error in each.failed] for each in summaries] == [
        [("long.wav#4", "cut outside the media")]
    ] * 2
    manifests = [(tmp_path / str(n) / "manifests/000001.json").read_bytes() for n in (0, 2)]
    assert manifests[0] == manifests[1]


def test_the_cut_of_a_sound_in_a_record(recording, tmp_path):
    import pyarrow.parquet

    cell = {"bytes": recording.read(10**6), "path": "long.wav"}
    table = pyarrow.table({"audio": [cell], "start": [2.0], "end": [6.0], "sentence": ["four seconds"]})
    pyarrow.parquet.write_table(table, tmp_path / "a.parquet")
    for recipe in ("tts", "s2t"):
        build(tmp_path / "a.parquet", tmp_path / recipe, recipe=recipe, workers=0)
        assert [(each["text"], each["cut_s"]) for each in origins(tmp_path / recipe)] == [("four seconds", [2, 6])]


def test_a_transcript_is_cut_too(recording):
    cues = srt(*((at, at + 0.8, f"w{at}") for at in range(12)))
    item = input_of(recording.cut_by({"start": 3.2, "end": 6.2}), {"long.srt": cues})
    words = text.timed_words(item, text.TranscriptSettings(), Job("a"), 3.0)
    assert [(word.text, round(word.start_s, 2)) for word in words] == [("w3", 0), ("w4", 0.8), ("w5", 1.8)]
    with pytest.raises(InputError, match="transcript cannot be cut"):
        text.find_transcript(input_of(item.file, {"long.txt": "all that is said"}))
    assert text.find_transcript(input_of(item.file, {"long.txt": "all that is said"}, text="this")).text == "this"


def test_tts_does_not_give_a_cut_the_text_of_its_whole_recording(recording, tmp_path):
    segments = [{"start": 0, "end": 4, "text": "one two"}, {"start": 4, "end": 12, "text": "three four"}]
    (tmp_path / "long.json").write_text(json.dumps({"text": "one two three four", "segments": segments}))
    (tmp_path / "t.csv").write_text("path,start,end\nlong.wav,0,4\nlong.wav,4,12\n")
    build(tmp_path / "t.csv", tmp_path / "out", recipe="tts", workers=0)
    assert [each["text"] for each in origins(tmp_path / "out")] == ["one two", "three four"]


@pytest.mark.parametrize("suffix", ["mp4", "mkv", "ts"])
def test_picture_and_sound_of_a_cut_agree(tmp_path, monkeypatch, suffix):
    monkeypatch.setattr(video, "_SEEK_PACKETS", 10)
    monkeypatch.setattr("shardkit.builders._sources.media.recording.play_frames", None)  # a seek must land well
    file = make_video(tmp_path / f"a.{suffix}", 8)
    with media.open_media(file) as whole, media.open_media(file.cut_by({"start": 4.4, "end": 6.4})) as cut:
        assert cut.duration_s == pytest.approx(2)
        expected = [time_shown(frame) for frame in whole.frames([0, 4.4, 5.4, 6.399])][1:]
        assert [time_shown(frame) for frame in cut.frames([-1, 1, 9], tolerance_s=1)] == expected
        samples = np.concatenate(list(cut.audio(RATE)))
    assert len(samples) == 2 * RATE
    assert time_heard(np.pad(samples, (round(4.4 * RATE), 0)), RATE, 5.4) == pytest.approx(expected[1], abs=0.05)


def test_reserve_builds_from_the_cut_alone(tmp_path):
    with Movie(tmp_path / "a.mp4") as movie:
        movie.video([at / 2 for at in range(40)])
        movie.audio(0, 20)
    (tmp_path / "a.srt").write_text(srt(*((at, at + 0.8, f"w{at}") for at in range(20))))
    (tmp_path / "t.csv").write_text("path,start,end\na.mp4,10,18\n")
    settings = {"num_segments": 1, "num_segment_groups": 1, "mask_rate": 0.34, **SMALL_FRAMES}
    build(tmp_path / "t.csv", tmp_path / "out", settings=settings, workers=0)
    ((segment,),) = (each["segments"] for each in origins(tmp_path / "out"))
    assert segment["cut_s"] == [10, 18]
    assert [word["text"] for word in segment["words"]] == [f"w{at}" for at in range(10, 15)]
