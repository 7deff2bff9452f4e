"""Published splits, and the groups that --holdout keeps apart."""

import json
import random

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import shardkit
from shardkit import UsageError
from shardkit.builders import Accepts, find_inputs
from shardkit.builders import media as toolkit
from tests.support import web
from tests.support.changes import run
from tests.support.inputs import TEXT, tar_bytes, write
from tests.support.resolved import by_stem, content, made, media, rows

T, V, X = "train", "validation", "test"
PICTURES = Accepts(toolkit.IMAGE_SUFFIXES)
COPIES = "files that were published in more than one split"


def table(path, header, lines):
    return (
        write(path.parent, {path.name: "\n".join([header, *(",".join(map(str, line)) for line in lines)])}) / path.name
    )


def sides(out, key):
    """The splits that each key of a file's stem is in."""
    found = {}
    for split, about, _ in rows(out):
        found.setdefault(key(about["source"].rpartition("/")[2].partition(".")[0]), set()).add(split)
    return found


def assert_apart(found, count):
    assert len(found) == count and all(len(splits) == 1 for splits in found.values())
    assert set().union(*found.values()) == {T, V}


@pytest.mark.parametrize(
    "expected",
    [
        {"train/c": T, "Validation/c": V, "TEST/c": X},
        {"data/train2017": T, "data/val2017": V},
        {"seg_train/c": T, "seg_test/c": X, "seg_pred": T},
        {"train-clean-100/1": T, "dev-other/2": V},
        {"cat/train": T, "cat/val": V, "dog/train": T},
        {"train/train": T, "test/train": X, "train/test": T},
        {"test_tube": T, "beaker": T, "train": T},
        {"test/c": T, "test/d": T},
    ],
)
def test_folders(expected, tmp_path):
    write(tmp_path, [f"{folder}/a.jpg" for folder in expected])
    assert {item.name[:-6]: item.split for item in find_inputs(tmp_path, PICTURES)} == expected


@pytest.mark.parametrize(
    "expected",
    [
        {"train-00000-of-00001.jsonl": T, "test-00000-of-00001.jsonl": X},
        {"wiki.train.txt": T, "wiki.valid.txt": V, "README.txt": T},
        {"a.txt": T, "dev.txt": V, "the_test_of_time.txt": T},
        {"test.txt": T},
    ],
)
def test_corpora(expected, tmp_path):
    write(tmp_path, dict.fromkeys(expected, '{"text": "a"}'))
    for paths in (tmp_path, sorted(tmp_path.iterdir())):
        assert {item.name: item.split for item in find_inputs(paths, TEXT)} == expected


def test_the_folders_that_the_user_names(tmp_path):
    write(tmp_path, ["dev/train/a.jpg", "dev/test/b.jpg", "dev/more/c.jpg", "other/d.jpg"])

    def splits(*paths):
        return [item.split for item in find_inputs([tmp_path / path for path in paths], PICTURES)]

    assert splits("dev/train", "dev/test") == splits("dev/train/*.jpg", "dev/test/b.jpg") == [T, X]
    assert splits("dev/test") == [T]
    assert splits("dev/more", "other") == [T, T]


def test_a_column_beats_the_tables_name_which_beats_the_folders(tmp_path):
    write(tmp_path, ["val/a.jpg", "val/b.jpg", "val/c.jpg"])
    tables = [
        table(tmp_path / "train.csv", "path,Split", [["val/a.jpg", ""], ["val/b.jpg", "Test"]]),
        table(tmp_path / "rest.csv", "path,subset", [["val/c.jpg", "hard"]]),
    ]
    assert [item.split for item in find_inputs(tables, PICTURES)] == [T, X, V]


def test_an_unknown_split_stops_the_build_with_advice_that_works(tmp_path):
    path = table(media(tmp_path, ["a.jpg", "b.jpg"]) / "all.csv", "path,split", [["a.jpg", "test"], ["b.jpg", "rest"]])
    with pytest.raises(UsageError, match=r"all.csv:3 has the split 'rest'.*--column split="):
        made(path, tmp_path / "out")
    assert made(path, tmp_path / "out", columns={"split": ""}).splits == {T: 2}


@pytest.mark.parametrize("mode", ["w", "w:gz"])
def test_inside_tars(mode, tmp_path):
    for name, members in {"a": ["x/val/cat/a.jpg"], "b": ["x/train/cat/b.jpg", "x/train/train/c.jpg"]}.items():
        write(tmp_path / "in", {f"{name}.tar": tar_bytes({each: content(each) for each in members}, mode)})
    made(tmp_path / "in", tmp_path / "both")
    assert (by_stem(tmp_path / "both"), by_stem(tmp_path / "both", "label")) == (
        {"a": V, "b": T, "c": T},
        {"a": 0, "b": 0, "c": 1},
    )
    assert made(tmp_path / "in/a.tar", tmp_path / "one").splits == {T: 1}


@pytest.mark.parametrize("mode", ["w", "w:gz"])
@pytest.mark.parametrize(
    "expected",
    [
        {"x/seg_test/cat/a.jpg": (X, "cat"), "x/seg_train/cat/b.jpg": (T, "cat"), "x/seg_train/dog/c.jpg": (T, "dog")},
        {"dev-other/cat/a.jpg": (V, "cat"), "train-clean-100/dog/b.jpg": (T, "dog")},
        {"test_tube/a.jpg": (T, "test_tube"), "train_station/b.jpg": (T, "train_station"), "cat/c.jpg": (T, "cat")},
    ],
)
def test_names_with_further_words_count_in_a_tar_as_in_a_folder(expected, mode, tmp_path):
    write(tmp_path, {"all.tar": tar_bytes(dict.fromkeys(expected, b"x"), mode)})
    for given in (tmp_path / "all.tar", write(tmp_path / "unpacked", list(expected))):
        found = {
            item.name.removeprefix("all.tar/"): (item.split, *item.labels) for item in find_inputs(given, PICTURES)
        }
        assert found == expected


@pytest.mark.parametrize("suffix", ["jsonl", "parquet"])
@pytest.mark.parametrize("recipe", ["mlm", "bert"])
def test_records_have_a_split_and_a_group(recipe, suffix, tmp_path):
    records = [{"text": f"a {n}\nb", "split": X if n % 10 == 9 else T, "author": n % 8} for n in range(60)]
    write(tmp_path, {"a.jsonl": "".join(json.dumps(record) + "\n" for record in records)})
    pq.write_table(pa.Table.from_pylist(records), tmp_path / "a.parquet")
    made(tmp_path / f"a.{suffix}", tmp_path / "out", recipe, holdout=0.5, holdout_by="author")
    places = sorted({about["position"] for _, about, _ in rows(tmp_path / "out")})
    found = {}
    for split, about, _ in rows(tmp_path / "out"):
        record = records[places.index(about["position"])]
        found.setdefault(X if record["split"] == X else record["author"], set()).add(split)
    assert found.pop(X) == {X}
    assert_apart(found, 8)
    with pytest.raises(UsageError, match="--holdout-by writer names no column"):
        made(tmp_path / f"a.{suffix}", tmp_path / "other", recipe, holdout=0.5, holdout_by="writer")


def test_an_append_goes_by_its_name_unless_the_dataset_had_that_name(tmp_path):
    media(tmp_path, ["train/a.jpg", "test/b.jpg", "more/test/c.jpg"])
    made(tmp_path / "train", tmp_path / "two")
    assert made(tmp_path / "test", tmp_path / "two", append=True).splits == {T: 1, X: 1}
    made(tmp_path / "test", tmp_path / "one")
    assert made(tmp_path / "more/test", tmp_path / "one", append=True).splits == {T: 2}


def test_published_splits_stay_and_their_copies_are_counted(tmp_path):
    names = [f"{split}/{split}{n}.jpg" for split in (T, X) for n in range(12)]
    media(tmp_path / "in", names, lambda name: "same" if name.endswith("t0.jpg") or "n0" in name else name)
    summary = made(tmp_path / "in", tmp_path / "out", holdout=0.5)
    assert (summary.splits[X], summary.splits[T] + summary.splits[V], summary.counts[COPIES]) == (12, 12, 1)
    assert summary.splits[V] > 0 and shardkit.verify(tmp_path / "out", workers=0).ok
    media(tmp_path / "in", ["test/again.jpg"], lambda _: "train/train1.jpg")
    assert made(tmp_path / "in", tmp_path / "out", append=True).counts[COPIES] == 2
    assert "test" in run(f"info {tmp_path / 'out'}")
    run(f"preview {tmp_path / 'out'} --split test -o {tmp_path / 'page.html'}")
    run(f"select {tmp_path / 'out'} --where \"split = 'test'\" -o {tmp_path / 'some'} --workers 0")
    assert len(shardkit.open(tmp_path / "some", X)) == 13


def test_a_file_in_two_published_tables_stays_in_both(tmp_path):
    media(tmp_path / "in", ["a.jpg", "b.jpg"])
    tables = [
        table(tmp_path / "in/train.csv", "path,label", [["a.jpg", 0], ["b.jpg", 1]]),
        table(tmp_path / "in/test.csv", "path,label", [["a.jpg", 0]]),
    ]
    for name, paths in {"named": tables, "found": tmp_path / "in"}.items():
        summary = made(paths, tmp_path / name)
        assert (summary.splits, summary.counts[COPIES]) == ({T: 2, X: 1}, 1)


def test_copies_share_a_split_wherever_they_lie(tmp_path):
    big = {
        n: content(n) + random.Random(n).randbytes(3_000_000 * (n < 2)) for n in range(16)
    }  # some span the blocks that are hashed
    write(tmp_path / "in", {f"{n}.jpg": data for n, data in big.items()})
    for name, mode in {"a.tar": "w", "b.tar.gz": "w:gz"}.items():
        write(tmp_path / "in", {name: tar_bytes({f"{n}.jpg": data for n, data in big.items()}, mode)})
    made(tmp_path / "in", tmp_path / "out", holdout=0.5, unit_size="1MB", max_failed=0)
    pq.write_table(pa.table({"image": list(big.values())}), tmp_path / "c.parquet")
    summary = made(tmp_path / "c.parquet", tmp_path / "out", append=True)
    assert (summary.rows, summary.dropped) == (64, {})
    assert_apart(sides(tmp_path / "out", int), 16)


def test_holdout_reads_no_more_than_a_plain_build(tmp_path):
    names = [f"{n}.jpg" for n in range(8)]
    write(media(tmp_path / "site", names), {"a.tar": tar_bytes({name: content(name) for name in names})})
    sent = []
    with web.serve(tmp_path / "site") as server:
        for holdout in (0, 0.5):
            server.sent.clear()
            made([f"{server.url}/{{0..7}}.jpg", f"{server.url}/a.tar"], tmp_path / str(holdout), holdout=holdout)
            sent.append(sorted(server.sent))
    assert sent[0] == sent[1] != []


def test_holdout_by_a_column_or_a_sidecars_key_also_in_an_append(tmp_path):
    for part, numbers in {"a": range(24), "b": range(24, 48)}.items():
        media(tmp_path / part, [f"{n}.jpg" for n in numbers])
    first = table(tmp_path / "a/list.csv", "path,Patient", [[f"{n}.jpg", n % 6] for n in range(24)])
    write(tmp_path / "b", {f"{n}.json": json.dumps({"patient": float(n % 6)}) for n in range(24, 48)})
    made(first, tmp_path / "out", holdout=0.01, holdout_by="patient")
    made(tmp_path / "b", tmp_path / "out", append=True)
    assert_apart(sides(tmp_path / "out", lambda stem: int(stem) % 6), 6)
    with pytest.raises(UsageError, match="--holdout-by nurse needs a column"):
        made(first, tmp_path / "other", holdout=0.5, holdout_by="nurse")
    with pytest.raises(UsageError, match="give that too"):
        made(first, tmp_path / "other", holdout_by="patient")


@pytest.mark.parametrize(("speakers", "is_few"), [(1, True), (2, True), (20, False)])
def test_speakers_are_kept_apart_and_too_few_are_told(speakers, is_few, tmp_path):
    media(tmp_path, [f"{n}.wav" for n in range(40)])
    path = table(tmp_path / "list.csv", "path,text,client_id", [[f"{n}.wav", "a", n % speakers] for n in range(40)])
    summary = made(path, tmp_path / "out", "s2t", holdout=0.1)
    assert any("speaker" in note and "too few" in note for note in summary.notes) == is_few
    groups = speakers if speakers > 1 else 40
    assert_apart(sides(tmp_path / "out", lambda stem: int(stem) % groups), groups)
    made(path, tmp_path / "mixed", "s2t", holdout=0.5, holdout_by="path")
    assert {T, V} in sides(tmp_path / "mixed", lambda stem: int(stem) % speakers).values()


def test_speakers_who_share_a_recording_share_a_split(tmp_path):
    media(tmp_path, [f"{n}.wav" for n in range(8)])
    lines = [[f"{n}.wav", k / 10, 0.3 + k / 10, "a", f"{n // 2}-{n % 2 + k}"] for n in range(8) for k in range(2)]
    summary = made(
        table(tmp_path / "l.csv", "path,start,end,text,speaker", lines), tmp_path / "out", "s2t", holdout=0.5
    )
    assert summary.rows == 16
    assert_apart(sides(tmp_path / "out", lambda stem: int(stem) // 2), 4)


def test_a_copy_under_another_speaker_is_left_out_of_one_split(tmp_path):
    media(tmp_path, [f"{n}.wav" for n in range(60)], lambda name: int(name[:-4]) % 20)
    lines = [[f"{n}.wav", "a", f"voice {n}"] for n in range(60)]
    first = made(table(tmp_path / "a.csv", "path,text,speaker", lines[:40]), tmp_path / "out", "s2t", holdout=0.5)
    before = by_stem(tmp_path / "out")
    second = made(table(tmp_path / "b.csv", "path,text,speaker", lines[40:]), tmp_path / "out", "s2t", append=True)
    assert 0 < sum(first.dropped.values()) == 40 - first.rows < sum(second.dropped.values()) == 60 - second.rows
    assert before.items() <= by_stem(tmp_path / "out").items()
    assert_apart(sides(tmp_path / "out", lambda stem: int(stem) % 20), 20)
    assert shardkit.verify(tmp_path / "out", workers=0).ok
