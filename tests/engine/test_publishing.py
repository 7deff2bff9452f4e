"""A finished dataset holds no password, token or absolute path, and can still be compared and extended."""

import csv
import json
import shutil
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import shardkit
from shardkit import UsageError
from shardkit.builders import Accepts, Field, InputError, Recipe, Row, Settings, build, setting
from shardkit.builders._engine.build import finalize
from tests.support.changes import run
from tests.support.clips import word_tokenizer, write_records
from tests.support.cloud import cloud  # noqa: F401
from tests.support.datasets import origin
from tests.support.fresh import image_bytes
from tests.support.inputs import tar_bytes
from tests.support.toy_recipes import write_numbers

SCALED = f"{__name__}:Scaled"
PRIVATE = {
    "https://ann:opensesame@host/a.jpg": "https://host/a.jpg",
    "s3://KEY:open/sesame@bucket/a.jpg": "s3://bucket/a.jpg",
    "https://host/a.jpg?token=opensesame&size=2": "https://host/a.jpg?size=2",
    "https://host/a.jpg?size=2&X-Amz-Credential=opensesame&X-Amz-Signature=1": "https://host/a.jpg?size=2",
    "https://host/a?sig=opensesame#access_token=opensesame": "https://host/a",
    "/home/ann/my clips/a.wav": ".../a.wav",
    "/cluster7/ann/a.wav": ".../a.wav",
    "/Users/ann": "~",
    "~/clips/a.wav": ".../a.wav",
    "file:///elsewhere/ann/a": ".../a",
    "C:\\Users\\ann\\a.wav": ".../a.wav",
    "\\\\server\\ann\\a.wav": ".../a.wav",
    "copied '/mnt/ann/a.wav' to\n/mnt/b/c.wav and/or more": "copied '.../a.wav' to\n.../c.wav and/or more",
    '{"a": [{"b": "\\/home\\/ann\\/c"}], "api_key": "opensesame"}': '{"a": [{"b": ".../c"}], "api_key": "..."}',
}
PUBLIC = [
    "https://www.youtube.com/watch?v=ID&t=3",
    "https://host:8080/home/ann/a.jpg?next=/home/feed&monkey=1",
    "https://medium.com/@ann/post",
    "/m/09x0r,/t/dd00012",
    "/r/cats/comments/1/",
    "/Arts & Entertainment/Music",
    "clips/home/a.wav",
    "ann@host.org, 1/2 and 3 / 4",
    '{"caption":"in /home/ann/a.wav"}',
]


@dataclass(frozen=True)
class ScaledSettings(Settings):
    model: str = setting("", "a file with the factor")
    api_key: str = setting("", "must be right, if it is given")
    most: int = setting(9, "the largest draw", view=True)


class Scaled(Recipe):
    """Tells of its paths wherever it can."""

    name = "scaled"
    settings_type = ScaledSettings
    accepts = Accepts(media=frozenset({".num"}))

    def fields(self):
        assert self.settings.api_key in ("", "opensesame")
        return [Field("number", "int32"), Field("draw", "int32", per="view")]

    def load(self, item, job):
        model = self.settings.model
        if not item.file.size:
            raise InputError(item.name, f"is no use to {model}", f"see\n{item.file.location}")
        job.note(f"read {model}")
        job.warn(f"{item.file.location} is odd")
        job.count(f"uses of {model}")
        number = int(item.file.read(999).split()[0]) * int(Path(model).read_text())
        yield Row({"number": number}, {"source": item.name, "from": {"file": item.file.location}})

    def view(self, row, rng):
        return {"draw": rng.integers(self.settings.most) * int(Path(self.settings.model).read_text())}

    def finish_settings(self):
        return {"model": self.settings.model}


def assert_clean(folder, *secrets):
    files = [path for path in folder.rglob("*") if path.is_file()]
    assert files
    for path in files:
        data = path.read_bytes()
        if path.suffix == ".parquet":
            data = str(pq.read_table(path).to_pydict()).encode()
        elif path.suffix == ".zst":
            data = pa.CompressedInputStream(pa.BufferReader(data), "zstd").read()
        for secret in ("opensesame", *secrets):
            assert str(secret).encode() not in data, path


def write_table(path, rows):
    with open(path, "w", newline="") as file:
        csv.writer(file).writerows(rows)
    return path


def column(out, name):
    return shardkit.open(out).table()[name].to_pylist()


@pytest.fixture
def model(tmp_path):
    (tmp_path / "ann").mkdir()
    (tmp_path / "ann/factor.txt").write_text("2")
    return tmp_path / "ann/factor.txt"


def scaled(inputs, out, model=None, **options):
    return build(inputs, out, **{"recipe": Scaled, "workers": 0, "settings": model and {"model": model}} | options)


def test_cells_lose_only_what_is_private(tmp_path, out, model):
    cells = [*PRIVATE, *PUBLIC]
    inputs = write_numbers(tmp_path / "in", len(cells))
    rows = [(f"{index:03d}.num", cell, cell, "opensesame") for index, cell in enumerate(cells)]
    scaled(write_table(inputs / "list.csv", [("path", "side", "en_title", "password"), *rows]), out, model)
    assert column(out, "side") == [*PRIVATE.values(), *PUBLIC]
    assert column(out, "en_title") == cells
    assert set(column(out, "password")) == {"..."}


def test_nothing_that_is_made_from_a_dataset_has_its_paths(inputs, out, model, tmp_path, cloud):  # noqa: F811
    (inputs / "000.num").write_text("")
    paths = [*sorted(inputs.iterdir()), inputs / "gone.num", tmp_path / "gone.num"]
    rows = [(path, f"{cloud.url}/site/{path.name}?token=opensesame", path.with_suffix(".png")) for path in paths]
    table = write_table(tmp_path / "list.csv", [("path", "page", "copy"), *rows])
    assert scaled(table, out, model).failed[0].name == str(tmp_path / "gone.num")
    assert scaled(table, out, append=True).added == 0
    more = write_table(tmp_path / "more.csv", [("page", "mask"), *(row[1:] for row in rows[:6])])
    run(f"add {out} --table {more} --on page")
    assert column(out, "mask") == [f".../{index:03d}.png" for index in range(1, 6)]
    made = tmp_path / "made"
    run(f"views {out} -o {made}/views --recipe {SCALED} --set most=5 --workers 0")
    assert "up to date" in run(f"views {out} -o {made}/views --recipe {SCALED} --set most=5 --workers 0")
    run(f"select {out} -o {made}/some --where 'row < 2'")
    run(f"merge {out} -o {made}/copy")
    run(f"export {out} -o {made}/files --stored")
    assert_clean(out, tmp_path)
    assert_clean(made, tmp_path)
    assert shardkit.verify(out, recipe=Scaled).ok


def test_changes_are_noticed_with_or_without_the_cache(inputs, out, model, tmp_path, monkeypatch):
    for part in ("0/2", "1/2"):
        scaled(inputs, out, model, part=part, unit_size=500)
    finalize(out)
    assert_clean(out, tmp_path)
    other = tmp_path / "factor.txt"
    other.write_text("3")
    for cache in (None, tmp_path / "empty"):
        if cache:
            monkeypatch.setenv("XDG_CACHE_HOME", str(cache))
        assert scaled(inputs, out, model, unit_size=500).added == 0
        with pytest.raises(UsageError, match=r"factor\.txt"):
            scaled(inputs, out, other, unit_size=500)
        model.write_text("4")
        with pytest.raises(UsageError, match=r"factor\.txt has changed"):
            scaled(inputs, out, model, unit_size=500)
        model.write_text("2")


def test_an_append_finds_its_model_or_asks_for_it(inputs, out, model, tmp_path, monkeypatch):
    scaled(inputs, out, model)
    assert scaled(write_numbers(inputs, 7), out, append=True).added == 1
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "empty"))
    moved = shutil.move(model, tmp_path / "factor.txt")
    with pytest.raises(UsageError, match="--set model="):
        scaled(write_numbers(inputs, 8), out, append=True)
    assert scaled(inputs, out, moved, append=True).added == 1
    assert scaled(write_numbers(inputs, 9), out, append=True).added == 1
    assert column(out, "number") == list(range(2000, 20000, 2000))
    assert_clean(out, tmp_path)


def test_a_key_is_kept_nowhere_and_is_asked_for(inputs, out, model, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    scaled(inputs, out, settings={"model": model, "api_key": "opensesame"})
    with pytest.raises(UsageError, match="--set api_key="):
        scaled(write_numbers(inputs, 7), out, append=True)
    assert scaled(inputs, out, settings={"api_key": "opensesame"}, append=True).added == 1
    assert_clean(out)
    assert_clean(tmp_path / "cache")


def test_records_and_a_tokenizer(tmp_path, out, monkeypatch):
    tokenizer = Path(word_tokenizer(tmp_path / "tokenizer.json", ["a", "/home/b/c.txt"], ["[PAD]", "[CLS]", "[SEP]"]))
    document = json.loads(tokenizer.read_text())
    document["model"] |= {"name_or_path": str(tmp_path), "files": [f"{tmp_path}/a.txt", f"{tmp_path}/b.txt"]}
    tokenizer.write_text(json.dumps(document))
    record = {"text": "a a a", "url": "http://ann:opensesame@host/a", "meta": {"file": f"{tmp_path}/a.html"}}
    build_text = partial(build, out=out, workers=0)
    write_records(tmp_path / "a.jsonl", [record] * 9)
    build_text(tmp_path / "a.jsonl", recipe="lm", settings={"tokenizer": tokenizer, "seq_length": 8})
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "empty"))
    write_records(tmp_path / "b.jsonl", [record] * 8)
    assert build_text(tmp_path / "b.jsonl", append=True).added
    assert_clean(out, tmp_path)
    assert json.loads(shardkit.open(out).asset("tokenizer.json"))["model"]["vocab"] == document["model"]["vocab"]


def test_tars_and_embedded_files(tmp_path, out):
    (inputs := tmp_path / "in").mkdir()
    about = {"url": "https://host/a?Signature=opensesame", "more": {"file": f"{tmp_path}/a.jpg"}}
    (inputs / "a.tar").write_bytes(tar_bytes({"a.jpg": image_bytes(0), "a.json": json.dumps(about).encode()}))
    pq.write_table(pa.table({"image": [{"bytes": image_bytes(1), "path": f"{tmp_path}/b.jpg"}]}), inputs / "b.parquet")
    assert build(inputs, out, recipe="image", workers=0).rows == 2
    assert column(out, "url") == ["https://host/a", None] and column(out, "file_name") == [None, ".../b.jpg"]
    assert_clean(out, tmp_path)


def test_inputs_and_a_table_at_signed_addresses(out, model, tmp_path, cloud):  # noqa: F811
    cloud.objects |= {"1.num": b"1", "2.num": b"2", "scores.csv": b"row,score\n0,0.5\n"}
    site = cloud.url.replace("//", "//ann:opensesame@") + "/site"
    assert scaled(f"{site}/{{1..3}}.num?token=opensesame", out, model).rows == 2
    run(f"add {out} --table {site}/scores.csv?token=opensesame --on row")
    assert_clean(out, tmp_path)


def test_a_writers_origins(out):
    with shardkit.Writer(out) as writer:
        writer.add(
            {"x": 1}, origin={"source": "/home/ann/a.png", "text": "/home/ann/a.png", "cache": "/dev/shm/ann/frames"}
        )
    assert origin(shardkit.open(out), 0) == {"source": ".../a.png", "text": "/home/ann/a.png", "cache": ".../frames"}
