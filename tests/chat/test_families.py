"""Each family's batches against its processor's, and its packs against their rows alone."""

from types import SimpleNamespace

import jax
import numpy as np
import pytest
import torch
import transformers
from PIL import Image

import shardkit
from benchmarks import chat_models
from shardkit import UsageError, ops
from shardkit.readers.torch import batches
from shardkit.readers.transformers import Trainer
from tests.support.chat import (
    SIZES,
    WITH_PICTURES,
    WITHOUT_PICTURES,
    answers,
    built,
    exchange,
    in_order,
    picture,
    processed,
    stacked,
    write,
)
from tests.support.preview import page
from tests.trainer.runs import arguments

PACK = 256
ENDS = {"idefics3": "<end_of_utterance>", "llava": "</s>"}


@pytest.fixture(scope="module", params=chat_models.FAMILIES)
def case(request, saved, tmp_path_factory):
    family, folder = request.param, tmp_path_factory.mktemp("chats")
    chats = WITHOUT_PICTURES if family == "text" else WITH_PICTURES
    ds = built(write(folder, chats), folder / "out", saved(family))
    processor, model = chat_models.processor(family), chat_models.model(family)
    return SimpleNamespace(family=family, folder=folder, chats=chats, ds=ds, processor=processor, model=model)


def assert_as_processed(ours, theirs, deviation):
    """Ours may have more padding."""
    assert ours.keys() == {*theirs, "labels"}
    for key, wanted in theirs.items():
        if key == "pixel_values":
            assert ours[key].shape == wanted.shape
            levels = (ours[key] - wanted).abs() * deviation * 255
            assert levels.mean() < 1 and levels.max() < 12
        else:
            found = ours[key][:, : wanted.shape[1]]
            assert found.tolist() == wanted.tolist() and found.dtype in (wanted.dtype, torch.bool), key


def test_a_batch_is_the_processors(case):
    ours = case.ds.finish(stacked(case.ds, in_order(case.ds)))
    theirs = processed(case.processor, case.chats, case.folder)
    assert_as_processed(ours, theirs, 0.5 if case.family == "idefics3" else 0.27)
    with torch.no_grad():
        wanted = case.model(**theirs, labels=ours["labels"][:, : theirs["input_ids"].shape[1]].contiguous()).loss
        assert case.model(**ours).loss.item() == pytest.approx(wanted.item(), rel=0.01)
    assert shardkit.verify(case.folder / "out").ok


def test_only_answers_and_their_end_tokens_have_labels(case):
    space, end = (" ", ENDS[case.family]) if case.family in ENDS else ("", "<|im_end|>")
    for row, chat in zip(in_order(case.ds), case.chats, strict=True):
        wanted = [space + each["content"][0]["text"] + end for each in chat if each["role"] == "assistant"]
        assert answers(case.ds, row) == wanted


@pytest.mark.parametrize("options", [{}, {"cu_seq_lens": True}, {"packing": "mask"}], ids=str)
@torch.no_grad()
def test_the_logits_in_a_pack_are_those_of_each_conversation_alone(case, options):
    ds, seen, most = case.ds, [], 0
    for stored in batches(shardkit.Loader(ds, 2, pack=PACK, epochs=1), "cpu"):
        batch = ds.finish(stored, **options)
        logits, most = case.model(**batch).logits, max(most, stored["valid"].sum(1).max())
        for pack, place in stored["valid"].nonzero().tolist():
            seen.append(row := int(stored["row"][pack, place]))
            alone, own = ds.finish(stacked(ds, [row])), batch["segment_ids"][pack] == place + 1
            torch.testing.assert_close(logits[pack, own], case.model(**alone).logits[0, : own.sum()], atol=1e-4, rtol=0)
            assert batch["labels"][pack, own].tolist() == alone["labels"][0, : own.sum()].tolist()
    assert sorted(seen) == list(range(len(ds))) and most > 1


@pytest.mark.parametrize("case", ["idefics3", "qwen2_vl", "llava"], indirect=True)
def test_jax_gets_the_same_values_padded(case):
    stored = next(iter(shardkit.Loader(case.ds, 2, pack=PACK)))
    exact, padded = case.ds.finish(stored), jax.device_get(jax.jit(case.ds.finish)(stored))
    if case.family == "idefics3":
        real = padded["pixel_values"][:, : padded["pixel_values/length"].max()]
    else:
        real = np.concatenate(
            [x[:n] for x, n in zip(padded["pixel_values"], padded["pixel_values/length"], strict=True)]
        )
    np.testing.assert_allclose(real, exact["pixel_values"], atol=2e-4)
    np.testing.assert_array_equal(np.moveaxis(padded["position_ids"], 0, -2), exact["position_ids"])


@pytest.mark.parametrize("case", ["idefics3", "qwen2_vl", "llava"], indirect=True)
def test_the_trainer_fine_tunes_on_packs(case, tmp_path):
    model, stored = chat_models.model(case.family), stacked(case.ds, in_order(case.ds))
    before = model(**case.ds.finish(stored)).loss.item()
    args = arguments(tmp_path, max_steps=3, per_device_train_batch_size=2)
    Trainer(model, args, train_dataset=shardkit.Loader(case.ds, 2, pack=PACK)).train()
    assert model(**case.ds.finish(stored)).loss < 0.95 * before


@pytest.mark.parametrize("case", ["llava"], indirect=True)
def test_llavas_vision_tower_never_gets_the_lengths_of_a_pack(case, tmp_path):
    loader, model = shardkit.Loader(case.ds, 2, pack=PACK), chat_models.model("llava")
    on_a_device = {key: torch.from_numpy(values).to("meta") for key, values in next(iter(loader)).items()}
    batch = case.ds.finish(on_a_device, fixed_shapes=True)
    assert "cu_seq_lens_q" not in batch and batch["attention_mask"].shape == (2, 1, PACK, PACK)
    model.config._attn_implementation, model.config.model_type = "flash_attention_2", "of_any_name"
    with pytest.raises(UsageError, match="needs sdpa"):
        Trainer(model, arguments(tmp_path, max_steps=1, per_device_train_batch_size=2), train_dataset=loader).train()


@pytest.mark.parametrize("case", ["llava"], indirect=True)
def test_a_compiled_finish_gives_the_shapes_of_each_batch(case):
    torch.compiler.reset()
    compiled = torch.compile(case.ds.finish, backend="eager")
    for stored in (stacked(case.ds, [row]) for row in in_order(case.ds)[:3]):
        torch.testing.assert_close(compiled(stored), case.ds.finish(stored))


@pytest.mark.parametrize("case", ["idefics3", "qwen2_vl"], indirect=True)
def test_the_preview_shows_pictures_and_which_tokens_have_labels(case, tmp_path, saved):
    built(write(tmp_path, [exchange(0, "What?", answer="Some cat")]), tmp_path / "out", saved(case.family))
    shown = page(tmp_path / "out")
    learnt = shown.partition('<span class="learnt">')[2].partition("</span>")[0]
    assert (
        "Some cat" in learnt and "What?" not in learnt and 'alt="pixel_values' in shown and "does not fit" not in shown
    )


@pytest.mark.parametrize("family", ["idefics3", "qwen2_vl", "llava"])
def test_a_dataset_without_pictures_has_no_keys_for_them(family, saved, tmp_path):
    ds = built(write(tmp_path, WITHOUT_PICTURES), tmp_path / "out", saved(family))
    batch = jax.eval_shape(ds.finish, next(iter(shardkit.Loader(ds, 1, pack=PACK))))
    assert "pixel_values" not in batch and batch["position_ids"].ndim == 2 + (family == "qwen2_vl")


@pytest.mark.parametrize(
    ("family", "images"),
    [
        ("idefics3", {"do_image_splitting": False}),
        ("idefics3", {"size": {"longest_edge": 32}}),
        ("idefics3", {"size": {"longest_edge": 75}, "do_normalize": False}),
        ("qwen2_vl", {"min_pixels": 100 * 100, "max_pixels": 400 * 400, "resample": 2}),
        ("llava", {"size": {"shortest_edge": 33}}),
        ("llava", {"kind": transformers.LlavaImageProcessor, "do_pad": True}),
        ("llava", {"kind": transformers.SiglipImageProcessor, "size": {"height": 28, "width": 42}}),
    ],
    ids=str,
)
def test_a_processors_options_are_followed(family, images, tmp_path):
    processor, chats = chat_models.processor(family, **images), [exchange(n, "What?") for n in range(len(SIZES))]
    processor.save_pretrained(tmp_path / "processor")
    ds = built(write(tmp_path, chats), tmp_path / "out", tmp_path / "processor")
    deviation = processor.image_processor.image_std[0] if processor.image_processor.do_normalize else 1
    assert_as_processed(ds.finish(stacked(ds, in_order(ds))), processed(processor, chats, tmp_path), deviation)


def test_smolvlms_pictures_are_stored_once_at_their_own_size(saved, tmp_path):
    ds = built(write(tmp_path, [exchange(n, "What?") for n in (0, 3)]), tmp_path / "out", saved("idefics3"))
    assert [ops.dense_size(ds[row]["pictures"]).tolist() for row in in_order(ds)] == [[40, 50], [96, 96]]
    assert [ds[row]["piece_bytes/length"] for row in range(2)] == [1, 1]


def test_an_unknown_family_or_option_is_refused_by_name(tmp_path):
    tokenizer, chats = chat_models.processor("llava").tokenizer, write(tmp_path, WITH_PICTURES)
    transformers.LlavaNextProcessor(transformers.LlavaNextImageProcessor(), tokenizer).save_pretrained(tmp_path / "a")
    with pytest.raises(UsageError, match="has a LlavaNextProcessor, which chat does not know"):
        built(chats, tmp_path / "out", tmp_path / "a")
    chat_models.processor("idefics3", resample=0).save_pretrained(tmp_path / "b")
    with pytest.raises(UsageError, match="a filter other than Lanczos"):
        built(chats, tmp_path / "out", tmp_path / "b")


@pytest.mark.parametrize("sizes", [(40, 40), (40, 97), (40, 11), (40, 50, 130), (3, 90, 30)])
def test_lanczos_is_pillows(sizes):
    wanted = lines = np.float32(picture(0))[: sizes[0], :, 0]
    for size in sizes[1:]:
        wanted = np.asarray(Image.fromarray(wanted).resize((lines.shape[1], size), Image.LANCZOS))
    padded = np.pad(lines, [(0, 9), (0, 0)], constant_values=999)[None]
    np.testing.assert_allclose(ops.lanczos(padded, np.int32([sizes]), 140, 4)[0, : sizes[-1]], wanted, atol=0.01)
