import json
import os
import pty
import re
import socket
import subprocess
import sys

import pytest
from click.testing import CliRunner

import shardkit
from shardkit._cli import main
from shardkit.builders._registry import NAMES
from tests.support.killing import CHECKOUT
from tests.support.toy_recipes import RECIPE, write_numbers

BUILD = f"build inputs -o out --recipe {RECIPE} --workers 0"


@pytest.fixture(autouse=True)
def inputs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    return write_numbers(tmp_path / "inputs")


def run(line, status=0, **options):
    result = CliRunner().invoke(main, line, catch_exceptions=False, color=True, prog_name="shardkit", **options)
    assert result.exit_code == status, result.output
    return result


def test_build_prints_results_to_stdout_and_progress_to_stderr(inputs):
    (inputs / "blank.num").write_text("")
    result = run(f"{BUILD} --set width=7 --views 2")
    assert re.fullmatch(
        r"Built out: 34 rows x 2 views, [\d.]+ kB in 1 shard\.\n"
        r"Dropped:\n  numbers left over:  2\n  inputs \(is empty\):  1\nNote: prepared\n"
        r"Inputs not used:\n  blank\.num: is empty\nReport: out/reports/000001\.jsonl\n",
        result.stdout,
    )
    assert "Building 100%" in result.stderr
    assert run(f"{BUILD} --set width=7 --views 2").stdout.startswith("out is up to date: 34 rows")


def test_set_overrides_the_config_and_an_append_keeps_both(inputs, tmp_path):
    (tmp_path / "c.toml").write_text("width = 4\npicks = 3")
    run(f"{BUILD} --config c.toml --set picks=5")
    write_numbers(inputs, 1, start=6)
    assert "picks was 5 and is now 3" in run(f"{BUILD} --append --config c.toml", 2).stderr
    assert run(f"{BUILD} --append").stdout.startswith("Added 10 rows to out as version 2: now 70 rows")
    assert shardkit.open("out")[69]["picks"].shape == (5,)


@pytest.mark.parametrize(
    ("line", "status", "message"),
    [
        (f"{BUILD} --set width=999", 1, "Set a smaller width."),
        (f"{BUILD} --set wdth=1", 2, "did you mean width?"),
        (f"{BUILD} --pixels exact", 2, "no setting 'pixels'"),
        (f"{BUILD} --config absent.toml", 2, "absent.toml"),
        (f"{BUILD} --part 1", 2, "I/N"),
        (f"{BUILD} --executor ray --address nonsense", 2, "HOST:PORT"),
        (f"build absent -o out --recipe {RECIPE} --workers 0", 2, "absent"),
        ("build inputs", 2, "--out"),
        ("build inputs -o out --recipe brt --workers 0", 2, "Did you mean bert?"),
        ("build inputs -o inputs/000.num/x", 2, "is a file"),
        ("build inputs -o ftp://host/x", 2, "s3://"),
        ("verify absent", 1, "no manifest"),
        ("info inputs", 1, "there is no dataset at inputs (it has no manifest)"),
        ("finalize absent", 1, "no manifest"),
        ("views inputs -o new", 1, "no manifest"),
        ("recipes nothing:Here", 2, "No module named 'nothing'"),
        ("demo inputs/000.num", 2, "not the demo's"),
    ],
)
def test_mistakes_get_a_message_and_a_status(line, status, message):
    assert message in run(line, status).output


def test_an_absent_ray_cluster_is_reported_at_once():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        result = run(f"{BUILD} --executor ray --address 127.0.0.1:{unused.getsockname()[1]}", 1)
    assert "no Ray cluster answers" in result.stderr


@pytest.mark.parametrize(("flags", "status"), [("", 0), ("--dry-run", 0), ("--strict", 1), ("--set width=999", 1)])
def test_names_stay_text(inputs, flags, status):
    (inputs / "[bold]\x1b[2J\x9b\u202e名.num").write_text("")
    output = run(f"{BUILD} {flags}", status).output
    assert "[bold]" in output and "名" in output
    assert not re.search("[\x1b\x9b\u202e]", output)


def test_a_dry_run_lists_pairs_and_skips_and_writes_nothing(inputs, tmp_path):
    (inputs / "000.note").write_text("")
    (inputs / "stray.note").write_text("")
    (inputs / "blank.num").write_text("")
    lines = run(f"{BUILD} --dry-run --views 50").stdout.splitlines()
    assert lines[0] == "use   000.num + 000.note: about 5 rows"
    assert [line.split(":")[0] for line in lines[6:8]] == ["skip  stray.note", "skip  blank.num"]
    guess = re.match(r"Would use 6 inputs in 1 unit of work and skip 2, for about 30 rows and ([\d.]+) kB", lines[-1])
    assert os.listdir(tmp_path) == ["inputs"]
    run(f"{BUILD} --views 50")
    assert float(guess[1]) * 1000 == pytest.approx(json.loads(run("info out --json").stdout)["bytes"], rel=0.2)
    write_numbers(inputs, 1, start=6)
    assert "Would use 1 input " in run(f"{BUILD} --dry-run --append").stdout


@pytest.mark.parametrize(
    ("line", "found", "texts"),
    [
        ("a --text x y -o out", ("a",), ("x", "y")),
        ("--text x y a -o out", ("a",), ("x", "y")),
        ("--text x -o out --text y z --strict a b", ("a", "b"), ("x", "y", "z")),
    ],
)
def test_text_takes_several_files(line, found, texts):
    parsed = main.commands["build"].make_context("build", line.split()).params
    assert (parsed["inputs"], parsed["text"]) == (found, texts)


def test_parts_views_verify_and_info(tmp_path):
    part = f"{BUILD} --unit-size 300 --holdout 0.3 --part"
    assert "Built this part" in run(f"{part} 2/2").stdout
    assert "the build of out is unfinished" in run("info out", 1).stderr
    assert "lacks 1 part: 1/2" in run("finalize out", 1).stderr
    run(f"{part} 1/2")
    assert "Splits: train 15, validation 15" in run("finalize out").stdout
    run(f"views out -o new --recipe {RECIPE} --workers 0 --views 50 --set mask_rate=0.15")
    facts = json.loads(run("info new --json").stdout)
    assert (facts["views"], facts["settings"]["mask_rate"], facts["splits"]["train"]["rows"]) == (50, 0.15, 15)
    assert 0.9 < sum(field["bytes"] for field in facts["fields"]) / facts["bytes"] <= 1
    assert re.search(r"mask +view +bool\[8\]", run("info new --all").stdout)
    assert "new is OK: 30 rows" in run("verify new").stdout
    path = min((tmp_path / "new").glob("shards/*/view-records/c/0/0"))
    path.write_bytes(b"\xff" + path.read_bytes()[1:])
    assert "FAILED with 1 problem" in run("verify new", 1).stdout
    report = json.loads(run("verify new --json", 1).stdout)
    assert (report["ok"], report["problems"][0]["rows"], report["problems"][0]["field"]) == (False, [0], "mask, picks")
    path.unlink()
    assert json.loads(run("verify new --json --quick", 1).stdout)["problems"][0]["rows"][:2] == [0, 1]


def test_recipes_lists_all_and_each_ones_settings():
    general, published, _ = run("recipes").stdout.split("\n\n")
    listed = [re.findall(r"^  (\w+)  +\w", section, re.MULTILINE) for section in (general, published)]
    assert general.startswith("For your own model:") and listed[0] == ["audio", "chat", "image", "video", "whisper"]
    assert sorted(listed[0] + listed[1]) == sorted(NAMES)
    for name in NAMES:
        assert "Settings" in run(f"recipes {name}").stdout
    shown = run(f"recipes {RECIPE}").stdout
    assert "* mask_rate = 0.25  (a number, at least 0, at most 1)\n      share of a row that a view masks" in shown


def test_version_help_and_completion():
    assert shardkit.__version__ in run("--version").stdout
    for name in main.commands:
        assert re.search(rf"Examples?:\n +shardkit {name}", run(f"{name} --help").stdout)
    for shell in ("bash", "zsh", "fish"):
        assert f"_SHARDKIT_COMPLETE={shell}_complete" in run(f"completion {shell}").stdout
    asking = {"_SHARDKIT_COMPLETE": "bash_complete", "COMP_WORDS": "shardkit build --recipe b", "COMP_CWORD": "3"}
    assert run("", env=asking).stdout.split() == ["plain,bert", "plain,bilm", "plain,bart", "plain,beit"]


def test_a_recipe_in_the_working_directory_reaches_the_workers_and_a_terminal_gets_a_bar(tmp_path):
    (tmp_path / "mine.py").write_text("from tests.support.toy_recipes import Numbers\nclass Mine(Numbers): pass")
    reading, terminal = pty.openpty()
    arguments = [sys.executable, "-P", "-m", "shardkit._cli", *BUILD.split(), "--recipe", "mine:Mine", "--workers", "1"]
    try:
        subprocess.run(arguments, env=os.environ | {"PYTHONPATH": str(CHECKOUT)}, stderr=terminal, check=True)
        assert f"\rBuilding [{'█' * 30}] 100%" in os.read(reading, 65536).decode()
    finally:
        os.close(reading)
        os.close(terminal)
    assert len(shardkit.open("out")) == 30


def test_the_demo_runs_twice(tmp_path):
    first, second = run("demo").stdout, run("demo").stdout
    assert "Built shardkit-demo/dataset" in first and "is up to date" in second
    for output in (first, second):
        assert "is OK" in output and re.search(r"images +float32 +\(2, 3840, 768\)", output)
    assert len(list(tmp_path.glob("shardkit-demo/videos/*.mp4"))) == 3
