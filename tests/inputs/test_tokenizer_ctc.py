"""Vocabularies of letters, against the Wav2Vec2CTCTokenizer of transformers."""

import json
import random

import pytest
import transformers

from shardkit import ShardkitError
from shardkit.builders.text import make_tokenizer

LETTERS = {token: index for index, token in enumerate(["_", *"ACHSTÉ'", "CH", "[UNK]", "[PAD]"])}
ROLES = {"unk_token": "[UNK]", "pad_token": "[PAD]", "word_delimiter_token": "_"}


def texts():
    rng, pieces = random.Random(0), [*"ACHSTacsté'ßÉ猫|_\n", " ", " ", "  "]
    return ["".join(rng.choices(pieces, k=rng.randrange(12))) for _ in range(200)]


def test_wav2vec2_by_name(shared):
    name = "facebook/wav2vec2-base-960h"
    ours, theirs = make_tokenizer(name), transformers.AutoTokenizer.from_pretrained(name)
    assert ours.encode(texts(), add_special_tokens=True) == theirs(texts())["input_ids"]
    assert (ours.pad_id, ours.vocab_size) == (theirs.pad_token_id, len(theirs))
    assert ours.decode(ours.encode(["IT'S ALL"])[0]) == "IT'S ALL"


@pytest.mark.parametrize(
    ("vocabulary", "options"),
    [(LETTERS, {}), (LETTERS, {"do_lower_case": True}), ({"a": {"[UNK]": 0}, "b": LETTERS}, {"target_lang": "b"})],
)
def test_a_saved_vocabulary(tmp_path, vocabulary, options):
    (tmp_path / "letters.json").write_text(json.dumps(vocabulary))
    theirs = transformers.Wav2Vec2CTCTokenizer(tmp_path / "letters.json", **ROLES, **options)
    theirs.save_pretrained(tmp_path / "saved")
    ours = make_tokenizer(tmp_path / "saved")
    assert ours.encode(texts(), add_special_tokens=True) == theirs(texts())["input_ids"]
    assert (ours.pad_id, ours.token_id("</s>")) == (theirs.pad_token_id, theirs.eos_token_id)


@pytest.mark.parametrize(
    ("vocabulary", "config", "message"),
    [
        ({"<unk>": 0, "Ġthe": 1, "ing": 2, "a": 3}, {}, "put its merges.txt beside it"),
        ({"a": 0, "b": 1}, {}, "needs <unk>"),
        ({"a": "b"}, {}, "each token's id"),
        ({"eng": LETTERS}, {}, "target_lang"),
        (LETTERS, {"tokenizer_class": "VitsTokenizer"}, "of a VitsTokenizer"),
    ],
)
def test_other_vocabularies_are_refused(tmp_path, vocabulary, config, message):
    (tmp_path / "vocab.json").write_text(json.dumps(vocabulary))
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(config))
    with pytest.raises(ShardkitError, match=rf"vocab\.json.*{message}"):
        make_tokenizer(tmp_path)
