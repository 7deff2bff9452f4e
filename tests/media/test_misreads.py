"""Media that decodes without an error to something other than what it holds."""

import io
import struct

import av
import numpy as np
import pytest
from PIL import Image, PngImagePlugin

import shardkit
from shardkit.builders import InputError, Job, build, media
from shardkit.builders._sources.media import image
from tests.support.media import Movie, as_file, steady
from tests.support.reserve import SMALL_FRAMES
from tests.support.transcripts import srt

ONE_SEGMENT = {"num_segments": 1, "num_segment_groups": 1, "mask_rate": 0.34, "max_playback_speed": 1, **SMALL_FRAMES}
_SCENE = Image.fromarray(np.random.default_rng(0).integers(0, 255, (20, 60, 3), np.uint8)).resize((400, 128))


def panning(time_s, height, width):
    return np.ascontiguousarray(np.asarray(_SCENE)[:height, round(time_s * 50) % 200 :][:, :width])


def damage(path, number):
    """Zero a quarter of one packet of the video."""
    with av.open(str(path)) as file:
        packet = [packet for packet in file.demux(video=0) if packet.size][number]
        at, size = packet.pos + packet.size // 2, packet.size // 4
    data = bytearray(path.read_bytes())
    data[at : at + size] = bytes(size)
    path.write_bytes(data)


@pytest.mark.parametrize(("codec", "suffix"), [("libx264", "mp4"), ("libx265", "mp4"), ("mpeg4", "avi")])
def test_what_damage_reaches_is_left_out_and_the_rest_is_right(tmp_path, codec, suffix):
    times_s, path, noticed = steady(0, 3), tmp_path / f"a.{suffix}", 0
    with Movie(path) as movie:
        movie.video(times_s, codec, (128, 192), panning)
    whole = path.read_bytes()
    with media.open_media(as_file(path)) as video:
        good = list(video.frames(times_s))
    for number in range(25, 36):
        path.write_bytes(whole)
        damage(path, number)
        with media.open_media(as_file(path)) as video:
            got = list(video.frames_or_none(times_s))
            lost = [i for i, frame in enumerate(got) if frame is None]
            if not lost:
                continue  # the hole decoded as other, valid data
            noticed += 1
            singly = [next(video.frames_or_none([time_s])) for time_s in times_s[22:40]]
            with pytest.raises(InputError, match="damaged"):
                list(video.frames(times_s))
        for frame, expected in zip(got + singly, good + good[22:40], strict=True):
            assert frame is None or np.array_equal(frame, expected)
        assert 20 <= lost[0] <= lost[-1] < 50
    assert noticed >= 3


def test_hevc_with_an_oddity_in_every_frame_is_read(tmp_path):
    with Movie(tmp_path / "a.mp4") as movie:
        movie.video(steady(0, 1), "libx265")
    oddity = bytes.fromhex("4e0105ff20")  # an SEI message that is shorter than it says
    with av.open(str(tmp_path / "a.mp4")) as source, av.open(str(tmp_path / "b.mp4"), "w") as out:
        stream = out.add_stream_from_template(source.streams.video[0])
        for old in filter(lambda packet: packet.size, source.demux()):
            new = av.Packet(struct.pack(">I", len(oddity)) + oddity + bytes(old))
            new.pts, new.dts, new.time_base, new.is_keyframe = old.pts, old.dts, old.time_base, old.is_keyframe
            new.stream = stream
            out.mux(new)
    with media.open_media(as_file(tmp_path / "a.mp4")) as plain, media.open_media(as_file(tmp_path / "b.mp4")) as odd:
        np.testing.assert_array_equal(list(odd.frames([0, 0.5])), list(plain.frames([0, 0.5])))
        assert plain._recording._needs_strict_decoder and not odd._recording._needs_strict_decoder


def test_reserve_keeps_the_rest_of_a_damaged_video(tmp_path):
    with Movie(tmp_path / "a.mp4") as movie:
        movie.video(range(17), "libx264", (128, 192), panning, gop=5, options={"bf": "0"})
        movie.audio(0, 17)
    (tmp_path / "a.srt").write_text(srt(*((at, at + 0.8, f"w{at}") for at in range(16))))
    damage(tmp_path / "a.mp4", 5)
    summary = build(tmp_path / "a.mp4", tmp_path / "out", settings=ONE_SEGMENT | {"num_segments": 2}, workers=0)
    assert summary.dropped["segments whose frame is damaged"] == 1
    ds = shardkit.open(tmp_path / "out")
    assert [segment["start_s"] for segment in ds.describe(0)["segments"]] == [0, 10]
    assert ds[0]["video_src_index"].tolist() == [0, 1]  # they do not adjoin


def saved(picture, format, **options):
    data = io.BytesIO()
    picture.save(data, format, **options)
    return data.getvalue()


@pytest.mark.parametrize(
    ("dtype", "black", "white"),
    [
        ("float32", 0, 1),
        ("float32", 0, 255),
        ("float32", 0, 65535),
        ("float32", 0, 4),
        ("float32", -1, 1),
        ("int32", 0, 255),
        ("int32", 0, 65535),
        ("int32", 0, 2**31 - 1),
        ("int32", -1000, 3000),
        ("uint32", 0, 2**32 - 1),
    ],
)
def test_32_bit_and_float_tiffs(dtype, black, white):
    values, job = np.linspace(black, white, 256).round(6).astype(dtype)[None], Job("a")
    data = saved(Image.fromarray(values.view("int32") if dtype == "uint32" else values), "TIFF")
    if dtype == "uint32":  # Pillow writes none, so change the tag of its sample format
        data = data.replace(struct.pack("<HHIH", 339, 3, 1, 2), struct.pack("<HHIH", 339, 3, 1, 1))
    np.testing.assert_allclose(np.asarray(media.read_image(data, job=job))[0, :, 0], np.arange(256), atol=1)
    assert job.counts == {"32-bit or float pictures, whose black and white were guessed": 1}


@pytest.mark.parametrize("kind", ["zTXt", "iTXt", "iCCP"])
def test_a_png_with_megabytes_of_notes(kind):
    notes = PngImagePlugin.PngInfo()
    (notes.add_itxt if kind == "iTXt" else notes.add_text)("history", "step " * 400_000, zip=True)
    options = {"icc_profile": bytes(2_000_000)} if kind == "iCCP" else {"pnginfo": notes}
    assert media.read_image(saved(Image.new("RGB", (4, 4), "red"), "PNG", **options)).getpixel((0, 0)) == (255, 0, 0)


def test_heic_is_read_upright_or_called_unsupported(monkeypatch):
    import pillow_heif

    picture, data, exif = Image.new("RGB", (128, 64), "blue"), io.BytesIO(), Image.Exif()
    picture.paste("red", (0, 0, 64, 64))
    exif[0x0112] = 6
    pillow_heif.from_pillow(picture).save(data, exif=exif.tobytes())
    shown = np.asarray(media.read_image(data.getvalue()))
    assert shown.shape == (128, 64, 3)
    np.testing.assert_allclose(shown[[10, 110], 30], [[255, 0, 0], [0, 0, 255]], atol=6)
    with pytest.raises(InputError, match=r"cut short|damaged"):
        media.read_image(data.getvalue()[:-40])
    monkeypatch.setattr(image, "find_spec", lambda _: None)
    with pytest.raises(InputError, match=r"unsupported format .HEIC needs the heic extra"):
        media.read_image(data.getvalue())


def flat_video(path, colour, **marks):
    with Movie(path) as movie:
        stream = movie.video(
            [0],
            "libx264rgb" if "colorspace" not in marks else "libx264",
            draw=lambda _, h, w: np.full((h, w, 3), colour, np.uint8),
            pix_fmt="rgb24" if "colorspace" not in marks else "yuv420p",
            options={"qp": "0"},
        )
        for key, value in marks.items():
            setattr(stream.codec_context, key, value)
    with media.open_media(as_file(path)) as video:
        return next(video.frames([0]))[30, 40]


def to_xyz(*primaries):
    """From the chromaticities of red, green and blue, with D65 for white."""
    columns = np.array([(x / y, 1, (1 - x - y) / y) for x, y in (*primaries, (0.3127, 0.3290))]).T
    return columns[:, :3] * np.linalg.solve(columns[:, :3], columns[:, 3])


@pytest.mark.parametrize("colour", [(200, 40, 40), (90, 160, 220), (255, 255, 255)])
@pytest.mark.parametrize(
    ("primaries", "transfer", "corners"),
    [
        (9, 1, [(0.708, 0.292), (0.170, 0.797), (0.131, 0.046)]),
        (9, 18, [(0.708, 0.292), (0.170, 0.797), (0.131, 0.046)]),
        (12, 13, [(0.680, 0.320), (0.265, 0.690), (0.150, 0.060)]),
    ],
)
def test_wide_primaries_are_converted(tmp_path, colour, primaries, transfer, corners):
    light = to_xyz((0.64, 0.33), (0.30, 0.60), (0.15, 0.06)) @ (np.array(colour) / 255) ** 2.4
    wide = np.rint(255 * np.linalg.solve(to_xyz(*corners), light) ** (1 / 2.4))
    shown = flat_video(tmp_path / "a.mp4", wide, color_primaries=primaries, color_trc=transfer)
    np.testing.assert_allclose(shown, colour, atol=2)


@pytest.mark.parametrize(("matrix", "name"), [(8, "YCgCo"), (14, "ICtCp")])
def test_a_rare_colour_space_is_unsupported_and_not_damaged(tmp_path, matrix, name):
    with pytest.raises(InputError, match=f"a.mp4: unsupported colour space .it is {name}"):
        flat_video(tmp_path / "a.mp4", 100, colorspace=matrix)
