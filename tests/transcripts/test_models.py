"""--align and --transcribe with real models on real speech."""

import re
from functools import partial

import numpy as np
import pytest

from shardkit import UsageError
from shardkit.builders import InputError, Job
from shardkit.builders._features.batching import together
from shardkit.builders._features.speech import RATE, AlignedWord, alignment, listening
from shardkit.builders._sources.transcripts import read_transcript
from shardkit.builders.media import read_audio
from shardkit.builders.text import TranscriptSettings, timed_words
from tests.support.clips import write_wav
from tests.support.media import as_file
from tests.support.platforms import batch_sizes
from tests.support.transcripts import assert_in_order, input_of, srt, times

ALIGN, TRANSCRIBE = "facebook/wav2vec2-base-960h", "openai/whisper-tiny"


@pytest.fixture
def clip(shared):
    """5.1 s: "produced the block books which were the immediate predecessors of the true printed book"."""
    path = shared / "corpus/speech/ljspeech/LJ001-0004.wav"
    return as_file(path), read_transcript(as_file(path.with_suffix(".TextGrid"))).words


def median_error_s(words, reference, shift_s=0.0):
    pairs = zip(words, reference, strict=True)
    return np.median([np.abs([a.start_s - b.start_s - shift_s, a.end_s - b.end_s - shift_s]) for a, b in pairs])


def wav(path, samples):
    write_wav(path, samples * 32767, RATE)
    return as_file(path)


def test_a_plain_transcript_is_timed_across_the_seams_of_windows(clip, monkeypatch):
    monkeypatch.setattr(alignment, "_WINDOW_FRAMES", 100)
    audio, reference = clip
    job = Job("a")
    text = "Produced the block books, which were the 1st predecessors of the true printed book."
    words = timed_words(input_of(audio, {"a.txt": text}), TranscriptSettings(align=ALIGN), job, 5.14)
    assert_in_order(words, 5.14)
    assert [word.text for word in words] == text.split()
    assert median_error_s(words, reference) < 0.06 and median_error_s(words[-4:], reference[-4:]) < 0.06
    assert [word.text for word in words if word.estimated] == ["1st"]
    assert job.counts == {"words timed by alignment": 13, "words with estimated times": 1}


def test_cue_times_are_sharpened(clip):
    audio, reference = clip
    texts = [word.text for word in reference]
    item = input_of(
        audio, {"a.srt": srt((0.5, 3, " ".join(texts[:4])), (3, 6, " ".join(texts[4:])), (60, 62, "the end"))}
    )
    job = Job("a")
    assert median_error_s(timed_words(item, TranscriptSettings(align=ALIGN), job, 5.14), reference) < 0.06
    assert job.dropped == {"words past the end of the media": 2}


def test_a_long_unheard_passage_gets_no_invented_times(monkeypatch, tmp_path):
    texts = ["heard"] * 20 + ["7"] * 2 + ["heard"] + ["lost"] * 20
    spans = [AlignedWord(i, i + 1, True) if text == "heard" else None for i, text in enumerate(texts)]
    monkeypatch.setattr(listening, "align", lambda *_: spans)
    item, job = input_of(wav(tmp_path / "a.wav", np.zeros(RATE)), {}, text=" ".join(texts)), Job("a")
    words = timed_words(item, TranscriptSettings(align="made"), job, 60)
    assert times(words[19:]) == [("heard", 19, 20), ("7", 20, 21), ("7", 21, 22), ("heard", 22, 23)]
    assert job.dropped == {"words that the audio does not hold": 20}


def test_the_wrong_text_is_not_aligned(shared):
    audio, text = as_file(shared / "corpus/speech/mary.wav"), "has never been surpassed"
    settings, job = TranscriptSettings(align=ALIGN), Job("a")
    with pytest.raises(InputError, match="does not match the audio"):
        timed_words(input_of(audio, {}, text=text), settings, job, 1.87)
    words = timed_words(input_of(audio, {"a.srt": srt((0, 1, text))}), settings, job, 1.87)
    assert (words[-1].end_s, job.counts["transcripts that could not be aligned"]) == (1, 1)


def test_speech_after_a_long_silence_is_transcribed(clip, tmp_path):
    audio, reference = clip
    late = wav(tmp_path / "a.wav", np.concatenate([np.zeros(48 * RATE), read_audio(audio, RATE).samples]))
    job = Job("a")
    words = timed_words(input_of(late, {}), TranscriptSettings(transcribe=TRANSCRIBE, language="en-US"), job, 53.2)
    assert [word.text.strip(".,").lower() for word in words[-10:]] == [word.text for word in reference[-10:]]
    assert median_error_s(words[-10:], reference[-10:], shift_s=48) < 0.15
    assert job.counts["words transcribed by a model"] == len(words) < 16


def test_noise_is_not_transcribed(shared, tmp_path):
    noise = wav(tmp_path / "a.wav", np.random.default_rng(0).normal(0, 0.02, 8 * RATE))
    with pytest.raises(InputError, match="no words"):
        timed_words(input_of(noise, {}), TranscriptSettings(transcribe=TRANSCRIBE, language="en"), Job("a"), 8)


def test_a_model_of_the_wrong_kind_stops_the_build(clip):
    for sidecars, settings in [
        ({"a.txt": "words"}, {"align": TRANSCRIBE}),
        ({}, {"transcribe": ALIGN}),
        ({}, {"transcribe": TRANSCRIBE, "language": "zu"}),
    ]:
        with pytest.raises(UsageError, match=f"--{next(iter(settings))}"):
            timed_words(input_of(clip[0], sidecars), TranscriptSettings(**settings), Job("a"), 5)


def test_a_folder_without_a_model_stops_the_build(tmp_path):
    item = input_of(wav(tmp_path / "a.wav", np.zeros(RATE)), {}, text="words")
    with pytest.raises(UsageError, match="cannot be loaded"):
        timed_words(item, TranscriptSettings(align=str(tmp_path)), Job("a"), 1)


def test_a_preface_that_nobody_reads_is_passed_over(shared, tmp_path):
    paths = sorted((shared / "corpus/speech/ljspeech").glob("*.wav"))[:3]
    said = [word.text for path in paths for word in read_transcript(as_file(path.with_suffix(".TextGrid"))).words]
    preface = re.findall("[a-z]+", (shared / "corpus/text/frankenstein.txt").read_text().lower())[2000:2300]
    samples = np.concatenate([read_audio(as_file(path), RATE).samples for path in paths])
    item, job = input_of(wav(tmp_path / "a.wav", samples), {"a.txt": " ".join(preface + said)}), Job("a")
    words = timed_words(item, TranscriptSettings(align=ALIGN), job, len(samples) / RATE)
    assert [word.text for word in words] == said and job.dropped == {"words that the audio does not hold": 300}


@pytest.mark.parametrize("setting", [{"align": ALIGN}, {"transcribe": TRANSCRIBE}], ids=str)
def test_recordings_that_share_a_batch_get_the_words_that_they_get_alone(clip, tmp_path, monkeypatch, setting):
    samples = read_audio(clip[0], RATE).samples
    files = [wav(tmp_path / "a.wav", samples[: 2 * RATE]), wav(tmp_path / "b.wav", samples[-2 * RATE :])]
    texts = (
        [{"a.txt": "produced the block books"}, {"b.txt": "of the true printed book"}]
        if "align" in setting
        else [{}, {}]
    )
    works = [
        partial(timed_words, input_of(file, text), TranscriptSettings(**setting), Job("a"), 2.0)
        for file, text in zip(files, texts, strict=True)
    ]
    with batch_sizes(monkeypatch) as sizes:
        batched = together(works, lambda _: None)
    assert sizes == [2]
    for words, alone in zip(batched, (work() for work in works), strict=True):
        assert [word.text for word in words] == [word.text for word in alone] and median_error_s(words, alone) < 0.05
