"""Corpus formats and tokenizers."""

import csv
import gzip
import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import zstandard

import shardkit
from shardkit import ShardkitError
from shardkit.builders._sources.finding import catalogue
from tests.support.objectives import FIRST_WORD, TOKENS, digits, numbered, spelt

TABLES = {
    "lm": ("a b\nc d\n", [{"text": "a b"}, {"text": "c d"}]),
    "bart": ("a b\nc\n\nd\n", [{"text": "a b\n\nc"}, {"text": "d"}]),
    "mt": ("a b\tc\nd\te\n", [{"source": "a b", "target": "c"}, {"source": "d", "target": "e"}]),
    "cls": (
        "1\ta\tb\n0\tc\n",
        [{"label": 1, "text_a": "a", "text_b": "b"}, {"label": 0, "text_a": "c", "text_b": None}],
    ),
}


@pytest.mark.parametrize("recipe", TABLES)
def test_every_format_gives_the_same_rows(make, recipe):
    text, records = TABLES[recipe]
    lines = "\n".join(map(json.dumps, records)).encode()
    files = {
        "a.txt.gz": gzip.compress(text.encode()),
        "a.tsv": text.encode(),
        "windows.txt": text.replace("\n", "\r\n").encode("utf-16"),
        "a.jsonl": lines,
        "a.jsonl.zst": zstandard.compress(lines),
    }
    for name, data in files.items():
        (make.folder / name).write_bytes(data)
    pq.write_table(pa.Table.from_pylist(records), make.folder / "a.parquet")
    with open(make.folder / "a.csv", "w", newline="") as file:
        csv.writer(file).writerows([records[0], *(record.values() for record in records)])

    plain = make(recipe, text, views=1).stored
    for name in [*files, "a.parquet", "a.csv"]:
        built = make(recipe, make.folder / name, views=1)
        for key in plain.keys() & {"tokens", "tokens_first", "target", "label", "sentence_starts"}:
            assert np.array_equal(built.stored[key], plain[key]), (name, key)
        assert not built.summary.dropped


def test_only_a_spreadsheets_quotes_are_removed(make):
    # A quotation mark is not in the vocabulary, so it shows as "?".
    built = make("cls", '1\t"a"\n２\t"b ""c"""\n"3"\t"d"\n4.0\t"e" "f"\n', seq_length=7)
    assert spelt(built["src"]) == ["<?a?___", "<b?c?__", "<d_____", "<?e??f?"]
    assert built["tgt"].tolist() == [1, 2, 3, 4]


def test_columns_can_be_named_and_nested(make):
    corpus = make.file("a.jsonl", '{"translation": {"en": "a", "de": "b"}}\n{"translation": {"en": 5, "de": "c"}}\n')
    built = make("mt", corpus, columns=["translation.de", "translation.en"], seq_length=5, tgt_seq_length=3)
    assert (spelt(built["src"]), spelt(built["tgt_out"])) == (["<b>__"], ["a>_"])
    assert built.summary.dropped == {"records without text in the columns needed": 1}
    with pytest.raises(ShardkitError, match=r"a\.jsonl.*source\+target.*columns="):
        make("mt", corpus)
    with pytest.raises(ShardkitError, match=r"columns is \['\w+'\], but"):
        make("mt", corpus, columns=["en"])


@pytest.mark.parametrize("recipe", ["mlm", "bert", "albert", "gsg", "bart", "mt", "prefixlm", "cls"])
def test_text_without_tokens_is_counted(make, recipe):
    empty = "\u200b"  # not white space, but the tokenizer removes it
    good = {"mt": "a\tb", "prefixlm": "a\tb", "cls": "1\ta"}.get(recipe, "a\nb")
    bad = f"1\t{empty}" if "\t" in good else empty
    built = make(recipe, [make.file("good.txt", good), make.file("bad.txt", bad)])
    assert sum(built.summary.dropped.values()) == 1 and "tokens" in next(iter(built.summary.dropped))


@pytest.mark.parametrize("recipe", ["mlm", "lm", "bilm", "packed", "bart", "gsg", "mt", "prefixlm", "cls"])
def test_a_file_read_in_parts_loses_no_text_uncounted(make, monkeypatch, recipe):
    monkeypatch.setattr(catalogue, "PART_BYTES", 1500)
    monkeypatch.setattr("shardkit.builders._recipes.objectives.corpus._BATCH_CHARACTERS", 40)
    lengths = np.random.default_rng(0).integers(1, 20, 160)
    lines = numbered(lengths)
    if recipe in ("mt", "prefixlm", "cls"):
        lines = [f"{1 if recipe == 'cls' else 'a'}\t{line}" for line in lines]
    text = "".join(line + "\n" * (1 + (n % 7 == 0)) for n, line in enumerate(lines))
    settings = {"full_sentences": True} if recipe == "packed" else {"tgt_seq_length": 16} if recipe == "mt" else {}
    built = make("mlm" if recipe == "packed" else recipe, text, seq_length=16, views=1, **settings)

    ids = np.concatenate([built.stored[key].ravel() for key in ("tokens", "target") if key in built.stored])
    words = ids[ids >= FIRST_WORD] - FIRST_WORD
    assert len(set(words)) == len(words)
    if recipe in ("bart", "gsg"):
        lost = len(lengths) - np.isin(lengths.cumsum() - 1, words).sum()
    else:
        lost = lengths.sum() - len(words)
    dropped = {reason: count for reason, count in built.summary.dropped.items() if "only its SEP" not in reason}
    assert lost == sum(dropped.values()) and (lost > 0) == (recipe not in ("mlm", "lm", "bilm", "packed"))


def test_packing_marks_documents_across_batches(make, monkeypatch):
    monkeypatch.setattr("shardkit.builders._recipes.objectives.corpus._BATCH_CHARACTERS", 1)
    built = make("lm", "a b c d\ne\nf g h i j k l m\nn\n", seq_length=5, full_sentences=True)
    assert spelt(built.stored["tokens"]) == ["<abcd>", "<e><fg", "hijklm", "><n>__"]
    assert digits(built["doc_ids"]) == ["11111", "11122", "11111", "12220"]
    positions = [[origin["position"] for origin in built.ds.describe(row)["documents"]] for row in range(4)]
    assert positions == [[0], [8, 10], [10], [10, 26]]


def test_workers_and_a_trained_tokenizer_give_the_same_dataset(make):
    files = [make.file(f"{n}.txt", "\n".join(numbered([9] * 30, 300 * n))) for n in range(3)]
    one, two = (make("bert", files, tokenizer=None, options={"workers": workers}) for workers in (0, 2))
    assert one.ds.asset("tokenizer.json") == two.ds.asset("tokenizer.json")
    assert all(np.array_equal(one[key], two[key]) for key in one.batch)
    assert not np.array_equal(one["src"][:20], make("bert", files, tokenizer=None, options={"seed": 1})["src"][:20])


@pytest.mark.parametrize(
    ("tokenizer", "pad", "cls", "sep", "mask"),
    [
        ("google-bert/bert-base-uncased", 0, 101, 102, 103),
        ("FacebookAI/roberta-base", 1, 0, 2, 50264),
        ("google-t5/t5-small", 0, 0, 1, 32099),
    ],
)
def test_special_tokens_are_found_and_text_cannot_spell_them(make, shared, tokenizer, pad, cls, sep, mask):
    built = make("mlm", "so [MASK] <mask> <extra_id_0> [SEP] </s> <s> [PAD] <pad> on", tokenizer=tokenizer)
    ids, length = built.stored["tokens"][0], built.stored["tokens_length"][0]
    assert (ids[0], ids[length - 1], ids[length]) == (cls, sep, pad)
    assert not np.isin(ids[1 : length - 1], [pad, cls, sep, mask]).any()
    assert (built["src"][built["loss_mask"]] == mask).mean() > 0.6
    assert any("loss_mask" in note for note in built.summary.notes) == (pad != 0)


def test_t5s_own_sentinels_fall(make, shared):
    built = make("t5", "one two three four five six seven eight nine ten " * 3, tokenizer="google-t5/t5-small")
    for source, target in zip(built["src"], built["tgt_in"], strict=True):
        sentinels = target[target >= 32000].tolist()
        assert sentinels == list(range(32099, 32099 - len(sentinels), -1))
        assert source[source >= 32000].tolist() == sentinels[:-1] != []


def test_a_missing_special_token_can_be_named_or_added(make):
    vocabulary = make.file("vocab.txt", "\n".join([*TOKENS[:4], "a", "hole"]))
    with pytest.raises(ShardkitError, match=r"no mask token.*mask_token="):
        make("mlm", "a a", tokenizer=vocabulary)
    assert np.median(make("mlm", "a", tokenizer=vocabulary, mask_token="hole")["src"][:, 1]) == 5
    assert np.median(make("mlm", "a", tokenizer=vocabulary, add_special_tokens=True)["src"][:, 1]) == 6


def test_datasets_that_number_their_classes_differently_do_not_mix(make):
    a, b, c = (make("cls", text).ds for text in ("no\ta\nyes\tb\n", "yes\tc\nno\td\n", "cat\ta\ndog\tb\n"))
    assert set(next(iter(shardkit.Loader(shardkit.mix([a, b], weights=[1, 1]), batch_size=4)))["dataset"]) == {0, 1}
    with pytest.raises(ShardkitError):
        shardkit.mix([a, c], weights=[1, 1])
