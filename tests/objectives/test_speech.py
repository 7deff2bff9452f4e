import numpy as np
import pytest

import shardkit
from tests.support.clips import write_wav
from tests.support.objectives import digits, spelt


def sound(make, name, count, rate=16000, channels=1):
    """Noise of rising loudness, as 16-bit samples. Returns the first channel."""
    noise = np.random.default_rng(count).normal(0, 1, (count, channels))
    return write(make, name, noise * np.linspace(200, 5000, count)[:, None], rate)[:, 0]


def write(make, name, samples, rate):
    samples = samples.astype("<i2").reshape(len(samples), -1)
    write_wav(make.folder / name, samples, rate)
    return samples


def plain_fbank(samples):
    frames = np.lib.stride_tricks.sliding_window_view(samples.astype(float), 400)[::160]
    frames = frames - frames.mean(1, keepdims=True)
    frames = frames - 0.97 * np.concatenate([frames[:, :1], frames[:, :-1]], 1)
    power = np.abs(np.fft.rfft(frames * np.hanning(400) ** 0.85, 512)) ** 2
    bins, low, high = (1127 * np.log1p(hz / 700) for hz in (np.arange(257) * 16000 / 512, 20, 8000))
    centres, step = np.linspace(low, high, 82, retstep=True)
    triangles = np.maximum(0, 1 - np.abs(bins[:, None] - centres[1:-1]) / step)
    return np.log(np.maximum(power @ triangles, 1.1920929e-7))


def test_s2t(make):
    long, _ = sound(make, "a.wav", 400 + 160 * 22, channels=2), sound(make, "b.wav", 400 + 160 * 7 + 159)
    built = make("s2t", "a b\ta.wav\nc d e f g\tb.wav\n", seq_length=6)
    audio, tgt_out, seg, tgt_in, tgt_seg = built.ds.as_tuple(built.batch)
    bank = plain_fbank(long)
    np.testing.assert_allclose(audio[1, :23], (bank - bank.mean(0)) / bank.std(0), atol=4e-3)
    assert (audio.shape, audio.dtype) == ((2, 6000, 80), np.float32) and not audio[1, 23:].any()
    assert built.stored["features"].shape[1] < 40 and built.stored["features/length"].tolist() == [8, 23]
    assert seg.shape == (2, 1500) and digits(seg[:, :6]) == ["110000", "111110"] and seg.sum() == 7
    assert (spelt(tgt_in), spelt(tgt_out)) == (["<cdef", "<ab__"], ["cdef>", "ab>__"])
    assert (digits(tgt_seg), digits(built["loss_mask"])) == (["11111", "11110"], ["11111", "11100"])
    assert built.ds.finish(built.stored, pad_audio=False)["src_audio"].shape == built.stored["features"].shape


@pytest.mark.parametrize("steps", [["normalize_means", "normalize_vars"], ["ceptral_normalize", "normalize_means"]])
def test_ceptral_normalize_gates_the_other_steps(make, steps):
    bank = plain_fbank(sound(make, "a.wav", 4000))
    built = make("s2t", "a\ta.wav\n", audio_preprocess=steps, feature_dtype="float32", max_audio_frames=23)
    np.testing.assert_allclose(built["src_audio"][0], bank - ("ceptral_normalize" in steps) * bank.mean(0), atol=1e-3)


def test_other_rates_are_resampled(make):
    for rate in (16000, 44100):
        write(make, f"{rate}.wav", 9000 * np.sin(2 * np.pi * 1000 * np.arange(rate) / rate), rate)
    built = make("s2t", "a\t16000.wav\na\t44100.wav\n", audio_preprocess=[], max_audio_frames=100)
    assert built.stored["features/length"].tolist() == [98, 98]
    assert len(set(built["src_audio"][:, 5:90].argmax(2).ravel())) == 1


def test_lengths_follow_the_models_convolutions_and_drops_are_counted(make):
    for name, frames in (("fits", 25), ("long", 26), ("short", 7)):
        sound(make, f"{name}.wav", 240 + 160 * frames)
    built = make("s2t", "a\tfits.wav\na\tlong.wav\na\tshort.wav\n", max_audio_frames=25, conv_layers_num=3)
    assert digits(built["seg_audio"]) == ["1110"]
    assert built.summary.dropped == {
        "clips longer than max_audio_frames": 1,
        "clips too short for one position of the model": 1,
    }


def stretched(features, count):
    places = (np.arange(count) + 0.5) * len(features) / count - 0.5
    return np.stack([np.interp(places, np.arange(len(features)), band) for band in features.T], 1)


@pytest.mark.parametrize(("reach", "fill"), [(0, None), (5, -9.0)])
def test_specaugment(make, reach, fill):
    sound(make, "a.wav", 240 + 160 * 40), sound(make, "b.wav", 240 + 160 * 10)
    settings = {"time_warp_W": reach, "mask_value": fill, "time_mask_p": 0.5, "audio_preprocess": []}
    built = make("s2t", "a\ta.wav\na\tb.wav\n", specaugment=True, max_audio_frames=50, views=150, **settings)
    stored = built.stored
    for row, frames in enumerate(stored["features/length"]):
        expected = stored["features"][row, :frames].astype(np.float32)
        value = expected.mean() if fill is None else fill
        if reach and frames > 2 * reach:
            pivot, moved = stored["warp"][row].tolist()
            expected = np.concatenate([stretched(expected[:pivot], moved), stretched(expected[pivot:], frames - moved)])
        for start, end in stored["band_masks"][row]:
            expected[:, start:end] = value
        for start, end in stored["frame_masks"][row]:
            expected[start:end] = value
        np.testing.assert_allclose(built["src_audio"][row], np.pad(expected, [(0, 50 - frames), (0, 0)]), atol=2e-3)

    assert set(np.diff(stored["band_masks"]).ravel()) == set(range(27)) and stored["band_masks"].max() == 79
    assert set(np.diff(stored["frame_masks"][150:]).ravel()) == set(range(20))
    assert set(np.diff(stored["frame_masks"][:150]).ravel()) == set(range(5))
    if reach:
        pivots, moved = stored["warp"][150:].astype(int).T
        assert (pivots.min(), pivots.max()) == (5, 34) and set(moved - pivots) == set(range(-4, 5))
    assert shardkit.verify(built.path).ok
