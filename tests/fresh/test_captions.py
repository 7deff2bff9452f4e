"""The captions of `image` and `video`, against the processors of transformers."""

import json
import random
import shutil

import pytest
import tokenizers
import transformers

import shardkit
from shardkit import ShardkitError
from shardkit.builders import text
from tests.support.changes import run
from tests.support.editing import read_manifest, write_manifest
from tests.support.fresh import built, cloud, first_batch, in_each_framework, vocabulary
from tests.support.media import make_video

SIGLIP, SIGLIP2 = "google/siglip-base-patch16-224", "google/siglip2-base-patch16-224"
PIECES = [
    *("A", "photo", "of", "Cat.", "DOG's", "it's", "w/", "<b>", "1,234.5", "-", "—", "“so”", "…", "_", "▁"),
    *("naïve", "nai\u0308ve", "İstanbul", "ß", "ΟΔΟΣ", "猫", "の写真", "한글", "हिन्दी", "ｶﾞ", "～"),
    *("，！", "ﬁ", "½", "ｆｕｌｌ", "|", "&amp;"),
    *("😀", "👨\u200d👩\u200d👧", "™\ufe0f", "\u200b", "\t", "\n\n", "\xa0", "\x1c"),
    *("<unk>", "</s>", "<eos>", "<pad>", "<|endoftext|>"),
]  # fmt: skip


def varied(count, seed=0):
    rng = random.Random(seed)
    lengths = [rng.choice([1, 2, 4, 8, 16, 90]) for _ in range(count)]
    return ["".join(rng.choice(PIECES) + rng.choice([" ", " ", "", "   "]) for _ in range(n)) for n in lengths]


def captioned(folder, name, captions, **settings):
    """A dataset with one picture for each caption."""
    cloud(0, 16, 16).save(picture := folder / f"{name}.png")
    for index in range(len(captions)):
        shutil.copy(picture, folder / f"{name}{index}.png")
    lines = (json.dumps({"image": f"{name}{index}.png", "text": each}) for index, each in enumerate(captions))
    (folder / f"{name}.jsonl").write_text("\n".join(lines))
    small = {"stored_size": [16, 16], "size": 16, "pixels": "exact"}
    return built("image", folder / f"{name}.jsonl", folder / name, **small, **settings)


def text_keys(batch):
    return {key: batch[key].tolist() for key in ("input_ids", "attention_mask") if key in batch}


def assert_as_processor(ds, theirs, length):
    """Text that spells a special token stays text, which transformers calls `split_special_tokens`."""
    captions = [ds.describe(row)["captions"][0] for row in range(len(ds))]
    wanted = theirs(captions, padding="max_length", max_length=length, truncation=True, split_special_tokens=True)
    assert text_keys(ds.finish(first_batch(ds, augment=False))) == dict(wanted)


@pytest.fixture(scope="module")
def siglip(shared):
    return transformers.AutoTokenizer.from_pretrained(SIGLIP)


@pytest.fixture(scope="module")
def clip(tmp_path_factory):
    """A folder as transformers 4 saves it without a tokenizer.json, with few merges, and the tokenizer of it."""
    folder, letters = tmp_path_factory.mktemp("clip"), sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
    merges = ["o f</w>", "c a", "ca t</w>", "' s</w>", "p h", "d o", "do g</w>", "Ã ¯", "1 ,"]
    tokens = [*letters, *(letter + "</w>" for letter in letters), *(merge.replace(" ", "") for merge in merges)]
    ids = {token: index for index, token in enumerate([*tokens, "<|startoftext|>", "<|endoftext|>"])}
    (folder / "vocab.json").write_text(json.dumps(ids))
    (folder / "merges.txt").write_text("\n".join(["#version: 0.2", *merges, ""]))
    (folder / "tokenizer_config.json").write_text('{"tokenizer_class": "CLIPTokenizer", "model_max_length": 77}')
    return folder, transformers.AutoTokenizer.from_pretrained(folder)


@pytest.mark.parametrize("is_saved", [False, True])
def test_siglip(siglip, tmp_path, is_saved):
    siglip.save_pretrained(tmp_path / "saved")
    settings = {"tokenizer": tmp_path / "saved"} if is_saved else {}
    ds = captioned(tmp_path, "ds", [f"a {each}" for each in varied(30)], **settings)
    assert_as_processor(ds, siglip, 64)
    assert ds.summary.counts["captions cut to fit text_length"] > 0 and shardkit.verify(tmp_path / "ds").ok

    stored, texts = text.Tokenizer(ds.asset("tokenizer.json")), [*PIECES, *varied(300, seed=1)]
    assert stored.encode(texts, add_special_tokens=True) == siglip(texts, split_special_tokens=True)["input_ids"]
    assert text.padding_of(stored) == ("</s>", 64, False) and stored.pad_id == siglip.pad_token_id


def test_siglip2(shared, tmp_path):
    ds = captioned(tmp_path, "ds", [f"A {each}" for each in varied(60)], tokenizer=SIGLIP2)
    assert_as_processor(ds, transformers.AutoTokenizer.from_pretrained(SIGLIP2), 64)


@pytest.mark.parametrize("form", ["vocab.json", "folder", "tokenizer.json alone"])
def test_clip(clip, tmp_path, form):
    folder, theirs = clip
    theirs.save_pretrained(saved := tmp_path / "saved")
    alone = shutil.copy(saved / "tokenizer.json", tmp_path / "alone.json")
    name = {"vocab.json": folder, "folder": saved}.get(form, alone)
    assert_as_processor(captioned(tmp_path, "ds", [f"A {each}" for each in varied(60)], tokenizer=name), theirs, 77)


def test_a_tokenizers_config_decides_and_settings_override_it(tmp_path):
    config = {"model_max_length": 5, "model_input_names": ["input_ids"], "pad_token": {"content": "[MASK]"}}
    name = vocabulary(tmp_path)
    plain = captioned(tmp_path, "plain", ["a cat"], tokenizer=name)
    assert text_keys(plain.finish(plain[0])) == {
        "input_ids": [2, 5, 10, 3] + [0] * 60,
        "attention_mask": [1] * 4 + [0] * 60,
    }
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(config))
    ds = captioned(tmp_path, "configured", ["a cat"], tokenizer=name)
    for batch in in_each_framework(ds.finish, first_batch(ds)):
        assert text_keys(batch) == {"input_ids": [[2, 5, 10, 3, 4]]}
    ds = captioned(tmp_path, "set", ["a cat"], tokenizer=name, text_length=6, pad_token="[UNK]", attention_mask=True)
    assert text_keys(ds.finish(ds[0])) == {"input_ids": [2, 5, 10, 3, 1, 1], "attention_mask": [1, 1, 1, 1, 0, 0]}


def test_video(siglip, tmp_path):
    make_video(tmp_path / "a.mp4", seconds=1)
    (tmp_path / "a.txt").write_text("A cat w/ a Dog!")
    assert_as_processor(built("video", tmp_path, tmp_path / "ds", stored_size=[16, 16], size=16, frames=2), siglip, 64)


@pytest.mark.parametrize(("settings", "length"), [({}, 77), ({"text_length": 64}, 64)])
def test_another_tokenizer_brings_its_padding_unless_that_was_set(siglip, clip, tmp_path, settings, length):
    captioned(tmp_path, "ds", ["A cat.", "a dog " * 50], **settings)
    run(f"update {tmp_path / 'ds'} --tokenizer {clip[0]} --workers 0")
    assert_as_processor(shardkit.open(tmp_path / "ds"), clip[1], length)
    assert shardkit.verify(tmp_path / "ds").ok


@pytest.mark.parametrize("stored_pad", ["</s>", "<pad>"])
def test_an_older_siglip_dataset_gets_its_processors_keys_and_padding(siglip, tmp_path, stored_pad):
    captioned(tmp_path, "old", ["A cat."], pad_token=stored_pad, text_length=64, attention_mask=True)
    items = read_manifest(tmp_path / "old")
    for settings in (items["settings"], items["summary"]["request"]["settings"]):
        del settings["attention_mask"]
        settings["pad_token"] = None
    write_manifest(tmp_path / "old", items)
    assert_as_processor(old := captioned(tmp_path, "old", ["A cat."]), siglip, 64)  # the same command has nothing to do

    both = shardkit.mix([old, captioned(tmp_path, "new", ["A dog!", "Two."])])
    assert list(text_keys(both.finish(next(iter(shardkit.Loader(both, 2)))))) == ["input_ids"]
    run(f"build {tmp_path / 'new.jsonl'} -o {tmp_path / 'old'} --append --workers 0")
    assert_as_processor(grown := shardkit.open(tmp_path / "old"), siglip, 64)
    assert len(grown) == 3 and shardkit.verify(tmp_path / "old").ok


def test_siglip2s_sentencepiece_model_alone_is_refused(tmp_path):
    (tmp_path / "tokenizer.model").write_bytes(b"")
    config = {"tokenizer_class": "GemmaTokenizer", "processor_class": "SiglipProcessor"}
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(config))
    with pytest.raises(ShardkitError, match=r"tokenizer\.model.*SigLIP 2.*convert it"):
        text.make_tokenizer(tmp_path)
