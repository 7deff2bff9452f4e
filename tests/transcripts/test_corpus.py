"""Real files, against other readers and against the same speech in another format."""

import json

import pytest
from praatio import textgrid as praat

from shardkit.builders import InputError
from shardkit.builders.text import TRANSCRIPT_SUFFIXES, video_info
from tests.support.transcripts import assert_in_order, file_of, input_of, read, times

REFUSED = {"nist_lvc_hyp.ctm": "transcript of several recordings", "ytdlp_example.info.json": "not a transcript"}


@pytest.fixture
def corpus(shared):
    return lambda path, **options: read((shared / "corpus" / path).read_bytes(), str(path), **options)


def test_every_file_is_read_or_refused_for_its_reason(shared, corpus):
    paths = [path for folder in ("transcripts", "speech", "video") for path in (shared / "corpus" / folder).rglob("*")]
    refused, count = {}, 0
    for path in (path for path in paths if path.suffix.lower() in TRANSCRIPT_SUFFIXES):
        try:
            transcript = corpus(path)
        except InputError as error:
            refused[path.name] = error.reason
            continue
        count += 1
        assert_in_order(transcript.words)
        assert not set(transcript.text) & set("<[]{}\ufeff\ufffd"), path
    assert (refused, count) == (REFUSED, 40)


def test_rolling_captions_agree_with_their_other_forms(corpus):
    vtt, srv3 = (corpus(f"transcripts/yt_auto_fastcharging.{suffix}").words for suffix in ("en.vtt", "srv3"))
    assert [word[:2] for word in times(vtt)] == [word[:2] for word in times(srv3)]
    assert [word.end_s for word in vtt] == pytest.approx([word.end_s for word in srv3], abs=0.011)
    assert corpus("video/manifesto.vtt").text == corpus("video/manifesto.srt").text


def test_json_words_are_those_of_the_file(shared, corpus):
    def load(path):
        return json.loads((shared / "corpus" / path).read_text())

    def listed(words):
        return [(word["word"], round(word["start"], 3), round(word["end"], 3)) for word in words]

    path = "transcripts/whisperx_nl.json"
    assert times(corpus(path).words) == listed(load(path)["word_segments"])
    path = "video/manifesto.json"
    assert times(corpus(path).words) == listed(word for line in load(path) for word in line["words"])
    path = "transcripts/yt_auto_long.en.json3"
    pieces = [seg["utf8"] for event in load(path)["events"] for seg in event.get("segs", [])]
    assert corpus(path).text.split() == " ".join(p for p in pieces if "[" not in p).replace(">>", "").split()


def test_textgrids_agree_with_praatio(shared, corpus):
    paths = [*(shared / "corpus/speech").rglob("*.TextGrid"), *(shared / "corpus/transcripts").glob("mary*")]
    assert len(paths) == 12
    for path in paths:
        tier = next(tier for tier in praat.openTextgrid(str(path), False).tiers if tier.name.startswith("word"))
        assert [(word.start_s, word.end_s, word.text) for word in corpus(path).words] == list(map(tuple, tier.entries))


@pytest.mark.parametrize(
    ("name", "start"),
    [
        ("chinese-gb18030.srt", "看看自己。拔出从椅子，起床照镜子。"),
        ("russian-utf16-le.srt", "Ни фига себе. Я смотрю"),
        ("manual_blocks4all_captions_ko.vtt", "'분'은 외계에 대해서"),
        ("manual_deadline_captions_ar.vtt", "أتريد الانتهاء مني؟ لاحقًا"),
        ("manual_wwa_captions_ja.vtt", "あなたはWebサイトのビジターを必要としています。"),
        ("bobby_elan_newlines.TextGrid", "BOBBY RIPPED THE LEDGER"),
    ],
)
def test_how_files_start(corpus, name, start):
    assert corpus(f"transcripts/{name}").text.startswith(start)


def test_each_recording_of_the_nist_ctm(corpus):
    # 916 and 820 rows, less three marks and one second choice for each group of alternatives
    assert [len(corpus("transcripts/nist_lvc_hyp.ctm", recording=name).words) for name in ("2347", "3129")] == [
        912,
        812,
    ]


def test_ytdlp_info(shared):
    data = (shared / "corpus/transcripts/ytdlp_example.info.json").read_bytes()
    info = video_info(input_of(file_of(b"", "a.mp4"), {"a.info.json": data}))
    assert (info["id"], info["title"], info["tags"]) == ("ABC123", "Pinchflat Example Video", ["test", "development"])
