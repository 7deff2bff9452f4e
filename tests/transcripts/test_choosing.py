import dataclasses

import av
import pytest

from shardkit import UsageError
from shardkit.builders import InputError, Job
from shardkit.builders.text import TranscriptSettings, find_transcript, timed_words, video_info
from tests.support.media import Movie, as_file, make_video
from tests.support.transcripts import WORD_TIMED, WORDS, input_of, srt, times

CUES = srt("some words here")
WHISPER, ROLLING = WORD_TIMED["Whisper"], WORD_TIMED["WebVTT"]
INFO = {"id": "x1", "title": "Tea", "description": None, "tags": ["a", "b"], "language": "fr"}


@pytest.fixture(scope="module")
def video(tmp_path_factory):
    return make_video(tmp_path_factory.mktemp("video") / "a.mp4", seconds=0.5)


@pytest.mark.parametrize(
    ("sidecars", "language", "chosen"),
    [
        ({"A.SRT": CUES, "a.info.json": INFO, "a.txt": "plain"}, None, "A.SRT"),
        ({"a.srt": CUES, "a.words.json": WHISPER, "a.en.vtt": ROLLING}, None, "a.words.json"),
        ({"a.json": {"segments": [{"start": 0, "end": 2, "text": "a b"}]}, "a.vtt": ROLLING}, None, "a.vtt"),
        ({"a.en.srt": CUES, "a.en-US.srt": CUES}, "en_us", "a.en-US.srt"),
        ({"a.en.vtt": ROLLING, "a.en-US.srt": CUES}, "en-US", "a.en.vtt"),
        ({"a.en.vtt": ROLLING, "a.ger.srt": CUES, "a.json": WHISPER}, "de", "a.ger.srt"),
        ({"a.fr.srt": CUES, "a.cc.srt": CUES}, "de", "a.cc.srt"),
        ({"a.haw.srt": CUES, "a.en.srt": CUES}, "haw", "a.haw.srt"),
        ({"a.de.srt": CUES}, None, "a.de.srt"),
        ({"a.de.srt": CUES, "a.en.srt": CUES}, "en", "a.en.srt"),
        ({"a.de-orig.srt": CUES, "a.de.srt": CUES, "a.en.vtt": ROLLING}, None, "a.de-orig.srt"),
        ({"a.fr.srt": CUES, "a.en.srt": CUES, "a.info.json": INFO}, None, "a.fr.srt"),
        ({"a.en.forced.srt": srt("Oui"), "a.en.srt": CUES}, None, "a.en.srt"),
        ({"a.en.forced.srt": srt("Oui"), "a.txt": "plain"}, None, "a.txt"),
        ({"a.en.forced.srt": srt("Oui"), "a.de.srt": CUES}, None, "a.de.srt"),
        ({"a.en.srt": CUES, "a.srt": CUES, "a.info.json": INFO}, None, "a.srt"),
        ({"a.en.srt": CUES, "a.info.json": INFO}, "en", "a.en.srt"),
        ({"a.en.srt": CUES, "a.info.json": INFO | {"language": None}}, None, "a.en.srt"),
        ({"a.json": {"camera": 2}, "a.live_chat.json": "{}\n{", "a.lab": "plain"}, None, "a.lab"),
    ],
)
def test_the_choice(video, sidecars, language, chosen):
    for ordered in (sidecars, dict(reversed(sidecars.items()))):
        assert find_transcript(input_of(video, ordered), TranscriptSettings(language=language)).name == chosen


def test_dots_in_the_medias_own_name_are_not_languages(video):
    item = input_of(dataclasses.replace(video, name="x/Go.to [id].de.mp4"), {"x/Go.to [id].de.srt": CUES})
    assert find_transcript(item, TranscriptSettings(language="en")).text == "some words here"


def test_a_text_column_ranks_between_timed_and_plain_files(video):
    settings = TranscriptSettings()
    assert find_transcript(input_of(video, {"a.txt": "file"}, text="0:1 cell"), settings).text == "0:1 cell"
    assert find_transcript(input_of(video, {"a.srt": CUES}, text="cell"), settings).name == "a.srt"
    assert find_transcript(input_of(video, {}, text=" "), settings) is None


def test_the_choice_and_every_loss_are_reported(video):
    job = Job("a")
    sidecars = {"a.json": WHISPER[:-9], "a.srt": srt((0, 4, "aa bb cc dd")), "a.txt": "plain"}
    words = timed_words(input_of(video, sidecars), TranscriptSettings(), job, 2.5)
    assert times(words) == [("aa", 0, 1), ("bb", 1, 2), ("cc", 2, 2.5)]
    assert job.notes[0] == "transcript: a.srt (SRT, cue times), preferred to a.txt"
    assert "a.json: not valid JSON" in job.notes[1]
    assert job.counts == {"words with estimated times": 3}
    assert job.dropped == {"words past the end of the media": 1, "unreadable transcripts beside a readable one": 1}


@pytest.mark.parametrize(
    ("sidecars", "settings", "message"),
    [
        ({"a.info.json": INFO}, {}, "no transcript.*--transcribe"),
        ({"a.txt": "plain"}, {}, "no times.*--align"),
        ({"a.srt": srt("[Music]")}, {}, "a.srt: transcript has no words"),
        ({"a.de.srt": CUES}, {"language": "en"}, "another language.*--language"),
        ({"a.json": WHISPER}, {"language": "de"}, "another language"),
        ({"a.de.srt": CUES, "a.fr.srt": CUES}, {}, "de, fr; choose with --language"),
        ({"a.de.srt": CUES, "a.en.srt": CUES}, {}, "de, en; choose with --language"),
        ({"a.en.srt": CUES, "a.info.json": INFO}, {}, "a.en.srt: transcript in another language.*en, not fr"),
        ({"a.en.srt": CUES, "a.fr.srt": CUES, "a.info.json": "{"}, {}, "a.info.json: not valid JSON"),
        ({"a.en.forced.srt": CUES}, {}, "no transcript.*a.en.forced.srt.*forced subtitles"),
        ({"a.srt": srt((60, 62, "late"))}, {}, "starts after the media ends"),
        ({"a.srt": srt("très bien").encode("cp1252"), "a.txt": "plain"}, {}, "--encoding"),
        ({"a.srt": "oops"}, {"transcribe": "unused"}, "unknown transcript format"),
    ],
)
def test_why_there_are_no_words(video, sidecars, settings, message):
    with pytest.raises(InputError, match=message):
        timed_words(input_of(video, sidecars), TranscriptSettings(**settings), Job("a"), 10)


def test_word_times_need_no_model(video):
    settings = TranscriptSettings(align="unused", transcribe="unused")
    assert times(timed_words(input_of(video, {"a.json": WHISPER}), settings, Job("a"), 10)) == WORDS


@pytest.mark.parametrize("suffix", [".mkv", ".mp4"])
def test_an_embedded_track_is_the_last_resort(tmp_path, suffix):
    video = make_video(tmp_path / f"a{suffix}", seconds=2, cues=[(0.5, 1.5, "[Music] Well, yes")])
    for sidecars in ({}, {"a.txt": "a caption without times"}):
        words = timed_words(input_of(video, sidecars), TranscriptSettings(), Job("a"), 2)
        assert [word.text for word in words] == ["Well,", "yes"]
        assert (words[0].start_s, words[-1].end_s) == pytest.approx((0.5, 1.5), abs=0.03)
    assert find_transcript(input_of(video, {"a.srt": CUES}), TranscriptSettings()).name == "a.srt"


def film(path, spoken, tracks):
    """Each track says its own name: a language, with the disposition "forced" or "default" after it if it has one."""
    with Movie(path) as movie:
        movie.audio(0, 1).metadata["language"] = spoken
        for name in tracks:
            stream = movie.subtitles([(0, 1, name)], name[:3])
            stream.disposition = av.stream.Disposition[name[4:]] if name[4:] else 0
    return as_file(path)


@pytest.mark.parametrize(
    ("spoken", "tracks", "language", "chosen"),
    [
        ("eng", ["eng-forced", "ger", "eng"], None, "eng"),
        ("und", ["eng-forced", "ger", "eng"], "en-US", "eng"),
        ("eng", ["eng-forced", "ger", "eng"], "de", "ger"),
        ("fre", ["eng-default", "und", "fra"], None, "fra"),
        ("fre", ["eng-default", "und"], None, "und"),
        ("und", ["ger", "ger-default"], None, "ger-default"),
        ("und", ["und"], "en", "und"),
    ],
)
def test_the_track_in_the_spoken_language_is_taken(tmp_path, spoken, tracks, language, chosen):
    item = input_of(film(tmp_path / "a.mkv", spoken, tracks), {"a.forced.srt": srt("Oui")})
    assert find_transcript(item, TranscriptSettings(language=language)).text == chosen


@pytest.mark.parametrize(
    ("spoken", "tracks", "language", "message"),
    [
        ("jpn", ["eng"], None, "another language.*eng, not jpn"),
        ("und", ["ger", "eng"], "fr", "another language.*not fr"),
        ("und", ["ger", "eng"], None, "eng, ger; choose with --language"),
        ("eng", ["eng-forced"], None, "no transcript.*forced subtitles"),
    ],
)
def test_a_track_of_words_that_nobody_says_is_not_taken(tmp_path, spoken, tracks, language, message):
    item = input_of(film(tmp_path / "a.mkv", spoken, tracks), {})
    with pytest.raises(InputError, match=message):
        timed_words(item, TranscriptSettings(language=language), Job("a"), 1)


def test_ytdlp_tells_the_spoken_language_of_tracks_too(tmp_path):
    item = input_of(film(tmp_path / "a.mkv", "und", ["eng", "fre"]), {"a.info.json": INFO})
    assert find_transcript(item).text == "fre"


def test_video_info(video):
    expected = {"id": "x1", "title": "Tea", "description": "", "tags": ["a", "b"], "language": "fr"}
    assert video_info(input_of(video, {"a.json": WHISPER, "a.info.json": INFO})) == expected
    sample = {"key": "0001", "status": "success", "caption": "A kettle"}
    assert (
        video_info(input_of(video, {"a.json": {**sample, "yt_meta_dict": {"info": INFO}}})).items() >= expected.items()
    )
    assert video_info(input_of(video, {"a.json": sample})) == sample | {
        "id": "0001",
        "title": "A kettle",
        "description": "",
        "tags": [],
    }
    assert video_info(input_of(video, {"a.json": WHISPER})) == {}
    with pytest.raises(InputError, match="not valid JSON"):
        video_info(input_of(video, {"a.info.json": "{"}))


@pytest.mark.parametrize("settings", [{"encoding": "nope"}, {"language": "en,de"}, {"language": ""}])
def test_wrong_settings(settings):
    with pytest.raises(UsageError):
        TranscriptSettings(**settings)
