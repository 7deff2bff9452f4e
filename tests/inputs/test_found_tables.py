"""What a table that merely lies in a folder may say, and what a search tells of the rest of the folder."""

import pytest
from PIL import Image

from shardkit import ShardkitError, UsageError
from shardkit.builders import Accepts, build, media
from shardkit.builders._sources.finding import find
from tests.support.inputs import SPEECH, VIDEOS, columns, search, sidecars, tar_bytes, write

CAPTIONED = Accepts(media.IMAGE_SUFFIXES, frozenset({".txt"}), columns=("text", "path"))
LABELLED = Accepts(media.IMAGE_SUFFIXES, frozenset({".cls"}), columns=("label", "path"))


def notes(spec, accepts):
    return "\n".join(find([str(each) for each in (spec if isinstance(spec, list) else [spec])], accepts).notes)


def cells(folder, accepts, column):
    return {name: row.get(column) for name, row in columns(search(folder, accepts)[0]).items()}


def test_common_voice(tmp_path):
    header = "client_id\tpath\tsentence\n"
    files = {
        "clip_durations.tsv": "clip\tduration[ms]\na.mp3\t1000\nb.mp3\t2000\n",
        "validated.tsv": header + 'x\ta.mp3\tSay "when".\ny\tb.mp3\tTwo.\n',
        "train.tsv": header + 'x\ta.mp3\t"Say ""when""."\n',
        "test.tsv": header + "y\tb.mp3\tTwo.\n",
    }
    write(tmp_path, files | {"clips/a.mp3": "", "clips/b.mp3": ""})
    assert cells(tmp_path, SPEECH, "text") == {"clips/a.mp3": 'Say "when".', "clips/b.mp3": "Two."}
    assert all(item.file.cut is None for item in search(tmp_path, SPEECH)[0].values())
    assert [item.split for item in search(tmp_path, SPEECH)[0].values()] == ["train", "test"]
    write(tmp_path, {"clips/c.mp3": "", "validated.tsv": files["validated.tsv"] + "z\tc.mp3\tThree.\n"})
    assert "Passed over 1 file that no published split lists" in notes(tmp_path, SPEECH)
    inputs, _ = search([tmp_path / "validated.tsv", tmp_path / "test.tsv"], SPEECH)
    assert [item.split for item in inputs.values()] == ["train", "test", "train"]
    assert notes(tmp_path / "train.tsv", SPEECH) == "The text of 1 input is listed in: train.tsv"


@pytest.mark.parametrize(
    "table", ["a.png,old words\nb.png,new words\n", "file,caption,score\na.png,x,1\na.png,y,2\nb.png,new words,3"]
)
def test_a_stray_table_that_would_override_sidecars_stops_the_search(tmp_path, table):
    write(tmp_path, {"a.png": "", "a.txt": "own", "b.png": "", "guesses.csv": table})
    with pytest.raises(UsageError, match=r"guesses.csv gives a.png a text, as a.txt may.*--layout files"):
        search(tmp_path, CAPTIONED)
    assert [item.texts for item in search(tmp_path, CAPTIONED, layout="files")[0].values()] == [("own",), ()]
    assert cells(tmp_path / "guesses.csv", CAPTIONED, "text")["a.png"] in ("old words", "x")


@pytest.mark.parametrize(("label", "others"), [("cat", ("dog",)), ("asleep", ())])
def test_a_tables_label_beats_the_folders_which_count_only_if_they_agree(tmp_path, label, others):
    write(tmp_path, {"cat/a.png": "", "dog/b.png": "", "truth.csv": f"path,label\ncat/a.png,{label}\n"})
    assert [item.labels for item in search(tmp_path, LABELLED)[0].values()] == [(label,), others]


@pytest.mark.parametrize(
    ("name", "values", "accepts", "is_used"),
    [
        ("scores.csv", (0.9, 0.1), CAPTIONED, False),
        ("sizes.csv", (640, 480), CAPTIONED, False),
        ("labels.csv", (0.9, 0.1), LABELLED, False),
        ("index.csv", (1, 0), LABELLED, True),
        ("train.csv", (7, 3), CAPTIONED, False),
    ],
)
def test_numbers_without_a_header(tmp_path, name, values, accepts, is_used):
    write(tmp_path, {"a.png": "", "b.png": "", name: "a.png,{}\nb.png,{}\n".format(*values)})
    inputs, skipped = search(tmp_path, accepts)
    assert bool(inputs["a.png"].columns) == is_used
    assert is_used or skipped[name].startswith("has no header, and numbers")


def test_two_columns_of_numbers_give_the_same_reason_in_every_run(tmp_path):
    write(tmp_path, {"a.png": "", "scores.csv": "a.png,0.5,0.7\n"})
    skipped = search(tmp_path, Accepts(media.IMAGE_SUFFIXES, columns=("path", "text", "label")))[1]
    assert skipped == {"scores.csv": "has no header, and numbers where the label would be"}


@pytest.mark.parametrize(
    "other",
    ["path,text\na.wav,another\n", "path,text\na.wav,one\na.wav,two\n", "path,start,end\na.wav,0,1\na.wav,1,2\n"],
)
def test_tables_that_disagree_are_an_error_that_names_both(tmp_path, other):
    write(tmp_path, {"a.wav": "", "captions.csv": "path,text\na.wav,One\n", "manifest.csv": other})
    with pytest.raises(UsageError, match=r"captions.csv and manifest.csv disagree on the text of a.wav"):
        search(tmp_path, SPEECH)


def test_tables_that_agree_repeat_no_row(tmp_path):
    rows = "path,text\na.png,one\na.png,two\n"
    write(tmp_path, {"a.png": "", "captions.csv": rows, "copy.csv": rows})
    assert cells(tmp_path, CAPTIONED, "text") == {"a.png": "one", "a.png#2": "two"}
    assert search(tmp_path, CAPTIONED)[1] == {}


def test_a_stray_table_does_not_cut_videos(tmp_path):
    write(tmp_path, {"a.mp4": "", "a.srt": "", "scenes.csv": "path,start,end\na.mp4,0,4\na.mp4,4,9\n"})
    with pytest.raises(UsageError, match=r"scenes.csv would cut a.mp4"):
        search(tmp_path, VIDEOS)
    assert [item.file.cut for item in search(tmp_path, VIDEOS, layout="files")[0].values()] == [None]


@pytest.mark.parametrize("tag", ["whispercpp", "faster-whisper.large-v3", "whisper_timestamped", "corrected.en"])
def test_a_recognisers_name_pairs(tmp_path, tag):
    write(tmp_path, ["a.mp4", f"a.{tag}.json"])
    assert sidecars(search(tmp_path, VIDEOS)[0]) == {"a.mp4": [f"a.{tag}.json"]}


def test_the_summary_says_what_was_passed_over_and_where_labels_came_from(tmp_path):
    write(tmp_path / "in", ["cat/raw.CR2", "dog/raw.cr2", "README", ".DS_Store"])
    for name in ("cat/a.png", "dog/b.jfif"):
        Image.new("RGB", (8, 8)).save(tmp_path / "in" / name)
    members = {"c.png": (tmp_path / "in/cat/a.png").read_bytes(), "c.cls": b"cat", "c.json": b"{}"}
    write(tmp_path / "in", {"x.tar": tar_bytes(members), "metadata.csv": "path,label\ncat/a.png,cat\ngone.png,dog\n"})
    summary = build(tmp_path / "in", tmp_path / "out", recipe="vit", workers=0, strict=True)
    assert summary.counts == {f"labels from {source}": 1 for source in ("a table", "folder names", "sidecar files")}
    assert summary.dropped == {"files in tars that this recipe does not read (.json)": 1}
    assert summary.notes[1:] == [
        "The label of 1 input is listed in: metadata.csv",
        "Passed over 1 row about files that are not in the folder, in: metadata.csv",
        "Passed over files that this recipe does not read: 2 .cr2, 1 no suffix",
    ]


@pytest.mark.parametrize(
    ("files", "advice"),
    [(["a.jpg", "a.txt"], "--recipe image"), (["a.flac"], "--recipe whisper"), (["a.txt"], "--recipe mlm")],
)
def test_a_folder_of_another_kind_suggests_a_recipe(tmp_path, files, advice):
    with pytest.raises(ShardkitError, match=f"the recipe reserve found no input.*{advice}"):
        build(write(tmp_path / "in", files), tmp_path / "out", workers=0)


def test_a_table_that_is_turned_off_is_no_fault(tmp_path):
    write(tmp_path, {"a.jpg": "x", "labels.csv": "path,label\na.jpg,cat\n"})
    inputs, skipped = search(tmp_path, LABELLED, layout="files")
    assert (inputs["a.jpg"].labels, skipped) == ((), {})
