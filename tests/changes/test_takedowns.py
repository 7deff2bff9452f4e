"""What was removed is never served, does not return, and after a purge is in no file."""

import io
import pickle
import shutil
import tarfile
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from tokenizers import Tokenizer, models
from xxhash import xxh3_64_hexdigest

import shardkit
from shardkit import Loader, ShardkitError, UsageError
from shardkit._storage import open_storage
from shardkit.builders import build
from shardkit.builders._store.ledger import compress_json, name_hash, read_ledger
from tests.support.changes import (
    FINISH,
    PAIRED,
    assert_sound,
    build_tagged,
    epoch,
    files_holding,
    mark,
    numbers,
    run,
    write_inputs,
)
from tests.support.clips import write_records
from tests.support.datasets import column, take
from tests.support.pinned import unpacked

SMALL = {"recipe": "image", "settings": {"size": 16, "stored_size": [32, 32]}, "workers": 0}


def picture(seed):
    data = io.BytesIO()
    Image.fromarray(np.random.default_rng(seed).integers(0, 256, (32, 32, 3), np.uint8)).save(data, "PNG")
    return data.getvalue()


def put(files):
    for name, data in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_bytes(data)


def put_tar(path, files):
    with tarfile.open(path, "w") as archive:
        for name, data in files.items():
            info = tarfile.TarInfo(name)
            info.size = len(data)
            archive.addfile(info, io.BytesIO(data))


def sources(path):
    return sorted(shardkit.open(path).table()["source"].to_pylist())


@pytest.mark.parametrize("purge", ["", "--purge"])
@pytest.mark.parametrize(
    "options",
    [{}, {"shuffle": False}, {"shuffle": "windowed", "lanes": 2}, {"buckets": 2}, {"fraction": 0.75}],
    ids=str,
)
def test_an_older_state_keeps_its_order_without_the_removed_rows(out, options, purge):
    loader = Loader(shardkit.open(out), 4, start_step=2, **options)
    state, before = loader.state_dict(), take(loader, 12)
    run(f"remove out --where \"source = '2.num' OR number = 501\" {purge}")
    build_tagged(write_inputs(Path("inputs"), [7]), "out", "--append")

    def resumed(**more):
        loader = Loader(shardkit.open(out), 4, **options, **more)
        loader.load_state_dict(state)
        return loader

    after, old = take(resumed(), 12), column(before, "number")
    new, is_kept = column(after, "number"), (old // 100 != 2) & (old != 501)
    assert not is_kept.all() and (new == old)[is_kept].all() and {*new} <= {*old[is_kept]}
    assert [batch["run"].shape for batch in after] == [batch["run"].shape for batch in before]
    ranks = [column(take(resumed(rank=rank, world_size=2), 12), "number").reshape(12, 2) for rank in (0, 1)]
    assert np.concatenate(ranks, 1).ravel().tolist() == new.tolist()
    loader = pickle.loads(pickle.dumps(resumed()))
    table = {line["row"]: line for line in loader.dataset.table().to_pylist()}
    for row, number in zip(column(take(loader, 5), "row").tolist(), new.tolist(), strict=False):
        assert table[row]["number"] == number and loader.dataset.describe(row)["id"] == table[row]["id"]
    again = Loader(shardkit.open(out), 4, **options)
    again.load_state_dict(loader.state_dict())
    assert column(take(again, 7), "number").tolist() == new[20:].tolist()
    with pytest.raises(ShardkitError, match="is removed"):
        loader.dataset[min({*range(24)} - table.keys())]


def test_a_state_resumes_when_nearly_all_rows_are_removed(out):
    states = [Loader(shardkit.open(out), 4, **options).state_dict() for options in ({}, {"buckets": 2})]
    run("remove out --where 'number != 100' --purge")
    loader = Loader(shardkit.open(out), 4)
    loader.load_state_dict(states[0])
    assert {*column(take(loader, 12), "number").tolist()} == {100}
    with pytest.raises(ShardkitError, match=r"all the rows of a bucket.*start_step"):
        Loader(shardkit.open(out), 4, buckets=2).load_state_dict(states[1])


def test_a_running_job_that_meets_a_purge_says_so(out):
    ds = shardkit.open(out)
    run("remove out --where 'number = 100' --purge")
    for read in (lambda: numbers(ds), lambda: epoch(ds), ds.table, lambda: [ds.describe(row) for row in range(24)]):
        with pytest.raises(ShardkitError, match="version 2 has purged"):
            read()


def test_a_purge_leaves_no_name_label_or_cell():
    put({f"in/{name}.png": picture(n) for n, name in enumerate(["cat/a", "cat/b", "dog/c", "zebra/quagga"])})
    put({"in/zebra/quagga.de.json": b"{}", "in/cat/broken.png": b"?"})
    build("in", "out", **SMALL)
    Path("notes.csv").write_text("source,note\nzebra/quagga.png,stripes\ncat/a.png,whiskers\n")
    run("add out --table notes.csv --on source")
    run("remove out --where \"label_name = 'zebra'\"")
    assert all(files_holding("out", secret) for secret in ("zebra", "quagga", "stripes"))
    run("merge out -o copy")
    run("remove out --purge")
    assert not files_holding("out", "zebra", "quagga", "stripes") and not files_holding("copy", "quagga.png", "stripes")
    assert all(files_holding("out", other) for other in ("whiskers", "broken.png")) and shardkit.verify("out").ok
    assert build("in", "out", append=True, workers=0).version == 4
    assert not files_holding("out", "zebra", "quagga")


def test_a_purge_leaves_no_hash_that_would_confirm_a_name():
    put({"in/cat/a.png": picture(0), "in/zebra/b.png": picture(1), "in/zebra/b.de.json": b"{}"})
    put_tar("in/part.tar", {"c.png": picture(2), "c.cls": b"cat", "d.png": picture(3), "d.cls": b"dog"})
    put_tar("in/whole.tar", {"e.png": picture(4), "e.cls": b"dog"})
    build("in", "out", **SMALL)
    names = ("zebra/b.png", "part.tar/c.png", "whole.tar/e.png")
    hashes = [name_hash(name) for name in (*names, "zebra", "whole.tar")]
    run(f'remove out --where "source IN {names}"')
    run("select out --where true -o linked")
    assert all(files_holding("linked", each) for each in hashes)
    run(purge := f'remove out --where "source IN {names}" --purge')
    assert not files_holding("out", *hashes, *names, "b.de.json", '"made_by"')
    assert "nothing has changed" in run(purge) and build("in", "out", **SMALL).version == 3

    put({"in/cat/f.png": picture(5)})
    put_tar("in/part.tar", {"c.png": picture(6), "c.cls": b"cat"})
    notes = build("in", "out", append=True, workers=0).notes
    assert any("not built again: part.tar, whole.tar, zebra/b.png" in note for note in notes)
    assert sources("out") == ["cat/a.png", "cat/f.png", "part.tar/d.png"]
    assert not files_holding("out", *hashes, "zebra", "whole.tar")
    put({"in/zebra/b.png": picture(7)})  # another picture, which only has the name of the purged one
    build("in", "out", append=True, workers=0)
    assert "zebra/b.png" in sources("out")


def test_a_purge_takes_the_notes_that_quote_a_record():
    clips = [{"audio_latent": [[0.5]], "audio_duration": 4, "text": "a", "who": who} for who in ("7", "quagga")]
    build(write_records(Path("a.jsonl"), clips), "out", recipe="tts", settings={"add_columns": ["who"]}, workers=0)
    assert "manifests/000001.json" in files_holding("out", "quagga")
    run("remove out --where \"who = 'quagga'\" --purge")
    assert not files_holding("out", "quagga")


def test_a_purge_by_place_is_not_applied_twice(out):
    for where in ("row = 0", "number = (SELECT min(number) FROM rows)", "/* it's */ row = 0 OR source = 'x'"):
        before = len(numbers(out))
        for _ in range(2):
            run(f'remove out --where "{where}" --purge')
        assert len(numbers(out)) == before - 1


@pytest.mark.parametrize("purge", ["", "--purge"])
def test_removed_content_does_not_return_under_another_name(purge):
    put({"in/a.png": picture(0), "in/b.png": picture(1), "in/twin.png": picture(1)})
    put_tar("in/first.tar", {"c.png": picture(2), "d.png": picture(3)})
    build("in", "out", **SMALL)
    shutil.copytree("out", "before")
    run(f"remove out --where \"source IN ('a.png', 'first.tar/c.png')\" {purge}")
    put({"more/renamed.png": picture(2)})
    assert "removed from the dataset: 1" in " ".join(build("more", "out", append=True, workers=0).notes)
    put_tar("more/second.tar", {"x.png": picture(0), "y.png": picture(4)})
    summary = build("more", "out", append=True, workers=0)
    assert summary.dropped == {"inputs whose content was removed from the dataset": 2}
    kept = ["b.png", "first.tar/d.png", "second.tar/y.png", "twin.png"]
    assert sources("out") == kept and not files_holding("out", "renamed.png", "x.png")
    assert "Left out 2 rows of before" in run("merge before out -o both") and {*sources("both")} == {*kept}
    assert not files_holding("both", "a.png", "c.png", name_hash("a.png"), name_hash("first.tar/c.png"))
    assert "same content under another name, and stay: twin.png" in run("remove out --where \"source = 'b.png'\"")


def test_a_large_file_that_format_1_knew_by_its_ends_does_not_return():
    put({"in/a.png": picture(0), "in/b.png": (data := picture(1) + bytes(1 << 20))})
    build("in", "out", **SMALL)
    storage = open_storage("out")
    ledger = {name: entry._replace(members="") for name, entry in read_ledger(storage, storage.manifest()).items()}
    ledger["b.png"] = ledger["b.png"]._replace(content=xxh3_64_hexdigest(data[: 1 << 15] + data[-(1 << 15) :]))
    storage.write("inputs/000001.json.zst", compress_json(ledger))
    run("remove out --where \"source = 'b.png'\" --purge")
    put({"in/renamed.png": data, "in/c.png": picture(2)})
    build("in", "out", append=True, workers=0)
    assert sources("out") == ["a.png", "c.png"]


@pytest.mark.filterwarnings("ignore:batches of")
def test_what_format_2_removed_stays_removed_and_can_be_purged(tmp_path):
    changed = unpacked("format-2.tar.xz", tmp_path) / "changed"
    open_storage(changed).lend_to(open_storage(tmp_path / "borrowing"))  # the archive lacks this record
    before, borrowed = (shardkit.open(path).table() for path in (changed, tmp_path / "borrowing"))
    gone = {*shardkit.open(changed, version=1).table()["source"].to_pylist()} - {*before["source"].to_pylist()}
    run(f"remove {changed} --purge")
    assert shardkit.open(changed).table() == before and shardkit.verify(changed, workers=0).ok
    assert shardkit.open(tmp_path / "borrowing").table() == borrowed
    assert shardkit.verify(tmp_path / "borrowing", workers=0).ok
    assert not files_holding(changed, *(f'"{name}"' for name in gone))


def test_the_text_pool_of_an_older_reserve_dataset_goes_with_a_purge(tmp_path):
    old = unpacked("format-1.tar.xz", tmp_path) / "reserve"
    before, pool = shardkit.open(old).table(), (old / "assets/random_text.bin").read_bytes()
    run(f"remove {old} --where 'row = 0' --purge")
    assert shardkit.open(old).table()["id"] == before["id"][1:] and not files_holding(old, pool)
    assert shardkit.verify(old, workers=0).ok


def test_a_resumed_run_reads_corrections_and_refuses_another_tokenizer():
    put({f"in/{n}.png": picture(n) for n in range(4)} | {f"in/{n}.txt": b"cat" for n in range(4)})
    for name, words in (("first", ["cat", "dog"]), ("second", ["dog", "cat"])):
        vocabulary = {word: n for n, word in enumerate(["[UNK]", *words])}
        Tokenizer(models.WordLevel(vocabulary, "[UNK]")).save(f"{name}.json")
    build("in", "out", **SMALL | {"settings": SMALL["settings"] | {"tokenizer": "first.json"}})
    state = Loader(shardkit.open("out"), 4, buckets=1, shuffle=False).state_dict()
    Path("fixes.jsonl").write_text('{"source": "2.png", "text": ["dog", "cat"]}')
    run("update out --table fixes.jsonl --on source")
    loader = Loader(shardkit.open("out"), 4, buckets=1, shuffle=False)
    loader.load_state_dict(state)
    assert next(iter(loader))["captions"][:, :, 0].tolist() == [[1, 0], [1, 0], [2, 1], [1, 0]]
    run("update out --tokenizer second.json")
    with pytest.raises(ShardkitError, match="open version=1"):
        Loader(shardkit.open("out"), 4, buckets=1, shuffle=False).load_state_dict(state)
    first = shardkit.open("out", version=1)
    Loader(first, 4, buckets=1, shuffle=False).load_state_dict(state)
    assert first.asset("tokenizer.json") != Path("out/assets/tokenizer.json").read_bytes()


def test_a_purge_reaches_the_selections_that_read_its_shards_and_breaks_none(out, s3):
    url = s3.upload(out, "all")
    for name, where in (("others", "number < 103"), ("some", "number < 202"), ("only", "number = 103")):
        run(f"select {url} --where '{where}' -o {s3.url}/{name}")
    assert files_holding(f"{s3.url}/others", "5.num")  # in its list of inputs, though it has no row of that
    run(f"remove {url} --where \"source = '5.num'\" --purge")
    assert not files_holding(s3.url, "5.num")
    run(f"remove {url} --where 'number = 600'")
    assert "only selects nothing but rows to purge" in run(f"remove {url} --where 'number = 103' --purge", 2)
    open_storage(f"{s3.url}/only").remove(["manifests"])
    run(f"remove {url} --where 'number = 103' --purge")
    assert sorted(numbers(f"{s3.url}/others", cache="cache")) == [100, 101, 102]
    assert sorted(numbers(f"{s3.url}/some", cache="cache")) == [100, 101, 102, 200, 201]
    assert not files_holding(s3.url, mark(103), mark(600))
    assert_sound(f"{s3.url}/some")


def test_a_selection_in_memory_does_not_show_other_rows_unasked(tmp_path):
    build_tagged(write_inputs(tmp_path / "inputs", [1, 2]), "out", recipe=PAIRED)
    ds = shardkit.open("out")
    with pytest.raises(UsageError, match="Use `shardkit select`"):
        ds.select([0, 1])
    assert len(ds.select([0, 1], keep_views=True)) == 2 and len(ds.select([0, *range(8)])) == 9


def test_select_keeps_a_row_only_if_all_its_sources_match(tmp_path):
    for name in "ab":
        (tmp_path / f"{name}.txt").write_text("".join(f"{name} has line {n}\n" for n in range(21)))
    build(["a.txt", "b.txt"], "text", recipe="mlm", settings={"seq_length": 32, "full_sentences": True}, workers=0)
    for flag, wanted in (("", {"a.txt"}), ("--any-source", {"a.txt", "b.txt"})):
        run(f"select text --where \"source = 'a.txt'\" -o some{flag} {flag}")
        assert {name for own in sources(f"some{flag}") for name in own} == wanted
    assert len(shardkit.open("text").table("source = 'a.txt'", every_source=True)) == len(shardkit.open("some"))
    assert "parts of other sources, which go with them: b.txt" in run("remove text --where \"source = 'a.txt'\"")


def test_a_resumed_run_never_gets_another_models_values(out):
    model = f"add out --model tests.support.changes:Square {FINISH} --workers 0"
    run(model)
    state = Loader(shardkit.open(out), 4).state_dict()
    run(f"{model} --set fail_at=1 --replace")
    loader = Loader(shardkit.open(out), 4)
    loader.load_state_dict(state)
    assert loader.dataset._source.version == 2
    run("remove out --where 'number = 100' --purge")
    with pytest.raises(ShardkitError, match="its column pair has been replaced"):
        Loader(shardkit.open(out), 4).load_state_dict(state)
    Loader(shardkit.open(out, fields=["number"]), 4).load_state_dict(state)


@pytest.mark.parametrize("recipe", ["bert", "albert", "mlm", "lm", "bilm", "t5", "bart", "gsg"])
def test_no_word_of_a_removed_text_is_served(recipe):
    words = ["aardvark", "buffalo", "cheetah", "dolphin"]
    for word in words:
        put({f"in/{word}.txt": "\n".join(["".join(f"{word} {word} {word} .\n" for _ in range(7))] * 3).encode()})
    specials = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "."]
    Path("vocab.txt").write_text("\n".join([*specials, *words]))
    settings = {"tokenizer": "vocab.txt", "seq_length": 16, "add_special_tokens": True}
    settings |= {"full_sentences": True} if recipe in ("mlm", "lm", "t5") else {}
    build("in", "out", recipe=recipe, settings=settings, views=2, workers=0)
    run("remove out --where \"source = 'buffalo.txt'\"")
    for version, is_served in ((1, True), (2, False)):
        ds = shardkit.open("out", version=version)
        tokens = [ds[row]["tokens"] for row in range(len(ds))]
        assert any(len(specials) + 1 in own for own in tokens) == is_served
