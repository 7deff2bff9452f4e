"""A fault of the machine stops a build, which then ends as an unbroken one would. A bad input costs only itself."""

import builtins
import errno
import io
import json
import os
import shlex
import signal
import tarfile
from contextlib import suppress
from pathlib import Path

import pytest
from click.testing import CliRunner

from shardkit import ShardkitError, UsageError
from shardkit._cli import main
from shardkit._storage.objects import ObjectStore
from shardkit.builders import MachineError
from shardkit.builders._engine.build import finalize
from tests.support.cloud import cloud, error  # noqa: F401
from tests.support.s3 import s3  # noqa: F401
from tests.support.toy_recipes import RECIPE, Numbers, build_numbers, numbers_of, report_of, tree, write_numbers


def assert_resumes(inputs, out, **options):
    assert not (out / "manifests").exists()
    assert not build_numbers(inputs, out, **options).failed
    build_numbers(inputs, out.with_name("unbroken"), **options)
    assert tree(out) == tree(out.with_name("unbroken"))


class Careless(Numbers):
    """Reads all inputs to prepare, and takes every error for a bad input."""

    @classmethod
    def prepare(cls, settings, inputs, job):
        total = sum(piece.value[1] for item in inputs for piece in cls.load(None, item, job))
        return settings, {"total.txt": str(total).encode()}

    def load(self, item, job):
        try:
            yield from Numbers.load(self, item, job)
        except Exception:
            job.drop("bad files")


def break_file(patch, name, number, when):
    """From the `when`-th opening of the file on, reads fail as they do on a lost mount."""
    real, opened = builtins.open, []

    class Failing(io.BytesIO):
        def read(self, *_):
            raise OSError(number, os.strerror(number))

        readinto = read

    def failing(path, *arguments, **options):
        if str(path).endswith(name):
            opened.append(path)
            if len(opened) >= when:
                return Failing()
        return real(path, *arguments, **options)

    patch.setattr(builtins, "open", failing)


@pytest.mark.parametrize("number", [errno.ESTALE, errno.ENOTCONN, errno.EIO, errno.ETIMEDOUT])
@pytest.mark.parametrize(("recipe", "when"), [(Numbers, 1), (Numbers, 2), (Careless, 1), (Careless, 3)])
def test_a_lost_mount_stops_the_build_even_if_the_recipe_catches_it(inputs, out, monkeypatch, number, recipe, when):
    with monkeypatch.context() as patch, pytest.raises(MachineError, match=f"004.num: {os.strerror(number)}.*again"):
        break_file(patch, "004.num", number, when)
        build_numbers(inputs, out, recipe=recipe, unit_size=300)
    assert_resumes(inputs, out, recipe=recipe, unit_size=300)


def on_loading(patch, name, action):
    def load(self, item, job, load=Numbers.load):
        if item.name == name:
            action()
        return load(self, item, job)

    patch.setattr(Numbers, "load", load)


@pytest.mark.parametrize("left", [None, [], ["README"]])
def test_a_vanished_folder_stops_the_build(inputs, out, monkeypatch, left):
    def vanish():
        if not inputs.with_name("away").exists():
            inputs.rename(inputs.with_name("away"))
            if left is not None:
                inputs.mkdir()
                for name in left:
                    (inputs / name).touch()

    with monkeypatch.context() as patch, pytest.raises(MachineError, match=r"003\.num"):
        on_loading(patch, "003.num", vanish)
        build_numbers(inputs, out)
    for path in inputs.glob("*"):
        path.unlink()
    inputs.with_name("away").replace(inputs)
    assert_resumes(inputs, out)


def test_one_deleted_file_costs_only_itself(inputs, out, monkeypatch):
    on_loading(monkeypatch, "001.num", (inputs / "003.num").unlink)
    summary = build_numbers(inputs, out)
    assert (summary.rows, summary.dropped) == (25, {"inputs: cannot be read": 1})


@pytest.mark.parametrize(("deleted", "stops"), [(["003.num"], False), ([f"00{i}.num" for i in range(6)], True)])
def test_objects_that_vanish(s3, inputs, out, monkeypatch, deleted, stops):  # noqa: F811
    url = s3.upload(inputs, "inputs")
    with monkeypatch.context() as patch:
        on_loading(patch, "001.num", lambda: ObjectStore(url).delete(deleted))
        if not stops:
            assert build_numbers(url, out).dropped == {"inputs: cannot be read": 1}
            return
        with pytest.raises(MachineError, match="has gone too"):
            build_numbers(url, out)
    assert_resumes(s3.upload(inputs, "inputs"), out)


@pytest.mark.parametrize(("status", "code"), [(400, "ExpiredToken"), (403, "AccessDenied"), (404, "NoSuchBucket")])
@pytest.mark.parametrize("workers", [0, 1])
def test_a_bucket_that_is_lost_midway_stops_the_build(cloud, inputs, out, status, code, workers):  # noqa: F811
    cloud.objects |= {f"in/{path.name}": path.read_bytes() for path in inputs.iterdir()}

    def refuse_once_003_is_loaded(request):
        asked = [(r.kind, r.key) for r in cloud.requests]
        listed_at = asked.index(("HEAD", "in/005.num")) if ("HEAD", "in/005.num") in asked else len(asked)
        return error(status, code) if ("GET", "in/003.num") in asked[listed_at:] else None

    cloud.before = refuse_once_003_is_loaded
    with pytest.raises(MachineError, match=f"{code}.*run the same command again"):
        build_numbers("s3://bucket/in", out, workers=workers)
    cloud.before = lambda request: None
    assert_resumes("s3://bucket/in", out)


def test_one_denied_object_costs_only_itself(cloud, inputs, out):  # noqa: F811
    cloud.objects |= {f"in/{path.name}": path.read_bytes() for path in inputs.iterdir()}
    cloud.before = lambda request: error(403, "AccessDenied") if request.key == "in/003.num" else None
    (failed,) = build_numbers("s3://bucket/in", out).failed
    assert (failed.name, failed.reason) == ("003.num", "cannot be read")
    assert "AccessDenied" in failed.detail


def count_workers():
    count = 0
    for pid in Path(f"/proc/{os.getppid()}/task/{os.getppid()}/children").read_text().split():
        with suppress(FileNotFoundError, ProcessLookupError):  # it has just ended
            count += b"worker" in Path(f"/proc/{pid}/cmdline").read_bytes()
    return count


class Hungry(Numbers):
    """Fails as the file TOY_HUNGER says: how, on which inputs, and whether only beside another worker."""

    def load(self, item, job):
        hunger = json.loads(Path(os.environ["TOY_HUNGER"]).read_text())
        with open(os.environ["TOY_HUNGER"] + ".log", "a") as log:
            print(item.name, file=log)
        if item.name in hunger["inputs"] and (not hunger.get("when_crowded") or count_workers() > 1):
            if hunger["how"] == "killed":
                os.kill(os.getpid(), signal.SIGKILL)
            if hunger["how"] == "gpu":
                raise RuntimeError("CUDA out of memory. Tried to allocate 2.00 GiB")
            bytearray(1 << 50)
        return super().load(item, job)


@pytest.fixture
def hunger(tmp_path, monkeypatch):
    monkeypatch.setenv("TOY_HUNGER", str(tmp_path / "hunger"))
    return lambda **values: (tmp_path / "hunger").write_text(json.dumps(values))


@pytest.mark.parametrize("how", ["host", "killed"])
def test_an_input_that_fits_only_alone_is_built(inputs, out, hunger, how):
    hunger(how=how, inputs=["002.num"], when_crowded=True)
    summary = build_numbers(inputs, out, recipe=Hungry, workers=2)
    assert (summary.rows, summary.failed) == (30, [])


@pytest.mark.parametrize("how", ["host", "gpu"])
def test_an_input_that_never_fits_is_blamed(inputs, out, hunger, how):
    hunger(how=how, inputs=["000.num", "002.num"])
    assert build_numbers(inputs, out, recipe=Hungry).dropped == {"inputs: out of memory": 2}


@pytest.mark.parametrize("first_bad", [0, 20])
def test_a_machine_without_memory_stops_the_build_early(tmp_path, out, hunger, first_bad):
    inputs = write_numbers(tmp_path / "many", 200, 8)
    everything = [path.name for path in inputs.iterdir()]
    hunger(how="gpu", inputs=[])
    with (
        pytest.MonkeyPatch.context() as patch,
        pytest.raises(MachineError, match=r"CUDA out of memory.*fewer --workers"),
    ):
        loading = Hungry.load

        def load(self, item, job):
            if item.name == f"{first_bad:03d}.num":
                hunger(how="gpu", inputs=everything)
            return loading(self, item, job)

        patch.setattr(Hungry, "load", load)
        build_numbers(inputs, out, recipe=Hungry)
    assert len((tmp_path / "hunger.log").read_text().split()) < first_bad + 30
    hunger(how="gpu", inputs=[])
    assert_resumes(inputs, out, recipe=Hungry)


def test_many_suspects_among_good_inputs_cost_only_themselves(tmp_path, out, hunger):
    inputs = write_numbers(tmp_path / "many", 60, 8)
    (inputs / "030.num").write_text("crash")
    hunger(how="host", inputs=[f"{index:03d}.num" for index in range(9)])
    summary = build_numbers(inputs, out, recipe=Hungry, workers=2)
    assert summary.dropped == {"inputs: out of memory": 9, "inputs: crashed its worker": 1}
    assert numbers_of(out) == [1000 * (file + 1) + i for file in range(9, 60) if file != 30 for i in range(8)]


def test_no_memory_for_drawing_views_is_not_the_recipes_fault(inputs, out, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(MachineError, match="out of memory while drawing views"):
        patch.setattr(Numbers, "view", lambda *_: bytearray(1 << 50))
        build_numbers(inputs, out)
    assert_resumes(inputs, out)


def test_append_tries_the_members_of_a_tar_again(inputs, tmp_path, out, hunger):
    (inputs / "blank.num").write_text("")
    with tarfile.open(tmp_path / "all.tar", "w") as tar:
        tar.add(inputs, "x")
    hunger(how="gpu", inputs=["all.tar/x/001.num", "all.tar/x/004.num"])
    build_numbers(tmp_path / "all.tar", out, recipe=Hungry)
    hunger(how="gpu", inputs=["all.tar/x/004.num"])
    summary = build_numbers(tmp_path / "all.tar", out, recipe=Hungry, append=True)
    assert summary.dropped == {"inputs: out of memory": 1, "inputs: is empty": 1}
    hunger(how="gpu", inputs=[])
    assert build_numbers(tmp_path / "all.tar", out, recipe=Hungry, append=True).dropped == {"inputs: is empty": 1}
    assert build_numbers(tmp_path / "all.tar", out, recipe=Hungry, append=True).version == 3
    assert sorted(numbers_of(out)) == [1000 * file + i for file in range(1, 7) for i in range(40)]


@pytest.mark.parametrize(("limit", "stops"), [(1, True), (2, False), (0.2, True), ("0.25", False), ("24%", True)])
def test_max_failed(inputs, out, limit, stops):
    (inputs / "blank.num").write_text("")
    (inputs / "stray.note").write_text("")
    if stops:
        with pytest.raises(ShardkitError, match=f"2 of 8 inputs could not be used, and --max-failed allows {limit}"):
            build_numbers(inputs, out, max_failed=limit)
        assert not (out / "manifests").exists()
    assert build_numbers(inputs, out, max_failed=2 if stops else limit).rows == 30


@pytest.mark.parametrize("limit", [-1, 1.5, "many", True, float("nan")])
def test_a_wrong_max_failed_is_refused(inputs, out, limit):
    with pytest.raises(UsageError, match="give a count"):
        build_numbers(inputs, out, max_failed=limit)


def test_max_failed_stops_early_and_a_rerun_tries_again(inputs, out, hunger, tmp_path):
    hunger(how="gpu", inputs=["002.num"])
    with pytest.raises(ShardkitError, match="max-failed"):
        build_numbers(inputs, out, recipe=Hungry, unit_size=300, max_failed=0)
    assert "005.num" not in (tmp_path / "hunger.log").read_text()
    hunger(how="gpu", inputs=["000.num"])  # its unit is finished, and is kept
    assert not build_numbers(inputs, out, recipe=Hungry, unit_size=300, max_failed=0).failed


def test_finalize_counts_the_failures_of_all_parts(inputs, out):
    for name in ("000x.num", "005x.num"):
        (inputs / name).write_text("")
    for part in ("0/2", "1/2"):
        build_numbers(inputs, out, unit_size=500, part=part, max_failed=1)
    with pytest.raises(ShardkitError, match="2 of 8 inputs"):
        finalize(out, "1")
    assert finalize(out, "2").rows == 30


def test_many_failures_come_first_with_a_command_that_retries_them(tmp_path, out):
    inputs = write_numbers(tmp_path / "my files", 9)
    for index in range(3):
        (inputs / f"{index:03d}.num").write_text("")
    result = CliRunner().invoke(main, ["build", str(inputs), "-o", str(out), "--recipe", RECIPE, "--workers", "0"])
    warning, retry, *_ = result.stdout.splitlines()
    assert warning == "Warning: 3 of 9 inputs were not used (3 of them: is empty)."
    write_numbers(inputs, 3)
    again = CliRunner().invoke(main, shlex.split(retry.partition(": shardkit")[2]))
    assert again.stdout.startswith("Added 15 rows")
    assert {entry["status"] for entry in report_of(out, 2).values()} == {"used"}
