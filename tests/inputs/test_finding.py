import os
import pickle
import shutil
import unicodedata
from itertools import chain

import pytest

from shardkit import ShardkitError, UsageError
from shardkit.builders import Accepts
from shardkit.builders._sources.finding import catalogue, find
from tests.support.inputs import PICTURES, SPEECH, TEXT, VIDEOS, columns, search, sidecars, tar_bytes, write


def test_a_folder_gives_its_media_and_says_what_it_leaves(tmp_path):
    media = ["B.MP4", "a.mp4", "deep/er/a.mp4", "v1.2 final [x].webm", "видео 動画.mkv"]
    hidden = ["._a.mp4", ".hidden.mp4", ".git/x.mp4", "__MACOSX/a.mp4", "a.jpg", "README.md"]
    write(tmp_path, [*media, *hidden, "c.mp4.part", "d.temp.mp4", "lonely.vtt"])
    (tmp_path / "broken.mp4").symlink_to("nowhere")
    os.mkfifo(tmp_path / "pipe.mp4")
    inputs, skipped = search(tmp_path, VIDEOS)
    assert list(inputs) == media
    assert all(item.file.read(100) == name.encode() for name, item in inputs.items())
    assert skipped == {
        "broken.mp4": "cannot be read",
        "c.mp4.part": "unfinished download",
        "d.temp.mp4": "unfinished download",
        "lonely.vtt": "belongs to no media file",
        "pipe.mp4": "cannot be read",
    }


@pytest.mark.parametrize("pattern", ["", "/**/*.mp4"])
def test_links_are_followed_once_and_never_upwards(tmp_path, pattern):
    write(tmp_path, ["in/real/a.mp4", "elsewhere/b.mp4", "outside.mp4"])
    for name, target in {"real/loop": "..", "up": "..", "self": "self", "same": "real", "far": "../elsewhere"}.items():
        (tmp_path / "in" / name).symlink_to(target)
    assert list(search(f"{tmp_path}/in{pattern}", VIDEOS)[0]) == ["far/b.mp4", "real/a.mp4"]


def test_a_folder_goes_by_its_own_name_rather_than_a_links(tmp_path):
    write(tmp_path, ["z/a.mp4"])
    (tmp_path / "alias").symlink_to("z")
    assert list(search(tmp_path, VIDEOS)[0]) == ["z/a.mp4"]


@pytest.mark.parametrize("pattern", ["", "/**/*.jsonl"])
def test_datasets_and_unfinished_builds_are_not_input(tmp_path, pattern):
    built = ["out/zarr.json", "out/manifests/1.json", "out/reports/1.jsonl", "half/.build/locks/0", "half/r.jsonl"]
    write(tmp_path, ["a.jsonl", "swift/.build/x", "swift/b.jsonl", *built])
    assert list(search(f"{tmp_path}{pattern}", TEXT)[0]) == ["a.jsonl", "swift/b.jsonl"]
    with pytest.raises(UsageError, match="is a built dataset"):
        search(tmp_path / "out", TEXT)


def test_sidecars_as_tools_name_them(tmp_path):
    expected = {
        "Title [dQw4w9WgXcQ].webm": ["Old title [dQw4w9WgXcQ].de.vtt", "Title [dQw4w9WgXcQ].en-orig.vtt"],
        "a.1.mp4": ["a.1.en.vtt"],
        "a.mp4": ["A.SRT", "a.en-US.srt", "a.en.forced.srt", "a.en.vtt", "a.info.json", "a.mp4.json", "a.words.json"],
        "b.de.mp4": ["b.de.vtt"],
        "b.mp4": ["b.fr.vtt"],
        "c.mkv": ["c.vtt"],
        "c.mp4": ["c.mp4.json", "c.vtt"],
        "D.mp4": ["D.vtt"],
        "d.mp4": ["d.vtt"],
        "sub/a.mp4": [],
    }
    write(tmp_path, [*expected, *chain(*expected.values()), "a.2.vtt", "a.trailer.vtt"])
    inputs, skipped = search(tmp_path, VIDEOS)
    assert sidecars(inputs) == expected
    assert set(skipped) == {"a.2.vtt", "a.trailer.vtt"}
    assert sidecars(search(tmp_path / "b.mp4", VIDEOS)[0]) == {"b.mp4": ["b.fr.vtt"]}


def test_names_are_valid_text_in_one_form(tmp_path):
    write(tmp_path, ["bad\udcff.mp4", "bad\udcff.vtt", unicodedata.normalize("NFD", "é.mp4"), "É.vtt"])
    inputs, _ = search(tmp_path, VIDEOS)
    assert sidecars(inputs) == {"bad\\xff.mp4": ["bad\\xff.vtt"], "é.mp4": ["É.vtt"]}
    assert inputs["bad\\xff.mp4"].sidecars[0].read(100) == b"bad\xff.vtt"


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [
        ("*.mp4", ["a.mp4", "b.mp4", "x [ab].mp4", "x a.mp4"]),
        ("x [ab].mp4", ["x [ab].mp4"]),
        ("[ab].mp4", ["a.mp4", "b.mp4"]),
        ("{a,b}.mp4", ["a.mp4", "b.mp4"]),
        ("s[1]/*.mp4", ["c.mp4"]),
        ("s*/*.mp4", ["s1/d.mp4", "s[1]/c.mp4"]),
        ("s?", ["s1/d.mp4", "s1/t/e.mp4"]),
        ("**/[de].mp4", ["s1/d.mp4", "s1/t/e.mp4"]),
        ("s1/../s1/t/", ["e.mp4"]),
    ],
)
def test_patterns(tmp_path, monkeypatch, pattern, expected):
    write(tmp_path, ["a.mp4", "b.mp4", "._a.mp4", "x [ab].mp4", "x a.mp4", "s[1]/c.mp4", "s1/d.mp4", "s1/t/e.mp4"])
    monkeypatch.chdir(tmp_path)
    assert list(search(pattern, VIDEOS)[0]) == list(search(f"{tmp_path}/{pattern}", VIDEOS)[0]) == expected


def test_a_shell_expanded_folder_is_the_folder(tmp_path):
    write(tmp_path, {"a.wav": "a", "a.lab": "b", "b.wav": "c", "labels.csv": "filename,label\na.wav,dog\n"})
    assert search(sorted(tmp_path.iterdir()), SPEECH) == search(tmp_path, SPEECH)


def test_a_file_named_twice_is_taken_once(tmp_path):
    write(tmp_path, ["in/a.mp4", "in/sub/b.mp4"])
    (tmp_path / "link").symlink_to("in")
    specs = [tmp_path / name for name in ("in", "in/a.mp4", "link", "in/sub", "in/*/*.mp4")]
    assert sidecars(search(specs, VIDEOS)[0]) == {"a.mp4": [], "sub/b.mp4": []}


def test_adding_arguments_renames_nothing(tmp_path):
    write(tmp_path, ["mon/cam/a.mp4", "tue/cam/a.mp4", "tue/cam/a.vtt", "tue/cam/b.mp4", "wed/cam/a.mp4"])
    before = {}
    for count in (1, 2, 3):
        inputs, _ = search([tmp_path / day / "cam" for day in ("mon", "tue", "wed")[:count]], VIDEOS)
        assert before.items() <= inputs.items()
        before = inputs
    assert sidecars(inputs) == {"a.mp4": [], "b.mp4": [], "cam/a.mp4": ["cam/a.vtt"], "wed/cam/a.mp4": []}


def test_fingerprints_follow_content_and_not_place(tmp_path):
    def fingerprints(folder):
        return [pickle.loads(pickle.dumps(source)).fingerprint for source in find([str(folder)], SPEECH).sources]

    files = {"a.wav": "a", "a.lab": "a", "b.wav": "b", "c.wav": "c", "d.wav": "d", "x.csv": "path,text\nb.wav,one\n"}
    before = fingerprints(write(tmp_path / "here", files))
    shutil.move(tmp_path / "here", tmp_path / "there")
    assert fingerprints(tmp_path / "there") == before
    after = fingerprints(write(tmp_path / "there", {"a.lab": "aa", "x.csv": "path,text\nb.wav,two\n", "c.wav": "cc"}))
    assert [old == new for old, new in zip(before, after, strict=True)] == [False, False, False, True]


@pytest.mark.parametrize(
    ("spec", "error", "message"),
    [
        ("missing", UsageError, "there is no file or folder"),
        ("", UsageError, "there is no file or folder"),
        ("*.avi", UsageError, "no file matches"),
        ("{0..999}{0..999}{0..999}.tar", UsageError, "more than 1,000,000 names"),
        ("{0..999999999999}.tar", UsageError, "more than 1,000,000 names"),
        ("pipe", UsageError, "is a pipe or a device"),
        ("a.doc", ShardkitError, "not a kind of file that this recipe reads.*mp4"),
        (".", ShardkitError, "found no input in .; a.vtt: belongs to no media file"),
    ],
)
def test_arguments_that_give_nothing(tmp_path, monkeypatch, spec, error, message):
    monkeypatch.chdir(write(tmp_path, ["a.doc", "a.vtt"]))
    os.mkfifo("pipe")
    with pytest.raises(error, match=message):
        find([spec], VIDEOS)


def test_large_corpora_are_cut_by_size(tmp_path, monkeypatch):
    monkeypatch.setattr(catalogue, "PART_BYTES", 100)
    write(tmp_path, {"big.txt": "x" * 310, "big.jsonl.gz": "x" * 310, "small.txt": "x", "train.en": "x" * 200})
    found = find([str(tmp_path), str(tmp_path / "train.en")], TEXT).sources
    assert [(source.name, source.size, next(source.inputs()).part) for source in found] == [
        ("big.jsonl.gz", 310, (0, 1)),
        ("big.txt#000000", 103, (0, 3)),
        ("big.txt#000001", 103, (1, 3)),
        ("big.txt#000002", 104, (2, 3)),
        ("small.txt", 1, (0, 1)),
        ("train.en#000000", 100, (0, 2)),
        ("train.en#000001", 100, (1, 2)),
    ]
    assert {next(source.inputs()).file.name for source in found[1:4]} == {"big.txt"}
    write(tmp_path, {"own.rec": "x" * 900})
    assert list(search(tmp_path, Accepts(corpora=frozenset({".rec"})))[0]) == ["own.rec"]


def test_planning_opens_no_media_or_tar(tmp_path, monkeypatch):
    write(tmp_path, {"a.mp4": "a", "a.vtt": "b", "0.tar": tar_bytes({"b.mp4": b"b"})})
    monkeypatch.setattr("builtins.open", None)
    assert len(find([str(tmp_path)], VIDEOS).sources) == 2


def test_the_shared_corpus(shared):
    corpus = shared / "corpus"
    videos, skipped = search(corpus / "video", VIDEOS)
    assert (len(videos), skipped) == (17, {})
    assert sidecars(videos)["manifesto.mp4"] == ["manifesto.json", "manifesto.srt", "manifesto.vtt"]
    assert columns(search(corpus / "sounds", SPEECH)[0])["1-30226-A.ogg"]["label"] == "Dog bark"
    speech = search(corpus / "speech", SPEECH)[0]
    assert speech["ljspeech/LJ001-0002.wav"].columns["text"] == "in being comparatively modern."
    assert '"forty-two line Bible"' in speech["ljspeech/LJ001-0007.mp3"].columns["text"]
    assert sum("text" in item.columns for item in speech.values()) == 8
    captions = [item.columns["text"] for item in search(corpus / "images", PICTURES)[0].values() if item.columns]
    assert [len(texts) for texts in captions] == [5] * 10
