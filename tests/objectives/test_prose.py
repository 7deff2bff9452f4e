"""Plain text as people have it: wrapped, with stray line ends, and compressed."""

import gzip
import json
import textwrap

import numpy as np
import pytest

import shardkit
from shardkit.builders import Job, build, text
from shardkit.builders._recipes.objectives.wrapping import is_wrapped, sentences_of, unwrapped
from shardkit.builders._sources.finding import catalogue, sources
from tests.support.datasets import origin
from tests.support.media import as_file
from tests.support.objectives import FIRST_WORD, numbered, spelt

PARAGRAPH = "The tide had turned. We rowed for the shore, and Mr. Lake kept the lamp dry. " * 8


def warnings(summary):
    return [note for note in summary.notes if note.startswith("Warning")]


@pytest.mark.parametrize("recipe", ["mlm", "t5", "lm", "bilm", "bert", "albert", "gsg", "bart"])
def test_wrapped_prose_gives_the_rows_of_the_same_text_unwrapped(make, recipe):
    by_sentence = recipe in ("bert", "albert", "gsg", "bart")
    plain = PARAGRAPH.replace("d. ", "d.\n").replace("y. ", "y.\n") if by_sentence else PARAGRAPH.strip()
    book, settings = f"{textwrap.fill(PARAGRAPH)}\n\n" * 6, {"tokenizer": None, "seq_length": 512, "views": 1}
    joined, cut = make(recipe, book, **settings), make(recipe, book, paragraphs=False, **settings)
    assert joined.summary.counts["files of wrapped prose, whose lines were joined"] == 1
    assert texts(joined) == texts(make(recipe, f"{plain}\n\n" * 6, **settings))
    assert recipe == "bart" or texts(joined) != texts(cut)


def texts(built):
    return {tuple(row) for row in built.stored["tokens"].tolist()}


@pytest.mark.parametrize(("paragraphs", "sentences"), [(None, 32), (True, 32), (False, 18)])
def test_wrapped_prose_in_a_cell_is_divided_at_sentences(make, paragraphs, sentences):
    records = make.file("a.jsonl", json.dumps({"text": f"{textwrap.fill(PARAGRAPH, 75)}\n\n" * 2}))
    built = make("bart", records, tokenizer=None, seq_length=512, paragraphs=paragraphs)
    assert np.bitwise_count(built.stored["sentence_starts"][0]).sum() == sentences


def test_all_parts_of_a_file_are_read_alike(make, monkeypatch):
    book = f"{textwrap.fill(PARAGRAPH)}\n\n" * 6 + "A short line.\nAnd another.\n\n" * 3
    whole = make("lm", book, seq_length=512)
    for module in (catalogue, sources):
        monkeypatch.setattr(module, "PART_BYTES", 100)
    parts = make("lm", book, seq_length=512)
    assert parts.summary.inputs > 30 and len(parts.ds) == len(whole.ds) == 9 and texts(parts) == texts(whole)


@pytest.mark.parametrize(
    "line",
    [
        "The tide had turned, and we rowed for the shore number {}.",
        "a man rides a brown horse along the beach number {}",
        "Storm closes port {}. Ships wait at sea as the wind",
        "{} ships wait. the port is closed and the wind is",
    ],
)
def test_lines_of_one_length_are_not_prose(line):
    assert not is_wrapped(map(line.format, range(100)))


def test_real_books_are_wrapped_and_real_corpora_are_not(shared):
    files = [path for path in (shared / "corpus/text").rglob("*") if path.is_file()]
    wrapped = [path.name for path in files if is_wrapped(path.read_text().split("\n"))]
    assert sorted(wrapped) == ["frankenstein.txt", "pride_and_prejudice.txt"] and len(files) > 4


def test_sentences_and_unspaced_scripts():
    said = ["Dr. No met J. Doe at 3.5 p.m. on the pier.", '"Go!" he said.', "So did I.", "Why?", "好的。", "走吧！"]
    assert sentences_of(" ".join(said[:5]) + said[5]) == said
    assert unwrapped(["今天天", "气很好，", "ok then", "we go"]) == "今天天气很好， ok then we go"


def test_a_cr_within_a_line_leaves_its_pair_whole(make):
    built = make("mt", "a\tb\nc\rd\te\nf\tg\r\r\n", seq_length=5, tgt_seq_length=3)
    assert (spelt(built["src"]), spelt(built["tgt_out"])) == (["<a>__", "<cd>_", "<f>__"], ["b>_", "e>_", "g>_"])
    assert built.summary.counts["lines with a CR inside, which became a space"] == 1
    assert spelt(make("mt", "a\tb\rc\td\r", seq_length=5)["src"]) == ["<a>__", "<c>__"]
    assert text.read_text(as_file(make.file("a.txt", "one\rcaption\nanother\n"))) == "one caption\nanother\n"


@pytest.fixture
def packed(make, monkeypatch):
    for module in (catalogue, sources):
        monkeypatch.setattr(module, "PART_BYTES", 1000)
    lines = "\n".join(numbered([5] * 380))
    (make.folder / "a.txt.gz").write_bytes(gzip.compress(lines.encode()))
    return make.folder / "a.txt.gz", make.file("a.txt", lines)


def test_a_large_compressed_corpus_is_cut_into_parts(make, packed):
    compressed, plain = (make("lm", path, seq_length=8) for path in packed)
    assert compressed.summary.inputs == plain.summary.inputs == 10
    np.testing.assert_array_equal(compressed["src"], plain["src"])
    assert origin(compressed.ds, 379) == origin(plain.ds, 379) | {"source": "a.txt.gz"}
    assert not (compressed.path / ".build").exists() or not list((compressed.path / ".build").rglob("held*"))


def test_an_append_tries_only_the_part_that_failed(make, packed, monkeypatch):
    from shardkit.builders._recipes.objectives.documents import Lm

    load = Lm.load
    with monkeypatch.context() as patch:
        patch.setattr(Lm, "load", lambda self, item, job: 1 / 0 if item.part[0] == 3 else load(self, item, job))
        built = make("lm", packed[0], seq_length=8, options={"strict": False})
    assert [error.name for error in built.summary.failed] == ["a.txt.gz#000003"]
    build(packed[0], built.path, append=True, workers=0)
    ds = shardkit.open(built.path)
    assert sorted(int(ds[row]["tokens"][1]) - FIRST_WORD for row in range(len(ds))) == list(range(0, 1900, 5))


def test_a_compressed_corpus_that_is_cut_short_gives_nothing(make, packed):
    packed[0].write_bytes(packed[0].read_bytes()[:-200])
    with pytest.raises(shardkit.ShardkitError, match=r"a.txt.gz: cut short"):
        make("lm", packed[0])


def test_many_unknown_tokens_are_a_warning(make):
    assert not warnings(make("lm", "a b c " * 30 + "é9").summary)
    summary = make("lm", "a b c 上").summary
    assert summary.counts == {"tokens encoded": 4, "tokens that are the unknown token": 1}
    assert warnings(summary)[0].startswith("Warning: 25% of the tokens are unknown to the tokenizer")


def test_characters_that_a_tokenizer_leaves_out_are_counted():
    import tokenizers

    letters = tokenizers.Tokenizer(tokenizers.models.BPE({"a": 0, "5": 1}, []))
    job = Job("a")
    assert text.Tokenizer(letters.to_str().encode()).encode(["№ 5 a℃"], job=job) == [[1, 0]]
    assert job.dropped == {"characters that the tokenizer has no token for": 2}
