"""`shardkit inputs`, whose file builds the rows that its arguments would."""

import csv
import json
import random
import shlex
import shutil

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from shardkit.builders import find_inputs
from shardkit.builders._registry import built_in
from tests.support.changes import run
from tests.support.inputs import tar_bytes, write
from tests.support.layouts import CORPORA
from tests.support.resolved import by_stem, content, made, media, rows

FORMATS = ("csv", "parquet", "jsonl")


def listed(paths, recipe, file, more=""):
    run(f"inputs {shlex.join(map(str, paths))} --recipe {recipe} -o {file} {more}")
    return file


def assert_same_rows(paths, recipe, folder, suffix, **options):
    made(paths, folder / "direct", recipe, **options)
    made(listed(paths, recipe, folder / f"inputs.{suffix}"), folder / "listed", recipe, **options)
    assert rows(folder / "direct")
    assert rows(folder / "listed") == rows(folder / "direct")


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("layout", CORPORA)
def test_in_every_layout_the_file_builds_the_same_rows_and_holdout_parts_nothing(layout, seed, tmp_path):
    rng = random.Random(f"{layout} {seed}")
    corpus = CORPORA[layout](tmp_path / "in", rng)
    paths, recipe = rng.choice(corpus.arguments), corpus.recipe.replace("whisper", "s2t")
    files = {item.file.location: item for item in find_inputs(paths, built_in(recipe).accepts) if not item.file.in_tar}
    alike = {}
    for location, item in files.items() if seed else ():  # every other file becomes a copy of one before it
        if not item.cut and (first := alike.pop(item.file.suffix, None)):
            shutil.copyfile(first, location)
        elif not item.cut:
            alike[item.file.suffix] = location
    assert_same_rows(paths, recipe, tmp_path, FORMATS[rng.randrange(3)], holdout=0.5, max_failed="100%")

    splits, sides = by_stem(tmp_path / "direct"), {}
    for location, item in files.items():
        stem = item.file.name.rpartition("/")[2].rpartition(".")[0]
        expected = corpus.expected[stem]
        if expected.split != "train":
            assert splits.get(stem, expected.split) == expected.split
        elif stem in splits:
            speaker = expected.speaker if recipe == "s2t" else None
            with open(location, "rb") as file:
                for key in (file.read(), expected.group or speaker):
                    sides.setdefault(key, set()).add(splits[stem])
    sides.pop(None, None)
    speakers = {each.speaker for each in corpus.expected.values() if each.split == "train"}
    assert all(len(own) == 1 for key, own in sides.items() if {key} != speakers)  # one speaker cannot be kept apart


@pytest.mark.parametrize("suffix", FORMATS)
def test_odd_names_and_texts_survive(suffix, tmp_path):
    texts = {
        " lead.jpg": ["=1+1"],
        "-dash.jpg": ["'=quoted"],
        "line\nbreak.jpg": ["two\nlines"],
        "é,;.jpg": ['["a list"]'],
        '"q".jpg': ["one", "other; and, more"],
        "back\\slash.jpg": ["7"],
    }
    media(tmp_path / "in", texts)
    write(tmp_path / "in", {name[:-4] + ".json": json.dumps({"captions": own}) for name, own in texts.items()})
    assert_same_rows([tmp_path / "in"], "image", tmp_path, suffix)
    assert by_stem(tmp_path / "listed", "captions").keys() == {name[:-4] for name in texts}
    if suffix == "csv":
        with open(tmp_path / "inputs.csv", newline="") as file:
            assert not [cell for row in csv.reader(file) for cell in row if cell.lstrip()[:1] in tuple("=+-@")]


@pytest.mark.parametrize("suffix", FORMATS)
def test_members_of_tars_and_of_parquet_files_with_their_classes(suffix, tmp_path):
    names = ["train/owl/a.jpg", "train/ant/b.jpg", "val/owl/c.jpg"]
    write(tmp_path / "in", {"a.tar.gz": tar_bytes({name: content(name) for name in names}, "w:gz")})
    features = {"label": {"_type": "ClassLabel", "names": ["owl", "unused", "ant", "a, b"]}}
    cells = {"image": [content(n) for n in range(3)], "label": [2, 3, 0], "split": ["train", "train", "test"]}
    table = pa.table(cells, metadata={"huggingface": json.dumps({"info": {"features": features}})})
    pq.write_table(table, tmp_path / "in/b.parquet")
    assert_same_rows([tmp_path / "in"], "image", tmp_path, suffix)
    assert by_stem(tmp_path / "listed", "label") == {"a": 0, "b": 2, "c": 0, "000000": 2, "000001": 3, "000002": 0}


def test_corpora_keep_their_splits(tmp_path):
    write(tmp_path / "in", {"train.txt": "a b\nc d\n", "valid.txt": "e f\n", "more.jsonl": '{"text": "g h"}\n'})
    assert_same_rows([tmp_path / "in"], "mlm", tmp_path, "csv")
    assert by_stem(tmp_path / "listed") == {"train": "train", "more": "train", "valid": "validation"}


def test_speech_with_sidecars_cuts_and_many_rows_about_one_file(tmp_path):
    media(tmp_path, ["a.wav", "b.wav", "c.wav"])
    cuts = "".join(f"a.wav,{n / 100},0.3,a {'b ' * n}\n" for n in range(12))
    write(tmp_path, {"b.txt": "c [Music] d", "c.srt": "1\n00:00:00,000 --> 00:00:00,400\ne f\n"})
    write(tmp_path, {"list.csv": f"path,offset,duration,text\n{cuts}b.wav,,,\nc.wav,,,\n"})
    assert_same_rows([tmp_path / "list.csv"], "s2t", tmp_path, "csv")


def test_an_edited_file_builds_what_it_says(tmp_path):
    media(tmp_path / "in", ["cat/a.jpg", "cat/b.jpg", "dog/c.jpg"])
    write(tmp_path / "in", {"x.tar": tar_bytes({name: content(name) for name in ("cat/d.jpg", "dog/e.jpg")})})
    with open(listed([tmp_path / "in"], "image", tmp_path / "inputs.csv"), newline="") as file:
        a, _, c, d, _ = csv.DictReader(file)
    added = dict.fromkeys(a, "") | {"path": "new.jpg", "label": "ant"}
    with open(media(tmp_path, ["new.jpg"]) / "inputs.csv", "w", newline="", encoding="utf-8-sig") as file:
        writer = csv.DictWriter(file, list(a), delimiter=";")
        writer.writeheader()
        writer.writerows([a | {"label": "dog"}, c | {"split": "test"}, d | {"label": "ant", "split": "val"}, added])
    made(tmp_path / "inputs.csv", tmp_path / "out", strict=True)
    assert by_stem(tmp_path / "out") == {"a": "train", "c": "test", "d": "validation", "new": "train"}
    assert by_stem(tmp_path / "out", "label") == {"a": 1, "c": 1, "d": 0, "new": 0}


def test_it_shows_the_inputs_what_is_skipped_and_what_is_in_doubt(tmp_path):
    write(media(tmp_path, ["2023/cat/a.jpg", "2024/cat/b.jpg", "2024/dog/c.jpg"]), {"d.jpg.part": ""})
    said = run(f"inputs {tmp_path} --recipe image")
    assert all(
        words in said for words in ("2024/dog/c.jpg", "3 inputs (train 3)", "unfinished", "--layout class-paths")
    )
    assert "  2023/cat  " in run(f"inputs {tmp_path} --recipe image --layout class-paths")
    assert ".csv" in run(f"inputs {tmp_path} --recipe image -o {tmp_path}/a.xlsx", status=2)


def test_the_file_is_not_taken_for_an_input_of_its_folder(tmp_path):
    write(tmp_path / "text", {"a.txt": "a b\n"})
    write(media(tmp_path / "pictures", ["a.jpg"]), {"a.txt": "a"})
    for name, recipe in (("text", "mlm"), ("pictures", "image")):
        listed([tmp_path / name], recipe, tmp_path / name / "inputs.csv")
        summary = made(tmp_path / name, tmp_path / f"{name}-out", recipe)
        assert (summary.rows, [error.name for error in summary.failed]) == (1, ["inputs.csv"])
