"""What `shardkit merge` refuses: settings that change what values mean, and an input in two splits."""

import dataclasses
import json
import re
import shutil
import tarfile
from pathlib import Path

import pytest
from xxhash import xxh3_64_hexdigest

from shardkit._storage import open_storage
from shardkit.builders import Row, Settings, build, setting
from shardkit.builders._registry import NAMES, built_in
from shardkit.builders._settings import free_to_differ
from shardkit.builders._store.ledger import compress_json, read_ledger
from tests.support.changes import Tagged, run
from tests.support.editing import edit_manifest
from tests.support.resolved import by_stem, made, media

PICTURES = [f"{n}.jpg" for n in range(8)]
APART = "in one split in a, and in another in b"
UNLABELLED = {"target": "nothing"}


@dataclasses.dataclass(frozen=True)
class UnitSettings(Settings):
    unit: str = setting("m", "")
    table: str = setting("", "")


class Measured(Tagged):
    """Each number is a group of its own, and the asset is the number of inputs."""

    settings_type = UnitSettings

    @classmethod
    def prepare(cls, settings, inputs, job):
        return settings, {"count.txt": b"%d" % len(list(inputs))}

    def load(self, item, job):
        return (Row(row.values, row.origin, group=str(row.values["number"])) for row in super().load(item, job))


def measured(out, files=1, holdout=0, **settings):
    Path(f"in-{out}").mkdir()
    for n in range(files):
        Path(f"in-{out}/{n}.num").write_text(" ".join(map(str, range(n, 12))))
    build(f"in-{out}", out, recipe=Measured, settings=settings, holdout=holdout, workers=0)


def merge(status=0, more=""):
    shutil.rmtree("both", ignore_errors=True)
    said = run(f"merge a b -o both --workers 0 {more}", status)
    assert Path("both").exists() == (status == 0)
    return said


def merge_as_advised(said):
    return merge(0, " ".join(re.findall(r"--ignore-setting \S+", said)))


def speech(tmp_path, out, **settings):
    folder = media(tmp_path / f"in-{out}", [f"{out}.wav"])
    (folder / f"{out}.txt").write_text("cat dog")
    made(folder, tmp_path / out, "s2t", settings)


def test_a_setting_that_gives_values_their_meaning_must_agree_and_one_that_chooses_inputs_need_not(tmp_path):
    speech(tmp_path, "a")
    speech(tmp_path, "b", sampling_rate=8000, encoding="cp1252")
    said = merge(1)
    assert "the setting sampling_rate is 16000 in a but 8000 in b" in said and "encoding" not in said
    assert "Note: the setting encoding is None in a but cp1252 in b" in merge_as_advised(said)
    older = open_storage("a").manifest().settings
    del older["sampling_rate"]
    edit_manifest(tmp_path / "a", ("settings",), older)
    assert "the setting sampling_rate is 16000 in a" in merge(1)
    edit_manifest(tmp_path / "b", ("settings", "sampling_rate"), 16000)
    merge()


@pytest.mark.parametrize("name", NAMES)
def test_what_may_differ_is_a_setting_or_an_asset(name):
    kind = built_in(name).settings_type
    assert {each for each in free_to_differ(kind) if "." not in each} <= {f.name for f in dataclasses.fields(kind)}


def test_all_settings_and_assets_of_a_custom_recipe_must_agree():
    measured("a")
    measured("b", files=2, unit="km")
    said = merge(1)
    assert "the setting unit is m in a but km in b" in said and "the digest of count.txt" in said
    assert "count.txt" in merge(1, "--ignore-setting unit")
    merge_as_advised(said)


@pytest.mark.parametrize(("content", "status"), [("same", 0), ("other", 1)])
def test_a_file_that_a_setting_names_counts_by_its_content(tmp_path, content, status):
    for out, text in (("a", "same"), ("b", content)):
        (table := tmp_path / f"of-{out}/codes.bin").parent.mkdir()
        table.write_text(text)
        measured(out, table=str(table))
    assert ("the files of the setting table" in merge(status)) == bool(status)


def pictures(tmp_path, out, names, same=lambda name: Path(name).stem, **options):
    made(media(tmp_path / f"in-{out}", names, same), tmp_path / out, settings=UNLABELLED, **options)


def test_a_copy_in_another_split_is_refused_until_it_is_removed(tmp_path):
    pictures(tmp_path, "a", ["train/x.jpg", "train/y.jpg", "test/z.jpg"])
    pictures(tmp_path, "b", ["train/w.jpg", "test/copy.jpg", "test/z.jpg"], lambda n: Path(n).stem.replace("copy", "x"))
    assert f"{APART}: train/x.jpg\n" in merge(1)
    run("remove b --where \"source = 'test/copy.jpg'\"")
    merge()


def test_namesakes_and_published_copies_are_merged(tmp_path):
    pictures(tmp_path, "a", ["train/x.jpg", "test/x.jpg"])
    pictures(tmp_path, "b", ["train/x.jpg", "val/y.jpg"])
    merge()
    for out, split in (("a", "train"), ("b", "test")):
        shutil.rmtree(out)
        folder = media(tmp_path / f"other-{out}", ["x.jpg", "y.jpg"], lambda name, out=out: out + name)
        (folder / "list.csv").write_text(f"path,split\nx.jpg,{split}\ny.jpg,val\n")
        made(folder / "list.csv", tmp_path / out, settings=UNLABELLED)
    merge()


def test_a_tars_members_are_known_by_their_content(tmp_path):
    pictures(tmp_path, "a", PICTURES, holdout=0.2)
    with tarfile.open("all.tar", "w") as tar:
        for name in PICTURES:
            tar.add(f"in-a/{name}", f"member-{name}")
    made("all.tar", tmp_path / "b", settings=UNLABELLED, holdout=0.8)
    assert APART in merge(1)
    held = ", ".join(f"'all.tar/member-{stem}.jpg'" for stem, split in by_stem("a").items() if split == "train")
    run(f"remove b --where \"split = 'validation' AND source IN ({held})\"")
    merge()


@pytest.mark.parametrize("digits", [16, 32])
def test_an_older_dataset_is_compared_by_its_digests(tmp_path, digits):
    pictures(tmp_path, "a", PICTURES, holdout=0.2)
    pictures(tmp_path, "b", PICTURES, holdout=0.8)
    storage = open_storage("a")
    ledger = {name: list(entry[:4]) for name, entry in read_ledger(storage, storage.manifest()).items()}
    for name, entry in ledger.items() if digits == 16 else ():
        entry[2] = xxh3_64_hexdigest(Path("in-a", name).read_bytes())
    Path("a/inputs/000001.json.zst").write_bytes(compress_json(ledger))
    moved = [stem for stem, split in by_stem("a").items() if by_stem("b")[stem] != split]
    assert f"{APART}: {min(moved)}.jpg" in merge(1)


@pytest.mark.parametrize("is_packed", [False, True])
def test_a_corpus_is_compared_record_by_record(tmp_path, is_packed):
    for out in "ab":
        Path(f"{out}.jsonl").write_text("".join(json.dumps({"text": f"cat {c}"}) + "\n" for c in "abcdefghijklmnop"))
    settings = {"seq_length": 8, "full_sentences": is_packed}
    made("a.jsonl", tmp_path / "a", "lm", settings, holdout=0.3)
    for holdout, status in ((0.3, 0), (0.7, 1)):
        made("b.jsonl", tmp_path / "b", "lm", settings, holdout=holdout, overwrite=True)
        assert (f"{APART}: a.jsonl" in merge(status)) == bool(status)


@pytest.mark.parametrize(("holdout", "status"), [(0.3, 0), (0.7, 1), (0, 1)])
def test_a_file_whose_rows_are_divided_needs_the_same_holdout(holdout, status):
    measured("a", holdout=0.3)
    measured("b", holdout=holdout)
    merge(status)


def test_a_group_stays_in_one_split(tmp_path):
    for out, holdout in (("a", 0.1), ("b", 0.9)):
        folder = media(tmp_path / f"in-{out}", PICTURES, lambda name, out=out: out + name)
        (folder / "list.csv").write_text("path,patient\n" + "".join(f"{name},p{name[0]}\n" for name in PICTURES))
        made(folder / "list.csv", tmp_path / out, settings=UNLABELLED, holdout=holdout, holdout_by="patient")
    said = merge(1)
    assert f"{APART}: patient p" in said
    merge_as_advised(said)


def test_two_revisions_of_a_model_on_the_hub_are_refused(out):
    for name, commit in (("a", "1"), ("b", "2")):
        shutil.copytree(out, name)
        edit_manifest(Path(name), ("summary", "request", "revisions"), {"some/codec": 40 * commit})
    assert "revision of the model some/codec" in run("merge a b -o both", 1)
    run("merge a out -o both")
