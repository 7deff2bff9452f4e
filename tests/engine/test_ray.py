import json
import os
import signal
import subprocess
import sys
import tempfile
import uuid
from pathlib import Path

import pytest

from shardkit._workers.cluster import offline_environment
from tests.support.killing import CHECKOUT, command, is_running
from tests.support.leaks import wait_until
from tests.support.toy_recipes import RECIPE, Numbers, build_numbers, report_of, tree

# A line on its standard input kills the second node, and the end of it the rest, so it cannot outlive the test.
CLUSTER = """
import sys
from ray.cluster_utils import Cluster
cluster = Cluster()
options = {"num_cpus": 1, "node_ip_address": "127.0.0.1", "object_store_memory": 80 << 20}
try:
    cluster.add_node(include_dashboard=False, include_log_monitor=False, no_monitor=True, **options)
    second = cluster.add_node(include_log_monitor=False, **options)
    print(cluster.address, flush=True)
    for _ in sys.stdin:
        cluster.remove_node(second, allow_graceful=False)
        print("killed", flush=True)
finally:
    cluster.shutdown()
"""


# Runs commands on a cluster that this process has started, and then on the same cluster by its address.
COMMANDS = """
import json, os, sys
import ray
from ray.cluster_utils import Cluster
from ray.experimental.internal_kv import _internal_kv_del, _internal_kv_put
from shardkit import ShardkitError, _cli, verify
from shardkit._workers import cluster as executor
from tests.engine.test_ray import Killer
from tests.support.toy_recipes import build_numbers

inputs, out = sys.argv[1:]
executor._POLL_S, executor._JOINING_S = 0.2, 0
cluster = Cluster()
options = {"node_ip_address": "127.0.0.1", "object_store_memory": 80 << 20, "include_log_monitor": False}

def on_waiting(action):
    class Watched:
        def write(self, text):
            if text.startswith("Waiting"):
                action()
            return sys.__stderr__.write(text)
        def __getattr__(self, name):
            return getattr(sys.__stderr__, name)
    sys.stderr = Watched()

def interrupt():
    raise ShardkitError("it waited")

def outcome(workers):
    try:
        return verify(out, executor="ray", workers=workers).ok
    except ShardkitError as error:
        return str(error)

try:
    cluster.add_node(num_cpus=0, include_dashboard=False, no_monitor=True, **options)
    ray.init(cluster.address)
    on_waiting(lambda: cluster.add_node(num_cpus=1, **options))
    print(build_numbers(inputs, out, recipe=Killer, executor="ray").rows)
    on_waiting(interrupt)
    print(outcome(2))
    _internal_kv_put("__autoscaling_status", json.dumps({"autoscaler_report": {}}))
    print(outcome(2))
    _internal_kv_del("__autoscaling_status")
    cluster.add_node(num_cpus=0, labels={"ray.io/node-group": "small"}, **options)
    print(outcome(2))
    ray.shutdown()
    sys.stderr = sys.__stderr__
    os.remove(os.environ["TOY_LOG"] + ".killed")
    sys.argv[1:] = ["verify", out, "--json", "--recipe", "tests.engine.test_ray:Killer", "--executor", "ray"]
    sys.argv += ["--address", cluster.address]
    _cli.main()
finally:
    cluster.shutdown()
"""


class Killer(Numbers):
    """Once, it kills the Ray worker that started its process. The raylet tells the driver of that."""

    def __init__(self, settings, assets):
        super().__init__(settings, assets)
        mark = Path(os.environ["TOY_LOG"] + ".killed")
        if sys.argv[0].endswith("_workers/worker.py") and not mark.exists():
            mark.touch()
            os.kill(os.getppid(), signal.SIGKILL)


@pytest.fixture
def environment(tmp_path):
    with tempfile.TemporaryDirectory(dir="/tmp", ignore_cleanup_errors=True) as short:  # it holds Unix sockets
        own = {key: value for key, value in os.environ.items() if key != "RAY_ADDRESS"}
        yield own | {"RAY_TMPDIR": short, "RAY_USAGE_STATS_ENABLED": "0", "TOY_LOG": str(tmp_path / "log")}


def run(environment, *arguments):
    return subprocess.run(
        command(*arguments), cwd=CHECKOUT, env=environment, capture_output=True, text=True, timeout=900
    )


def test_two_nodes_of_which_one_is_killed_give_the_bytes_of_a_local_build(inputs, out, tmp_path, environment):
    gate, log = tmp_path / "gate", tmp_path / "log"
    for name in ("000.num", "002.num"):  # in two units, so that each node is caught in one
        (inputs / name).write_text(f"wait {gate} 1 2 3 4 5 6 7 8".ljust(300))
    (inputs / "004.num").write_text("crash".ljust(199))
    environment |= offline_environment(environment["RAY_TMPDIR"])
    environment |= {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": uuid.uuid4().hex}
    environment |= {
        "RAY_health_check_initial_delay_ms": "0",
        "RAY_health_check_period_ms": "200",
    }  # to see the loss soon
    pipes = {"cwd": CHECKOUT, "env": environment, "stdout": subprocess.PIPE, "text": True}

    def waiting():
        lines = [line.split() for line in log.read_text().splitlines()] if log.exists() else []
        return [int(pid) for name, pid in lines if name in ("000.num", "002.num")]

    with subprocess.Popen([sys.executable, "-c", CLUSTER], stdin=subprocess.PIPE, **pipes) as cluster:
        on_ray = ["--recipe", RECIPE, "--executor", "ray", "--address", cluster.stdout.readline().strip()]
        assert on_ray[-1].startswith("127.0.0.1:")
        with subprocess.Popen(command("build", inputs, "-o", out, "--unit-size", 300, *on_ray), **pipes) as build:
            try:
                wait_until(lambda: len(waiting()) == 2 or build.poll() is not None, 600)
                print(file=cluster.stdin, flush=True)
                assert cluster.stdout.readline() == "killed\n"
                wait_until(lambda: sum(map(is_running, waiting()[:2])) == 1)
                gate.touch()
                assert build.wait(600) == 0
            finally:
                build.kill()
        assert len(waiting()) == 3  # the lost unit was built again
        (path,) = out.glob("shards/train-1-000001-*/row-records/c/0/0")
        sound = path.read_bytes()
        path.write_bytes(b"\xff" + sound[1:])
        checked = run(environment, "verify", out, *on_ray)
        path.write_bytes(sound)
    assert checked.returncode == 1
    assert checked.stdout.startswith("shard train-1-000001-000, field numbers, row 0 ")
    assert report_of(out)["004.num"]["reason"] == "crashed its worker"
    build_numbers(inputs, tmp_path / "local", unit_size=300, workers=1)
    assert tree(out) == tree(tmp_path / "local")


def test_a_private_cluster_serves_where_none_runs(inputs, out, tmp_path, environment):
    (inputs / "blank.num").write_text("")
    done = run(
        environment,
        "build",
        inputs,
        "-o",
        out,
        "--recipe",
        RECIPE,
        "--executor",
        "ray",
        "--address",
        "local",
        "--strict",
    )
    assert done.returncode == 1
    assert done.stderr.splitlines()[-1].startswith("Error: blank.num: is empty.")
    assert build_numbers(inputs, out).rows == 30


def test_rays_messages_go_to_standard_error_and_no_task_waits_in_silence(inputs, out, environment):
    environment |= offline_environment(environment["RAY_TMPDIR"])
    environment |= {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": uuid.uuid4().hex, "RAY_DEDUP_LOGS": "0"}
    arguments = [sys.executable, "-c", COMMANDS, inputs, out]
    done = subprocess.run(arguments, cwd=CHECKOUT, env=environment, capture_output=True, text=True, timeout=900)
    assert done.returncode == 0, done.stderr
    *lines, report = done.stdout.splitlines()
    refusal = "each task needs 2 cores (--workers), and the largest Ray node has 1; use --workers 1"
    assert lines == ["30", refusal, "it waited", "it waited"]
    assert json.loads(report)["ok"]
    assert done.stderr.count("A worker died or was killed") == 2
    assert (
        "Waiting for a node to join: each task needs 1 core (--workers), and the largest Ray node has 0" in done.stderr
    )


def test_a_private_cluster_refuses_more_workers_than_it_has_cores(inputs, out, environment):
    build_numbers(inputs, out)
    done = run(environment, "verify", out, "--executor", "ray", "--address", "local", "--workers", 1024)
    assert (done.returncode, done.stdout) == (2, "")
    assert "each task needs 1,024 cores (--workers), and the largest Ray node has" in done.stderr
