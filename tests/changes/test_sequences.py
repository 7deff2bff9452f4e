"""Random sequences of commands against a plain list of rows, and each command killed at many moments."""

import random
import shlex
import warnings
from pathlib import Path

import pytest

import shardkit
from tests.support.changes import (
    FINISH,
    PAIRED,
    TAGGED,
    assert_sound,
    build_tagged,
    epoch,
    mark,
    numbers,
    run,
    write_inputs,
)
from tests.support.killing import killed_folders
from tests.support.toy_recipes import tree

SQUARE = f"--model tests.support.changes:Square {FINISH} --workers 0"


class Life:
    """A dataset, and what it should hold: `rows` has each served row's number, and `tags` what `add --table` gave."""

    def __init__(self, seed, root, recipe):
        self.rng, self.root, self.recipe, self.made = random.Random(seed), root, recipe, 0
        self.path, self.files = f"{root}/0", 5
        self.rows, self.tags, self.removed, self.versions = (
            [100 * i + n for i in range(1, 6) for n in range(4)],
            {},
            set(),
            {},
        )
        build_tagged(write_inputs(Path("inputs"), range(1, 6)), self.path, recipe=recipe)

    def _some(self):
        return self.rng.sample(sorted(set(self.rows)), self.rng.randint(1, max(1, len(set(self.rows)) // 3)))

    def _anew(self, command):
        self.made += 1
        run(f"{command} -o {self.root}/{self.made}")
        self.path, self.versions = f"{self.root}/{self.made}", {}

    def remove(self, purge=""):
        gone = self._some()
        run(f"remove {self.path} --where 'number IN {(*gone, -1)}' --recipe {self.recipe} --workers 0 {purge}")
        self.rows = [number for number in self.rows if number not in gone]
        self.removed |= set(gone)
        return gone

    def purge(self):
        gone = self.remove("--purge")
        self.versions = {}
        if "://" not in self.path:
            assert not any(mark(number) in data for data in tree(Path(self.path)).values() if data for number in gone)

    def select(self):
        gone, doubled = self._some(), self.rng.choice(self.rows)
        repeat = f"--repeat '1 + (number = {doubled})::INT'"
        self._anew(f"select {self.path} --where 'number NOT IN {(*gone, -1)}' {repeat} --workers 0")
        self.rows = [number for number in self.rows if number not in gone for _ in range(1 + (number == doubled))]

    def merge(self):
        self._anew(
            f"merge {self.path} {self.path} --workers 0" if len(self.rows) < 30 else f"merge {self.path} --workers 0"
        )
        self.rows *= 2 if len(self.rows) < 30 else 1

    def views(self):
        self._anew(f"views {self.path} --seed {self.made} --shard-size 70kB --recipe {self.recipe} --workers 0")

    def append(self):
        self.files += 1
        Path(f"inputs/{self.files}.num").write_text(f"{100 * self.files} {100 * self.files + 1}")
        self._build()
        self.rows += [100 * self.files, 100 * self.files + 1]

    def replace(self):
        whole = {number // 100 for number in self.rows} - {number // 100 for number in self.removed}
        if whole:
            file = self.rng.choice(sorted(whole))
            number = max(map(int, Path(f"inputs/{file}.num").read_text().split())) + 1
            Path(f"inputs/{file}.num").write_text(str(number))
            self._build()
            self.rows = [own for own in self.rows if own // 100 != file] + [number]

    def _build(self):
        build_tagged(write_inputs(Path("inputs"), []), self.path, "--append --replace", self.recipe)

    def add_table(self):
        tags = {number: self.rng.random() for number in self._some()}
        self.tags = self.tags | tags
        Path("tags.csv").write_text("\n".join(["number,tag", *(f"{number},{tag}" for number, tag in tags.items())]))
        run(f"add {self.path} --table tags.csv --on number --replace")

    def add_model(self):
        run(f"add {self.path} {SQUARE}")
        assert sorted(epoch(self.opened(fields=["square"]), "square")) == sorted(number**2 for number in self.rows)

    def opened(self, **options):
        with warnings.catch_warnings(action="ignore"):  # that appended rows lack a column
            return shardkit.open(self.path, cache="cache", **options)

    def check(self):
        ds = self.opened()
        served, table = numbers(ds), ds.table()
        assert (
            sorted(served) == sorted(self.rows) == sorted(epoch(ds, buckets=2)) == sorted(epoch(ds, shuffle="windowed"))
        )
        assert table["number"].to_pylist() == served and table["score"].to_pylist() == [n // 100 / 10 for n in served]
        assert not self.tags or table["tag"].to_pylist() == [self.tags.get(number) for number in served]
        for row, number in enumerate(served):
            example = ds.get(row, 1)
            assert example["draw"] // 1000 == number and example["payload"][:16].tobytes() == mark(number)
            assert example.get("square", number**2) == number**2 and int(example.get("shown", 0)) not in self.removed
        self.versions[ds.version] = served
        for version, rows in self.versions.items():
            assert numbers(self.opened(version=version)) == rows


@pytest.mark.parametrize("seed", range(4))
def test_random_sequences_agree_with_a_plain_list(seed, tmp_path, request):
    root = request.getfixturevalue("s3").url if seed == 0 else tmp_path
    life = Life(seed, root, PAIRED if seed % 2 else TAGGED)
    steps = [
        life.remove,
        life.purge,
        life.select,
        life.merge,
        life.views,
        life.append,
        life.replace,
        life.add_table,
        life.add_model,
    ]
    for step in life.rng.sample(steps, len(steps)) + life.rng.choices(steps, k=5 if seed else 0):
        (step if len(set(life.rows)) > 4 else life.append)()
        life.check()
    assert_sound(life.path, life.recipe)


@pytest.mark.parametrize(
    "line",
    [
        f"remove {{}} --where 'row = 3' --purge --recipe {PAIRED}",
        f"remove {{}} --where 'number % 100 = 2' --recipe {PAIRED}",
        f"add {{}} {SQUARE}",
        "add {} --table FOLDER/tags.csv --on source --replace",
        f"build FOLDER/inputs/list.csv -o {{}} --append --replace --recipe {PAIRED} --workers 0",
        "select FOLDER/out --where 'score > 0.15' -o {}",
        "merge FOLDER/out FOLDER/out -o {}",
        "export FOLDER/out -o {} --fields number",
    ],
    ids=["purge", "remove", "model", "table", "replace", "select", "merge", "export"],
)
def test_a_command_may_be_killed_at_any_moment(tmp_path, line):
    build_tagged(write_inputs(tmp_path / "inputs", range(1, 4)), "out", recipe=PAIRED)
    (tmp_path / "inputs/2.num").write_text("250")
    (tmp_path / "tags.csv").write_text("source,tag\n1.num,0.5")
    line, before, in_place = line.replace("FOLDER", str(tmp_path)), numbers("out"), "FOLDER/out" not in line
    (tmp_path / "runs").mkdir()
    folders = killed_folders(shlex.split(line), tmp_path / "runs", 12, tmp_path / "out" if in_place else None)
    whole = tmp_path / "runs/whole"
    assert len(folders) >= 10
    for folder in folders:
        if list(folder.glob("manifests/0*")):
            assert numbers(folder) in (before, numbers(whole))
        if not (list(folder.glob("manifests/000002.json")) and "--table" in line):
            is_done = "row = 3" in line and numbers(folder) != before and not list(folder.glob(".changes/purging"))
            run(line.replace("{}", str(folder)).replace("--where 'row = 3'", "" if is_done else "--where 'row = 3'"))
        found, expected = ({k: v for k, v in tree(f).items() if v is not None and k[0] != "."} for f in (folder, whole))
        assert {name: data for name, data in found.items() if "/." not in name} == expected
