"""A resume, an append and "up to date" know an input by its content."""

import os
import shutil
from dataclasses import dataclass

import pytest
from xxhash import xxh3_64_hexdigest

import shardkit
from shardkit import UsageError
from shardkit.builders import Accepts, Field, Recipe, Row, Settings, build, setting
from shardkit.builders._engine.load import steps
from shardkit.builders._engine.plan import contents
from shardkit.builders._sources import files as input_module
from shardkit.builders._sources.finding import catalogue
from tests.support.changes import run
from tests.support.interrupting import interrupt
from tests.support.s3 import s3  # noqa: F401
from tests.support.toy_recipes import Curious, build_numbers, tree, write_numbers


@pytest.fixture(autouse=True)
def trusted_stamps(monkeypatch):
    """As for files that were written a while ago."""
    monkeypatch.setattr(contents, "_SETTLE_NS", -1)


def edit(path, old, new):
    """Keeps the size and the modification time, as `rsync -t` would."""
    status = path.stat()
    path.write_text(path.read_text().replace(old, new))
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert path.stat().st_size == status.st_size


@pytest.mark.parametrize("append", [False, True])
@pytest.mark.parametrize("remote", [False, True])
def test_older_files_of_the_same_name_and_size_are_not_passed_over(request, inputs, tmp_path, out, append, remote):
    other = write_numbers(tmp_path / "other", 7)
    edit(other / "002.num", "3001", "3002")
    place = request.getfixturevalue("s3").upload if remote else lambda folder, _: folder
    build_numbers(place(inputs, "in"), out)
    with pytest.raises(UsageError, match=r"changed inputs: 002\.num(?!,)"):
        build_numbers(place(other, "in"), out, append=append)


@pytest.mark.parametrize("then", ["resume", "append", "again"])
def test_an_edit_in_the_middle_of_a_large_file_is_noticed(inputs, out, then):
    (inputs / "000.num").write_text(f"1{' ' * 10**6}2{' ' * 10**6}3")
    if then == "resume":
        interrupt(inputs, out, "005.num", unit_size=300)
    else:
        build_numbers(inputs, out, unit_size=300)
    edit(inputs / "000.num", "2", "7")
    with pytest.raises(UsageError, match=r"changed inputs: 000\.num"):
        build_numbers(inputs, out, unit_size=300, append=then == "append")


def test_an_edit_of_an_input_that_only_prepare_has_read_is_noticed(inputs, out, tmp_path):
    options = {"recipe": Curious, "unit_size": 300}
    interrupt(inputs, out, "002.num", **options)
    edit(inputs / "005.num", "6001", "6002")
    with pytest.raises(UsageError, match=r"prepared from inputs of which some have changed: 005\.num"):
        build_numbers(inputs, out, **options)
    edit(inputs / "005.num", "6000 6002", "6000 6001")
    build_numbers(inputs, out, **options)
    build_numbers(inputs, tmp_path / "unbroken", **options)
    assert tree(out) == tree(tmp_path / "unbroken")


def test_inputs_are_read_again_only_once_after_they_were_touched(inputs, out, monkeypatch):
    build_numbers(inputs, out)
    opened, real = [], input_module.open_location
    monkeypatch.setattr(input_module, "open_location", lambda name, *rest: opened.append(name) or real(name, *rest))
    edit(inputs / "003.num", "", "")
    for append in (False, True, False):
        assert build_numbers(inputs, out, append=append).added == 0
    assert opened == ["003.num"]


def test_the_digests_of_older_datasets_are_still_compared(inputs, out, tmp_path, monkeypatch):
    (inputs / "000.num").write_text(f"1{' ' * 2 * 10**6}3")

    def sampled(source, *_):
        data = (inputs / source.name).read_bytes()
        return xxh3_64_hexdigest(data if len(data) <= 2**20 else data[: 2**15] + data[-(2**15) :]), {}

    with monkeypatch.context() as patch:
        patch.setattr(steps, "read_contents", sampled)
        build_numbers(inputs, out)
    copy = shutil.copytree(inputs, tmp_path / "above/copy")
    assert build_numbers(copy, out).added == build_numbers(copy.parent, out, append=True).added == 0
    edit(copy / "000.num", "3", "4")
    with pytest.raises(UsageError, match=r"changed inputs: 000\.num"):
        build_numbers(copy, out)


@dataclass(frozen=True)
class Encoded(Settings):
    encoding: str = setting("mulaw", "how samples are stored")


class Lines(Recipe):
    settings_type = Encoded
    accepts = Accepts(corpora=frozenset({".txt"}))

    def fields(self):
        return [Field("n", "int32")]

    def load(self, item, job):
        index, count = item.part if os.environ.get("TOY_PARTS") else (0, 1)
        return (Row({"n": int(line)}) for line in item.file.read(10**6).split()[index::count])


def test_a_recipe_that_opens_a_corpus_gets_it_once_and_keeps_its_own_encoding(tmp_path, out, monkeypatch):
    monkeypatch.setattr(catalogue, "PART_BYTES", 1000)
    (tmp_path / "a.txt").write_text("\n".join(map(str, range(1000))))
    build(tmp_path / "a.txt", out, recipe=Lines, workers=0)
    assert [int(row["n"]) for row in shardkit.open(out)] == list(range(1000))


def test_a_corpus_that_an_older_build_cut_into_parts_is_not_appended_again(tmp_path, out, monkeypatch):
    monkeypatch.setattr(catalogue, "PART_BYTES", 1000)
    monkeypatch.setenv("TOY_PARTS", "1")
    (tmp_path / "a.txt").write_text("\n".join(map(str, range(1000))))
    with monkeypatch.context() as patch:
        patch.setattr(Lines, "accepts", Accepts(corpora=frozenset({".txt"}), by_part=True))
        assert build(tmp_path / "a.txt", out, recipe=Lines, workers=0).inputs == 4
    for append in (False, True):
        assert build(tmp_path / "a.txt", out, recipe=Lines, workers=0, append=append).rows == 1000


@pytest.mark.parametrize("purge", ["", "--purge --yes"])
def test_a_corpus_that_lost_a_row_and_then_grew_is_refused_and_the_advice_works(tmp_path, monkeypatch, purge):
    def write(name, *words):
        (tmp_path / name).write_text("".join(f'{{"text": "{word}", "label": 0, "word": "{word}"}}\n' for word in words))

    def words():
        return sorted(shardkit.open("out").table()["word"].to_pylist())

    monkeypatch.chdir(tmp_path)
    (tmp_path / "vocab.txt").write_text("\n".join(["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *"abcd"]))
    write("one.jsonl", "a", "b")
    run("build one.jsonl -o out --recipe cls --tokenizer vocab.txt --workers 0")
    run(f"remove out --where \"word = 'a'\" {purge}")
    run("build one.jsonl -o out --workers 0 --append")
    write("one.jsonl", "a", "b", "c")
    for flags in ("--append", "--append --replace"):
        assert "one.jsonl has changed since" in run(f"build one.jsonl -o out --workers 0 {flags}", 2)
    write("two.jsonl", "d")
    run("build two.jsonl -o out --workers 0 --append")
    assert words() == ["b", "d"]
    write("one.jsonl", "b", "c")
    run("remove out --where \"word = 'b'\" --purge --yes")
    run("build one.jsonl -o out --workers 0 --append")
    assert words() == ["b", "c", "d"]
