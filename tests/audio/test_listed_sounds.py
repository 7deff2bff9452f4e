"""Sounds that an input table lists under a suffix that a folder search would pass over."""

import numpy as np
import pytest

from shardkit.builders import find_inputs
from shardkit.builders._registry import built_in
from tests.support.clips import build, noise, write_records, write_wav


def write_sphere(path, samples, rate):
    header = (
        f"NIST_1A\n   1024\nsample_count -i {len(samples)}\nsample_rate -i {rate}\nchannel_count -i 1\n"
        "sample_n_bytes -i 2\nsample_byte_format -s2 01\nsample_coding -s3 pcm\nend_head\n"
    )
    path.write_bytes(header.encode().ljust(1024) + samples.astype("<i2").tobytes())


@pytest.fixture
def table(tmp_path):
    write_wav(tmp_path / "a.wav", noise(8000), 8000)
    write_sphere(tmp_path / "b.sph", noise(8000), 8000)
    (tmp_path / "list.csv").write_text("path,text\na.wav,hello\nb.sph,hello\n")
    return tmp_path / "list.csv"


def test_a_sphere_file_gives_the_frames_of_the_same_wav(table, tmp_path):
    ds, summary = build("tts", table, tmp_path / "out", min_dur=0.5)
    assert summary.failed == []
    assert sorted(ds.describe(row)["source"] for row in range(len(ds))) == ["a.wav", "b.sph"]
    np.testing.assert_array_equal(ds[0]["audio"], ds[1]["audio"])


def test_interleave_measures_it_as_a_sound(table, tmp_path):
    records = write_records(tmp_path / "ready.jsonl", [{"snac_tokens": [0] * 7, "text_tokens": [1]}])
    kind = built_in("interleave")
    recipe = kind(kind.settings_type(max_dur=0.5), {})
    inputs = list(find_inputs([table, records], kind.accepts))
    assert {item.name: recipe.survey(item) for item in inputs} == {
        "a.wav": (0.0, "lasts 1.0 s: see max_dur"),
        "b.sph": (0.0, "lasts 1.0 s: see max_dur"),
        "ready.jsonl": (1.0, "columns snac_tokens, text_tokens"),
    }
