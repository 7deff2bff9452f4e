import os
import subprocess
import sys
import tempfile
import uuid

import pytest

from shardkit.builders._engine.cluster import offline_environment
from tests.support.killing import CHECKOUT, command, is_running, wait_until
from tests.support.toy_recipes import RECIPE, build_numbers, report_of, tree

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
