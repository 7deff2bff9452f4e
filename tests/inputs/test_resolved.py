"""The texts and labels that every recipe gets, and the builds that stop because two readings remain."""

import json
import random

import numpy as np
import pytest

import shardkit
from shardkit import UsageError
from shardkit.builders import Accepts, File, Input, census, find_inputs
from shardkit.builders import media as toolkit
from tests.support import web
from tests.support.clips import finished
from tests.support.inputs import tar_bytes, write
from tests.support.layouts import video
from tests.support.resolved import by_stem, content, made, media

ANY = Accepts(toolkit.IMAGE_SUFFIXES | toolkit.AUDIO_SUFFIXES, frozenset({".txt", ".json", ".cls"}), join_rows=True)


def resolved(path, what):
    return {item.name: getattr(item, what) for item in find_inputs(path, ANY)}


@pytest.mark.parametrize(
    ("sidecar", "text", "expected"),
    [
        ("a.txt", "a cat\na pet\na cat\n", ("a cat", "a pet")),
        ("a.txt", "A cat sits.\nA pet sleeps.\n", ("A cat sits.", "A pet sleeps.")),
        ("a.txt", "A cat sits on\nthe mat.\n", ("A cat sits on the mat.",)),
        ("a.txt", "A cat.\n\nIt sleeps.\n", ("A cat. It sleeps.",)),
        ("a.txt", "0 0.5 0.5 0.1 0.2\n12 0.1 0.2 0.3 0.4 0.5 0.6\n", ()),
        ("a.txt", "1984", ("1984",)),
        ("a.en.txt", "another thing", ()),
        ("a.json", '{"Caption": ["one", null, "two"]}', ("one", "two")),
        ("a.json", '{"text": "said", "segments": []}', ()),
        ("a.info.json", '{"caption": "a title"}', ()),
    ],
)
def test_texts_of_sidecars(sidecar, text, expected, tmp_path):
    assert resolved(write(tmp_path, {"a.jpg": "", sidecar: text}), "texts") == {"a.jpg": expected}


@pytest.mark.parametrize(
    ("header", "cells", "texts", "labels"),
    [
        ("text\tlabel", '["a", "b"]\t["x", 3]', ("a", "b"), ("x", "3")),
        ("captions\tlabels", "['it', \"it's\"]\tx, y|z", ("it", "it's"), ("x", "y", "z")),
        ("text\tclass", "[laughs] so\ttench, Tinca tinca", ("[laughs] so",), ("tench, Tinca tinca",)),
        ("caption_1\tcaption_2\tcategory", "a\tb\t2.0; x", ("a", "b"), ("2", "x")),
        ("text\tlabel", "[1]\t", ("[1]",), ()),
    ],
)
def test_cells(header, cells, texts, labels, tmp_path):
    write(tmp_path, {"cat/a.jpg": "", "cat/a.cls": "own", "l.tsv": f"path\t{header}\ncat/a.jpg\t{cells}\n"})
    (item,) = find_inputs(tmp_path / "l.tsv", ANY)
    assert (item.texts, item.labels) == (texts, labels)


@pytest.mark.parametrize(
    "expected",
    [
        {"a.jpg": None, "images/b.jpg": None},
        {"cat/images/a.jpg": "cat", "dog/images/b.jpg": "dog", "c.jpg": None},
        {"bus/a.jpg": "bus", "train/b.jpg": "train"},
        {"x/train/cat/a.jpg": "cat", "x/train/dog/b.jpg": "dog", "x/test/c.jpg": None},
    ],
)
def test_labels_of_folders(expected, tmp_path):
    assert resolved(write(tmp_path, list(expected)), "labels") == {k: (v,) if v else () for k, v in expected.items()}


def test_all_the_inputs_decide(tmp_path):
    names = [f"{n:03}.jpg" for n in range(500)]
    write(tmp_path, names)
    write(tmp_path, {name[:-3] + "txt": "a" for name in names[240:]} | {"499.cls": "x\ny", "300.cls": "z"})
    found = census(find_inputs(tmp_path, ANY))
    assert (found.inputs, found.with_texts, found.with_labels) == (500, 260, 2)
    assert (found.classes, found.multi_label, found.example) == (("x", "y", "z"), True, "240.txt")


@pytest.mark.parametrize(
    ("early", "texts", "classes"),
    [({"text": "a cat"}, True, ("x", "y")), ({}, False, ("x", "y")), ({"label_classes": ("y",)}, False, ("y", "x"))],
)
def test_the_last_of_many_tars_counts(early, texts, classes):
    member = File("0.tar/a.jpg", "0.tar", 1, 512)
    late = Input("9.tar/a.jpg", member, columns={"label": "x; y"})
    found = census([Input(member.name, member, columns=early)] * 10_001 + [late], texts=texts)
    assert (found.inputs, found.with_labels, found.classes, found.multi_label) == (10_002, 1, classes, True)


def test_a_few_captions_cost_no_pictures(tmp_path):
    write(media(tmp_path / "in", ["cat/a.jpg", "cat/b.jpg", "cat/c.jpg"]), {"cat/b.txt": "blurred"})
    with pytest.raises(UsageError, match=r"caption for only 1 of the 3 inputs, such as cat/b.txt.*target=nothing"):
        made(tmp_path / "in", tmp_path / "out")
    summary = made(media(tmp_path / "in", ["dog/d.jpg"]), tmp_path / "out")
    assert summary.rows == 4 and any("cat/b.txt" in note for note in summary.notes)


@pytest.mark.parametrize(
    ("names", "layout", "labels", "splits"),
    [
        (["2023/cat/a", "2024/cat/b", "2024/dog/c"], "class-folders", [0, 0, 1], {"train": 3}),
        (["church/in/a", "garage/in/b", "garage/out/c"], "class-paths", [0, 1, 2], {"train": 3}),
        (["cat/a", "cat/young/b", "dog/c"], "class-paths", [0, 1, 2], {"train": 3}),
        (["invalid/a", "valid/b"], "class-folders", [0, 1], {"train": 2}),
        (["cat/a", "dog/b", "val/dog/c"], "split-folders", [0, 1, 1], {"train": 2, "validation": 1}),
    ],
)
def test_folders_with_two_readings(names, layout, labels, splits, tmp_path):
    media(tmp_path / "in", [f"{name}.jpg" for name in names])
    with pytest.raises(UsageError, match=f"--layout {layout}"):
        made(tmp_path / "in", tmp_path / "out")
    assert made(tmp_path / "in", tmp_path / "out", layout=layout).splits == splits
    assert by_stem(tmp_path / "out", "label") == dict(zip("abc", labels, strict=False))
    assert made(tmp_path / "in", tmp_path / "plain", settings={"target": "nothing"}).rows == len(names)


@pytest.mark.parametrize(
    ("text", "advice", "columns", "key", "expected"),
    [
        ("path,description\na.jpg,a cat\nb.jpg,a dog", "text='description'", {"text": "description"}, "text", "a cat"),
        ("path,species\na.jpg,cat\nb.jpg,dog", "label='species'", {"label": "species"}, "label", "cat"),
        ("a.jpg\ta cat\nb.jpg\ta dog", "text=2", {"text": "2"}, "text", "a cat"),
        ('path,class\na.jpg,"cat,dog"\nb.jpg,dog', "labels=NAME", {"labels": "class"}, "label", ["cat", "dog"]),
        ('path,class\na.jpg,"cat,dog"\nb.jpg,dog', "label=NAME", {"label": "class"}, "label", "cat,dog"),
    ],
)
def test_columns_with_two_readings(text, advice, columns, key, expected, tmp_path):
    path = write(media(tmp_path, ["a.jpg", "b.jpg"]), {"l.csv": text}) / "l.csv"
    with pytest.raises(UsageError, match=f"--column {advice}"):
        made(path, tmp_path / "out")
    made(path, tmp_path / "out", columns=columns)
    about = shardkit.open(tmp_path / "out").describe(0)
    assert (about["captions"][0] if key == "text" else about[key]) == expected


def test_a_chosen_column_displaces_the_usual_one_and_must_exist(tmp_path):
    text = "thumb,big,text,title,start\na.jpg,b.jpg,old,new,x\n"
    path = write(media(tmp_path, ["a.jpg", "b.jpg"]), {"l.csv": text}) / "l.csv"
    made(path, tmp_path / "out", columns={"path": "big", "text": "Title", "start": ""})
    about = shardkit.open(tmp_path / "out").describe(0)
    assert (about["source"], about["captions"]) == ("b.jpg", ["new"])
    for columns, message in [({"text": "name"}, "names no column of l.csv"), ({"colour": "a"}, "one of the roles")]:
        with pytest.raises(UsageError, match=message):
            made(path, tmp_path / "other", columns=columns)
    with pytest.raises(UsageError, match="there is no layout 'imagenet'; there are audiocaps"):
        made(path, tmp_path / "other", layout="imagenet")


@pytest.mark.parametrize("recipe", ["image", "vit"])
def test_class_numbers_hold_through_a_limit_and_appends(recipe, tmp_path):
    (media(tmp_path / "in", ["cat/a.jpg", "owl/b.jpg"]) / "dog").mkdir()
    made(tmp_path / "in", tmp_path / "out", recipe, limit=1)
    loader = shardkit.Loader(shardkit.open(tmp_path / "out"), 1, epochs=1)
    state = loader.state_dict()
    made(media(tmp_path / "in", ["ant/c.jpg", "dog/d.jpg"]), tmp_path / "out", recipe, append=True)
    assert by_stem(tmp_path / "out", "label") == {"a": 0, "d": 1, "b": 2, "c": 3}
    assert shardkit.open(tmp_path / "out").settings["classes"] == ["cat", "dog", "owl", "ant"]
    assert shardkit.verify(tmp_path / "out", workers=0).ok
    (resumed := shardkit.Loader(shardkit.open(tmp_path / "out"), 1, epochs=1)).load_state_dict(state)
    assert len(list(resumed)) == 1
    with pytest.raises(shardkit.ShardkitError, match="not among the classes"):  # a folder named after its day
        made(media(tmp_path / "tuesday", ["e.jpg"]), tmp_path / "out", recipe, append=True)


def test_classes_that_the_user_gave_are_not_extended(tmp_path):
    made(media(tmp_path / "in", ["cat/a.jpg", "dog/b.jpg"]), tmp_path / "out", settings={"classes": ["dog", "cat"]})
    summary = made(media(tmp_path / "in", ["ant/c.jpg", "dog/d.jpg"]), tmp_path / "out", append=True)
    assert [error.name for error in summary.failed] == ["ant/c.jpg"]
    assert by_stem(tmp_path / "out", "label") == {"a": 1, "b": 0, "d": 0}


@pytest.mark.parametrize(("recipe", "suffix"), [("image", "jpg"), ("video", "mp4"), ("clap", "wav")])
@pytest.mark.parametrize("classes", ["abc", "012"])
def test_several_labels(recipe, suffix, classes, tmp_path):
    for n in range(4):
        name = f"{n}.{suffix}"
        write(tmp_path, {name: video(random.Random(n)) if recipe == "video" else content(n, name)})
    a, b, c = classes
    write(tmp_path, {"l.csv": f'path,labels\n0.{suffix},"{c},{a}"\n1.{suffix},{b}\n2.{suffix},{a};{b}\n'})
    made(tmp_path / "l.csv", tmp_path / "out", recipe, strict=True)
    hot = np.stack(
        [each["class_label" if recipe == "clap" else "labels"] for each in finished(shardkit.open(tmp_path / "out"))]
    )
    assert (hot.tolist(), hot.dtype.kind) == ([[1, 0, 1], [0, 1, 0], [1, 1, 0]], "f")
    assert shardkit.verify(tmp_path / "out", workers=0).ok
    with pytest.raises(UsageError, match="Build it again"):
        made(write(tmp_path, {"m.csv": f"path,labels\n3.{suffix},9"}) / "m.csv", tmp_path / "out", recipe, append=True)


def test_tars_of_classes(tmp_path):
    for name in ("n01440764", "n01443537"):
        write(tmp_path / "in", {f"{name}.tar": tar_bytes({f"{name}_1.JPEG": content(name)})})
    made(tmp_path / "in", tmp_path / "out")
    assert by_stem(tmp_path / "out", "label") == {"n01440764_1": 0, "n01443537_1": 1}


@pytest.mark.parametrize(
    "form", ["url,name\n{url},a.jpg", "{url}\ta", "image,id\n{url},a", '{{"image": "{url}", "name": "a.jpg"}}']
)
def test_an_address_beside_a_local_file_is_not_contacted(form, tmp_path):
    with web.serve(write(tmp_path / "site", ["a.jpg"])) as server:
        name = "l.jsonl" if form.startswith("{{") else "l.csv"
        write(tmp_path, {"a.jpg": "here", name: form.format(url=f"{server.url}/a.jpg")})
        (item,) = find_inputs(tmp_path / name, Accepts(toolkit.IMAGE_SUFFIXES, columns=("text", "path")))
        assert (item.file.read(9), server.headers) == (b"here", [])


def test_points_mark_thousands_where_commas_mark_decimals(tmp_path):
    write(
        tmp_path, {"a.wav": "", "de.csv": "path;start;end\na.wav;1.500;1.508,5\n", "en.csv": "path;start\na.wav;1.500"}
    )
    cuts = [resolved(tmp_path / name, "cut")["a.wav"] for name in ("de.csv", "en.csv")]
    assert [(cut.start_s, cut.end_s) for cut in cuts] == [(1500, 1508.5), (1.5, None)]


def test_a_group_or_a_label_that_could_be_1_or_1000(tmp_path):
    media(tmp_path, ["a.jpg", "b.jpg", "c.jpg"])
    write(tmp_path, {"de.csv": "path;holdout_group;label\na.jpg;1;1\nb.jpg;1.000;1.000\nc.jpg;1.0;2"})
    first, second, third = resolved(tmp_path / "de.csv", "group").values()
    assert first == third != second
    with pytest.raises(UsageError, match=r"'1.000' may separate thousands"):
        made(tmp_path / "de.csv", tmp_path / "out")
    write(tmp_path, {"en.csv": "path,label\na.jpg,1.000\nb.jpg,0.000"})
    made(tmp_path / "en.csv", tmp_path / "out")
    assert by_stem(tmp_path / "out", "label") == {"a": 1, "b": 0}


def test_a_json_sidecars_cells_lie_under_the_tables(tmp_path):
    write(tmp_path, {"a.jpg": "", "a.json": json.dumps({"x": 1, "y": 2}), "l.csv": "path,x,y\na.jpg,,3"})
    assert resolved(tmp_path / "l.csv", "cells") == {"a.jpg": {"x": 1, "y": "3"}}
