"""What counts as a word, and when it is said."""

import pytest

from tests.support.transcripts import assert_in_order, read, srt, times


@pytest.mark.parametrize(
    ("caption", "said"),
    [
        ('<v.loud Ann Lee><i>So</i> <font color="red">it</font> <c.a.b>go</c>es', "So it goes"),
        (r"{\an8}Tom &amp; Jerry&#39;s&nbsp;&amp;quot;R&D&notes&amp;quot;", 'Tom & Jerry\'s "R&D&notes"'),
        ("3 < 4 and 5 > 2<br/>right", "3 < 4 and 5 > 2 right"),
        ("<ruby>漢<rt>かん</rt></ruby>字", "漢字"),
        ("[Music] yes [door\ncloses] no (laughs) 【拍手】", "yes no"),
        ("(she closes the door very slowly) Who", "Who"),
        ("He (and I mean all of this) knows f(x)", "He (and I mean all of this) knows f(x)"),
        ("♪ la la ♪\n*sighs*", "la la"),
        ("- Yes.\n- No, -5.", "Yes. No, -5."),
        ("&gt;&gt; DR. LEE: Hello.\nMAN (on radio): Hi.", "Hello. Hi."),
        ("[SPEAKER_00]: Hello.\nSpeaker 2: Hi.", "Hello. Hi."),
        ("Listen: at 10:30 he said: no", "Listen: at 10:30 he said: no"),
        ("\u200fsha\xadlom\u200b \x1b[32mgreen\x1b[0m", "shalom green"),
    ],
)
def test_only_speech_is_kept(caption, said):
    assert read(srt(caption)).text == said


def test_names_that_open_many_lines_are_speakers():
    turns = ["Ann Lee: Shall we?", "Bo: Yes.", "Then go.", "Ann Lee: Fine."]
    assert read(srt(*turns)).text == read("\n".join(turns)).text == "Shall we? Yes. Then go. Fine."
    assert read(srt("张三：你好", "李四：再见")).text == "你好再见"


def test_plain_text_keeps_what_a_reader_would_say():
    assert read("NOTE: the types (or letters)\n[noise] <unk> fell.").text == "NOTE: the types (or letters) fell."
    assert read(srt("ONE THING: NO", "NOT EVER")).text == "ONE THING: NO NOT EVER"


def rolled(lines, flash):
    cues, above = [], ""
    for index, line in enumerate(lines):
        cues.append((2 * index, 2 * index + 1.99, f"{above}\n{line}"))
        cues += [(2 * index + 1.99, 2 * index + 2, line)] * flash
        above = line
    return srt(*cues)


@pytest.mark.parametrize("flash", [False, True])
def test_rolling_lines_are_said_once_and_repeats_survive(flash):
    lines = ["ready set", "go go go", "go go go", "go go go", "go", "and stop"]
    transcript = read(rolled(lines, flash))
    assert transcript.text == " ".join(lines)
    assert [word.start_s for word in transcript.words if word.start_s % 2 == 0] == [0, 2, 4, 6, 8, 10]


def test_a_carried_line_may_be_spaced_differently():
    assert read(srt("a b", "a\xa0 b\nc d", "c  d\ne f")).text == "a b c d e f"


def test_roll_up_and_growing_captions():
    assert read(srt("a b", "a b\nc d", "a b\nc d\ne f", "c d\ne f\ng h", "e f\ng h")).text == "a b c d e f g h"
    assert read(srt("we", "we go", "we go go", "we go go home", "now", "now then")).text == "we go go home now then"


@pytest.mark.parametrize(
    "cues",
    [
        ["go", "go", "go"],
        ["go go go", "go go go"],
        ["No.", "No. Never.", "Why?"],
        ["Row your boat\nRow your boat", "Row your boat\nRow your boat"],
        ["one", "two\nStop!", "Stop!\nthree", "four", "five", "six"],
        ["the", "theory"],
        ["Well?\nGo!", "Go!"],
    ],
)
def test_repeats_in_captions_that_do_not_roll_survive(cues):
    assert read(srt(*cues)).text.split() == " ".join(cues).split()


def test_a_line_with_its_own_word_times_is_never_a_repeat():
    text = "WEBVTT\n\n" + "".join(f"00:0{i}.000 --> 00:0{i + 1}.000\ngo\ngo<00:0{i}.500> on\n\n" for i in (1, 2))
    assert read(text.replace("go\ngo", "go")).text == "go on go on"


def whisperx(*segments):
    def word(entry):
        return {"word": entry} if isinstance(entry, str) else dict(zip(("word", "start", "end"), entry, strict=True))

    listed = [{"start": a, "end": b, "words": list(map(word, words))} for a, b, words in segments]
    return read({"segments": listed, "word_segments": []}).words


def test_untimed_words_first_last_and_adjacent():
    words = whisperx(
        (0, 1, [("Well", 0, 1)]),
        (5, 9, ["1984", ("was", 5, 6), "20", "30", ("years", 8, 9), "2"]),
        (9.2, 12, ["7", "8"]),
    )
    assert_in_order(words, 12)
    assert [word.text for word in words if word.estimated] == ["1984", "20", "30", "2", "7", "8"]
    assert all(word.end_s > word.start_s for word in words)
    assert times(words)[2:6] == [("was", 5, 6), ("20", 6, 7), ("30", 7, 8), ("years", 8, 9)]
    assert 3 < words[1].start_s < 5 and words[6].end_s == 9.2


def test_disorderly_words_are_all_kept():
    entries = [("c", 3, 2), ("a", -1, 2.5), ("b", 2, 2), ("b2", 2, 4), ("d", 5, None), ("e", float("nan"), 7)]
    words = whisperx((0, 9, entries))
    assert_in_order(words, 9)
    assert times(words)[:4] == [("a", 0, 2), ("b", 2, 2), ("b2", 2, 3), ("c", 3, 3)]
    assert [word.text for word in words[4:]] == ["d", "e"]


def test_a_caption_that_lingers_does_not_mix_with_the_next():
    assert [word.text for word in read(srt((0, 4, "a b c d"), (2, 6, "e f g h"))).words] == list("abcdefgh")
    assert [word.text for word in read(srt((0, 4, "a b"), (0, 4, "c d"))).words] == list("abcd")


def test_a_pause_is_no_part_of_the_word_before_it():
    text = "WEBVTT\n\n00:01.000 --> 00:30.000\nso<00:20.000> then\n"
    assert times(read(text).words) == [("so", 1, 2), ("then", 20, 21)]


def test_a_cue_that_ends_before_it_starts_keeps_its_words():
    words = read(srt((5, 0, "one two"), (9, 10, "three"))).words
    assert 5 == words[0].start_s < words[1].start_s < words[1].end_s < 9


def test_scripts_without_spaces():
    transcript = read(srt("我用iPhone 15，\n「ちょっと」", "오늘 아침에\n왔다"))
    expected = ["我", "用", "iPhone", "15，", "「ちょっ", "と」", "오늘", "아침에", "왔다"]
    assert [word.text for word in transcript.words] == expected
    assert transcript.text == "我用iPhone 15，「ちょっと」 오늘 아침에 왔다"
    words = whisperx((0, 3, [("今日", 0, 1), ("は", 1, 2), ("。", 2, 2.5), ("晴れ", 2.5, 3)]))
    assert times(words) == [("今日", 0, 1), ("は。", 1, 2), ("晴れ", 2.5, 3)]
