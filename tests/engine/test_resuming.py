import os
import resource
import shutil
import signal
import subprocess
from contextlib import contextmanager, suppress

import pytest

import shardkit
from shardkit import ShardkitError, UsageError
from shardkit.builders._engine import build as engine
from shardkit.builders._engine.plan import changes
from shardkit.builders._engine.redraw import redraw
from shardkit.builders._engine.request.args import BuildArgs
from tests.support import interrupting
from tests.support.killing import CHECKOUT, command, is_running, killed_folders
from tests.support.leaks import wait_until
from tests.support.toy_recipes import (
    RECIPE,
    Curious,
    Numbers,
    build_numbers,
    numbers_of,
    report_of,
    tree,
    write_numbers,
)

OPTIONS = {"unit_size": 300, "shard_size": 1000}
FLAGS = ["--recipe", RECIPE, "--unit-size", 300, "--shard-size", 1000]


@pytest.mark.parametrize(("workers", "points"), [(2, 20), (0, 30)])
def test_a_build_killed_anywhere_ends_in_the_same_bytes(inputs, tmp_path, workers, points):
    (inputs / "blank.num").write_text("")
    killed = killed_folders(["build", inputs, *FLAGS, "--workers", workers], tmp_path, points)
    assert len(killed) == points - 1  # the first died before it made its folder
    whole = tree(tmp_path / "whole")
    for folder in killed:
        with suppress(ShardkitError):  # it opens whole or not at all
            assert len(shardkit.open(folder)) == 30
        build_numbers(inputs, folder, **OPTIONS)
        assert tree(folder) == whole, folder.name


def test_an_append_killed_anywhere_harms_nothing_and_ends_in_the_same_bytes(inputs, tmp_path, out):
    build_numbers(inputs, out)
    write_numbers(inputs, 2, start=6)
    for folder in killed_folders(["build", inputs, "--recipe", RECIPE, "--workers", 0, "--append"], tmp_path, 12, out):
        assert len(numbers_of(folder)) in (240, 320)
        build_numbers(inputs, folder, append=True)
        assert tree(folder) == tree(tmp_path / "whole"), folder.name


def test_new_views_killed_anywhere_end_in_the_same_bytes(inputs, tmp_path, out):
    build_numbers(inputs, out, unit_size=500)
    for folder in killed_folders(["views", out, "--recipe", RECIPE, "--workers", 0, "--views", 5], tmp_path, 12):
        redraw(out, folder, BuildArgs(recipe=Numbers, views=5, workers=0))
        assert tree(folder) == tree(tmp_path / "whole"), folder.name


@contextmanager
def stuck_build(inputs, out, log, first_words):
    """A build in another process, once all its inputs are loaded but 005.num. Gives it and its workers' ids."""
    (inputs / "005.num").write_text(first_words)
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it, and so would the build
    process = subprocess.Popen(
        command("build", inputs, "-o", out, *FLAGS, "--workers", 1),
        cwd=CHECKOUT, env=os.environ | {"TOY_LOG": str(log)}, stderr=subprocess.PIPE, text=True,
    )  # fmt: skip
    try:
        wait_until(lambda: log.exists() and "005.num" in log.read_text())
        yield process, {int(line.split()[1]) for line in log.read_text().splitlines()}
    finally:
        process.kill()
        process.communicate()


def test_ctrl_c_and_a_second_build(inputs, out, tmp_path, monkeypatch):
    gate, log = tmp_path / "gate", tmp_path / "log"
    with stuck_build(inputs, out, log, f"wait {gate} 1 2 3 4 5 6 7 8") as (process, workers):
        for options in ({}, {"part": "0/2"}, {"restart": True}):
            with pytest.raises(ShardkitError, match="another command is writing"):
                build_numbers(inputs, out, **OPTIONS, **options)
        process.send_signal(signal.SIGINT)
        assert process.wait(120) == 130
        assert process.stderr.read().endswith("Interrupted. Run the same command again to go on.\n")
    assert not any(map(is_running, workers))
    gate.touch()
    build_numbers(inputs, tmp_path / "unbroken", **OPTIONS)
    log.unlink()
    monkeypatch.setenv("TOY_LOG", str(log))
    build_numbers(inputs, out, **OPTIONS)
    assert [line.split()[0] for line in log.read_text().splitlines()] == ["005.num"]
    assert tree(out) == tree(tmp_path / "unbroken")


def test_a_stuck_worker_does_not_outlive_its_parent(inputs, out, tmp_path):
    with stuck_build(inputs, out, tmp_path / "log", "hang") as (process, workers):
        assert all(map(is_running, workers))
        process.kill()
        wait_until(lambda: not any(map(is_running, workers)))


def interrupt(inputs, out, at="005.num"):
    """Leaves two of three units finished, and one input of the third loaded."""
    interrupting.interrupt(inputs, out, at, **OPTIONS)


def test_changes_are_named_and_never_mixed_in(inputs, out, tmp_path, monkeypatch):
    interrupt(inputs, out)
    before = tree(out)
    for options, message in [
        ({"settings": {"mask_rate": 0.5}}, "mask_rate was 0.25 and is now 0.5"),
        ({"views": 4, "holdout": 0.1}, "--views was 3 and is now 4; --holdout was 0.0 and is now 0.1"),
        ({"recipe": Curious}, "the recipe's code has changed"),
    ]:
        with pytest.raises(UsageError, match=message):
            build_numbers(inputs, out, **OPTIONS, **options)
    with monkeypatch.context() as patch, pytest.raises(UsageError, match=r"numpy was .* and is now '9'"):
        patch.setattr(changes, "libraries", lambda: {"numpy": "9"})
        build_numbers(inputs, out, **OPTIONS)
    (inputs / "000.num").write_text((inputs / "000.num").read_text().replace("1001", "1002"))
    (inputs / "005.num").write_text("5")
    (inputs / "new.num").write_text("7")
    with pytest.raises(UsageError, match=r"new inputs: new.num; changed inputs: 000.num, 005.num.*--restart"):
        build_numbers(inputs, out, **OPTIONS)
    assert tree(out) == before
    build_numbers(inputs, out, restart=True)
    build_numbers(inputs, tmp_path / "fresh")
    assert tree(out) == tree(tmp_path / "fresh")


@pytest.mark.parametrize("mishap", ["edited input", "torn journal", "lost spool", "lost shard"])
def test_unsound_leftovers_are_not_trusted(inputs, out, tmp_path, mishap):
    interrupt(inputs, out)
    (journal,), (spool,) = out.glob(".build/scratch/*/2/journal"), out.glob(".build/scratch/*/2/spool-*")
    if mishap == "edited input":
        (inputs / "004.num").write_text((inputs / "004.num").read_text().replace("5001", "5002"))
    elif mishap == "torn journal":
        journal.write_bytes(journal.read_bytes()[:-5])
    elif mishap == "lost spool":
        spool.write_bytes(bytes(spool.stat().st_size))
    else:
        shutil.rmtree(next(out.glob("shards/train-*")))
        with pytest.raises(ShardkitError, match="has gone; run the build again"):
            build_numbers(inputs, out, **OPTIONS)
    build_numbers(inputs, out, **OPTIONS)
    build_numbers(inputs, tmp_path / "fresh", **OPTIONS)
    assert tree(out) == tree(tmp_path / "fresh")


@pytest.mark.parametrize(("limit", "workers"), [(200, 0), (3000, 1), (40_000, 1)])
def test_a_full_disk_stops_the_build_which_then_ends_in_the_same_bytes(tmp_path, out, limit, workers):
    """A limit on the size of files fails real writes: of the plan, of a spool, and of a shard."""
    inputs = write_numbers(tmp_path / "inputs", 4, 100)
    done = subprocess.run(
        command("build", inputs, "-o", out, "--recipe", RECIPE, "--views", 100, "--workers", workers),
        cwd=CHECKOUT, capture_output=True, text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit)),
    )  # fmt: skip
    assert done.returncode == 1
    assert "File too large. Make room and run the same command again" in done.stderr.splitlines()[-1]
    assert not build_numbers(inputs, out, views=100).failed
    build_numbers(inputs, tmp_path / "unbroken", views=100)
    assert tree(out) == tree(tmp_path / "unbroken")


def test_a_full_disk_is_never_an_inputs_fault(inputs, out):
    (inputs / "003.num").write_text("full")
    with pytest.raises(ShardkitError, match="No space left on device"):
        build_numbers(inputs, out)


def test_a_crash_or_a_hang_costs_one_input(tmp_path, out):
    inputs = write_numbers(tmp_path / "inputs", 300, 8)  # quick ones, which go to the workers in batches
    (inputs / "100.num").write_text("crash")
    (inputs / "200.num").write_text("hang")
    (inputs / "250.num").write_text(f"unlucky {tmp_path / 'once'} {' '.join(str(251_000 + i) for i in range(8))}")
    summary = build_numbers(inputs, out, workers=2, timeout=5)
    assert summary.dropped == {"inputs: crashed its worker": 1, "inputs: timed out": 1}
    assert numbers_of(out) == [1000 * (file + 1) + i for file in range(300) if file not in (100, 200) for i in range(8)]
    assert report_of(out)["100.num"]["detail"] == "Segmentation fault"
    assert "--timeout" in report_of(out)["200.num"]["detail"]


def test_a_crash_while_preparing_costs_one_input(inputs, out):
    (inputs / "002x.num").write_text("crash")
    summary = build_numbers(inputs, out, recipe=Curious, workers=1)
    assert [error.name for error in summary.failed] == ["002x.num"]
    assert int(shardkit.open(out).asset("total.txt")) == sum(numbers_of(out))


def test_a_crash_that_is_no_inputs_fault_stops_the_build(inputs, out):
    class Dying(Numbers):
        def view(self, row, rng):
            os._exit(3)

    with pytest.raises(ShardkitError, match=r"a worker died twice \(exit status 3\) while writing train-"):
        build_numbers(inputs, out, recipe=Dying, workers=1)
    assert build_numbers(inputs, out).rows == 30


def test_parts_that_start_at_once_give_the_same_bytes(inputs, out, tmp_path):
    commands = [command("build", inputs, "-o", out, *FLAGS, "--workers", 0, "--part", f"{i}/3") for i in (1, 3)]
    parts = [subprocess.Popen(arguments, cwd=CHECKOUT) for arguments in commands]
    assert [part.wait(300) for part in parts] == [0, 0]
    with pytest.raises(ShardkitError, match=r"lacks 1 part: 2/3\."):
        engine.finalize(out)
    with pytest.raises(ShardkitError, match="being built with --part I/3;"):
        build_numbers(inputs, out, **OPTIONS, part="1/2")
    with pytest.raises(UsageError, match="--seed was 0"):
        build_numbers(inputs, out, **OPTIONS, part="2/3", seed=1)
    last = build_numbers(inputs, out, **OPTIONS, part="2/3")
    assert (last.version, last.rows) == (None, 10)
    with pytest.raises(ShardkitError, match="unfinished"):
        shardkit.open(out)
    assert (engine.finalize(out).added, engine.finalize(out).added) == (30, 0)
    build_numbers(inputs, tmp_path / "whole", **OPTIONS)
    assert tree(out) == tree(tmp_path / "whole")


def test_a_part_without_units_and_a_whole_build_after_parts(inputs, out):
    assert build_numbers(inputs, out, part="1/2").rows == 0
    with pytest.raises(ShardkitError, match=r"0/2 \(or 2/2\)"):
        engine.finalize(out)
    assert build_numbers(inputs, out).rows == 30
