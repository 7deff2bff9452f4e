"""Which frames and words an example of `video` has, on clips that tell the time."""

import json
import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest
import transformers

import shardkit
from shardkit import ShardkitError, UsageError
from shardkit.readers.video import VideoLoader
from tests.fresh.test_captions import SIGLIP
from tests.fresh.test_video import SMALL, WHOLE, frame_times, times_shown
from tests.support.changes import run
from tests.support.editing import read_manifest, write_manifest
from tests.support.fresh import built, first_batch, in_each_framework
from tests.support.media import Movie, make_video, steady
from tests.support.pinned import unpacked

TINY = {"stored_size": [16, 16], "size": 16}
SAID = [
    *("A", "naïve", "cat,", "it's", "said", "er", "sits", "on", "1,234", "mats", "so", "unbelievably"),
    *("猫", "the", "dog", "runs", "after", "it.", "Then", "so"),
]
TIMES_S = [0.1 + 0.31 * number + 2 * (number > 11) for number in range(len(SAID))]  # of their middles


@pytest.fixture(scope="module")
def clocks(tmp_path_factory):
    folder = tmp_path_factory.mktemp("clocks")
    for name, seconds in (("a", 40), ("b", 4), ("c", 0.76)):
        make_video(folder / f"{name}.mp4", seconds, audio=None)
    return folder


@pytest.fixture(scope="module")
def dense(clocks, tmp_path_factory):
    return built("video", clocks, tmp_path_factory.mktemp("dense") / "ds", **SMALL)


@pytest.fixture(scope="module")
def segments(clocks, tmp_path_factory):
    out = tmp_path_factory.mktemp("segments") / "ds"
    return built("video", clocks, out, sampling="segments", frames=4, frames_per_video=20, **TINY)


def shown(ds, stored):
    return np.array([times_shown(clip) for clip in ds.finish(stored, **WHOLE)["pixel_values"]])


def by_video(loader):
    """The times that each video's examples show, [videos, views, frames]."""
    found = [[] for _ in loader.videos]
    for stored in loader:
        for video, times in zip(stored["video"][stored["valid"]], shown(loader.dataset, stored), strict=False):
            found[video].append(times)
    return np.array(found)


def test_segments_take_a_fresh_frame_from_each_part_of_the_whole_video(segments):
    assert len(segments) == 3 and shardkit.verify(segments._storage.where, workers=0).ok
    times = shown(segments, first_batch(segments.select([0]), 300))
    assert [sorted(set(each)) for each in times.T] == frame_times(0, 20, 0.5).reshape(4, 5).tolist()
    assert np.abs(np.corrcoef(times.T) - np.eye(4)).max() < 0.2
    assert len({*map(tuple, times)}) > 200
    stored = first_batch(segments, 3)
    assert np.array_equal(segments.get(1, seed=stored["seed"][1])["clip"], stored["clip"][1])
    assert segments.finish(stored)["frame_mask"].all()
    assert read_manifest(Path(segments._storage.where))["format_version"] == 3


def test_in_evaluation_a_segment_gives_its_middle(segments):
    middles = np.outer([40, 4, 0.76], (np.arange(4) + 0.5) / 4)
    np.testing.assert_allclose(shown(segments, first_batch(segments, augment=False)), middles, atol=0.0401)
    twice = by_video(VideoLoader(segments, 2, clips=2))[0]
    np.testing.assert_allclose(twice, [[3, 13, 23, 33], [7, 17, 27, 37]])


@pytest.mark.parametrize("frames", [1, 3, 20])
def test_other_segments_need_no_new_build(segments, tmp_path, frames):
    run(f"views {segments._storage.where} -o {tmp_path}/new --set frames={frames} --workers 0")
    new = shardkit.open(tmp_path / "new").select([0])
    numbers, edges = shown(new, first_batch(new, 9)) // 2, np.arange(frames + 1) * 20 // frames
    assert ((edges[:-1] <= numbers) & (numbers < edges[1:])).all()


@pytest.mark.parametrize(
    "settings",
    [
        *({"sampling": "segments", key: value} for key, value in {"fps": 8, "stride": 2, "mel": True}.items()),
        {"sampling": "segments", "frames": 65},
        {"frames_per_video": 32},
        {"clip_words": True},
    ],
    ids=str,
)
def test_a_setting_that_cannot_apply_is_refused(clocks, tmp_path, settings):
    with pytest.raises(UsageError, match=[*settings][-1]):
        built("video", clocks, tmp_path / "ds", **settings)


@pytest.mark.parametrize(("pixels", "stride", "numbers"), [("dense", 1, [0, 1, 2, 0]), ("exact", 2, [0, 2, 0, 2])])
def test_a_short_video_loops_with_its_sound(tmp_path, pixels, stride, numbers):
    make_video(tmp_path / "a.mp4", 0.76, audio="flac")
    ds = built("video", tmp_path / "a.mp4", tmp_path / "ds", mel=True, pixels=pixels, stride=stride, **SMALL)
    assert ds.summary.counts == {"rows shorter than a clip, which loop": 1}
    padded = ds.finish(stored := first_batch(ds), loop=False)
    for batch in in_each_framework(lambda x: ds.finish(x, **WHOLE), stored):
        np.testing.assert_allclose(times_shown(batch["pixel_values"][0]), frame_times(0, 3, 4)[numbers])
        assert np.array_equal(batch["frame_mask"], padded["frame_mask"]) and not batch["frame_mask"][0, 3]
        heard, once = (each["input_values"].reshape(4, -1) for each in (batch, padded))
        np.testing.assert_allclose(heard, once[np.array(numbers) // stride], atol=1e-6)


def test_a_released_dataset_still_pads_and_can_grow_and_loop(clocks, tmp_path):
    old = unpacked("format-2.tar.xz", tmp_path) / "video"
    (tmp_path / "more.csv").write_text(f"path,label\n{clocks / 'c.mp4'},a")
    run(f"build {tmp_path}/more.csv -o {old} --append --workers 0")
    run(f"views {old} -o {tmp_path}/looping --set loop=true --workers 0")
    padded, looped = (ds.finish(ds[3])["pixel_values"] for ds in map(shardkit.open, (old, tmp_path / "looping")))
    assert not padded[2:].any() and np.array_equal(looped, padded[[0, 1, 0, 1]])
    assert len(VideoLoader(shardkit.open(old), 2).videos) == 3


def test_each_video_has_as_many_clips_from_its_start_to_its_end(dense):
    loader = VideoLoader(dense, 2, clips=5)
    assert (len(dense), len(loader)) == (15, 10)
    assert [dense.describe(row)["source"] for row in loader.videos] == ["a.mp4", "b.mp4", "c.mp4"]
    long, short, looped = by_video(loader)
    np.testing.assert_allclose(short, [frame_times(start / 4, 4, 4) for start in (0, 3, 6, 9, 12)])
    # Rows of the long one start at the frames 36, 73, 110 and 123, so no clip needs to move.
    np.testing.assert_allclose(long, [frame_times(start / 4, 4, 4) for start in (0, 39, 78, 117, 156)])
    np.testing.assert_allclose(looped, [frame_times(0, 3, 4)[[0, 1, 2, 0]]] * 5)
    assert np.array_equal(by_video(loader), by_video(pickle.loads(pickle.dumps(VideoLoader(dense, 3, clips=5)))))


def test_a_clip_that_would_span_two_rows_moves_by_at_most_half_its_length(dense):
    times = by_video(VideoLoader(dense.select(range(13)), 1, clips=157))[0]
    np.testing.assert_allclose(np.diff(times), 0.25, atol=0.04)
    moved = np.floor(times[:, 0] * 4) - np.arange(157)
    assert set(moved) == {-1, 0, 1, 2} and np.count_nonzero(moved) == 3 * 12


def test_crops_move_along_the_longer_side(tmp_path):
    def ramp(_, height, width):
        return np.broadcast_to(np.linspace(0, 255, width, dtype=np.uint8)[:, None], (height, width, 3)).copy()

    with Movie(tmp_path / "a.mkv") as movie:
        movie.video(steady(0, 2), "ffv1", draw=ramp)
    ds, means = built("video", tmp_path / "a.mkv", tmp_path / "ds", **SMALL), []
    for stored in VideoLoader(ds, 1, clips=2, crops=3):
        means.append((stored["clip/start"].item(), ds.finish(stored, normalize=None)["pixel_values"].mean()))
    np.testing.assert_allclose(means, [(start, x) for start in (0, 4) for x in (1 / 3, 1 / 2, 2 / 3)], atol=0.01)
    assert ds.finish(stored)["video"].tolist() == [0]
    with pytest.raises(UsageError, match="cannot take crop_position too"):
        ds.finish(stored, crop_position=0)


def test_ranks_share_the_videos_and_a_state_resumes(dense):
    ranks = [list(VideoLoader(dense, 2, clips=2, rank=rank, world_size=2)) for rank in (0, 1)]
    seen = [[(b["video"].item(), b["view"].item()) for b in own if b["valid"]] for own in ranks]
    assert seen == [[(0, 0), (0, 1), (2, 0), (2, 1)], [(1, 0), (1, 1)]]
    first, second = (VideoLoader(dense, 2, clips=2) for _ in range(2))
    next(iter(first))
    second.load_state_dict(first.state_dict())
    assert [batch["view"][0] for batch in second] == [1, 0, 1]
    with pytest.raises(ShardkitError, match="has clips 2, but this loader has 3"):
        VideoLoader(dense, 2, clips=3).load_state_dict(first.state_dict())
    with pytest.raises(UsageError, match="one dataset of the recipe video"):
        VideoLoader(shardkit.mix([dense, dense]), 2)


def test_cuts_and_merged_namesakes_are_videos_of_their_own(clocks, tmp_path):
    for name, source in (("one", "a"), ("two", "b")):
        (tmp_path / name).mkdir()
        shutil.copy(clocks / f"{source}.mp4", tmp_path / name / "x.mp4")
        (tmp_path / name / "t.csv").write_text(f"path,start,end\nx.mp4,0,{7 if name == 'one' else 2}\nx.mp4,,")
        built("video", tmp_path / name / "t.csv", tmp_path / f"{name}-ds", **SMALL | TINY)
    run(f"merge {tmp_path}/one-ds {tmp_path}/two-ds -o {tmp_path}/both")
    ends = by_video(VideoLoader(shardkit.open(tmp_path / "both"), 4, clips=2))[:, 1, 3]
    np.testing.assert_allclose(sorted(ends), [1.84, 3.84, 6.84, 39.84])


def spoken(clocks, folder, **settings):
    (folder / "cut.csv").write_text("path,start,end\ntalk.mp4,0,10")
    shutil.copy(clocks / "a.mp4", folder / "talk.mp4")
    words = [{"word": text, "start": at - 0.05, "end": at + 0.05} for text, at in zip(SAID, TIMES_S, strict=True)]
    (folder / "talk.json").write_text(json.dumps({"segments": [{"start": 0, "end": 10, "words": words}]}))
    settings = SMALL | TINY | {"row_seconds": 5, "target": "transcript", "text_length": 12} | settings
    return built("video", folder / "cut.csv", folder / "ds", **settings)


def assert_words_of_clips(ds, tokenizer, said=SAID):
    """Against the model's own tokenizer, on the words that are said while the frames' own clock runs."""
    stored, seconds, texts = first_batch(ds, 150), ds.settings["frames"] * ds.settings["stride"] / 4, []
    for start_s in np.floor(shown(ds, stored)[:, 0] * 4) / 4:
        texts.append(" ".join(w for w, at in zip(said, TIMES_S, strict=True) if start_s <= at < start_s + seconds))
    expected = dict(tokenizer(texts, padding="max_length", truncation=True, max_length=12))
    batch = ds.finish(stored)
    assert {key: batch[key].tolist() for key in ("input_ids", "attention_mask") if key in batch} == expected
    return set(texts)


@pytest.fixture(scope="module")
def siglip():
    return transformers.AutoTokenizer.from_pretrained(SIGLIP)


def test_the_text_is_what_is_said_during_the_clip(clocks, tmp_path, siglip):
    ds = spoken(clocks, tmp_path)
    texts = assert_words_of_clips(ds, siglip)
    assert len(texts) > 20 and "" in texts
    assert ds.summary.counts["possible clips in which nothing is said, whose text is empty"] == 2 + 5
    first, *others = in_each_framework(ds.finish, first_batch(ds, 8))
    assert all(np.array_equal(first["input_ids"], other["input_ids"]) for other in others)
    run(f"views {tmp_path}/ds -o {tmp_path}/longer --set frames=6 --set stride=2 --workers 0")
    assert max(map(len, assert_words_of_clips(shardkit.open(tmp_path / "longer"), siglip))) > 40
    assert shardkit.verify(tmp_path / "longer", workers=0).ok


def test_words_keep_their_times_through_a_correction_and_another_tokenizer(clocks, tmp_path, siglip):
    ds, said = spoken(clocks, tmp_path), [{"cat,": "kitten", "mats": "rugs", "er": ""}.get(each, each) for each in SAID]
    text = " ".join(word for word, at in zip(said, TIMES_S, strict=True) if at < 5)
    (tmp_path / "fix.jsonl").write_text(json.dumps({"id": ds.describe(0)["id"], "text": text}))
    run(f"update {tmp_path}/ds --table {tmp_path}/fix.jsonl --on id --workers 0")
    assert_words_of_clips(shardkit.open(tmp_path / "ds"), siglip, said)
    # In this tokenizer, a text's first word has other tokens than it has after a space.
    run(f"update {tmp_path}/ds --tokenizer FacebookAI/roberta-base --workers 0")
    roberta = transformers.AutoTokenizer.from_pretrained("FacebookAI/roberta-base")

    def tidied(texts, **options):
        return roberta([" ".join(text.split()) for text in texts], **options)

    assert_words_of_clips(shardkit.open(tmp_path / "ds"), tidied, said)
    assert shardkit.verify(tmp_path / "ds", workers=0).ok


def test_a_released_transcript_keeps_the_words_of_its_rows(clocks, tmp_path):
    before = spoken(clocks, tmp_path, clip_words=False, loop=False, turn_frames=False)
    items = read_manifest(tmp_path / "ds")
    for settings in (items["settings"], items["summary"]["request"]["settings"]):
        for name in ("sampling", "frames_per_video", "turn_frames", "loop", "clip_words"):
            del settings[name]
    write_manifest(tmp_path / "ds", items)
    (tmp_path / "more.csv").write_text("path,start,end\nagain.mp4,0,5")
    for suffix in ("mp4", "json"):
        shutil.copy(tmp_path / f"talk.{suffix}", tmp_path / f"again.{suffix}")
    run(f"build {tmp_path}/more.csv -o {tmp_path}/ds --append --workers 0")
    run(f"update {tmp_path}/ds --tokenizer {SIGLIP} --workers 0")
    grown = shardkit.open(tmp_path / "ds")
    assert np.array_equal(grown.finish(grown[2])["input_ids"], before.finish(before.get(0, seed=0))["input_ids"])
