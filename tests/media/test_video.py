"""The frame that is taken is the one on screen, as a player shows it."""

import bisect
from fractions import Fraction

import av
import numpy as np
import pytest

from shardkit.builders import InputError
from shardkit.builders._sources.media import recording, video
from shardkit.builders.media import open_media
from tests.support.media import Movie, as_file, make_video, picture, steady, time_shown


def shown(file, times_s, **options):
    with open_media(file) as media:
        return [time_shown(frame) for frame in media.frames(times_s, **options)]


def first_frame(file, **options):
    with open_media(file) as media:
        return next(media.frames([0], **options))


def on_screen(frame_times_s, times_s):
    return [frame_times_s[max(bisect.bisect_right(frame_times_s, t + 1e-6) - 1, 0)] for t in times_s]


def decode_every_frame(path, index, times_s):
    """The raw planes of the frame on screen at each time."""
    due, showing = list(times_s), None
    with av.open(str(path)) as source:
        for frame in source.decode(source.streams[index]):
            while due and due[0] < frame.time - source.start_time / 1e6 - 1e-5:
                due.pop(0)
                yield planes(showing or frame)
            if not due:
                return
            showing = frame
    yield from (planes(showing) for _ in due)


def planes(frame):
    return frame.reformat(format="yuv444p", threads=1).to_ndarray()


@pytest.fixture
def fast_only(monkeypatch):
    monkeypatch.setattr(recording, "play_frames", lambda *_: pytest.fail("every frame was decoded"))


@pytest.fixture
def raw_frames(monkeypatch):
    monkeypatch.setattr(recording.FrameConverter, "convert", lambda _, frame: planes(frame))


def moving(time_s, height, width):
    """The time under drifting noise, so that a frame that was decoded from the wrong references differs."""
    noise = np.random.default_rng(0).integers(0, 50, (height, width, 3), np.uint8)
    return picture(time_s, height, width) + np.roll(noise, round(time_s * 25), axis=1)


CODECS = [
    ("mp4", "libx264", "yuv420p", {}),
    ("mp4", "libx264", "yuv420p", {"x264-params": "open-gop=1:scenecut=0:b-adapt=0:bframes=3"}),
    ("mkv", "libx264", "yuv420p10le", {"x264-params": "scenecut=0:b-adapt=0:bframes=16"}),
    ("ts", "libx264", "yuv420p", {}),
    ("flv", "libx264", "yuv420p", {}),
    ("mp4", "libx265", "yuv420p10le", {}),
    ("webm", "libvpx", "yuv420p", {}),
    ("webm", "libvpx-vp9", "yuv420p", {}),
    ("mp4", "libsvtav1", "yuv420p10le", {}),
    ("ts", "mpeg2video", "yuv420p", {"bf": "2"}),
    ("avi", "mpeg4", "yuv420p", {}),
    ("wmv", "wmv2", "yuv420p", {}),
    ("mov", "mjpeg", "yuvj420p", {}),
]


@pytest.mark.parametrize(("suffix", "codec", "pix_fmt", "options"), CODECS)
def test_skipping_gives_the_frames_of_decoding_everything(tmp_path, request, suffix, codec, pix_fmt, options):
    path = tmp_path / f"a.{suffix}"
    with Movie(path) as movie:
        movie.video(steady(0, 4), codec, draw=moving, pix_fmt=pix_fmt, options=options)
    rng = np.random.default_rng(0)
    draws = [np.sort(rng.uniform(0, 4.2, count)).tolist() for count in (1, 2, 3, 5, 9, 40)]
    draws += [steady(0, 4), [0.92, 0.92, 2.96], [1.96], [2.0]]  # each frame's own time; just before key frames
    request.getfixturevalue("fast_only")
    for times_s in draws:
        assert shown(as_file(path), times_s) == on_screen(steady(0, 4), times_s)
    request.getfixturevalue("raw_frames")
    with open_media(as_file(path)) as media:
        for times_s in draws:
            assert np.array_equal(list(media.frames(times_s)), list(decode_every_frame(path, 0, times_s)))


@pytest.mark.parametrize(
    ("name", "codec", "options"),
    [
        ("no-display-times.avi", "libx264", {}),
        ("b-frames.avi", "mpeg4", {"bf": "2"}),
        ("intra-refresh.mkv", "libx264", {"x264-params": "intra-refresh=1:scenecut=0"}),
        ("hidden-frames.webm", "libvpx", {"deadline": "good", "auto-alt-ref": "1", "lag-in-frames": "16"}),
        ("layers.mp4", "libx265", {"x265-params": "log-level=none:pools=none:temporal-layers=3"}),
    ],
)
def test_streams_whose_packets_do_not_tell_their_frames(tmp_path, name, codec, options):
    with Movie(tmp_path / name) as movie:
        movie.video(steady(0, 4), codec, draw=moving, options=options)
    for times_s in ([0.0, 0.5, 1.01, 1.1, 2.3, 3.05, 3.97], steady(0, 4), steady(0, 4)[3::7]):
        assert shown(as_file(tmp_path / name), times_s) == on_screen(steady(0, 4), times_s)


def test_only_what_a_frame_depends_on_is_decoded(tmp_path, monkeypatch):
    decoded, decode = [], video._decode_needed
    monkeypatch.setattr(video, "_decode_needed", lambda *a: (decoded.append(f.time) or f for f in decode(*a)))
    assert shown(make_video(tmp_path / "a.mp4"), [2.37]) == [2.36]
    # The key frame, the P frame and the middle B frame of each four, the one asked for, and those that it leans on.
    assert decoded == pytest.approx([2.0, 2.08, 2.16, 2.24, 2.32, 2.36, 2.4, 2.48])


def test_a_tolerance_takes_the_nearest_key_frame(tmp_path, fast_only):
    file = make_video(tmp_path / "a.mp4")
    times_s = [0.1, 0.5, 0.8, 1.25, 1.3, 2.9, 3.9]
    assert shown(file, times_s, tolerance_s=0.25) == [0.0, 0.48, 1.0, 1.0, 1.28, 3.0, 3.88]
    assert shown(file, times_s, tolerance_s=9) == [0.0, 0.0, 1.0, 1.0, 1.0, 3.0, 3.0]


@pytest.mark.parametrize("suffix", ["mp4", "mkv", "ts"])
def test_variable_frame_rate(tmp_path, fast_only, suffix):
    frame_times_s = [0.0, 0.01, 0.02, 0.5, 0.53, 2.0, 2.01, 2.07, 2.1, 5.0, 5.03]
    with Movie(tmp_path / f"a.{suffix}") as movie:
        movie.video(frame_times_s, gop=4)
    times_s = [0.015, 0.49, 0.5, 1.99, 2.05, 4.99, 5.0, 7.0]
    assert shown(as_file(tmp_path / f"a.{suffix}"), times_s) == on_screen(frame_times_s, times_s)


def test_a_recording_that_starts_between_key_frames(tmp_path):
    data = make_video(tmp_path / "a.ts", audio=None).read(10**7)
    with av.open(str(tmp_path / "a.ts")) as source:
        start = [packet.pos for packet in source.demux()][9]
    (tmp_path / "b.ts").write_bytes(data[: 3 * 188] + data[start:])  # the tables, and then the tenth frame
    first, *later = shown(as_file(tmp_path / "b.ts"), [0, 2, 3])
    assert first == 1.0 and later[1] - later[0] == pytest.approx(1) and 2 < later[0] <= 2.5


def corner(time_s, height, width):
    """Dark, but for a red top left corner and a green top right one."""
    pixels = np.zeros((height, width, 3), np.uint8)
    pixels[:16, :16, 0] = pixels[:16, -16:, 1] = 255
    return pixels


@pytest.mark.parametrize("mirror", [False, True])
@pytest.mark.parametrize("degrees", [0, 90, 180, -90])
def test_rotation_and_mirroring(tmp_path, degrees, mirror):
    with Movie(tmp_path / "a.mp4") as movie:
        movie.video(steady(0, 2), draw=corner).set_display_rotation(degrees, hflip=mirror)
    expected = np.rot90(corner(0, 64, 96), degrees // 90)[:, :: -1 if mirror else 1]
    with open_media(as_file(tmp_path / "a.mp4")) as media:
        for frame in media.frames([0, 1.5]):
            assert frame.shape == expected.shape and frame.flags.c_contiguous
            assert np.abs(frame.astype(int) - expected).mean() < 3


@pytest.mark.parametrize(("degrees", "shape"), [(0, (64, 192, 3)), (90, (192, 64, 3))])
def test_non_square_pixels_are_widened_before_turning_and_fitting(tmp_path, degrees, shape):
    with Movie(tmp_path / "a.mp4") as movie:
        stream = movie.video([0.0])
        stream.codec_context.sample_aspect_ratio = Fraction(2)
        stream.set_display_rotation(degrees)
    assert first_frame(as_file(tmp_path / "a.mp4")).shape == shape
    small = first_frame(as_file(tmp_path / "a.mp4"), size=lambda height, width: (height // 2, width // 2))
    assert small.shape == (shape[0] // 2, shape[1] // 2, 3)


MATRICES = {1: (0.2126, 0.0722), 6: (0.299, 0.114), 9: (0.2627, 0.0593)}  # FFmpeg's number: red's and blue's weight


def flat_movie(path, rgb, matrix, *, tag, full=False, bits=8, size=(64, 96), transfer=2):
    """One colour, turned to YCbCr by the standard's formula and stored without loss."""
    red, blue = MATRICES[matrix]
    luma = red * rgb[0] + (1 - red - blue) * rgb[1] + blue * rgb[2]
    cb, cr = (rgb[2] - luma) / (2 - 2 * blue), (rgb[0] - luma) / (2 - 2 * red)
    top, scale = 2**bits - 1, 2 ** (bits - 8)
    codes = (top * luma, top * cb, top * cr) if full else scale * np.array([16 + 219 * luma, 224 * cb, 224 * cr])
    pix_fmt = "yuv420p" if bits == 8 else "yuv420p10le"

    def draw(_, height, width):
        frame = av.VideoFrame(width, height, pix_fmt)
        for plane, code in zip(frame.planes, np.add(codes, (0, 128 * scale, 128 * scale)), strict=True):
            np.frombuffer(plane, np.uint8 if bits == 8 else np.uint16)[:] = round(code)
        return frame

    with Movie(path) as movie:
        coder = movie.video([0.0], size=size, draw=draw, pix_fmt=pix_fmt, options={"qp": "0"}).codec_context
        coder.colorspace, coder.color_range, coder.color_trc = tag, 2 if full else 1, transfer
    return as_file(path)


@pytest.mark.parametrize("bits", [8, 10])
@pytest.mark.parametrize("full", [False, True])
@pytest.mark.parametrize("matrix", MATRICES)
def test_colour_matrices_and_ranges(tmp_path, matrix, full, bits):
    for rgb in np.array([(200, 40, 60), (30, 220, 90), (0, 0, 0), (255, 255, 255)]):
        file = flat_movie(tmp_path / "a.mp4", rgb / 255, matrix, tag=matrix, full=full, bits=bits)
        for fit in (None, lambda *_: (32, 48)):
            assert np.abs(first_frame(file, size=fit) - rgb).max() <= (1 if rgb.any() else 0)


@pytest.mark.parametrize(("size", "matrix"), [((480, 640), 6), ((576, 720), 6), ((720, 1280), 1)])
def test_an_unmarked_matrix_goes_by_the_size(tmp_path, size, matrix):
    rgb = np.array([200, 40, 60])
    assert np.abs(first_frame(flat_movie(tmp_path / "a.mp4", rgb / 255, matrix, tag=2, size=size)) - rgb).max() <= 1


def test_hdr10_is_tone_mapped(tmp_path):
    def level(code):
        file = flat_movie(tmp_path / "a.mp4", np.full(3, code), 9, tag=9, bits=10, transfer=16)
        return first_frame(file)[0, 0].astype(int)

    # The PQ codes of 0, 203 and 1,000 nits.
    assert (level(0.0) == 0).all() and np.abs(level(0.5807) - 190).max() <= 2 and level(0.7518).min() >= 253


def test_a_change_of_size_keeps_the_window(tmp_path):
    parts = []
    for start_s, size in ((0, (64, 96)), (2, (128, 192)), (4, (64, 48))):
        with Movie(tmp_path / "part.ts", start_s=1) as movie:
            movie.video(steady(start_s, start_s + 2), size=size)
        parts.append((tmp_path / "part.ts").read_bytes())
    (tmp_path / "a.ts").write_bytes(b"".join(parts))
    with open_media(as_file(tmp_path / "a.ts")) as media:
        small, large, narrow = media.frames([1.0, 3.2, 5.2])
    assert small.shape == large.shape == narrow.shape == (64, 96, 3)
    assert [time_shown(small), time_shown(large), time_shown(narrow[:, 24:72])] == [1.0, 3.2, 5.2]
    assert not narrow[:, :24].any() and not narrow[:, 72:].any()


def add_cover(movie):
    cover = movie.video([0.0], "mjpeg", size=(256, 256), draw=corner, pix_fmt="yuvj420p")
    cover.disposition = av.stream.Disposition.attached_pic


def test_cover_art_is_no_video(tmp_path):
    with Movie(tmp_path / "film.mp4") as movie:
        add_cover(movie)
        movie.video(steady(0, 2))
    assert shown(as_file(tmp_path / "film.mp4"), [1.0]) == [1.0]

    with Movie(tmp_path / "song.mp4") as movie:
        add_cover(movie)
        movie.audio(0, 1)
    with open_media(as_file(tmp_path / "song.mp4")) as media:
        assert media.has_audio and not media.has_video
        with pytest.raises(InputError, match=r"song\.mp4: no video"):
            next(media.frames([0]))


@pytest.mark.parametrize(("default", "width"), [(None, 128), (0, 96), (2, 64)])
def test_of_several_streams_the_default_is_taken_or_else_the_largest(tmp_path, default, width):
    with Movie(tmp_path / "a.mkv") as movie:
        streams = [movie.video(steady(0, 1), size=(64, each)) for each in (96, 128, 64)]
        if default is not None:
            streams[default].disposition = av.stream.Disposition.default
    assert first_frame(as_file(tmp_path / "a.mkv")).shape == (64, width, 3)


def test_times_must_be_in_order(tmp_path):
    file = make_video(tmp_path / "a.mp4", 1)
    assert shown(file, []) == []
    for times_s in ([0.5, 0.2], [float("nan")]):
        with pytest.raises(ValueError, match="in order"):
            shown(file, times_s)


# Name: duration, displayed height and width, sample rate.
CORPUS = {
    "ai_explainer.webm": (16.65, 240, 427, 48000),
    "bike_ride.webm": (31.08, 270, 480, 44100),
    "chaplin.mp4": (9.64, 360, 640, 44100),
    "friday.mp4": (6.17, 480, 640, 44100),
    "manifesto.mp4": (88.08, 180, 320, 44100),
    "mdn_crystal.mp4": (11.97, 480, 720, 44100),
    "mdn_frog.webm": (8.27, 480, 720, 44100),
    "nasa_13013.mp4": (13.06, 270, 480, 8000),
    "odd_av1_noaudio_film.webm": (16.63, 800, 1920, 0),
    "odd_no_duration.webm": (4.94, 720, 1280, 48000),
    "odd_noaudio_traffic.mp4": (18.48, 360, 640, 0),
    "odd_phone_rot90_hevc10_vfr.mp4": (2.55, 1920, 1080, 44100),
    "odd_sar_2x1.mp4": (5.0, 360, 1280, 0),
    "odd_start10s_av.ts": (4.99, 720, 720, 48000),
    "odd_vfr_screen.mp4": (8.73, 1386, 3026, 0),
    "slides_talk_1080p.mp4": (122.67, 1080, 1920, 44100),
    "tears_of_steel_battle.webm": (70.54, 332, 798, 44100),
}


@pytest.mark.parametrize("name", CORPUS)
def test_real_videos(shared, request, fast_only, name):
    path = shared / "corpus/video" / name
    duration_s, height, width, rate = CORPUS[name]
    reach_s = min(duration_s, 1.5e6 / (height * width), 12)  # about as much decoding for each
    times_s = [0.13 * reach_s, 0.58 * reach_s, 0.97 * reach_s]
    with open_media(as_file(path)) as media:
        assert media.duration_s == pytest.approx(duration_s, abs=0.01)
        assert (media.has_audio, media.sample_rate) == (rate > 0, rate)
        assert next(media.frames([0])).shape == (height, width, 3)
        if rate:
            assert 0 <= duration_s + 0.05 - sum(map(len, media.audio(rate))) / rate < 1.1
        request.getfixturevalue("raw_frames")
        index = 3 if name.startswith("nasa") else 1 if name.startswith("friday") else 0
        assert np.array_equal(list(media.frames(times_s)), list(decode_every_frame(path, index, times_s)))
