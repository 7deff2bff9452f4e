"""Faults that must cost a cue and no more, and words that must be neither repeated nor lost."""

import json

import pytest

from shardkit.builders import Job, text
from tests.support.transcripts import ASS_HEADER, file_of, input_of, read, srt

LOST = {"cues with a time that cannot be read": 1}


@pytest.mark.parametrize(
    "line",
    [
        "00:00:0x,000 --> 00:00:05,000",
        "00:00:04,0: --> 00:00:04,55",
        "00:00:04,000 --",
        "00:00:04,000 00:00:05,000",
        "00:00:04,000 - 00:00:05,000",
        "00:00:04,000 => 00:00:05,000",
        "00:00:04,000 -> ",
        "0O:00:04,000 -> 00:00:05,000",
        "00.00.04,000 –– 00.00.05,000",
        "00:04.000 >> 00:05.000",
        "9999:00:04,000 --> 9999:00:05,000",
    ],
)
@pytest.mark.parametrize("header", ["", "WEBVTT\n\n"])
def test_a_broken_time_line_costs_its_cue(header, line):
    cues = srt((0, 1, "one"), (4, 5, "lost"), (6, 7, "three")).replace("00:00:04,000 --> 00:00:05,000", line)
    transcript = read(header + cues, "a.srt")
    assert (transcript.text, transcript.dropped) == ("one three", LOST)


@pytest.mark.parametrize("said", ["at 10:30 - 11:45", "10:30 - 11:45", "1:23.45", "1:02:03", "12.12.2020 - 13.12.2020"])
def test_times_that_are_said_stay_words(said):
    assert read(srt("one", said, "three"), "a.srt").text == f"one {said} three"


@pytest.mark.parametrize(
    ("name", "content"),
    [
        (
            "a.ass",
            ASS_HEADER
            + "".join(
                f"Dialogue: 0,{at},0:00:09.00,,,0,0,0,,{w}\n"
                for at, w in [("0:00:01.00", "one"), ("x", "lost"), ("0:00:03.00", "three")]
            ),
        ),
        ("a.ctm", "a 1 0.5 0.5 one\na 1 soon 0.5 lost\na 1 2.5 0.5 three\n"),
        ("a.json", {"segments": [{"start": at, "text": w} for at, w in [(1, "one"), ("soon", "lost"), (3, "three")]]}),
        (
            "a.json3",
            {
                "events": [
                    {"tStartMs": at, "segs": [{"utf8": w}]} for at, w in [(1, "one"), (1e99, "lost"), (3000, "three")]
                ]
            },
        ),
        ("a.srv3", '<timedtext><p t="1">one</p><p t="x">lost</p><p t="3000">three</p></timedtext>'),
        (
            "a.json",
            {
                "yt_meta_dict": {
                    "subtitles": [{"start": at, "lines": [w]} for at, w in [(1, "one"), ("?", "lost"), (3, "three")]]
                }
            },
        ),
    ],
)
def test_one_bad_time_in_other_formats(name, content):
    item, job = input_of(file_of("", "a.wav"), {name: content}), Job("a")
    assert [word.text for word in text.timed_words(item, text.TranscriptSettings(), job, 10)] == ["one", "three"]
    assert job.dropped == LOST


def test_a_word_with_a_bad_time_gets_an_estimated_one():
    words = [
        {"word": w, "start": at, "end": 9 if at == "x" else at + 1}
        for at, w in [(0, "one"), ("x", "two"), (2, "three")]
    ]
    assert [word.estimated for word in read(json.dumps({"words": words}), "a.json").words] == [False, True, False]
    assert (
        read("WEBVTT\n\n00:00.000 --> 00:03.000\none<00:0x.500> two<00:02.000> three", "a.vtt").text == "one two three"
    )


@pytest.mark.parametrize("has_word_times", [True, False])
@pytest.mark.parametrize("hold_s", [0.01, 0.3])
def test_a_rolling_line_that_is_held_is_said_once(has_word_times, hold_s):
    lines, cues = ["the tide turned", "and we rowed", "back to shore"], []
    for number, line in enumerate(lines):
        at, (first, rest) = 2 * number, line.split(" ", 1)
        timed = f"{first}<00:00:0{at}.500> {rest}" if has_word_times else line
        cues += [
            (at, at + 2 - hold_s, "\n".join([*lines[number - 1 : number], timed])),
            (at + 2 - hold_s, at + 2, line),
        ]
    assert read(srt(*cues), "a.srt").text == " ".join(lines)


def test_signs_that_are_read_aloud_are_words_and_other_symbols_are_counted():
    transcript = read(srt("it is 25 ℃, in room № 5", "℉", "± 3 °", "nice 😀 → yes …"), "a.srt")
    assert " ".join(word.text for word in transcript.words) == "it is 25 ℃, in room № 5 ℉ ± 3 ° nice yes"
    assert transcript.dropped == {"symbols that are not words": 2}
