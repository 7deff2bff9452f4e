"""`shardkit update`. The oracle is a fresh build from the corrected inputs."""

import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import shardkit
from shardkit._storage.objects import ObjectStore
from shardkit.builders import InputError, Row
from tests.fresh.test_whisper import MARKS, toy_model
from tests.support.changes import TAGGED, Tagged, assert_sound, build_tagged, run, write_inputs
from tests.support.clips import noise, word_tokenizer, write_records, write_wav
from tests.support.fresh import WORDS, cloud
from tests.support.media import make_video
from tests.support.pinned import unpacked

TEXTS = ["a cat", "the dog", "a red cat", "one dog", "two", "the blue cat"]
LABELS = ["cat", "dog", "cat", "dog", "cat", "dog"]
LONGER = "the green dog runs a red cat sits one two three"
PICTURES = "--set image_height=16 --set image_width=16 --set patch_size=8 --set seq_length=16"
RECIPES = {  # the suffix of their inputs, and their options
    "image": ("png", "--set stored_size=80,80 --set pixels=exact --set size=16 --shard-size 70kB"),
    "video": ("mp4", "--set stored_size=16,16 --set size=16 --set frames=2"),
    "whisper": ("wav", "--language en --set n_mels=80"),
    "clap": ("wav", "--set sample_rate=16000 --set clip_samples=4000 --views 3"),
    "tts": ("wav", "--set min_dur=0 --set random_text_segment=true --set piece_tokens=1,3 --set num_stop_tokens=9"),
    "clip": ("png", PICTURES),
    "vilt": ("png", f"{PICTURES} --set random_crop=true --views 3"),
    "dalle": ("png", f"{PICTURES} --set codes_per_image=2"),
    "s2t": ("wav", "--set max_audio_frames=100 --set specaugment=true --views 2"),
    "vit": ("png", PICTURES.removesuffix(" --set seq_length=16")),
}


def tokenizers(recipe):
    """Two, of which the second needs wider ids."""
    if recipe == "whisper":
        return toy_model(Path("small")), toy_model(Path("large"), MARKS[::-1], first_mark=300)
    marks, first = ("[CLS]", "[SEP]"), ("[PAD]", "[MASK]")
    more = [*(f"unused{number}" for number in range(300)), *WORDS]
    return word_tokenizer("small.json", WORDS, marks, first), word_tokenizer("large.json", more, marks, first[::-1])


def inputs(recipe, **columns):
    """A table with these columns, and a file for each of its lines."""
    suffix, folder = RECIPES[recipe][0], Path("inputs")
    folder.mkdir(exist_ok=True)
    lines = [dict(zip(columns, cells, strict=True)) for cells in zip(*columns.values(), strict=True)]
    for number, line in enumerate(lines):
        line |= {"path": f"{number}.{suffix}"} | ({"codes": [number, 7]} if recipe == "dalle" else {})
        if (path := folder / line["path"]).exists():
            continue
        if suffix == "png":
            cloud(number).save(path)
        elif suffix == "wav":
            write_wav(path, noise(4000 + 900 * number, number), 16000)
        else:
            make_video(path, 0.5 + number / 4, audio=None)
    return write_records(folder / "table.jsonl", lines)


def build(recipe, out, more="", **columns):
    run(f"build {inputs(recipe, **columns)} -o {out} --recipe {recipe} --workers 0 {RECIPES[recipe][1]} {more}")
    return out


def update(lines, more="--on source", status=0, dataset="out"):
    return run(f"update {dataset} --table {write_records(Path('new.jsonl'), lines)} --workers 0 {more}", status)


def contents(path):
    """By source: each view's stored arrays and description, and the line of the table."""
    ds = shardkit.open(path)
    found = {"finish": ds._manifest.finish, "layout": {key: str(value.dtype) for key, value in ds[0].items()}}
    for row, line in enumerate(ds.table().to_pylist()):
        examples = [ds.get(row, view) for view in range(ds.views)]
        arrays = [
            {key: own[key].tolist() for key in own if key not in ("seed", "clip", "clip/start")} for own in examples
        ]
        described = [ds.describe(row, view) | {"id": None} for view in range(ds.views)]
        found[line["source"]] = arrays, described, {key: line[key] for key in line if key not in ("row", "id")}
    return found


def column(name, dataset="out", **options):
    table = shardkit.open(dataset, **options).table().sort_by("source")
    return table[name].to_pylist()


def changed(values, **at):
    return [at.get(f"_{place}", value) for place, value in enumerate(values)]


def assert_verifies(path):
    assert shardkit.verify(path, workers=0).problems == []


@pytest.mark.parametrize("recipe", [name for name in RECIPES if name != "vit"])
def test_a_new_text_and_a_new_tokenizer_give_what_a_new_build_gives(recipe):
    (small, large), suffix, texts = (
        tokenizers(recipe),
        RECIPES[recipe][0],
        TEXTS[: 5 if recipe in ("image", "vilt") else 2],
    )
    build(recipe, "out", f"--tokenizer {small}", text=texts)
    before, ids = contents("out"), column("id")
    corrected = changed(texts, _1=LONGER)
    build(recipe, "corrected", f"--tokenizer {small}", text=corrected)
    build(recipe, "encoded", f"--tokenizer {large}", text=corrected)
    Path("inputs").rename("hidden")

    assert "Updated 1 row" in update([{"id": ids[1], "text": LONGER}, {"id": ids[0], "text": texts[0]}], "--on id")
    assert contents("out") == contents("corrected") != before
    run(f"update out --tokenizer {large} --workers 0")
    assert contents("out") == contents("encoded") != contents("corrected")
    assert "up to date" in run(f"update out --tokenizer {large}")
    assert column("id") == ids and shardkit.open("out").version == 3
    assert shardkit.open("out", version=1).asset("tokenizer.json") == shardkit.open("corrected").asset("tokenizer.json")
    assert_verifies("out")

    Path("hidden").rename("inputs")
    run(f"build {inputs(recipe, text=[*texts, 'a dog'])} -o out --append --workers 0")
    run(f"build {inputs(recipe, text=[*corrected, 'a dog'])} -o encoded --append --workers 0")
    assert contents("out") == contents("encoded") and f"{len(texts)}.{suffix}" in contents("out")


@pytest.mark.parametrize("recipe", ["image", "vit", "clap"])
def test_a_new_label_gives_what_a_new_build_gives(recipe):
    more = f"--tokenizer {tokenizers(recipe)[0]}" if recipe == "clap" else ""
    build(recipe, "out", more, label=LABELS)
    build(recipe, "fresh", more, label=changed(LABELS, _0="dog", _1="cat"))
    first, second = column("source")[:2]
    update([{"source": first, "label": "dog"}, {"source": second, "label": "0"}])
    assert contents("out") == contents("fresh")
    assert "numbers no class" in update([{"source": first, "label": 2}], status=1)
    if recipe == "clap":
        assert "'eel', which the dataset's classes lack" in update([{"source": first, "label": "eel"}], status=2)
        return
    assert "new classes, numbered from 2: 'eel'" in update([{"source": first, "label_name": "eel"}])
    run(f"build {inputs(recipe, label=[*LABELS, 'eel'])} -o out --append --workers 0")
    assert column("label") == [2, 0, 0, 1, 0, 1, 2]
    assert sorted(int(example["label"]) for example in shardkit.open("out").all_views())[-1] == 2
    assert_verifies("out")


def test_several_labels_and_classes_that_the_user_listed():
    more = "--set classes=[cat,dog,eel]"
    build("image", "out", more, label=[["cat", "dog"], ["cat"], ["dog"]])
    build("image", "fresh", more, label=[["eel"], ["cat", "eel"], ["dog"]])
    update([{"source": "0.png", "label": [2]}, {"source": "1.png", "label": "cat;eel"}])
    assert [own[:2] for own in list(contents("out").values())[2:]] == [
        own[:2] for own in list(contents("fresh").values())[2:]
    ]
    assert column("label_name") == column("label_name", "fresh")
    assert "row 1: label not among the classes" in update([{"source": "0.png", "label": "fox"}], status=1)


@pytest.fixture
def captioned():
    """Six pictures in two shards, with an added number and an added array."""
    build("image", "out", f"--tokenizer {tokenizers('image')[0]}", caption=TEXTS, rank=range(6), license="abcdef")
    added = [{"source": f"{n}.png", "score": n / 10, "votes": n, "vector": [n, 0.5], "note": "=1"} for n in range(6)]
    run(f"add out --table {write_records(Path('added.jsonl'), added)} --on source")


def in_batches(name, dataset="out"):
    ds = shardkit.open(dataset)
    return [ds[row][name].tolist() for row in np.argsort(ds.table()["source"].to_pylist())]


def edit_csv(path, source, **cells):
    with open(path, newline="") as file:
        lines = [line | cells if line["source"] == source else line for line in csv.DictReader(file)]
    with open(path, "w", newline="") as file:
        writer = csv.DictWriter(file, list(lines[0]))
        writer.writeheader()
        writer.writerows(lines)


def test_a_file_of_rows_changes_only_its_edited_cells(captioned):
    for name in ("rows.parquet", "rows.jsonl", "rows.csv"):
        run(f"rows out -o {name}")
        assert "up to date" in run(f"update out --table {name} --on id")
    before = contents("out")
    edit_csv("rows.csv", "1.png", caption="a blue dog", rank="1.5", license="", score="", votes="9", note="x")
    edit_csv("rows.csv", "4.png", captions='["one", "two"]')
    assert "Updated 2 rows of out as version 3" in run("update out --table rows.csv --on id")
    assert "up to date" in run("update out --table rows.csv --on id")
    after = contents("out")
    assert [key for key in before if key[0].isdigit() and after[key][1:] != before[key][1:]] == ["1.png", "4.png"]
    new = {"captions": ["a blue dog"], "caption": "a blue dog", "text": "a blue dog", "rank": 1.5, "license": None}
    assert after["1.png"][2] == before["1.png"][2] | new | {"score": None, "votes": 9, "note": "x"}
    assert in_batches("votes") == [0, 9, 2, 3, 4, 5] and np.isnan(in_batches("score")[1])
    assert in_batches("captions/length") == [1, 1, 1, 1, 2, 1]

    # The file's `text` is now out of date, and must not undo the correction.
    edit_csv("rows.csv", "2.png", caption="a dog")
    assert "has an earlier text in" in run("update out --table rows.csv --on id", 1)
    run("rows out -o rows.csv")
    edit_csv("rows.csv", "1.png", caption=TEXTS[1], captions=TEXTS[1], text=TEXTS[1])
    assert "Updated 1 row" in run("update out --table rows.csv --on id")
    update([{"source": "0.png", "vector": [7, 8]}])
    assert in_batches("vector")[:2] == [[7, 8], [1, 0.5]]
    assert "up to date" in update([{"source": "1.png", "vector": [1, 0.5]}])
    assert_verifies("out")


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        (["SOURCE,Score ,VOTES", "0.png,1.125,1000", "1.png,2.5,7"], ([1.125, 2.5], [1000, 7])),
        (["source;score;votes", "0.png;2,375;1", "1.png;0,125;7,0"], ([2.375, 0.125], [1, 7])),
        (["source;score", "0.png;2,3750"], ([2.375, 0.1], [0, 1])),
        (["source;score", "0.png;2,375"], "row 1: has the score 2,375, which may be"),
        (["source;votes", "0.png;7", "1.png;1.000"], "row 2: has the votes 1.000, which may be"),
        (["source;score;rank", "0.png;1.200;0,5"], "row 1: has the score 1.200, which may be"),
        (["source,score", "0.png,1.125", "1.png,n/a"], "row 2: has a wrong score"),
    ],
)
def test_headers_and_numbers_as_spreadsheets_write_them(captioned, lines, expected):
    Path("new.csv").write_text("\n".join(lines))
    said = run("update out --table new.csv --on source --workers 0", int(isinstance(expected, str)))
    assert expected in said if isinstance(expected, str) else (column("score")[:2], column("votes")[:2]) == expected


def test_a_bad_line_changes_nothing(captioned):
    files = sorted(Path("out").rglob("*"))
    for cells, status, message in [
        ({"text": " "}, 1, "new.jsonl, row 2: has an empty text"),
        ({"text": "a", "caption": "the"}, 1, "has different texts"),
        ({"height": 5}, 1, "changes height, which cannot be updated"),
        ({"captions_length": 5}, 1, "changes captions_length, which cannot be updated"),
        ({"split": "test"}, 1, "changes split, which cannot be updated"),
        ({"rank": "high"}, 1, "has a wrong rank"),
        ({"votes": 0.5}, 1, "batches hold it as int32"),
        ({"votes": None}, 1, "batches hold it as int32"),
        ({"vector": [1]}, 1, "batches hold it as float32 [2]"),
        ({"other": 1}, 2, "has no column 'other'"),
    ]:
        good = {"text": "a", "caption": "a", "height": 48, "captions_length": 1, "split": "train", "vector": [1, 1]}
        lines = [{"source": "0.png"} | {name: good.get(name, 7) for name in cells}, {"source": "5.png"} | cells]
        assert message in update(lines, status=status)
    assert sorted(Path("out").rglob("*")) == files


def test_speech_keeps_its_order_and_its_buckets_fit_a_longer_text():
    build("whisper", "out", f"--tokenizer {tokenizers('whisper')[0]}", text=TEXTS)

    def batches():
        return list(shardkit.Loader(shardkit.open("out"), tokens_per_batch=120, buckets=3, epochs=1))

    before = [batch["row"].tolist() for batch in batches()]
    assert "too long a text" in update([{"source": "0.wav", "text": "a" * 500}], status=1)
    assert "several texts" in update([{"source": "0.wav", "text": ["a", "b"]}], status=1)
    update([{"source": "0.wav", "text": "a" * 400, "language": "German"}])
    assert [batch["row"].tolist() for batch in batches()] == before
    assert max(int(batch["tokens/length"].max()) for batch in batches()) == 404
    assert column("language")[:2] == ["de", "en"]


SAID = ["Oh, a cat sat.", "It ran off", "- and hid."]


def build_stamped(out, tokenizer, cues, language="en"):
    """A clip with a cue for each (text, start, end)."""
    Path("timed").mkdir(exist_ok=True)
    write_wav(Path("timed/a.wav"), noise(96000), 16000)
    blocks = (f"1\n00:00:0{start},000 --> 00:00:0{end},000\n{text}\n" for text, start, end in cues)
    Path("timed/a.srt").write_text("\n".join(blocks))
    options = f"--language {language} --set n_mels=80 --set timestamps=true --set fix_sync=false --workers 0"
    run(f"build timed -o {out} --recipe whisper --tokenizer {tokenizer} {options}")
    return contents(out)


@pytest.mark.parametrize(
    ("language", "before", "cues"),
    [
        ("en", SAID, [("Oh, the old dog sat.", 0, 1), ("It flew away", 2, 3), ("- and hid.", 4, 5)]),
        ("en", SAID, [("oh a cat sat", 0, 1), ("it ran off,", 2, 3), ("- And hid well", 4, 5)]),
        ("en", SAID, [("Oh, a cat sat.", 0, 1), ("- and hid.", 4, 5)]),
        ("en", SAID, [("Oh, a cat sat. Then it ran off", 0, 3), ("- and hid.", 4, 5)]),
        ("en", SAID, [("Oh, a cat sat. Now he ran off", 0, 3), ("- and hid.", 4, 5)]),
        ("en", SAID, [("Something else entirely", 0, 5)]),
        ("ja", ["猫が来た", "犬は寝る", "鳥も"], [("猫が来た", 0, 1), ("犬はよく眠る", 2, 3), ("鳥も", 4, 5)]),
    ],
)
def test_time_stamps_stay_with_their_words(language, before, cues):
    small, large = toy_model(Path("small")), toy_model(Path("large"), first_mark=300)
    build_stamped("out", small, zip(before, (0, 2, 4), (1, 3, 5), strict=True), language)
    corrected, encoded = build_stamped("new", small, cues, language), build_stamped("other", large, cues, language)
    said = update([{"source": "a.wav", "text": column("text", "new")[0]}])
    assert contents("out") == corrected and ("phrases joined" in said) == (cues[0][2] > 1)
    run(f"update out --tokenizer {large} --workers 0")
    assert contents("out") == encoded != corrected
    assert_verifies("out")


def test_a_row_keeps_its_length_bin(captioned):
    update([{"source": "0.png", "text": WORDS}])
    run("remove out --where \"source = '1.png'\" --purge")
    loader = shardkit.Loader(shardkit.open("out"), tokens_per_batch=24, epochs=1)
    lengths = [n for batch in loader for n in batch["captions/length"][batch["valid"]].tolist()]
    assert sorted(lengths) == [1, 1, 1, 1, 12] and loader.shapes[0].batch_size == 2
    with pytest.raises(shardkit.ShardkitError, match="purged"):
        shardkit.open("out", version=1)
    assert_verifies("out")


def test_a_column_that_tts_passes_on():
    more = "--set add_columns=[speed,voice]"
    build("tts", "out", more, text=TEXTS[:2], speed=[1.5, 2.5], voice="ab")
    build("tts", "fresh", more, text=TEXTS[:2], speed=[1.5, 4.0], voice="ac")
    update([{"source": "1.wav", "speed": 4, "voice": "c"}])
    assert contents("out") == contents("fresh")


def test_a_cell_with_the_texts_of_several_rows_is_not_one_rows_text():
    build("clip", "out", f"--tokenizer {tokenizers('clip')[0]}", caption=[TEXTS[:2]])
    first = column("id")[0]
    assert "give that in `text`" in update([{"id": first, "caption": "a"}], "--on id", 1)
    update([{"id": first, "text": "a"}], "--on id")
    assert column("text") == ["a", TEXTS[1]]


def test_a_text_that_is_too_long_for_the_new_tokenizer_must_be_removed():
    words = word_tokenizer("words.json", WORDS, first=[f"<|{mark}|>" for mark in MARKS])
    build("whisper", "out", f"--tokenizer {words}", text=["a", "three " * 100])
    line = f"update out --tokenizer {tokenizers('whisper')[0]} --workers 0"
    assert "the row of 1.wav: too long a text" in run(line, 1)
    run("remove out --where \"source = '1.wav'\"")
    run(line)
    assert_verifies("out")


def test_negatives_come_from_served_rows():
    build("vilt", "all", f"--tokenizer {tokenizers('vilt')[0]}", text=TEXTS)
    run("select all --where 'row < 3' -o out")
    update([{"source": "0.png", "text": LONGER}])
    assert {int(example["shown_row"]) for example in shardkit.open("out").all_views()} <= {0, 1, 2}
    assert column("text", "all") == TEXTS


def test_in_a_bucket_no_pixel_is_fetched_or_sent(captioned, s3, monkeypatch):
    url, moved = s3.upload("out", "all"), []
    run(f"select {url} --where 'rank > 0' -o {s3.url}/some")

    def logged(method):
        return lambda store, name, *more, **options: moved.append(name) or method(store, name, *more, **options)

    for method in ("download", "put", "read"):
        monkeypatch.setattr(ObjectStore, method, logged(getattr(ObjectStore, method)))
    lines = [{"source": "1.png", "text": LONGER, "votes": 9}]
    update(lines, dataset=f"{s3.url}/some")
    run(f"update {s3.url}/some --tokenizer large.json --workers 0")
    assert any("/captions/" in name for name in moved) and not any("/image/" in name for name in moved)
    update(lines)
    run("update out --tokenizer large.json --workers 0")
    assert contents(f"{s3.url}/some") == {key: own for key, own in contents("out").items() if key != "0.png"}
    assert len({path.stat().st_ino for path in Path("out/shards").glob("*/image/c/0/0/0/0")}) == 2
    assert column("text", url) == TEXTS


class Relabelled(Tagged):
    """Its label is a number to add to `number`."""

    def updatable(self):
        return {"label": ["number", "draw"]}

    def update(self, row, cells, job):
        if not cells["label"][0].isdecimal():
            raise InputError(job.name, "no number")
        return Row({"number": row.values["number"] + int(cells["label"][0])}, {"added": cells["label"][0]})


def test_a_custom_recipe_takes_part_and_others_update_plain_columns(out):
    lines = [{"source": "1.num", "label": 10}]
    assert "--append --replace" in update(lines, status=1)
    assert "--append --replace" in update(lines, f"--on source --recipe {TAGGED}", 1)
    assert "build it again" in run(f"update out --tokenizer any --recipe {TAGGED}", 2)
    assert "Updated 4 rows" in update([{"source": "1.num", "license": "none"}])
    update(lines, f"--on source --recipe {__name__}:Relabelled")
    ds = shardkit.open("out")
    rows = ds.table("license = 'none'")["row"].to_pylist()
    assert sorted((int(ds[row]["number"]), int(ds[row]["draw"]) // 1000) for row in rows) == [
        (n, n) for n in range(110, 114)
    ]
    assert ds.describe(rows[0])["added"] == "10"
    assert_sound("out")
    build_tagged(write_inputs(Path("inputs"), [7]), "out", "--append")
    assert column("license")[:5] == ["none"] * 4 + ["own"]


def test_a_column_of_each_source_and_a_writers_origins():
    Path("a.jsonl").write_text("".join(json.dumps({"text": t, "grade": n}) + "\n" for n, t in enumerate(TEXTS)))
    run(f"build a.jsonl -o out --recipe lm --set full_sentences=true --tokenizer {tokenizers('lm')[0]} --workers 0")
    table = shardkit.open("out").table()
    update([{"position": table["position"][0][1].as_py(), "grade": 9}], "--on position")
    assert shardkit.open("out").table()["grade"].to_pylist() == [[0, 9, 2, 3, 4, 5]]
    assert "--append --replace" in update([{"row": 0, "text": "a"}], "--on row", 1)

    with shardkit.Writer("written") as writer:
        for number in range(3):
            writer.add({"x": number}, origin={"source": str(number), "license": "cc"})
    update([{"source": "1", "license": "own"}], dataset="written")
    assert (
        column("license", "written") == ["cc", "own", "cc"] and shardkit.open("written").describe(1)["license"] == "own"
    )
    assert "cannot be updated" in update([{"source": "1", "x": 5}], status=1, dataset="written")


def test_datasets_of_the_releases(tmp_path):
    first, second = (unpacked(f"format-{n}.tar.xz", tmp_path / str(n)) for n in (1, 2))
    for path in (*(first / name for name in ("clip", "vilt", "dalle", "s2t", "clap", "tts-plain")), second / "whisper"):
        shutil.copytree(path, "out")
        ids = shardkit.open("out").table()["id"].to_pylist()
        update([{"id": ids[0], "text": "a b"}], "--on id")
        run(f"update out --tokenizer {tokenizers(path.name)[1]} --workers 0")
        ds = shardkit.open("out")
        assert "a b" in ds.describe(0).values() and ds.table()["id"].to_pylist() == ids
        assert_verifies("out")
        shutil.rmtree("out")
    assert "--append --replace" in update([{"row": 0, "text": "a b"}], "--on row", 1, first / "tts")


class Length:
    def __call__(self, batch):
        return {"count": (batch["seg_text"] > 0).sum(1)}


class Double:
    fields = ("count",)

    def __call__(self, batch):
        return {"double": 2 * batch["count"]}


@pytest.mark.filterwarnings("ignore:batches of")
def test_what_a_model_made_of_an_old_text_is_not_served_and_the_same_add_makes_it_anew():
    small, large = tokenizers("clip")
    build("clip", "out", f"--tokenizer {small}", text=TEXTS[:1])
    build("clip", "out", "--append", text=TEXTS[:2])
    adds = [f"add out --model tests.changes.test_updating:{name} --workers 0" for name in ("Length", "Double")]
    run(adds[0]), run(adds[1])
    assert "the same `shardkit add` again" in update([{"source": "1.png", "text": LONGER}])
    assert column("count") == [4, None] and column("double") == [8, None]
    with pytest.warns(UserWarning, match="leave out count, double"):
        assert not {"count", "double"} & shardkit.open("out")[1].keys()
    assert all("to 1 row of" in run(add) for add in adds)
    assert column("count") == [4, count := len(LONGER.split()) + 2] and shardkit.open("out")[1]["double"] == 2 * count
    assert "Length" not in update([{"source": "0.png", "count": 9}])
    assert column("count") == [9, count] and column("double") == [None, 2 * count]
    run(f"update out --tokenizer {large} --workers 0")
    assert "count" not in shardkit.open("out").table().column_names and shardkit.verify("out", workers=0).ok
    assert "to 2 rows of" in run(adds[0]) and column("count") == [4, count]


class Class:
    fields = ("label",)

    def __call__(self, batch):
        return {"copy": batch["label"]}


class Shape:
    fields = ("aspect",)

    def __call__(self, batch):
        return {"wide": 2 * batch["aspect"]}


@pytest.mark.filterwarnings("ignore:batches of")
def test_a_models_column_stays_if_its_fields_have_not_changed():
    adds = [f"add out --model tests.changes.test_updating:{name} --workers 0" for name in ("Class", "Shape")]
    build("image", "out", label=LABELS[:2])
    run(adds[0]), run(adds[1])
    build("image", "out", "--append", label=LABELS[:3])
    run(adds[0]), run(adds[1])
    assert "Shape" not in update([{"source": "1.png", "label": "cat"}])
    assert column("copy") == [None, None, 0] and column("wide") == [2 * aspect for aspect in column("aspect")]
    run(adds[0])
    assert column("copy") == [0, 0, 0]
