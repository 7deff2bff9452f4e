import json
import unicodedata

import pysubs2
import pytest
from praatio import textgrid as praat

from shardkit.builders import InputError
from tests.support.transcripts import (
    ASS_HEADER,
    CUE_TIMED,
    SAMPLES,
    TEXT,
    WORD_TIMED,
    WORDS,
    read,
    srt,
    textgrid,
    times,
)

SAVED = {
    "windows": lambda text: ("\ufeff" + text.replace("\n", "\r\n")).encode(),
    "utf-16": lambda text: text.encode("utf-16"),
    "decomposed": lambda text: unicodedata.normalize("NFD", text).encode(),
    "padded": lambda text: ("\n\n" + text.replace("\n", "  \n") + "\n\n").encode(),
    "no last line end": lambda text: text.rstrip().encode(),
}


@pytest.mark.parametrize("kind", WORD_TIMED)
def test_word_times_are_read_whatever_the_name(kind):
    transcript = read(WORD_TIMED[kind], "a.srt")
    assert (transcript.format, transcript.text, times(transcript.words)) == (kind, TEXT, WORDS)
    assert transcript.word_timed and not any(word.estimated for word in transcript.words)


@pytest.mark.parametrize("kind", CUE_TIMED)
def test_cue_times_are_shared_among_their_words(kind):
    transcript = read(CUE_TIMED[kind])
    words = transcript.words
    assert (transcript.format, transcript.text, transcript.timed, transcript.word_timed) == (kind, TEXT, True, False)
    assert [words[0].start_s, words[3].end_s, words[4].start_s, words[6].end_s] == [1.0, 2.5, 3.0, 4.5]
    assert all(word.estimated and word.end_s > word.start_s for word in words)


@pytest.mark.parametrize("kind", SAMPLES)
def test_how_a_file_was_saved_makes_no_difference(kind):
    for how, save in SAVED.items():
        assert read(save(SAMPLES[kind])) == read(SAMPLES[kind]), how


@pytest.mark.parametrize("kind", SAMPLES)
def test_an_older_encoding_is_read_or_asked_for(kind):
    data = SAMPLES[kind].encode("cp1252")
    assert read(data, encoding="cp1252") == read(SAMPLES[kind])
    try:
        assert read(data) == read(SAMPLES[kind])
    except InputError as error:
        assert "--encoding cp1252" in str(error)


@pytest.mark.parametrize("kind", ["srt", "vtt", "ass", "ssa"])
def test_what_pysubs2_writes(kind):
    subtitles = pysubs2.SSAFile()
    subtitles.append(pysubs2.SSAEvent(3_601_500, 3_603_000, r"{\i1}Well,{\i0} yes,\Nand\hno"))
    subtitles.append(pysubs2.SSAEvent(3_604_000, 3_605_000, "unsaid", type="Comment"))
    subtitles.append(pysubs2.SSAEvent(3_606_000, 3_606_500, "1984"))
    transcript = read(subtitles.to_string(kind))
    assert transcript.text == "Well, yes, and no 1984"
    assert (transcript.words[0].start_s, times(transcript.words)[-1]) == (3601.5, ("1984", 3606.0, 3606.5))


@pytest.mark.parametrize("form", ["long_textgrid", "short_textgrid"])
def test_what_praatio_writes(form, tmp_path):
    grid = praat.Textgrid()
    grid.addTier(praat.PointTier("tones", [(1.0, 'H* "7"')], 0, 9))
    grid.addTier(praat.IntervalTier("Ann - words", [(a, b, text) for text, a, b in WORDS[:4]], 0, 9))
    grid.addTier(praat.IntervalTier("Ann - phones", [(1.0, 1.1, "D")], 0, 9))
    grid.addTier(praat.IntervalTier("Bo - words", [(a, b, text) for text, a, b in WORDS[4:]], 0, 9))
    grid.save(str(tmp_path / "a"), form, includeBlankSpaces=True)
    assert times(read((tmp_path / "a").read_bytes()).words) == WORDS


@pytest.mark.parametrize(
    "text",
    [
        "1\n0:0:1,0-->0:0:2,0\none 2\n2\n00:00:03.000 --> 00:00:04:000 X1:5 X2:9\nthree four",
        "Title\n\n00:01,000 -> 00:02,000\none\n\n2\n\n\n00:03,000 –> 00:04,000\nthree\n\nfour\n",
        "1\n\n00:00:01,000 --> 00:00:02,000\n\none\n\n2\n\n\n\n2\n\n00:00:03,000 --> 00:00:04,000\n\nthree four\n\n3\n",
        "WEBVTT - x\n\nSTYLE\n::cue {}\n\nintro\n00:01.000 --> 00:02.000\none\n2\n\nNOTE not\nsaid\n\n"
        "the end\n00:03.000 --> 00:04.000\nthree four\n\nNOTE\n0:1 --> nor this",
        "[00:01.000 --> 00:02.000]  one 2\n[00:03.000 --> 00:04.000]  three four\n",
        srt((3, 4, "three four"), (1, 2, "one\n2")),
    ],
)
def test_loose_subtitles(text):
    transcript = read(text)
    assert transcript.text == "one 2 three four"
    assert [transcript.words[0].start_s, transcript.words[-1].end_s] == [1.0, 4.0]


def test_ass_drawings_comments_and_layers_are_not_words():
    lines = [r"{\p1}m 0 0 l 9 9{\p0}{to do}So, here", r"{\blur3}So, here"]
    text = ASS_HEADER + "".join(f"Dialogue: 0,0:00:01.00,0:00:02.00,Default,,0,0,0,,{line}\n" for line in lines)
    assert read(text).text == "So, here"


def test_whisper_highlighting_gives_word_times():
    cues = [(1, 1.5, "<u>go</u> go on"), (1.5, 1.6, "go go on"), (1.6, 2, "go <u>go</u> on"), (2, 3, "go go <u>on</u>")]
    assert times(read(srt(*cues)).words) == [("go", 1, 1.5), ("go", 1.6, 2), ("on", 2, 3)]


def test_other_layouts_of_recognisers():
    listed = [{"word": text, "start": a, "end": b} for text, a, b in WORDS]
    for data in (
        listed,
        {"text": TEXT, "words": listed, "segments": [{"text": TEXT, "start": 1, "end": 5}]},
        {"text": TEXT, "chunks": [{"text": f" {text}", "timestamp": [a, b]} for text, a, b in WORDS]},
        {"result": listed, "text": TEXT},
        [{"partial": "don't"}, {"alternatives": [{"result": listed}, {"result": listed[:1]}]}, {"text": ""}],
        {"transcription": [{"text": f" {t}", "offsets": {"from": a * 1000, "to": b * 1000}} for t, a, b in WORDS]},
    ):
        assert times(read(data).words) == WORDS


def test_whisper_cpp_tokens_may_be_parts_of_characters():
    tokens = [{"text": text, "offsets": {"from": 0, "to": 500}} for text in ("HEAD", "TAIL", "日")]
    segment = {"text": "晴日", "offsets": {"from": 0, "to": 1000}, "tokens": tokens}
    data = json.dumps({"systeminfo": "", "transcription": [segment]}, ensure_ascii=False, indent="\t").encode()
    data = data.replace(b"HEAD", "晴".encode()[:2]).replace(b"TAIL", "晴".encode()[2:])
    assert times(read(data).words) == [("晴", 0, 0.5), ("日", 0.5, 1)]


def test_a_word_of_whisper_without_a_space_continues_the_last():
    words = [{"word": " well", "start": 1, "end": 2}, {"word": "-known", "start": 2, "end": 3}]
    assert times(read({"segments": [{"text": " well-known", "words": words}]}).words) == [("well-known", 1, 3)]


def test_ctm_alternatives_channels_and_recordings():
    text = (
        "x A 0.5 0.5 other\nb B 2.0 0.5 two;tag\nb A * * <ALT_BEGIN>\nb A 1.0 0.5 one\nb A * * <ALT>\n"
        "b A 1.0 0.5 won\nb A * * <ALT_END>\nb A 3.0 1.0 <unk>\n"
    )
    assert times(read(text, "b.ctm").words) == [("one", 1, 1.5), ("two", 2, 2.5)]
    assert read(text, "all.ctm", recording="x").text == "other"
    with pytest.raises(InputError, match="several recordings"):
        read(text, "all.ctm")


def test_video2dataset_clips_have_their_own_clock():
    lines = [("before", 1, 2), ("in the clip", 11, 13), ("after", 21, 22)]
    english = [{"start": f"00:00:{a:02}.000", "end": f"00:00:{b:02}.000", "lines": [text]} for text, a, b in lines]
    meta = {"subtitles": {"de": [{"start": 11, "end": 12, "lines": ["nein"]}], "en-GB": english}}
    for clips in ([[10, 20]], [["00:00:10.000", "00:00:20.000"]], "[('00:00:10.000', '00:00:20.000')]"):
        transcript = read({"clips": clips, "yt_meta_dict": meta}, language="en")
        assert (transcript.text, transcript.words[0].start_s, transcript.words[-1].end_s) == ("in the clip", 1, 3)


def test_video2dataset_keeps_rolling_lines_at_the_time_when_they_end():
    lines = [
        {"start": end - 0.01, "end": end, "lines": [text]}
        for text, end in [("then we walked home", 2), ("and slept", 3)]
    ]
    words = read({"yt_meta_dict": {"subtitles": lines}}).words
    assert [words[0].start_s, words[4].start_s, words[-1].end_s] == [0, 2, 3]


@pytest.mark.parametrize(
    ("content", "name", "message"),
    [
        ("", "a.srt", "no words"),
        ("WEBVTT\n\n00:01.000 --> 00:02.000\n[Music]\n", "a.vtt", "no words"),
        ("404: Not Found", "a.vtt", "unknown transcript format"),
        ("<!DOCTYPE html><html></html>", "a.vtt", "web page"),
        ("<tt><body/></tt>", "a.srv3", "root is 'tt'"),
        ("0:00\nhello there\n0:04\nand so on\n", "a.txt", "start with times"),
        ("0 2500000 sil\n2500000 3100000 hh\n", "a.lab", "start with times"),
        (srt("a b") + "2\n00:00:0x,000 --> 00:00:05,000\nc\n\n3\n00:00:06,000 --", "a.srt", "line 6"),
        (ASS_HEADER + "Dialogue: 0,0:00:01.00\n", "a.ass", "line 10"),
        ("a 1 0.5 0.5 word\n" * 20 + "a 1 soon 0.5 word\n" * 21, "a.ctm", "line 21"),
        (WORD_TIMED["TextGrid"][:-20], "a.TextGrid", "it ends where"),
        (WORD_TIMED["srv3"][:-30], "a.srv3", "its XML has a fault"),
        (WORD_TIMED["Whisper"][:-30], "a.json", "not valid JSON"),
        (textgrid(phones=WORDS), "a.TextGrid", "no tier of words"),
        (textgrid(spoken=WORDS, gloss=WORDS), "a.TextGrid", "'spoken', 'gloss'"),
        (json.dumps({"segments": [{"start": "soon", "text": "a"}]}), "a.json", "'soon' is not a time"),
        (json.dumps({"id": "x", "title": "y"}), "a.json", "not a transcript"),
    ],
    ids=lambda value: value[:12],
)
def test_refusals_name_the_file_and_the_cause(content, name, message):
    with pytest.raises(InputError, match=message) as caught:
        read(content, name)
    assert caught.value.name == name


@pytest.mark.parametrize("text", ["It costs 3 4 5 dollars", "10:30 is when we meet", "[noise] a --> b", "1984"])
def test_prose_is_not_taken_for_a_format(text):
    transcript = read(text)
    assert (transcript.format, transcript.timed) == ("text", False)
