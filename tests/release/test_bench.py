import json

import numpy as np
from click.testing import CliRunner

from shardkit._bench import _copies
from shardkit._cli import main
from tests.support.datasets import every_kind, every_kind_row


def test_the_floor_copies_what_a_batch_holds_and_no_padding(tmp_path):
    ds = every_kind(tmp_path / "d")
    rows = np.arange(len(ds))
    copied = dict.fromkeys(["big", "row-field-4", "mask", "wide", "wave"], 0)
    for spec, _, _, sizes in _copies(ds, {"row": rows, "view": np.ones_like(rows)}):
        if not spec.name.endswith("records"):
            copied[spec.name] += sizes.sum()
    written = [(row, views[1]) for row, views in map(every_kind_row, range(12))]
    assert copied == {
        "big": 12 * 128 * 128,
        "row-field-4": sum(4 * row["Frames/mel"].size for row, _ in written),
        "mask": sum(2 * len(view["mask"]) for _, view in written),
        "wide": 12 * 2 * 8192,
        "wave": sum(2 * len(row["wave"][at : at + 5000]) for row, view in written for at in view["start"]),
    }


def test_bench_reports_each_pass_and_a_floor_where_there_is_one(tmp_path):
    every_kind(tmp_path / "raw"), every_kind(tmp_path / "zstd", compressor="zstd")
    found = json.loads(CliRunner().invoke(main, ["bench", str(tmp_path / "raw"), "--steps", "3", "--json"]).output)
    assert list(found["passes"]) == ["first pass", "again", "again, no checksums"]
    assert found["floor_cpu_s"] > 0 and all(value > 0 for value in found["passes"]["again"].values())
    result = CliRunner().invoke(main, ["bench", str(tmp_path / "zstd"), "--steps", "3", "--batch-size", "4"])
    assert result.exit_code == 0 and "3 steps of 4 examples" in result.output and "no floor" in result.output
