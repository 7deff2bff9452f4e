import itertools
import random
import re
from collections import Counter

import numpy as np
import pytest

import shardkit
from shardkit import ShardkitError
from tests.support.objectives import CLS, FIRST_SENTINEL, FIRST_WORD, MASK, PAD, SEP, TOKENS, numbered, spelt

MODES = [{}, {"span_masking": True}, {"whole_word_masking": True}]


def near(flags, share):
    return abs(np.mean(flags) - share) < 4.5 * (share * (1 - share) / np.size(flags)) ** 0.5


def runs(flags):
    return [len(list(group)) for flag, group in itertools.groupby(flags) if flag]


def prose(lines, seed=0):
    """Words of one to four tokens, in lines of very different lengths."""
    rng = random.Random(seed)
    words = lambda count: ("".join(rng.choices("abcdef", k=rng.randint(1, 4))) for _ in range(count))  # noqa: E731
    return "\n".join(" ".join(words(rng.choice([1, 3, 9, 40]))) for _ in range(lines))


def test_the_budget_counts_cls_and_sep_and_rounds_halves_to_even(make):
    built = make("mlm", "\n".join(numbered([1, 8, 28, 48, 68, 126])), views=3)
    assert built["loss_mask"].sum(1).reshape(6, 3).tolist() == [[n] * 3 for n in (1, 2, 4, 8, 10, 19)]


def test_token_masking_shares(make):
    built = make("mlm", "\n".join(numbered([126] * 10)), views=200)
    chosen = built["loss_mask"]
    placed, original = built["src"][chosen], built["tgt"][chosen]
    swapped = placed[(placed != MASK) & (placed != original)]
    assert near(placed == MASK, 0.8) and near(placed == original, 0.1)
    assert swapped.min() < 8 and swapped.max() > len(TOKENS) - 8 and near(swapped < len(TOKENS) // 2, 0.5)
    assert not np.isin(swapped, [PAD, CLS, SEP]).any()
    assert all(near(chosen[:, position], 19 / 126) for position in range(1, 127))
    assert near(chosen[:, 1:126] & chosen[:, 2:127], 19 * 18 / 126 / 125)
    assert len({row.tobytes() for row in chosen}) == len(chosen)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("packed", [False, True])
def test_targets_restore_the_text_and_special_tokens_are_never_masked(make, mode, packed):
    text = prose(150)
    built = make("mlm", text, seq_length=50, full_sentences=packed, views=4, **mode)
    ids = np.where(built["tgt"] > 0, built["tgt"], built["src"])
    assert not built["loss_mask"][np.isin(ids, [PAD, CLS, SEP])].any()
    assert np.array_equal(built["loss_mask"], built["tgt"] > 0) and built["loss_mask"].mean() > 0.05
    for view in range(4):
        words = " ".join(TOKENS[i] for i in ids[view::4][built["seg"][view::4] > 0]).replace(" ##", "")
        # A SEP that would be alone in its row is left out.
        ends = [" [SEP]" * (packed or len(line.replace(" ", "")) % 50 != 49) for line in text.split("\n")]
        assert words == " ".join(f"[CLS] {line}{end}" for line, end in zip(text.split("\n"), ends, strict=True))


def plain_choice(units, budget, rng):
    chosen = []
    for unit in rng.sample(units, len(units)):
        if len(chosen) + len(unit) <= budget:
            chosen += unit
    return chosen


def plain_spans(count, rng):
    at, spans = 0, []
    while at < count:
        [length] = rng.choices(range(1, 11), [0.2 * 0.8**k for k in range(10)])
        spans.append(list(range(at, min(at + length, count))))
        at += length
    return spans


def assert_alike(ours, plain):
    """Each position is chosen, and each run length occurs, as often as in a plain implementation."""
    for measure in (lambda x: x, lambda x: np.array([np.bincount(runs(row), minlength=20) for row in x])):
        a, b = measure(ours), measure(plain)
        assert (np.abs(a.mean(0) - b.mean(0)) <= 4.5 * np.sqrt((a.var(0) + b.var(0)) / len(a))).all()


def test_spans_are_distributed_as_in_a_plain_implementation(make):
    built, rng = make("mlm", numbered([58])[0], seq_length=60, span_masking=True, views=3000), random.Random(1)
    plain = np.array([np.isin(range(58), plain_choice(plain_spans(58, rng), 9, rng)) for _ in range(3000)])
    assert_alike(built["loss_mask"][:, 1:59], plain)
    assert near((built["src"] == MASK)[np.arange(3000), built["loss_mask"].argmax(1)], 0.8)


def test_a_span_shares_one_fate(make):
    # With p = 0 and a budget of one longest span, most rows whose choice is one run chose just one span.
    settings = {"span_masking": True, "span_geo_prob": 0, "span_max_length": 10, "mask_rate": 0.01}
    built = make("mlm", numbered([998])[0], seq_length=1000, views=300, **settings)
    single = [runs(row) == [10] for row in built["loss_mask"]]
    assert sum(single) > 10 and set((built["src"] == MASK).sum(1)[single]) == {0, 10}


def test_words_are_distributed_as_in_a_plain_implementation(make):
    words = ["abcd", "a", "bc", "abcdefgh", "d", "efa", "bc", "a", "fedcb", "e", "ab", "cde"]
    built, rng = make("mlm", " ".join(words), whole_word_masking=True, span_masking=True, views=3000), random.Random(2)
    edges = [0, *itertools.accumulate(map(len, words))]
    units = [list(range(*pair)) for pair in itertools.pairwise(edges)]
    plain = np.array([np.isin(range(33), plain_choice(units, 5, rng)) for _ in range(3000)])
    chosen = built["loss_mask"][:, 1:34]
    assert all((chosen[:, unit].all(1) == chosen[:, unit].any(1)).all() for unit in units)
    assert_alike(chosen, plain)
    pair = (built["src"] == MASK)[:, 6:8][chosen[:, 5]]
    assert near(pair.all(1), 0.64)  # the tokens of a word draw their fates apart


def words_seen(built):
    """The stretches of the one row that are always chosen together, as text."""
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_str(built.ds.asset("tokenizer.json").decode())
    ids, chosen = built.stored["tokens"][0].tolist(), built["loss_mask"]
    stretches = itertools.groupby(np.flatnonzero(chosen.any(0)), lambda position: chosen[:, position].tobytes())
    return [tokenizer.decode([ids[at] for at in stretch]).replace(" ", "").lower() for _, stretch in stretches]


MIXED = "Unquestionably, tokenizers (mostly) hyperventilate. 我们喜欢北京的图书馆，«naïvely» 学习 语言"
MIXED_WORDS = re.split(
    " ", "unquestionably , tokenizers ( mostly ) hyperventilate . 我们 喜欢 北京 的 图书馆 ， « naïvely » 学习 语言"
)


@pytest.mark.parametrize(
    "tokenizer", ["google-bert/bert-base-multilingual-cased", "FacebookAI/roberta-base", "google-t5/t5-small"]
)
def test_whole_words_in_real_tokenizers(make, shared, tokenizer):
    knows_chinese = "t5" not in tokenizer
    text, words = (MIXED, MIXED_WORDS) if knows_chinese else (MIXED.partition(" 我")[0], MIXED_WORDS[:8])
    built = make("mlm", text, tokenizer=tokenizer, whole_word_masking=True, mask_rate=0.5, views=60)
    assert [word for word in words_seen(built) if word] == words


def test_whole_words_in_a_trained_tokenizer(make):
    built = make("mlm", MIXED, tokenizer=None, whole_word_masking=True, mask_rate=0.5, views=60)
    assert words_seen(built)[:8] == MIXED_WORDS[:8]


def test_chinese_words_need_no_hash_marks(make):
    text = "我们喜欢北京的图书馆"
    vocabulary = make.file("vocab.txt", "\n".join([*TOKENS[:5], *text]))
    built = make("mlm", text, tokenizer=vocabulary, whole_word_masking=True, mask_rate=0.5, views=60)
    assert words_seen(built) == ["我们", "喜欢", "北京", "的", "图书馆"]


def plain_t5(ids, hidden, sentinels):
    source, target, sentinels = [], [CLS], iter(sentinels)
    for flag, group in itertools.groupby(zip(ids, hidden, strict=True), lambda pair: pair[1]):
        tokens = [token for token, _ in group]
        source += [next(sentinels)] if flag else tokens
        target += [source[-1], *tokens] if flag else []
    return source, [*target, next(sentinels), SEP]


def chosen_bits(built):
    return np.unpackbits(built.stored["chosen"], axis=1, bitorder="little")[:, : built.stored["tokens"].shape[1]]


def padded(ids, width):
    return ids + [PAD] * (width - len(ids))


@pytest.mark.parametrize("mode", [*MODES, {"mask_rate": 0.6}, {"full_sentences": True}])
def test_t5_against_a_plain_implementation(make, mode):
    built = make("t5", prose(60), seq_length=40, views=5, **mode)
    width = built["tgt_in"].shape[1]
    assert width == (47 if "mask_rate" in mode else 15)
    for row, (ids, hidden) in enumerate(zip(built.stored["tokens"].tolist(), chosen_bits(built), strict=True)):
        source, target = plain_t5(ids, hidden, itertools.count(FIRST_SENTINEL))
        assert built["src"][row].tolist() == padded(source, 40)
        assert built["tgt_in"][row].tolist() == padded(target, width)
        assert built["tgt_out"][row].tolist() == padded(target[1:], width)
        assert built["tgt_seg"][row].tolist() == padded([1] * len(target), width)
        assert built["seg"][row].tolist() == [token != PAD for token in ids]
    assert np.array_equal(built["loss_mask"], built["tgt_out"] != PAD)
    if "full_sentences" in mode:
        opens = (built["positions"] == 0) & (built["doc_ids"] > 0)
        assert np.array_equal(opens[:, 1:], built["src"][:, 1:] == CLS)
        assert np.array_equal(built["doc_ids"] > 0, built["src"] != PAD)


def test_t5_refuses_too_few_sentinels_unless_it_may_add_them(make):
    with pytest.raises(ShardkitError, match=r"78 sentinels.*<extra_id_30>.*add_special_tokens"):
        make("t5", "a b c", seq_length=512)
    built = make("t5", "a " * 510, seq_length=512, add_special_tokens=True, views=1)
    assert built["src"].max() >= len(TOKENS)


def test_bart_shows_every_order_of_the_sentences_equally_often(make):
    built = make("bart", "a b\nc\nd e f\n\ng", seq_length=10, views=1200, mask_rate=0)
    orders = ["<" + "".join(order) + ">__" for order in itertools.permutations(["ab", "c", "def"])]
    sources = built["src"][:1200]
    counts = Counter()
    for source in spelt(sources[(sources == MASK).any(1)]):
        [order] = [order for order in orders if sum(map(str.__ne__, order, source)) == 1]
        counts[order] += 1
    assert all(near(np.arange(counts.total()) < counts[order], 1 / 6) for order in orders)


@pytest.mark.parametrize("mode", MODES)
def test_bart_against_a_plain_implementation(make, mode):
    built = make("bart", prose(80), seq_length=70, views=4, **mode)
    stored, collapsed = built.stored, 0
    for row, hidden in enumerate(chosen_bits(built)):
        starts = np.flatnonzero(np.unpackbits(stored["sentence_starts"][row], bitorder="little"))
        sentences = np.split(stored["tokens"][row, : stored["tokens_length"][row] - 1], starts)[1:]
        order = np.argsort(stored["sentence_places"][row, : len(sentences)])
        ids = np.concatenate([[CLS], *(sentences[n] for n in order), [SEP]])
        if "whole_word_masking" in mode:
            continues = np.array([TOKENS[i].startswith("##") for i in ids])[1:]
            assert (hidden[1 : len(ids)] == hidden[: len(ids) - 1])[continues].all()
        ids[np.flatnonzero(hidden)] = stored["replacements"][row, : hidden.sum()]
        source = [i for at, i in enumerate(ids.tolist()) if i != MASK or ids[at - 1] != MASK]
        assert built["src"][row].tolist() == padded(source, 70)
        assert built["seg"][row].tolist() == padded([1] * len(source), 70)
        collapsed += len(ids) - len(source)
    assert collapsed


def test_bart_keeps_the_token_that_the_encoder_sees(make):
    built = make("bart", "\n".join(numbered([5] * 10)), views=400)
    places = built.stored["sentence_places"].argsort(1)
    shuffled = (FIRST_WORD + 5 * places[:, :, None] + np.arange(5)).reshape(400, 50)
    assert near(shuffled[chosen_bits(built)[:, 1:51] > 0] == built.stored["replacements"][:, :8].ravel(), 0.1)


@pytest.mark.parametrize("recipe", ["mlm", "bart"])
@pytest.mark.parametrize("mode", MODES)
def test_a_view_does_not_depend_on_the_others(make, recipe, mode):
    text = prose(30)
    few, more = make(recipe, text, views=2, **mode), make(recipe, f"{text}\n\n{prose(200, 1)}", views=7, **mode)
    assert np.array_equal(few["src"].reshape(-1, 2, 128), more["src"].reshape(-1, 7, 128)[: len(few.ds), :2])


@pytest.mark.parametrize("mode", [{"span_masking": True, "span_geo_prob": 0.01}, {"whole_word_masking": True}])
@pytest.mark.parametrize("recipe", ["mlm", "bert", "cls_mlm"])
def test_every_row_has_a_target(make, recipe, mode):
    """Each word and nearly each span is longer than the budget of 1, and one document leaves a SEP over."""
    lines = ["abcd", "abc def", "abcdefg"]
    text = "\n".join(f"0\t{line}" for line in lines) if recipe == "cls_mlm" else "\n".join(lines)
    built = make(recipe, text, seq_length=8, views=50, **mode)
    assert (built["loss_mask"].sum(1) == 1).all()
    assert shardkit.verify(built.path).problems == []
