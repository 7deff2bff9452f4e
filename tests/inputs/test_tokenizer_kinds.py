"""Vocabularies that are not BERT's: BPE, SentencePiece, and TencentPretrain's char and space tokenizers."""

import io
import random

import pytest

import shardkit
from shardkit import ShardkitError, UsageError
from shardkit.builders import build
from shardkit.builders.text import make_tokenizer
from tests.support.inputs import write

_rng = random.Random(0)
WORDS = ["".join(_rng.choices("abcdefghéß上下A", k=_rng.randint(1, 7))) for _ in range(300)]
LINES = [" ".join(_rng.choices(WORDS, k=8)) + "." for _ in range(400)]
ODD = ["  two  spaces ", "ﬁ ① ｆｕｌｌ", "tab\there", "😀 unknown", "1990, e\u0301", ""]


@pytest.mark.parametrize(
    "options",
    [
        {"model_type": "unigram"},
        {"model_type": "bpe", "user_defined_symbols": ["[MASK]"]},
        {
            "model_type": "bpe",
            "byte_fallback": True,
            "normalization_rule_name": "identity",
            "remove_extra_whitespaces": False,
        },
        {"model_type": "unigram", "byte_fallback": True, "add_dummy_prefix": False},
    ],
)
def test_a_sentencepiece_model_gives_its_own_ids(tmp_path, options):
    import sentencepiece

    model = io.BytesIO()
    size = 200 + 256 * options.get("byte_fallback", 0)
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(LINES), model_writer=model, vocab_size=size, num_threads=1, minloglevel=2, **options
    )
    original = sentencepiece.SentencePieceProcessor(model_proto=model.getvalue())
    write(tmp_path, {"spiece.model": model.getvalue()})
    for spec in (tmp_path, tmp_path / "spiece.model"):
        tokenizer = make_tokenizer(spec)
        assert tokenizer.encode(LINES + ODD) == [original.encode(line) for line in LINES + ODD]
    assert tokenizer.decode(tokenizer.encode(LINES[:1])[0]) == LINES[0]
    assert original.piece_to_id("</s>") in tokenizer.special_ids - set(tokenizer.encode(["a </s>"])[0])


def test_a_sentencepiece_model_that_cannot_be_reproduced_is_refused(tmp_path):
    import sentencepiece

    options = {"vocab_size": 200, "treat_whitespace_as_suffix": True, "num_threads": 1, "minloglevel": 2}
    sentencepiece.SentencePieceTrainer.train(sentence_iterator=iter(LINES), model_prefix=tmp_path / "a", **options)
    with pytest.raises(ShardkitError, match=r"a.model: unsupported SentencePiece model .its ids cannot be reproduced"):
        make_tokenizer(tmp_path / "a.model")


def test_a_bpe_vocabulary_is_read_with_its_merges_or_refused(tmp_path):
    import tokenizers

    original = tokenizers.ByteLevelBPETokenizer()
    original.train_from_iterator(LINES, 600, show_progress=False, special_tokens=["<s>", "</s>", "<unk>"])
    original.save_model(str(tmp_path), "mine")
    vocabulary = write(tmp_path, {"my_vocab.txt": "\n".join(map(original.id_to_token, range(600)))}) / "my_vocab.txt"
    with pytest.raises(ShardkitError, match=r"mark words with Ġ, as in BPE; put its my_merges.txt beside it"):
        make_tokenizer(vocabulary)
    (tmp_path / "mine-merges.txt").rename(tmp_path / "my_merges.txt")
    assert make_tokenizer(vocabulary).encode(LINES + ODD) == [original.encode(line).ids for line in LINES + ODD]
    for mark in ("▁{}", "{}@@", "{}</w>"):
        vocabulary.write_text("\n".join(["<unk>", *WORDS, *map(mark.format, WORDS)]))
        with pytest.raises(ShardkitError, match="not a BERT vocabulary"):
            make_tokenizer(vocabulary)


@pytest.fixture
def plain(tmp_path):
    return write(tmp_path, {"v.txt": "[PAD]\n[UNK]\n[CLS]\n[SEP]\n[MASK]\na 17\nA\nab\t3\n,\n上\n"}) / "v.txt"


def test_char_and_space_tokenizers(plain):
    assert make_tokenizer(f"char:{plain}").encode([" aA 上,b\n"]) == [[5, 6, 1, 9, 8, 1]]
    assert make_tokenizer(f"space:{plain}").encode([" ab A  a, 上 [MASK]\n"]) == [[7, 6, 1, 9, 1]]
    with pytest.raises(UsageError, match=r"write char:vocab.txt"):
        make_tokenizer("char")


def test_a_build_notices_that_such_a_vocabulary_has_changed(plain, tmp_path):
    corpus, options = write(tmp_path, {"c.txt": "a上A"}) / "c.txt", {"recipe": "mlm", "workers": 0}
    build(corpus, tmp_path / "out", settings={"tokenizer": f"char:{plain}", "whole_word_masking": True}, **options)
    assert shardkit.open(tmp_path / "out").get(0, 0)["tokens"][:5].tolist() == [2, 5, 9, 6, 3]
    plain.write_text(plain.read_text().replace("A\n", "B\n"))
    with pytest.raises(UsageError, match=r"v.txt has changed"):
        build(corpus, tmp_path / "out", settings={"tokenizer": f"char:{plain}", "whole_word_masking": True}, **options)


def test_advice_about_an_encoding_works(tmp_path):
    write(tmp_path, {"v.txt": b"[UNK]\n\xe9\n", "c.toml": b'pad_token = "\xe9"', "c.txt": "a"})
    with pytest.raises(ShardkitError, match=r"not UTF-8[^;]*; save it as UTF-8"):
        make_tokenizer(tmp_path / "v.txt")
    options = {"recipe": "lm", "config": tmp_path / "c.toml", "workers": 0}
    with pytest.raises(UsageError, match="--encoding cp1252"):
        build(tmp_path / "c.txt", tmp_path / "out", **options)
    build(tmp_path / "c.txt", tmp_path / "out", settings={"encoding": "cp1252"}, **options)
    assert shardkit.open(tmp_path / "out").settings["pad_token"] == "é"
