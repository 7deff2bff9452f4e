"""Random sequences of all the commands, against a plain list of rows."""

import tempfile
import uuid
import warnings
from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path

import pytest
from hypothesis import HealthCheck, Phase, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule
from hypothesis.stateful import run_state_machine_as_test as run_machine

import shardkit
from tests.support.changes import FINISH, PAIRED, assert_sound, build_tagged, files_holding, mark, run

OPTIONS = f"--recipe {PAIRED} --workers 0"
COMMANDS = (
    "append",
    "replace",
    "remove",
    "purge",
    "select",
    "merge",
    "views",
    "add_table",
    "add_model",
    "update",
    "overwrite",
)


@dataclass(frozen=True)
class Line:
    """A served row. Its id is "" until the dataset has shown it."""

    number: int
    source: str
    score: float
    id: str = ""
    tag: float | None = None


class Life(RuleBasedStateMachine):
    """`rows` is what the dataset must serve. `files` has the numbers and the score of each input."""

    def __init__(self, root, steps):
        super().__init__()
        self.root, self.steps, self.folder = root, steps, Path(tempfile.mkdtemp(dir="."))
        self.waiting, self.count, self.path = [], 0, f"{root}/{uuid.uuid4().hex}"

    def _write(self, name=None):
        self.count += 1
        name = name or f"file{self.count:03d}x.num"
        self.files[name] = [100 * self.count + n for n in range(3)], self.count / 4
        (self.folder / name).write_text(" ".join(map(str, self.files[name][0])))
        return [Line(number, name, self.count / 4) for number in self.files[name][0]]

    def _build(self, more):
        lines = (f"{name},{score}\n" for name, (_, score) in self.files.items())
        (self.folder / "list.csv").write_text("path,score\n" + "".join(lines))
        build_tagged(self.folder / "list.csv", self.path, more, PAIRED)

    def _start(self, more=""):
        self.files, self.versions, self.saved, self.removed, self.touched = {}, {}, None, [], set()
        self.rows = [line for _ in range(4) for line in self._write()]
        self._build(more)

    def _anew(self, command):
        self.path, self.versions, self.saved = f"{self.root}/{uuid.uuid4().hex}", {}, None
        run(f"{command} -o {self.path} {OPTIONS}")

    def _pick(self, pick):
        return self.rows[pick % len(self.rows)]

    def _open(self, **options):
        with warnings.catch_warnings(action="ignore"):  # that appended rows lack a column
            return shardkit.open(self.path, cache="cache", **options)

    @initialize()
    def build(self):
        self._start()

    @rule(data=st.data(), pick=st.integers(0, 10**6))
    def change(self, data, pick):
        """Every command comes once before any comes again."""
        self.waiting = self.waiting or list(data.draw(st.permutations(COMMANDS)))
        command = self.waiting.pop(0) if len({line.number for line in self.rows}) > 4 else "append"
        getattr(self, command)(pick)
        self.steps[command] += 1

    def overwrite(self, _):
        self._start("--overwrite")
        assert not files_holding(self.path, mark(100))

    def append(self, _):
        """A copy of each removed file comes too."""
        for line in self.removed:
            self.files[name := f"copy{line.number}.num"] = [], 0
            (self.folder / name).write_bytes((self.folder / line.source).read_bytes())
        self.rows += self._write()
        self._build("--append")

    def replace(self, pick):
        if (source := self._pick(pick).source) not in self.touched:
            self.rows = [line for line in self.rows if line.source != source] + self._write(source)
            self._build("--append --replace")

    def purge(self, pick):
        self.remove(pick, purge=True)

    def remove(self, pick, purge=False):
        line, whole = self._pick(pick), pick % 2 == 0
        where = f"source = '{line.source}'" if whole else f"id = '{line.id}'"
        run(f'remove {self.path} --where "{where}" {OPTIONS} {"--purge" * purge}')
        gone = [own for own in self.rows if (own.source == line.source if whole else own.id == line.id)]
        self.rows, self.removed = [own for own in self.rows if own not in gone], self.removed + gone
        self.touched.add(line.source)
        if purge:
            self.versions = {}
            assert not files_holding(self.path, *(mark(own.number) for own in self.removed), *[line.source] * whole)

    def select(self, pick):
        left_out, doubled = self._pick(pick).number, self._pick(pick // 7 + 1).number
        self._anew(f"select {self.path} --where 'number != {left_out}' --repeat '1 + (number = {doubled})::INT'")
        self.rows = [own for own in self.rows if own.number != left_out for _ in range(1 + (own.number == doubled))]

    def merge(self, _):
        times = 2 if len(self.rows) < 16 else 1
        self._anew("merge " + f"{self.path} " * times)
        self.rows *= times
        assert not files_holding(self.path, *(mark(line.number) for line in self.removed))

    def views(self, _):
        self._anew(f"views {self.path} --seed {self.count} --shard-size 70kB")

    def add_table(self, pick):
        tags = {line.id: (pick + line.number) % 64 / 8 for line in self.rows}
        (self.folder / "tags.csv").write_text("id,tag\n" + "".join(f"{key},{tag}\n" for key, tag in tags.items()))
        run(f"add {self.path} --table {self.folder}/tags.csv --on id --replace")
        self.rows = [replace(line, tag=tags[line.id]) for line in self.rows]

    def add_model(self, _):
        run(f"add {self.path} --model tests.support.changes:Square {FINISH} --workers 0")
        assert "square" in self._open()[0]

    def update(self, pick):
        line, score = self._pick(pick), pick % 100 + 0.125
        (self.folder / "fixes.csv").write_text(f"id,score\n{line.id},{score}\n")
        run(f"update {self.path} --table {self.folder}/fixes.csv --on id --workers 0")
        self.rows = [replace(own, score=score) if own.id == line.id else own for own in self.rows]

    @invariant()
    def serves_the_list(self):
        ds = self._open()
        table, examples = ds.table().to_pylist(), [ds.get(row, 1) for row in range(len(ds))]
        ids, numbers = {line["number"]: line["id"] for line in table}, [line["number"] for line in table]
        self.rows = [replace(line, id=line.id or ids.get(line.number, "")) for line in self.rows]
        found = (Line(line["number"], line["source"], line["score"], line["id"], line.get("tag")) for line in table)
        assert Counter(found) == Counter(self.rows) and len({*ids.values()}) == len(ids)
        assert ds.describe(-1)["id"] == table[-1]["id"]
        for number, example in zip(numbers, examples, strict=True):
            assert example["number"] == example["draw"] // 1000 == number and example["shown"] in numbers
            assert example["payload"][:16].tobytes() == mark(number) and example.get("square", number**2) == number**2
        for options in ({"buckets": 2}, {"shuffle": "windowed"}):
            assert sorted(_served(shardkit.Loader(ds, 4, epochs=1, **options))) == sorted(numbers)
        self.versions[ds.version] = numbers
        first = min(self.versions)
        assert self._open(version=first).table()["number"].to_pylist() == self.versions[first]
        self._resumes(shardkit.Loader(ds, 4, epochs=2), set(numbers))

    def _resumes(self, loader, numbers):
        """The first state of this dataset keeps its order, but for the rows that are gone."""
        self.saved = self.saved or (loader.state_dict(), _served(loader))
        state, before = self.saved
        if numbers.intersection(before):
            loader.load_state_dict(state)
            now = _served(loader)
            assert {*now, *_served(loader, "shown")} <= numbers
            assert all(new == old for old, new in zip(before, now, strict=True) if old in numbers)

    def teardown(self):
        if self.count:
            assert_sound(self.path, PAIRED)


def _served(loader, key="number"):
    return [value for batch in loader for value in batch[key][batch["valid"]].tolist()]


@pytest.mark.filterwarnings("ignore:batches of")
@pytest.mark.parametrize(("place", "examples"), [("folder", 3), ("bucket", 1)])
def test_random_sequences_agree_with_a_plain_list(place, examples, tmp_path, request):
    root, steps = request.getfixturevalue("s3").url if place == "bucket" else tmp_path, Counter()
    options = settings(
        max_examples=examples, stateful_step_count=14, deadline=None, database=None, phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )  # fmt: skip
    run_machine(seed(1)(lambda: Life(root, steps)), settings=options)
    assert steps.keys() == set(COMMANDS)
