"""Batches worked out by hand. `<` is CLS, `>` SEP, `*` MASK and `_` padding."""

import numpy as np
import pytest

import shardkit
from shardkit import ShardkitError
from tests.support.datasets import origin
from tests.support.objectives import digits, spelt


def restored(built, target="tgt"):
    return spelt(np.where(built["loss_mask"], built[target], built["src"]))


def test_mlm_wraps_a_document_once_and_skips_blank_lines(make):
    built = make("mlm", "a b c d e f g\n\n  \nh i", seq_length=6, views=1)
    assert restored(built) == ["<abcde", "fg>___", "<hi>__"]
    assert digits(built["seg"]) == ["111111", "111000", "111100"]
    assert origin(built.ds, 1) == {"source": "corpus.txt", "position": 0, "piece": 1}


def test_packed_mlm_numbers_documents_and_positions(make):
    built = make("mlm", "a b\nc d e f\ng h\n", seq_length=6, full_sentences=True, views=1)
    assert restored(built) == ["<ab><c", "def><g", "h>____"]
    assert digits(built["doc_ids"]) == ["111122", "111122", "110000"]
    assert digits(built["positions"]) == ["012301", "012301", "010000"]
    assert [origin["position"] for origin in built.ds.describe(1)["documents"]] == [4, 12]
    assert restored(make("mlm", "a b\nc d e f\ng", seq_length=6, full_sentences=True, views=1)) == ["<ab><c", "def><g"]


def test_lm(make):
    built = make("lm", "a b c d e f g\n", seq_length=5)
    assert spelt(built["src"]) == ["<abcd", "fg>__"]
    assert spelt(built["tgt"]) == ["abcde", "g>___"]
    assert digits(built["seg"]) == ["11111", "11100"]
    assert digits(built["loss_mask"]) == ["11111", "11000"]
    assert built.ds.views == 1


@pytest.mark.parametrize("full_sentences", [False, True])
def test_lm_has_no_row_without_a_target(make, full_sentences):
    built = make("lm", "a b c d e\n", seq_length=5, full_sentences=full_sentences)
    assert spelt(built["tgt"]) == ["abcde"]
    assert built.summary.dropped == {"last rows of a text with only its SEP, and so no target": 1}


def test_packed_lm_keeps_the_remainder_and_joins_files(make):
    built = make("lm", [make.file("1.txt", "a b\n"), make.file("2.txt", "c d e\n")], seq_length=5, full_sentences=True)
    assert spelt(built["src"]) == ["<ab><", "de>__"]
    assert spelt(built["tgt"]) == ["ab><c", "e>___"]
    assert digits(built["doc_ids"]) == ["11112", "11100"]
    assert digits(built["loss_mask"]) == ["11101", "11000"]


def test_bilm_ends_on_a_line_that_fills_its_row(make):
    built = make("bilm", "a b c d e f g\nh i j k l", seq_length=5)
    assert spelt(built["src"]) == ["abcde", "fg___", "hijkl"]
    assert spelt(built["tgt_forward"]) == ["bcde>", "g>___", "ijkl>"]
    assert spelt(built["tgt_backward"]) == ["<abcd", "<f___", "<hijk"]
    assert digits(built["seg"]) == ["11111", "11000", "11111"]


def test_mt(make):
    built = make("mt", "a\tb\nno tab\nc d e f g\th i j k l m\n", seq_length=5, tgt_seq_length=4)
    src, tgt_out, seg, tgt_in, tgt_seg = built.ds.as_tuple(built.batch)
    assert (spelt(src), digits(seg)) == (["<a>__", "<cdef"], ["11100", "11111"])
    assert (spelt(tgt_in), spelt(tgt_out)) == (["<b>_", "<hij"], ["b>__", "hijk"])
    assert (digits(tgt_seg), digits(built["loss_mask"])) == (["1110", "1111"], ["1100", "1111"])
    assert built.summary.dropped == {
        "lines without 2 tab-separated cells": 1,
        "tokens cut to fit seq_length": 1,
        "tokens cut to fit tgt_seq_length": 2,
    }


def test_mt_pads_the_target_with_its_own_tokenizer(make):
    other = make.file("vocab.txt", "b\n[SEP]\n[CLS]\n[UNK]\n[PAD]\n[MASK]\n")
    built = make("mt", "a\tb\n", seq_length=5, tgt_seq_length=4, tgt_tokenizer=other)
    assert (built["tgt_in"].tolist(), built["tgt_out"].tolist()) == ([[2, 0, 1, 4]], [[0, 1, 4, 4]])
    assert any("loss_mask" in note for note in built.summary.notes)
    assert built.ds.asset("tgt_tokenizer.json") != built.ds.asset("tokenizer.json")


def test_prefixlm(make):
    built = make("prefixlm", "a\tb\nc d e f g\th\ni j\tk l m n o\n", seq_length=7)
    assert spelt(built["src"]) == ["<a>b>__", "<ij>klm"]
    assert spelt(built["tgt"]) == ["__b>___", "___klmn"]
    assert digits(built["seg"]) == ["1112200", "1111222"]
    assert digits(built["loss_mask"]) == ["0011000", "0001111"]
    assert built.summary.dropped == {"pairs whose prefix fills seq_length": 1, "tokens cut to fit seq_length": 1}


LABELLED = "1\ta b\n0\tc\td\n300\te f g h i j\tk\n2\tl m\tn o p\nx\tq\njust text\n"


def test_cls_leaves_a_single_text_open(make):
    built = make("cls", LABELLED, seq_length=6)
    assert spelt(built["src"]) == ["<ab___", "<c>d>_", "<efghi", "<lm>no"]
    assert digits(built["seg"]) == ["111000", "111220", "111111", "111122"]
    assert built["tgt"].tolist() == [1, 0, 300, 2]
    assert built.summary.dropped == {
        "texts whose label is not a whole number from 0": 1,
        "lines without 2 or 3 tab-separated cells": 1,
        "tokens cut to fit seq_length": 3,
    }


def test_cls_mlm_closes_a_single_text(make):
    built = make("cls_mlm", LABELLED, seq_length=6, views=1)
    assert restored(built, "tgt_mlm") == ["<ab>__", "<c>d>_", "<efghi", "<lm>no"]
    assert digits(built["seg"]) == ["111100", "111220", "111111", "111122"]
    assert built["tgt_cls"].tolist() == [1, 0, 300, 2]


def test_class_names_are_numbered_in_sorted_order_unless_listed(make):
    text = "label\ttext\npos\ta\nneg\tb\npos\tc\n"
    built = make("cls", text)
    assert (built["tgt"].tolist(), list(built.ds.settings["classes"])) == ([1, 0, 1], ["neg", "pos"])
    built = make("cls", text, classes=["pos"])
    assert built["tgt"].tolist() == [0, 0]
    assert built.summary.dropped == {"header lines": 1, "texts whose label is not among the classes": 1}


def test_a_label_that_could_be_1_or_1000(make):
    assert make("cls", "1.000\ta\n0.000\tb\n")["tgt"].tolist() == [1, 0]
    records = make.file("a.jsonl", '{"label": "7", "text": "a"}\n{"label": "1.000", "text": "b"}\n')
    for inputs in ("7\ta\n1.000\tb\n", records):
        with pytest.raises(shardkit.UsageError, match=r"'1.000' may separate thousands"):
            make("cls", inputs)


def test_gsg(make):
    # Ten sentences fit, so the first three are gaps. Sources stay under 8 tokens and targets under 5.
    sentences = ["a b", "c d", "e", "f g", "h i j k l", "m n", "o p q", "r", "s", "t", "u"]
    built = make("gsg", "\n".join(sentences), seq_length=10, tgt_seq_length=7)
    assert spelt(built["src"]) == ["<**>______", "<*fgmn>___"]
    assert (spelt(built["tgt_in"]), spelt(built["tgt_out"])) == (["<abcd>", "<e>___"], ["abcd>_", "e>____"])
    assert digits(built["tgt_seg"]) == ["111111", "111000"]
    assert built.summary.dropped == {
        "sentences too long for seq_length or tgt_seq_length": 1,
        "sentences in stretches without a gap": 5,
    }


def test_random_gaps_restore_the_document_and_spare_its_last_sentence(make):
    built = make("gsg", "\n".join("abcdefghij"), seq_length=16, sentence_selection_strategy="random", dup_factor=40)
    hidden = set()
    for source, target in zip(spelt(built["src"]), spelt(built["tgt_out"]), strict=True):
        gaps = target.rstrip(">_")
        assert len(gaps) == 3 and source.replace("*", "{}").format(*gaps) == "<abcdefghij>____"
        hidden |= set(gaps)
    assert hidden == set("abcdefghi") and len(built.ds) == 40


def test_bart_groups_sentences(make):
    built = make("bart", "a b c d e f\ng h\ni j k\nl\nm n o p q r s\n\nt\n", seq_length=8, views=1)
    assert spelt(built["tgt_in"]) == ["<abcdef", "<ghijk>", "<l>____", "<t>____"]
    assert spelt(built["tgt_out"]) == ["abcdef>", "ghijk>_", "l>_____", "t>_____"]
    assert digits(built["tgt_seg"]) == ["1111111", "1111111", "1110000", "1110000"]
    assert built.summary.dropped == {"sentences too long for seq_length": 1}


@pytest.mark.parametrize(
    ("recipe", "text", "advice"),
    [("mt", "a b\n", "source, tab, target"), ("gsg", "a\n\nb\n", "two sentences"), ("bart", "a " * 200, "seq_length=")],
)
def test_a_build_without_rows_says_what_to_do(make, recipe, text, advice):
    with pytest.raises(ShardkitError, match=advice):
        make(recipe, text)
