"""`shardkit remove`, its purge, and `build --append --replace`."""

import json
import os
import pty
import shutil
import subprocess

import numpy as np
import pytest
from PIL import Image
from tokenizers import Tokenizer

import shardkit
from shardkit import Loader, ShardkitError
from shardkit._format import manifest as manifest_module
from shardkit.builders import build
from tests.support.changes import (
    FINISH,
    PAIRED,
    assert_sound,
    build_tagged,
    files_holding,
    mark,
    numbers,
    run,
    write_inputs,
)
from tests.support.datasets import column, take
from tests.support.killing import command
from tests.support.toy_recipes import build_numbers, tree, write_numbers


def holds(folder, number):
    return any(mark(number) in data for data in tree(folder).values() if data)


def test_a_removal_leaves_running_jobs_and_old_versions_alone(out, monkeypatch):
    before, loader = numbers(out), Loader(shardkit.open(out), 4)
    running = iter(loader)
    next(running)
    shards = tree(out / "shards")
    assert "Removed 4 rows from out as version 2, leaving 20." in run("remove out --where \"source = '2.num'\"")
    assert numbers(out) == [number for number in before if number // 100 != 2] and tree(out / "shards") == shards
    assert numbers(out, version=1) == before
    assert {*column(take(running, 5), "number").tolist()} & {200, 201, 202, 203}
    assert "nothing more has changed" in run("remove out --where \"source = '2.num'\"")
    assert "nothing has changed" in run("remove out --where 'number = 200'")
    assert "every row" in run("remove out --where true", 2) and "needs --where" in run("remove out", 2)
    assert "Would remove 8 rows" in run("remove out --where 'score > 0.45' --dry-run")
    facts = json.loads(run("info out --json"))
    assert (facts["version"], facts["rows"], facts["stored_rows"], facts["format"]) == (2, 20, 24, 2)
    assert_sound(out)
    monkeypatch.setattr(manifest_module, "FORMAT_VERSION", 1)  # as the first release reads
    assert len(shardkit.open(out, version=1)) == 24
    with pytest.raises(ShardkitError, match="has format 2"):
        shardkit.open(out)


@pytest.mark.parametrize("purge", ["", "--purge"])
def test_a_removed_row_is_no_other_rows_negative(tmp_path, purge):
    build_tagged(write_inputs(tmp_path / "inputs", range(1, 7)), "out", "--views 30", PAIRED)
    assert "--recipe my_module:MyRecipe" in run("remove out --where 'number % 2 = 1'", 2)
    run(f"select out --where 'number % 100 != 1' -o part --recipe {PAIRED}")

    def shown(path, **options):
        views = shardkit.open(path, **options).all_views()
        return {int(views[index]["shown"]) for index in range(len(views))}

    everything = set(numbers("out"))
    for path in ("out", "part"):
        assert shown(path) == set(numbers(path))
        run(f"remove {path} --where 'number % 2 = 1' --recipe {PAIRED} {purge}")
        assert shown(path) == {number for number in everything if number % 2 == 0}
        assert_sound(path, PAIRED)
    run(f"views out -o again --seed 3 --shard-size 60kB --recipe {PAIRED} --workers 0")
    assert numbers("again") == numbers("out") and shown("again") == shown("out")
    assert shardkit.open("again").table() == shardkit.open("out").table()
    build_tagged(write_inputs(tmp_path / "inputs", [7]), "out", "--append", PAIRED)
    assert purge or shown("out", version=1) == everything
    assert_sound("out", PAIRED)


def test_vilt_never_shows_a_removed_image(tmp_path):
    (tmp_path / "images").mkdir()
    for level in range(6):
        Image.new("RGB", (32, 32), (40 * level,) * 3).save(tmp_path / f"images/{level}.png")
        (tmp_path / f"images/{level}.txt").write_text(f"grey number {level}")
    settings = {"image_height": 32, "image_width": 32, "pixels": "exact", "seq_length": 16}
    build("images", "vilt", recipe="vilt", settings=settings, views=20, workers=0)
    run("remove vilt --where \"source = '2.png'\"")
    views = shardkit.open("vilt").all_views()
    assert {int(views[index]["pixels"].max()) for index in range(len(views))} == {0, 40, 120, 160, 200}
    assert 0.3 < np.mean([views[index]["matched"] for index in range(len(views))]) < 0.7 and shardkit.verify("vilt").ok


def test_a_purge_rewrites_only_its_shards_and_says_what_it_ends(out, tmp_path):
    build_tagged(write_inputs(tmp_path / "inputs", [7, 8]), "out", "--append")
    run(f"add out --model tests.support.changes:Square {FINISH} --workers 0")
    run("remove out --where 'number = 701'")
    ds = shardkit.open(out)
    examples = {number: {k: v.tobytes() for k, v in ds.get(row, 1).items()} for row, number in enumerate(numbers(ds))}
    table, files = (
        ds.table("number != 702").drop_columns("row"),
        {p: p.stat().st_ino for p in out.glob("shards/*/zarr.json")},
    )
    said = run("remove out --where 'number = 702' --purge")
    assert said.index("That ends version 2 of out, and any later") < said.index("Removed 1 row") < said.index("traces")
    assert "linked or copied" in said and not holds(out, 701) and not holds(out, 702) and holds(out, 700)
    assert sum(path.exists() and path.stat().st_ino == inode for path, inode in files.items()) == len(files) - 2
    new = shardkit.open(out)
    del examples[702]
    assert {
        number: {k: v.tobytes() for k, v in new.get(row, 1).items()} for row, number in enumerate(numbers(new))
    } == examples
    assert new.table().drop_columns("row") == table and len(shardkit.open(out, version=1)) == 24
    with pytest.raises(ShardkitError, match="version 5 has purged"):
        shardkit.open(out, version=4)
    assert "Versions that a purge or an overwrite ended: 2, 3, 4" in run("info out")
    run("remove out --where 'number IN (100, 600)'")
    assert holds(out, 100) and "rewrites 2 shards" in run("remove out --purge")
    assert not holds(out, 100) and not holds(out, 600)
    assert_sound(out)


def test_a_purge_names_the_tokenizer_and_asks_in_a_terminal(tmp_path):
    (tmp_path / "a.txt").write_text("one line\nanother line\n")
    build("a.txt", "text", recipe="lm", workers=0)
    before, (ours, theirs) = tree(tmp_path / "text"), pty.openpty()
    os.write(ours, b"n\n")
    refused = subprocess.run(
        command("remove", "text", "--where", "row = 0", "--purge"), stdin=theirs, capture_output=True
    )
    os.close(ours), os.close(theirs)
    assert refused.returncode == 1 and b"That ends version 1" in refused.stdout and tree(tmp_path / "text") == before
    assert "assets/tokenizer.json: the tokenizer" in run("remove text --where 'row = 0' --purge")


@pytest.mark.parametrize("purge", ["", "--purge"])
def test_an_append_does_not_undo_a_removal(out, tmp_path, purge):
    run(f"remove out --where \"source = '2.num'\" {purge}")
    run("select out --where 'score != 0.1' -o part")
    inputs = write_inputs(tmp_path / "inputs", [7])
    if not purge:  # a purge forgets the name, so the file is known only by its content
        (tmp_path / "inputs/2.num").write_text("200 201 202 203 204")
    inputs.write_text(inputs.read_text() + "\n2.num,0.9,another caption")
    for path, more in (("out", "--replace"), ("part", "")):
        said = build_tagged(inputs, path, f"--append {more}")
        assert "were removed, so they were not built again: 2.num, 2.num#2" in said
        assert {number // 100 for number in numbers(path)} == {3, 4, 5, 6, 7} | ({1} if path == "out" else set())


def test_a_selection_knows_the_inputs_of_every_append(out, tmp_path, monkeypatch):
    monkeypatch.setattr("shardkit.builders._store.ledger._LINE_ENTRIES", 2)
    odd = 'é, "{9}"'
    (tmp_path / f"inputs/{odd}").mkdir()
    build_tagged(write_inputs(tmp_path / "inputs", [7, 8, 9]), "out", "--append")
    shutil.copy(tmp_path / "inputs/8.num", tmp_path / f"inputs/{odd}/twin.num")
    build_tagged(tmp_path / "inputs", "more")
    run("select out --where 'number < 800' -o part")
    build_tagged(write_inputs(tmp_path / "inputs", [10]), "part", "--append")
    assert sorted(numbers("part")) == [100 * file + n for file in (1, 2, 3, 4, 5, 6, 7, 10) for n in range(4)]
    assert "under another name, and stay: 8.num" in run("remove more --where \"source LIKE '%twin.num'\"")


def test_a_writer_appends_after_a_purge_took_a_whole_shard():
    for values in ([0, 1], [2, 3], [4, 5]):
        with shardkit.Writer("own", append=True) as writer:
            for value in values:
                writer.add({"number": value}, origin={"source": f"{value}.png"})
    run("remove own --where 'number < 2 OR number = 4' --purge")
    with shardkit.Writer("own", append=True) as writer:
        writer.add({"number": 6}, origin={"source": "6.png"})
    assert numbers("own") == [2, 3, 5, 6] == shardkit.open("own").table()["number"].to_pylist()
    assert shardkit.verify("own").ok


def test_replace_rebuilds_what_changed_and_nothing_else(out, tmp_path):
    inputs, before = tmp_path / "inputs/list.csv", numbers(out)
    (tmp_path / "inputs/2.num").write_text("250 251")
    (tmp_path / "inputs/4.num").write_text("")
    inputs.write_text(inputs.read_text().replace("3.num,0.3,cc", "3.num,0.3,corrected"))
    assert "add --replace" in build_tagged(inputs, "out", "--append", status=2)
    assert "add --append" in build_tagged(inputs, "out", "--replace", status=2)
    said = build_tagged(inputs, "out", "--append --replace")
    assert "Replaced 8 rows of 2 changed files." in said and "could not be used, so their old rows stay: 4.num" in said
    assert sorted(numbers(out)) == sorted([250, 251, *(number for number in before if number // 100 != 2)])
    assert len(shardkit.open(out).table("license = 'corrected'")) == 4 and numbers(out, version=1) == before
    (tmp_path / "inputs/4.num").write_text("450")
    build_tagged(inputs, "out", "--append --replace --part 0/1")
    assert "Replaced 4 rows of 1 changed file." in run("finalize out")
    assert "is up to date" in build_tagged(inputs, "out", "--append --replace")
    assert [number for number in numbers(out) if number // 100 == 4] == [450]
    run("remove out --where \"source = '2.num'\" --purge")
    assert not holds(out, 200) and not holds(out, 250)
    assert_sound(out)


def test_replace_follows_packed_rows_or_refuses(tmp_path):
    def tokens_of_b():
        ds = shardkit.open("text")
        tokenizer = Tokenizer.from_str(ds.asset("tokenizer.json").decode())
        words = [tokenizer.decode(ds[row]["tokens"].tolist()).split() for row in range(len(ds))]
        return sum(own.count("b") for own in words)

    for name in "ab":
        (tmp_path / f"{name}.txt").write_text("".join(f"{name} has line {n}\n" for n in range(21)))
    options = {"recipe": "mlm", "settings": {"seq_length": 32, "full_sentences": True}, "workers": 0}
    build(["a.txt", "b.txt"], "text", **options)
    before = tokens_of_b()
    (tmp_path / "a.txt").write_text("a has one line\n")
    with pytest.raises(ShardkitError, match=r"share rows with other inputs: b\.txt"):
        build(["a.txt"], "text", append=True, replace=True, **options)
    summary = build(["a.txt", "b.txt"], "text", append=True, replace=True, **options)
    assert tokens_of_b() == before and any("Also built again: 1 input" in note for note in summary.notes)
    (tmp_path / "c.txt").write_text("c has one line\n")
    notes = build(["c.txt"], "text", append=True, **options).notes
    assert any("does not name 2 earlier inputs, whose rows stay" in n and "shardkit remove text" in n for n in notes)
    build_numbers(write_numbers(tmp_path / "numbers"), "packed")
    (tmp_path / "numbers/000.num").write_text("1 2 3 4 5 6 7 8")
    with pytest.raises(ShardkitError, match="cannot tell which inputs"):
        build_numbers("numbers", "packed", append=True, replace=True)


def test_an_unfinished_append_is_not_lost_to_a_change(out, tmp_path):
    build_tagged(write_inputs(tmp_path / "inputs", [7]), "out", "--append --part 0/1")
    assert "unfinished append" in run("remove out --where 'row = 0'", 2)
    run("finalize out")
    assert len(numbers(out)) == 28


@pytest.mark.parametrize(
    ("where", "gone"),
    [
        ("number = (SELECT max(number) FROM rows)", {603}),
        ("rank() OVER (ORDER BY number DESC) = 1", {603}),
        ("source IN (SELECT source FROM rows QUALIFY rank() OVER (ORDER BY number) = 1)", {*range(100, 104), 110}),
    ],
)
def test_a_subquery_or_window_sees_only_the_rows_that_are_served(out, where, gone):
    inputs = out.parent / "inputs"
    (inputs / "1.num").write_text("110")
    build_tagged(inputs / "list.csv", "out", "--append --replace")
    before = numbers(out)
    run(f'remove out --where "{where}" --purge')
    assert numbers(out) == [number for number in before if number not in gone]
    assert {number for number in (*range(100, 104), 110, 603) if not files_holding(out, mark(number))} == gone
    (inputs / "1.num").write_text("120")
    build_tagged(inputs / "list.csv", "out", "--append --replace")
    assert 120 in numbers(out)
