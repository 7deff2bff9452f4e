"""Large whole numbers stay exact, and long lines and sounds take little memory."""

import random
import tracemalloc
from itertools import chain

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from tokenizers import Tokenizer as Reference
from tokenizers import models, normalizers, pre_tokenizers, trainers

from shardkit import ShardkitError
from shardkit.builders import Job
from shardkit.builders._features import tokenizer, tokenizer_pieces
from shardkit.builders._recipes.objectives import documents
from shardkit.builders._recipes.objectives.components import runs
from shardkit.builders._sources import corpus
from shardkit.builders._sources.media import sound
from shardkit.builders._sources.media.audio import Track
from shardkit.builders.media import TooLongError, read_audio
from tests.support.clips import build, noise, write_records, write_wav
from tests.support.inputs import parts
from tests.support.media import Movie, as_file, make_video, steady
from tests.support.objectives import TOKENS, Builder, numbered

ODD = 2**53 + 1  # the first whole number that float64 cannot hold


def plain(cell):
    return cell.tolist() if isinstance(cell, np.ndarray) else cell


def test_json_lists_keep_their_whole_numbers(tmp_path):
    lists = [[2**63 + 1, 7], [[7], [2**64 - 1]], [ODD, 0.5], [2**63 + 1, -1], [2**70 + 1, 1], [ODD, None], [1e300, 1]]
    path = write_records(tmp_path / "a.jsonl", [{"n": each} for each in lists])
    cells = [record["n"] for _, record in corpus.read_records(parts(path)[0], Job(""))]
    assert list(map(plain, cells)) == lists
    assert (cells[0].dtype, cells[-1].dtype) == (np.uint64, np.float64)


def test_parquet_columns_with_nulls_keep_their_whole_numbers(tmp_path):
    records = [{"n": ODD, "list": [ODD, None], "struct": {"n": ODD}}, {"n": None, "list": None, "struct": {"n": None}}]
    pq.write_table(pa.Table.from_pylist(records), tmp_path / "a.parquet")
    assert [record for _, record in corpus.read_records(parts(tmp_path / "a.parquet")[0], Job(""))] == records


@pytest.mark.parametrize(
    ("first", "large"),
    [(0.5, 2**24 + 1), (0.5, 2.0**24 + 1), (1, 2**31), ([0.5], [ODD, 0.5]), ([0.5], f"[{2**63 + 1}, 7]")],
)
def test_a_column_that_is_passed_on_is_exact_or_refused(first, large, tmp_path):
    records = [{"text": "a", "audio_latent": [[0.5]] * 99, "id": each} for each in (first, large)]
    ds, summary = build("tts", write_records(tmp_path / "a.jsonl", records), tmp_path / "out", add_columns=["id"])
    assert len(ds) == 1
    assert summary.dropped == {"records with id too large to store exactly": 1}


def prose(rng, count):
    words = ["the", "Café", "don't", "1234567", "...", "中文的句子。" * 9, " ", "\n", "\t", "x" * 150, "e\u0301", "😀"]
    return "".join(rng.choice(words) + rng.choice([" ", " ", ""]) for _ in range(count))


def trained(kind):
    sample = [prose(random.Random(seed), 20) for seed in range(50)]
    if kind == "byte-level":
        return tokenizer.make_tokenizer(None, sample, special_tokens=[], vocab_size=400).data
    if kind == "wordpiece":
        made, trainer = Reference(models.WordPiece()), trainers.WordPieceTrainer(special_tokens=["[UNK]"])
        made.normalizer, made.pre_tokenizer = normalizers.BertNormalizer(), pre_tokenizers.BertPreTokenizer()
    elif kind == "unigram":
        made, trainer = Reference(models.Unigram()), trainers.UnigramTrainer(vocab_size=60)
        made.pre_tokenizer = pre_tokenizers.Metaspace()
        sample = [text.replace("x" * 150, "x") for text in sample]  # or many ways to cut a run of x would tie
    else:  # as Llama 2's, whose words are not cut apart
        made, trainer = Reference(models.BPE()), trainers.BpeTrainer(vocab_size=100)
        made.normalizer = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
    made.train_from_iterator(sample, trainer)
    return made.to_str().encode()


@pytest.mark.parametrize("kind", ["byte-level", "wordpiece", "unigram", "whole text"])
def test_a_long_text_is_encoded_in_pieces_to_the_same_ids(kind, monkeypatch):
    monkeypatch.setattr(tokenizer_pieces, "_PIECE_CHARACTERS", 2000)
    data, sizes, batches = trained(kind), [], tokenizer._batches
    monkeypatch.setattr(tokenizer, "_batches", lambda texts: sizes.extend(map(len, texts)) or batches(texts))
    rng = random.Random(0)
    texts = [prose(rng, 3000), "", "".join(rng.choices("中文的句子。", k=9000)), "the"]
    expected = [each.ids for each in Reference.from_buffer(data).encode_batch(texts, add_special_tokens=False)]
    ours = tokenizer.Tokenizer(data)
    assert ours.encode(texts) == expected
    assert [part.tolist() for part in ours.encode_flat(texts)] == [[*chain(*expected)], [*map(len, expected)]]
    assert max(sizes) <= 2000 + tokenizer_pieces._CONTEXT_CHARACTERS


@pytest.mark.parametrize("packed", [False, True])
def test_long_documents_laid_out_in_steps_give_the_same_rows(packed, tmp_path, monkeypatch):
    make, text = Builder(tmp_path), "\n".join(numbered([3, 700, 1, 14, 500, 30]))
    whole = make("mlm", text, seq_length=16, full_sentences=packed)
    for module in (documents, runs):
        monkeypatch.setattr(module, "TOKENS_AT_ONCE", 40)
    steps = make("mlm", text, seq_length=16, full_sentences=packed)
    np.testing.assert_equal(steps.stored, whole.stored)
    assert list(map(steps.ds.describe, range(len(steps.ds)))) == list(map(whole.ds.describe, range(len(whole.ds))))


def test_a_long_sound_is_refused_from_its_header(tmp_path, monkeypatch):
    write_wav(tmp_path / "a.wav", np.zeros(3700_000, np.int16), 1000)
    (tmp_path / "a.txt").write_text("a")
    (tmp_path / "vocab").mkdir()
    (tmp_path / "vocab/vocab.txt").write_text("\n".join(TOKENS))
    monkeypatch.delattr(Track, "blocks")
    monkeypatch.setattr("shardkit.builders._recipes.interleave.encoders.load_snac", lambda _: None)
    advice = {"clap": "cut it into clips", "tts": "max_dur", "interleave": "raise max_dur", "s2t": "max_audio_frames"}
    for recipe, words in advice.items():
        with pytest.raises(ShardkitError, match=words) as caught:
            build(recipe, tmp_path / "a.wav", tmp_path / recipe, tokenizer=str(tmp_path / "vocab"))
        assert "Each clip needs" not in str(caught.value)


def test_a_long_sound_without_a_stated_length_is_refused_in_little_memory(tmp_path, monkeypatch):
    monkeypatch.setattr(sound, "_FREE_SAMPLES", 100_000)
    file = make_video(tmp_path / "a.mp3", 30, None, "libmp3lame")
    count = len(read_audio(file, 192_000).samples)
    tracemalloc.start()
    try:
        with pytest.raises(TooLongError):
            read_audio(file, 192_000, max_duration_s=(count - 1) / 192_000)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 4 * count * 0.75
    assert len(read_audio(file, 192_000, max_duration_s=count / 192_000).samples) == count


def test_a_limit_counts_the_samples_and_not_a_longer_picture(tmp_path):
    with Movie(tmp_path / "a.mkv") as movie:
        movie.video(steady(0, 8))
        movie.audio(0, 1, "pcm_s16le", 16000, "mono")
    assert len(read_audio(as_file(tmp_path / "a.mkv"), None, max_duration_s=1).samples) == 16000
    write_wav(tmp_path / "a.wav", noise(16001), 16000)
    with pytest.raises(TooLongError, match="the limit is 1 s"):
        read_audio(as_file(tmp_path / "a.wav"), None, max_duration_s=1)
