"""LibriSpeech, Kaldi's data folders and Lhotse's cut lists."""

import gzip
import json
import random

import pytest

from shardkit import ShardkitError
from shardkit.builders._sources.cuts import Cut
from tests.support.inputs import SPEECH, mutate, search, write


def said(inputs):
    return sorted(((item.columns.get("text"), item.file.name, item.file.cut) for item in inputs.values()), key=str)


def test_librispeech(tmp_path):
    lines = "1-2-0000 A LAMP STOOD THERE\r\n\r\n1-2-0001\tNOBODY HAD LIT IT\r\n"
    write(tmp_path, {"1/2/1-2-0000.flac": "", "1/2/1-2-0001.flac": "", "1/2/1-2.trans.txt": lines})
    inputs, skipped = search(tmp_path, SPEECH)
    assert said(inputs) == [
        ("A LAMP STOOD THERE", "1/2/1-2-0000.flac", None),
        ("NOBODY HAD LIT IT", "1/2/1-2-0001.flac", None),
    ]
    assert not skipped and len(search(tmp_path / "1/2/1-2.trans.txt", SPEECH)[0]) == 2


@pytest.fixture
def kaldi(tmp_path):
    files = {
        "wav.scp": f"r1 {tmp_path}/audio/one.wav\nr2 flac -c -d -s {tmp_path}/audio/two.flac |\n",
        "segments": "u1 r1 0.5 2\nu2 r1 2 -1\nu3 r2 1 3 1\n",
        "text": "u1 first words\nu2 second words\nu3 third words\n",
        "utt2spk": "u1 s1\nu2 s1\nu3 s2\n",
    }
    write(tmp_path, ["audio/one.wav", "audio/two.flac"])
    write(tmp_path / "data/split2/1", files)
    return write(tmp_path / "data", files)


@pytest.mark.parametrize("named", ["data", "data/wav.scp", "."])
def test_a_kaldi_folder(kaldi, named):
    inputs, skipped = search(kaldi.parent / named, SPEECH)
    assert said(inputs) == [
        ("first words", "audio/one.wav", Cut(0.5, 2)),
        ("second words", "audio/one.wav", Cut(2)),
        ("third words", "audio/two.flac", Cut(1, 3, 1)),
    ]
    assert not skipped and inputs["audio/two.flac"].columns["speaker"] == "s2"


def test_a_kaldi_segment_to_the_end_may_have_decimals(kaldi):
    write(kaldi, {"segments": "u1 r1 2.00 -1.00\n", "text": "u1 words\n"})
    assert said(search(kaldi, SPEECH)[0]) == [("words", "audio/one.wav", Cut(2))]


def test_a_command_in_wav_scp_is_never_run(kaldi, tmp_path):
    (kaldi / "segments").unlink()
    entries = [
        f"{tmp_path}/audio/one.wav",
        f"touch {tmp_path}/ran |",
        f"flac -d a.flac; touch {tmp_path}/ran |",
        "a.ark:17",
    ]
    write(kaldi, {"wav.scp": "".join(f"u{i} {entry}\n" for i, entry in enumerate(entries, 1)), "text": "u1 a\nu9 b"})
    inputs, skipped = search(kaldi, SPEECH)
    assert said(inputs) == [("a", "audio/one.wav", None)]
    assert skipped == {
        "wav.scp:2": "a command in wav.scp",
        "wav.scp:3": "a command in wav.scp",
        "wav.scp:4": "sound in a Kaldi archive",
        "text:2": "bad row",
    }
    assert not (tmp_path / "ran").exists()


def cut(start=1.0, channel=0, sources=(("a.wav", [0]),), kind="file", said=(("words", 0, 2),), **recording):
    sources = [{"type": kind, "channels": channels, "source": source} for source, channels in sources]
    return {
        "id": f"cut at {start}",
        "start": start,
        "duration": 2.0,
        "channel": channel,
        "supervisions": [{"text": text, "start": at, "duration": length} for text, at, length in said],
        "recording": {"id": "a", "sources": sources, **recording},
        "type": "MultiCut" if isinstance(channel, list) else "MonoCut",
    }


def lhotse(folder, cuts):
    data = gzip.compress("".join(json.dumps(each) + "\n" for each in cuts).encode())
    return write(folder, {"a.wav": "", "b.wav": "", "cuts.jsonl.gz": data}) / "cuts.jsonl.gz"


def test_lhotse_cuts(tmp_path):
    cuts = [
        cut(said=[("two", 1, 1), ("one", 0, 1)], transforms=[{"name": "Resample"}]),
        cut(3.0, 1, [("a.wav", [0, 1])]),
        cut(5.0, 1, [("a.wav", [0]), ("b.wav", [1])]),
        cut(7.0, [0, 1], [("a.wav", [0, 1])], said=()),
    ]
    expected = [
        ("one two", "a.wav", Cut(1, 3)),
        ("words", "a.wav", Cut(3, 5, 1)),
        ("words", "b.wav", Cut(5, 7)),
        (None, "a.wav", Cut(7, 9)),
    ]
    assert said(search(lhotse(tmp_path, cuts), SPEECH)[0]) == said(search(tmp_path, SPEECH)[0]) == expected


@pytest.mark.parametrize(
    ("other", "detail"),
    [
        ({"id": "m", "tracks": [], "type": "MixedCut"}, "it is a MixedCut"),
        (cut(transforms=[{"name": "Speed"}]), "changed by Speed"),
        (cut(start=float("nan")), "is not a time"),
        (cut(kind="command"), "never run"),
        (cut(channel=[0, 1], sources=[("a.wav", [0]), ("b.wav", [1])]), "channels"),
        (cut(said=[("cut off", 1, 4)]), "reaches out"),
        ({"type": "MonoCut", "features": {}}, "not a Lhotse cut with a recording"),
    ],
)
def test_a_cut_that_lhotse_would_compute_is_refused(tmp_path, other, detail):
    with pytest.raises(ShardkitError, match=f"cuts.jsonl.gz:1: bad row .*{detail}"):
        search(lhotse(tmp_path, [other]), SPEECH)


@pytest.mark.parametrize(
    "record",
    [
        cut(sampling_rate=8000, num_samples=8000)["recording"],
        {"id": "u", "recording_id": "a", "start": 0, "duration": 1, "channel": 0, "text": "words"},
    ],
)
def test_lhotses_recordings_and_supervisions_are_refused_with_the_remedy(tmp_path, record):
    with pytest.raises(ShardkitError, match=r"is not a list of cuts .*lhotse cut simple"):
        search(lhotse(tmp_path, [record]), SPEECH)


def test_mutated_layouts_give_inputs_or_a_message(kaldi):
    rng, found = random.Random(0), 0
    (kaldi / "cuts.jsonl").write_text("\n".join(json.dumps(cut(sources=[("../audio/one.wav", [0])])) for _ in range(3)))
    for name in ["wav.scp", "segments", "text", "cuts.jsonl"] * 50:
        whole = (kaldi / name).read_bytes()
        (kaldi / name).write_bytes(mutate(whole, rng))
        try:
            found += len(search(kaldi / name if name == "cuts.jsonl" else kaldi, SPEECH)[0])
        except ShardkitError:
            found -= 1
        (kaldi / name).write_bytes(whole)
    assert found > 100


def test_the_bad_rows_that_are_listed_are_the_first_in_the_file(kaldi, monkeypatch):
    monkeypatch.setattr("shardkit.builders._sources.finding.input_table.MAX_BAD_ROWS", 3)
    write(kaldi, {"text": "u1 heard\n" + "".join(f"x{i} unheard\n" for i in range(200))})
    assert search(kaldi, SPEECH)[1] == {
        **dict.fromkeys(["text:2", "text:3", "text:4"], "bad row"),
        "wav.scp": "has more rows that cannot be used",
    }
