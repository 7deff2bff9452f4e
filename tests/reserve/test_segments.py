"""Windows, pictures, mels and packing, each apart from a build."""

import itertools
from collections import Counter

import numpy as np
import pytest
import scipy.signal
from PIL import Image

from shardkit.builders import Job
from shardkit.builders._recipes._spool import Spool
from shardkit.builders._recipes.reserve.mel import VideoMels
from shardkit.builders._recipes.reserve.pictures import VideoFrames, limit_size, store_picture
from shardkit.builders._recipes.reserve.rows import LEFT_OVER, Segment, Video, pack_remainders
from shardkit.builders._recipes.reserve.segments import SegmentSpan, cut_segments
from shardkit.builders._recipes.reserve.settings import ReserveSettings
from shardkit.builders.media import open_media, resize
from tests.support.media import Movie, as_file
from tests.support.reserve import unpatch
from tests.support.spectra import librosa


def windows_of(words_a_second, seconds=3000):
    times = [(t, t + 0.01) for t in np.arange(4, seconds, 1 / words_a_second).tolist()]
    return times, cut_segments(times, seconds, ReserveSettings(), np.random.default_rng(0))


@pytest.mark.parametrize(
    ("words_a_second", "shares"), [(2, [1, 0, 0]), (1, [0.1, 0.9, 0]), (0.2, [0.1, 0.09, 0.81])], ids=str
)
def test_speed_follows_how_much_is_said(words_a_second, shares):
    speeds = [window.speed for window in windows_of(words_a_second, 9000)[1]]
    assert np.bincount(speeds, minlength=4)[1:] / len(speeds) == pytest.approx(shares, abs=0.04)


@pytest.mark.parametrize("words_a_second", [0.02, 0.7, 3])
def test_windows_adjoin_and_hold_each_word_once(words_a_second):
    times, windows = windows_of(words_a_second)
    assert 1.5 <= windows[0].start_s <= 4 and windows[-1].end_s <= 2999
    assert [w.start_s for w in windows[1:]] == [w.end_s for w in windows[:-1]]
    held = [i for window in windows for i in window.words]
    assert held == [i for i, pair in enumerate(times) if sum(pair) / 2 < windows[-1].end_s]
    for window in windows:
        assert window.end_s - window.start_s == pytest.approx(5 * window.speed)
        assert all(window.start_s <= sum(times[i]) / 2 < window.end_s for i in window.words)


def test_a_window_stays_slow_before_a_burst_of_words():
    times = [(0.0, 0.1), *((5 + i / 4, 5.1 + i / 4) for i in range(15))]
    for seed in range(20):
        assert [w.speed for w in cut_segments(times, 100, ReserveSettings(), np.random.default_rng(seed))] == [1, 1]


@pytest.mark.parametrize(
    ("size", "limited"),
    [((360, 640), (288, 512)), ((480, 640), (288, 384)), ((800, 1920), (213, 511)), ((1920, 1080), (512, 288)),
     ((240, 900), (240, 900)), ((300, 400_000), (1, 1333))],
)  # fmt: skip
def test_size_rule(size, limited):
    assert limit_size(size, 288, 512) == limited


def placed(picture, seed=0, **settings):
    settings = ReserveSettings(pixels="exact", **settings)
    stored = store_picture(picture, picture.shape[:2], settings, np.random.default_rng(seed))
    return unpatch(stored, settings.output_grid)


def test_without_random_scale_a_frame_is_fitted_and_padded():
    picture = np.random.default_rng(0).integers(0, 256, (288, 384, 3), np.uint8)
    frame = placed(picture, do_random_scale=False)
    assert np.array_equal(frame[:, :256], resize(picture, (192, 256), "bilinear")) and not frame[:, 256:].any()


@pytest.mark.parametrize("name", ["box", "bilinear", "bicubic", "lanczos", "nearest"])
def test_resizing_agrees_with_pillow(name):
    picture = np.random.default_rng(0).integers(0, 256, (90, 160, 3), np.uint8)[3:-3, 5:-5]
    for height, width in [(50, 71), (84, 150), (120, 200), (1, 1), (2, 300)]:
        expected = np.asarray(Image.fromarray(picture).resize((width, height), Image.Resampling[name.upper()]), int)
        assert np.abs(resize(picture, (height, width), name) - expected).max() <= 2


def ramp(height, width):
    """Red tells the row and green the column."""
    rows, columns = np.meshgrid(np.linspace(0, 255, height), np.linspace(0, 255, width), indexing="ij")
    return np.stack([rows, columns, np.full_like(rows, 255)], 2).round().astype(np.uint8)


def test_random_scale_and_crop_cover_their_ranges():
    zooms, offsets = [], []
    for seed in range(60):
        frame = placed(ramp(288, 512), seed)
        slope, start = np.polyfit(np.arange(320), frame[90, :, 1], 1)
        zooms.append(255 / slope / 320)
        offsets.append(start / slope / (255 / slope - 320))
        assert abs((frame[:, 0, 2] > 0).sum() - min(zooms[-1] * 180, 192)) < 2
    assert 1.04 < min(zooms) < 1.06 and 1.09 < max(zooms) < 1.105
    assert -0.05 < min(offsets) < 0.15 and 0.85 < max(offsets) < 1.05


def test_random_scale_uses_several_filters():
    noise = np.random.default_rng(0).integers(0, 256, (288, 512, 3), np.uint8)
    spreads = [placed(noise, seed)[:180].std() for seed in range(40)]
    assert min(spreads) < 35 and max(spreads) > 70  # bilinear smooths noise most, and nearest not at all


def test_shrink_both_sides_and_the_least_side():
    def shown(frame):
        return tuple((frame[..., 2] > 0).any(axis).sum() for axis in (1, 0))

    assert shown(placed(ramp(288, 512), shrink_both_sides=False)) == (119, 213)
    assert shown(placed(ramp(20, 2000))) == (64, 320)


def test_a_vertical_frame_is_turned_anticlockwise_and_marked():
    frame = placed(ramp(312, 192), do_random_scale=False)
    assert np.array_equal(frame[:, 4:-4], np.rot90(ramp(312, 192)))
    assert (frame[:, :4] == 128).all() and (frame[:, -4:] == 128).all()
    assert not placed(ramp(312, 192), do_random_scale=False, do_flip_if_vertical=False)[:, 120:].any()


@pytest.mark.parametrize(
    ("bars", "lit_rows", "lit_columns"),
    [((20, 20), 192, (0, 288)), ((20, 0), 160, (40, 280)), ((50, 50), 192, (43, 187))],
    ids=["trimmed", "kept, as one frame fills them", "trimmed by at most a fifth"],
)
def test_black_bars_are_judged_over_all_frames(tmp_path, bars, lit_rows, lit_columns):
    def draw(time_s, height, width):
        frame = np.full((height, width, 3), 20, np.uint8)
        frame[:, bars[time_s] : width - bars[time_s]] = 200
        return frame

    with Movie(tmp_path / "a.mkv") as movie:
        movie.video([0, 1], "ffv1", (80, 160), draw)
    settings = ReserveSettings(pixels="exact", do_random_scale=False)
    with open_media(as_file(tmp_path / "a.mkv")) as media, Spool() as spool:
        frames = VideoFrames(media, [0.5, 1.0], settings, spool)
        lit = unpatch(frames.get(0, np.random.default_rng(0)), (12, 20))[..., 0] > 110
    columns = np.flatnonzero(lit[0])
    assert lit.any(1).sum() == lit_rows and (columns[0], columns[-1] + 1) == lit_columns


@pytest.mark.parametrize(
    "changes",
    [{}, {"sample_rate": 16000, "fft_window_size": 512, "fft_hop_length": 400, "spec_size": 201, "num_mels": 40}],
)
def test_mel_agrees_with_librosa(changes):
    settings = ReserveSettings(**changes)
    rate, rng = settings.sample_rate, np.random.default_rng(0)
    sound = rng.normal(0, 300, 38 * rate) * (1.2 + np.sin(np.arange(38 * rate) / 5000))
    sound += 2000 * np.sin(np.arange(38 * rate) ** 1.2 / 40)
    sound[-5] = 9000  # the peak, in no window
    sound = sound.round()
    windows = [SegmentSpan(0.37, 5.37, 1, []), SegmentSpan(5.37, 15.37, 2, []), SegmentSpan(15.37, 30.37, 3, [])]
    blocks = np.split((sound / 32768).astype(np.float32), np.sort(rng.integers(len(sound), size=50)))
    with Spool() as spool:
        mels = VideoMels(blocks, windows, settings, spool)
        for index, (start_s, _, speed, _) in enumerate(windows):
            power = librosa.feature.melspectrogram(
                y=sound[int(rate * start_s) :][: 5 * rate * speed] / 9000,
                sr=rate,
                n_mels=settings.num_mels,
                n_fft=settings.fft_window_size * speed,
                hop_length=settings.fft_hop_length * speed,
                window=scipy.signal.windows.hann,
                pad_mode="reflect",
                fmin=20,
            )
            expected = np.log1p(10 * power).T
            stored, scale = mels.get(index)
            assert scale == pytest.approx(255 / np.percentile(expected, 99), rel=1e-4)
            lost = np.minimum(expected * scale, 255) - stored
            assert lost.min() > -0.02 and lost.max() < 1.02


def test_sound_that_ends_early_or_is_inaudible_gives_silence():
    hiss = np.random.default_rng(0).uniform(-1e-5, 1e-5, 50_000).astype(np.float32)
    with Spool() as spool:
        mels = VideoMels([hiss], [SegmentSpan(0, 5, 1, []), SegmentSpan(5, 10, 1, [])], ReserveSettings(), spool)
        assert [(mel.shape, mel.max(), scale) for mel, scale in map(mels.get, (0, 1))] == [((188, 64), 0, 255)] * 2


def remainder(name, length):
    video, nothing = Video(name, name, "", "", np.zeros(1)), np.zeros(0)
    origins = ({"source": name, "start_s": 5 * i, "end_s": 5 * i + 5, "speed": 1} for i in range(length))
    return [Segment(video, nothing, nothing, 1.0, nothing, nothing, origin) for origin in origins]


def test_packing_uses_each_segment_once_and_streams():
    lengths, job, given = np.random.default_rng(0).integers(1, 16, 500).tolist(), Job("unit"), []

    def remainders():
        for index, length in enumerate(lengths):
            given.append(index)
            yield remainder(str(index), length)

    seen = Counter()
    for row in pack_remainders(remainders(), ReserveSettings(), job):
        assert seen or len(given) == 161
        segments = [(segment["source"], segment["start_s"]) for segment in row.origin["segments"]]
        sources = list(dict.fromkeys(source for source, _ in segments))
        assert row.values["video_src_index"].tolist() == [sources.index(source) for source, _ in segments]
        assert len(segments) == 16
        assert all(a != b or later == earlier + 5 for (a, earlier), (b, later) in itertools.pairwise(segments))
        seen.update(segments)
    assert max(seen.values()) == 1 and len(seen) == sum(lengths) // 16 * 16
    assert job.dropped[LEFT_OVER] == sum(lengths) % 16


def test_packing_prefers_whole_remainders():
    rows = pack_remainders(map(remainder, "abcd", (6, 9, 10, 7)), ReserveSettings(), Job("unit"))
    assert ["".join(s["source"] for s in row.origin["segments"]) for row in rows] == [
        "c" * 10 + "a" * 6,
        "b" * 9 + "d" * 7,
    ]
