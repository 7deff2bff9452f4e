"""What the preview plays. The sound here tells the time: in second n it has the pitch 300 + 100 n."""

import base64
import io
import re
import shutil
import tarfile

import av
import numpy as np
import pytest
from click.testing import CliRunner

import shardkit
from shardkit import Field
from shardkit._cli import main
from shardkit._preview import PreviewArgs, page, player
from shardkit.builders import build
from tests.support.clips import write_wav

RATE = 16000


def clock(seconds):
    time_s = np.arange(seconds * RATE) / RATE
    return (12000 * np.sin(2 * np.pi * (300 + 100 * np.floor(time_s)) * time_s)).astype(np.int16)


def sounds(html):
    """The samples and the rate of each."""
    for data in re.findall(r'<audio src="data:audio/mpeg;base64,([^"]*)"', html):
        with av.open(io.BytesIO(base64.b64decode(data))) as file:
            frames = list(file.decode(audio=0))
        yield np.concatenate([frame.to_ndarray()[0] for frame in frames]), frames[0].sample_rate


def pitches(samples, rate, each_s):
    size = round(rate * each_s)
    parts = (samples[start : start + size] for start in range(0, len(samples) - size // 2, size))
    return [np.abs(np.fft.rfft(part, rate)).argmax() for part in parts]


def seconds_heard(html):
    return [[round((hz - 300) / 100) for hz in pitches(*sound, 1)] for sound in sounds(html)]


def test_a_stored_waveform_is_heard_at_its_rate_and_level(tmp_path):
    fields = [Field("x", "int16", (None,), kind={"name": "waveform", "rate_hz": RATE}), Field("y", "int16", (None,))]
    with shardkit.Writer(tmp_path, fields=fields) as writer:
        writer.add({"x": clock(3), "y": clock(3)})
    html = page(shardkit.open(tmp_path), "title")
    [(samples, rate)] = sounds(html)
    assert seconds_heard(html) == [[0, 1, 2]] and len(samples) / rate == pytest.approx(3, abs=0.01)
    assert samples.std() == pytest.approx(12000 / 32768 / 2**0.5, rel=0.1)
    assert "to hear it, give its kind a rate_hz" in html


@pytest.fixture(scope="module")
def calls(tmp_path_factory):
    """Two overlapping cuts of a stereo recording, whose second channel runs backwards."""
    folder = tmp_path_factory.mktemp("calls")
    write_wav(folder / "in/call.wav", np.stack([clock(8), clock(8)[::-1]], 1), RATE)
    (folder / "in/cuts.csv").write_text("path,start,end,audio_channel,text\ncall.wav,1,3,0,one\ncall.wav,0,3,1,two\n")
    for recipe, settings in (("tts", {"min_dur": 0}), ("s2t", {})):
        build([folder / "in/cuts.csv"], folder / recipe, recipe=recipe, settings=settings, workers=0)
    return folder


@pytest.mark.parametrize("recipe", ["tts", "s2t"])
def test_a_row_plays_its_own_cut_and_channel(calls, recipe):
    ds = shardkit.open(calls / recipe)
    assert seconds_heard(page(ds, "title", [0, 1], PreviewArgs(inputs=[str(calls / "in/cuts.csv")]))) == [
        [1, 2],
        [7, 6, 5],
    ]
    assert "<audio" not in page(ds, "title") and "add --inputs" in page(ds, "title")


def test_sound_is_found_in_a_tar_and_in_a_tables_records(tmp_path):
    import pyarrow as pa
    import pyarrow.parquet as pq

    write_wav(tmp_path / "a.wav", clock(3)[RATE:], RATE)
    write_wav(tmp_path / "b.wav", clock(6)[3 * RATE :], RATE)
    (tmp_path / "a.txt").write_text("one")
    with tarfile.open(tmp_path / "in.tar", "w") as tar:
        for name in ("a.wav", "a.txt"):
            tar.add(tmp_path / name, name)
    records = [
        {"audio": {"bytes": (tmp_path / name).read_bytes(), "path": name}, "text": name} for name in ("b.wav", "a.wav")
    ]
    pq.write_table(pa.Table.from_pylist(records), tmp_path / "records.parquet")
    inputs = [str(tmp_path / "in.tar"), str(tmp_path / "records.parquet")]
    build(inputs, tmp_path / "d", recipe="tts", settings={"min_dur": 0}, workers=0)
    html = page(shardkit.open(tmp_path / "d"), "title", None, PreviewArgs(inputs=inputs))
    assert seconds_heard(html) == [[1, 2], [1, 2], [3, 4, 5]]


def test_another_file_is_reported_and_not_played(calls, tmp_path):
    def run(inputs):
        result = CliRunner().invoke(main, ["preview", str(calls / "s2t"), "-o", str(out), "--inputs", str(inputs)])
        assert result.exit_code == 0 and "<audio" not in out.read_text()
        return result.stderr

    out = tmp_path / "page.html"
    write_wav(tmp_path / "other/else.wav", clock(8), RATE)
    assert "cannot be heard (not among the inputs): call.wav" in run(tmp_path / "other")
    shutil.copy(tmp_path / "other/else.wav", tmp_path / "other/call.wav")
    assert "has another size than in the build): call.wav" in run(tmp_path / "other")


def test_a_dataset_cannot_choose_a_file_to_open(tmp_path):
    write_wav(tmp_path / "private.wav", clock(1), RATE)
    write_wav(tmp_path / "in/public.wav", clock(3), RATE)
    with shardkit.Writer(tmp_path / "d") as writer:
        for source in (str(tmp_path / "private.wav"), "../private.wav", "public.wav/../../private.wav", "public.wav"):
            writer.add({"x": 0}, origin={"source": source, "start_s": 2 * (source == "public.wav")})
    html = page(shardkit.open(tmp_path / "d"), "title", None, PreviewArgs(inputs=[str(tmp_path / "in")]))
    assert seconds_heard(html) == [[2]] and html.count("cannot be heard: not among the inputs") == 3


def test_the_size_of_the_page_is_bounded(tmp_path, monkeypatch):
    field = Field("x", "int16", (None,), kind={"name": "waveform", "rate_hz": RATE})
    with shardkit.Writer(tmp_path, fields=[field]) as writer:
        for _ in range(4):
            writer.add({"x": clock(3)})
    monkeypatch.setattr(player, "MOST_SECONDS", 2)
    monkeypatch.setattr(player, "MOST_BYTES", 15_000)
    warnings = []
    assert seconds_heard(page(shardkit.open(tmp_path), "title", warn=warnings.append)) == [[0, 1]] * 2
    monkeypatch.setattr("shardkit._preview.MOST_BYTES", 1000)
    assert page(shardkit.open(tmp_path), "title", warn=warnings.append).count("<h2>") == 1
    assert "no room for 2 more sounds" in warnings[0] and "lacks the last 3 rows" in warnings[1]
