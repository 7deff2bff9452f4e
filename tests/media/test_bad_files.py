"""Files that are cut, damaged, too large, or no media at all."""

import io
import os
import select
import socket
import subprocess
import sys
import tarfile
import threading
from pathlib import Path

import av
import numpy as np
import pytest
import soundfile

from shardkit import ShardkitError
from shardkit.builders import File, InputError
from shardkit.builders.media import open_media, read_audio
from tests.support.media import Movie, as_file, make_video, steady, subtitles, time_shown
from tests.support.web import serve

FASTSTART = {"movflags": "faststart"}
FORMATS = [
    ("a.mp4", "libx264", "aac", {}),
    ("a.mp4", "libx264", "aac", FASTSTART),
    ("a.mp4", "libx264", "aac", {"movflags": "frag_keyframe+empty_moov"}),
    ("a.webm", "libvpx", "libopus", {}),
    ("a.mkv", "libx264", "aac", {}),
    ("a.ts", "libx264", "aac", {}),
    ("a.avi", "mpeg4", "libmp3lame", {}),
    ("a.flv", "libx264", "aac", {}),
    ("a.wmv", "wmv2", "libmp3lame", {}),
    ("a.ogv", "libvpx", "libopus", {}),
    ("a.wav", None, "pcm_s16le", {}),
    ("a.aiff", None, "pcm_s16be", {}),
    ("a.flac", None, "flac", {}),
    ("a.mp3", None, "libmp3lame", {}),
    ("a.opus", None, "libopus", {}),
]


def read_all(file):
    with open_media(file) as media:
        assert media.duration_s >= 0
        subtitles(media)
        frames = list(media.frames([0.2, 1.5])) if media.has_video else []
        return frames, np.concatenate(list(media.audio(8000)))


def reason(file, read=read_all):
    with pytest.raises(InputError) as caught:
        read(file)
    assert caught.value.name == file.name
    return caught.value.reason


def in_memory(name, data):
    return File(name, name, len(data), data=bytes(data))


def only_the_first_frame(file):
    with open_media(file) as media:
        next(media.frames([0]))


@pytest.mark.parametrize(("name", "video", "audio", "options"), FORMATS)
def test_a_file_cut_short_is_reported(tmp_path, name, video, audio, options):
    whole = make_video(tmp_path / name, 6, video, audio, **options)
    read_all(whole)
    data = whole.read(10**7)
    for share in (0.3, 0.55, 0.9, 0.99):
        cut = in_memory(name, data[: int(len(data) * share) | 1])
        assert reason(cut, lambda file: read_audio(file, None)) == "cut short", share
        if video:
            assert reason(cut, only_the_first_frame) == "cut short", share


@pytest.mark.parametrize(("name", "video", "audio", "options"), FORMATS)
def test_random_damage_raises_nothing_but_input_errors(tmp_path, capfd, name, video, audio, options):
    whole = np.frombuffer(make_video(tmp_path / name, 2, video, audio, **options).read(10**7), np.uint8)
    capfd.readouterr()
    rng, refused = np.random.default_rng(0), 0
    for trial in range(12):
        data = whole[: rng.integers(1, 600)].copy() if trial % 6 == 0 else whole.copy()
        reach = min(len(data), rng.choice([100, 1000, len(data)]))
        places = rng.integers(0, reach, rng.integers(1, 30)) * rng.choice([1, -1])
        data[places] = rng.integers(0, 256, len(places))
        try:
            read_all(in_memory(name, data))
        except InputError:
            refused += 1
    assert refused and capfd.readouterr().err == ""


@pytest.mark.parametrize(("name", "options", "expected"), [("a.mkv", {}, "cut short"), ("a.mp4", FASTSTART, "damaged")])
def test_a_download_that_left_its_reserved_space_empty(tmp_path, name, options, expected):
    data = make_video(tmp_path / name, 8, **options).read(10**7)
    file = in_memory(name, data[: len(data) // 2].ljust(len(data), b"\0"))
    assert reason(file) == expected

    def late_frame(file):
        with open_media(file) as media:
            list(media.frames([1, 7]))

    assert reason(file, late_frame) == expected


def test_a_stated_duration_beyond_the_data(tmp_path):
    data = make_video(tmp_path / "a.mkv", 2).read(10**7)
    at = data.index(b"\x44\x89\x88") + 3

    def stating(seconds):
        return in_memory("a.mkv", data[:at] + np.array(seconds * 1000, ">f8").tobytes() + data[at + 8 :])

    read_all(stating(3))
    assert reason(stating(60), only_the_first_frame) == "cut short"
    assert reason(stating(60), lambda file: read_audio(file, None)) == "cut short"
    assert reason(stating(1e9), open_media) == "too long"


def test_a_file_that_shrank_after_it_was_listed(tmp_path):
    file = make_video(tmp_path / "a.ts", 4)
    os.truncate(file.location, file.size // 188 // 2 * 188)
    assert reason(file) == "cut short"


def test_bytes_after_the_end_are_no_fault(tmp_path):
    data = make_video(tmp_path / "a.mp4", 2).read(10**7)
    frames, _ = read_all(in_memory("a.mp4", data + b"\x7f\xff\x00\x01 a phone's own trailer"))
    assert [time_shown(frame) for frame in frames] == [0.2, 1.48]


@pytest.mark.parametrize(
    ("data", "expected"),
    [
        (b"", "empty file"),
        (b"<html><body>403 Forbidden</body></html>", "not a media file"),
        (np.random.default_rng(0).bytes(5000), "not a media file"),
        (b"1\n00:00:01,000 --> 00:00:02,000\nhello\n", "not a media file"),
    ],
    ids=["empty", "html", "noise", "subtitles"],
)
def test_other_things_named_as_videos(data, expected):
    assert reason(in_memory("a.mp4", data), open_media) == expected


def test_a_broken_header_is_damage_and_not_another_kind_of_file(tmp_path):
    data = make_video(tmp_path / "a.mkv", 1).read(10**7)
    assert reason(in_memory("a.mkv", data[:60].ljust(len(data), b"\xff")), open_media) == "damaged"


def test_the_content_decides_and_not_the_suffix(tmp_path):
    frames, _ = read_all(in_memory("a.mp4", make_video(tmp_path / "a.webm", 2, "libvpx", "libopus").read(10**7)))
    assert time_shown(frames[1]) == 1.48


PLAYLISTS = {
    "m3u8": "#EXTM3U\n#EXT-X-TARGETDURATION:2\n#EXT-X-MEDIA-SEQUENCE:0\n#EXTINF:2,\n{target}\n#EXT-X-ENDLIST\n",
    "ffconcat": "ffconcat version 1.0\nfile '{target}'\n",
    "mpd": '<MPD xmlns="urn:mpeg:dash:schema:mpd:2011" profiles="urn:mpeg:dash:profile:isoff-on-demand:2011" '
    'type="static"><Period><AdaptationSet mimeType="video/mp4"><Representation id="1" bandwidth="1">'
    "<BaseURL>{target}</BaseURL></Representation></AdaptationSet></Period></MPD>",
    "sdp": "v=0\no=- 0 0 IN IP4 127.0.0.1\ns=x\nc=IN IP4 127.0.0.1\nt=0 0\nm=video {port} RTP/AVP 96\n"
    "a=rtpmap:96 H264/90000\na=control:{target}\n",
}


@pytest.mark.parametrize("kind", PLAYLISTS)
def test_a_playlist_opens_no_other_file_and_no_connection(tmp_path, monkeypatch, kind):
    monkeypatch.chdir(tmp_path)
    os.mkfifo("other.ts")
    opened = threading.Event()
    watcher = threading.Thread(target=lambda: (os.close(os.open("other.ts", os.O_WRONLY)), opened.set()), daemon=True)
    watcher.start()  # it waits until something opens the pipe to read
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
        for target in ("other.ts", tmp_path / "other.ts", f"http://127.0.0.1:{port}/other.ts"):
            for name in ("a.mp4", f"a.{kind}"):
                (tmp_path / name).write_text(PLAYLISTS[kind].format(target=target, port=port))
                assert reason(as_file(tmp_path / name)) == "a playlist"
                assert not opened.is_set() and not select.select([listener], [], [], 0)[0]
    Path("other.ts").read_bytes()
    assert opened.wait(60)

    if kind in ("m3u8", "ffconcat"):  # left to itself, FFmpeg does follow these
        make_video("real.ts", 1)
        (tmp_path / f"a.{kind}").write_text(PLAYLISTS[kind].format(target="real.ts"))
        with av.open(f"a.{kind}") as source:
            assert next(source.decode(video=0)).width == 96


def test_a_tar_member(tmp_path):
    make_video(tmp_path / "a.mp4", 2)
    with tarfile.open(tmp_path / "all.tar", "w") as archive:
        archive.add(tmp_path / "a.mp4", "a.mp4")
        archive.add(tmp_path / "a.mp4", "b.mp4")
    with tarfile.open(tmp_path / "all.tar") as archive:
        member = archive.getmember("a.mp4")
    frames, samples = read_all(File("a.mp4", str(tmp_path / "all.tar"), member.size, member.offset_data))
    expected_frames, expected_samples = read_all(as_file(tmp_path / "a.mp4"))
    assert np.array_equal(frames, expected_frames) and np.array_equal(samples, expected_samples)


def test_a_remote_file_is_fetched_for_the_first_pass_only(tmp_path):
    local = make_video(tmp_path / "a.mov", 50, audio="pcm_f32le")  # more than a remote stream buffers
    with serve(tmp_path) as server, open_media(File("a.mov", f"{server.url}/a.mov", local.size)) as media:
        assert time_shown(next(media.frames([1]))) == 1
        server.fault = lambda _: 403
        assert np.array_equal(np.concatenate(list(media.audio(8000))), read_all(local)[1])


@pytest.mark.parametrize("error", [OSError(5, "Input/output error"), ShardkitError("the store is unreachable")])
def test_a_failed_read_is_not_the_end_of_the_file(tmp_path, monkeypatch, error):
    file = make_video(tmp_path / "a.wav", 30, None, "pcm_s16le")

    class Failing(io.BytesIO):
        def read(self, count):
            if 700_000 < self.tell() < 800_000:
                raise error
            return super().read(count)

    data = file.read(10**7)
    monkeypatch.setattr(File, "open", lambda _: Failing(data))
    with pytest.raises(ShardkitError, match=r"cannot use a.wav: Input/output|unreachable"):
        read_audio(file, None)


def test_absurd_gaps_and_lengths(tmp_path, monkeypatch):
    with Movie(tmp_path / "gap.mkv") as movie:
        movie.video([0.0, 40_000.0], "libvpx")
        movie.audio(40_000, 40_001)
    assert reason(as_file(tmp_path / "gap.mkv")) == "gaps in the audio too long"

    with Movie(tmp_path / "long.mkv", live="1") as movie:
        movie.video([0.0, 4e6])
    assert reason(as_file(tmp_path / "long.mkv")) == "too long"

    monkeypatch.setattr("shardkit.builders._sources.media.sound.MAX_WHOLE_SAMPLES", 16000)
    assert reason(make_video(tmp_path / "a.wav", 2, None, "pcm_s16le"), lambda f: read_audio(f, None)) == "too long"


def run_capped(code, *arguments):
    """Run Python with 2 GB of address space."""
    if sys.platform != "linux":
        pytest.skip("memory is capped and read in Linux's ways")
    start = "import resource, sys; resource.setrlimit(resource.RLIMIT_AS, (2 << 30, 2 << 30))\n"
    environment = {**os.environ, "OPENBLAS_NUM_THREADS": "1"}
    command = [sys.executable, "-c", start + code, *map(str, arguments)]
    root = Path(__file__).parents[2]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300, cwd=root, env=environment)
    assert done.returncode == 0, done.stderr
    return done.stdout.splitlines()


REFUSE = """
from shardkit.builders import InputError
from shardkit.builders._sources.media import open_media
from tests.support.media import as_file
for path in sys.argv[1:]:
    try:
        with open_media(as_file(path)) as media:
            list(media.frames([0, 1.5]))
    except InputError as error:
        print(error.reason)
print(next(line.split()[1] for line in open("/proc/self/status") if line.startswith("VmHWM")))
"""


def test_huge_pictures_are_refused_without_being_decoded(tmp_path):
    def black(_, height, width):
        return av.VideoFrame.from_ndarray(np.zeros((height * 3 // 2, width), np.uint8), format="yuvj420p")

    huge = {"size": (6400, 6400), "draw": black, "pix_fmt": "yuvj420p"}
    with Movie(tmp_path / "jpeg.mkv") as movie:
        movie.video([0.0], "mjpeg", **huge)
    with Movie(tmp_path / "h264.ts", start_s=1) as movie:
        movie.video([1.0], **huge, options={"preset": "ultrafast"})
    with Movie(tmp_path / "small.ts", start_s=1) as movie:
        movie.video(steady(0, 1))
    (tmp_path / "grows.ts").write_bytes((tmp_path / "small.ts").read_bytes() + (tmp_path / "h264.ts").read_bytes())
    with Movie(tmp_path / "wide-pixels.mp4") as movie:
        movie.video([0.0], size=(720, 1280)).codec_context.sample_aspect_ratio = 60

    names = ["jpeg.mkv", "h264.ts", "grows.ts", "wide-pixels.mp4"]
    *reasons, peak_kb = run_capped(REFUSE, *(tmp_path / name for name in names))
    assert reasons == ["picture too large"] * 4 and int(peak_kb) < 150_000


MANY = """
import gc, os
from shardkit.builders import InputError
from shardkit.builders._sources.media import open_media
from tests.support.media import as_file
gc.disable()  # a cycle that holds a decoder is a leak until the collector happens to come by
for round in range(2):
    for path in sys.argv[1:] * (5, 40)[round]:
        try:
            with open_media(as_file(path)) as media:
                next(media.frames([0.1, 0.5]))  # left unfinished
                for _ in media.audio(8000):
                    pass
        except InputError:
            pass
    pages = int(open("/proc/self/statm").read().split()[1])
    print(pages * os.sysconf("SC_PAGE_SIZE"), len(os.listdir("/proc/self/fd")))
"""


def test_memory_and_descriptors_stay_level_over_many_files(tmp_path):
    data = make_video(tmp_path / "good.mp4", 1, **FASTSTART).read(10**7)
    make_video(tmp_path / "mute.webm", 1, "libvpx", None)
    (tmp_path / "cut.mp4").write_bytes(data[:-500])
    (tmp_path / "zeroed.mp4").write_bytes(data[: data.index(b"mdat") + 4].ljust(len(data), b"\0"))
    (tmp_path / "text.mp4").write_text("hello")
    before, after = (list(map(int, line.split())) for line in run_capped(MANY, *sorted(tmp_path.iterdir())))
    assert after[0] - before[0] < 5e6 and after[1] == before[1]


def test_tags_that_are_not_utf_8_do_no_harm(tmp_path):
    with soundfile.SoundFile(tmp_path / "a.wav", "w", 16000, 1) as file:
        file.title = "caf_ noir"
        file.write(np.zeros(8000))
    (tmp_path / "a.wav").write_bytes((tmp_path / "a.wav").read_bytes().replace(b"caf_", b"caf\xe9"))
    assert len(read_audio(as_file(tmp_path / "a.wav"), None).samples) == 8000
