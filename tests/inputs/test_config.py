import dataclasses
import json
import random
from typing import Literal

import pytest
import yaml

from shardkit import UsageError
from shardkit.builders import Settings, setting
from shardkit.builders._config import load_settings, parse_assignment
from shardkit.builders._recipes.reserve import RECIPES
from tests.support.inputs import mutate, run_capped, write


@dataclasses.dataclass(frozen=True)
class Example(Settings):
    sections = frozenset({"data", "model"})
    ignored = frozenset({"device", "layers"})

    rate: float = setting(0.5, "", high=1)
    count: int = setting(1, "")
    flag: bool = setting(False, "")
    language: str | None = setting("en", "")
    grid: tuple[int, int] = setting((1, 1), "")
    texts: tuple[str, ...] = setting((), "")
    steps: tuple[Literal["crop", "flip"], ...] = setting((), "")
    fill: Literal["none", "pad"] | None = setting(None, "")


EXPECTED = Example(rate=1e-4, count=10, flag=True, language="no", grid=(12, 20))
FILES = {
    "c.toml": 'flag = true\n[data]\nrate = 1e-4\ncount = 10\nlanguage = "no"\n[model]\ngrid = [12, 20]\nlayers = 2\n',
    "c.json": json.dumps({"data": EXPECTED.to_values(), "device": {"tpu": True}}, indent="\t"),
    "c.yaml": "---\ndevice: &d {count: 010, flag: Yes}\ndata:\n  <<: *d\n  rate: 1e-4\n  language: no\n"
    "model:\n  grid:\n    - 12\n    - 20\n  count: 10\n",
}


def load(folder, name, content, **overrides):
    return load_settings(Example, write(folder, {name: content}) / name, overrides)


@pytest.mark.parametrize("name", FILES)
def test_formats(tmp_path, name):
    assert load(tmp_path, name, FILES[name]) == load(tmp_path, "config", FILES[name]) == EXPECTED
    assert load(tmp_path, name.upper(), FILES[name].replace("\n", "\r\n").encode("utf-16")) == EXPECTED
    assert load(tmp_path, name, FILES[name], count=3) == dataclasses.replace(EXPECTED, count=3)


def test_numbers_as_other_tools_write_them(tmp_path):
    assert load(tmp_path, "c.json", '{"rate": "0.25", "grid": [2.0, "3"]}') == Example(rate=0.25, grid=(2, 3))


def test_yaml_as_pyyaml_writes_it(tmp_path):
    rng, words = random.Random(0), ["no", "1e3", "null", "a, b", "[x]", "é: #", " ", "", "010", "x\ny"]
    for _ in range(60):
        settings = Example(
            rate=10 ** -rng.uniform(0, 12), language=rng.choice([None, *words]), texts=rng.sample(words, 2)
        )
        text = yaml.safe_dump(settings.to_values(), default_flow_style=rng.choice([True, False]))
        assert load(tmp_path, "c.yml", text) == settings
    assert load(tmp_path, "c.yml", "# nothing\n") == load(tmp_path, "c.yml", "data:\n") == Example()


def test_yaml_with_tags_and_an_empty_document(tmp_path):
    text = "grid: !!python/tuple [2, 3]\nlanguage: !!str no\ntexts: [<<, =, 2024-01-01]\n---\n"
    assert load(tmp_path, "c.yml", text) == Example(grid=(2, 3), language="no", texts=("<<", "=", "2024-01-01"))


def test_reserves_own_file(shared):
    path, settings_type = shared / "reference/reserve-base.yaml", RECIPES[0].settings_type
    values, original = load_settings(settings_type, path, {}).to_values(), yaml.safe_load(path.read_text())
    given = {key: value for key, value in original["data"].items() if key not in settings_type.ignored}
    assert len(given) > 15 and given.items() <= values.items()
    assert values["output_grid"] == [12, 20]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("c.yaml", "data:\n  rat: 1", "no setting 'rat'; did you mean rate"),
        ("c.yaml", "other:\n  rate: 1", "no setting 'other'"),
        ("c.yaml", "rate: 2", "must be at most 1"),
        ("c.yaml", "rate: 0,5", "must be a number"),
        ("c.yaml", "count: 16.000", "must be a whole number"),
        ("c.yaml", "count: 1\ncount: 2", "line 2: count is set twice"),
        ("c.yaml", "data: {count: 1}\nmodel: {count: 2}", "count is set twice, to 1 and to 2"),
        ("c.yaml", "count: 1\n---\ncount: 2", "several YAML documents"),
        ("c.yaml", "count: !!python/object/apply:os.getpid []", "line 1.*the tag .*os.getpid"),
        ("c.yaml", "device: &a [*a]", "nested too deeply"),
        ("c.yaml", "count: *a", "line 1.*undefined alias"),
        ("c.yaml", "? [a]\n: 1", "line 1.*key"),
        ("c.yaml", "<<: 1", "line 1.*merging"),
        ("c.yaml", "data:\n\tcount: 1", "not valid YAML: line 2"),
        ("c.yaml", "- 1", "holds no settings"),
        ("c.json", '{"count": 1, "count": 2}', "set twice"),
        ("c.json", '{"rate": NaN}', "must be a number"),
        ("c.json", '{"count": 1,}', "not valid JSON"),
        ("c.toml", "count = 1\ncount = 2\n", "not valid TOML.*line 2"),
    ],
)
def test_faults_name_the_file_and_the_cause(tmp_path, name, content, message):
    with pytest.raises(UsageError, match=f"{name}: .*{message}"):
        load(tmp_path, name, content)


def test_a_missing_file(tmp_path):
    with pytest.raises(UsageError, match=r"c\.toml: cannot be read \(No such file"):
        load_settings(Example, tmp_path / "c.toml", {})


@pytest.mark.parametrize(
    ("assignment", "value"),
    [
        ("rate=1e-4", 1e-4),
        ("data.rate = .5", 0.5),
        ("count=1_000", 1000),
        ("count=1e6", 1_000_000),
        ("flag=True", True),
        ("language=123", "123"),
        ("language=true", "true"),
        ("language=2024-01-01", "2024-01-01"),
        ("language=a=b # c", "a=b # c"),
        ('language="a" b', '"a" b'),
        ("language=[1]", "[1]"),
        ("language=none", None),
        ('language="none"', "none"),
        ("fill=none", "none"),
        ("grid=[3, 4]", [3, 4]),
        ("grid=3,4", [3, 4]),
        ("steps=[crop,flip]", ["crop", "flip"]),
        ("steps=crop", "crop"),
        ("texts=a, b.txt", "a, b.txt"),
        ("texts=[laugh]", "[laugh]"),
        ('texts=["a,b", "c"]', ["a,b", "c"]),
        ("texts=[1,2]", ["1", "2"]),
        ("texts=[]", []),
    ],
)
def test_assignments(assignment, value):
    key, parsed = parse_assignment(assignment, Example)
    assert (parsed, type(parsed)) == (value, type(value))
    load_settings(Example, None, {key: parsed})


@pytest.mark.parametrize("assignment", ["rate", "=1", "rat=1", "rate=fast", "flag=2", "grid=1", "grid=" + "[" * 5000])
def test_wrong_assignments(assignment):
    with pytest.raises(UsageError):
        load_settings(Example, None, dict([parse_assignment(assignment, Example)]))


@pytest.mark.parametrize("name", FILES)
def test_damaged_files_and_assignments_raise_only_usage_errors(tmp_path, name):
    rng, outcomes = random.Random(name), set()
    for _ in range(400):
        assignment = rng.choice([b"grid=[12, 20]", b"rate=1.5e-3", b'texts=["a", "b"]'])
        try:
            outcomes.add(bool(load(tmp_path, name, mutate(FILES[name].encode(), rng))))
        except UsageError:
            outcomes.add(False)
        try:
            Example.from_values(dict([parse_assignment(mutate(assignment, rng).decode(errors="replace"), Example)]))
        except UsageError:
            continue
    assert outcomes == {True, False}


def test_limits_hold_under_a_memory_cap(tmp_path):
    laughs = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n},' * 9}]\n" for n in range(20))
    ladder = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(3000))
    long_text = f"device: &a {'x' * 100_000}\nrate: [{'*a,' * 40_000}]"
    write(tmp_path, {"0.yaml": laughs, "1.yaml": long_text, "2.yaml": ladder, "3.yaml": "[" * 200_000})
    write(tmp_path, {"4.json": "[" * 200_000, "5.toml": "a = " + "[" * 200_000, "6.toml": "a." * 100_000 + "a = 1"})
    write(tmp_path, {"7.toml": "#" * 300_000})
    code = """
from pathlib import Path
from shardkit._errors import UsageError
from shardkit.builders._config import Settings, load_settings
for path in sorted(Path(sys.argv[1]).iterdir()):
    try:
        load_settings(Settings, path, {})
    except UsageError as error:
        print(error)
"""
    expected = ["aliases are expanded"] * 2 + ["nested too deeply"] * 5 + ["too large"]
    for phrase, line in zip(expected, run_capped(code, tmp_path), strict=True):
        assert phrase in line
