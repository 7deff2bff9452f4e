"""A manifest states the lowest format whose code reads and changes it rightly, and a label must fit its field."""

import json

import numpy as np
import pytest

import shardkit
from shardkit.builders import build
from tests.support.changes import TAGGED, build_tagged, run, write_inputs
from tests.support.fresh import vocabulary
from tests.support.media import make_video


def stated(path):
    return json.loads(max(path.glob("manifests/*.json")).read_bytes())["format_version"]


def test_row_ids_and_barred_files_need_format_3(tmp_path):
    build_tagged(write_inputs(tmp_path / "inputs", range(2)), path := tmp_path / "d")
    formats = [stated(path)]
    for more in ("--where 'number = 1'", "--purge --yes"):
        run(f"remove {path} {more} --recipe {TAGGED} --workers 0")
        formats.append(stated(path))
    assert formats == [1, 2, 3]


@pytest.mark.parametrize(
    ("settings", "expected"), [({}, 2), ({"loop": True}, 3), ({"turn_frames": True}, 3), ({"target": "transcript"}, 3)]
)
def test_a_video_that_loops_turns_or_has_words_needs_format_3(tmp_path, settings, expected):
    make_video(tmp_path / "a.mp4", 1)
    (tmp_path / "a.srt").write_text("1\n00:00:00,000 --> 00:00:01,000\nthe cat\n")
    small = {"stored_size": (16, 16), "size": 16, "frames": 2, "tokenizer": str(vocabulary(tmp_path))}
    small |= {"loop": False, "turn_frames": False}
    build(tmp_path / "a.mp4", tmp_path / "d", recipe="video", settings=small | settings, workers=0)
    assert stated(tmp_path / "d") == expected


@pytest.mark.parametrize("encoding", ["block", "dense", "mel4", "mel8", "wave8"])
def test_verify_reports_floats_under_the_label_of_an_encoding(tmp_path, encoding):
    with shardkit.Writer(tmp_path / "d", fields=[shardkit.Field("x", "float32", (2, 960), encoding=encoding)]) as out:
        out.add({"x": np.zeros((2, 960))})
    (problem,) = shardkit.verify(tmp_path / "d", workers=0).problems
    assert f"its label {encoding!r} means uint8" in str(problem)
