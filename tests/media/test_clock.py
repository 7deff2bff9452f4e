"""Picture, sound and subtitles share the clock of a player."""

import struct

import av
import numpy as np
import pytest

from shardkit.builders import InputError
from shardkit.builders.media import open_media
from tests.support.media import Movie, as_file, make_video, steady, subtitles, time_heard, time_shown

RATE = 8000


def seen_and_heard(file, times_s, reach_s=1.5):
    with open_media(file) as media:
        samples = np.concatenate(list(media.audio(RATE)))
        seen = [time_shown(frame) for frame in media.frames(times_s)]
        return np.array(seen), np.array([time_heard(samples, RATE, t, reach_s) for t in times_s])


def assert_together(seen, heard):
    """The sound is that of a moment at which the frame is on screen."""
    assert (heard - seen > -0.002).all() and (heard - seen < 0.042).all(), (seen, heard)


@pytest.mark.parametrize(
    ("name", "video", "audio", "start_s", "run_up_s"),
    [
        ("a.mp4", "libx264", "aac", 0, 0),
        ("a.mp4", "libx264", "libmp3lame", 0, 0),
        ("a.mkv", "libx265", "flac", 0, 0),
        ("a.mkv", "libx264", "aac", 10, 0),
        ("a.webm", "libvpx", "vorbis", 0, 0),
        ("a.webm", "libvpx-vp9", "libopus", 3600, 0),
        ("a.ogv", "libvpx", "libopus", 0, 0),
        ("a.avi", "libx264", "pcm_s16le", 0, 0),
        # These formats cannot mark the audio encoder's run-up, so a player plays it.
        ("a.ts", "libx264", "aac", 10, 0.064),
        ("a.ts", "libx264", "aac", 2**33 // 90000 - 1, 0.064),  # the 33-bit clock wraps
        ("a.m2ts", "libx264", "ac3", 0, 0.0053),
        ("a.flv", "libx264", "aac", 0, 0.064),
        ("a.mpg", "mpeg2video", "mp2", 0, 0.03),
    ],
)
def test_picture_and_sound_coincide(tmp_path, name, video, audio, start_s, run_up_s):
    file = make_video(tmp_path / name, 3, video, audio, start_s)
    times_s = np.array([0.3, 1.01, 1.95, 2.7])
    seen, heard = seen_and_heard(file, times_s)
    assert_together(seen, heard)
    assert heard == pytest.approx(times_s - run_up_s, abs=0.002)
    with open_media(file) as media:
        assert media.duration_s == pytest.approx(3 + run_up_s, abs=0.05)


@pytest.mark.parametrize("suffix", ["mp4", "mkv", "ts"])
@pytest.mark.parametrize(("video_s", "audio_s"), [(0, 1.25), (1.2, 0)])
def test_streams_that_start_and_end_at_different_times(tmp_path, suffix, video_s, audio_s):
    with Movie(tmp_path / f"a.{suffix}", start_s=7) as movie:
        movie.video(steady(video_s, video_s + 3))
        movie.audio(audio_s, audio_s + 3)
    file = as_file(tmp_path / f"a.{suffix}")
    seen, heard = seen_and_heard(file, [1.5, 2.01, 2.8])
    assert_together(seen, heard)
    assert heard == pytest.approx([1.5, 2.01, 2.8], abs=0.065)
    with open_media(file) as media:
        assert [time_shown(frame) for frame in media.frames([0, 4.5])] == pytest.approx([video_s, video_s + 2.96])
        assert not np.concatenate(list(media.audio(RATE)))[: round(audio_s * 0.9 * RATE)].any()
        assert media.duration_s == pytest.approx(4.25, abs=0.1)


def test_a_picture_that_outlasts_the_sound_is_no_cut(tmp_path):
    with Movie(tmp_path / "a.mkv") as movie:
        movie.video(steady(0, 6))
        movie.audio(0, 1, "flac")
    with open_media(as_file(tmp_path / "a.mkv")) as media:
        assert sum(map(len, media.audio(RATE))) == RATE


def test_an_edit_list_that_trims_the_start(tmp_path):
    file = make_video(tmp_path / "a.mp4", 4, start_s=-1.4)  # what lies before 0 is kept, and edited out
    seen, heard = seen_and_heard(file, [0.0, 0.31, 2.0])
    assert seen == pytest.approx([1.4, 1.68, 3.4]) and heard == pytest.approx([1.4, 1.71, 3.4], abs=0.002)


def test_an_edit_list_that_cuts_out_the_middle(tmp_path):
    data = bytearray(make_video(tmp_path / "a.mp4", 4, audio=None).read(10**7))
    at = data.index(b"elst") + 8
    _, _, first_tick = struct.unpack_from(">III", data, at)
    (ticks_a_second,) = struct.unpack_from(">I", data, data.index(b"mdhd") + 16)
    (units_a_second,) = struct.unpack_from(">I", data, data.index(b"mvhd") + 16)
    edits = [(1.2, 0), (1.6, 2.4)]  # length, start
    entries = [(round(n * units_a_second), first_tick + round(t * ticks_a_second), 1 << 16) for n, t in edits]
    data[at : at + 16] = struct.pack(">7I", 2, *entries[0], *entries[1])
    for box in (b"moov", b"trak", b"edts", b"elst"):
        size_at = data.rindex(box) - 4
        struct.pack_into(">I", data, size_at, struct.unpack_from(">I", data, size_at)[0] + 12)
    (tmp_path / "b.mp4").write_bytes(data)
    with open_media(as_file(tmp_path / "b.mp4")) as media:
        seen = [time_shown(frame) for frame in media.frames([0.5, 1.17, 1.25, 2.5])]
    assert seen == pytest.approx([0.48, 1.16, 2.44, 3.68], abs=0.041)  # FFmpeg joins edits to within a frame


@pytest.mark.parametrize(("suffix", "codec"), [("mkv", "aac"), ("mp4", "aac"), ("ts", "mp2"), ("mkv", "flac")])
def test_gaps_in_the_audio_become_silence(tmp_path, suffix, codec):
    options = {"pes_payload_size": "0"} if suffix == "ts" else {}  # a timestamp for each packet
    with Movie(tmp_path / f"a.{suffix}", **options) as movie:
        movie.video(steady(0, 4))
        movie.audio(0, 4, codec, gaps=[(0.8, 1.7), (2.4, 2.6)])
    file = as_file(tmp_path / f"a.{suffix}")
    assert_together(*seen_and_heard(file, [0.5, 2.0, 3.5]))
    with open_media(file) as media:
        assert np.abs(np.concatenate(list(media.audio(RATE)))[RATE : round(1.6 * RATE)]).max() < 1e-6


@pytest.mark.parametrize("speed", [0.97, 1.03])
def test_sound_whose_clock_drifts_stays_with_its_timestamps(tmp_path, speed):
    make_video(tmp_path / "a.mkv", 6, video=None, audio="flac")
    with av.open(str(tmp_path / "a.mkv")) as source, av.open(str(tmp_path / "b.mkv"), "w") as out:
        stream = out.add_stream_from_template(source.streams[0])
        for packet in list(source.demux())[:-1]:
            packet.pts = packet.dts = round(packet.pts * speed)
            packet.stream = stream
            out.mux(packet)
    with open_media(as_file(tmp_path / "b.mkv")) as media:
        samples = np.concatenate(list(media.audio(RATE)))
    for time_s in (1.0, 3.0, 5.5):
        assert time_heard(samples, RATE, time_s) == pytest.approx(time_s / speed, abs=0.045)


@pytest.mark.parametrize(
    ("name", "options"), [("a.webm", {"live": "1"}), ("a.flv", {"flvflags": "no_duration_filesize"})]
)
def test_no_stated_duration(tmp_path, name, options):
    codecs = ("libvpx", "libopus") if name == "a.webm" else ("libx264", "aac")
    file = make_video(tmp_path / name, 3, *codecs, **options)
    with open_media(file) as media:
        assert media.duration_s == pytest.approx(3, abs=0.1)
    assert_together(*seen_and_heard(file, [0.5, 2.7]))


def test_transport_streams_joined_end_to_end_play_on(tmp_path):
    part = make_video(tmp_path / "part.ts", 2, audio="mp2", start_s=5).read(10**7)
    (tmp_path / "a.ts").write_bytes(part * 3)
    with open_media(as_file(tmp_path / "a.ts")) as media:
        assert media.duration_s == pytest.approx(6, abs=0.3)
    seen, heard = seen_and_heard(as_file(tmp_path / "a.ts"), [1.0, 3.0, 5.0], reach_s=5)
    assert seen == pytest.approx([1, 1, 1], abs=0.25) and seen == pytest.approx(heard, abs=0.08)


@pytest.mark.parametrize(("name", "start_s"), [("a.mp4", 0), ("a.mkv", 0), ("a.mkv", 10)])
def test_subtitles_are_on_the_same_clock(tmp_path, name, start_s):
    cues = [(0.5, 1.25, "one, two"), (2.0, 2.5, "drei\nčtyři")]
    with open_media(make_video(tmp_path / name, 3, start_s=start_s, cues=cues)) as media:
        found = subtitles(media)
        assert [time_shown(frame) for frame in media.frames([2.0])] == [2.0]
    assert [text for *_, text in found] == ["one, two", "drei\\Nčtyři"]
    assert np.array([cue[:2] for cue in found]) == pytest.approx(np.array([cue[:2] for cue in cues]))


def test_real_embedded_subtitles(shared):
    with open_media(as_file(shared / "corpus/video/nasa_13013.mp4")) as media:
        start_s, end_s, text = subtitles(media)[0]
    assert (start_s, end_s) == pytest.approx((0.21, 4.26)) and "optical and science segment" in text


def test_a_video_without_audio_is_reported(tmp_path):
    with open_media(make_video(tmp_path / "mute.mp4", 1, audio=None)) as media:
        assert media.has_video and not media.has_audio
        with pytest.raises(InputError, match=r"mute\.mp4: no audio"):
            next(media.audio(RATE))


def test_passes_may_be_interleaved(tmp_path):
    with open_media(make_video(tmp_path / "a.mp4", 10)) as media:
        frames, blocks = media.frames([1, 5, 9]), media.audio(16000)
        taken = [(time_shown(next(frames)), next(blocks)) for _ in range(3)]
    assert [time_s for time_s, _ in taken] == [1, 5, 9]
    assert time_heard(np.concatenate([block for _, block in taken]), 16000, 9) == pytest.approx(9, abs=0.001)
