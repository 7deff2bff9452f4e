"""Each of the 18 on real files with a trained tokenizer, and with its optional views switched on."""

import itertools
import json
import subprocess
import sys

import numpy as np
import pytest

import shardkit
from shardkit._preview import page
from shardkit.builders._recipes.objectives import RECIPES
from shardkit.builders._registry import built_in
from tests.support.objectives import Builder, Built

L, T, P = 64, 48, 6
IMAGE = (3, 32, 48)
GRID = {"image_height": 32, "image_width": 48}
MOVING = {**GRID, "image_preprocess": ["horizontal_flip", "normalize"], "random_crop": True}
TEXT = {"seq_length": L}
SPEECH = {**TEXT, "max_audio_frames": 900, "specaugment": True, "time_warp_W": 20}
# The input, the settings, and the shape of each member of the original's tuple.
CASES = {
    "bert": ("CLUECorpusSmall_bert_sampled.txt", TEXT, [L, L, (), L]),
    "albert": ("CLUECorpusSmall_bert_sampled.txt", {**TEXT, "whole_word_masking": True}, [L, L, (), L]),
    "mlm": ("chnsenticorp.txt", {**TEXT, "full_sentences": True}, [L, L, L]),
    "lm": ("novel", {**TEXT, "full_sentences": True}, [L, L, L]),
    "bilm": ("chnsenticorp.txt", TEXT, [L, L, L, L]),
    "mt": ("news-commentary-v13-en-zh_sampled.txt", {**TEXT, "tgt_seq_length": T}, [L, T, L, T, T]),
    "t5": ("novel", {**TEXT, "span_masking": True, "full_sentences": True}, [L, 23, L, 23, 23]),
    "gsg": ("novel", {**TEXT, "tgt_seq_length": T}, [L, T - 1, L, T - 1, T - 1]),
    "bart": ("novel", TEXT, [L, L - 1, L, L - 1, L - 1]),
    "cls": ("book_review_cls.txt", TEXT, [L, (), L]),
    "prefixlm": ("news-commentary-v13-en-zh_sampled.txt", TEXT, [L, L, L]),
    "cls_mlm": ("book_review_cls.txt", TEXT, [L, L, (), L]),
    "vit": ("labels", {**MOVING, "pixels": "exact", "stored_scale": 1.5}, [IMAGE, (), P + 1]),
    "vilt": ("captions", {**TEXT, **MOVING}, [L, IMAGE, L + P + 1, (), L + P + 1]),
    "clip": ("captions", {**TEXT, **GRID}, [L, IMAGE, L, P + 1]),
    "beit": ("codes", {**GRID, "mask_rate": 0.5}, [IMAGE, P + 1, P + 1, 3]),
    "dalle": ("codes", {**TEXT, **GRID}, [L + P] * 3),
    "s2t": ("speech", SPEECH, [(900, 80), L - 1, 225, L - 1, L - 1]),
}


def source(make, corpus, kind):
    if kind == "novel":
        return "\n".join((corpus / "text/frankenstein.txt").read_text("utf-8-sig").split("\n")[:500])
    if kind == "speech":
        folder = corpus / "speech/ljspeech"
        rows = [line.split("|") for line in (folder / "metadata.csv").read_text().splitlines()]
        return "".join(f"{text}\t{next(folder.glob(f'{name}.[wfm]*'))}\n" for name, _, text in rows[1::2])
    if kind.endswith(".txt"):
        return corpus / "text/tencentpretrain" / kind
    coco = json.loads((corpus / "images/captions_val2017.json").read_text())
    captions = {f"{each['image_id']:012}.jpg": " ".join(each["caption"].split()) for each in coco["annotations"]}
    paths = sorted((corpus / "images").glob("0*.jpg"))[:5]
    if kind == "codes":
        records = [{"path": str(p), "text": captions[p.name], "codes": [*range(n, n + P)]} for n, p in enumerate(paths)]
        return make.file("images.jsonl", "\n".join(map(json.dumps, records)))
    return "".join(f"{n if kind == 'labels' else captions[path.name]}\t{path}\n" for n, path in enumerate(paths))


@pytest.fixture(scope="module", params=CASES)
def built(request, shared, tmp_path_factory):
    make, (kind, settings, _) = Builder(tmp_path_factory.mktemp(request.param)), CASES[request.param]
    trained = {"tokenizer": None, "vocab_size": 2000} if "seq_length" in settings else {}
    return make(request.param, source(make, shared / "corpus", kind), views=2, **settings, **trained)


def test_there_is_a_case_for_each():
    assert list(CASES) == [recipe.name for recipe in RECIPES] and len(CASES) == 18


def test_it_verifies_and_gives_the_originals_tuple(built):
    assert shardkit.verify(built.path).ok and not built.summary.failed
    shapes = [shape if isinstance(shape, tuple) else (shape,) for shape in CASES[built.ds.recipe][2]]
    arrays = built.ds.as_tuple(built.batch)
    assert [array.shape[1:] for array in arrays] == shapes
    assert [array.dtype for array in arrays] == [np.float32 if len(shape) > 1 else np.int64 for shape in shapes]


def test_the_preview_shows_its_keys_and_source(built):
    html, origin = page(built.ds, "title", [0]), built.ds.describe(0)
    assert all(key in html for key in built.batch.keys() - {"row", "view", "valid"})
    assert origin.get("documents", [origin])[0]["source"] in html


def test_numpy_jax_and_torch_agree(built):
    import jax
    import torch

    stored = {key: values[:6] for key, values in built.stored.items() if key != "row"}
    expected = built.ds.finish(stored)
    by_jax = jax.jit(built.ds.finish)(stored)
    tensors = {key: torch.from_numpy(values.copy()) for key, values in stored.items()}
    by_torch = built.ds.finish(tensors)
    assert expected.keys() == by_jax.keys() == by_torch.keys()
    for key, values in expected.items():
        assert by_torch[key].numpy().dtype == values.dtype
        assert by_jax[key].dtype == (np.int32 if values.dtype == np.int64 else values.dtype)
        for other in (by_jax[key], by_torch[key]):
            np.testing.assert_allclose(np.asarray(other), values, rtol=0, atol=1e-3, err_msg=key)
    for key, values in built.ds.finish(tensors, dtype="bfloat16").items():
        assert (values.dtype == torch.bfloat16) == (expected[key].dtype == np.float32)
        assert values.dim() < 4 or values.is_contiguous()


@pytest.mark.parametrize(
    ("recipe", "change"),
    [
        ("mlm", {"mask_rate": 0.4, "whole_word_masking": True}),
        ("t5", {"mask_rate": 0.3, "span_masking": False}),
        ("bart", {"span_masking": True}),
        ("vilt", {"crop_min_area": 0.5, "image_preprocess": []}),
        ("beit", {"mask_rate": 0.3}),
        ("s2t", {"time_warp_W": 0, "freq_mask_N": 3}),
    ],
)
def test_new_views_are_those_of_a_fresh_build(make, shared, recipe, change):
    kind, settings, _ = CASES[recipe]
    inputs = source(make, shared / "corpus", kind)
    old, fresh = make(recipe, inputs, views=1, **settings), make(recipe, inputs, views=3, **settings | change)
    flags = [f"--set={key}={json.dumps(value)}" for key, value in change.items()]
    command = ["views", old.path, "-o", make.folder / "new", "--views", 3, "--workers", 0, *flags]
    subprocess.run([sys.executable, "-m", "shardkit._cli", *map(str, command)], check=True, capture_output=True)
    new = Built(make.folder / "new", None)
    assert new.batch.keys() == fresh.batch.keys() and all(np.array_equal(new[key], fresh[key]) for key in new.batch)


def recipe_of(ds):
    recipe = built_in(ds.recipe)
    assets = {"tokenizer.json": ds.asset("tokenizer.json")} if "tokenizer" in ds.settings else {}
    return recipe(recipe.settings_type.from_values(ds.settings), assets)


def test_every_invariant_can_fail(built):
    recipe, rng = recipe_of(built.ds), np.random.default_rng(0)
    stored = {key: values[:8] for key, values in built.stored.items()}
    unfailed = {(field, fault) for field, fault, _ in recipe.check(stored)}
    for key, fill in itertools.product(stored.keys() - {"pixels"}, (0, 255, None)):
        damaged = stored[key].copy()
        damaged.view(np.uint8)[...] = rng.integers(0, 256, damaged.view(np.uint8).shape) if fill is None else fill
        with np.errstate(all="ignore"):
            unfailed -= {(field, fault) for field, fault, rows in recipe.check({**stored, key: damaged}) if rows.any()}
    assert not unfailed
