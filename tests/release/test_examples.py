"""The two training examples learn from what is truly aligned, learn nothing from a control, and resume exactly."""

import os
import re
import shutil
import socket
import subprocess
from pathlib import Path
from unittest import mock

import pytest

from shardkit.builders import _demo, build
from shardkit.builders._demo import make_videos
from tests.support.xla import EIGHT_DEVICES, OLDER_EMITTERS

EXAMPLES = Path(__file__).parents[2] / "docs/examples"


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("examples")
    make_videos(folder / "true-videos", count=9, seconds=44)
    with mock.patch.object(
        _demo, "_write_media", lambda path, _: shutil.copy(folder / "true-videos" / path.name, path)
    ):
        make_videos(folder / "shuffled-videos", count=9, seconds=44, shuffle_words=True)  # the media are the same
    for name in ("true", "shuffled"):
        settings = {"num_segments": 8, "output_grid": [2, 3]}
        build([folder / f"{name}-videos"], folder / name, settings=settings, holdout=0.25, workers=0, compact=True)
    return folder


def train(warm, framework, dataset, checkpoint, steps, ranks=2):
    """The held-out loss at each step that the example reports."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = str(free.getsockname()[1])
    group = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": port, "WORLD_SIZE": str(ranks), "GLOO_SOCKET_IFNAME": "lo"}
    group["XLA_FLAGS"] = f"{EIGHT_DEVICES} {OLDER_EMITTERS}"  # training runs long enough to repay optimising
    command = [warm / "python", EXAMPLES / f"train_{framework}.py", dataset, checkpoint, "--steps", str(steps)]
    processes = [
        subprocess.Popen(
            command,
            env=os.environ | group | {"RANK": str(rank), "LOCAL_RANK": str(rank), "CUDA_VISIBLE_DEVICES": ""},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        for rank in range(ranks if framework == "torch" else 1)
    ]
    try:
        output = "".join(process.communicate(timeout=600)[0] for process in processes)
    finally:
        for process in processes:
            process.kill()
    assert [process.returncode for process in processes] == [0] * len(processes), output
    return {int(step): float(loss) for step, loss in re.findall(r"step (\d+): held-out loss ([\d.]+)", output)}


@pytest.mark.parametrize("framework", ["jax", "torch"])
def test_it_learns_and_resumes(warm, data, tmp_path, framework):
    whole = train(warm, framework, data / "true", tmp_path / "whole", 60)
    assert whole[60] < 0.7 * whole[0]

    first = train(warm, framework, data / "true", tmp_path / "broken", 25)
    rest = train(warm, framework, data / "true", tmp_path / "broken", 60, ranks=1)  # torch resumes on fewer ranks
    assert rest == pytest.approx({25: first[25], 60: whole[60]}, rel=1e-3)

    control = train(warm, framework, data / "shuffled", tmp_path / "control", 60, ranks=1)
    assert control[60] > 0.98 * control[0]
