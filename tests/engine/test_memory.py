import os
import subprocess

import numpy as np

import shardkit
from shardkit.builders import Accepts, Field, Recipe, Row, build
from shardkit.builders.media import open_media
from tests.support.media import make_video


class Gauge(Recipe):
    """Decodes a clip, and stores what its worker holds afterwards."""

    accepts = Accepts(media=frozenset({".mkv"}))

    def fields(self):
        return [Field("resident_kb", "int32"), Field("open_files", "int32")]

    def load(self, item, job):
        with open_media(item.file) as media:
            list(media.frames([0.2, 0.5, media.duration_s - 0.1]))
            list(media.audio(16000))
        if item.name.endswith("01.mkv"):
            resident_kb = int(subprocess.check_output(["ps", "-o", "rss=", "-p", str(os.getpid())]))
            yield Row({"resident_kb": resident_kb, "open_files": len(os.listdir("/dev/fd"))})


def test_a_workers_memory_stays_level_over_clips_of_which_a_tenth_are_cut_short(tmp_path, out):
    make_video(tmp_path / "whole.mkv", 3.0)
    data = (tmp_path / "whole.mkv").read_bytes()
    (tmp_path / "clips").mkdir()
    for index in range(302):
        (tmp_path / f"clips/{index:03d}.mkv").write_bytes(data[: len(data) // 4] if index % 10 == 5 else data)
    summary = build(tmp_path / "clips", out, recipe=Gauge, workers=1)
    assert summary.dropped == {"inputs: cut short": 30}
    resident_kb, open_files = np.array([[row["resident_kb"], row["open_files"]] for row in shardkit.open(out)]).T
    assert len(set(open_files)) == 1
    assert resident_kb[3] - resident_kb[1] < 10_000
