"""A sound is silent only if all its channels are, or if an empty one was asked for."""

import numpy as np
import pytest

import shardkit
from shardkit.builders import Job, build, media
from shardkit.builders._sources.sharing import sharing
from tests.media.test_misreads import ONE_SEGMENT
from tests.support.clips import word_tokenizer, write_wav
from tests.support.media import Movie, as_file, sound
from tests.support.transcripts import srt

CANCEL = "sounds whose channels cancel (opposite phase), so one was taken"
EMPTY = "sounds whose channel 0 is empty, so the loudest was taken"


def wav(tmp_path, samples):
    write_wav(tmp_path / "a.wav", np.rint(samples * 32768), 16000)
    return as_file(tmp_path / "a.wav")


def heard(file, channel):
    """The samples and the counts, which are the same in one piece and in blocks."""
    whole, streamed = Job("a"), Job("a")
    samples = media.read_audio(file, channel=channel, job=whole).samples
    with media.open_media(file, streamed) as recording:
        np.testing.assert_array_equal(np.concatenate(list(recording.audio(16000, channel=channel))), samples)
    assert whole.counts == streamed.counts
    return samples, list(whole.counts.elements())


@pytest.mark.parametrize(
    ("gains", "channel", "gain", "count"),
    [
        ([1, -1], "mix", 1, CANCEL),
        ([0.98, -1], "mix", 0.98, CANCEL),
        ([0, 1], 0, 1, EMPTY),
        ([0.01, 1], 0, 1, EMPTY),
        ([0, 0, 1, 0, 0, 0], 0, 1, EMPTY),
        ([1, 0], 1, 0, "silent sounds: the chosen channel is empty"),
        ([0], "mix", 0, "silent sounds: nothing is over -60 dB"),
        ([0, 0], 0, 0, "silent sounds: nothing is over -60 dB"),
        ([0, 0], "loudest", 0, "silent sounds: nothing is over -60 dB"),
        ([0, 0, 0, 0, 1, 0], "mix", 1 / 6, None),
        ([0, 1], "mix", 0.5, None),
        ([1, -0.5], "mix", 0.25, None),
        ([0.2, 1], 0, 0.2, None),
        ([0.2, 1], "loudest", 1, None),
        ([1, 0.2], 1, 0.2, None),
        ([0.02], 0, 0.02, None),
    ],
)
def test_which_channel_is_heard(tmp_path, gains, channel, gain, count):
    signal = sound(0, 5, 16000)
    samples, counts = heard(wav(tmp_path, signal[:, None] * np.array(gains)), channel)
    np.testing.assert_allclose(samples, signal * gain, atol=1e-4)
    assert counts == ([count] if count else [])


def test_a_recording_that_is_inverted_only_after_its_opening(tmp_path):
    signal = sound(0, 30, 16000)
    right = np.where(np.arange(len(signal)) < 6 * 16000, 0.5, -1) * signal
    samples, counts = heard(wav(tmp_path, np.stack([signal, right], 1)), "mix")
    np.testing.assert_allclose(samples[: 6 * 16000], 0.75 * signal[: 6 * 16000], atol=1e-4)
    np.testing.assert_allclose(samples[11 * 16000 :], signal[11 * 16000 :], atol=1e-4)
    assert counts == [CANCEL]


def test_a_call_keeps_its_speakers_apart_and_each_cut_is_heard(tmp_path):
    signal = sound(0, 12, 16000)
    is_first = np.arange(len(signal)) // 16000 != 5
    file = wav(tmp_path, np.stack([signal * is_first, signal * ~is_first], 1))
    np.testing.assert_allclose(heard(file, 0)[0], signal * is_first, atol=1e-4)
    with sharing(file):
        for start, count in ((4, []), (5, [EMPTY]), (6, [])):
            samples, counts = heard(file.cut_by({"start": start, "end": start + 1}), 0)
            np.testing.assert_allclose(samples, signal[start * 16000 :][:16000], atol=1e-4)
            assert counts == count


def test_a_tables_channel_outranks_the_recipes_even_if_it_is_empty(tmp_path):
    file = wav(tmp_path, np.tile([[0, 0.25]], (16000, 1)))
    assert heard(file.cut_by({"audio_channel": 1}), "mix")[0][0] == 0.25
    samples, counts = heard(file.cut_by({"audio_channel": 0}), 0)
    assert not samples.any() and counts == ["silent sounds: the chosen channel is empty"]


@pytest.mark.parametrize(
    ("recipe", "gains", "count"),
    [(each, [1, -1], CANCEL) for each in ("reserve", "tts")] + [(each, [0, 1], EMPTY) for each in ("s2t", "clap")],
    ids=["reserve", "tts", "s2t", "clap"],
)
def test_each_recipes_default_stores_the_channel_that_has_the_sound(tmp_path, recipe, gains, count):
    (tmp_path / "in").mkdir()
    with Movie(tmp_path / ("in/a.mp4" if recipe == "reserve" else "in/a.m4a")) as movie:
        if recipe == "reserve":
            movie.video(range(7))
        movie.audio(0, 7, layout="stereo", gains=gains)
    (tmp_path / "in/a.txt").write_text(srt((0, 1, "a voice")))
    settings = {"reserve": ONE_SEGMENT, "clap": {"tokenizer": word_tokenizer(tmp_path / "t.json", [])}}.get(recipe, {})
    for name, more in (("default", {}), ("named", {"channel": gains.index(1)})):
        summary = build(tmp_path / "in", tmp_path / name, recipe=recipe, settings=settings | more, workers=0)
        assert summary.counts.get(count, 0) == (not more) and not any("silent" in what for what in summary.counts)
    np.testing.assert_equal(shardkit.open(tmp_path / "default")[0], shardkit.open(tmp_path / "named")[0])
