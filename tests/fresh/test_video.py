"""`video`, on clips whose pictures and sound both tell the time."""

import re

import numpy as np
import pytest
from scipy import ndimage

import shardkit
from shardkit import UsageError
from shardkit.builders import find_inputs, media
from shardkit.builders._registry import built_in
from tests.support.changes import run
from tests.support.fresh import built, cloud, first_batch, in_each_framework, origins, vocabulary, write_tar
from tests.support.media import Movie, make_video, sound, steady, time_shown

SMALL = {"stored_size": [32, 48], "size": 32, "frames": 4, "row_seconds": 3}
WHOLE = {"normalize": None, "eval_crop": "whole", "crop_scale": (1, 1), "crop_ratio": (1.5, 1.5), "flip": False}


def times_shown(clip):
    return np.array([time_shown(frame.transpose(1, 2, 0) * 255) for frame in clip])


def frame_times(start_s, count, fps):
    """Of the source's frames, 25 a second, that are on screen in the middle of each stored frame's interval."""
    return np.floor((start_s + (np.arange(count) + 0.5) / fps) * 25 + 1e-6) / 25


@pytest.fixture(scope="module")
def clock(tmp_path_factory):
    return make_video(tmp_path_factory.mktemp("clock") / "clock.mp4", 10, audio="flac").location


@pytest.fixture(scope="module")
def ds(clock, tmp_path_factory):
    return built("video", clock, tmp_path_factory.mktemp("video") / "ds", mel=True, mel_bands=64, stride=2, **SMALL)


def test_a_long_video_is_cut_into_rows_that_leave_nothing_out(ds):
    assert [(each["start_s"], each["end_s"]) for each in origins(ds)] == [(0, 3.25), (3.25, 6.5), (6.5, 10)]
    assert shardkit.verify(ds._storage.where).ok


@pytest.mark.parametrize(("fps", "stride"), [(4, 2), (7.5, 1), (29.97, 3)])
def test_frames_and_sound_stay_in_step(clock, tmp_path, fps, stride):
    ds = built("video", clock, tmp_path / "ds", mel=True, mel_bands=64, fps=fps, stride=stride, **SMALL)
    stored = first_batch(ds, 12)
    batch, steps = ds.finish(stored, **WHOLE), round(100 / fps)
    assert batch["input_values"].shape == (12, 4 * stride * steps, 64)
    assert len(set(zip(stored["row"], stored["clip/start"], strict=True))) > 6
    # The chord's log-mel at every millisecond, from the formula that made the sound.
    truth = media.mel_spectrogram(sound(0, 10, 16000), 16000, n_fft=400, hop_length=16, n_mels=64)
    truth = (np.log10(truth.clip(1e-10)) + 4) / 4
    for row, start, clip, mel in zip(
        stored["row"], stored["clip/start"], *map(batch.get, ("pixel_values", "input_values")), strict=True
    ):
        start_s = round(ds.describe(row)["start_s"] * fps + start) / fps
        np.testing.assert_allclose(times_shown(clip), frame_times(start_s, 4 * stride, fps)[::stride], atol=1e-6)
        times_ms = np.rint((start_s + (np.arange(len(mel)) + 0.5) / steps / fps) * 1000).astype(int)
        errors = {
            lag: np.abs(truth.take(times_ms + lag, 0, mode="clip") - mel)[:, 8:36].mean() for lag in range(-300, 301)
        }
        assert min(errors, key=errors.get) == 0
        assert errors[0] < 0.015


def test_one_crop_and_one_flip_serve_a_whole_clip(tmp_path):
    def still(_, height, width):
        ramps = np.meshgrid(np.linspace(0, 255, height), np.linspace(0, 255, width), indexing="ij")
        return np.uint8(np.stack([*ramps, ramps[0]], 2))

    with Movie(tmp_path / "a.mkv") as movie:
        movie.video(steady(0, 2), "ffv1", draw=still)
    ds = built("video", tmp_path / "a.mkv", tmp_path / "ds", **SMALL)
    clips = ds.finish(first_batch(ds, 20))["pixel_values"]
    assert clips.shape == (20, 4, 3, 32, 32)
    assert np.ptp(clips, axis=1).max() < 1e-5
    assert len({clip.tobytes() for clip in clips}) == 20
    assert 4 < (clips[:, 0, 1, 0, 0] > clips[:, 0, 1, 0, -1]).sum() < 16


@pytest.mark.parametrize(("pixels", "stored_size", "error"), [("exact", [32, 48], 1e-4), ("dense", [48, 32], 0.03)])
def test_wide_and_upright_videos_keep_the_same_detail(tmp_path, pixels, stored_size, error):
    """Each video fits the stored size one way round, so its crops are those of a dataset of just its own size."""
    shapes, settings = {"upright": (48, 32), "wide": (32, 48)}, SMALL | {"pixels": pixels, "frames": 2}
    for name, shape in shapes.items():
        with Movie(tmp_path / f"{name}.mkv") as movie:
            movie.video(steady(0, 0.5), "ffv1", shape, lambda _, *size: np.asarray(cloud(0, *size)), "bgr0")
    ds = built("video", tmp_path, tmp_path / "ds", **settings | {"stored_size": stored_size})
    stored, crops = first_batch(ds, 12), [{"count": 2}, {"size": (8, 12)}]
    found = in_each_framework(lambda x: ds.finish(x, crops=crops, normalize=None)["pixel_values"], stored)
    for name, shape in shapes.items():
        own = built("video", tmp_path / f"{name}.mkv", tmp_path / name, **settings | {"stored_size": shape})
        is_own = np.array([ds.describe(row)["source"] == f"{name}.mkv" for row in stored["row"]])
        alone = first_batch(own, 6) | {"seed": stored["seed"][is_own]}
        for kind, wanted in enumerate(own.finish(alone, crops=crops, normalize=None)["pixel_values"]):
            assert max(np.abs(each[kind][is_own] - wanted).mean() for each in found) < error


def test_several_crops_and_a_canvas_show_the_same_frames_and_padding(tmp_path):
    ds = built("video", make_video(tmp_path / "short.mp4", 0.5).location, tmp_path / "ds", **SMALL)
    stored, whole = first_batch(ds, 2), WHOLE | {"normalize": "half", "loop": False}
    clips = ds.finish(stored, **whole, size=(32, 48))["pixel_values"]
    assert clips[:, :2].any((2, 3, 4)).all() and not clips[:, 2:].any()
    same, small = ds.finish(stored, **whole, crops=[{"count": 3, "size": (32, 48)}, {"size": 8}])["pixel_values"]
    np.testing.assert_allclose(same, np.stack([clips] * 3, 1), atol=0.02)
    assert small.shape == (2, 1, 4, 3, 8, 8) and not small[:, :, 2:].any()
    batch = ds.finish(stored | {"canvas": np.zeros((2, 16, 32, 0), np.uint8)}, mask="tube", mask_ratio=0.5, loop=False)
    assert batch["pixel_values"].shape == (2, 4, 3, 16, 32) and batch["bool_masked_pos"].shape == (2, 4)
    assert batch["target_size"].tolist() == [[16, 32]] * 2 and not batch["pixel_values"][:, 2:].any()
    with pytest.raises(UsageError, match="both mask and crops"):
        ds.finish(stored, mask="tube", crops=[{}])


def test_evaluation_has_fixed_clips(ds):
    for position, start in ((0, 0), (0.5, 3), (1, 5)):
        batch = ds.finish(first_batch(ds, augment=False, window_position=position), **WHOLE)
        np.testing.assert_allclose(times_shown(batch["pixel_values"][0]), frame_times(start / 4, 8, 4)[::2])


@pytest.mark.parametrize("pixels", ["dense", "block", "exact"])
def test_a_short_video_without_sound_is_padded_and_marked(tmp_path, pixels):
    make_video(tmp_path / "a.mp4", 0.76, audio=None)
    ds = built("video", tmp_path / "a.mp4", tmp_path / "ds", mel=True, stride=2, pixels=pixels, loop=False, **SMALL)
    batch = ds.finish(ds.get(0, seed=2**31 - 1), **WHOLE | {"normalize": "half"})
    assert batch["frame_mask"].tolist() == [True, True, False, False]
    assert times_shown(batch["pixel_values"][:2] / 2 + 0.5).tolist() == [0.12, 0.6]
    assert not batch["pixel_values"][2:].any()
    assert not batch["has_audio"] and (batch["input_values"] == -1.5).all()
    assert ds.summary.counts == {
        "rows shorter than a clip, which are padded": 1,
        "videos without sound, whose log-mel is silence": 1,
    }


def test_a_tube_mask_hides_equally_many_patches_at_every_step(ds):
    stored = first_batch(ds, 200)
    options = {"mask": "tube", "patch_size": 4, "size": (16, 20), "mask_ratio": 0.77}
    masks = [each["bool_masked_pos"] for each in in_each_framework(lambda x: ds.finish(x, **options), stored)]
    assert np.array_equal(masks[0], masks[1]) and np.array_equal(masks[0], masks[2])
    tubes = masks[0].reshape(200, 2, 20)
    assert np.array_equal(tubes[:, 0], tubes[:, 1])
    assert (tubes.sum(2) == 15).all()
    assert np.abs(tubes[:, 0].mean(0) - 0.75).max() < 0.1
    fixed = ds.finish(first_batch(ds, 6, augment=False), **options)["bool_masked_pos"]
    assert np.array_equal(fixed[:3], fixed[3:]) and len({mask.tobytes() for mask in fixed}) == 3


def test_block_masks_divide_the_tokens_and_hide_blocks(ds):
    options = {"mask": "both_blocks", "patch_size": 2, "size": 28, "mask_ratio": 0.75}
    first, *others = in_each_framework(lambda x: ds.finish(x, **options), first_batch(ds, 40))
    assert "pixel_values_videos" in first
    for other in others:
        assert all(np.array_equal(other[key], first[key]) for key in ("context_mask", "target_mask"))
    for context, target in zip(first["context_mask"], first["target_mask"], strict=True):
        assert (context.shape, target.shape) == ((40, 2 * 49), (40, 2 * 147))
        assert (np.sort(np.concatenate([context, target], 1)) == np.arange(392)).all()
        hidden = (target[:, :, None] == np.arange(392)).any(1).reshape(40, 2, 14, 14)
        assert np.array_equal(hidden[:, 0], hidden[:, 1])
        # Of as many patches at random, next to none would lie in a square of 4 x 4 hidden ones.
        in_blocks = ndimage.binary_opening(hidden[:, 0], np.ones((1, 4, 4)))
        assert in_blocks.sum() / hidden[:, 0].sum() > 0.85
        assert len({mask.tobytes() for mask in hidden}) == 40
    drawn = ds.finish(first_batch(ds, 40), **options | {"mask": "blocks"})["target_mask"]
    short, long = ((drawn[0] == each).all(1) for each in first["target_mask"])
    assert len(drawn) == 1 and (short ^ long).all() and 10 < short.sum() < 30
    nested = ds.finish(ds[0], **options)["context_mask"]
    assert [mask.shape for mask in nested] == [(98,), (98,)]


@pytest.mark.parametrize(
    "options", [{"mask": "cube"}, {"mask_ratio": 1.0}, {"patch_size": 5}, {"tubelet_size": 3}], ids=str
)
def test_a_mask_that_cannot_be_made_is_refused(ds, options):
    with pytest.raises(UsageError, match=next(iter(options))):
        ds.finish(ds[0], **{"mask": "tube"} | options)


def test_other_clips_need_no_new_build(ds, tmp_path):
    views = f"views {ds._storage.where} --workers 0"
    run(f"{views} -o {tmp_path}/new --set frames=6 --set stride=1")
    new = shardkit.open(tmp_path / "new")
    batch = new.finish(new.get(0, seed=0), **WHOLE)
    np.testing.assert_allclose(times_shown(batch["pixel_values"]), frame_times(0, 6, 4))
    assert shardkit.verify(tmp_path / "new").ok
    assert "row_seconds is 3" in run(f"{views} -o {tmp_path}/long --set frames=16", 2)


@pytest.mark.parametrize("folder", ["annotations", "train", "train/riding a bike", "train/riding_a_bike"])
def test_kinetics_tables_find_clips_and_cut_whole_videos(clock, tmp_path, folder):
    for name in (folder, "annotations", "train"):
        (tmp_path / name).mkdir(parents=True, exist_ok=True)
    make_video(tmp_path / folder / "-aB3_000000_000010.mp4", 1, audio=None)  # the video ended before its cut
    (tmp_path / "train/whole.mp4").symlink_to(clock)
    rows = ["riding a bike,-aB3,0,10,train,0", "abseiling,whole,6,8,train,0", "abseiling,gone,1,11,train,0"]
    (tmp_path / "annotations/train.csv").write_text(
        "\n".join(["label,youtube_id,time_start,time_end,split,is_cc", *rows])
    )
    ds = built("video", tmp_path / "annotations/train.csv", tmp_path / "ds", False, **SMALL)
    found = {each["label"]: (each["end_s"], each.get("cut_s")) for each in origins(ds)}
    assert found == {"riding a bike": (1, None), "abseiling": (2, [6, 8])}
    assert ds.summary.dropped == {"inputs: not found": 1}
    cut = ds.finish(ds.get(next(row for row in range(2) if "cut_s" in ds.describe(row)), seed=0), **WHOLE)
    assert cut["labels"] == 0
    np.testing.assert_allclose(times_shown(cut["pixel_values"]), frame_times(6, 4, 4))


@pytest.mark.parametrize("cell", ["NA", "", "inf"])
def test_a_kinetics_time_that_is_no_number_is_named(tmp_path, cell):
    (tmp_path / "a_000001_000011.mp4").touch()
    (tmp_path / "train.csv").write_text(f"label,youtube_id,time_start,time_end\nrun,a,{cell},11\nrun,a,1,11\n")
    with pytest.raises(shardkit.ShardkitError, match=f"a: not found .*its time_start, '{cell}', is not a number"):
        list(find_inputs(tmp_path / "train.csv", built_in("video").accepts))


def test_class_folders_and_videomaes_lists(tmp_path):
    for name in ("run", "jump"):
        (tmp_path / "in" / name).mkdir(parents=True)
        make_video(tmp_path / "in" / name / "a.avi", 1, audio=None)
    ds = built("video", tmp_path / "in", tmp_path / "a", **SMALL)
    assert (ds.finish(first_batch(ds))["labels"].tolist(), ds.settings["classes"]) == ([0, 1], ["jump", "run"])
    (tmp_path / "train.csv").write_text("in/jump/a.avi 399\nin/run/a.avi 7\n")
    ds = built("video", tmp_path / "train.csv", tmp_path / "b", **SMALL)
    assert ds.finish(first_batch(ds))["labels"].tolist() == [399, 7]


def test_video2datasets_tars_with_the_sound_in_a_file_of_its_own(tmp_path):
    make_video(tmp_path / "v.mp4", 1.2, audio=None)
    make_video(tmp_path / "v.m4a", 1.2, video=None)
    members = {f"00000000_00000.{suffix}": (tmp_path / f"v.{suffix}").read_bytes() for suffix in ("m4a", "mp4")}
    members |= {"00000000_00000.json": {"caption": "a cat", "clips": [[3, 4.2]]}, "00000000_00000.txt": "a cat"}
    write_tar(tmp_path / "00000.tar", members)
    ds = built("video", tmp_path / "00000.tar", tmp_path / "ds", mel=True, tokenizer=vocabulary(tmp_path), **SMALL)
    batch = ds.finish(ds[0])
    assert batch["input_ids"][batch["attention_mask"] == 1].tolist() == [2, 5, 10, 3]
    assert batch["has_audio"] and batch["input_values"].max() > 0.5


def test_a_cut_with_several_captions_is_one_row(clock, tmp_path):
    rows = [f"{clock},0,2,one", f"{clock},4,6,two", f"{clock},0,2,three"]
    (tmp_path / "cuts.csv").write_text("\n".join(["path,start,end,text", *rows]))
    ds = built("video", tmp_path / "cuts.csv", tmp_path / "ds", tokenizer=vocabulary(tmp_path), **SMALL)
    assert {tuple(each["cut_s"]): each["captions"] for each in origins(ds)} == {
        (0, 2): ["one", "three"],
        (4, 6): ["two"],
    }


@pytest.fixture(scope="module")
def spoken(clock, tmp_path_factory):
    tmp_path = tmp_path_factory.mktemp("spoken")
    (tmp_path / "a.mp4").symlink_to(clock)
    (tmp_path / "a.srt").write_text(
        "1\n00:00:01,000 --> 00:00:02,000\na cat\n\n2\n00:00:07,000 --> 00:00:08,000\nthe dog\n"
    )
    settings = {"target": "transcript", "tokenizer": vocabulary(tmp_path), **SMALL}
    return built("video", tmp_path / "a.mp4", tmp_path / "ds", **settings)


def test_a_transcript_gives_each_row_its_own_words(spoken):
    assert [(each["start_s"], each["captions"]) for each in origins(spoken)] == [(0, ["a cat"]), (6.5, ["the dog"])]
    assert spoken.summary.dropped == {"rows in which nothing is said": 1}


@pytest.mark.parametrize(
    ("key", "value", "fault"),
    [
        ("delays/length", 5, "not as long as the frames"),
        ("clip_tokens", 200, "an id outside the vocabulary"),
        ("clip_delays", 14, "a word after the row's last frame"),
    ],
)
def test_each_invariant_of_the_words_can_fail(spoken, key, value, fault):
    kind, stored = built_in("video"), first_batch(spoken)
    stored[key][1] = value
    recipe = kind(kind.settings_type.from_values(spoken.settings), {"tokenizer.json": spoken.asset("tokenizer.json")})
    assert [(each, wrong.tolist()) for _, each, wrong in recipe.check(stored) if wrong.any()] == [
        (fault, [False, True])
    ]


def test_the_preview_shows_each_clips_words(spoken, tmp_path):
    run(f"preview {spoken._storage.where} -o {tmp_path}/page.html")
    page = (tmp_path / "page.html").read_text()
    shown = {tuple(re.findall(r"<bdi>(\w+)", each)) for each in re.findall(r'class="words">(.*?)</div>', page)}
    assert {("a", "cat"), ("dog",)} <= shown <= {("a",), ("cat",), ("a", "cat"), ("the",), ("dog",), ("the", "dog")}


def test_no_clip_spans_damage(clock, tmp_path, monkeypatch):
    frames = media.Media.frames_or_none

    def damaged(self, times_s, size):
        return (
            None if 1 < t < 1.5 or 3 < t < 6.5 else x for t, x in zip(times_s, frames(self, times_s, size), strict=True)
        )

    monkeypatch.setattr(media.Media, "frames_or_none", damaged)
    ds = built("video", clock, tmp_path / "ds", mel=True, **SMALL)
    assert [(each["start_s"], each["end_s"]) for each in origins(ds)] == [(1.5, 3), (6.5, 10)]
    assert ds.summary.dropped == {"frames that are damaged, or cut off by damage": 20}


def test_real_videos_keep_their_true_shape(shared, tmp_path):
    files = [shared / "corpus/video" / name for name in ("odd_sar_2x1.mp4", "odd_no_duration.webm")]
    ds = built("video", files, tmp_path / "ds", **SMALL | {"fps": 1, "row_seconds": 100})
    for row, item in enumerate(shardkit.builders.find_inputs(files, built_in("video").accepts)):
        with media.open_media(item.file) as video:
            height, width, _ = next(video.frames([0])).shape
        assert ds[row]["aspect"] == pytest.approx(width / height, rel=0.01)


def test_the_default_takes_about_115_kb_a_second(clock, tmp_path):
    ds = built("video", clock, tmp_path / "ds")
    assert 114_000 < sum(ds._manifest.shards["bytes"]) / 10 < 118_000
    assert ds.finish(ds[0])["pixel_values"].shape == (16, 3, 224, 224)


@pytest.mark.parametrize(
    ("key", "value", "fault"),
    [
        ("mel/length", 5, "not as long as the frames"),
        ("has_audio", False, "sound in a row without audio"),
        ("frames/length", 24, "none, or more than a row may have"),
    ],
)
def test_each_invariant_can_fail(ds, key, value, fault):
    kind, stored = built_in("video"), first_batch(ds)
    stored[key][1] = value
    found = {
        fault: wrong.tolist() for _, fault, wrong in kind(kind.settings_type.from_values(ds.settings), {}).check(stored)
    }
    assert found[fault] == [False, True, False]
