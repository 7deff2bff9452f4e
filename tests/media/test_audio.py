"""Samples: their level, their channels and their rate."""

import av
import numpy as np
import pytest
import soundfile

from shardkit.builders import InputError
from shardkit.builders.media import read_audio, stft
from tests.support.media import Movie, as_file, make_video, sound, time_heard


@pytest.mark.parametrize(
    ("name", "subtype"),
    [("a.wav", each) for each in ("PCM_U8", "PCM_16", "PCM_24", "PCM_32", "FLOAT", "DOUBLE", "ULAW")]
    + [("a.flac", "PCM_24"), ("a.aiff", "PCM_16"), ("a.w64", "PCM_16"), ("a.caf", "PCM_16"), ("a.ogg", "VORBIS")]
    + [("a.nist", "PCM_16")],
)
def test_samples_are_those_of_libsndfile(tmp_path, name, subtype):
    soundfile.write(tmp_path / name, np.random.default_rng(0).uniform(-0.5, 0.5, (70_001, 2)), 22050, subtype)
    expected, _ = soundfile.read(tmp_path / name)
    audio = read_audio(as_file(tmp_path / name), None)
    mixed, rate = audio.samples, audio.source_sample_rate
    assert rate == 22050 and mixed.dtype == np.float32 and mixed.flags.writeable
    np.testing.assert_allclose(mixed, expected.mean(1), atol=1e-6)
    np.testing.assert_allclose(read_audio(as_file(tmp_path / name), None, channel=1).samples, expected[:, 1], atol=1e-6)


@pytest.mark.parametrize(("source_rate", "rate"), [(44100, 22050), (48000, 22050), (8000, 16000)])
def test_resampling_keeps_level_time_and_length(tmp_path, source_rate, rate):
    soundfile.write(tmp_path / "a.wav", sound(0, 4, source_rate), source_rate, "FLOAT")
    audio = read_audio(as_file(tmp_path / "a.wav"), rate)
    samples, found_rate = audio.samples, audio.source_sample_rate
    assert found_rate == source_rate and len(samples) == 4 * rate
    np.testing.assert_allclose(samples[100:-100], sound(0, 4, rate)[100:-100], atol=1e-3)


def test_resampling_does_not_alias(tmp_path):
    soundfile.write(tmp_path / "a.wav", np.sin(2 * np.pi * 14000 * np.arange(48000) / 48000), 48000, "FLOAT")
    assert np.abs(read_audio(as_file(tmp_path / "a.wav"), 22050).samples[100:-100]).max() < 1e-3


@pytest.mark.parametrize(
    ("layout", "codec", "gains", "level"),
    [
        ("5.1", "flac", [0, 0, 1, 0, 0, 0], 1 / 3.414),  # speech is in the centre
        ("5.1", "flac", [0, 0, 0, 1, 0, 0], 0),  # the subwoofer is left out
        ("5.1", "flac", [1] * 6, 1),
        ("5.1(side)", "ac3", [0, 0, 1, 0, 0, 0], 1 / 3.414),
        ("7.1", "aac", [1] * 8, 1),
    ],
)
def test_surround_sound_is_mixed_down(tmp_path, layout, codec, gains, level):
    with Movie(tmp_path / "a.mkv") as movie:
        movie.audio(0, 0.5, codec, 48000, layout, gains)
    samples = read_audio(as_file(tmp_path / "a.mkv"), None).samples
    assert samples[4800:19200].std() == pytest.approx(level * sound(0.1, 0.3, 48000).std(), abs=0.004)


def test_many_unnamed_channels_are_averaged(tmp_path):
    channels = np.random.default_rng(0).uniform(-1, 1, (1000, 19))
    soundfile.write(tmp_path / "a.wav", channels, 16000, "FLOAT")
    np.testing.assert_allclose(read_audio(as_file(tmp_path / "a.wav"), None).samples, channels.mean(1), atol=1e-6)


def test_a_change_of_rate_and_channels_in_mid_stream(tmp_path):
    parts = []
    for start_s, rate, layout in ((0, 48000, "stereo"), (2, 32000, "mono")):
        with Movie(tmp_path / "part.ts", start_s=1) as movie:
            movie.audio(start_s, start_s + 2, "mp2", rate, layout)
        parts.append((tmp_path / "part.ts").read_bytes())
    (tmp_path / "a.ts").write_bytes(b"".join(parts))
    samples = read_audio(as_file(tmp_path / "a.ts"), 8000).samples
    assert [time_heard(samples, 8000, t) for t in (1, 3)] == pytest.approx([1, 3], abs=0.05)


@pytest.mark.parametrize(("role", "index", "gain"), [(None, 0, 1), ("default", 1, 0.5), ("comment", 0, 0.5)])
def test_of_several_streams_the_default_is_taken_or_else_the_first(tmp_path, role, index, gain):
    with Movie(tmp_path / "a.mka") as movie:
        streams = [movie.audio(0, 0.5, "flac", gains=[each]) for each in (1, 0.5)]
        if role:
            streams[index].disposition = av.stream.Disposition[role]
    np.testing.assert_allclose(
        read_audio(as_file(tmp_path / "a.mka"), None).samples, gain * sound(0, 0.5, 16000), atol=1e-4
    )


@pytest.mark.parametrize(("name", "codec"), [("a.mp3", "libmp3lame"), ("a.m4a", "aac"), ("a.opus", "libopus")])
def test_an_encoders_run_up_is_left_out(tmp_path, name, codec):
    if name == "a.mp3":  # PyAV 19 writes too short a run-up into the header, as libsndfile sees too
        soundfile.write(tmp_path / name, sound(0, 2, 16000), 16000)
    else:
        make_video(tmp_path / name, 2, None, codec)
    samples = read_audio(as_file(tmp_path / name), 16000).samples
    assert time_heard(samples, 16000, 1) == pytest.approx(1, abs=2e-4)


def test_tags_around_an_mp3_do_no_harm(tmp_path):
    clean = make_video(tmp_path / "a.mp3", 2, None, "libmp3lame")
    (tmp_path / "b.mp3").write_bytes(clean.read(10**6) + b"LYRICSBEGIN" + bytes(range(256)) + b"TAG" + bytes(125))
    expected = read_audio(clean, None).samples
    np.testing.assert_array_equal(read_audio(as_file(tmp_path / "b.mp3"), None).samples[:30000], expected[:30000])


def test_a_wav_that_was_written_to_a_pipe(tmp_path):
    soundfile.write(tmp_path / "a.wav", sound(0, 1, 16000), 16000)
    data = bytearray((tmp_path / "a.wav").read_bytes())
    for unknown in (0xFFFFFFFF, 0x7FFFF000, 0):
        data[4:8] = data[40:44] = unknown.to_bytes(4, "little")
        (tmp_path / "b.wav").write_bytes(data)
        assert len(read_audio(as_file(tmp_path / "b.wav"), None).samples) == 16000


@pytest.mark.parametrize(
    ("samples", "rate", "channel", "reason"),
    [
        (np.zeros(100), 16000, 1, "no such audio channel"),
        (np.zeros(0), 16000, None, "no audio"),
        (np.array([0, np.nan, 0]), 16000, None, "damaged"),
        (np.zeros(100), 2, None, "unsupported sample rate"),
    ],
)
def test_unusable_audio(tmp_path, samples, rate, channel, reason):
    soundfile.write(tmp_path / "a.wav", samples, rate, "FLOAT")
    with pytest.raises(InputError) as caught:
        read_audio(as_file(tmp_path / "a.wav"), 16000, channel=channel)
    assert (caught.value.name, caught.value.reason) == ("a.wav", reason)


def test_real_recordings_are_read_as_libsndfile_reads_them(shared):
    suffixes = {".wav", ".flac", ".mp3", ".ogg", ".opus"}
    paths = [path for path in sorted((shared / "corpus").glob("s*/**/*")) if path.suffix in suffixes]
    assert len(paths) >= 29
    for path in paths:
        expected, rate = soundfile.read(path, always_2d=True)
        audio = read_audio(as_file(path), rate)
        samples, source_rate = audio.samples, audio.source_sample_rate
        if path.suffix == ".opus":  # libsndfile decodes at the rate of the encoder's input
            assert source_rate == 48000 and len(samples) == len(expected)
            assert np.corrcoef(samples, expected.mean(1))[0, 1] > 0.98
            continue
        count = min(len(samples), len(expected))
        assert source_rate == rate and abs(len(samples) - len(expected)) <= 0.01 * rate, path
        np.testing.assert_allclose(samples[:count], expected.mean(1)[:count], atol=1e-4, err_msg=str(path))


def test_torch_computes_on_one_thread():
    import torch

    torch.set_num_threads(2)
    stft(np.zeros(100), 16, 4)
    assert torch.get_num_threads() == 1
