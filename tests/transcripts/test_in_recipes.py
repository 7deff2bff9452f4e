"""What each recipe makes of cues that overlap, and of transcripts that it cannot use."""

import pytest

from shardkit import ShardkitError
from tests.support.clips import noise, write_wav
from tests.support.fresh import built, vocabulary
from tests.support.media import make_video
from tests.support.transcripts import assert_in_order, read, srt

FIRST, SECOND = "the red cat runs one two", "a blue dog"


@pytest.mark.parametrize(
    ("times_s", "expected"),
    [
        ((0, 5), f"{FIRST} {SECOND}"),
        ((0.1, 4), f"{FIRST} {SECOND}"),
        ((1, 3.9), f"{FIRST} {SECOND}"),
        ((1, 3), f"{FIRST} {SECOND}"),
        ((1, 2), f"the red cat {SECOND} runs one two"),  # an interjection stays at its time
    ],
)
def test_cues_that_overlap_are_not_shuffled(times_s, expected):
    words = read(srt((0, 4, FIRST), (*times_s, SECOND)), "a.srt").words
    assert " ".join(word.text for word in words) == expected
    assert_in_order(words)
    assert all(word.shared_s[0] <= word.start_s <= word.shared_s[1] + 1 for word in words)


def test_a_clip_and_a_cut_have_one_cue_after_the_other(tmp_path):
    make_video(tmp_path / "a.mp4", 6)
    (tmp_path / "a.srt").write_text(srt((0, 4, FIRST), (0, 5, SECOND)))
    (tmp_path / "cut.csv").write_text("path,start,end\na.mp4,0,5.5")
    small = {"stored_size": [16, 16], "size": 16, "frames": 24, "tokenizer": str(vocabulary(tmp_path))}
    video = built("video", tmp_path / "cut.csv", tmp_path / "video", target="transcript", **small)
    tokens = vocabulary(tmp_path).read_text().split()
    assert [tokens[each] for each in video.finish(video[0])["input_ids"] if each > 4] == f"{FIRST} {SECOND}".split()
    assert built("audio", tmp_path / "cut.csv", tmp_path / "audio").describe(0)["text"] == f"{FIRST} {SECOND}"


@pytest.mark.parametrize("recipe", ["audio", "s2t", "whisper"])
def test_all_that_a_clip_loses_is_counted(shared, tmp_path, recipe):
    settings = {"tokenizer": "openai/whisper-tiny", "language": "en"} if recipe == "whisper" else {}
    write_wav(tmp_path / "in/a.wav", noise(32000), 16000)
    (tmp_path / "in/a.srt").write_text(srt("ANN: the (red) cat [Music] (sits)"))
    (tmp_path / "in/a.vtt").write_text("WEBVTT\n\n00:xx --> 00:yy\ndog\n")
    assert built(recipe, tmp_path / "in", tmp_path / "ds", **settings).summary.dropped == {
        "texts in round brackets, taken for notes": 2,
        "notes such as [Music]": 1,
        "speakers' names before a colon": 1,
        "unreadable transcripts beside a readable one": 1,
    }
    assert "passed over a.vtt" in next((tmp_path / "ds/reports").iterdir()).read_text()


@pytest.mark.parametrize("recipe", ["audio", "s2t"])
def test_a_transcript_in_another_language_is_named_as_the_reason(tmp_path, recipe):
    write_wav(tmp_path / "in/a.wav", noise(32000), 16000)
    (tmp_path / "in/a.de.srt").write_text(srt("die Katze"))
    with pytest.raises(ShardkitError, match="transcript in another language"):
        built(recipe, tmp_path / "in", tmp_path / "ds", language="en")
