import itertools
import json
import pickle
import random

import pytest
import tokenizers
from tokenizers import models, pre_tokenizers, processors

from shardkit import ShardkitError, UsageError
from shardkit.builders._features import tokenizer as module
from shardkit.builders.text import Tokenizer, make_tokenizer
from tests.support.inputs import mutate, run_capped, write

SPECIALS = ["<|PAD|>", "<|START|>", "<|UNK|>", "<s>"]
VOCAB = ["[PAD]", "the", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "cat", "##s", "[", "]", "mask", "\u2028", "cat", "猫"]
TEXTS = [
    "The cats sat, naïvely.",
    "猫 and 😀",
    "a <s> b </s> [CLS] [MASK] <mask> <|PAD|> <|endoftext|> <extra_id_0>",
    "",
]
HUB = ["google-bert/bert-base-uncased", "openai-community/gpt2", "FacebookAI/roberta-base", "google-t5/t5-small"]


def small(kind):
    """A tokenizer in whose model text can reach the special token <s>."""
    tokens = ["a", "<unk>", "b", "<", "s", ">", "<s", "<s>"]
    ids = {token: index for index, token in enumerate(tokens)}
    tokenizer = tokenizers.Tokenizer(
        {
            "BPE": lambda: models.BPE(ids, [("<", "s"), ("<s", ">")], unk_token="<unk>"),
            "WordPiece": lambda: models.WordPiece(ids, unk_token="<unk>"),
            "WordLevel": lambda: models.WordLevel(ids, unk_token="<unk>"),
            "Unigram": lambda: models.Unigram([(token, -1.0) for token in tokens], 1),
        }[kind]()
    )
    tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    tokenizer.add_special_tokens(["<unk>", "<s>", "<end>"])
    tokenizer.add_tokens(["extra"])
    tokenizer.post_processor = processors.TemplateProcessing("<s> $A <end>", special_tokens=[("<s>", 7), ("<end>", 8)])
    tokenizer.enable_truncation(3)
    tokenizer.enable_padding(length=20, pad_id=8, pad_token="<end>")
    return tokenizer.to_str().encode()


def check_remapping(data, texts):
    old, remapped = Tokenizer(data), Tokenizer(data).with_specials_first(SPECIALS).data
    new, stock = Tokenizer(remapped), tokenizers.Tokenizer.from_buffer(remapped)
    assert [stock.token_to_id(token) for token in SPECIALS] == [0, 1, 2, 3]
    assert sorted(stock.get_vocab().values()) == list(range(new.vocab_size))
    for before, after in zip(
        old.encode(texts, add_special_tokens=True), new.encode(texts, add_special_tokens=True), strict=True
    ):
        expected = [{"[UNK]": "<|UNK|>", "<unk>": "<|UNK|>"}.get(token, token) for token in map(old.token, before)]
        assert list(map(new.token, after)) == expected
    assert new.special_ids.intersection(itertools.chain(*new.encode(texts))) <= {2}
    assert stock.encode(texts[0], add_special_tokens=False).ids == new.encode(texts[:1])[0]
    assert new.with_specials_first(SPECIALS).data is remapped


@pytest.mark.parametrize("kind", ["BPE", "WordPiece", "WordLevel", "Unigram"])
def test_each_kind_of_model(kind):
    tokenizer = pickle.loads(pickle.dumps(Tokenizer(small(kind))))
    assert (tokenizer.vocab_size, tokenizer.pad_id, tokenizer.special_ids) == (10, 8, {1, 7, 8})
    assert tokenizer.encode(["a b extra z a"], add_special_tokens=True) == [[7, 0, 2, 9, 1, 0, 8]]
    assert not {7, 8}.intersection(tokenizer.encode(["<s> <end>"])[0])
    check_remapping(small(kind), ["a b extra z a", "<s> <|PAD|> <end>"])


@pytest.mark.parametrize("name", HUB)
def test_tokenizers_of_the_hub(shared, name):
    data = make_tokenizer(name).data
    stock = tokenizers.Tokenizer.from_buffer(data)
    assert Tokenizer(data).encode(TEXTS[:2], add_special_tokens=True) == [stock.encode(text).ids for text in TEXTS[:2]]
    check_remapping(data, TEXTS)


@pytest.mark.parametrize(("name", "files"), [(HUB[0], ["vocab.txt"]), (HUB[2], ["vocab.json", "merges.txt"])])
def test_older_files_give_the_same_ids(shared, tmp_path, name, files):
    from huggingface_hub import hf_hub_download

    for file in files:
        (tmp_path / file).symlink_to(hf_hub_download(name, file))
    ours, theirs = (make_tokenizer(spec) for spec in (str(tmp_path), name))
    texts = [*TEXTS, (shared / "corpus/text/frankenstein.txt").read_text()[:5000]]
    assert ours.encode(texts, add_special_tokens=True) == theirs.encode(texts, add_special_tokens=True)
    assert (ours.vocab_size, ours.special_ids, ours.pad_id) == (theirs.vocab_size, theirs.special_ids, theirs.pad_id)


def test_reserves_own_tokenizer_is_left_as_it_is(shared):
    path = shared / "reference/lowercase_encoder.json"
    specials = [token["content"] for token in json.loads(path.read_bytes())["added_tokens"]]
    assert make_tokenizer(path).with_specials_first(specials).data == path.read_bytes()
    assert Tokenizer(path.read_bytes()).encode(["title:"]) == [[3388, 35]]


@pytest.mark.parametrize(("encoding", "end"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n")])
def test_a_vocabularys_ids_are_its_line_numbers(tmp_path, encoding, end):
    tokenizer = make_tokenizer(write(tmp_path, {"v.txt": (end.join(VOCAB) + end).encode(encoding)}) / "v.txt")
    assert tokenizer.encode(["The CATS 猫 [MASK] dog"], add_special_tokens=True) == [[3, 1, 12, 7, 13, 8, 10, 9, 2, 4]]
    assert (tokenizer.vocab_size, tokenizer.special_ids) == (14, {0, 2, 3, 4, 5})
    more = tokenizer.with_added_tokens(["<x>", "[MASK]"], special=True).with_added_tokens(["[Laugh]"])
    assert (more.token_id("<x>"), more.encode(["[Laugh] <x>"])) == (14, [[15, 2, 2, 2]])


def test_cased_vocabularies(tmp_path):
    write(tmp_path, {"vocab.txt": "[UNK]\nCat\ncat"})
    assert make_tokenizer(str(tmp_path)).encode(["Cat"]) == [[1]]
    write(tmp_path, {"tokenizer_config.json": '{"do_lower_case": true}'})
    assert make_tokenizer(str(tmp_path)).encode(["Cat"]) == [[2]]


def test_training():
    texts = ["The cat sat on the mat.", "the <s> hat \ud800"] * 20
    data = make_tokenizer(None, texts, special_tokens=SPECIALS, vocab_size=268).data
    tokenizer = Tokenizer(data)
    assert data == make_tokenizer(None, iter(texts), special_tokens=SPECIALS, vocab_size=268).data
    assert data == tokenizer.with_specials_first(SPECIALS).data
    assert tokenizer.vocab_size == 268
    ids, offsets = tokenizer.encode_offsets(["THE 한글 <s>"])[0]
    assert (tokenizer.token(ids[0]), offsets[0], min(ids) > 3) == ("Ġthe", (0, 3), True)
    assert tokenizer.decode(ids) == " the 한글 <s>"
    flat, lengths = tokenizer.encode_flat(["the", "", "the the"])
    assert (flat.tolist(), lengths.tolist()) == (ids[:1] * 3, [1, 0, 2])
    with pytest.raises(UsageError, match="at least 260"):
        make_tokenizer(None, texts, special_tokens=SPECIALS, vocab_size=100)


def test_training_reads_a_bounded_amount(monkeypatch):
    monkeypatch.setattr(module, "MAX_TRAINING_CHARACTERS", 1000)
    tokenizer = make_tokenizer(None, itertools.chain(["a" * 900], itertools.repeat(""), ["bb"]), vocab_size=300)
    assert max(len(tokenizer.token(index)) for index in range(tokenizer.vocab_size)) == 65


def test_no_thread_is_left(shared):
    code = """
import os
os.environ["TOKENIZERS_PARALLELISM"] = "true"
from shardkit.builders._features.tokenizer import *
before = os.listdir("/proc/self/task")
make_tokenizer(sys.argv[1]).encode(["a b"] * 100), make_tokenizer(None, ["a b"] * 100, vocab_size=300)
print(os.listdir("/proc/self/task") == before, os.environ["TOKENIZERS_PARALLELISM"])
"""
    assert run_capped(code, HUB[0]) == ["True true"]


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("missing.json", "there is no tokenizer file"),
        ("./missing", "there is no tokenizer file"),
        ("empty", "has no tokenizer.json"),
        ("spiece.model", "not a SentencePiece model"),
        ("words.txt", "not a BERT vocabulary"),
        ("config.json", "is not a valid tokenizer"),
    ],
)
def test_what_is_not_a_tokenizer(tmp_path, monkeypatch, spec, message):
    monkeypatch.chdir(write(tmp_path, {"spiece.model": "x", "empty/a": "", "words.txt": "a\nb", "config.json": "{}"}))
    with pytest.raises(ShardkitError, match=message):
        make_tokenizer(spec)


@pytest.mark.parametrize("kind", ["BPE", "Unigram", "vocab"])
def test_damaged_tokenizers_raise_only_our_errors(tmp_path, kind):
    sound, rng, outcomes = "\n".join(VOCAB).encode() if kind == "vocab" else small(kind), random.Random(kind), set()
    for _ in range(400):
        try:
            tokenizer = make_tokenizer(str(write(tmp_path, {"file": mutate(sound, rng)}) / "file"))
            outcomes.add(bool(tokenizer.with_specials_first(SPECIALS).encode(TEXTS, add_special_tokens=True)))
        except ShardkitError:
            outcomes.add(False)
    assert outcomes == {True, False}
