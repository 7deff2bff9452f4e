"""bert and albert, on documents whose words count up: word n is in sentence n // 4 and document n // 100."""

import numpy as np
import pytest

import shardkit
from tests.support.objectives import CLS, FIRST_WORD, SEP, every_view, numbered

DOCUMENTS = "\n\n".join("\n".join(numbered([4] * 25, 100 * n)) for n in range(20))


def halves(batch):
    """The word numbers of each row's two sides."""
    ids = np.where(batch["loss_mask"], batch["tgt_mlm"], batch["src"])
    for row, seg in zip(ids, batch["seg"], strict=True):
        a, b = row[seg == 1], row[seg == 2]
        assert (a[0], a[-1], b[-1]) == (CLS, SEP, SEP) and not row[seg == 0].any()
        yield (a[1:-1] - FIRST_WORD).tolist(), (b[:-1] - FIRST_WORD).tolist()


def counts_up(words):
    return words == list(range(words[0], words[0] + len(words)))


def test_bert_labels_a_random_half_1_and_uses_all_the_text_in_each_pass(make):
    built = make("bert", DOCUMENTS, seq_length=23, short_seq_prob=0, views=1)
    used = []
    for row, ((a, b), label) in enumerate(zip(halves(built.batch), built["is_next"], strict=True)):
        assert counts_up(b) and (a[0] // 100 != b[0] // 100 if label else counts_up(a + b))
        assert len(a + b) == 20 or b[-1] % 100 == 99
        assert row > 20 or ("second" in built.ds.describe(row)) == label
        used += a if label else a + b
    assert sorted(used) == sorted(list(range(2000)) * 5) and not built.summary.dropped
    whole = [label for (a, _), label in zip(halves(built.batch), built["is_next"], strict=True) if a[0] % 100 < 96]
    assert abs(np.mean(whole) - 0.5) < 4 * 0.5 / len(whole) ** 0.5


def test_albert_labels_a_swap_1_and_makes_each_pass_once(make):
    built = make("albert", DOCUMENTS, seq_length=23, short_seq_prob=0, dup_factor=3, views=1)
    pairs = [b + a if label else a + b for (a, b), label in zip(halves(built.batch), built["is_next"], strict=True)]
    assert sorted(pairs) == sorted([list(range(start, start + 20)) for start in range(0, 2000, 20)] * 3)
    assert {len(a) for a, _ in halves(built.batch)} == {4, 8, 12, 16}
    assert abs(built["is_next"].mean() - 0.5) < 4 * 0.5 / 300**0.5


def test_a_tenth_of_the_passes_aim_short(make):
    built = make("albert", "\n".join(numbered([1] * 41)), seq_length=44, dup_factor=1000, views=1)
    full = (built["seg"][:, -1] > 0).sum()
    assert abs(full - 902.5) < 4 * 9.4  # a short goal is the full one once in 40


@pytest.mark.parametrize(("first", "second"), [(3, 8), (2, 9), (6, 6), (4, 5), (1, 7)])
def test_truncation_takes_from_both_ends_of_the_longer_side(make, first, second):
    built = make("albert", "\n".join(numbered([first, second])), seq_length=10, short_seq_prob=0, dup_factor=200)
    starts = set()
    for (a, b), swapped in zip(halves(built.batch), built["is_next"], strict=True):
        lengths = [second, first] if swapped else [first, second]
        while sum(lengths) > 7:
            lengths[lengths[0] <= lengths[1]] -= 1
        assert [len(a), len(b)] == lengths and counts_up(a) and counts_up(b)
        starts.add((a if swapped else b)[0])
    assert len(starts) > 1
    assert built.summary.dropped == {"tokens cut from pairs to fit seq_length": 200 * (first + second - 7)}


def test_one_document_without_a_closing_line_gives_rows(make):
    built = make("bert", "a b\nc d", short_seq_prob=0, views=1)
    assert len(built.ds) >= 5
    assert (
        built.summary.counts["random halves from the same document, for want of another"] == built["is_next"].sum() > 0
    )


def test_negatives_come_from_other_files_and_no_buffer_has_one_document(make):
    files = [make.file(f"{n}.txt", "\n".join(numbered([4] * 5, 100 * n))) for n in range(5)]
    built = make("bert", files, seq_length=11, docs_buffer_size=2, views=1)
    pairs = zip(halves(built.batch), built["is_next"], strict=True)
    sources = {(a[0] // 100, b[0] // 100) for (a, b), label in pairs if label}
    assert sources == {(0, 1), (1, 0)} | {(a, b) for a in (2, 3, 4) for b in (2, 3, 4) if a != b}


@pytest.mark.parametrize(
    ("recipe", "settings"), [("bert", {}), ("albert", {}), ("bart", {}), ("lm", {"full_sentences": True}), ("lm", {})]
)
def test_holdout_keeps_documents_whole(make, recipe, settings):
    text = "\n".join(numbered([100] * 20)) if recipe == "lm" else DOCUMENTS
    built = make(recipe, text, seq_length=23, options={"holdout": 0.4}, **settings)
    held = every_view(shardkit.open(built.path, "validation"))["tokens"]
    train, validation = ({*((ids[ids >= FIRST_WORD] - FIRST_WORD) // 100)} for ids in (built.stored["tokens"], held))
    assert train and validation and not train & validation and len(train | validation) == 20
