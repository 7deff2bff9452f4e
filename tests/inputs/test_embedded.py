"""Parquet and Arrow files that hold their media, written by Hugging Face's `datasets`."""

import io
import json
import pickle

import numpy as np
import pyarrow.parquet
import pytest
from PIL import Image

import shardkit
from shardkit.builders import File, InputError, build
from shardkit.builders._sources.finding import embedded
from tests.support.clips import finished, noise, word_tokenizer, write_wav
from tests.support.inputs import PICTURES, search
from tests.support.media import Movie
from tests.support.reserve import SMALL_FRAMES
from tests.support.transcripts import srt

COLOURS = {"red": [1, 0, 0], "blue": [0, 0, 1], "lime": [0, 1, 0]}
EXACT = {"image_height": 16, "image_width": 16, "pixels": "exact", "image_preprocess": []}


def png(colour):
    data = io.BytesIO()
    Image.new("RGB", (16, 16), colour).save(data, "PNG")
    return data.getvalue()


def dataset(columns, **features):
    import datasets

    table = datasets.Dataset.from_dict(columns)
    for name, feature in features.items():
        table = table.cast_column(
            name, datasets.ClassLabel(names=feature) if isinstance(feature, list) else getattr(datasets, feature)()
        )
    return table


def pictures(**more):
    cells = [{"bytes": png(colour), "path": f"{colour}.png"} for colour in COLOURS]
    columns = {"frame": cells, "kind": [2, 0, 1], "caption": list(COLOURS), **more}
    return dataset(columns, frame="Image", kind=["sky", "grass", "blood"])


def parquet(path, **columns):
    pyarrow.parquet.write_table(pyarrow.table(columns), path, row_group_size=2)
    return path


def rows(inputs, out, recipe, key, **options):
    summary = build(inputs, out, recipe=recipe, **{"settings": EXACT, "workers": 0, **options})
    ds = shardkit.open(out)
    found = [(ds.describe(row), example) for row, example in enumerate(finished(ds))]
    return summary, found, [example[key][:, 0, 0].tolist() for _, example in found]


@pytest.mark.parametrize("saved", ["to_parquet", "save_to_disk"])
def test_images_with_class_labels_and_captions(tmp_path, saved):
    (tmp_path / "in").mkdir()
    getattr(pictures(), saved)(str(tmp_path / "in" / "a.parquet" if saved == "to_parquet" else tmp_path / "in"))
    summary, found, colours = rows(tmp_path / "in", tmp_path / "vit", "vit", "src", workers=2 * (saved == "to_parquet"))
    assert colours == list(COLOURS.values()) and summary.counts == {"labels from a table": 3}
    assert [(about["label"], int(row["tgt"])) for about, row in found] == [("blood", 2), ("sky", 0), ("grass", 1)]
    _, found, colours = rows(tmp_path / "in", tmp_path / "clip", "clip", "src_image")
    assert ([about["text"] for about, _ in found], colours) == (list(COLOURS), list(COLOURS.values()))


def test_a_parquet_file_with_only_the_paths_of_its_images(tmp_path):
    for colour in COLOURS:
        (tmp_path / f"{colour}.png").write_bytes(png(colour))
    paths = [str(tmp_path / f"{colour}.png") for colour in COLOURS]
    dataset({"image": paths, "label": [0, 1, 0]}, image="Image", label=["z", "a"]).to_parquet(tmp_path / "a.parquet")
    _, found, _ = rows(tmp_path / "a.parquet", tmp_path / "out", "vit", "src")
    assert {about["source"]: int(row["tgt"]) for about, row in found} == {"red.png": 0, "blue.png": 1, "lime.png": 0}


def test_bad_rows_cost_only_themselves(tmp_path):
    table = parquet(
        tmp_path / "a.parquet", jpg=[png("red"), None, b"junk", png("blue"), png("lime")], label=[0, 1, 2, None, 4]
    )
    summary, found, _ = rows(table, tmp_path / "out", "vit", "src", max_failed=3)
    assert [int(row["tgt"]) for _, row in found] == [0, 4]
    assert [(error.name, error.reason) for error in summary.failed] == [
        ("a.parquet/000001.jpg", "row without media"),
        ("a.parquet/000002.jpg", "not an image"),
        ("a.parquet/000003.jpg", "no label"),
    ]


def test_the_tables_name_is_no_label_and_two_columns_are_no_guess(tmp_path):
    with pytest.raises(shardkit.ShardkitError, match="no label"):
        rows(parquet(tmp_path / "a.parquet", image=[png("red")]), tmp_path / "out", "vit", "src")
    cells = [{"bytes": png("red"), "path": None}]
    dataset({"left": cells, "right": cells}, left="Image", right="Image").to_parquet(tmp_path / "b.parquet")
    with pytest.raises(
        InputError, match=r"several columns of media .left, right; choose one, as in --column path=left"
    ):
        search(tmp_path / "b.parquet", PICTURES)


def test_a_limit_and_an_append(tmp_path):
    table = parquet(tmp_path / "a.parquet", image=list(map(png, COLOURS)), label=[0, 1, 2])
    assert rows(table, tmp_path / "out", "vit", "src", limit=2)[2] == list(COLOURS.values())[:2]
    assert rows(table, tmp_path / "out", "vit", "src", append=True)[2] == list(COLOURS.values())


def test_media_is_read_only_when_it_is_asked_for_and_in_any_order(tmp_path, monkeypatch):
    pictures().to_parquet(tmp_path / "a.parquet")
    asked, values = [], embedded.column_values

    def watched(file, column, member=None):
        for value in values(file, column, member):
            asked.append(member)
            yield value

    monkeypatch.setattr(embedded, "column_values", watched)
    items = list(search(tmp_path / "a.parquet", PICTURES)[0].values())
    assert set(asked) == {"path"} and all(item.file.in_tar for item in items)
    assert [item.file.read(1000) for item in items[::-1]] == list(map(png, COLOURS))[::-1]
    data = png("red")
    assert pickle.loads(pickle.dumps(items[0].file)) == File(
        "a.parquet/000000.png", items[0].file.location, len(data), data=data
    )


def test_sounds(tmp_path):
    write_wav(tmp_path / "a.wav", noise(64000), 16000)
    cells = [{"bytes": (tmp_path / "a.wav").read_bytes(), "path": None}] * 2
    features = {"label": {"_type": "ClassLabel", "names": ["rain", "dog"]}}
    table = pyarrow.table({"audio": cells, "label": [1, 0], "transcript": ["a bark", None]})
    table = table.replace_schema_metadata({"huggingface": json.dumps({"info": {"features": features}})})
    pyarrow.parquet.write_table(table, tmp_path / "a.parquet")
    settings = {"tokenizer": word_tokenizer(tmp_path / "t.json", ["a", "bark"])}
    build(tmp_path / "a.parquet", tmp_path / "clap", recipe="clap", settings=settings, workers=0)
    ds = shardkit.open(tmp_path / "clap")
    assert [ds.describe(row)["raw_text"] for row in range(2)] == ["a bark", "This is a sound of rain."]
    np.testing.assert_array_equal([example["class_label"] for example in finished(ds)], [[0, 1], [1, 0]])
    for recipe in ("s2t", "tts"):
        assert build(tmp_path / "a.parquet", tmp_path / recipe, recipe=recipe, workers=0).rows == 1
        assert shardkit.open(tmp_path / recipe).describe(0)["text"] == "a bark"


def test_a_video_with_its_subtitles_in_a_cell(tmp_path):
    with Movie(tmp_path / "a.mp4") as movie:
        movie.video(range(9))
        movie.audio(0, 9)
    cell = {"bytes": (tmp_path / "a.mp4").read_bytes(), "path": "a.mp4"}
    table = parquet(tmp_path / "a.parquet", video=[cell], subtitles=[srt((0, 1, "one"), (2, 3, "two"))])
    settings = {"num_segments": 1, "num_segment_groups": 1, "mask_rate": 0.34, **SMALL_FRAMES}
    build(table, tmp_path / "out", settings=settings, workers=0)
    (segment,) = shardkit.open(tmp_path / "out").describe(0)["segments"]
    assert (segment["source"], [word["text"] for word in segment["words"]]) == ("a.parquet/000000.mp4", ["one", "two"])
